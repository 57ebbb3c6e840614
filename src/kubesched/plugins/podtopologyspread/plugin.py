"""PodTopologySpread's arguments, extension points and hints."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kubesched import (
    HOSTNAME_LABEL,
    MAX_SCORE,
    ZONE_LABEL,
    Action,
    BoolArray,
    Cause,
    ClusterView,
    CycleState,
    Hint,
    IntArray,
    Node,
    NodeInfo,
    Nodes,
    Plugin,
    PluginArgs,
    Pod,
    Rejection,
    StateKey,
    Status,
    TopologySpreadConstraint,
    is_qualified_name,
)
from kubesched.plugins.domains import labelled_unless_all, sum_by_code
from kubesched.plugins.podtopologyspread.constraints import Constraint, Constraints, Spread
from kubesched.plugins.rejections import first_on_each_node

HARD = "DoNotSchedule"
SOFT = "ScheduleAnyway"

_SYSTEM_DEFAULTS = (
    TopologySpreadConstraint(3, HOSTNAME_LABEL, SOFT),
    TopologySpreadConstraint(5, ZONE_LABEL, SOFT),
)
_SKEWED = Status.unschedulable("node(s) didn't match pod topology spread constraints")
_UNLABELLED = Status.unresolvable(f"{_SKEWED.message} (missing required label)")
_COMES_OR_GOES = Action.ADD | Action.DELETE
_NODE_ACTIONS = _COMES_OR_GOES | Action.UPDATE_NODE_LABEL | Action.UPDATE_NODE_TAINT
_PEER_ACTIONS = _COMES_OR_GOES | Action.UPDATE_POD_LABEL | Action.UPDATE_POD_TERMINATING


class SpreadArgs(PluginArgs, frozen=True):
    default_constraints: tuple[TopologySpreadConstraint, ...] = ()
    defaulting_type: str = "System"

    @property
    def system_defaulted(self) -> bool:
        return self.defaulting_type in ("", "System")

    def faults(self) -> Iterator[str]:
        if not self.system_defaulted and self.defaulting_type != "List":
            yield f"defaultingType: {self.defaulting_type!r} is not one of System, List"
        elif self.system_defaulted and self.default_constraints:
            yield "defaultingType: must be List when there are defaultConstraints"
        seen = set()
        for index, each in enumerate(self.default_constraints):
            path = f"defaultConstraints[{index}]"
            key, when = each.topology_key, each.when_unsatisfiable
            if not 0 < each.max_skew < 2**31:
                yield f"{path}.maxSkew: must be from 1 to {2**31 - 1}, not {each.max_skew}"
            if not is_qualified_name(key):
                yield f"{path}.topologyKey: {key!r} is not a label key such as {ZONE_LABEL}"
            if when not in (HARD, SOFT):
                yield f"{path}.whenUnsatisfiable: {when!r} is not one of {HARD}, {SOFT}"
            if each.label_selector is not None:
                why = "each pod's Services and controller give the selector"
                yield f"{path}.labelSelector: remove it; {why}"
            if (key, when) in seen:
                yield f"{path}: repeats an earlier topologyKey and whenUnsatisfiable; keep one"
            seen.add((key, when))


class SpreadScores(NamedTuple):
    """The scores of the feasible nodes before they are normalized; lower is better."""

    raw: IntArray
    ranked: BoolArray | None
    """The nodes that take part, while the rest score 0. None if all do."""


_SPREADS: StateKey[list[Spread]] = StateKey("PreFilterPodTopologySpread", clone=None)
_SCORES: StateKey[SpreadScores] = StateKey("PreScorePodTopologySpread", clone=None)
_NO_PRE_SCORE = Status.error(f'error reading "{_SCORES.name}" from cycleState: not found')


class PodTopologySpread(Plugin):
    Args = SpreadArgs

    args: SpreadArgs
    many_worlds = True
    _pods_never_help = True

    def setup(self) -> None:
        defaults = _SYSTEM_DEFAULTS if self.args.system_defaulted else self.args.default_constraints
        self._hard = Constraints(self.handle.cluster, HARD, defaults)
        self._soft = Constraints(self.handle.cluster, SOFT, defaults)

    def events_to_register(self) -> list[Hint]:
        nodes = Hint(Node, _NODE_ACTIONS, self._node_hint)
        if not self._hard.defaults:
            actions = _PEER_ACTIONS | Action.UPDATE_POD_TOLERATION
            return [nodes, Hint(Pod, actions, self._pod_hint, same_namespace=True)]
        # A change of owner has no action of its own.
        pods = Hint(Pod, Action.ALL, self._pod_hint, same_namespace=True)
        return [nodes, pods, *self._hard.hints_for_defaults()]

    def sharing_key(self, pod: Pod) -> object:
        spec = pod.spec
        rules: object = None
        if spec.topology_spread_constraints:
            rules = [(each, each.selector.matches(pod.labels)) for each in self._hard.of(pod)]
        elif self._hard.defaults:
            # A Service may come to select any label.
            rules = pod.labels, pod.controller
        if not rules:
            return None
        required = spec.affinity.node_affinity.required
        return pod.namespace, rules, spec.node_selector, required, spec.tolerations

    def pre_filter(self, state: CycleState, pod: Pod, nodes: Nodes) -> Status | None:
        if not (constraints := self._hard.of(pod)):
            return Status.skip()
        keys = [each.key for each in constraints]
        state[_SPREADS] = [Spread(self.handle.cluster, pod, each, keys) for each in constraints]
        return None

    def filter(self, state: CycleState, pod: Pod, nodes: Nodes) -> list[Rejection]:
        found = []
        for spread in state[_SPREADS]:
            if not (domains := nodes.label(spread.constraint.key)).everywhere:
                found.append(_UNLABELLED.where(~domains.present))
            found.append(_SKEWED.where(spread.exceeded(nodes)))
        return first_on_each_node(found)

    def explain_node(self, state: CycleState, pod: Pod, node: NodeInfo) -> Iterator[Cause]:
        return filter(None, (spread.cause(node) for spread in state[_SPREADS]))

    def pre_score(self, state: CycleState, pod: Pod, nodes: Nodes) -> Status | None:
        if not (constraints := self._soft.of(pod)):
            return Status.skip()
        system = self.args.system_defaulted and not pod.spec.topology_spread_constraints
        state[_SCORES] = _raw_scores(self.handle.cluster, pod, constraints, nodes, system=system)
        return None

    def score(self, state: CycleState, pod: Pod, nodes: Nodes) -> IntArray | Status:
        spread = state.get(_SCORES)
        return _NO_PRE_SCORE if spread is None else spread.raw

    def normalize_score(self, state: CycleState, pod: Pod, scores: IntArray) -> IntArray | int:
        ranked = state[_SCORES].ranked
        counted = scores if ranked is None else scores[ranked]
        if not len(counted):
            return 0
        lowest, highest = int(counted.min()), int(counted.max())
        result: IntArray | int = MAX_SCORE
        if lowest < highest:
            result = (highest + lowest - scores) * MAX_SCORE // highest
        return result if ranked is None else result * ranked

    def _pod_hint(self, pod: Pod, old: Pod | None, new: Pod | None) -> bool:
        if old is not None and new is not None and new.uid == pod.uid:
            return self.sharing_key(old) != self.sharing_key(new)

        def counted_as(other: Pod | None) -> list[tuple[int, bool]]:
            if other is None or other.namespace != pod.namespace:
                return []
            return [
                (index, other.terminating)
                for index, constraint in enumerate(constraints)
                if constraint.selector.matches(other.labels)
            ]

        # One more peer can help as well as one fewer, by raising the minimum.
        constraints = self._hard.of(pod)
        return counted_as(old) != counted_as(new)

    def _node_hint(self, pod: Pod, old: Node | None, new: Node | None) -> bool:
        def counted_as(node: Node | None) -> object:
            if node is None or None in (domains := [node.labels.get(key) for key in keys]):
                return None
            return domains, pod.selects(node), not pod.untolerated(node.spec.taints)

        keys = [constraint.key for constraint in self._hard.of(pod)]
        return counted_as(old) != counted_as(new)


def _raw_scores(
    cluster: ClusterView, pod: Pod, constraints: Sequence[Constraint], nodes: Nodes, *, system: bool
) -> SpreadScores:
    """The fewer of its peers share a node's domains, the better the node. Under the `system`
    defaults a node takes part with whichever of the labels it has."""
    keys = () if system else [each.key for each in constraints]
    ranked = labelled_unless_all(nodes, keys)
    size = len(nodes) if ranked is None else int(np.count_nonzero(ranked))
    total: Any = None
    peers, selector = None, None
    for constraint in constraints:
        if peers is None or constraint.selector != selector:
            peers, selector = constraint.peers_on(cluster, pod), constraint.selector
        if constraint.key == HOSTNAME_LABEL:
            cost = _cost(nodes.take(peers), size, constraint)
        else:
            eligible = constraint.eligible(pod, cluster.nodes, keys)
            counted = peers if eligible is None else peers * eligible
            cost = _cost_by_domain(nodes, counted, ranked, constraint, system)
        if system and not (domains := nodes.label(constraint.key)).everywhere:
            cost *= domains.present
        total = cost if total is None else np.add(total, cost, out=total)
    # Halves round up, where NumPy's own rounding would go to the even number.
    total += 0.5
    raw = total.astype(np.int64)
    return SpreadScores(raw if ranked is None else raw * ranked, ranked)


def _cost_by_domain(
    nodes: Nodes, peers: IntArray, ranked: BoolArray | None, constraint: Constraint, system: bool
) -> NDArray[np.float64]:
    everywhere = nodes.all
    domains = everywhere.column(_zone_or_blank) if system else everywhere.label(constraint.key)
    codes = nodes.take(domains.codes)
    if nodes.is_all and ranked is None:
        size = len(domains.distinct) - domains.distinct.count(None)
    else:
        in_use = np.zeros(len(domains.distinct), np.bool_)
        in_use[codes if ranked is None else codes[ranked]] = True
        size = int(np.count_nonzero(in_use))
    return _cost(sum_by_code(domains, peers), size, constraint).take(codes)


def _cost(counts: IntArray, domains: int, constraint: Constraint) -> NDArray[np.float64]:
    cost: NDArray[np.float64] = counts.astype(np.float64)
    cost *= math.log(domains + 2)
    cost += constraint.spec.max_skew - 1
    return cost


def _zone_or_blank(node: Node) -> str:
    """Under the system defaults, the nodes with no zone form the zone whose name is empty."""
    return node.labels.get(ZONE_LABEL, "")
