"""Stands in for the API server when an object is created: defaults, admission and identity."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

from kubesched.manifests import limit_ranges
from kubesched.manifests.defaults import add_once, containers_of, default_object, merge_label_keys
from kubesched.manifests.identity import Identities
from kubesched.manifests.kinds import (
    Json,
    PriorityClass,
    RuntimeClass,
    builtin_kind,
    extra_spec,
    known_classes,
)
from kubesched.manifests.quota import CHARGED_KINDS, QuotaUsage
from kubesched.objects import Object, Pod, parse_quantity
from kubesched.objects.quantity import is_extended_resource
from kubesched.objects.storage import BETA_CLASS_ANNOTATION

O = TypeVar("O", bound=Object)  # noqa: E741

OBSERVED_KINDS = (
    *CHARGED_KINDS,
    "PriorityClass",
    "RuntimeClass",
    "StorageClass",
    "LimitRange",
    "ResourceQuota",
    "ResourceClaimTemplate",
)
_SYSTEM_PRIORITIES = {
    "system-cluster-critical": 2_000_000_000,
    "system-node-critical": 2_000_001_000,
}
_DEFAULT_CLASS_ANNOTATIONS = (
    "storageclass.kubernetes.io/is-default-class",
    "storageclass.beta.kubernetes.io/is-default-class",
)
_TOLERATED_BY_DEFAULT = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")


class Refused(Exception):
    """The API server would not create the object. The message says why."""


class Refusal(NamedTuple):
    """Objects that the API server would not create."""

    kind: str
    """Of the object that was refused, or of the workload that wants it."""
    name: str
    """`namespace/name`."""
    reason: str
    count: int = 1  # type: ignore[assignment]

    def __str__(self) -> str:
        if self.kind in CHARGED_KINDS:
            return f"{self.kind} {self.name} is refused: {self.reason}"
        return f"{self.kind} {self.name}: {self.count} of its pods cannot be created: {self.reason}"


class Admission:
    """Admits objects against those that exist. Tell it of every change, through `observe`."""

    def __init__(
        self,
        objects: Iterable[Object] = (),
        *,
        extended_resource_toleration: bool = False,
        salt: str = "created",
    ) -> None:
        self.identities = Identities(salt)
        self._tolerate_extended = extended_resource_toleration
        self._objects: defaultdict[tuple[str, str], dict[str, Any]] = defaultdict(dict)
        """By kind and namespace, as quotas need them. Loading has no other store to read."""
        self._quota_usage: dict[str, list[QuotaUsage]] = {}
        self._unused_classes: set[tuple[object, str]] = set()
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
        elif old is not None:
            del held[meta.name]
        if kind == "ResourceQuota":
            self._quota_usage.pop(meta.namespace, None)
        elif (
            kind in CHARGED_KINDS
            and self._quota_usage.get(meta.namespace)
            and not _same_quota_usage(old, new)
        ):
            for usage in self._quota_usage[meta.namespace]:
                usage.record(old, new)

    def admit(self, cls: type[O], raw: Json, *, enforce: bool = True) -> O:
        """The object as the API server would store it; raises `Refused`. It is not observed.

        `raw` must have no nulls, and is changed in place.
        """
        kind = cls.KIND.name if known_classes().get(cls.KIND.name) is cls else ""
        meta = raw["metadata"]
        namespace = meta.get("namespace", "")
        if not meta.get("name"):
            taken = self._objects[kind, namespace].__contains__
            meta["name"] = self.identities.name(namespace, meta.get("generateName", ""), taken)
        if not meta.get("uid"):
            meta["uid"] = self.identities.uid(cls.KIND.name, namespace, meta["name"])
        default_object(kind, raw)
        if kind == "Pod":
            self._mutate_pod(raw, namespace, enforce)
        elif kind == "PersistentVolumeClaim":
            self._default_storage_class(raw)
        obj = cls.from_dict(raw)
        if enforce and kind in CHARGED_KINDS:
            self._enforce(obj)
        return obj

    def _mutate_pod(self, raw: Json, namespace: str, enforce: bool) -> None:
        spec = raw["spec"]
        if enforce:
            for limit_range in self._objects["LimitRange", namespace].values():
                limit_ranges.apply_defaults(limit_range, spec)
        self._add_tolerations(spec)
        merge_label_keys(raw)
        for resolve in (self._resolve_priority, self._resolve_runtime):
            try:
                resolve(spec)
            except Refused:
                if enforce:
                    raise

    def _resolve_priority(self, spec: Json) -> None:
        name = spec.get("priorityClassName")
        if name:
            found = self._priority_class(name)
            if found is None and "priority" not in spec:
                raise Refused(
                    f"no PriorityClass with name {name} was found. If the cluster has it, "
                    "add it to the input."
                )
        else:
            classes = self._objects["PriorityClass", ""].values()
            defaults = [each for each in classes if each.global_default and "priority" not in spec]
            found = min(defaults, key=lambda each: each.value, default=None)
        if found is None:
            spec.setdefault("priority", 0)
            spec.setdefault("preemptionPolicy", "PreemptLowerPriority")
            return
        spec["priorityClassName"] = found.name
        for field, value in (
            ("priority", found.value),
            ("preemptionPolicy", found.preemption_policy),
        ):
            if spec.setdefault(field, value) != value:
                raise Refused(f"spec.{field} differs from that of PriorityClass {found.name}")

    def _priority_class(self, name: str) -> PriorityClass | None:
        found: PriorityClass | None = self.find("PriorityClass", "", name)
        if found is not None:
            return found
        fields: Json
        if name in _SYSTEM_PRIORITIES:
            fields = {"value": _SYSTEM_PRIORITIES[name]}
        elif user := self._pod_using(_priority_class_of, name):
            fields = {"value": user.priority, "preemptionPolicy": user.spec.preemption_policy}
        else:
            return None
        found = PriorityClass.from_dict({"metadata": {"name": name}, **fields})
        self.observe(None, found)
        return found

    def _resolve_runtime(self, spec: Json) -> None:
        if not (name := spec.get("runtimeClassName")):
            return
        found: RuntimeClass | None = self.find("RuntimeClass", "", name)
        if found is None:
            if "overhead" in spec:
                return
            if (user := self._pod_using(_runtime_class_of, name)) is None:
                raise Refused(
                    f'RuntimeClass "{name}" not found. If the cluster has it, add it to the input.'
                )
            overhead = {"podFixed": user.spec.overhead or {}}
            found = RuntimeClass.from_dict({"metadata": {"name": name}, "overhead": overhead})
            self.observe(None, found)
        if found.overhead.pod_fixed:
            spec["overhead"] = found.overhead.pod_fixed
        for key, value in found.scheduling.node_selector.items():
            if spec.setdefault("nodeSelector", {}).setdefault(key, value) != value:
                raise Refused(f"nodeSelector {key} conflicts with that of RuntimeClass {name}")
        for toleration in (found.raw.get("scheduling") or {}).get("tolerations") or ():
            add_once(spec["tolerations"], toleration)

    def _pod_using(self, class_of: Callable[[Pod], object], name: str) -> Pod | None:
        """Most dumps leave the classes out, but a pod that uses one shows what it gives."""
        if (class_of, name) in self._unused_classes:
            return None
        for (kind, _), held in self._objects.items():
            for pod in held.values() if kind == "Pod" else ():
                if class_of(pod) == name:
                    return pod  # type: ignore[no-any-return]
        self._unused_classes.add((class_of, name))
        return None

    def _add_tolerations(self, spec: Json) -> None:
        tolerations = spec.setdefault("tolerations", [])
        keys = {t.get("key", "") for t in tolerations if t.get("effect", "") in ("", "NoExecute")}
        tolerations += (
            {"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
            for key in _TOLERATED_BY_DEFAULT
            if keys.isdisjoint((key, ""))
        )
        if self._tolerate_extended:
            requested = {
                resource
                for container in containers_of(spec)
                for resource in container.get("resources", {}).get("requests", ())
            }
            for resource in sorted(filter(is_extended_resource, requested)):
                add_once(
                    tolerations, {"key": resource, "operator": "Exists", "effect": "NoSchedule"}
                )

    def _default_storage_class(self, raw: Json) -> None:
        annotations = raw["metadata"].get("annotations", {})
        if "storageClassName" in raw["spec"] or BETA_CLASS_ANNOTATION in annotations:
            return
        defaults = [
            each
            for each in self._objects["StorageClass", ""].values()
            if any(each.annotations.get(key) == "true" for key in _DEFAULT_CLASS_ANNOTATIONS)
        ]
        if defaults:
            raw["spec"]["storageClassName"] = min(defaults, key=newest_first).name

    def _enforce(self, obj: Object) -> None:
        if isinstance(obj, Pod):
            _check_requests_within_limits(obj)
        namespace = obj.namespace
        ranges = self._objects["LimitRange", namespace].values()
        if faults := list(limit_ranges.violations(ranges, obj)):
            raise Refused("; ".join(dict.fromkeys(faults)))
        if namespace not in self._quota_usage:
            quotas = self._objects["ResourceQuota", namespace]
            charged = [self._objects[kind, namespace].values() for kind in CHARGED_KINDS]
            self._quota_usage[namespace] = [
                QuotaUsage(quotas[name], (each for held in charged for each in held))
                for name in sorted(quotas)
            ]
        for usage in self._quota_usage[namespace]:
            if reason := usage.refusal(obj):
                raise Refused(reason)


def newest_first(obj: Object) -> tuple[float, str]:
    """A sort key. What no server has seen is newer than anything that one has."""
    created = obj.metadata.creation_timestamp
    return -created.timestamp() if created else float("-inf"), obj.name


def _priority_class_of(pod: Pod) -> object:
    return pod.spec.priority_class_name


def _runtime_class_of(pod: Pod) -> object:
    return extra_spec(pod).runtime_class_name


def _same_quota_usage(old: Object | None, new: Object | None) -> bool:
    """Whether a pod uses as much of a quota as it did, as it does after being bound."""
    return (
        isinstance(old, Pod)
        and isinstance(new, Pod)
        and old.uid == new.uid
        and old.finished == new.finished
        and old.spec.containers == new.spec.containers
    )


def _check_requests_within_limits(pod: Pod) -> None:
    for container in pod.spec.containers + pod.spec.init_containers:
        for resource, limit in container.resources.limits.items():
            request = container.resources.requests.get(resource, limit)
            if parse_quantity(request) > parse_quantity(limit):
                raise Refused(
                    f"container {container.name} requests {request} of {resource}, which must be "
                    f"less than or equal to its limit of {limit}"
                )
