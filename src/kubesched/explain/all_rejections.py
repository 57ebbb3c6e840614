"""Runs every filter on every node, and ranks the nodes by how near they are to fitting.

The scheduler itself stops at a node's first rejection.
"""

from collections.abc import Collection, Iterable
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from kubesched.cluster import BoolArray, NodeInfo
from kubesched.explain.results import Detail, NodeResult, short_resource
from kubesched.framework.cause import Cause
from kubesched.framework.cyclestate import CycleState
from kubesched.framework.diagnosis import Diagnosis
from kubesched.framework.filtering import not_satisfied
from kubesched.framework.runtime import Framework
from kubesched.framework.status import PluginError, Status
from kubesched.objects import Pod, Taint
from kubesched.objects.node import is_lifecycle, is_transient
from kubesched.plugins.taints import CORDON
from kubesched.scheduler.decide import Decision
from kubesched.scheduler.search import filter_by_extenders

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


class AllRejections:
    """Each plugin's rejections of one pod. Valid until the cluster changes."""

    def __init__(
        self,
        framework: Framework,
        pod: Pod,
        state: CycleState,
        diagnosis: Diagnosis,
        node_names: Iterable[Collection[str]],
    ) -> None:
        """`node_names` has the only nodes that each PreFilter allows, if it named any."""
        self._framework, self._pod, self._state = framework, pod, state
        self._nodes = diagnosis.nodes
        self._nominated = self._nodes.with_nominees(pod)
        self.feasible = diagnosis.feasible
        self._left_out = np.zeros(len(self._nodes), np.bool_)
        for allowed in node_names:
            self._left_out |= ~self._nodes.named(allowed)
        points = framework.profile.points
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
            return list({each: each.heading for each in (cause.by(plugin) for cause in listed)})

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


async def run_every_filter(
    framework: Framework, pod: Pod, decided: Diagnosis | None = None
) -> AllRejections:
    """Raises `PluginError`. What the pod's unit rules out is taken from what was `decided`."""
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
    await filter_by_extenders(framework, pod, diagnosis)
    return AllRejections(framework, pod, state, diagnosis, pre_filter.node_names.values())


def rejections_from_search(decision: Decision, error: PluginError) -> AllRejections:
    """For when a plugin fails only where the scheduler would not have asked it."""
    search = decision.search
    assert search is not None
    nodes = search.diagnosis.nodes
    diagnosis = Diagnosis(nodes)
    diagnosis.absorb(search.diagnosis, nodes.rows)
    untried = diagnosis.feasible & ~nodes.named(search.feasible.names)
    diagnosis.reject(error.status.plugin, [(Status.unresolvable(error.status.message), untried)])
    node_names = search.pre_filter.node_names.values()
    return AllRejections(decision.framework, decision.pod, decision.state, diagnosis, node_names)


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
    return cause.plugin, cause
