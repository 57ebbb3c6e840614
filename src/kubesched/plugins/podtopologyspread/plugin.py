"""The extension points and hints of PodTopologySpread."""

from collections.abc import Iterator

from kubesched import (
    Action,
    Cause,
    CycleState,
    Hint,
    IntArray,
    Node,
    NodeInfo,
    Nodes,
    Plugin,
    Pod,
    Rejection,
    Service,
    StateKey,
    Status,
)
from kubesched.plugins.podtopologyspread.constraints import Constraints
from kubesched.plugins.podtopologyspread.defaults import (
    CONTROLLERS,
    HARD,
    SOFT,
    SpreadArgs,
    controller_hint,
    service_hint,
)
from kubesched.plugins.podtopologyspread.filtering import Spread, rejections
from kubesched.plugins.podtopologyspread.scoring import SpreadScores, raw_scores

_SPREADS: StateKey[list[Spread]] = StateKey("PreFilterPodTopologySpread", clone=None)
_SCORES: StateKey[SpreadScores] = StateKey("PreScorePodTopologySpread", clone=None)
_NO_PRE_SCORE = Status.error(f'error reading "{_SCORES.name}" from cycleState: not found')

_COMES_OR_GOES = Action.ADD | Action.DELETE
_NODE_ACTIONS = _COMES_OR_GOES | Action.UPDATE_NODE_LABEL | Action.UPDATE_NODE_TAINT
_POD_ACTIONS = (
    _COMES_OR_GOES
    | Action.UPDATE_POD_LABEL
    | Action.UPDATE_POD_TERMINATING
    | Action.UPDATE_POD_TOLERATION
)


class PodTopologySpread(Plugin):
    Args = SpreadArgs

    args: SpreadArgs
    many_worlds = True

    def setup(self) -> None:
        self._hard = Constraints(self.handle.cluster, HARD, self.args.defaults)
        self._soft = Constraints(self.handle.cluster, SOFT, self.args.defaults)

    def events_to_register(self) -> list[Hint]:
        nodes = Hint(Node, _NODE_ACTIONS, self._node_hint)
        if not self._hard.defaults:
            return [nodes, Hint(Pod, _POD_ACTIONS, self._pod_hint)]
        return [
            nodes,
            # A change of owner has no action of its own.
            Hint(Pod, Action.ALL, self._pod_hint),
            Hint(Service, Action.ALL, service_hint),
            *(Hint(kind, Action.ALL, controller_hint) for kind in CONTROLLERS.values()),
        ]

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
        return (
            pod.namespace,
            rules,
            spec.node_selector,
            spec.affinity.node_affinity.required,
            spec.tolerations,
        )

    def pre_filter(self, state: CycleState, pod: Pod, nodes: Nodes) -> Status | None:
        if not (constraints := self._hard.of(pod)):
            return Status.skip()
        keys = [each.key for each in constraints]
        state[_SPREADS] = [Spread(self.handle.cluster, pod, each, keys) for each in constraints]
        return None

    def filter(self, state: CycleState, pod: Pod, nodes: Nodes) -> list[Rejection]:
        return rejections(state[_SPREADS], nodes)

    def explain_node(self, state: CycleState, pod: Pod, node: NodeInfo) -> Iterator[Cause]:
        for spread in state[_SPREADS]:
            if (cause := spread.cause(node)) is not None:
                yield cause

    def pre_score(self, state: CycleState, pod: Pod, nodes: Nodes) -> Status | None:
        if not (constraints := self._soft.of(pod)):
            return Status.skip()
        system = self.args.system_defaulted and not pod.spec.topology_spread_constraints
        state[_SCORES] = raw_scores(self.handle.cluster, pod, constraints, nodes, system=system)
        return None

    def score(self, state: CycleState, pod: Pod, nodes: Nodes) -> IntArray | Status:
        spread = state.get(_SCORES)
        return _NO_PRE_SCORE if spread is None else spread.raw

    def normalize_score(self, state: CycleState, pod: Pod, scores: IntArray) -> IntArray | int:
        return state[_SCORES].normalized(scores)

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
