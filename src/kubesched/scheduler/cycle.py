"""The scheduling cycle: from a popped pod to a reserved node, or to a failure."""

from time import perf_counter

from kubesched.framework import log
from kubesched.framework.cyclestate import Attempt, CycleState
from kubesched.framework.extender import EXTENDER
from kubesched.framework.hints import ClusterEvent
from kubesched.framework.status import PROCEEDING, Code, Status
from kubesched.queue import NOBODY, Place, QueuedPod, Rejected
from kubesched.scheduler import algorithm
from kubesched.scheduler.binding import Binder, as_status, late_rejection
from kubesched.scheduler.context import ASSIGNED_POD_ADD, Context
from kubesched.scheduler.observer import Decision
from kubesched.scheduler.sampling import Sampler

_TIME_PLUGINS_EVERY = 10


class SchedulingCycle:
    def __init__(self, context: Context, binder: Binder) -> None:
        self._context = context
        self._binder = binder
        self._sampler = Sampler()
        self._count = 0

    async def run(self, queued: QueuedPod) -> None:
        context, pod = self._context, queued.pod
        if pod.terminating:
            note = f"skip schedule deleting pod: {pod.key}"
            queued.framework.handle.record_event(
                pod, "Warning", "FailedScheduling", "Scheduling", note
            )
            context.queue.remove(pod, "Terminating")
            context.nomination_lost(context.cluster.nominate(pod, ""))
            return
        started = perf_counter()
        timed = context.services.timing and self._count % _TIME_PLUGINS_EVERY == 0
        state = CycleState(Attempt(counted=True, timed=timed))
        self._count += 1
        decision = Decision(queued)
        try:
            rejected, nominated_node = await self._choose(state, decision)
        except Exception as error:
            decision.status, rejected, nominated_node = as_status(error), NOBODY, ""
        if context.services.timing:
            context.metrics.algorithm_durations.observe(perf_counter() - started)
        if decision.node:
            rejected = await self._reserve(state, decision, started)
        for observer in context.observers:
            observer.decided(decision)
        if decision.status.code not in PROCEEDING:
            context.fail(queued, decision.status, rejected, nominated_node, started)

    async def _choose(self, state: CycleState, decision: Decision) -> tuple[Rejected, str | None]:
        """Fills in the decision. On failure, returns the rejectors and the new nomination."""
        pod, framework = decision.queued.pod, decision.queued.framework
        if not self._context.cluster.nodes:
            decision.status = Status.unresolvable(algorithm.NO_NODES)
            return NOBODY, ""
        search = await algorithm.find_feasible(framework, state, pod, self._sampler)
        decision.diagnosis, feasible = search.diagnosis, search.feasible
        decision.feasible_count = len(feasible)
        if not feasible:
            outcome = await framework.post_filter(state, pod, search.diagnosis)
            decision.status = Status.unschedulable(search.message(outcome))
            decision.nominated_node = outcome.nominated_node or ""
            decision.victims = outcome.victims
            rejected = search.rejected(state)
            if not framework.can_preview:
                rejected = rejected._replace(must_try=True)
            extenders = framework.services.extenders
            if outcome.nominated_node is None and any(
                each.is_interested(pod) for each in extenders
            ):
                # One may have vetoed preemption, and any change may change its mind.
                rejected = rejected._replace(wakers=rejected.wakers | {EXTENDER})
            return rejected, outcome.nominated_node
        if len(feasible) > 1:
            decision.scores = await algorithm.score(framework, state, pod, feasible)
            decision.winner = algorithm.pick(decision.scores, self._context.services.random)
        decision.node = feasible[decision.winner].name
        return NOBODY, ""

    async def _reserve(self, state: CycleState, decision: Decision, started: float) -> Rejected:
        context, queued, node_name = self._context, decision.queued, decision.node
        framework = queued.framework
        if queued.flushed is not None:
            context.metrics.flush_rescues.inc()
            log.warning(
                "Pod fits after only the periodic flush woke it: a hint missed an event",
                pod=queued.pod.key,
                rejectedBy=sorted(queued.flushed.wakers),
            )
        nominee = context.cluster.nominee(queued.pod)
        assumed = context.cluster.assume(queued.pod, node_name)
        context.statuses.drop(assumed)
        status = await framework.reserve(state, assumed, node_name)
        if status.code is Code.SUCCESS:
            status = await framework.permit(state, assumed, node_name)
        if status.code not in PROCEEDING:
            await framework.unreserve(state, assumed, node_name)
            context.cluster.forget(assumed)
            context.drop_undone_assumptions()
            context.nomination_lost(nominee)
            decision.status, rejected = late_rejection(status)
            return rejected
        decision.status = status
        if nominee is not None and nominee.spec.node_name != node_name:
            context.nomination_lost(nominee)
        if status.code is Code.WAIT:
            # It may be waiting for the very pods that were waiting for it to have a node.
            context.announce(ClusterEvent(ASSIGNED_POD_ADD, None, assumed))
        else:
            context.queue.done(queued)
        self._binder.start(queued, state, assumed, queued.place is Place.IN_FLIGHT, started)
        return NOBODY
