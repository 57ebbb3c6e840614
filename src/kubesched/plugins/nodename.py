"""Keeps a pod that names a node off all others."""

from kubesched import Action, Cause, CycleState, Hint, Node, Nodes, Plugin, Pod, Rejection, Status

_REASON = "node(s) didn't match the requested node name"
_WRONG_NAME = Status.unresolvable(_REASON).because(Cause(_REASON, kind="node-name"))


class NodeName(Plugin):
    many_worlds = True

    def events_to_register(self) -> list[Hint]:
        return [Hint(Node, Action.ADD)]

    def sharing_key(self, pod: Pod) -> object:
        return pod.spec.node_name

    def filter(self, state: CycleState, pod: Pod, nodes: Nodes) -> Rejection | None:
        name = pod.spec.node_name
        return _WRONG_NAME.where(~nodes.named([name])) if name else None
