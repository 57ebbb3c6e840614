"""Keeps pods off nodes whose taints or cordon they do not tolerate, and scores soft taints."""

from collections.abc import Iterator

from kubesched import (
    MAX_SCORE,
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
    StateKey,
    Status,
    Taint,
    scale_scores,
)
from kubesched.plugins.rejections import node_now_passes

CORDON = Taint("node.kubernetes.io/unschedulable", effect="NoSchedule")
_CORDONED = Status.unresolvable("node(s) were unschedulable")
_UNTOLERATED = Status.unresolvable("node(s) had untolerated taint(s)")
_SOFT_COUNTS: StateKey[IntArray | None] = StateKey("PreScoreTaintToleration", clone=None)


class NodeUnschedulable(Plugin):
    many_worlds = True

    def events_to_register(self) -> list[Hint]:
        return [
            node_now_passes(Action.UPDATE_NODE_TAINT, lambda _, node: not node.spec.unschedulable),
            Hint(Pod, Action.UPDATE_POD_TOLERATION, _now_tolerant),
        ]

    def sharing_key(self, pod: Pod) -> object:
        return pod.tolerates(CORDON)

    def filter(self, state: CycleState, pod: Pod, nodes: Nodes) -> Rejection | None:
        cordoned = nodes.column(_cordon)
        if cordoned.unused or pod.tolerates(CORDON):
            return None
        return _CORDONED.where(cordoned.present)

    def explain_node(self, state: CycleState, pod: Pod, node: NodeInfo) -> Iterator[Cause]:
        yield Cause("cordoned", kind="cordon")


class TaintToleration(Plugin):
    many_worlds = True

    def events_to_register(self) -> list[Hint]:
        return [
            node_now_passes(Action.UPDATE_NODE_TAINT, _tolerates),
            Hint(Pod, Action.UPDATE_POD_TOLERATION, lambda pod, old, new: new.uid == pod.uid),
        ]

    def sharing_key(self, pod: Pod) -> object:
        return pod.spec.tolerations

    def filter(
        self, state: CycleState, pod: Pod, nodes: Nodes
    ) -> Rejection | list[Rejection] | None:
        if nodes.taints.unused:
            return None
        if self.handle.features.taint_reason_names_taint:
            return _rejections_by_taint(pod, nodes)
        return _UNTOLERATED.where(~nodes.tolerated_by(pod))

    def explain_node(self, state: CycleState, pod: Pod, node: NodeInfo) -> Iterator[Cause]:
        for taint in pod.untolerated(node.spec.taints):
            yield Cause("taint {taint} is not tolerated", kind="taint", taint=taint)

    def pre_score(self, state: CycleState, pod: Pod, nodes: Nodes) -> None:
        def count(taints: tuple[Taint, ...] | None) -> int:
            return sum(not pod.tolerates(taint) for taint in taints or ())

        counts = None
        if not nodes.column(_soft_taints).unused:
            key = TaintToleration, pod.spec.tolerations
            counts = nodes.derive(key, lambda of: of.column(_soft_taints).map(count))
        state[_SOFT_COUNTS] = counts

    def score(self, state: CycleState, pod: Pod, nodes: Nodes) -> IntArray | int:
        counts = state[_SOFT_COUNTS]
        return MAX_SCORE if counts is None else scale_scores(counts, reverse=True)


def _rejections_by_taint(pod: Pod, nodes: Nodes) -> list[Rejection]:
    reasons: dict[str, int] = {}

    def reason_number(taints: tuple[Taint, ...] | None) -> int:
        for taint in pod.untolerated(taints or ()):
            reason = f"node(s) had untolerated taint {{{taint.key}: {taint.value}}}"
            return reasons.setdefault(reason, len(reasons))
        return -1

    numbers = nodes.taints.map(reason_number)
    return [Status.unresolvable(text).where(numbers == number) for text, number in reasons.items()]


def _soft_taints(node: Node) -> tuple[Taint, ...] | None:
    return tuple(each for each in node.spec.taints if each.effect == "PreferNoSchedule") or None


def _tolerates(pod: Pod, node: Node) -> bool:
    return not pod.untolerated(node.spec.taints)


def _cordon(node: Node) -> bool | None:
    return node.spec.unschedulable or None


def _now_tolerant(pod: Pod, old: Pod, new: Pod) -> bool:
    return new.uid == pod.uid and new.tolerates(CORDON)
