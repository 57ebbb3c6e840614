"""Asks the scheduler's own plugins about a pod, in a transaction that is then undone."""

from collections.abc import AsyncIterator, Collection, Iterable
from contextlib import asynccontextmanager, suppress
from typing import Self

from kubesched.cluster import Nodes
from kubesched.explain.all_rejections import rejections_from_search, run_every_filter
from kubesched.explain.results import Detail, Evaluation, Outcome
from kubesched.explain.score_summary import summarize
from kubesched.framework.cause import Cause
from kubesched.framework.runtime import Framework
from kubesched.framework.status import Code, PluginError
from kubesched.objects import Object, Pod
from kubesched.scheduler.decide import Decision, pick_best, run_post_filter, score
from kubesched.scheduler.host import PluginHost
from kubesched.scheduler.unit_plan import decide_with_unit

_NO_POST_FILTER = Cause("the profile does not preempt", kind="no-preemption")


class Evaluator(PluginHost):
    """Plugins with no queue and no server. Each pod is evaluated on its own."""

    @asynccontextmanager
    async def running(self, objects: Iterable[Object]) -> AsyncIterator[Self]:
        """Starts the plugins on these objects, and stops them at the end."""
        try:
            await self.start()
            await self.start_background()
            self.load(objects)
            await self.drain()
            yield self
        finally:
            await self.stop()

    def load(self, objects: Iterable[Object]) -> None:
        """Each replaces any version that is there. Kinds that no plugin reads are skipped."""
        kinds = set(self.kinds)
        for obj in objects:
            if type(obj) in kinds:
                self.cluster.apply(obj)

    async def evaluate(self, pod: Pod, detail: Detail = Detail.REASONS) -> Evaluation:
        return await evaluate(self.framework_to_ask(pod), pod, detail)

    async def fits(self, pod: Pod) -> str | None:
        return await node_for(self.framework_to_ask(pod), pod)


async def node_for(framework: Framework, pod: Pod) -> str | None:
    """The node that the pod would get with no preemption."""
    async with just_arrived(framework, pod) as arrival:
        if framework.requeueing.gate(arrival) is not None:
            return None
        return (await decide_with_unit(framework, arrival, preview=False)).node or None


async def evaluate(
    framework: Framework,
    pod: Pod,
    detail: Detail = Detail.REASONS,
    passed_over: Collection[str] = (),
) -> Evaluation:
    """As if the pod had just arrived. Nodes `passed_over` are not taken as the nearest."""
    async with just_arrived(framework, pod) as arrival:
        if (gate := framework.requeueing.gate(arrival)) is not None:
            evaluation = Evaluation(arrival, "gated", message=gate.message)
            with suppress(PluginError):
                evaluation.nodes = (await run_every_filter(framework, arrival)).results(detail)
            return evaluation
        decision = await decide_with_unit(framework, arrival)
        if decision.search is None or decision.status.code is Code.ERROR:
            outcome: Outcome = "unschedulable" if decision.status.rejected else "error"
            return Evaluation(arrival, outcome, message=decision.status.message)
        evaluation = Evaluation(arrival, "fits" if decision.node else "unschedulable")
        feasible = decision.search.feasible
        if not (feasible and detail is Detail.NEAREST):
            try:
                rejections = await run_every_filter(framework, arrival, decision.search.diagnosis)
            except PluginError as error:
                rejections = rejections_from_search(decision, error)
            evaluation.nodes = rejections.results(detail, passed_over)
            feasible = feasible.all.select(rejections.feasible)
        if decision.node:
            await _describe_scores(evaluation, decision, feasible, pod.spec.node_name)
        else:
            await _describe_failure(evaluation, decision)
        return evaluation


@asynccontextmanager
async def just_arrived(framework: Framework, pod: Pod) -> AsyncIterator[Pod]:
    """A transaction in which the pod has no node, in place of any version that is there."""
    arrival = pod.unbound() if pod.spec.node_name or pod.finished else pod
    cluster = framework.services.cluster
    async with cluster.transaction():
        cluster.forget(arrival)
        cluster.apply(arrival)
        yield arrival


async def _describe_failure(evaluation: Evaluation, decision: Decision) -> None:
    if decision.post_filter is None:
        await run_post_filter(decision)
    assert decision.post_filter is not None
    assert decision.search is not None
    status, victims = decision.post_filter.status, decision.victims
    evaluation.message = decision.status.message
    evaluation.reason_counts = decision.search.diagnosis.reason_counts()
    if victims or (status.code is Code.SUCCESS and decision.nominated_node):
        evaluation.outcome = "preempts"
        evaluation.node = decision.nominated_node or victims[0].spec.node_name
        evaluation.victim_pods = sorted(victims, key=lambda victim: victim.key)
    else:
        evaluation.no_preemption = Cause(status.message) if status.message else _NO_POST_FILTER
        # An outside plugin's template may be faulty. Its message then stands in.
        with suppress(Exception):
            if status.cause and status.cause.summary:
                evaluation.no_preemption = status.cause


async def _describe_scores(
    evaluation: Evaluation, decision: Decision, feasible: Nodes, current_node: str
) -> None:
    """`feasible` has every node that fits. The pod's `current_node` wins a tie."""
    evaluation.node, scores = decision.node, decision.scores
    if scores is None and feasible:
        # Deciding scores no lone or nominated node, so it would not meet an error here.
        with suppress(PluginError):
            scores = await score(decision, feasible)
    if scores is None:
        return
    tied = scores.best[scores.nodes.named([current_node])[scores.best]]
    best = int(tied[0]) if len(tied) else pick_best(decision, scores)
    evaluation.summary = summarize(scores, best)
    if decision.scores is not None:
        evaluation.node = scores.nodes[best].name
    if evaluation.node in evaluation.nodes:
        by_plugin = {name: each.tolist() for name, each in scores.by_plugin.items()}
        for position, name in enumerate(scores.nodes.names):
            row = {plugin: each[position] for plugin, each in by_plugin.items()}
            evaluation.nodes[name].scores = row
