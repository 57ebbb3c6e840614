"""Finds the faults in an object that would make a simulation of it wrong."""

import re
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any, TypeVar, get_args

import msgspec
from msgspec.structs import fields

from kubesched.manifests import limits
from kubesched.manifests.kinds import WORKLOAD_KINDS, Json, Strategy, Workload, as_map, as_workload
from kubesched.manifests.raw_values import NO_BREAK_ADVICE, NO_BREAK_SPACE, UNRENDERED
from kubesched.objects import Object, Pod, Quantity, ReplicaSet, Struct, parse_quantity
from kubesched.objects.patch import without_nulls
from kubesched.objects.podspec import PodSpec, TopologySpreadConstraint
from kubesched.objects.selectors import Requirement, compile_selector, requirement_fault

O = TypeVar("O", bound=Object)  # noqa: E741
_Rule = Callable[[Any], None]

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
_FREE_TEXT = {"annotations", "args", "command", "value", "message", "description", "expression"}


class Fault(Exception):
    """A field, and what is wrong with it. The caller knows the file and the object."""

    def __init__(self, problem: str, *path: str | int) -> None:
        self.problem, self.path = problem, path

    def __str__(self) -> str:
        return f"{path_text(self.path)}: {self.problem}" if self.path else self.problem


def path_text(path: Iterable[str | int]) -> str:
    return "".join(f"[{step}]" if type(step) is int else f".{step}" for step in path)[1:]


def converted(cls: type[O], raw: Json) -> O:
    """Raises `Fault`."""
    try:
        return cls.from_dict(raw := without_nulls(raw))
    except msgspec.DecodeError as error:
        raise _type_fault(error, raw) from error


def _type_fault(error: msgspec.DecodeError, raw: Any) -> Fault:
    """Put msgspec's error in the user's terms."""
    problem, _, place = str(error).partition(" - at `$")
    if not (found := _EXPECTED.fullmatch(problem)):
        return Fault(f"{problem}. Correct the value.", *_locate(raw, place, "")[0])
    types = [each for each in found[1].split(" | ") if each != "null"]
    path, value = _locate(raw, place, found[2])
    _check_rendered(value, *path)
    if "str" in types and found[2] in ("int", "float", "bool"):
        fix = "Put the value in quotes."
    elif types in (["int"], ["bool"]) and found[2] == "str":
        fix = "Write it without quotes."
    else:
        fix = "Check the value and its indentation."
    wanted = " or ".join(_TYPE_WORDS.get(each, each) for each in types)
    return Fault(f"must be {wanted}, not {_TYPE_WORDS.get(found[2], found[2])}. {fix}", *path)


def _locate(value: Any, place: str, json_type: str) -> tuple[list[str | int], Any]:
    """Follow the path. msgspec does not name a map's key, so take the first of the wrong type."""
    python_type = {"object": "dict", "array": "list"}.get(json_type, json_type)
    path: list[str | int] = []
    for index, key in re.findall(r"\[([^]]*)\]|\.([^.[`]+)", place):
        if index == "...":
            wrong = (key for key in as_map(value) if type(value[key]).__name__ == python_type)
            key = next(wrong, "*")
        path.append(key or int(index))
        value = as_map(value).get(key) if key else value and value[int(index)]
    return path, value


def check(obj: Object, kind: str, *, dumped: bool) -> None:
    """Raises `Fault`. A server has checked most of what a dump holds, but people edit workloads."""
    whole = not dumped or (kind in WORKLOAD_KINDS and not obj.controller)
    if kind in WORKLOAD_KINDS:
        try:
            obj = as_workload(obj)
        except msgspec.ValidationError as error:
            raise _type_fault(error, without_nulls(obj.raw)) from error
    # Of a plugin's kind, only the metadata is known.
    if rule := _rule_for(obj.__class__ if kind else Object, whole):
        rule(obj)
    if isinstance(obj, Workload):
        _check_workload(obj, whole)
    elif whole and isinstance(obj, Pod):
        _check_has_containers(obj.spec, "spec")
    elif kind == "PodDisruptionBudget":
        for field in ("minAvailable", "maxUnavailable"):
            if (count := as_map(obj.raw.get("spec")).get(field)) is not None:
                _check_count(count, "spec", field)


def check_no_break_spaces(value: Any, *path: str | int) -> None:
    """Text copied from a web page has them, and YAML takes them for part of a word."""
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if NO_BREAK_SPACE in str(key):
                raise Fault(NO_BREAK_ADVICE, *path, key)
            check_no_break_spaces(item, *path, key)
    elif isinstance(value, str) and NO_BREAK_SPACE in value:
        # One may also have turned a map or a list of free text into one text.
        collapsed = path[-1] in ("annotations", "args", "command")
        if collapsed or _FREE_TEXT.isdisjoint(path):
            raise Fault(NO_BREAK_ADVICE, *path)


@cache
def _rule_for(cls: type, whole: bool) -> _Rule | None:
    """Applies the rules of a class's fields at any depth, to each item of a map or a list."""
    by_name = _RULES | _RULES_FOR_MANIFESTS if whole else _RULES
    steps = []
    for field in fields(cls):
        types = _types_in(field.type)
        named = by_name.get(f"{cls.__name__}.{field.encode_name}")
        rules = [_check_quantity if types >= set(get_args(Quantity)) else named]
        rules += (_rule_for(each, whole) for each in types if isinstance(each, msgspec.StructMeta))
        # An empty text is not always valid, but any other default is.
        valid = None if field.default == "" else field.default
        steps += [(field.name, field.encode_name, valid, rule) for rule in rules if rule]

    def check_fields(part: Struct) -> None:
        for name, key, valid, rule in steps:
            if (value := getattr(part, name)) == valid:
                continue
            index = None
            try:
                if type(value) is dict:
                    for index in value:
                        rule(value[index])
                elif type(value) is tuple:
                    for index in range(len(value)):
                        rule(value[index])
                else:
                    rule(value)
            except Fault as fault:
                within = (key,) if index is None else (key, index)
                raise Fault(fault.problem, *within, *fault.path) from fault

    return check_fields if steps else None


def _types_in(annotation: Any) -> set[Any]:
    inner = get_args(annotation)
    return set().union(*map(_types_in, inner)) if inner else {annotation}


def _check_workload(workload: Workload, whole: bool) -> None:
    spec = workload.spec
    per_index = spec.backoff_limit_per_index is not None
    if per_index and spec.completion_mode != "Indexed":
        raise Fault("needs indexes. Add `completionMode: Indexed`.", "spec.backoffLimitPerIndex")
    for index, rule in enumerate(spec.pod_failure_policy.rules if spec.pod_failure_policy else ()):
        actions = _one_of("Ignore", "Count", "FailJob", *["FailIndex"] * per_index)
        actions(rule.action, "spec.podFailurePolicy.rules", index, "action")
    if whole:
        _check_has_containers(spec.template.spec, "spec.template.spec")
    if whole and workload.KIND.name != "ReplicationController":
        selector = converted(ReplicaSet, {"spec": {"selector": spec.selector}}).spec.selector
        if not compile_selector(selector).matches(spec.template.metadata.labels):
            problem = "does not match spec.template.metadata.labels."
            raise Fault(f"{problem} Give the template those labels.", "spec.selector")


def _check_has_containers(spec: PodSpec, field: str) -> None:
    if not spec.containers:
        problem = "there are none, so the file is cut off or wrongly indented, or this is a patch."
        raise Fault(f"{problem} Give the whole object.", field, "containers")


def _check_quantity(quantity: Quantity) -> None:
    try:
        if parse_quantity(quantity) < 0:
            raise Fault(f"{quantity!r} is negative. Write 0 or more.")
    except ValueError as error:
        _check_rendered(quantity)
        raise Fault(str(error)) from error


def _check_replicas(count: int) -> None:
    if not 0 <= count <= limits.MAX_REPLICAS:
        allowed = f"between 0 and the limit of {limits.MAX_REPLICAS:,}"
        raise Fault(f"{count} is not {allowed}. Give a number in that range.")


def _check_count(value: object, *path: str) -> None:
    if not _COUNT.fullmatch(str(value)):
        raise Fault(f"{value!r} is not a count. Write a number such as 1, or 25%.", *path)


def _one_of(*choices: str) -> Callable[..., None]:
    def check_choice(value: str, *path: str | int) -> None:
        if value not in choices:
            _check_rendered(value, *path)
            listed = ", ".join(filter(None, choices))
            raise Fault(f"{value!r} is not valid. Write one of {listed}.", *path)

    return check_choice


def _check_strategy(other_type: str, strategy: Strategy) -> None:
    _one_of("RollingUpdate", other_type)(strategy.type, "type")


def _check_rendered(value: object, *path: str | int) -> None:
    if isinstance(value, str) and "{{" in value:
        raise Fault(f"{value!r} {UNRENDERED}", *path)


def _check_topology_key(key: str, *path: str) -> None:
    if not key:
        raise Fault("is missing. Name a label of the nodes.", *path)


def _check_spread(constraint: TopologySpreadConstraint) -> None:
    if constraint.max_skew < 1:
        raise Fault("is missing or below 1. Write 1 or more.", "maxSkew")
    _check_topology_key(constraint.topology_key, "topologyKey")


def _check_requirement(requirement: Requirement, only: str = "") -> None:
    field, _, problem = (requirement_fault(requirement) or "").partition(": ")
    if problem and only in ("", field):
        raise Fault(f"{problem}. Correct it.", field)


# By class and field. Quantities are found by their type.
_RULES: dict[str, _Rule] = {
    "Taint.effect": _one_of(*_EFFECTS),
    "StorageClass.volumeBindingMode": _one_of("Immediate", "WaitForFirstConsumer"),
    "WorkloadSpec.replicas": _check_replicas,
    "WorkloadSpec.parallelism": _check_replicas,
    "WorkloadSpec.strategy": partial(_check_strategy, "Recreate"),
    "WorkloadSpec.updateStrategy": partial(_check_strategy, "OnDelete"),
    "WorkloadSpec.podManagementPolicy": _one_of("OrderedReady", "Parallel"),
    "WorkloadSpec.podReplacementPolicy": _one_of("", "Failed", "TerminatingOrFailed"),
    "RollingUpdate.maxSurge": _check_count,
    "RollingUpdate.maxUnavailable": _check_count,
    "ExitCodePattern.operator": _one_of("In", "NotIn"),
}
_RULES_FOR_MANIFESTS: dict[str, _Rule] = {
    "ObjectMeta.name": _check_rendered,
    "ObjectMeta.namespace": _check_rendered,
    "ObjectMeta.labels": _check_rendered,
    "Container.image": _check_rendered,
    "PodSpec.priorityClassName": _check_rendered,
    "PodSpec.nodeSelector": _check_rendered,
    "PodSpec.topologySpreadConstraints": _check_spread,
    "Toleration.operator": _one_of("", "Equal", "Exists", "Gt", "Lt"),
    "Toleration.effect": _one_of("", *_EFFECTS),
    "TopologySpreadConstraint.whenUnsatisfiable": _one_of("DoNotSchedule", "ScheduleAnyway"),
    "PodAffinityTerm.topologyKey": _check_topology_key,
    "LabelSelector.matchExpressions": _check_requirement,
    # The server lets some faults pass here, such as `Gt` with text.
    "NodeSelectorTerm.matchExpressions": partial(_check_requirement, only="operator"),
}
