"""Makes an object into a snapshot's copy of it, which has only what is allowed.

Of a custom resource, that is the fields that rules name, and its pod templates.
"""

import fnmatch
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache, reduce
from operator import getitem
from typing import Any

import msgspec

from kubesched.manifests.admission import DEFAULT_CLASS_ANNOTATIONS, PLACEMENT_ANNOTATIONS
from kubesched.manifests.allow_list import Fields, fields_read, merged, named, part, pruned
from kubesched.manifests.kinds import WORKLOAD_KINDS, Job, Json, as_map, values_at
from kubesched.manifests.operators.rules import WorkloadRules
from kubesched.manifests.overlay import RECREATION_ANNOTATIONS
from kubesched.manifests.revisions import parameters_checksum, template_hash, with_checksum
from kubesched.manifests.typos import unknown_spec_fields
from kubesched.objects import Kind, Object, Pod, StatefulSet
from kubesched.objects.omitted import ALLOW_LISTED, OMITTED_ANNOTATION, OMITTED_VALUE

_ANNOTATIONS = (
    *DEFAULT_CLASS_ANNOTATIONS,
    *PLACEMENT_ANNOTATIONS,
    *RECREATION_ANNOTATIONS,
    "batch.kubernetes.io/job-completion-index",
    "batch.kubernetes.io/job-index-failure-count",
    "cluster-autoscaler.kubernetes.io/safe-to-evict",
    "container.apparmor.security.beta.kubernetes.io/*",
    "container.seccomp.security.alpha.kubernetes.io/*",
    "controller.kubernetes.io/pod-deletion-cost",
    "deployment.kubernetes.io/desired-replicas",
    "deployment.kubernetes.io/max-replicas",
    "descheduler.alpha.kubernetes.io/prefer-no-eviction",
    "karpenter.sh/do-not-disrupt",
    "karpenter.sh/do-not-evict",
    "kubectl.kubernetes.io/restartedAt",
    "kubesched.io/*",
    "resource.kubernetes.io/extended-resource-claim",
    "scheduling.k8s.io/group-name",
    "seccomp.security.alpha.kubernetes.io/pod",
    "storage.alpha.kubernetes.io/migrated-plugins",
    "volume.beta.kubernetes.io/storage-class",
    "volume.kubernetes.io/selected-node",
)
"""Patterns of the keys whose values are read. A snapshot adds those of sidecar injectors."""

# Their keys are the user's own, and pods keep them too.
_WHOLE = (
    *("labels", "selector", "nodeSelector", "requests", "limits"),
    *("affinity", "tolerations", "topologySpreadConstraints"),
)
_WORD = re.compile(r'"([\w./-]+)"|(\w+)')


class Redactor:
    """Keeps what kubesched reads, and what plugins do: `kinds` are the classes that they watch,
    `annotations` patterns of keys, and `fields` paths such as `Pod.spec.hostname`."""

    def __init__(
        self,
        kinds: Iterable[type[Object]] = (),
        annotations: Iterable[str] = (),
        fields: Iterable[str] = (),
        rules: WorkloadRules | None = None,
    ) -> None:
        self._rules = rules = rules or WorkloadRules()
        in_rules = _words(msgspec.to_builtins(list(rules.by_kind.values())))
        annotations = (*annotations, *{word for word in in_rules if "/" in word})
        self._watched = list(kinds)
        self._declared: dict[str, str] = {}
        for declared in sorted(set(fields)):
            kind, _, path = declared.partition(".")
            self._declared[kind] = f"{self._declared.get(kind, '')} {path}"
        patterns = map(fnmatch.translate, (*_ANNOTATIONS, *annotations))
        self._keeps_value = re.compile("|".join(patterns)).match
        self._by_kind: dict[Kind, Fields] = {}
        self._pod_spec = part(self._fields(Pod), ["spec"]) or {}

    def redacted(self, obj: Object) -> Json:
        raw, cls = obj.raw, type(obj)
        is_covered = self._rules.find(obj.KIND.api_version, obj.KIND.name) is not None
        if isinstance(obj, Pod):
            self._omit_values(raw.get("metadata"))
            self._redact_within(values_at(raw, "spec.volumes"))
        elif is_covered:
            # A resource with `spec.containers`, such as a Prometheus, is no pod template.
            self._omit_values(raw.get("metadata"))
            self._redact_within([raw.get("spec"), raw.get("status")])
        else:
            self._redact_within(raw)
        kept: Json = self._of_resource(obj, raw) if is_covered else pruned(raw, self._fields(cls))
        # The names of unknown fields stay, so that they are `unchecked` as they are in a dump.
        for *path, key in (each.path for each in unknown_spec_fields(obj)):
            with suppress(LookupError):
                reduce(getitem, path, kept).setdefault(key, OMITTED_VALUE)
        checksum = parameters_checksum(obj) if obj.KIND.name == "StorageClass" else ""
        mark = f"{ALLOW_LISTED}:{checksum}" if checksum else ALLOW_LISTED
        _mark(kept, mark + self._declared.get(obj.KIND.name, ""))
        holders = [kept.get("status"), *values_at(kept, "status.devices")]
        for each in map(as_map, values_at(holders, "conditions")):
            # `explain` reads the scheduler's message. Others may quote anything.
            if each.get("message") and each.get("type") != "PodScheduled":
                each["message"] = OMITTED_VALUE
        return kept

    def _of_resource(self, obj: Object, raw: Json) -> Json:
        watched = next((each for each in self._watched if each.KIND == obj.KIND), None)
        also = self._fields(watched) if watched else {}
        metadata = part(self._fields(Pod), ["metadata"]) or {}
        kept: Json = pruned(raw, merged(also, named("apiVersion kind"), {"metadata": metadata}))
        words = words_read(self._rules, obj.KIND.group)
        for key in filter(raw.__contains__, ("spec", "status")):
            kept[key] = with_only(words, raw[key], part(also, [key]))
        return kept

    def _fields(self, cls: type[Object]) -> Fields:
        kind = cls.KIND
        if kind not in self._by_kind:
            classes = [cls, *(each for each in self._watched if kind == each.KIND)]
            more = [named(self._declared.get(kind.name, ""))]
            if kind.name in WORKLOAD_KINDS:
                more.append({"spec": {"template": {"spec": self._pod_spec}}})
            self._by_kind[kind] = merged(*map(fields_read, classes), *more)
        return self._by_kind[kind]

    def _redact_within(self, value: Any) -> None:
        """Finds annotations and pod templates at any depth, as in a plugin's kinds."""
        if isinstance(value, list):
            for item in value:
                self._redact_within(item)
        elif isinstance(value, dict):
            is_template = _is_template(value)
            whole = with_checksum(value)[1] if is_template else 0
            self._omit_values(value.get("metadata"))
            for key, item in value.items():
                if key != "metadata":
                    self._redact_within(item)
            if is_template:
                value["spec"] = pruned(value["spec"], self._pod_spec)
                _mark(value, ALLOW_LISTED)
                share = whole ^ with_checksum(value)[1]
                _mark(value, f"{ALLOW_LISTED}:{share:04x}{self._declared.get('Pod', '')}")

    def _omit_values(self, metadata: Any) -> None:
        annotations = as_map(as_map(metadata).get("annotations"))
        for key, value in annotations.items():
            if value and not self._keeps_value(key):
                annotations[key] = OMITTED_VALUE


def _mark(raw: Json, mark: str) -> None:
    meta = raw["metadata"] = as_map(raw.get("metadata"))
    meta["annotations"] = as_map(meta.get("annotations")) | {OMITTED_ANNOTATION: mark}


@lru_cache(maxsize=32)
def words_read(rules: WorkloadRules, group: str) -> set[str]:
    """The names in the expressions of a group's rules and of those that use the group."""
    words = set(_keys(part(merged(fields_read(Job), fields_read(StatefulSet)), ["spec"]) or {}))
    for rule in rules.by_kind.values():
        if group in (rule.group, *(each.group for each in rule.uses.values())):
            words.update(rule.keeps, _words(msgspec.to_builtins(rule)))
    return words


def with_only(words: set[str], value: Any, also: "Fields | None" = None, before: Any = None) -> Any:
    """Templates stay whole, since a snapshot prunes those as it does any. One that is the same as
    its counterpart in `before`, a snapshot's copy, gives way to that. `also` is kept too."""
    if isinstance(value, list):
        others = iter(before if isinstance(before, list) else ())
        return [with_only(words, each, also, next(others, None)) for each in value]
    if also is True or not isinstance(value, dict):
        return value
    if _is_template(value):
        is_same = _is_template(before) and template_hash(before) == template_hash(value)
        return before if is_same else value
    kept, before = {}, as_map(before)
    for key, item in value.items():
        within = part(also, [key]) if also else None
        if key in words or within is not None:
            kept[key] = item if key in _WHOLE else with_only(words, item, within, before.get(key))
    return kept


def _is_template(value: Any) -> bool:
    return isinstance(as_map(as_map(value).get("spec")).get("containers"), list)


def _keys(fields: Fields) -> Iterator[str]:
    for key, within in () if fields is True else fields.items():
        yield key
        yield from _keys(within)


def _words(value: Any) -> Iterator[str]:
    if isinstance(value, str) and "$(" in value:
        yield from (quoted or plain for quoted, plain in _WORD.findall(value))
    elif isinstance(value, dict | list | tuple):
        for each in (*value, *value.values()) if isinstance(value, dict) else value:
            yield from _words(each)
