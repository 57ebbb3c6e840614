"""What a decision's scores come to: the best nodes, and the plugins that made the difference.

A summary is taken for every pod, so it holds a few plain numbers and keeps no array.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from operator import sub
from typing import Any

import numpy as np
from msgspec import Struct

from kubesched.framework.scoring import Scores

BEST_FEW = 3


class ScoredNode(Struct, frozen=True):
    name: str
    total: int
    scores: tuple[int, ...]
    """Weighted, in the order of the summary's `plugins`."""


class ScoreSummary(Struct, frozen=True):
    plugins: tuple[str, ...]
    sums: tuple[int, ...]
    """Each plugin's scores, added up over all feasible nodes."""
    feasible: int
    tied: int
    """How many nodes have the top total, the winner included. Chance picks among them."""
    best: tuple[ScoredNode, ...]
    """The winner first, then by falling total."""
    runner_up: ScoredNode | None
    """The best node that scored less than the winner. With many ties it is not in `best`."""

    @property
    def winner(self) -> ScoredNode:
        return self.best[0]

    @property
    def means(self) -> dict[str, float]:
        """Each plugin's mean over all feasible nodes, to one decimal."""
        pairs = zip(self.plugins, self.sums, strict=True)
        return {plugin: round(10 * total / self.feasible) / 10 for plugin, total in pairs}

    def scores_of(self, node: ScoredNode) -> dict[str, int]:
        return dict(zip(self.plugins, node.scores, strict=True))

    def leads_over(self, other: ScoredNode) -> dict[str, int]:
        """The plugins that put the winner ahead of a node, the largest lead first."""
        leads = zip(self.plugins, map(sub, self.winner.scores, other.scores), strict=True)
        return dict(sorted((each for each in leads if each[1] > 0), key=lambda each: -each[1]))

    @property
    def decided_by(self) -> dict[str, int]:
        return {} if self.runner_up is None else self.leads_over(self.runner_up)

    def node_to_json(self, node: ScoredNode) -> dict[str, Any]:
        return {"node": node.name, "total": node.total, "scores": self.scores_of(node)}

    def to_json(self) -> dict[str, Any]:
        return {
            "feasible": self.feasible,
            "tied": self.tied,
            "means": self.means,
            "best": [self.node_to_json(node) for node in self.best],
            "runnerUp": self.runner_up and self.node_to_json(self.runner_up),
            "decidedBy": self.decided_by,
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "ScoreSummary":
        plugins = tuple(data["means"])

        def node(entry: Mapping[str, Any]) -> ScoredNode:
            scores = tuple(entry["scores"][plugin] for plugin in plugins)
            return ScoredNode(entry["node"], entry["total"], scores)

        sums = tuple(round(mean * data["feasible"]) for mean in data["means"].values())
        best = tuple(map(node, data["best"]))
        runner_up = data["runnerUp"] and node(data["runnerUp"])
        return cls(plugins, sums, data["feasible"], data["tied"], best, runner_up)


def summarize(scores: Scores, winner: int, count: int = BEST_FEW) -> ScoreSummary:
    """`winner` is the position of the node that was picked, one of `scores.best`."""
    best, parts, size = scores.best, scores.parts, len(scores.nodes)
    leaders = [*dict.fromkeys([winner, *best[:count].tolist()])][:count]
    followers = scores.behind(max(count - len(leaders), 1))
    ranked = scored_nodes(scores, leaders + followers)
    sums = [
        part * size if isinstance(part, int) else int(np.add.reduce(part))
        for part in parts.values()
    ]
    runner_up = ranked[len(leaders)] if followers else None
    return ScoreSummary(
        tuple(parts), tuple(sums), size, len(best), tuple(ranked[:count]), runner_up
    )


summarize_once = lru_cache(maxsize=1)(summarize)
"""For observers, so that a decision is summarized once however many of them there are."""


def decider(scores: Scores, winner: int) -> str:
    """The first of a summary's `decided_by`, or "chance", for a fraction of a summary's work."""
    for runner_up in scores.behind(1):
        leads = {
            plugin: part.item(winner) - part.item(runner_up)
            for plugin, part in scores.parts.items()
            if not isinstance(part, int)
        }
        return max(leads, key=leads.__getitem__)
    return "chance"


def scored_nodes(scores: Scores, positions: Sequence[int]) -> list[ScoredNode]:
    """Any of the feasible nodes."""
    size = len(positions)
    columns: list[Iterable[int]] = [
        [part] * size if isinstance(part, int) else map(part.item, positions)
        for part in scores.parts.values()
    ]
    rows = list(zip(*columns, strict=True)) or [()] * size
    return list(map(ScoredNode, scores.nodes._names_at(positions), map(sum, rows), rows))
