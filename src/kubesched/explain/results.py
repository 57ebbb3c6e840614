"""What evaluating a pod gives: its outcome, and each node's rejections or scores."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from itertools import chain
from typing import Any, Literal

from kubesched.explain.score_summary import ScoreSummary
from kubesched.framework.cause import Cause
from kubesched.objects import Pod

Outcome = Literal["fits", "preempts", "unschedulable", "gated", "unknown", "error"]


class Detail(Enum):
    """What an evaluation says about the nodes."""

    NEAREST = "for a pod that fits nowhere, only the nearest node, with its causes"
    REASONS = "every node's rejections and scores"
    CAUSES = "the same, with causes for people"


def short_resource(cause: Cause) -> str:
    """The resource that a cause says is short, if any. An outside plugin may give any value."""
    resource = cause.values.get("resource")
    return resource if cause.kind == "resources" and isinstance(resource, str) else ""


@dataclass(slots=True)
class NodeResult:
    rejections: dict[str, list[str]] = field(default_factory=dict)
    """The reasons of each plugin that refuses the node, in the profile's order."""
    scores: dict[str, int] | None = None
    causes: dict[str, list[Cause]] | None = None
    """The same rejections for people, if they were asked for."""
    shortfall: dict[str, int] | None = None
    """By resource, how much more the pod wants than is free."""
    distance: float = 0
    """How far the node is from taking the pod. Only the order means anything."""
    left_out: bool = False
    """Whether PreFilter named other nodes only, as it does for a DaemonSet's pod."""
    usable: bool = True
    """Whether the pod, as it is, could ever run there: once pods leave, or the node recovers."""

    @property
    def total(self) -> int:
        return sum((self.scores or {}).values())

    @property
    def all_causes(self) -> list[Cause]:
        return list(dict.fromkeys(self.causes_with_repeats))

    @property
    def causes_with_repeats(self) -> Iterator[Cause]:
        """Telling two causes apart makes their texts, which for all nodes takes long."""
        return chain.from_iterable((self.causes or {}).values())

    @property
    def cause_kinds(self) -> set[str]:
        """Without "nomination", which only adds to another cause."""
        return {cause.kind for cause in self.causes_with_repeats} - {"nomination"}

    @property
    def summaries(self) -> tuple[str, ...]:
        """Equal for the nodes that fail the same rules."""
        return tuple(dict.fromkeys(cause.summary for cause in self.causes_with_repeats))

    def to_json(self) -> dict[str, Any]:
        rejections = [{"plugin": name, "reasons": why} for name, why in self.rejections.items()]
        data: dict[str, Any] = {"rejections": rejections}
        if self.causes:
            data["causes"] = [cause.to_json() for cause in self.all_causes]
        if self.scores is not None:
            data |= {"scores": self.scores, "total": self.total}
        return data


@dataclass
class Evaluation:
    pod: Pod
    outcome: Outcome
    node: str | None = None
    message: str | None = None
    victim_pods: list[Pod] = field(default_factory=list)
    nodes: dict[str, NodeResult] = field(default_factory=dict)
    summary: ScoreSummary | None = None
    reason_counts: dict[str, int] = field(default_factory=dict)
    """For a pod that fits nowhere: how many nodes give each reason, as in the message."""
    no_preemption: Cause | None = None
    """Why evicting pods would not help."""

    @property
    def victims(self) -> list[str]:
        return [victim.key for victim in self.victim_pods]

    @property
    def waits_for_victims(self) -> bool:
        return self.no_preemption is not None and self.no_preemption.kind == "victims-terminating"

    @cached_property
    def rejected_nodes(self) -> list[str]:
        """The nodes that refuse the pod, the nearest first."""
        refusing = (name for name, result in self.nodes.items() if result.rejections)
        nodes = self.nodes
        return sorted(refusing, key=lambda n: (not nodes[n].usable, nodes[n].distance, n))

    @cached_property
    def groups(self) -> list[list[str]]:
        """The rejected nodes by their full set of causes, in the same order."""
        by_rules = defaultdict(list)
        for name in self.rejected_nodes:
            by_rules[frozenset(self.nodes[name].summaries)].append(name)
        return list(by_rules.values())

    def to_json(self) -> dict[str, Any]:
        return {
            "pod": self.pod.key,
            "outcome": self.outcome,
            "node": self.node,
            "message": self.message,
            "victims": self.victims,
            "nodes": {name: self.nodes[name].to_json() for name in sorted(self.nodes)},
        }
