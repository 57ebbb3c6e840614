"""Keeps pods off cordoned nodes."""

from collections.abc import Iterator

from kubesched import (
    Action,
    Cause,
    CycleState,
    Hint,
    Node,
    NodeInfo,
    Nodes,
    Plugin,
    Pod,
    Rejection,
    Status,
    Taint,
)

CORDON = Taint("node.kubernetes.io/unschedulable", effect="NoSchedule")
_CORDONED = Status.unresolvable("node(s) were unschedulable")


class NodeUnschedulable(Plugin):
    many_worlds = True

    def events_to_register(self) -> list[Hint]:
        return [
            Hint(Node, Action.ADD | Action.UPDATE_NODE_TAINT, _now_uncordoned),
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


def _cordon(node: Node) -> bool | None:
    return node.spec.unschedulable or None


def _now_uncordoned(pod: Pod, old: Node | None, new: Node) -> bool:
    return not new.spec.unschedulable and (old is None or old.spec.unschedulable)


def _now_tolerant(pod: Pod, old: Pod, new: Pod) -> bool:
    return new.uid == pod.uid and new.tolerates(CORDON)
