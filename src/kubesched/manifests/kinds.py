"""The kinds that the API server and the controllers read, and that the scheduler does not."""

import re
from collections.abc import Iterator
from functools import cache
from itertools import count
from typing import Any

from kubesched.objects import Condition, Kind, Object, ObjectMeta, Quantity, Struct, builtin_classes
from kubesched.objects.devices import ResourceClaimSpec
from kubesched.objects.patch import without_nulls
from kubesched.objects.podspec import PodSpec, Toleration
from kubesched.objects.storage import VolumeClaimTemplate

Json = dict[str, Any]

WORKLOAD_KINDS = (
    "DaemonSet",
    "StatefulSet",
    "Deployment",
    "ReplicaSet",
    "ReplicationController",
    "Job",
)
ROLLING_KINDS = ("Deployment", "StatefulSet", "DaemonSet")
SKIPPED_ORDINALS_ANNOTATION = "kubesched.io/skipped-ordinals"
"""On a StatefulSet that stands for an operator's pods, whose numbers may have gaps: `1,4-6`."""
_ORDINALS = re.compile(r"([0-9]{1,10})(?: *- *([0-9]{1,10}))?")


class PodTemplate(Struct, frozen=True):
    metadata: ObjectMeta = ObjectMeta()
    spec: PodSpec = PodSpec()


def as_map(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def values_at(value: Any, path: str) -> list[Any]:
    """All that is at a dotted path. A list, on the way or at the end, stands for its items."""
    while path and isinstance(value, dict):
        key, _, path = path.partition(".")
        if (value := value.get(key)) is None:
            return []
    if isinstance(value, list):
        return [each for item in value for each in values_at(item, path)]
    return [] if path else [value]


def json_of(obj: Object) -> Json:
    """A copy of the object with no nulls. Most have none, and are spared the walk."""
    raw: Json = without_nulls(obj.raw) if b"null" in obj.to_json() else obj.raw
    return raw


class RollingUpdate(Struct, frozen=True):
    max_surge: int | str | None = None
    max_unavailable: int | str | None = None
    partition: int = 0


class Strategy(Struct, frozen=True):
    type: str = "RollingUpdate"
    rolling_update: RollingUpdate = RollingUpdate()


class Ordinals(Struct, frozen=True):
    start: int = 0


class PodConditionPattern(Struct, frozen=True):
    type: str = ""
    status: str = "True"


class ExitCodePattern(Struct, frozen=True):
    container_name: str | None = None
    operator: str = "In"
    values: tuple[int, ...] = ()


class PodFailureRule(Struct, frozen=True):
    action: str = ""
    on_exit_codes: ExitCodePattern | None = None
    on_pod_conditions: tuple[PodConditionPattern, ...] = ()


class PodFailurePolicy(Struct, frozen=True):
    rules: tuple[PodFailureRule, ...] = ()


class SuccessRule(Struct, frozen=True):
    succeeded_indexes: str = ""
    succeeded_count: int = 0


class SuccessPolicy(Struct, frozen=True):
    rules: tuple[SuccessRule, ...] = ()


class WorkloadSpec(Struct, frozen=True):
    replicas: int = 1
    selector: Json = {}
    template: PodTemplate = PodTemplate()
    strategy: Strategy = Strategy()
    update_strategy: Strategy = Strategy()
    paused: bool = False
    min_ready_seconds: int = 0
    service_name: str = ""
    pod_management_policy: str = "OrderedReady"
    ordinals: Ordinals = Ordinals()
    volume_claim_templates: tuple[VolumeClaimTemplate, ...] = ()
    parallelism: int = 1
    completions: int | None = None
    completion_mode: str = "NonIndexed"
    backoff_limit: int | None = None
    backoff_limit_per_index: int | None = None
    max_failed_indexes: int | None = None
    pod_failure_policy: PodFailurePolicy | None = None
    success_policy: SuccessPolicy = SuccessPolicy()
    active_deadline_seconds: int | None = None
    pod_replacement_policy: str = ""
    managed_by: str = ""
    manual_selector: bool = False
    suspend: bool = False

    @property
    def is_managed_elsewhere(self) -> bool:
        return self.managed_by not in ("", "kubernetes.io/job-controller")


class WorkloadStatus(Struct, frozen=True):
    replicas: int | None = None
    conditions: tuple[Condition, ...] = ()
    start_time: str = ""
    current_revision: str = ""
    update_revision: str = ""
    desired_number_scheduled: int = 0
    updated_number_scheduled: int | None = None
    number_misscheduled: int | None = None
    succeeded: int = 0
    failed: int = 0
    completed_indexes: str = ""
    failed_indexes: str = ""

    @property
    def updated_daemons(self) -> int | None:
        """A server leaves out a 0 here, but never `numberMisscheduled`. None if it is not known."""
        if self.updated_number_scheduled is None and self.number_misscheduled is not None:
            return 0 if self.desired_number_scheduled else None
        return self.updated_number_scheduled


class Workload(Object, frozen=True):
    """The fields of all kinds that make pods. A kind leaves the others' at their defaults."""

    spec: WorkloadSpec = WorkloadSpec()
    status: WorkloadStatus = WorkloadStatus()

    def has_condition(self, *types: str) -> bool:
        return any(each.type in types and each.status == "True" for each in self.status.conditions)

    def ordinals(self) -> Iterator[int]:
        """A StatefulSet's, with no end."""
        at = self.spec.ordinals.start
        gaps = _ORDINALS.findall(self.annotations.get(SKIPPED_ORDINALS_ANNOTATION, ""))
        for first, last in sorted((int(first), int(last or first)) for first, last in gaps):
            yield from range(at, first)
            at = max(at, first, last + 1)
        yield from count(at)

    @property
    def size(self) -> int:
        """How many pods run at one time; for a DaemonSet, on one node."""
        spec = self.spec
        if self.KIND.name != "Job":
            return spec.replicas
        wanted = spec.parallelism if spec.completions is None else spec.completions
        return min(spec.parallelism, wanted)


class Deployment(Workload, frozen=True):
    KIND = Kind("apps/v1", "Deployment", "deployments")


class DaemonSet(Workload, frozen=True):
    KIND = Kind("apps/v1", "DaemonSet", "daemonsets")


class Job(Workload, frozen=True):
    KIND = Kind("batch/v1", "Job", "jobs")


def as_workload(workload: Object) -> Workload:
    """The scheduler's classes for ReplicaSets and StatefulSets hold only their selectors."""
    if isinstance(workload, Workload):
        return workload
    view: Workload = class_of(workload.KIND, Workload).from_json(workload.to_json())
    return view


def size_patch(workload: Object, size: int) -> Json:
    if workload.KIND.name != "Job":
        return {"spec": {"replicas": size}}
    job, spec = as_workload(workload), {"parallelism": size}
    if job.spec.completions is not None:
        spec["completions"] = max(job.spec.completions, job.status.succeeded + size)
    return {"spec": spec}


def resized(workload: Object, size: int) -> Object:
    return workload.patched(size_patch(workload, size))


@cache
def class_of(kind: Kind, base: type[Object] = Object) -> Any:
    """For a kind that has no class of its own."""
    return type(kind.name, (base,), {"KIND": kind}, frozen=True)


def usual_class(api_version: str, kind: str) -> Any:
    return class_of(Kind(api_version, kind, usual_plural(kind)))


def usual_plural(kind: str) -> str:
    """For when no server is there to name the resource."""
    name = kind.lower()
    if name.endswith("y") and not name.endswith(("ay", "ey", "oy")):
        return f"{name[:-1]}ies"
    if name == "endpoints":
        return name
    return name + ("es" if name.endswith(("s", "x", "ch", "sh")) else "s")


class PriorityClass(Object, frozen=True):
    KIND = Kind("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses", namespaced=False)

    value: int = 0
    global_default: bool = False
    preemption_policy: str = "PreemptLowerPriority"


class Overhead(Struct, frozen=True):
    pod_fixed: dict[str, Quantity] = {}


class Scheduling(Struct, frozen=True):
    node_selector: dict[str, str] = {}
    tolerations: tuple[Toleration, ...] = ()


class RuntimeClass(Object, frozen=True):
    KIND = Kind("node.k8s.io/v1", "RuntimeClass", "runtimeclasses", namespaced=False)

    overhead: Overhead = Overhead()
    scheduling: Scheduling = Scheduling()


class LimitRangeItem(Struct, frozen=True):
    type: str = ""
    min: dict[str, Quantity] = {}
    max: dict[str, Quantity] = {}
    default: dict[str, Quantity] = {}
    default_request: dict[str, Quantity] = {}
    max_limit_request_ratio: dict[str, Quantity] = {}


class LimitRangeSpec(Struct, frozen=True):
    limits: tuple[LimitRangeItem, ...] = ()


class LimitRange(Object, frozen=True):
    KIND = Kind("v1", "LimitRange", "limitranges")

    spec: LimitRangeSpec = LimitRangeSpec()


class ScopeRequirement(Struct, frozen=True):
    scope_name: str = ""
    operator: str = "Exists"
    values: tuple[str, ...] = ()


class ScopeSelector(Struct, frozen=True):
    match_expressions: tuple[ScopeRequirement, ...] = ()


class QuotaSpec(Struct, frozen=True):
    hard: dict[str, Quantity] = {}
    scopes: tuple[str, ...] = ()
    scope_selector: ScopeSelector = ScopeSelector()


class QuotaStatus(Struct, frozen=True):
    used: dict[str, Quantity] = {}


class ResourceQuota(Object, frozen=True):
    KIND = Kind("v1", "ResourceQuota", "resourcequotas")

    spec: QuotaSpec = QuotaSpec()
    status: QuotaStatus = QuotaStatus()


class ClaimTemplate(Struct, frozen=True):
    metadata: ObjectMeta = ObjectMeta()
    spec: ResourceClaimSpec = ResourceClaimSpec()


class ResourceClaimTemplate(Object, frozen=True):
    KIND = Kind("resource.k8s.io/v1", "ResourceClaimTemplate", "resourceclaimtemplates")

    spec: ClaimTemplate = ClaimTemplate()


class ControllerRevision(Object, frozen=True):
    """A version of a StatefulSet or DaemonSet. It is read, but is no part of a simulation."""

    KIND = Kind("apps/v1", "ControllerRevision", "controllerrevisions")

    revision: int = 0
    data: Json = {}


@cache
def known_classes() -> dict[str, type[Object]]:
    """Every class that a manifest can become, by its kind's name."""
    policies = PriorityClass, RuntimeClass, LimitRange, ResourceQuota
    own: tuple[type[Object], ...] = (Deployment, DaemonSet, Job, *policies, ResourceClaimTemplate)
    return {cls.KIND.name: cls for cls in (*builtin_classes().values(), *own)}


def builtin_kind(obj: Object) -> str:
    """The kind's name; empty for a plugin's class, whose name may be any."""
    name = obj.KIND.name
    return name if known_classes().get(name) is type(obj) else ""
