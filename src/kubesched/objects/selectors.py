"""Label selectors and node selectors: as the API writes them, and compiled."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from kubesched.objects.base import Object, Struct
from kubesched.objects.parsed import remembered

NAME_FIELD = "metadata.name"
"""The only field that `matchFields` can read. Any other reads as empty."""

_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")
_NAME = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_DNS_PART = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_LABEL_VALUE = re.compile(f"({_NAME})?")
_QUALIFIED_NAME = re.compile(rf"((?=[^/]{{1,253}}/){_DNS_PART}(\.{_DNS_PART})*/)?{_NAME}")


def is_qualified_name(text: str) -> bool:
    """As a label's key or a resource's name must be."""
    return _QUALIFIED_NAME.fullmatch(text) is not None


def _integer(text: str) -> int | None:
    return int(text) if _INTEGER.fullmatch(text) and -(2**63) <= int(text) < 2**63 else None


class Requirement(Struct, frozen=True):
    """One entry of `matchExpressions` or `matchFields`."""

    key: str = ""
    operator: str = ""
    values: tuple[str, ...] = ()

    def __str__(self) -> str:
        """As kubectl's --selector takes it."""
        key, operator, values = self.key, self.operator, self.values
        if operator in ("Exists", "DoesNotExist"):
            return key if operator == "Exists" else f"!{key}"
        sign = {"In": "=", "NotIn": "!=", "Gt": ">", "Lt": "<"}.get(operator)
        if sign and len(values) == 1:
            return f"{key}{sign}{values[0]}"
        return f"{key} {operator.lower()} ({','.join(values)})"

    def admits(self, value: str | None) -> bool:
        """Whether a label with this value passes; None stands for an absent label."""
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
            case "Gt" | "Lt" if value is not None and len(self.values) == 1:
                have, bound = _integer(value), _integer(self.values[0])
                if have is None or bound is None:
                    return False
                return have > bound if self.operator == "Gt" else have < bound
        return False


@remembered(4096)
def requirement_fault(requirement: Requirement) -> str | None:
    """Why a label requirement is invalid, starting with the field at fault."""
    operator, values = requirement.operator, requirement.values
    if operator in ("In", "NotIn"):
        if not values:
            return f"values: must not be empty for the operator {operator}"
    elif operator in ("Exists", "DoesNotExist"):
        if values:
            return f"values: must be empty for the operator {operator}"
    elif operator not in ("Gt", "Lt"):
        return f"operator: {operator!r} is not one of In, NotIn, Exists, DoesNotExist, Gt, Lt"
    elif len(values) != 1:
        return f"values: must hold exactly one value for the operator {operator}"
    elif _integer(values[0]) is None:
        return (
            f'values[0]: Invalid value: "{values[0]}": '
            "for 'Gt', 'Lt' operators, the value must be an integer"
        )
    for index, value in enumerate(values):
        if not _LABEL_VALUE.fullmatch(value):
            return f'values[{index}]: Invalid value: "{value}": not a valid label value'
    return None


class Selector(NamedTuple):
    """Requirements that must all hold. Hashable; with none, it matches everything."""

    requirements: tuple[Requirement, ...] = ()

    @classmethod
    def from_labels(cls, labels: Mapping[str, str]) -> "Selector":
        return cls(tuple(Requirement(key, "In", (labels[key],)) for key in sorted(labels)))

    def matches(self, labels: Mapping[str, str]) -> bool:
        for requirement in self.requirements:
            if not requirement.admits(labels.get(requirement.key)):
                return False
        return True

    def __str__(self) -> str:
        """As kubectl takes it, or in words if it matches every pod or none."""
        if NOTHING.requirements[0] in self.requirements:
            return "no pod (labelSelector is missing)"
        return ",".join(dict.fromkeys(map(str, self.requirements))) or "any pod"

    def __and__(self, other: "Selector") -> "Selector":
        return Selector(tuple(dict.fromkeys(self.requirements + other.requirements)))


# What an absent label selector means.
NOTHING = Selector((Requirement("", "In", ()),))


class LabelSelector(Struct, frozen=True):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[Requirement, ...] = ()


def compile_selector(selector: LabelSelector | None) -> Selector:
    """An absent selector matches nothing, and an empty one everything."""
    if selector is None:
        return NOTHING
    by_label = Selector.from_labels(selector.match_labels)
    return Selector(by_label.requirements + selector.match_expressions)


class NodeSelectorTerm(Struct, frozen=True):
    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()

    @property
    def empty(self) -> bool:
        return not (self.match_expressions or self.match_fields)

    @property
    def fault(self) -> str | None:
        """Why the term is invalid, starting with the field at fault."""
        for index, requirement in enumerate(self.match_expressions):
            if fault := requirement_fault(requirement):
                return f"matchExpressions[{index}].{fault}"
        for index, requirement in enumerate(self.match_fields):
            if requirement.operator not in ("In", "NotIn") or len(requirement.values) != 1:
                return f"matchFields[{index}]: needs the operator In or NotIn, with one value"
        return None

    def unmet(self, node: Object) -> Iterator[tuple[Requirement, str | None]]:
        """Each requirement that the node fails, with the node's value; None for no such label."""
        for requirement in self.match_expressions:
            if not requirement.admits(value := node.metadata.labels.get(requirement.key)):
                yield requirement, value
        for requirement in self.match_fields:
            if not requirement.admits(value := node.name if requirement.key == NAME_FIELD else ""):
                yield requirement, value


class NodeSelector(Struct, frozen=True):
    """Terms of which one must hold."""

    node_selector_terms: tuple[NodeSelectorTerm, ...] = ()

    @property
    def usable_terms(self) -> list[NodeSelectorTerm]:
        """An empty or invalid term matches no node."""
        return [term for term in self.node_selector_terms if not (term.empty or term.fault)]

    def matches(self, node: Object) -> bool:
        """For one node. `Nodes.matching` answers for many."""
        return any(not any(term.unmet(node)) for term in self.usable_terms)
