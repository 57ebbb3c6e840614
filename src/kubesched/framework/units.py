"""Pods that are placed together or not at all, as a plugin's `unit_of` describes them."""

import math
from dataclasses import dataclass, field

from kubesched.cluster import BoolArray, Nodes
from kubesched.objects import Pod


@dataclass(frozen=True)
class Domain:
    """The nodes with one of these values of a label. With no label, all nodes."""

    label: str = ""
    values: tuple[str, ...] = ()
    room: float = math.inf
    """No more members than this fit here, so a domain with too little need not be tried."""

    def mask(self, nodes: Nodes) -> BoolArray:
        return nodes.label(self.label).isin(self.values) if self.label else nodes.matching(None)

    def __str__(self) -> str:
        return f"{self.label.rpartition('/')[2]} {', '.join(self.values)}"


ANYWHERE = Domain()


@dataclass(eq=False)
class Unit:
    """A gang. Keep it up to date from the cluster's listeners, which transactions also call."""

    name: str
    minimum: int = 0
    """How many members must have a node before any is bound."""
    placed: dict[str, Pod] = field(default_factory=dict)
    """By UID: the members that are bound or assumed, and not terminating."""
    waiting: dict[str, Pod] = field(default_factory=dict)
    """By UID: the members that need a node."""
    domain: Domain = ANYWHERE
    """Where any further member must go."""
    timeout: float = math.inf
    """The longest that a member may wait at Permit while the others hold their room."""
    backoff: float = 0
    """The least pause after the unit has found no room."""

    @property
    def missing(self) -> int:
        return max(0, self.minimum - len(self.placed))
