"""What a decision's scores come to: the best nodes, and the plugins that made the difference.

A summary is taken for every pod, so it holds a few plain numbers and keeps no array.
"""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kubesched.framework.scoring import Scores

BEST_FEW = 3
_TAKEN = 1
"""A gap that is neither the least nor the greatest."""


class ScoredNode(NamedTuple):
    name: str
    total: int
    scores: tuple[int, ...]
    """Weighted, in the order of the summary's `plugins`."""


class ScoreSummary(NamedTuple):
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

    def margins(self, other: ScoredNode) -> dict[str, int]:
        """The winner's lead over a node by plugin, the largest first. Some may be negative."""
        scores = zip(self.plugins, self.winner.scores, other.scores, strict=True)
        leads = {plugin: ours - theirs for plugin, ours, theirs in scores if ours != theirs}
        return dict(sorted(leads.items(), key=lambda lead: -lead[1]))

    @property
    def decided_by(self) -> dict[str, int]:
        """The plugins that put the winner ahead of the runner-up, the largest lead first."""
        if self.runner_up is None:
            return {}
        return {plugin: lead for plugin, lead in self.margins(self.runner_up).items() if lead > 0}

    def to_json(self) -> dict[str, Any]:
        def entry(node: ScoredNode) -> dict[str, Any]:
            return {"node": node.name, "total": node.total, "scores": self.scores_of(node)}

        return {
            "feasible": self.feasible,
            "tied": self.tied,
            "means": self.means,
            "best": [entry(node) for node in self.best],
            "runnerUp": self.runner_up and entry(self.runner_up),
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
    totals, parts = scores.totals, scores.parts
    size = len(totals)
    # As unsigned, a tie with the winner is the least gap, and the runner-up's the greatest.
    gaps = (totals - totals[winner]).view(np.uint64)
    behind = int(np.count_nonzero(gaps))
    gaps[winner] = _TAKEN
    leaders = [winner, *_take(gaps, gaps.argmin, min(count, size - behind) - 1)]
    followers = _take(gaps, gaps.argmax, min(max(count - len(leaders), 1), behind))
    ranked = [scored_node(scores, position) for position in leaders + followers]
    sums = [
        part * size if isinstance(part, int) else int(np.add.reduce(part))
        for part in parts.values()
    ]
    runner_up = ranked[len(leaders)] if followers else None
    return ScoreSummary(
        tuple(parts), tuple(sums), size, size - behind, tuple(ranked[:count]), runner_up
    )


summarize_once = lru_cache(maxsize=1)(summarize)
"""For observers, so that a decision is summarized once however many of them there are."""


def scored_node(scores: Scores, position: int) -> ScoredNode:
    """Any feasible node, such as one to compare with the winner."""
    each = [
        part if isinstance(part, int) else part.item(position) for part in scores.parts.values()
    ]
    return ScoredNode(scores.nodes[position].name, sum(each), tuple(each))


def _take(gaps: NDArray[np.uint64], find: Callable[[], np.intp], count: int) -> list[int]:
    """For a handful of nodes, one pass for each is several times faster than a partial sort."""
    positions = []
    for _ in range(count):
        positions.append(int(find()))
        gaps[positions[-1]] = _TAKEN
    return positions
