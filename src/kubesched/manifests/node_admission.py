"""The kubelet's admission, which is all that a pod passes when it names its own node."""

from collections.abc import Iterable, Iterator

from kubesched.manifests.kinds import as_map
from kubesched.objects import Node, Pod, Taint, requested_by
from kubesched.objects.quantity import is_extended_resource
from kubesched.plugins.nodeports import clashing_ports, held_ports

_OS_LABEL = "kubernetes.io/os"
_CRITICAL_PRIORITY = 2_000_000_000
_PRESSURES = ("MemoryPressure", "DiskPressure", "PIDPressure")


def refusal_by_node(pod: Pod, node: Node | None, neighbours: Iterable[Pod]) -> str:
    """Why the pod fails there, or nothing. `neighbours` are the pods that the node has."""
    if node is None:
        return f"spec.nodeName is {pod.spec.node_name}, and there is no such node"
    problem = next(_problems(pod, node, [each for each in neighbours if not each.finished]), "")
    return problem and f"spec.nodeName is {node.name}, which {problem}"


def _problems(pod: Pod, node: Node, neighbours: list[Pod]) -> Iterator[str]:
    if pressure := _pressure_against(pod, node):
        yield f"has the condition {pressure}"
    if system := node.labels.get(_OS_LABEL):
        wanted = pod.labels.get(_OS_LABEL), as_map(pod.raw["spec"].get("os")).get("name")
        if any(each not in (None, system) for each in wanted):
            yield f"runs {system}, not the pod's operating system"
    room = node.allocatable
    for resource, amount in pod.needs.items():
        # The kubelet ignores an extended resource that its node does not list.
        counts = resource in room or not is_extended_resource(resource)
        if counts and requested_by(neighbours, resource) + amount > room.get(resource, 0):
            yield f"has no room for it ({resource})"
    if not pod.selects(node):
        yield "does not match its nodeSelector or node affinity"
    for port in clashing_ports(pod):
        if any(port in held_ports(each) for each in neighbours):
            yield f"has host port {port[1]}/{port[0]} in use"
    for taint in pod.untolerated(node.spec.taints):
        if taint.effect == "NoExecute":
            yield f"has the untolerated taint {taint}"


def _pressure_against(pod: Pod, node: Node) -> str:
    """Memory pressure alone keeps out only BestEffort pods that do not tolerate it."""
    found = [c.type for c in node.status.conditions if c.type in _PRESSURES and c.status == "True"]
    if not found or pod.priority >= _CRITICAL_PRIORITY:
        return ""
    if found == ["MemoryPressure"]:
        taint = Taint("node.kubernetes.io/memory-pressure", "", "NoSchedule")
        if pod.needs.keys() & {"cpu", "memory"} or pod.tolerates(taint):
            return ""
    return found[-1]
