"""`run --dry-run`: judges each bind of the scheduler in charge by our own rules.

A pod is evaluated against the cluster as it was just before its bind appeared. That is close to
what the other scheduler saw, but its binds land out of order and each kind has its own watch.
So a node that looks infeasible is checked again, once late events have come.
"""

import asyncio
import math
import time
from collections import Counter, deque
from collections.abc import Collection, Sequence
from typing import NamedTuple

from kubesched.explain.evaluator import Evaluator
from kubesched.framework import log
from kubesched.framework.extenders import TransportFactory
from kubesched.objects import Object, Pod
from kubesched.scheduler.config import Config

RECHECK_SECONDS = 2.0
REPORT_SECONDS = 60.0
# Past this, binds are counted but not judged, so that the backlog stays bounded.
MAX_LAG_SECONDS = 60.0
# A reason is a plugin's own text, and may differ for every pod.
MAX_REASONS = 100

_RANKS = {1: "our best, or tied with it", 3: "2nd or 3rd", 10: "4th to 10th", math.inf: "lower"}
_VERDICTS = {
    "stays": "would stay",
    "moves": "would move",
    "fits_nowhere": "would fit nowhere",
    "crashed": "a plugin crashed",
}


class BindVerdict(NamedTuple):
    kind: str
    """A key of `_VERDICTS`."""
    plugin: str = ""
    reason: str = ""
    rank: int | None = None
    """Of the pod's node, if that is feasible."""


class DryRun(Evaluator):
    """Takes the scheduler's place in the `Runner`."""

    def __init__(self, config: Config, seed: int, transport: TransportFactory) -> None:
        super().__init__(config, seed=seed, transport=transport)
        self.verdicts: Counter[str] = Counter()
        self._reasons: Counter[BindVerdict] = Counter()
        self._ranks: Counter[str] = Counter()
        self._series = self.metrics.counter(
            "dry_run_verdicts_total",
            "Binds by other schedulers, by what would become of the pod here.",
            ("verdict", "plugin"),
        )
        for kind in _VERDICTS:
            self._series[kind, ""].inc(0)
        self._skipped = self._series["skipped", ""]
        self._to_recheck: deque[tuple[float, Pod, BindVerdict]] = deque()
        self._judging = self._stopping = False
        self._owner = asyncio.Lock()

    def notify(self, obj: Object, deleted: bool = False) -> None:
        self.inbox.put(self._apply, obj, deleted, time.monotonic())

    def replace(
        self, cls: type[Object], objects: Sequence[Object], unreadable: Collection[str] = ()
    ) -> None:
        """Binds that only a list shows are not judged, since their order is lost."""

        def apply() -> None:
            for gone in self.cluster.missing_from(cls, objects, unreadable):
                self.cluster.apply(gone, deleted=True)
            self.load(objects)

        self.inbox.put(apply)

    def sizes(self) -> dict[str, int]:
        return self.cluster.sizes() | {"inbox": len(self.inbox.entries)}

    async def catch_up(self) -> None:
        await self.drain()

    async def run(self) -> None:
        async with self._owner:
            self._judging = True
            await self.start_background()
            report_at = time.monotonic() + REPORT_SECONDS
            while not self._stopping or self._to_recheck:
                await self.inbox.sleep(0.25)
                await self.drain()
                while self._to_recheck and self._to_recheck[0][0] <= time.monotonic():
                    await self._recheck(*self._to_recheck.popleft()[1:])
                if time.monotonic() >= report_at:
                    report_at = time.monotonic() + REPORT_SECONDS
                    self.cluster.age_caches()
                    log.info("Dry run so far", skipped=self._skipped.value, **self.verdicts)

    async def shutdown(self) -> None:
        self._stopping = True
        await self._owner.acquire()

    def report(self) -> str:
        judged, feasible = self.verdicts.total(), self._ranks.total()

        def line(label: str, count: int) -> str:
            return f"{label:<32}{count:>8,}{count / max(judged, 1):>8.1%}"

        lines = [f"Judged {judged:,} binds by other schedulers. By our rules their node was:"]
        lines.append(line("  feasible", feasible))
        lines += [line(f"    {name}", self._ranks[name]) for name in _RANKS.values()]
        lines.append(line("  not feasible", judged - feasible - self.verdicts["crashed"]))
        lines.append("With this configuration, the pod:")
        for kind, label in _VERDICTS.items():
            lines.append(line(f"  {label}", self.verdicts[kind]))
            for verdict, count in self._reasons.most_common():
                if verdict.kind == kind and verdict.reason:
                    why = ": ".join(filter(None, (verdict.plugin, verdict.reason)))
                    lines.append(f"{count:>10,}  {why}")
        if self._skipped.value:
            lines.append(f"{self._skipped.value:,} more were not judged; the log says why.")
        return "\n".join(lines)

    def objection(self) -> str:
        """Why this configuration should not be released, if so."""
        if not self.verdicts:
            return "no bind was judged. Keep it running until pods have been scheduled"
        found = [kind for kind in ("fits_nowhere", "crashed") if self.verdicts[kind]]
        return "; ".join(f"{_VERDICTS[kind]} ({self.verdicts[kind]:,})" for kind in found)

    async def _apply(self, obj: Object, deleted: bool, arrived: float) -> None:
        if self._judging and not deleted and isinstance(obj, Pod) and obj.spec.node_name:
            before = self.cluster.current(obj)
            if self.framework_for(obj) and before is not None and not before.spec.node_name:
                await self._check(before, obj, arrived)
        self.cluster.apply(obj, deleted=deleted)

    async def _check(self, pending: Pod, bound: Pod, arrived: float) -> None:
        if self._stopping or time.monotonic() - arrived > MAX_LAG_SECONDS:
            self._skipped.inc()
            log.info("Not judged, for lack of time", pod=bound.key)
        elif (verdict := await self._judge(pending, bound.spec.node_name)).rank:
            self._count(bound, verdict)
        else:
            self._to_recheck.append((time.monotonic() + RECHECK_SECONDS, bound, verdict))
        # A burst must not keep the loop from its watches and its heartbeat.
        await asyncio.sleep(0)

    async def _recheck(self, bound: Pod, first: BindVerdict) -> None:
        if first.kind != "crashed" and self.cluster.current(bound) is not None:
            second = await self._judge(bound, bound.spec.node_name)
            first = second if second.rank else first
        self._count(bound, first)

    async def _judge(self, pod: Pod, node: str) -> BindVerdict:
        self.activity.last_to_raise = None
        evaluation = await self.evaluate(pod)
        if (hook := self.activity.last_to_raise) or evaluation.outcome == "error":
            reason = evaluation.message or "it raised"
            return BindVerdict("crashed", hook.name if hook else "", reason)
        kind = "moves" if evaluation.outcome in ("fits", "preempts") else "fits_nowhere"
        result = evaluation.nodes.get(node)
        if result is None or evaluation.outcome == "gated":
            return BindVerdict(kind, "", evaluation.message or "there is no such node")
        for plugin, reasons in result.rejections.items():
            return BindVerdict(kind, plugin, ", ".join(reasons))
        better = [each for each in evaluation.nodes.values() if each.total > result.total]
        if not better:
            return BindVerdict("stays", rank=1)
        own, best = result.scores or {}, max(better, key=lambda each: each.total).scores or {}
        plugin = max(best, key=lambda name: best[name] - own.get(name, 0))
        return BindVerdict("moves", plugin, "scores another node higher", 1 + len(better))

    def _count(self, bound: Pod, verdict: BindVerdict) -> None:
        kind, plugin, reason, rank = verdict
        self.verdicts[kind] += 1
        self._series[kind, plugin].inc()
        key = BindVerdict(kind, plugin, reason)
        has_room = key in self._reasons or len(self._reasons) < MAX_REASONS
        self._reasons[key if has_room else BindVerdict(kind, plugin, "other reasons")] += 1
        fields = {"pod": bound.key, "node": bound.spec.node_name, "verdict": kind}
        if rank:
            self._ranks[next(name for last, name in _RANKS.items() if rank <= last)] += 1
            log.info("Judged a bind", v=2, **fields, rank=rank)
        elif kind == "crashed":
            log.error("Could not judge a bind", pod=bound.key, plugin=plugin, err=reason)
        else:
            log.warning("Bound to a node that we refuse", **fields, why=f"{plugin}: {reason}")
