"""Makes an object into a snapshot's copy of it, which has only what is allowed."""

import fnmatch
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, partial, reduce
from operator import getitem
from typing import Any

from kubesched.manifests.allow_list import (
    ANNOTATIONS,
    Fields,
    fields_read,
    merged,
    named,
    part,
    pruned,
)
from kubesched.manifests.checksum import parameters_checksum
from kubesched.manifests.kinds import WORKLOAD_KINDS, Json
from kubesched.manifests.operators.rules import WorkloadRules
from kubesched.manifests.operators.snapshots import annotations_read, with_only, words_read
from kubesched.manifests.revisions import template_checksum
from kubesched.manifests.typos import unknown_spec_fields
from kubesched.objects import Kind, Object, Pod
from kubesched.objects.omitted import ALLOW_LISTED, OMITTED_ANNOTATION, OMITTED_VALUE
from kubesched.objects.patch import without_nulls

_HEADER = named("apiVersion kind")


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
        self._words = cache(partial(words_read, rules))
        annotations = (*annotations, *annotations_read(rules))
        self._watched = list(kinds)
        self._declared: dict[str, str] = {}
        for declared in sorted(set(fields)):
            kind, _, path = declared.partition(".")
            self._declared[kind] = f"{self._declared.get(kind, '')} {path}"
        patterns = map(fnmatch.translate, (*ANNOTATIONS, *annotations))
        self._keeps_value = re.compile("|".join(patterns)).match
        self._by_kind: dict[Kind, Fields] = {}
        self._pod_spec = part(self._fields(Pod), ["spec"]) or {}

    def redacted(self, obj: Object) -> Json:
        raw = obj.raw
        is_covered = self._rules.find(obj.KIND.api_version, obj.KIND.name) is not None
        if isinstance(obj, Pod):
            self._omit_values(raw.get("metadata"))
            for volume in _map(raw.get("spec")).get("volumes") or ():
                self._redact_within(volume)
        elif is_covered:
            # A resource with `spec.containers`, such as a Prometheus, is no pod template.
            self._omit_values(raw.get("metadata"))
            self._redact_within([raw.get("spec"), raw.get("status")])
        else:
            self._redact_within(raw)
        kept: Json = (
            self._of_resource(obj, raw) if is_covered else pruned(raw, self._fields(type(obj)))
        )
        # The names of unknown fields stay, so that they are `unchecked` as they are in a dump.
        for *path, key in (each.path for each in unknown_spec_fields(obj)):
            with suppress(LookupError):
                reduce(getitem, path, kept).setdefault(key, OMITTED_VALUE)
        checksum = parameters_checksum(obj) if obj.KIND.name == "StorageClass" else ""
        mark = f"{ALLOW_LISTED}:{checksum}" if checksum else ALLOW_LISTED
        _mark(kept, mark + self._declared.get(obj.KIND.name, ""))
        conditions = _map(kept.get("status")).get("conditions")
        for each in map(_map, conditions if isinstance(conditions, list) else ()):
            # `explain` reads the scheduler's message. Others may quote anything.
            if each.get("message") and each.get("type") != "PodScheduled":
                each["message"] = OMITTED_VALUE
        return kept

    def _of_resource(self, obj: Object, raw: Json) -> Json:
        watched = next((each for each in self._watched if each.KIND == obj.KIND), None)
        also = self._fields(watched) if watched else {}
        words = self._words(obj.KIND.group)
        kept = pruned(
            raw, merged(also, _HEADER, {"metadata": part(self._fields(Pod), ["metadata"]) or {}})
        )
        body = {key: raw[key] for key in ("spec", "status") if key in raw}
        return dict(
            kept | {key: with_only(words, each, part(also, [key])) for key, each in body.items()}
        )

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
            spec = value.get("spec")
            is_template = isinstance(spec, dict) and isinstance(spec.get("containers"), list)
            whole = _checksum(value) if is_template else 0
            self._omit_values(value.get("metadata"))
            for key, item in value.items():
                if key != "metadata":
                    self._redact_within(item)
            if is_template:
                value["spec"] = pruned(spec, self._pod_spec)
                _mark(value, ALLOW_LISTED)
                share = whole ^ _checksum(value)
                _mark(value, f"{ALLOW_LISTED}:{share:04x}{self._declared.get('Pod', '')}")

    def _omit_values(self, metadata: Any) -> None:
        annotations = _map(_map(metadata).get("annotations"))
        for key, value in annotations.items():
            if value and not self._keeps_value(key):
                annotations[key] = OMITTED_VALUE


def _mark(raw: Json, mark: str) -> None:
    meta = raw["metadata"] = _map(raw.get("metadata"))
    meta["annotations"] = _map(meta.get("annotations")) | {OMITTED_ANNOTATION: mark}


def _checksum(template: Json) -> int:
    meta = _map(template.get("metadata"))
    given = {field: _map(meta.get(field)) for field in ("labels", "annotations")}
    return template_checksum(without_nulls({"metadata": given, "spec": template["spec"]}))


def _map(value: Any) -> Json:
    return value if isinstance(value, dict) else {}
