"""The scheduling cycle: decide, then commit the decision as a reservation or as a failure."""

from time import perf_counter

from kubesched.framework import log
from kubesched.framework.cyclestate import Attempt
from kubesched.framework.extender import EXTENDER
from kubesched.framework.hints import ClusterEvent
from kubesched.framework.preemption.preemptor import Preemptor
from kubesched.framework.status import PROCEEDING, Code
from kubesched.queue import NOBODY, Place, QueuedPod, Rejected
from kubesched.scheduler.binding import Binder, late_rejection
from kubesched.scheduler.context import ASSIGNED_POD_ADD, Context
from kubesched.scheduler.decide import Decision, as_status, decide, run_post_filter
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
        started, timing = perf_counter(), context.services.timing
        timed = timing and self._count % _TIME_PLUGINS_EVERY == 0
        attempt = Attempt(counted=timing, timed=timed, redraws=queued.redraws)
        self._count += 1
        # Committing runs PostFilter itself, so a preview would be the same work twice.
        decision = await decide(
            queued.framework, pod, attempt, sampler=self._sampler, preview=False
        )
        await self._commit(queued, decision, started)

    async def _commit(self, queued: QueuedPod, decision: Decision, started: float) -> None:
        context, search, rejected = self._context, decision.search, NOBODY
        decision.state._attempt.release_measurements()
        if search is not None and search.examined:
            self._sampler = self._sampler.advanced(search.examined, len(search.diagnosis.nodes))
        if decision.fits_nowhere:
            rejected = await self._post_filter(decision)
        if context.services.timing:
            context.metrics.algorithm_durations.observe(perf_counter() - started)
        # Should this come to nothing, the next attempt must be free to choose otherwise.
        if decision.node or decision.victims or context.services.extenders:
            queued.redraws += 1
        if decision.node:
            rejected = await self._reserve(queued, decision, started)
        for observer in context.observers:
            observer.decided(queued, decision)
        if decision.status.code not in PROCEEDING:
            outcome = decision.post_filter
            nominated_node = "" if outcome is None else outcome.nominated_node
            context.fail(queued, decision.status, rejected, nominated_node, started)

    async def _post_filter(self, decision: Decision) -> Rejected:
        framework, pod, metrics = decision.framework, decision.pod, self._context.metrics
        try:
            await run_post_filter(decision)
        except Exception as error:
            decision.status = as_status(error)
            return NOBODY
        outcome, rejected = decision.post_filter, decision.rejected
        assert outcome is not None
        if outcome.status.code is Code.ERROR:
            log.info("PostFilter failed", v=1, pod=pod.key, err=outcome.status.message)
        plugins = (hook.plugin for hook in framework.post_filters)
        if outcome.victims or any(isinstance(plugin, Preemptor) for plugin in plugins):
            metrics.preemption_attempts.inc()
        if outcome.victims:
            metrics.preemption_victims.observe(len(outcome.victims))
        if not framework.can_preview:
            rejected = rejected._replace(must_try=True)
        extenders = framework.services.extenders
        if outcome.nominated_node is None and any(each.is_interested(pod) for each in extenders):
            # An extender may have vetoed preemption. We cannot know what it reads, so any event
            # wakes the pod.
            rejected = rejected._replace(wakers=rejected.wakers | {EXTENDER})
        return rejected

    async def _reserve(self, queued: QueuedPod, decision: Decision, started: float) -> Rejected:
        context, framework = self._context, queued.framework
        state, node_name = decision.state, decision.node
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
            # Pods that it waits for at Permit may have been rejected because it had no node.
            context.announce(ClusterEvent(ASSIGNED_POD_ADD, None, assumed))
        else:
            context.queue.done(queued)
        self._binder.start(queued, state, assumed, queued.place is Place.IN_FLIGHT, started)
        return NOBODY
