"""`run --dry-run`: judges each bind of the scheduler in charge by our own rules.

A pod is evaluated against the cluster as it was just before its bind appeared. That is close to
what the other scheduler saw, but its binds land out of order and each kind has its own watch.
So a node that looks infeasible is checked again, once late events have come.
"""

import asyncio
import time
from collections import Counter, deque
from collections.abc import Collection, Sequence

from kubesched.explain import Evaluator
from kubesched.framework import log
from kubesched.objects import Object, Pod

RECHECK_SECONDS = 2.0
REPORT_SECONDS = 60.0
# Past this, binds are counted but not judged, so that the backlog stays bounded.
MAX_LAG_SECONDS = 60.0

_RANKS = {1: "our best, or tied with it", 3: "2nd or 3rd", 10: "4th to 10th"}
_LOWER = "lower"


class BindCounts:
    def __init__(self) -> None:
        self.ranks: Counter[str] = Counter()
        self.infeasible = 0
        self.skipped = 0

    def rank(self, rank: int) -> None:
        self.ranks[next((name for worst, name in _RANKS.items() if rank <= worst), _LOWER)] += 1

    def report(self) -> str:
        judged = self.ranks.total() + self.infeasible

        def line(label: str, count: int) -> str:
            return f"{label:<32}{count:>8,}{count / max(judged, 1):>8.1%}"

        lines = [f"Judged {judged:,} binds by other schedulers. By our rules their node was:"]
        lines.append(line("  feasible", self.ranks.total()))
        lines += [line(f"    {name}", self.ranks[name]) for name in (*_RANKS.values(), _LOWER)]
        lines.append(line("  not feasible", self.infeasible))
        if self.skipped:
            lines.append(f"{self.skipped:,} more were not judged; the log says why.")
        return "\n".join(lines)


class DryRun:
    """Takes the scheduler's place in the `Runner`."""

    def __init__(self, evaluator: Evaluator) -> None:
        self.tally = BindCounts()
        self.kinds = evaluator.cluster.kinds
        self.activity = evaluator.activity
        self._evaluator = evaluator
        self._cluster = evaluator.cluster
        self._inbox = evaluator.inbox
        self._to_recheck: deque[tuple[float, Pod, str]] = deque()
        self._judging = False
        self._stopping = False
        self._owner = asyncio.Lock()

    def notify(self, obj: Object, deleted: bool = False) -> None:
        self._inbox.put(self._apply, obj, deleted, time.monotonic())

    def replace(
        self, cls: type[Object], objects: Sequence[Object], unreadable: Collection[str] = ()
    ) -> None:
        self._inbox.put(self._replace, cls, objects, unreadable)

    def sizes(self) -> dict[str, int]:
        return self._cluster.sizes() | {"inbox": len(self._inbox.entries)}

    async def catch_up(self) -> None:
        await self._evaluator.drain()

    async def start(self) -> None:
        await self._evaluator.start()

    async def stop(self) -> None:
        await self._evaluator.stop()

    async def run(self) -> None:
        async with self._owner:
            self._judging = True
            await self._evaluator.start_background()
            report_at = time.monotonic() + REPORT_SECONDS
            try:
                while not self._stopping or self._to_recheck:
                    await self._inbox.sleep(0.25)
                    await self.catch_up()
                    while self._to_recheck and self._to_recheck[0][0] <= time.monotonic():
                        await self._recheck(*self._to_recheck.popleft()[1:])
                    if time.monotonic() >= report_at:
                        report_at = time.monotonic() + REPORT_SECONDS
                        self._cluster.age_caches()
                        self._log_tally()
            finally:
                self._evaluator.cancel_background()

    async def shutdown(self) -> None:
        self._stopping = True
        async with self._owner:
            self._log_tally()

    def _replace(
        self, cls: type[Object], objects: Sequence[Object], unreadable: Collection[str]
    ) -> None:
        """Binds that only a list shows are not judged, since their order is lost."""
        for gone in self._cluster.missing_from(cls, objects, unreadable):
            self._cluster.apply(gone, deleted=True)
        self._evaluator.load(objects)

    async def _apply(self, obj: Object, deleted: bool, arrived: float) -> None:
        if self._judging and not deleted and isinstance(obj, Pod) and obj.spec.node_name:
            before = self._cluster.current(obj)
            served = self._evaluator.framework_for(obj) is not None
            if served and before is not None and not before.spec.node_name:
                await self._check(before, obj, arrived)
        self._cluster.apply(obj, deleted=deleted)

    async def _check(self, pending: Pod, bound: Pod, arrived: float) -> None:
        if self._stopping or time.monotonic() - arrived > MAX_LAG_SECONDS:
            self.tally.skipped += 1
            log.info("Not judged, for lack of time", pod=bound.key)
        elif objection := await self._judge(pending, bound.spec.node_name):
            self._to_recheck.append((time.monotonic() + RECHECK_SECONDS, bound, objection))
        # A burst must not keep the loop from its watches and its heartbeat.
        await asyncio.sleep(0)

    async def _recheck(self, bound: Pod, objection: str) -> None:
        node = bound.spec.node_name
        if self._cluster.current(bound) is None or await self._judge(bound, node):
            self.tally.infeasible += 1
            log.warning("Bound to a node that we refuse", pod=bound.key, node=node, why=objection)

    async def _judge(self, pod: Pod, node: str) -> str:
        """Tallies the node's rank if it is feasible, and otherwise returns why it is not."""
        evaluation = await self._evaluator.evaluate(pod)
        result = evaluation.nodes.get(node)
        if result is None:
            return evaluation.message or "there is no such node"
        if result.rejections:
            return "; ".join(f"{name}: {', '.join(why)}" for name, why in result.rejections.items())
        if evaluation.outcome == "gated":
            return evaluation.message or "the pod is gated"
        total = sum((result.scores or {}).values())
        others = (sum(each.scores.values()) for each in evaluation.nodes.values() if each.scores)
        rank = 1 + sum(other > total for other in others)
        self.tally.rank(rank)
        log.info("Judged a bind", v=2, pod=pod.key, node=node, rank=rank, ours=evaluation.node)
        return ""

    def _log_tally(self) -> None:
        tally = self.tally
        log.info(
            "Dry run so far",
            feasible=tally.ranks.total(),
            best=tally.ranks[_RANKS[1]],
            infeasible=tally.infeasible,
            skipped=tally.skipped,
        )
