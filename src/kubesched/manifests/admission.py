"""Stands in for the API server when an object is created: defaults, admission and identity."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import nullcontext, suppress
from itertools import chain
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec.structs import replace

from kubesched.framework import unchecked
from kubesched.manifests import limit_ranges, pod_security
from kubesched.manifests.defaults import add_once, containers_of, default_object, merge_label_keys
from kubesched.manifests.identity import Identities
from kubesched.manifests.kinds import WORKLOAD_KINDS, Json, as_workload, builtin_kind, known_classes
from kubesched.manifests.quota import QuotaUsage
from kubesched.objects import Object, Pod
from kubesched.objects.base import trimmed
from kubesched.objects.quantity import is_extended_resource
from kubesched.objects.storage import BETA_CLASS_ANNOTATION

O = TypeVar("O", bound=Object)  # noqa: E741

_NAMESPACED_KINDS = tuple(name for name, cls in known_classes().items() if cls.KIND.namespaced)
OBSERVED_KINDS = (*_NAMESPACED_KINDS, "Namespace", "PriorityClass", "RuntimeClass", "StorageClass")
_SYSTEM_PRIORITIES = {
    "system-cluster-critical": 2_000_000_000,
    "system-node-critical": 2_000_001_000,
}
DEFAULT_CLASS_ANNOTATIONS = (
    "storageclass.kubernetes.io/is-default-class",
    "storageclass.beta.kubernetes.io/is-default-class",
)
# Admission plugins that are off by default read these.
PLACEMENT_ANNOTATIONS = (
    "openshift.io/node-selector",
    "scheduler.alpha.kubernetes.io/defaultTolerations",
    "scheduler.alpha.kubernetes.io/node-selector",
)
_ADD_THE_CLASS = "If the cluster has it, add it to the input."
_TOLERATED_BY_DEFAULT = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")


class Refused(Exception):
    """The API server would not create the object. The message says why."""


class Refusal(NamedTuple):
    """Pods of a workload that the API server would not create."""

    kind: str
    name: str
    """`namespace/name`."""
    reason: str
    count: int = 1  # type: ignore[assignment]

    def __str__(self) -> str:
        return f"{self.kind} {self.name}: {self.count} of its pods cannot be created: {self.reason}"


class ObjectRefusal(Refusal):
    """The object itself is refused, not the pods that it would make."""

    def __str__(self) -> str:
        return f"{self.kind} {self.name} is refused: {self.reason}"


class Admission:
    """Admits objects against those that exist. Tell it of every change, through `observe`."""

    def __init__(
        self,
        objects: Iterable[Object] = (),
        *,
        extended_resource_toleration: bool = False,
        salt: str = "created",
    ) -> None:
        self._identities = Identities(salt)
        self._tolerate_extended = extended_resource_toleration
        self._objects: defaultdict[tuple[str, str], dict[str, Any]] = defaultdict(dict)
        """By kind and namespace, as quotas need them. Loading has no other store to read."""
        self._quota_usage: dict[str, list[QuotaUsage]] = {}
        self._past_grace: set[str] = set()
        self._sought_classes: set[tuple[str, str]] = set()
        for obj in objects:
            self.observe(None, obj)

    def find(self, kind: str, namespace: str, name: str) -> Any:
        """The object of one of the `OBSERVED_KINDS`, or None."""
        return self._objects[kind, namespace].get(name)

    def all_in(self, kind: str, namespace: str) -> Iterable[Any]:
        return self._objects[kind, namespace].values()

    def observe(self, old: Object | None, new: Object | None) -> None:
        """Note that an object came, changed or went. Repeating a call does no harm."""
        obj = new or old
        if obj is None or (kind := builtin_kind(obj)) not in OBSERVED_KINDS:
            return
        meta = obj.metadata
        held = self._objects[kind, meta.namespace]
        old = held.get(meta.name)
        if new is not None:
            held[meta.name] = new
            # A dump does not say when it was made, and its terminating pods never go by themselves.
            if old is None and meta.deletion_timestamp is not None:
                self._past_grace.add(meta.uid)
        elif old is not None:
            del held[meta.name]
        if kind == "ResourceQuota":
            self._quota_usage.pop(meta.namespace, None)
        elif self._quota_usage.get(meta.namespace) and not _same_quota_usage(old, new):
            for usage in self._quota_usage[meta.namespace]:
                usage.record(old, new)

    def stop_charging(self, pod: Pod) -> None:
        """The pod has outlasted its grace period."""
        self._past_grace.add(pod.uid)
        self._quota_usage.pop(pod.namespace, None)

    def default_storage_class(self, claim: Json) -> str | None:
        """The class for a claim that names none; an empty name counts as one."""
        annotations = claim["metadata"].get("annotations") or {}
        named = (claim.get("spec") or {}).get("storageClassName") is not None
        if named or BETA_CLASS_ANNOTATION in annotations:
            return None
        classes, marks = self.all_in("StorageClass", ""), DEFAULT_CLASS_ANNOTATIONS
        defaults = [each for each in classes if "true" in map(each.annotations.get, marks)]
        return min(defaults, key=newest_first).name if defaults else None

    def admit(self, cls: type[O], raw: Json, *, enforce: bool = True) -> O:
        """The object as the API server would store it; raises `Refused`. It is not observed.

        `raw` must have no nulls, and is changed in place.
        """
        kind = cls.KIND.name if known_classes().get(cls.KIND.name) is cls else ""
        meta = raw["metadata"]
        namespace = meta.get("namespace", "")
        if not meta.get("name"):
            meta["name"] = self._free_name(kind, namespace, meta.get("generateName", ""))
        if not meta.get("uid"):
            meta["uid"] = self._identities.uid(cls.KIND.name, namespace, meta["name"])
        default_object(kind, raw)
        old = self._objects.get((kind, namespace), {}).get(meta["name"])
        if old is not None and (kind == "Pod" or old.uid != meta["uid"]):
            old = None
        if kind == "Pod":
            self._mutate_pod(raw, namespace, enforce)
        elif kind == "PersistentVolumeClaim":
            default = self.default_storage_class(raw)
            if default and old is None:
                raw["spec"]["storageClassName"] = default
        obj = cls.from_dict(raw)
        is_checked = enforce and kind in _NAMESPACED_KINDS
        if is_checked and (reason := next(filter(None, self._objections(obj, raw, old)), None)):
            raise Refused(reason)
        return obj

    def admit_copy(self, pod: Pod, raw: Json) -> Pod:
        """Another replica like `pod`, which `raw` has just been admitted as. Only a quota can tell
        the two apart, so they share their parts."""
        meta, namespace = raw["metadata"], pod.metadata.namespace
        name = meta["name"] = self._free_name("Pod", namespace, meta["generateName"])
        uid = meta["uid"] = self._identities.uid("Pod", namespace, name)
        own = replace(pod.metadata, name=name, uid=uid, resource_version=meta["resourceVersion"])
        data = trimmed(msgspec.json.encode(raw))
        copy = replace(pod, metadata=own, _json=data, _totals=pod.totals)
        for usage in self.quota_usages(namespace):
            if reason := usage.refusal(copy):
                raise Refused(reason)
        return copy

    def _free_name(self, kind: str, namespace: str, prefix: str) -> str:
        names = self._identities.names(namespace, prefix)
        return next(each for each in names if not self.find(kind, namespace, each))

    def defaulted_pod(self, raw: Json) -> Json:
        """With all that admission would add, whether or not it is then refused."""
        default_object("Pod", raw)
        with suppress(Refused):
            self._mutate_pod(raw, raw["metadata"]["namespace"], True)
        return raw

    def _mutate_pod(self, raw: Json, namespace: str, enforce: bool) -> None:
        spec = raw["spec"]
        if enforce:
            for limit_range in self.all_in("LimitRange", namespace):
                limit_ranges.apply_defaults(limit_range, spec)
            holder = self.find("Namespace", "", namespace)
            for key in filter(holder.annotations.get, PLACEMENT_ANNOTATIONS) if holder else ():
                why = f"By {key}, a server may add placement rules to these namespaces' new pods."
                fix = "Put those rules in the manifests, and waive this."
                note_unchecked(holder, "admission", why, fix)
        self._add_tolerations(spec)
        merge_label_keys(raw)
        for resolve in (self._resolve_priority, self._resolve_runtime):
            with nullcontext() if enforce else suppress(Refused):
                resolve(spec)

    def _resolve_priority(self, spec: Json) -> None:
        if name := spec.get("priorityClassName"):
            found = self._class("PriorityClass", name)
            if found is None and "priority" not in spec:
                raise Refused(f"no PriorityClass with name {name} was found. {_ADD_THE_CLASS}")
        else:
            classes = self.all_in("PriorityClass", "")
            defaults = [each for each in classes if each.global_default and "priority" not in spec]
            found = min(defaults, key=lambda each: each.value, default=None)
        if found is None:
            spec.setdefault("priority", 0)
            spec.setdefault("preemptionPolicy", "PreemptLowerPriority")
            return
        spec["priorityClassName"] = found.name
        given = {"priority": found.value, "preemptionPolicy": found.preemption_policy}
        for field, value in given.items():
            if spec.setdefault(field, value) != value:
                raise Refused(f"spec.{field} differs from that of PriorityClass {found.name}")

    def _resolve_runtime(self, spec: Json) -> None:
        name = spec.get("runtimeClassName")
        if not name or ("overhead" in spec and not self.find("RuntimeClass", "", name)):
            return
        if (found := self._class("RuntimeClass", name)) is None:
            raise Refused(f'RuntimeClass "{name}" not found. {_ADD_THE_CLASS}')
        if found.overhead.pod_fixed:
            spec["overhead"] = found.overhead.pod_fixed
        for key, value in found.scheduling.node_selector.items():
            if spec.setdefault("nodeSelector", {}).setdefault(key, value) != value:
                raise Refused(f"nodeSelector {key} conflicts with that of RuntimeClass {name}")
        for toleration in (found.raw.get("scheduling") or {}).get("tolerations") or ():
            add_once(spec["tolerations"], toleration)

    def _class(self, kind: str, name: str) -> Any:
        """Most dumps leave the classes out, but a pod that uses one shows what it gives."""
        if not self.find(kind, "", name) and (kind, name) not in self._sought_classes:
            self._sought_classes.add((kind, name))
            groups = (held for (of, _), held in self._objects.items() if of == "Pod")
            if fields := _class_fields(kind, name, (p for each in groups for p in each.values())):
                raw = {"metadata": {"name": name}, **fields}
                self.observe(None, known_classes()[kind].from_dict(raw))
        return self.find(kind, "", name)

    def _add_tolerations(self, spec: Json) -> None:
        tolerations = spec.setdefault("tolerations", [])
        keys = {t.get("key", "") for t in tolerations if t.get("effect", "") in ("", "NoExecute")}
        tolerations += (
            {"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
            for key in _TOLERATED_BY_DEFAULT
            if keys.isdisjoint((key, ""))
        )
        if self._tolerate_extended:
            requests = (c.get("resources", {}).get("requests", ()) for c in containers_of(spec))
            for resource in sorted(filter(is_extended_resource, chain(*requests))):
                toleration = {"key": resource, "operator": "Exists", "effect": "NoSchedule"}
                add_once(tolerations, toleration)

    def _objections(self, obj: Object, raw: Json, old: Object | None) -> Iterator[str | None]:
        """In the order of a server's checks. `old` is the version that `obj` updates."""
        namespace = obj.namespace
        if isinstance(obj, Pod):
            yield from limit_ranges.resource_faults(obj.spec)
            if holder := self.find("Namespace", "", namespace):
                yield pod_security.violation(holder.labels, raw)
        elif old is not None and obj.KIND.name in WORKLOAD_KINDS:
            # The old pods are then left alone. A new workload is reported by its pods.
            yield from limit_ranges.resource_faults(as_workload(obj).spec.template.spec)
        if old is None:
            ranges = self.all_in("LimitRange", namespace)
            yield "; ".join(dict.fromkeys(limit_ranges.violations(ranges, obj)))
        for usage in self.quota_usages(namespace):
            yield usage.refusal(obj, old)

    def quota_usages(self, namespace: str) -> list[QuotaUsage]:
        if namespace not in self._quota_usage:
            quotas = sorted(self.all_in("ResourceQuota", namespace), key=lambda each: each.name)
            held = [self.all_in(kind, namespace) for kind in _NAMESPACED_KINDS]
            usages = [QuotaUsage(quota, chain(*held), self._past_grace) for quota in quotas]
            self._quota_usage[namespace] = usages
        return self._quota_usage[namespace]


def newest_first(obj: Object) -> tuple[float, str]:
    """A sort key. What no server has seen is newer than anything that one has."""
    created = obj.metadata.creation_timestamp
    return -created.timestamp() if created else float("-inf"), obj.name


def note_unchecked(obj: Object, what: unchecked.What, detail: str, fix: str) -> None:
    unchecked.add(what, detail, fix, [f"{obj.KIND.name} {obj.key}"], kind=obj.KIND.name)


def _class_fields(kind: str, name: str, pods: Iterable[Pod]) -> Json | None:
    if kind == "PriorityClass" and name in _SYSTEM_PRIORITIES:
        return {"value": _SYSTEM_PRIORITIES[name]}
    for pod in pods:
        if kind == "PriorityClass" and pod.spec.priority_class_name == name:
            return {"value": pod.priority, "preemptionPolicy": pod.spec.preemption_policy}
        if kind == "RuntimeClass" and pod.spec.runtime_class_name == name:
            own = (each for each in pod.spec.tolerations if each.key not in _TOLERATED_BY_DEFAULT)
            if pod.spec.node_selector or any(own):
                detail = "The input lacks these classes, which may add a selector or tolerations."
                fix = "Add the output of `kubectl get runtimeclasses -o yaml`."
                unchecked.add("admission", detail, fix, [f"{kind} {name}"], kind=kind)
            return {"overhead": {"podFixed": pod.spec.overhead or {}}}
    return None


def _same_quota_usage(old: Object | None, new: Object | None) -> bool:
    """Whether a pod uses as much of a quota as it did, as it does after being bound."""
    return (
        isinstance(old, Pod)
        and isinstance(new, Pod)
        and old.uid == new.uid
        and old.finished == new.finished
        and old.spec.containers == new.spec.containers
    )
