"""Finds the faults in an object that would make a simulation of it wrong."""

import re
from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec

from kubesched.manifests import limits
from kubesched.manifests.kinds import (
    WORKLOAD_KINDS,
    Json,
    LimitRange,
    PodTemplate,
    ResourceClaimTemplate,
    ResourceQuota,
    RuntimeClass,
    Strategy,
    Workload,
    WorkloadSpec,
    as_workload,
    builtin_kind,
    json_of,
)
from kubesched.manifests.raw_values import UNRENDERED
from kubesched.objects import (
    LabelSelector,
    Node,
    Object,
    ObjectMeta,
    Pod,
    Quantity,
    compile_selector,
    parse_quantity,
)
from kubesched.objects.devices import ResourceClaimSpec
from kubesched.objects.patch import without_nulls
from kubesched.objects.podspec import PodSpec, ResourceRequirements
from kubesched.objects.selectors import requirement_fault
from kubesched.objects.storage import (
    CSIStorageCapacity,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
)

T = TypeVar("T")

_EXPECTED = re.compile(r"Expected `(.*)`, got `(.*)`")
_TYPE_WORDS = {
    "str": "text",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "object": "a map",
    "array": "a list",
}
_COUNT = re.compile(r"[0-9]{1,9}%?")
_EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")


class Fault(Exception):
    """A field, and what is wrong with it. The caller knows the file and the object."""

    def __init__(self, field: str, problem: str) -> None:
        super().__init__(f"{field}: {problem}" if field else problem)


def type_fault(error: msgspec.DecodeError, raw: Any, prefix: str = "") -> Fault:
    """Put msgspec's error in the user's terms."""
    problem, _, path = str(error).partition(" - at `$")
    path = path.removesuffix("`")
    found = _EXPECTED.fullmatch(problem)
    if found is None:
        return Fault(f"{prefix}{path}".lstrip("."), f"{problem}. Correct the value.")
    types = [each for each in found[1].split(" | ") if each != "null"]
    path, value = _locate(raw, path, found[2])
    field = f"{prefix}{path}".lstrip(".")
    if isinstance(value, str) and "{{" in value:
        return Fault(field, f"{value!r} {UNRENDERED}")
    wanted = " or ".join(_TYPE_WORDS.get(each, each) for each in types)
    if "str" in types and found[2] in ("int", "float", "bool"):
        fix = "Put the value in quotes."
    elif types in (["int"], ["bool"]) and found[2] == "str":
        fix = "Write it without quotes."
    else:
        fix = "Check the value and its indentation."
    return Fault(field, f"must be {wanted}, not {_TYPE_WORDS.get(found[2], found[2])}. {fix}")


def _locate(value: Any, path: str, json_type: str) -> tuple[str, Any]:
    """Follow the path. msgspec does not name a map's key, so take the first of the wrong type."""
    python_type = {"object": "dict", "array": "list"}.get(json_type, json_type)
    named = ""
    for step in re.findall(r"\[[^]]*\]|\.[^.[]+", path):
        try:
            if step == "[...]":
                key = next(key for key in value if type(value[key]).__name__ == python_type)
                step = f".{key}"
            value = value[step[1:] if step[0] == "." else int(step[1:-1])]
        except (LookupError, TypeError, StopIteration):
            return path, None
        named += step
    return named, value


def check(obj: Object, *, dumped: bool) -> None:
    """Raises `Fault`. A server has checked most of what a dump holds."""
    kind = builtin_kind(obj)
    if not dumped:
        _check_metadata("metadata", obj.metadata)
    if isinstance(obj, Pod):
        _check_pod_quantities("spec", obj.spec)
        if obj.status.container_statuses:
            _check_status_quantities(obj)
        if not dumped:
            raw = json_of(obj)
            _check_pod("spec", _convert(raw, PodTemplate, "").spec, raw.get("spec", {}))
    elif isinstance(obj, Node):
        _check_quantities("status.capacity", obj.status.capacity)
        _check_quantities("status.allocatable", obj.status.allocatable)
        for index, taint in enumerate(obj.spec.taints):
            _check_choice(f"spec.taints[{index}].effect", taint.effect, _EFFECTS)
    elif kind in WORKLOAD_KINDS:
        _check_workload(obj, dumped)
    elif kind:
        _check_other(obj, kind)


def _check_other(obj: Object, kind: str) -> None:
    if isinstance(obj, RuntimeClass):
        _check_quantities("overhead.podFixed", obj.overhead.pod_fixed)
    elif isinstance(obj, ResourceQuota):
        _check_quantities("spec.hard", obj.spec.hard)
        _check_quantities("status.used", obj.status.used)
    elif isinstance(obj, LimitRange):
        for index, item in enumerate(msgspec.to_builtins(obj.spec.limits)):
            for field in item.keys() - {"type"}:
                _check_quantities(f"spec.limits[{index}].{field}", item[field])
    elif isinstance(obj, ResourceClaimTemplate):
        _convert(without_nulls(obj.spec.spec), ResourceClaimSpec, "spec.spec")
    elif isinstance(obj, PersistentVolumeClaim):
        _check_quantities("spec.resources.requests", obj.spec.resources.requests)
    elif isinstance(obj, PersistentVolume):
        _check_quantities("spec.capacity", obj.spec.capacity)
    elif isinstance(obj, CSIStorageCapacity):
        sizes = {"capacity": obj.capacity or 0, "maximumVolumeSize": obj.maximum_volume_size or 0}
        _check_quantities("", sizes)
    elif isinstance(obj, StorageClass):
        modes = ("Immediate", "WaitForFirstConsumer")
        _check_choice("volumeBindingMode", obj.volume_binding_mode, modes)
    elif kind == "PodDisruptionBudget":
        spec = obj.raw.get("spec") or {}
        for field in ("minAvailable", "maxUnavailable"):
            _check_count(f"spec.{field}", spec.get(field))


def _check_workload(obj: Object, dumped: bool) -> None:
    try:
        workload = as_workload(obj)
    except msgspec.ValidationError as error:
        raise type_fault(error, without_nulls(obj.raw)) from error
    spec = workload.spec
    _check_pod_quantities("spec.template.spec", spec.template.spec)
    for field in ("replicas", "parallelism"):
        if not 0 <= getattr(spec, field) <= limits.MAX_REPLICAS:
            raise Fault(
                f"spec.{field}",
                f"{getattr(spec, field)} is not between 0 and the limit of "
                f"{limits.MAX_REPLICAS:,}. Give a number in that range.",
            )
    _check_strategy("spec.strategy", spec.strategy, "Recreate")
    _check_strategy("spec.updateStrategy", spec.update_strategy, "OnDelete")
    _check_choice(
        "spec.podManagementPolicy", spec.pod_management_policy, ("OrderedReady", "Parallel")
    )
    if obj.KIND.name == "Job":
        _check_job(spec)
    if dumped and obj.controller:
        return
    raw = without_nulls(obj.raw).get("spec", {})
    for index, claim in enumerate(raw.get("volumeClaimTemplates", ())):
        _check_claim(f"spec.volumeClaimTemplates[{index}]", claim)
    _check_metadata("spec.template.metadata", spec.template.metadata)
    _check_pod("spec.template.spec", spec.template.spec, raw.get("template", {}).get("spec", {}))
    if obj.KIND.name != "ReplicationController":
        _check_selects_template(workload, raw.get("selector", {}))


def _check_job(spec: WorkloadSpec) -> None:
    replacement = ("", "Failed", "TerminatingOrFailed")
    _check_choice("spec.podReplacementPolicy", spec.pod_replacement_policy, replacement)
    per_index = spec.backoff_limit_per_index is not None
    if per_index and spec.completion_mode != "Indexed":
        raise Fault("spec.backoffLimitPerIndex", "needs indexes. Add `completionMode: Indexed`.")
    actions = ("Ignore", "Count", "FailJob", *["FailIndex"] * per_index)
    for index, rule in enumerate(spec.pod_failure_policy.rules if spec.pod_failure_policy else ()):
        field = f"spec.podFailurePolicy.rules[{index}]"
        _check_choice(f"{field}.action", rule.action, actions)
        if rule.on_exit_codes:
            operator = rule.on_exit_codes.operator
            _check_choice(f"{field}.onExitCodes.operator", operator, ("In", "NotIn"))


def _check_selects_template(workload: Workload, raw: Json) -> None:
    selector = compile_selector(_convert(raw, LabelSelector, "spec.selector"))
    if not selector.matches(workload.spec.template.metadata.labels):
        raise Fault(
            "spec.selector",
            "does not match spec.template.metadata.labels. Give the template those labels.",
        )


def _check_strategy(field: str, strategy: Strategy, other_type: str) -> None:
    _check_choice(f"{field}.type", strategy.type, ("RollingUpdate", other_type))
    _check_count(f"{field}.rollingUpdate.maxSurge", strategy.rolling_update.max_surge)
    _check_count(f"{field}.rollingUpdate.maxUnavailable", strategy.rolling_update.max_unavailable)


def _check_count(field: str, value: object) -> None:
    if value is not None and not _COUNT.fullmatch(str(value)):
        raise Fault(field, f"{value!r} is not a count. Write a number such as 1, or 25%.")


def _check_choice(field: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        _check_rendered(field, value)
        raise Fault(
            field, f"{value!r} is not valid. Write one of {', '.join(filter(None, choices))}."
        )


def _check_metadata(field: str, meta: ObjectMeta) -> None:
    _check_rendered(f"{field}.name", meta.name)
    _check_rendered(f"{field}.namespace", meta.namespace)
    for key, value in meta.labels.items():
        _check_rendered(f"{field}.labels.{key}", value)


def _check_rendered(field: str, text: str) -> None:
    if "{{" in text:
        raise Fault(field, f"{text!r} {UNRENDERED}")


def _check_pod(field: str, spec: PodSpec, raw: Json) -> None:
    if not spec.containers:
        raise Fault(
            f"{field}.containers",
            "there are none, so the file is cut off or wrongly indented, or this is a patch. "
            "Give the whole object.",
        )
    for index, container in enumerate(spec.containers):
        _check_rendered(f"{field}.containers[{index}].image", container.image)
    _check_rendered(f"{field}.priorityClassName", spec.priority_class_name)
    for key, value in spec.node_selector.items():
        _check_rendered(f"{field}.nodeSelector.{key}", value)
    for index, toleration in enumerate(spec.tolerations):
        place = f"{field}.tolerations[{index}]"
        _check_choice(f"{place}.operator", toleration.operator, ("", "Equal", "Exists"))
        _check_choice(f"{place}.effect", toleration.effect, ("", *_EFFECTS))
    for index, constraint in enumerate(spec.topology_spread_constraints):
        place = f"{field}.topologySpreadConstraints[{index}]"
        choices = ("DoNotSchedule", "ScheduleAnyway")
        _check_choice(f"{place}.whenUnsatisfiable", constraint.when_unsatisfiable, choices)
        _check_selector(f"{place}.labelSelector", constraint.label_selector)
    if "affinity" in raw:
        _check_affinity(f"{field}.affinity", spec)
    for index, volume in enumerate(raw.get("volumes", ())):
        if "ephemeral" in volume:
            place = f"{field}.volumes[{index}].ephemeral"
            template = _convert(volume["ephemeral"], Json, place).get("volumeClaimTemplate", {})
            _check_claim(f"{place}.volumeClaimTemplate", template)


def _check_affinity(field: str, spec: PodSpec) -> None:
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    affinity = spec.affinity
    if nodes := affinity.node_affinity.required:
        for index, node_term in enumerate(nodes.node_selector_terms):
            # The server lets some faults pass here, such as `Gt` with text.
            if node_term.fault and ".operator: " in node_term.fault:
                place = f"{field}.nodeAffinity.{required}.nodeSelectorTerms[{index}]"
                raise Fault("", f"{place}.{node_term.fault}. Write one of those.")
    sides = {"podAffinity": affinity.pod_affinity, "podAntiAffinity": affinity.pod_anti_affinity}
    for name, side in sides.items():
        for index, term in enumerate(side.required):
            place = f"{field}.{name}.{required}[{index}]"
            if not term.topology_key:
                raise Fault(f"{place}.topologyKey", "is missing. Name a label of the nodes.")
            _check_selector(f"{place}.labelSelector", term.label_selector)


def _check_selector(field: str, selector: LabelSelector | None) -> None:
    for index, requirement in enumerate(selector.match_expressions if selector else ()):
        if fault := requirement_fault(requirement):
            raise Fault("", f"{field}.matchExpressions[{index}].{fault}. Correct the requirement.")


def _check_claim(field: str, raw: Any) -> None:
    claim = _convert(raw, PersistentVolumeClaim, field)
    _check_quantities(f"{field}.spec.resources.requests", claim.spec.resources.requests)


def _convert(raw: Any, cls: type[T], field: str) -> T:
    try:
        return msgspec.convert(raw, cls)
    except msgspec.ValidationError as error:
        raise type_fault(error, raw, field) from error


def _check_pod_quantities(field: str, spec: PodSpec) -> None:
    for name, containers in (
        ("containers", spec.containers),
        ("initContainers", spec.init_containers),
    ):
        for index, container in enumerate(containers):
            _check_resources(f"{field}.{name}[{index}].resources", container.resources)
    _check_resources(f"{field}.resources", spec.resources)
    if spec.overhead:
        _check_quantities(f"{field}.overhead", spec.overhead)


def _check_status_quantities(pod: Pod) -> None:
    for status in pod.status.container_statuses + pod.status.init_container_statuses:
        if status.resources is not None:
            _check_quantities("status.containerStatuses", status.resources.requests)
            _check_quantities("status.containerStatuses", status.allocated_resources or {})


def _check_resources(field: str, resources: ResourceRequirements) -> None:
    if resources.requests:
        _check_quantities(f"{field}.requests", resources.requests)
    if resources.limits:
        _check_quantities(f"{field}.limits", resources.limits)


def _check_quantities(field: str, quantities: Mapping[str, Quantity]) -> None:
    for resource, quantity in quantities.items():
        try:
            if parse_quantity(quantity) < 0:
                raise ValueError(f"{quantity!r} is negative. Write 0 or more.")
        except ValueError as error:
            place = f"{field}.{resource}".lstrip(".")
            _check_rendered(place, str(quantity))
            raise Fault(place, str(error)) from error
