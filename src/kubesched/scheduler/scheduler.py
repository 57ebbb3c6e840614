"""The core: one loop that owns the cluster's state, and alternates changes with cycles."""

import asyncio
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Any

from kubesched.framework.cyclestate import Attempt
from kubesched.framework.status import Code
from kubesched.objects import Object, Pod
from kubesched.queue import FLUSH_INTERVAL, Place, QueuedPod, Rejected, SchedulingQueue
from kubesched.scheduler.binding import Binder
from kubesched.scheduler.context import Context
from kubesched.scheduler.cycle import SchedulingCycle
from kubesched.scheduler.host import PluginHost
from kubesched.scheduler.relist import Relister
from kubesched.scheduler.routing import Router
from kubesched.scheduler.unit_plan import decide_with_unit

# How long cycles may follow each other before binds and watches get their turn. Doing each
# kind of work in batches is markedly cheaper than taking turns after every pod.
_TIME_SLICE = 0.005
_MANY_ATTEMPTS = 100
_SHORT_PAUSE = 0.1
_IDLE_SLEEP = 3600


@dataclass(eq=False)
class Scheduler(PluginHost):
    """Await `start`, report objects of each of `kinds`, and await `run`. All on one event loop."""

    _: KW_ONLY
    seed: int | None = None
    offline: bool = False
    timing: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self.queue = SchedulingQueue(
            self.config.queue.for_release(self.config.features),
            self.clock,
            recheck=self._recheck,
            on_move=self._moved,
            on_new_reasons=lambda queued: context.report(queued, "Unschedulable", queued.message),
            lanes=any(each.requeueing.lanes for each in self.frameworks.values()),
        )
        context = self._context = Context(self, self.queue)
        self._binder = Binder(context)
        self._cycle = SchedulingCycle(context, self._binder)
        self._router = Router(context, self._binder)
        self._relister = Relister(context, self._router.apply)
        context.metrics.watch(self.queue, self.cluster, self._binder)
        self.instant_retries: Counter[str] = Counter()
        """By UID: attempts that followed a failure at the same instant of virtual time."""
        self.may_decide: Callable[[], bool] | None = None
        """Pods wait while it is false. A decision would be stale before it could be written."""
        self._stopping = False
        self._next_flush = 0.0
        self._owner = asyncio.Lock()

    def notify(self, reported: Object, deleted: bool = False) -> None:
        if self._relister.steps and isinstance(reported, Pod):
            self._relister.steps.append(map(self._router.apply, [reported], [deleted]))
        else:
            self.inbox.put(self._router.apply, reported, deleted)

    def replace(
        self, kind: type[Object], listed: Iterable[Any], unreadable: Collection[str] = ()
    ) -> None:
        """Report a whole list. What is neither in it nor, by key, `unreadable` was deleted."""
        if kind is Pod:
            self._relister.replace_pods(listed, unreadable)
        else:
            self.inbox.put(self._relister.replace, kind, listed, unreadable)

    async def catch_up(self) -> None:
        """Apply what has been reported, without scheduling."""
        async with self._owner:
            await self.drain()
            while self._relister.steps:
                self._relister.apply_slice()
                await self.drain()

    async def run(self) -> None:
        """Schedule until `shutdown`. Cancelling it drops all work under way at once."""
        async with self._owner:
            asyncio.get_running_loop().set_task_factory(self.cluster.transactions.task_factory)
            try:
                await self.start_background()
                await self._loop()
            except BaseException:
                self._cancel_work()
                raise

    async def shutdown(self) -> None:
        """Finish the cycle and the binds that are under way, and un-reserve all other pods."""
        self._stopping = True
        self.inbox.wake()
        try:
            async with self._owner:
                await self._binder.stop()
                await self.drain()
                await self._context.statuses.drain()
        finally:
            self._cancel_work()

    def skip_flushes(self, rounds: int, period: float) -> None:
        """For a caller who knows that nothing changes, and that all retries fail, for that long."""
        self.queue.count_failures(rounds, period)
        self._next_flush += rounds * period

    def sizes(self) -> dict[str, int]:
        """How much each queue and cache holds."""
        return self.cluster.sizes() | {
            "queued_pods": len(self.queue),
            "in_flight_events": len(list(self.queue.in_flight_events)),
            "binding_cycles": len(self._binder),
            "waiting_pods": len(self.waiting),
            "status_writes": len(self._context.statuses),
            "inbox": len(self.inbox.entries),
        }

    # What plugins ask for through their handle.

    def activate(self, pod: Pod) -> None:
        self.inbox.put(lambda: self.queue.activate(pod))

    def clear_nomination(self, pod: Pod) -> None:
        self.inbox.put(self._clear_nomination, pod)

    def cancel_pre_bind(self, pod: Pod, why: str) -> bool:
        if in_time := self._binder.can_abandon(pod):
            self.cluster.on_keep(lambda: self._binder.abandon(pod, why))
        return in_time

    def evicted(self, victim: Pod, preemptor: Pod | None, *, counted: bool) -> None:
        if not counted:
            self._context.metrics.preemption_victims.observe(1)
        super().evicted(victim, preemptor, counted=counted)

    def _clear_nomination(self, pod: Pod) -> None:
        if (nominee := self.cluster.nominate(pod, "")) is not None:
            self._context.nomination_lost(nominee)
            self._context.statuses.sync(pod)
            # It was waiting for room that is no longer its own, and must look elsewhere.
            self.queue.activate(pod)

    async def _loop(self) -> None:
        queue, clock = self.queue, self.clock
        self._next_flush = clock.now() + FLUSH_INTERVAL
        next_turn = clock.now() + _TIME_SLICE
        if self.units:
            await self.drain()
            await self._cycle.complete_units()
        while not self._stopping:
            if self.inbox.entries:
                await self.drain()
            if (late := clock.now() - self._next_flush) >= 0:
                self._next_flush += (late // FLUSH_INTERVAL + 1) * FLUSH_INTERVAL
                self.instant_retries.clear()
                queue.flush()
                self.cluster.age_caches()
            queue.release_expired()
            if self.may_decide is not None and not self.may_decide():
                await self.inbox.sleep(_SHORT_PAUSE)
            elif queue.has_work and self._binder.has_free_slot:
                if (queued := await queue.pop()) is not None:
                    if queued.attempts > 1 and self._retries_without_pause(queued):
                        # Pods that wake each other for ever must at least let time pass.
                        await asyncio.sleep(_SHORT_PAUSE)
                    await self._cycle.run(queued)
                if clock.now() >= next_turn:
                    await asyncio.sleep(0)
                    next_turn = clock.now() + _TIME_SLICE
            elif not (queue or self.cluster.has_caches_to_age):
                # Nothing to flush or to age. A scenario may have months of this.
                await self.inbox.sleep(_IDLE_SLEEP)
            else:
                await self.inbox.sleep(min(self._next_flush, queue.next_expiry) - clock.now())

    def _retries_without_pause(self, queued: QueuedPod) -> bool:
        if queued.timestamp != self.clock.now():
            return False
        self.instant_retries[queued.pod.uid] += 1
        return self.instant_retries[queued.pod.uid] > _MANY_ATTEMPTS

    async def _recheck(self, queued: QueuedPod) -> tuple[Rejected, str] | None:
        verdict = await recheck(queued)
        self._context.metrics.rechecks["retried" if verdict is None else "held"].inc()
        return verdict

    def _moved(self, queued: QueuedPod, before: Place, cause: str) -> None:
        if before is Place.GATED:
            queued.ungated_at = self.clock.now()
        if self.timing:
            self._context.metrics.moved(queued, before, cause)
        for observer in self.observers:
            observer.moved(queued, before, cause)

    def _cancel_work(self) -> None:
        self._binder.cancel()
        self._context.statuses.cancel()
        self.cancel_background()


async def recheck(queued: QueuedPod) -> tuple[Rejected, str] | None:
    """Who rejects the pod now, with the message; None if it deserves an attempt.

    Only plugins with a sharing key are asked, since only they are known to answer alike for
    the pod's whole group, and without side effects. Leaving the others out can only make
    more nodes feasible, so when in doubt the pod is tried.
    """
    framework, pod = queued.framework, queued.pod
    cluster = framework.services.cluster
    if cluster.nominated_node(pod) or pod.terminating:
        return None
    attempt = Attempt(known_only=True, redraws=queued.redraws)
    async with cluster.transaction():
        decision = await decide_with_unit(framework, pod, attempt, pick=False)
    search, outcome = decision.search, decision.post_filter
    if search is None or outcome is None or outcome.status.code is Code.SUCCESS:
        return None
    if outcome.status.code is Code.ERROR and not search.pre_filter.rejections:
        return None
    rejected = decision.rejected
    if rejected.unit or queued.rejected.unit:
        # The members' messages are written by an attempt alone.
        return (rejected, queued.message) if rejected == queued.rejected else None
    # With some plugins left out, only an attempt can give the right message for new reasons.
    needs_message = rejected.reasons != queued.rejected.reasons and not framework.all_known
    return None if rejected.must_try or needs_message else (rejected, decision.status.message)
