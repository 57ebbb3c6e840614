"""Asks the scheduler's own plugins about a pod, in a transaction that is then undone."""

from collections.abc import AsyncIterator, Collection, Iterable
from contextlib import asynccontextmanager, suppress
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from kubesched.cluster import BoolArray, NodeInfo, Nodes
from kubesched.explain.results import Detail, Evaluation, NodeResult, Outcome, short_resource
from kubesched.explain.score_summary import scored_nodes, summarize
from kubesched.framework.cause import Cause
from kubesched.framework.cyclestate import CycleState
from kubesched.framework.filtering import Diagnosis, PreFilterResult, not_satisfied
from kubesched.framework.runtime import Framework
from kubesched.framework.status import Code, PluginError, Status
from kubesched.objects import Object, Pod, Taint
from kubesched.objects.node import is_lifecycle, is_transient
from kubesched.plugins.nodeselection import CORDON
from kubesched.scheduler.decide import Decision, pick_best, run_post_filter, score
from kubesched.scheduler.host import PluginHost
from kubesched.scheduler.unit_plan import decide_with_unit

_NO_POST_FILTER = Cause("the profile does not preempt", kind="no-preemption")

# A node that the pod does not want, or that is being removed, ranks far behind the others.
_UNWANTED = 6
# A node that PreFilter left out ranks behind any that it named.
_LEFT_OUT = 1000
# By plugin, since causes are made node by node, and distances are needed for all nodes at once.
_WEIGHTS = {
    "NodeAffinity": _UNWANTED,
    "TaintToleration": 0,
    "NodeUnschedulable": 1.5,
    # A full node lacks cpu and memory at once, which is one cause.
    "NodeResourcesFit": 1,
}
# A node that is kept for other pods is farther than one of the pod's own that fails two rules.
_TAINTED = 2.5
_WHOLE_REQUEST_SHORT = 0.45
_PER_CAUSE = 1e-6
# What these refuse does not change as pods come and go.
_LASTING = ("NodeAffinity", "NodeName", "VolumeBinding", "VolumeZone")
_NODE_CONDITION = "node.kubernetes.io/"
_PROMISED = "the node is promised to a nominated pod"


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


async def node_for(host: PluginHost, pod: Pod) -> str:
    """The node that the pod would get with no preemption, if any."""
    async with just_arrived(framework := host.framework_to_ask(pod), pod) as arrival:
        if framework.requeueing.gate(arrival) is not None:
            return ""
        return (await decide_with_unit(framework, arrival, preview=False)).node


async def evaluate(
    framework: Framework, pod: Pod, detail: Detail, passed_over: Collection[str] = ()
) -> Evaluation:
    """As if the pod had just arrived. Nodes `passed_over` are not taken as the nearest."""
    async with just_arrived(framework, pod) as arrival:
        if (gate := framework.requeueing.gate(arrival)) is not None:
            evaluation = Evaluation(arrival, "gated", message=gate.message)
            with suppress(PluginError):
                evaluation.nodes = (await _run_every_filter(framework, arrival)).results(detail)
            return evaluation
        decision = await decide_with_unit(framework, arrival)
        if decision.search is None or decision.status.code is Code.ERROR:
            outcome: Outcome = "unschedulable" if decision.status.rejected else "error"
            return Evaluation(arrival, outcome, message=decision.status.message)
        evaluation = Evaluation(arrival, "fits" if decision.node else "unschedulable")
        feasible = decision.search.feasible
        if not (feasible and detail is Detail.NEAREST):
            try:
                rejections = await _run_every_filter(framework, arrival, decision.search.diagnosis)
            except PluginError as error:
                rejections = _rejections_from_search(decision, error)
            evaluation.nodes = rejections.results(detail, passed_over)
            feasible = feasible.all.select(rejections.feasible)
        if decision.node:
            await _describe_scores(evaluation, decision, feasible, pod.spec.node_name)
        else:
            evaluation.reason_counts = decision.search.diagnosis.reason_counts()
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
    status, victims = decision.post_filter.status, decision.victims
    evaluation.message = decision.status.message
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
    summary = evaluation.summary = summarize(scores, best)
    if decision.scores is not None:
        evaluation.node = summary.winner.name
    if evaluation.node in evaluation.nodes:
        for node in scored_nodes(scores, range(summary.feasible)):
            evaluation.nodes[node.name].scores = summary.scores_of(node)


class _AllRejections:
    """Each plugin's rejections of one pod, which rank the nodes. Good until the cluster changes."""

    def __init__(self, asked: Decision, diagnosis: Diagnosis, pre_filter: PreFilterResult) -> None:
        self._framework, self._pod, self._state = asked.framework, asked.pod, asked.state
        self._nodes = diagnosis.nodes
        self._nominated = self._nodes.with_nominees(asked.pod)
        self.feasible = diagnosis.feasible
        self._left_out = np.zeros(len(self._nodes), np.bool_)
        for allowed in pre_filter.node_names.values():
            self._left_out |= ~self._nodes.named(allowed)
        points = asked.framework.profile.points
        order = dict.fromkeys(points["filter"] + points["preFilter"])
        rank = {plugin: at for at, plugin in enumerate(order)}
        self._verdicts = sorted(diagnosis.verdicts, key=lambda v: rank.get(v.plugin, len(rank)))

    def results(self, detail: Detail, passed_over: Collection[str] = ()) -> dict[str, NodeResult]:
        if detail is Detail.NEAREST:
            return self._nearest(passed_over)
        results = {position: NodeResult() for position in range(len(self._nodes))}
        self._add_rejections(results, ~self.feasible)
        if detail is Detail.CAUSES:
            self._add_causes({at: each for at, each in results.items() if each.rejections})
        return dict(zip(self._nodes.names, results.values(), strict=True))

    def _nearest(self, passed_over: Collection[str]) -> dict[str, NodeResult]:
        """Only the nearest rejected node, which takes no Python loop over the nodes.

        Nodes in `passed_over` come last. In their place, one that the pod tolerates is preferred.
        """
        if self.feasible.all():
            return {}
        distances = self._distances + ~self._usable * (self._distances.max() + 1)
        distances[self.feasible] = np.inf
        others = ~(self.feasible | self._nodes.named(passed_over))
        if others.any() and not others[distances.argmin()]:
            tolerated = others & self._nodes.tolerated_by(self._pod)
            distances[~(tolerated if tolerated.any() else others)] = np.inf
        position, result = int(distances.argmin()), NodeResult()
        self._add_rejections({position: result}, self._nodes.rows == position)
        self._add_causes({position: result})
        return {self._nodes[position].name: result}

    def _add_rejections(self, results: dict[int, NodeResult], wanted: BoolArray) -> None:
        for plugin, status, positions in self._verdicts:
            for position in positions[wanted[positions]].tolist():
                reasons = results[position].rejections.setdefault(plugin, [])
                reasons += [reason for reason in status.reasons if reason not in reasons]

    def _add_causes(self, results: dict[int, NodeResult]) -> None:
        positions, views = self._nominated or (self._nodes.rows[:0], ())
        with_nominees = dict(zip(positions.tolist(), views, strict=True))
        given = {
            (plugin, reason): status.cause
            for plugin, status, _ in self._verdicts
            for reason in status.reasons
        }

        def from_reason(plugin: str, reason: str) -> Cause:
            """For a plugin with no `explain_node`: the reason, with the data of its cause."""
            cause = given.get((plugin, reason)) or Cause("")
            return cause.with_summary(f"{plugin}: {reason}").by(plugin)

        for position, result in results.items():
            real = self._nodes[position]
            node = with_nominees.get(position, real)
            result.causes = {
                plugin: self._ask(plugin, node)
                or (self._ask(plugin, real) if node is not real else [])
                or [from_reason(plugin, reason) for reason in reasons or ["no reason given"]]
                for plugin, reasons in result.rejections.items()
            }
            _drop_repeats(result.causes)
            if node is not real and not all(self._ask(plugin, real) for plugin in result.causes):
                names = sorted(each.key for each in node.added_pods)
                held = Cause(_PROMISED, "{pods}", kind="nomination", pods=names)
                next(reversed(result.causes.values())).append(held)
            result.left_out = bool(self._left_out[position])
            result.usable = bool(self._usable[position])
            result.distance = float(self._distances[position]) + _PER_CAUSE * len(result.summaries)
            shortfalls = self._shortfalls.items()
            result.shortfall = {name: int(by[position]) for name, by in shortfalls if by[position]}

    def _ask(self, plugin: str, node: NodeInfo) -> list[Cause]:
        if (hook := self._framework.explainers.get(plugin)) is None:
            return []

        def read() -> list[Cause]:
            # A generator or a faulty template fails only when read, so both are read in the guard.
            causes = hook.function(self._state, self._pod, node)
            listed = [causes] if isinstance(causes, Cause) else causes or ()
            own = [each.by(plugin) for each in listed]
            if hook.built_in and len({each.summary for each in own}) == len(own):
                return own
            return list({each: each.heading for each in own})

        causes = hook.call(function=read)
        return causes if isinstance(causes, list) else []

    @cached_property
    def _shortfalls(self) -> dict[str, NDArray[np.int64]]:
        causes = filter(None, (each.status.cause for each in self._verdicts))
        lacking = set(map(short_resource, causes))
        needs = {name: amount for name, amount in self._pod.requests.items() if name in lacking}
        shortfalls = self._nodes.shortfalls(needs)
        if (nominated := self._nominated) is not None:
            for resource, short in nominated[1].shortfalls(needs).items():
                shortfalls.setdefault(resource, np.zeros(len(self._nodes), np.int64))
                shortfalls[resource][nominated[0]] = short
        return shortfalls

    @cached_property
    def _distances(self) -> NDArray[np.float64]:
        """About one for each rule that a node fails, and a little for its shortfalls."""
        failed: dict[tuple[str, str], BoolArray] = {}
        for plugin, status, positions in self._verdicts:
            for reason in ("",) if plugin in _WEIGHTS else status.reasons or ("",):
                mask = failed.setdefault((plugin, reason), np.zeros(len(self._nodes), np.bool_))
                mask[positions] = True
        distances = self._left_out.astype(np.float64) * _LEFT_OUT
        for (plugin, _), mask in failed.items():
            distances += mask * _WEIGHTS.get(plugin, 1)
        if (tainted := failed.get(("TaintToleration", ""))) is not None:
            distances += tainted * self._nodes.taints.map(self._weigh_taints)
        for resource, short in self._shortfalls.items():
            share = short / self._pod.requests[resource]
            distances += share * _WHOLE_REQUEST_SHORT / len(self._shortfalls)
            distances += (self._nodes.allocatable(resource) == 0) * _UNWANTED
        return distances

    @cached_property
    def _usable(self) -> BoolArray:
        usable = ~self._left_out
        for plugin, status, positions in self._verdicts:
            if plugin == "TaintToleration":
                usable[positions] &= self._nodes.taints.map(self._may_be_lifted)[positions] > 0
            elif status.cause and (resource := short_resource(status.cause)) in self._pod.requests:
                usable &= self._nodes.allocatable(resource) >= self._pod.requests[resource]
            # A claim that is missing or unbound is refused on every node, and says nothing of one.
            elif plugin in _LASTING and (plugin == "NodeAffinity" or len(positions) < len(usable)):
                usable[positions] = False
        return usable

    def _may_be_lifted(self, taints: tuple[Taint, ...] | None) -> bool:
        untolerated = self._pod.untolerated(taints or ())
        return all(is_transient(e) and e.key.startswith(_NODE_CONDITION) for e in untolerated)

    def _weigh_taints(self, taints: tuple[Taint, ...] | None) -> float:
        untolerated = (each for each in self._pod.untolerated(taints or ()) if each != CORDON)
        return sum(_UNWANTED if is_lifecycle(each) else _TAINTED for each in untolerated)


async def _run_every_filter(
    framework: Framework, pod: Pod, decided: Diagnosis | None = None
) -> _AllRejections:
    """The scheduler itself stops at a node's first rejection. Raises `PluginError`.

    What the pod's unit rules out is taken from what was `decided`.
    """
    state, nodes = CycleState(), framework.services.cluster.nodes
    pre_filter = await framework.filtering.pre_filter(state, pod, nodes, exhaustive=True)
    diagnosis = Diagnosis(nodes)
    for status in pre_filter.rejections:
        diagnosis.reject(status.plugin, [(status, nodes.rows)])
    for plugin, status, positions in decided.verdicts if decided and framework.units else ():
        if framework.units and plugin == framework.units.plugin:
            diagnosis.reject(plugin, [(status, positions)])
    for plugin, allowed in pre_filter.node_names.items():
        diagnosis.reject(plugin, [(not_satisfied([plugin]), ~nodes.named(allowed))])
    await framework.filtering.filter(state, pod, nodes, exhaustive=True, so_far=diagnosis)
    for extender in framework.services.extenders:
        await extender.filter(pod, diagnosis)
    return _AllRejections(Decision(framework, pod, state), diagnosis, pre_filter)


def _rejections_from_search(decision: Decision, error: PluginError) -> _AllRejections:
    """For when a plugin fails only where the scheduler would not have asked it."""
    search = decision.search
    assert search is not None
    nodes = search.diagnosis.nodes
    diagnosis = Diagnosis(nodes)
    diagnosis.absorb(search.diagnosis, nodes.rows)
    untried = diagnosis.feasible & ~nodes.named(search.feasible.names)
    diagnosis.reject(error.status.plugin, [(Status.unresolvable(error.status.message), untried)])
    return _AllRejections(decision, diagnosis, search.pre_filter)


def _drop_repeats(causes: dict[str, list[Cause]]) -> None:
    """Of the causes on one node that have the same origin, keeps the first."""
    first: dict[object, Cause] = {}
    for some in causes.values():
        some[:] = [each for each in some if first.setdefault(_origin(each), each) is each]


def _origin(cause: Cause) -> object:
    # The node controller mirrors a cordon as a taint.
    taint = cause.values.get("taint")
    if cause.kind == "cordon" or (isinstance(taint, Taint) and taint == CORDON):
        return CORDON
    # Replicas that avoid each other are refused by their own term and by the other's.
    if cause.kind == "pod-anti-affinity" and "selector" in cause.values:
        return tuple(str(cause.values.get(name)) for name in ("selector", "key", "pod"))
    return id(cause)
