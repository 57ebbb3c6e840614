"""A decision as data."""

from dataclasses import dataclass, field
from typing import Any, Literal

from kubesched.objects import Pod

Outcome = Literal["fits", "preempts", "unschedulable", "gated", "unknown", "error"]


@dataclass(slots=True)
class NodeResult:
    rejections: dict[str, list[str]] = field(default_factory=dict)
    """The reasons of each plugin that refuses the node, in the profile's order."""
    scores: dict[str, int] | None = None

    def to_json(self) -> dict[str, Any]:
        rejections = [
            {"plugin": plugin, "reasons": reasons} for plugin, reasons in self.rejections.items()
        ]
        if self.scores is None:
            return {"rejections": rejections}
        return {"rejections": rejections, "scores": self.scores, "total": sum(self.scores.values())}


@dataclass
class Evaluation:
    pod: Pod
    outcome: Outcome
    node: str | None = None
    message: str | None = None
    victims: list[str] = field(default_factory=list)
    nodes: dict[str, NodeResult] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        return {
            "pod": self.pod.key,
            "outcome": self.outcome,
            "node": self.node,
            "message": self.message,
            "victims": self.victims,
            "nodes": {name: self.nodes[name].to_json() for name in sorted(self.nodes)},
        }
