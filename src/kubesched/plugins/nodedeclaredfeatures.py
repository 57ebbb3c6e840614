"""Keeps a pod off nodes whose kubelet does not declare the features that it needs."""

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
)

_LACKING = Status.unresolvable("node(s) didn't match Pod's required features")


class NodeDeclaredFeatures(Plugin):
    many_worlds = True

    def events_to_register(self) -> list[Hint]:
        return [Hint(Node, Action.ADD | Action.UPDATE, self._now_declared)]

    def sharing_key(self, pod: Pod) -> object:
        return sorted(self._needed(pod))

    def pre_filter(self, state: CycleState, pod: Pod, nodes: Nodes) -> Status | None:
        return None if self._needed(pod) else Status.skip()

    def filter(self, state: CycleState, pod: Pod, nodes: Nodes) -> Rejection:
        needed = self._needed(pod)
        return _LACKING.where(~nodes.column(_declared).map(lambda has: needed.issubset(has or ())))

    def explain_node(self, state: CycleState, pod: Pod, node: NodeInfo) -> Iterator[Cause]:
        for feature in sorted(self._needed(pod).difference(_declared(node.node))):
            yield Cause("the kubelet lacks {feature}", kind="node-feature", feature=feature)

    def _needed(self, pod: Pod) -> set[str]:
        needed: set[str] = set()
        # A configuration may name this plugin for a release in which no node declares anything.
        if not self.handle.features.node_declared_features:
            return needed
        spec = pod.spec
        for container in spec.containers + spec.init_containers:
            if any(
                rule.action == "RestartAllContainers" for rule in container.restart_policy_rules
            ):
                needed.add("RestartAllContainersOnContainerExits")
        if spec.host_network and not spec.host_users:
            needed.add("UserNamespacesHostNetworkSupport")
        if _has_bind_mount_options(pod):
            needed.add("VolumeBindMountOptions")
        return needed

    def _now_declared(self, pod: Pod, old: Node | None, new: Node) -> bool:
        needed = self._needed(pod)
        was_rejected = old is None or not needed.issubset(_declared(old))
        return was_rejected and needed.issubset(_declared(new))


def _declared(node: Node) -> tuple[str, ...]:
    return node.status.declared_features


def _has_bind_mount_options(pod: Pod) -> bool:
    """Every pod has mounts and hardly any has these options, so mounts are no typed field."""
    if b'"bindMountOptions"' not in pod.to_json():
        return False
    spec = pod.raw["spec"]
    containers = [*spec.get("containers", ()), *spec.get("initContainers", ())]
    mounts = (mount for each in containers for mount in each.get("volumeMounts", ()))
    return any(mount.get("bindMountOptions") for mount in mounts)
