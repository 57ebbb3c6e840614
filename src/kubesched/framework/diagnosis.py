"""Which nodes passed Filter, and who rejected the others. Nothing is formatted until asked for."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from kubesched.cluster import BoolArray, IntArray, Nodes
from kubesched.framework.status import Code, Status

# One plugin's answer: statuses, each with a mask or with positions.
Answer = list[tuple[Status, BoolArray | IntArray]]


class Verdict(NamedTuple):
    plugin: str
    status: Status
    positions: IntArray


class Diagnosis:
    def __init__(self, nodes: Nodes, *, tolerates_errors: bool = False) -> None:
        self.nodes = nodes
        self.tolerates_errors = tolerates_errors
        """Whether an error on a node is only that node's verdict, and does not end the run."""
        self._feasible: BoolArray | None = None
        self._answers: list[tuple[str, Answer]] = []
        self._first: list[Verdict] | None = None

    @property
    def feasible(self) -> BoolArray:
        if self._feasible is None:
            self._feasible = np.empty(len(self.nodes), np.bool_)
            self._feasible.fill(True)
        return self._feasible

    @property
    def unanimous(self) -> bool:
        """Whether every node is feasible."""
        return not self._answers

    @property
    def verdicts(self) -> list[Verdict]:
        """Every rejection that was made, in the order of the plugins."""
        return [
            Verdict(plugin, status, _positions(where))
            for plugin, answer in self._answers
            for status, where in answer
        ]

    @property
    def first_verdicts(self) -> list[Verdict]:
        """For each node, only those of the first plugin that rejected it."""
        if self._first is None:
            self._first = []
            open_ = np.ones(len(self.nodes), np.bool_)
            for plugin, answer in self._answers:
                placed = [(status, _positions(where)) for status, where in answer]
                self._first += [
                    Verdict(plugin, status, first)
                    for status, positions in placed
                    if len(first := positions[open_[positions]])
                ]
                for _, positions in placed:
                    open_[positions] = False
        return self._first

    @property
    def rejectors(self) -> set[str]:
        return {verdict.plugin for verdict in self.first_verdicts}

    @property
    def plugins(self) -> set[str]:
        """Those that rejected any node, first or not."""
        return {plugin for plugin, answer in self._answers if answer}

    @property
    def errors(self) -> list[Verdict]:
        """The first verdicts that are errors."""
        if any(status.code is Code.ERROR for _, answer in self._answers for status, _ in answer):
            return [each for each in self.first_verdicts if each.status.code is Code.ERROR]
        return []

    @property
    def resolvable(self) -> BoolArray:
        """The rejected nodes on which evicting pods might help."""
        resolvable = ~self.feasible
        for verdict in self.first_verdicts:
            if verdict.status.code is not Code.UNSCHEDULABLE:
                resolvable[verdict.positions] = False
        return resolvable

    def reason_counts(self) -> dict[str, int]:
        """How many nodes give each reason."""
        by_reason = defaultdict(list)
        for verdict in self.first_verdicts:
            for reason in verdict.status.reasons:
                by_reason[reason].append(verdict.positions)
        return {reason: _count(parts, len(self.nodes)) for reason, parts in by_reason.items()}

    def reject(self, plugin: str, answer: Answer) -> None:
        self._answers.append((plugin, answer))
        self._first = None
        feasible = self.feasible
        for _, where in answer:
            if where.dtype == np.bool_:
                feasible &= ~where  # type: ignore[arg-type]
            else:
                feasible[where] = False

    def leave_out(self, positions: IntArray) -> None:
        """Make nodes infeasible that nobody rejected here, as when a search has found enough."""
        self._answers.append(("", []))
        self.feasible[positions] = False

    def absorb(self, part: "Diagnosis", positions: IntArray) -> None:
        """Take over the rejections of a run on some of these nodes."""
        for plugin, answer in part._answers:
            self.reject(plugin, [(status, positions[where]) for status, where in answer])


def no_nodes_message(node_count: int, reason_counts: dict[str, int]) -> str:
    """Such as "0/3 nodes are available: 1 Too many pods, 2 Insufficient cpu."."""
    items = sorted(f"{count} {reason}" for reason, count in reason_counts.items() if count)
    return f"0/{node_count} nodes are available:" + (f" {', '.join(items)}." if items else "")


def _positions(where: BoolArray | IntArray) -> IntArray:
    return np.flatnonzero(where) if where.dtype == np.bool_ else where  # type: ignore[return-value]


def _count(parts: list[IntArray], size: int) -> int:
    if len(parts) == 1:
        return len(parts[0])
    seen = np.zeros(size, np.bool_)
    seen[np.concatenate(parts)] = True
    return int(np.count_nonzero(seen))
