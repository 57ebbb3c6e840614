"""Binding cycles: tasks that overlap each other and later scheduling cycles."""

import asyncio

from msgspec import Struct
from msgspec.structs import astuple

from kubesched.framework.cyclestate import CycleState
from kubesched.framework.filtering import no_nodes_message
from kubesched.framework.status import SUCCESS, Code, Status
from kubesched.framework.units import Unit
from kubesched.objects import Pod
from kubesched.queue import NOBODY, Place, QueuedPod, Rejected
from kubesched.scheduler.context import Context
from kubesched.scheduler.decide import as_status

# The core is faster than an API server. With no bound, an urgent pod would have to wait
# behind thousands that are decided but not yet bound.
MAX_BINDS_UNDER_WAY = 64

_STOPPING = Status.error("the scheduler is shutting down")


def late_rejection(status: Status) -> tuple[Status, Rejected]:
    """What a failure at Reserve or Permit means for the pod's condition and for the queue."""
    if not status.rejected:
        return status, NOBODY
    message = no_nodes_message(1, dict.fromkeys(status.reasons, 1))
    plugins = frozenset([status.plugin])
    pending = plugins if status.code is Code.PENDING else frozenset[str]()
    rejected = Rejected(plugins, plugins, pending, frozenset(status.reasons), must_try=True)
    return Status(status.code, (message,), status.plugin), rejected


class Quorum:
    """Keeps a unit's members from Bind until enough of them are through Permit and PreBind."""

    def __init__(self, unit: Unit) -> None:
        self.name, self.timeout = unit.name, unit.timeout
        self.holding: dict[str, Pod] = {}
        """By UID: the members that are assumed."""
        self.failure: Status | None = None
        self._missing = unit.missing
        self.expected = 0
        self._ready: set[str] = set()
        self._decided = asyncio.Event()

    @property
    def is_over(self) -> bool:
        """Until then, members that come later must wait too: those assumed may yet fail."""
        return self.is_reached or not (self.holding or (self.expected and not self.failure))

    @property
    def is_reached(self) -> bool:
        return self._decided.is_set() and self.failure is None

    async def wait(self, pod: Pod) -> Status:
        self._ready.add(pod.uid)
        if len(self._ready) >= self._missing:
            self._decided.set()
        await self._decided.wait()
        return self.failure or SUCCESS

    def drop(self, pod: Pod, status: Status) -> list[Pod]:
        """A member has failed. Returns the others, if too few of them are left."""
        self.holding.pop(pod.uid, None)
        self._ready.discard(pod.uid)
        self.expected -= 1
        if self._decided.is_set() or self.expected >= self._missing:
            return []
        why = f"gang {self.name} cannot be bound whole: {pod.name}: {status.message}"
        self.failure = Status.unschedulable(why)
        self._decided.set()
        return list(self.holding.values())


class BindingCycle(Struct, eq=False):
    queued: QueuedPod
    state: CycleState
    pod: Pod
    """As it is assumed on its node."""
    held: bool
    """Whether Permit made it wait."""
    started: float
    quorum: Quorum | None


class Binder:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._tasks: dict[BindingCycle, asyncio.Task[None]] = {}
        # Cycles that wait in Permit or PreBind take no slot, or a large gang would deadlock.
        self._slots_taken = 0
        # Many of those can go on at the same moment, and must then take turns.
        self._requests = asyncio.Semaphore(MAX_BINDS_UNDER_WAY)
        self._waiting: dict[str, asyncio.Task[None]] = {}
        self._stopping = False
        self._quorums: dict[str, Quorum] = {}
        """By the unit's name."""

    def __len__(self) -> int:
        return len(self._tasks)

    @property
    def has_free_slot(self) -> bool:
        return self._slots_taken < MAX_BINDS_UNDER_WAY

    def start(self, cycle: BindingCycle) -> None:
        if cycle.quorum is not None:
            cycle.quorum.holding[cycle.pod.uid] = cycle.pod
        self._slots_taken += 1
        self._tasks[cycle] = self._context.cluster.transactions.start_excluded(self._run(cycle))

    def quorum(self, unit: Unit, members: int) -> Quorum:
        """For this many members, which then each either `start` or are dropped."""
        self._quorums = {name: each for name, each in self._quorums.items() if not each.is_over}
        quorum = self._quorums.setdefault(unit.name, Quorum(unit))
        quorum.expected += members
        return quorum

    def drop_member(self, quorum: Quorum, pod: Pod, status: Status) -> None:
        for other in quorum.drop(pod, status):
            self.abandon(other)

    def can_abandon(self, pod: Pod) -> bool:
        return pod.metadata.uid in self._waiting

    def abandon(self, pod: Pod, error: str | None = None) -> None:
        """Stop waiting for the pod's permit or its volumes. With no `error`, the pod is gone."""
        if (task := self._waiting.pop(pod.metadata.uid, None)) is not None:
            task.cancel(error)

    async def stop(self) -> None:
        """Lets the binds that are under way finish, and fails the cycles that still wait."""
        self._stopping = True
        while self._waiting:
            self._waiting.popitem()[1].cancel()
        if self._tasks:
            await asyncio.wait(self._tasks.values())

    def cancel(self) -> None:
        for task in self._tasks.values():
            task.cancel()

    async def _run(self, cycle: BindingCycle) -> None:
        context, queued, pod = self._context, cycle.queued, cycle.pod
        framework, node_name = queued.framework, pod.spec.node_name
        try:
            try:
                status, rejected = await self._prepare(cycle)
                if status.code is Code.SUCCESS:
                    status = await self._bind(cycle)
            except Exception as error:
                status, rejected = as_status(error), NOBODY
            for observer in context.observers:
                observer.binding_ended(queued, node_name, status)
            if status.code is not Code.SUCCESS:
                context.inbox.put(self._undo, cycle, status, rejected)
                return
            note = f"Successfully assigned {pod.key} to {node_name}"
            framework.handle.record_event(pod, "Normal", "Scheduled", "Binding", note)
            if context.services.timing:
                context.metrics.attempt_ended(framework.name, "scheduled", cycle.started)
                context.metrics.bound(queued, context.services.clock.now())
            await framework.post_bind(cycle.state, pod, node_name)
        finally:
            del self._tasks[cycle]

    async def _prepare(self, cycle: BindingCycle) -> tuple[Status, Rejected]:
        """Permit's wait and PreBind, which can be cut short because no bind has been sent."""
        queued, state, pod, held, _, quorum = astuple(cycle)
        context, framework, uid = self._context, queued.framework, pod.metadata.uid
        self._free_slot()
        task = self._waiting[uid] = self._tasks[cycle]
        try:
            busy = None
            if context.services.features.nominates_while_binding:
                status, busy = await framework.pre_bind_pre_flight(state, pod, pod.spec.node_name)
                if status.code is not Code.SUCCESS:
                    return late_rejection(status)
                if busy or held:
                    # Autoscalers, and a successor of this scheduler, then leave the room alone.
                    context.statuses.sync(pod)
            # Any of these may have happened before this task had its first turn.
            if (held or quorum) and (
                self._stopping or queued.place is Place.GONE or (quorum and quorum.failure)
            ):
                self.abandon(pod)
                await asyncio.sleep(0)
            if held:
                since = context.services.clock.now()
                status = await context.services.waiting[uid]._outcome
                del context.services.waiting[uid]
                waited = context.services.clock.now() - since
                context.metrics.permit_waits[status.code.value].observe(waited)
                if status.code is not Code.SUCCESS:
                    return late_rejection(status)
                context.queue.done(queued)
            status = await framework.pre_bind(state, pod, pod.spec.node_name, busy)
            if quorum is not None and status.code is Code.SUCCESS:
                status = await quorum.wait(pod)
            return status, NOBODY
        except asyncio.CancelledError as cancelled:
            if uid in self._waiting and not self._stopping:
                raise
            task.uncancel()
            if cancelled.args:
                return Status.error(*cancelled.args), NOBODY
            why = (quorum and quorum.failure) or Status.unschedulable("removed")
            return _STOPPING if self._stopping else why, NOBODY
        finally:
            self._waiting.pop(uid, None)
            context.statuses.drop(pod)
            context.services.waiting.pop(uid, None)

    async def _bind(self, cycle: BindingCycle) -> Status:
        self._slots_taken += 1
        try:
            if (write := self._context.statuses.under_way(pod := cycle.pod)) is not None:
                await asyncio.wait([write])
            must_wait = self._requests.locked()
            await self._requests.acquire()
            try:
                if must_wait and self._stopping:
                    return _STOPPING
                return await cycle.queued.framework.bind(cycle.state, pod, pod.spec.node_name)
            finally:
                self._requests.release()
        finally:
            self._free_slot()

    def _free_slot(self) -> None:
        self._slots_taken -= 1
        if self._slots_taken == MAX_BINDS_UNDER_WAY - 1:
            self._context.inbox.wake()

    async def _undo(self, cycle: BindingCycle, status: Status, rejected: Rejected) -> None:
        queued, state, pod, _, started, quorum = astuple(cycle)
        context, keeps = self._context, ""
        if quorum is not None:
            self.drop_member(quorum, pod, status)
            # Its backoff must run out, or the room that the others give back would wake it at
            # once. If they are bound, its own room is kept for it.
            rejected, keeps = NOBODY, pod.spec.node_name if quorum.is_reached else ""
        await queued.framework.unreserve(state, pod, pod.spec.node_name)
        forgotten = context.cluster.forget(pod)
        if status is not _STOPPING:
            context.fail(queued, status, rejected, keeps, started)
        if forgotten is not None:
            context.room_freed(forgotten)
