"""The scheduling cycle: decide, then commit the decision as a reservation or as a failure."""

import math
from contextlib import suppress
from time import perf_counter

from kubesched.framework import log
from kubesched.framework.cyclestate import Attempt
from kubesched.framework.extenders import EXTENDER
from kubesched.framework.hints import ClusterEvent
from kubesched.framework.plugin_api import deleting_for
from kubesched.framework.preemption.evictions import Evictions
from kubesched.framework.status import PROCEEDING, Code, PluginError, PostFilterResult, Status
from kubesched.objects import Pod
from kubesched.queue import NOBODY, Place, QueuedPod, Rejected
from kubesched.scheduler.binding import Binder, BindingCycle, Quorum, late_rejection
from kubesched.scheduler.context import ASSIGNED_POD_ADD, Context
from kubesched.scheduler.decide import Decision, as_status, decide, run_post_filter
from kubesched.scheduler.twins import TwinFailures
from kubesched.scheduler.unit_plan import UnitPlanner, plan_unit

_TIME_PLUGINS_EVERY = 10


class SchedulingCycle:
    def __init__(self, context: Context, binder: Binder) -> None:
        self._context = context
        self._binder = binder
        self._next_node = 0
        """A search starts where the last one stopped, so that every node gets its turn."""
        self._twins = TwinFailures(context.cluster)
        self._count = 0

    async def run(self, queued: QueuedPod) -> None:
        context, framework, pod = self._context, queued.framework, queued.pod
        if pod.terminating:
            note = f"skip schedule deleting pod: {pod.key}"
            framework.handle.record_event(pod, "Warning", "FailedScheduling", "Scheduling", note)
            context.queue.remove(pod, "Terminating")
            context.nomination_lost(context.cluster.nominate(pod, ""))
            return
        started = perf_counter()
        if framework.units is not None:
            trial = Attempt(redraws=queued.redraws)
            if planner := await plan_unit(framework, pod, trial, is_queued=context.queue.get):
                await (self._commit_unit if planner.binds else self._fail_unit)(queued, planner)
                return
        if (decision := self._twins.repeat(queued)) is not None:
            await self._commit(queued, decision, started)
            return
        # Committing runs PostFilter itself, so a preview would be the same work twice.
        attempt = self._new_attempt(queued)
        decision = await decide(framework, pod, attempt, sample_from=self._next_node, preview=False)
        await self._commit(queued, decision, started)
        if not decision.node:
            self._twins.remember(queued, decision)

    async def complete_units(self) -> None:
        """A leader that died while it bound a unit left room for the rest, so they go first."""
        seen = set()
        for queued in self._context.queue:
            with suppress(PluginError):
                unit = queued.framework.units and queued.framework.units.of(queued.pod)
                is_due = queued.place is Place.ACTIVE and unit and unit.name not in seen
                if unit and is_due and unit.placed and unit.missing:
                    seen.add(unit.name)
                    self._context.queue.take(queued, "Pop")
                    await self.run(queued)

    def _new_attempt(self, queued: QueuedPod) -> Attempt:
        timing = self._context.services.timing
        timed = timing and self._count % _TIME_PLUGINS_EVERY == 0
        self._count += 1
        return Attempt(counted=timing, timed=timed, redraws=queued.redraws)

    def _take(self, member: Pod) -> QueuedPod:
        queued = self._context.queue.get(member)
        assert queued is not None
        if queued.place is not Place.IN_FLIGHT:
            self._context.queue.take(queued, "UnitPop")
        return queued

    async def _commit_unit(self, first: QueuedPod, planner: UnitPlanner) -> None:
        """Repeats the trial for real, with nothing applied in between. Should a plugin now answer
        otherwise, the quorum keeps a part of the unit from being bound."""
        context, placement = self._context, planner.placement
        quorum = self._binder.quorum(planner.unit, len(placement.nodes))
        lost = [context.cluster.nominate(pod, "") for pod in planner.pods]
        for pod in placement.nodes:
            if quorum.failure is not None and pod is not first.pod:
                continue
            context.cluster.nominate(pod, planner.nominations[pod])
            queued, started = self._take(pod), perf_counter()
            attempt = planner.attempt_in(placement.domain, self._new_attempt(queued))
            decision = await decide(queued.framework, pod, attempt, preview=False)
            await self._commit(queued, decision, started, quorum)
        for nominee in lost:
            context.nomination_lost(nominee)
        # The members that the unit can do without go on alone.
        for pod in planner.pods:
            if pod not in placement.nodes:
                context.queue.activate(pod)
        if first.pod not in placement.nodes:
            context.queue.put_back(first)

    async def _fail_unit(self, first: QueuedPod, planner: UnitPlanner) -> None:
        """If evicting makes all of it fit, its members are nominated, and the evictions start."""
        context, framework, placement = self._context, first.framework, planner.placement
        nodes = placement.nodes if planner.waits else {}
        for pod in () if planner.is_evicting else planner.pods:
            context.nomination_lost(context.cluster.nominate(pod, nodes.get(pod, "")))
        for pod, victims in placement.victims.items():
            with deleting_for(pod, victims):
                context.cluster.shared(Evictions).start(framework.handle, pod, nodes[pod], victims)
        evicted = sum(map(len, placement.victims.values()))
        for pod in planner.need_post_filter:
            alone = await decide(framework, pod, preview=False)
            if alone.fits_nowhere:
                await run_post_filter(alone, framework.non_preemptors)
                evicted += len(alone.victims)
        context.metrics.post_filter_ended(framework, evicted)
        for pod in planner.pods:
            queued, started = self._take(pod), perf_counter()
            decision = planner.failure(pod, placement.victims.get(pod, ()))
            for observer in context.observers:
                observer.decided(queued, decision)
            context.fail(queued, decision.status, decision.rejected, None, started)

    async def _commit(
        self, queued: QueuedPod, decision: Decision, started: float, quorum: Quorum | None = None
    ) -> None:
        context, search, rejected = self._context, decision.search, NOBODY
        decision.state._attempt.release_measurements()
        if search is not None and search.examined:
            self._next_node = (self._next_node + search.examined) % len(search.diagnosis.nodes)
        if decision.fits_nowhere and quorum is not None:
            decision._conclude(PostFilterResult(Status.unschedulable()))
        elif decision.fits_nowhere:
            rejected = await self._post_filter(decision)
        if context.services.timing:
            context.metrics.algorithm_durations.observe(perf_counter() - started)
        # Should this come to nothing, the next attempt must be free to choose otherwise.
        if decision.node or decision.victims or context.services.extenders:
            queued.redraws += 1
        if decision.node:
            rejected = await self._reserve(queued, decision, started, quorum)
        for observer in context.observers:
            observer.decided(queued, decision)
        if decision.status.code not in PROCEEDING:
            outcome = decision.post_filter
            nominated_node = "" if outcome is None else outcome.nominated_node
            if quorum is not None:
                self._binder.drop_member(quorum, queued.pod, decision.status)
                rejected = NOBODY
            context.fail(queued, decision.status, rejected, nominated_node, started)

    async def _post_filter(self, decision: Decision) -> Rejected:
        framework, pod = decision.framework, decision.pod
        try:
            if decision.post_filter is None:
                await run_post_filter(decision)
        except Exception as error:
            decision.status = as_status(error)
            return NOBODY
        outcome = decision.post_filter
        rejected = decision.concluded = decision.rejected
        assert outcome is not None
        if outcome.status.code is Code.ERROR:
            log.info("PostFilter failed", v=1, pod=pod.key, err=outcome.status.message)
        self._context.metrics.post_filter_ended(framework, len(outcome.victims))
        if not framework.can_preview:
            rejected = rejected._replace(must_try=True)
        extenders = framework.services.extenders
        if outcome.nominated_node is None and any(each.is_interested(pod) for each in extenders):
            # An extender may have vetoed preemption. We cannot know what it reads, so any event
            # wakes the pod.
            rejected = rejected._replace(wakers=rejected.wakers | {EXTENDER})
        return rejected

    async def _reserve(
        self, queued: QueuedPod, decision: Decision, started: float, quorum: Quorum | None
    ) -> Rejected:
        context, framework = self._context, queued.framework
        state, node_name = decision.state, decision.node
        if queued.flushed is not None and quorum is None:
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
            longest = math.inf if quorum is None else quorum.timeout
            status = await framework.permit(state, assumed, node_name, longest)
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
        held = queued.place is Place.IN_FLIGHT
        self._binder.start(BindingCycle(queued, state, assumed, held, started, quorum))
        return NOBODY
