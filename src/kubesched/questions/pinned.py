"""New pods that name their own node, which no scheduler sees and only the kubelet can refuse."""

from collections.abc import Iterator

from kubesched.manifests import Manifests, Refusal
from kubesched.objects import Pod
from kubesched.simulate.simulation import Simulation


def refused_by_their_nodes(simulation: Simulation, manifests: Manifests) -> Iterator[Refusal]:
    """On an overfull node all such pods are refused, since their order of arrival is unknown."""
    dumped = {obj.uid for obj in manifests.objects} - manifests.new_uids
    for pod in simulation.api.objects(Pod):
        if pod.uid in dumped or pod.uid in simulation.outcomes.by_uid or not pod.spec.node_name:
            continue
        if not (pod.finished or pod.terminating) and (problem := _problem(simulation, pod)):
            yield Refusal("Pod", pod.key, f"spec.nodeName is {pod.spec.node_name}, {problem}")


def _problem(simulation: Simulation, pod: Pod) -> str:
    node = simulation.scheduler.cluster.node(pod.spec.node_name)
    if node is None:
        return "and there is no such node"
    short = next(iter(node.without(pod).shortfalls(pod.needs)), None)
    return f"which has no room for it ({short})" if short else ""
