"""Finds the faults in an object that would make a simulation of it wrong."""

import re
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, TypeVar, get_args

import msgspec
from msgspec.structs import fields

from kubesched.manifests import limits
from kubesched.manifests.kinds import (
    WORKLOAD_KINDS,
    PodTemplate,
    as_workload,
    builtin_kind,
    json_of,
)
from kubesched.manifests.raw_values import NO_BREAK_ADVICE, NO_BREAK_SPACE, UNRENDERED
from kubesched.objects import (
    LabelSelector,
    NodeSelector,
    Object,
    Quantity,
    Struct,
    compile_selector,
    parse_quantity,
)
from kubesched.objects.patch import without_nulls
from kubesched.objects.podspec import PodAffinityTerm, PodSpec
from kubesched.objects.selectors import requirement_fault

T = TypeVar("T")
_Rule = Callable[[str, Any], None]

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
_ACTIONS = ("Ignore", "Count", "FailJob")
_FREE_TEXT = ("annotations", "args", "command", "value", "message", "description", "expression")


class Fault(Exception):
    """A field, and what is wrong with it. The caller knows the file and the object."""

    def __init__(self, *parts: str) -> None:
        super().__init__(": ".join(filter(None, parts)).lstrip("."))


def type_fault(error: msgspec.DecodeError, raw: Any, prefix: str = "") -> Fault:
    """Put msgspec's error in the user's terms."""
    problem, _, path = str(error).partition(" - at `$")
    path = path.removesuffix("`")
    found = _EXPECTED.fullmatch(problem)
    if found is None:
        return Fault(prefix + path, f"{problem}. Correct the value.")
    types = [each for each in found[1].split(" | ") if each != "null"]
    path, value = _locate(raw, path, found[2])
    field = prefix + path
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
    """Raises `Fault`. A server has checked most of what a dump holds, but people edit workloads."""
    kind = builtin_kind(obj)
    whole = not dumped or (kind in WORKLOAD_KINDS and not obj.controller)
    if kind in WORKLOAD_KINDS:
        _check_workload(obj, whole)
    elif kind == "Pod" and whole:
        template = _convert(json_of(obj), PodTemplate, "")
        _check_parts("", template, whole)
        _check_has_containers("spec", template.spec)
    elif kind:
        _check_parts("", obj, whole)
    else:
        _check_parts(".metadata", obj.metadata, whole)
    if kind == "PodDisruptionBudget":
        spec = obj.raw.get("spec") or {}
        for field in ("minAvailable", "maxUnavailable"):
            _check_count(f"spec.{field}", spec.get(field))


def check_no_break_spaces(value: Any, path: str = "", *, free_text: bool = False) -> None:
    """Text copied from a web page has them, and YAML takes them for part of a word."""
    if isinstance(value, dict):
        for key, item in value.items():
            check_no_break_spaces(key, f"{path}.{key}")
            check_no_break_spaces(item, f"{path}.{key}", free_text=free_text or key in _FREE_TEXT)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            check_no_break_spaces(item, f"{path}[{index}]", free_text=free_text)
    elif isinstance(value, str) and NO_BREAK_SPACE in value:
        # One may also have turned a map or a list of free text into one text.
        collapsed = path.endswith((".annotations", ".args", ".command"))
        if collapsed or not free_text:
            raise Fault(path, NO_BREAK_ADVICE)


def _check_workload(obj: Object, whole: bool) -> None:
    try:
        workload = as_workload(obj)
    except msgspec.ValidationError as error:
        raise type_fault(error, json_of(obj)) from error
    _check_parts("", workload, whole)
    spec = workload.spec
    if spec.backoff_limit_per_index is not None:
        if spec.completion_mode != "Indexed":
            fix = "Add `completionMode: Indexed`."
            raise Fault("spec.backoffLimitPerIndex", f"needs indexes. {fix}")
    elif policy := spec.pod_failure_policy:
        for index, rule in enumerate(policy.rules):
            _one_of(*_ACTIONS)(f"spec.podFailurePolicy.rules[{index}].action", rule.action)
    if whole:
        _check_has_containers("spec.template.spec", spec.template.spec)
    if whole and obj.KIND.name != "ReplicationController":
        selector = _convert(without_nulls(spec.selector), LabelSelector, "spec.selector")
        if not compile_selector(selector).matches(spec.template.metadata.labels):
            problem = "does not match spec.template.metadata.labels"
            raise Fault("spec.selector", f"{problem}. Give the template those labels.")


def _check_parts(path: str, value: Any, whole: bool) -> None:
    if type(value) is tuple:
        for index, item in enumerate(value):
            _check_parts(f"{path}[{index}]", item, whole)
    elif type(value) is dict:
        for key, item in value.items():
            _check_parts(f"{path}.{key}", item, whole)
    else:
        for name, key, rule, absent in _rules_of(value.__class__, whole):
            if (item := getattr(value, name)) == absent:
                continue
            if rule:
                rule(f"{path}.{key}", item)
            else:
                _check_parts(f"{path}.{key}", item, whole)


@cache
def _rules_of(cls: type, whole: bool) -> list[tuple[str, str, _Rule | None, object]]:
    """The fields with something to check: each with its rule, or None if that is further in, and
    the value that needs no check."""
    rules: list[tuple[str, str, _Rule | None, object]] = []
    by_name = _RULES | _RULES_FOR_MANIFESTS if whole else _RULES
    for field in fields(cls):
        name, key = field.name, field.encode_name
        # An empty text is not always valid, but any other default is.
        absent = {} if field.default is msgspec.NODEFAULT else field.default
        absent = None if absent == "" else absent
        if rule := _RULES_BY_TYPE.get(field.type) or by_name.get(f"{cls.__name__}.{key}"):
            rules.append((name, key, rule, absent))
        if (inner := _struct_in(field.type)) and _rules_of(inner, whole):
            rules.append((name, key, None, absent))
    return rules


def _struct_in(annotation: Any) -> type | None:
    if isinstance(annotation, type) and issubclass(annotation, Struct):
        return annotation
    return next(filter(None, map(_struct_in, get_args(annotation))), None)


def _convert(raw: Any, cls: type[T], field: str) -> T:
    try:
        return msgspec.convert(raw, cls)
    except msgspec.ValidationError as error:
        raise type_fault(error, raw, field) from error


def _check_quantities(field: str, quantities: Mapping[str, Quantity]) -> None:
    for resource, quantity in quantities.items():
        _check_quantity(f"{field}.{resource}", quantity)


def _check_quantity(field: str, quantity: Quantity) -> None:
    try:
        if parse_quantity(quantity) < 0:
            raise ValueError(f"{quantity!r} is negative. Write 0 or more.")
    except ValueError as error:
        _check_rendered(field, str(quantity))
        raise Fault(field, str(error)) from error


def _check_replicas(field: str, count: int) -> None:
    if not 0 <= count <= limits.MAX_REPLICAS:
        allowed = f"between 0 and the limit of {limits.MAX_REPLICAS:,}"
        raise Fault(field, f"{count} is not {allowed}. Give a number in that range.")


def _check_count(field: str, value: object) -> None:
    if value is not None and not _COUNT.fullmatch(str(value)):
        raise Fault(field, f"{value!r} is not a count. Write a number such as 1, or 25%.")


def _one_of(*choices: str, within: str = "") -> _Rule:
    """`within` names the attribute to check, where the field is a map."""

    def check_choice(field: str, value: Any) -> None:
        if within:
            field, value = f"{field}.{within}", getattr(value, within)
        if value not in choices:
            _check_rendered(field, value)
            listed = ", ".join(filter(None, choices))
            raise Fault(field, f"{value!r} is not valid. Write one of {listed}.")

    return check_choice


def _check_rendered(field: str, value: str | Mapping[str, str]) -> None:
    if not isinstance(value, str):
        for key, text in value.items():
            _check_rendered(f"{field}.{key}", text)
    elif "{{" in value:
        raise Fault(field, f"{value!r} {UNRENDERED}")


def _check_has_containers(field: str, spec: PodSpec) -> None:
    if not spec.containers:
        raise Fault(
            f"{field}.containers",
            "there are none, so the file is cut off or wrongly indented, or this is a patch. "
            "Give the whole object.",
        )


def _check_node_terms(field: str, selector: NodeSelector) -> None:
    for index, term in enumerate(selector.node_selector_terms):
        # The server lets some faults pass here, such as `Gt` with text.
        if term.fault and ".operator: " in term.fault:
            raise Fault(f"{field}.nodeSelectorTerms[{index}].{term.fault}. Write one of those.")


def _check_pod_terms(field: str, terms: tuple[PodAffinityTerm, ...]) -> None:
    for index, term in enumerate(terms):
        if not term.topology_key:
            raise Fault(f"{field}[{index}].topologyKey", "is missing. Name a label of the nodes.")
        _check_selector(f"{field}[{index}].labelSelector", term.label_selector)


def _check_selector(field: str, selector: LabelSelector | None) -> None:
    for index, requirement in enumerate(selector.match_expressions if selector else ()):
        if fault := requirement_fault(requirement):
            raise Fault(f"{field}.matchExpressions[{index}].{fault}. Correct the requirement.")


_RULES_BY_TYPE: dict[object, _Rule] = {
    **dict.fromkeys((Quantity, Quantity | None), _check_quantity),
    **dict.fromkeys((dict[str, Quantity], dict[str, Quantity] | None), _check_quantities),
}
# By class and field.
_RULES: dict[str, _Rule] = {
    "Taint.effect": _one_of(*_EFFECTS),
    "StorageClass.volumeBindingMode": _one_of("Immediate", "WaitForFirstConsumer"),
    "WorkloadSpec.replicas": _check_replicas,
    "WorkloadSpec.parallelism": _check_replicas,
    "WorkloadSpec.strategy": _one_of("RollingUpdate", "Recreate", within="type"),
    "WorkloadSpec.updateStrategy": _one_of("RollingUpdate", "OnDelete", within="type"),
    "WorkloadSpec.podManagementPolicy": _one_of("OrderedReady", "Parallel"),
    "WorkloadSpec.podReplacementPolicy": _one_of("", "Failed", "TerminatingOrFailed"),
    "RollingUpdate.maxSurge": _check_count,
    "RollingUpdate.maxUnavailable": _check_count,
    "PodFailureRule.action": _one_of(*_ACTIONS, "FailIndex"),
    "ExitCodePattern.operator": _one_of("In", "NotIn"),
}
_RULES_FOR_MANIFESTS: dict[str, _Rule] = {
    "ObjectMeta.name": _check_rendered,
    "ObjectMeta.namespace": _check_rendered,
    "ObjectMeta.labels": _check_rendered,
    "Container.image": _check_rendered,
    "TemplateSpec.priorityClassName": _check_rendered,
    "TemplateSpec.nodeSelector": _check_rendered,
    "Toleration.operator": _one_of("", "Equal", "Exists", "Gt", "Lt"),
    "Toleration.effect": _one_of("", *_EFFECTS),
    "TopologySpreadConstraint.whenUnsatisfiable": _one_of("DoNotSchedule", "ScheduleAnyway"),
    "TopologySpreadConstraint.labelSelector": _check_selector,
    "NodeAffinitySpec.requiredDuringSchedulingIgnoredDuringExecution": _check_node_terms,
    "PodAffinity.requiredDuringSchedulingIgnoredDuringExecution": _check_pod_terms,
}
