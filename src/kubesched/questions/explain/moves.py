"""Room that is split among nodes, and the fewest pods to move so that one node has enough."""

from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import combinations, product

from msgspec import Struct

from kubesched.explain.evaluator import Evaluator, node_for
from kubesched.explain.results import Evaluation
from kubesched.framework.preemption.budgets import Budgets
from kubesched.manifests.kinds import as_workload
from kubesched.manifests.pod_templates import has_ephemeral_volume
from kubesched.objects import Pod
from kubesched.questions.explain.view import View
from kubesched.simulate.drain import cordoned, protection

_MOST_MOVES = 8
_MOST_NODES = 500
_MOST_SETS = 50_000
_MOST_DECISIONS = 200
# These make a deleted pod again. A Job would too, but its work would be lost.
_REPLACING_KINDS = ("ReplicaSet", "ReplicationController", "StatefulSet")
_CRITICAL_PRIORITY = 2_000_000_000
# A protection that lasts for a time is taken to hold, so that the answer needs no clock.
_LONG_AGO = datetime(1970, 1, 1, tzinfo=UTC)

_Moves = list[dict[str, str]]
"""Each `pod`, and the node that its replacement goes `to`."""


class SplitResource(Struct):
    resource: str
    wanted: int
    free: int
    """In all, on the nodes that refuse the pod only for lack of room."""
    most: int
    """On one of them."""


class Fragmentation(Struct):
    resources: list[SplitResource]
    node: str | None
    """Where the moves make room."""
    moves: _Moves


async def find_fragmentation(
    evaluator: Evaluator, view: View, evaluation: Evaluation, *, search: bool
) -> Fragmentation | None:
    """None unless the nodes have enough together, and one of them is large enough."""
    pod, results = evaluation.pod, evaluation.nodes
    full = [n for n in evaluation.rejected_nodes if results[n].cause_kinds == {"resources"}]
    shortfalls = {n: results[n].shortfall or {} for n in full if results[n].usable}
    nodes, split = evaluator.cluster.nodes.select(full), []
    for resource in sorted({each for short in shortfalls.values() for each in short}):
        free = (nodes.allocatable(resource) - nodes.requested(resource)).clip(0).tolist()
        if sum(free) < pod.requests[resource]:
            return None
        if max(free) < pod.requests[resource]:
            split.append(SplitResource(resource, pod.requests[resource], sum(free), max(free)))
    if evaluation.waits_for_victims or not any(shortfalls.values()):
        return None
    found = None
    if search and "PodDisruptionBudget" not in view.hidden:
        found = await _MoveSearch(evaluator, view, pod).run(shortfalls)
    return Fragmentation(split, *(found or (None, []))) if split or found else None


class _MoveSearch:
    def __init__(self, evaluator: Evaluator, view: View, pod: Pod) -> None:
        self._evaluator, self._cluster = evaluator, evaluator.cluster
        self._view, self._pod = view, pod
        self._sets = self._decisions = 0
        self._stuck: set[str] = set()
        """The UIDs of pods that no other node takes."""

    async def run(self, shortfalls: dict[str, dict[str, int]]) -> tuple[str, _Moves] | None:
        """Tries every way with one move, then with two, and so on. The nearest nodes are first."""
        nearest = list(shortfalls.items())[:_MOST_NODES]
        options = [(name, short, self._movable(name, short)) for name, short in nearest if short]
        for size, (name, short, movable) in product(range(1, _MOST_MOVES + 1), options):
            movable = [pod for pod in movable if pod.uid not in self._stuck]
            for pods in combinations(movable, size) if _may_free(movable, size, short) else ():
                self._sets += 1
                if self._sets > _MOST_SETS or self._decisions >= _MOST_DECISIONS:
                    return None
                is_option = _may_free(pods, size, short) and self._may_leave(pods)
                if is_option and (moves := await self._try(name, pods)):
                    return name, moves
        return None

    def _movable(self, name: str, short: dict[str, int]) -> list[Pod]:
        """The pods that hold some of what is short, the largest first."""

        def share(pod: Pod) -> float:
            return sum(min(1, pod.requests.get(each, 0) / short[each]) for each in short)

        node = self._cluster.node(name)
        pods = [pod for pod in (node.pods if node else ()) if share(pod) and _may_move(pod)]
        return sorted(pods, key=lambda pod: (-share(pod), pod.key))

    def _may_leave(self, pods: Sequence[Pod]) -> bool:
        if any(self._cluster.shared(Budgets).violations(pods)):
            return False
        return not any(pod.uid in self._stuck or self._is_pinned(pod) for pod in pods)

    def _is_pinned(self, pod: Pod) -> bool:
        owner = pod.controller
        found = owner and self._view.find(owner.kind, owner.name, pod.namespace)
        return bool(found and as_workload(found).spec.template.spec.node_name)

    async def _try(self, name: str, pods: Sequence[Pod]) -> _Moves:
        """As people would: cordon the node, have the pods made again, and uncordon it."""
        cluster, node = self._cluster, self._view.find("Node", name)
        moves: _Moves = []
        async with cluster.transaction():
            cluster.apply(cordoned(node, True))
            for pod in pods:
                cluster.apply(pod, deleted=True)
            for pod in pods:
                self._decisions += 1
                cluster.apply(replacement := pod.unbound())
                if (target := await node_for(self._evaluator, replacement)) in ("", name):
                    self._stuck.update([] if moves else [pod.uid])
                    return []
                cluster.assume(replacement, target)
                moves.append({"pod": pod.key, "to": target})
            cluster.apply(node)
            self._decisions += 1
            return moves if await node_for(self._evaluator, self._pod) == name else []


def _may_free(pods: Sequence[Pod], count: int, short: dict[str, int]) -> bool:
    """Whether so many of the pods may hold all that is short."""
    return all(
        sum(sorted(pod.requests.get(resource, 0) for pod in pods)[-count:]) >= amount
        for resource, amount in short.items()
    )


def _may_move(pod: Pod) -> bool:
    """A pod whose claims go with it is left alone: their room elsewhere could not be verified."""
    if pod.terminating or pod.spec.resource_claims or has_ephemeral_volume(pod):
        return False
    is_replaced = pod.controller is not None and pod.controller.kind in _REPLACING_KINDS
    return is_replaced and pod.priority < _CRITICAL_PRIORITY and not protection(pod, _LONG_AGO)
