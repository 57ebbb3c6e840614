"""What no filter or score sees, but changes what an operator should do next."""

from collections.abc import Iterator, Sequence

from kubesched.cluster import ClusterState
from kubesched.explain.results import Evaluation, Outcome, short_resource
from kubesched.framework.preemption.budgets import Budgets
from kubesched.objects import Pod
from kubesched.questions.explain.view import View

_DEVICE_ADVICE = {
    "device-taint": "Free devices on {node} have the taint {taint}. Remove it at the driver or in "
    "its DeviceTaintRule, or make claim {claim} anew with a toleration in request {request}.",
    "device-pool": "Pool {pool} on {node} is {state}, so none of it is used. Check {driver}.",
    "device-binding": "Claim {claim} gets other devices once no other pod has it reserved.",
}


def devices(evaluation: Evaluation) -> Iterator[str]:
    """What to do about each kind of obstacle, on a node where only devices are lacking."""
    advice: dict[str, str] = {}
    for name in evaluation.rejected_nodes:
        result = evaluation.nodes[name]
        for cause in result.all_causes if list(result.rejections) == ["DynamicResources"] else ():
            if cause.kind in _DEVICE_ADVICE and cause.kind not in advice:
                advice[cause.kind] = _DEVICE_ADVICE[cause.kind].format(node=name, **cause.values)
    yield from advice.values()


def provisioning(pod: Pod, view: View, outcome: Outcome) -> str:
    """If a scheduler holds the pod in PreBind: the end of a sentence that starts with it.

    A claim keeps its node after a failed attempt, so this holds only where the pod still fits.
    """
    if pod.spec.node_name or outcome not in ("fits", "unknown"):
        return ""
    for claim in filter(None, view.claims_of(pod).values()):
        if claim.selected_node and not claim.spec.volume_name:
            storage_class = view.find("StorageClass", claim.storage_class)
            maker = storage_class.provisioner if storage_class else "a provisioner"
            return f"waits for {maker} to make the volume of {claim.name} for {claim.selected_node}"
    return ""


def missing_node(pod: Pod, view: View) -> str:
    name = pod.spec.node_name
    if not name or pod.finished or "Node" in view.hidden or view.find("Node", name):
        return ""
    if view.live:
        return f"The cluster has no node {name}, so the pod cannot run. Check spec.nodeName."
    return f"The files have no node {name}. Check spec.nodeName, or add the node."


def broken_budgets(victims: Sequence[Pod], cluster: ClusterState) -> Iterator[str]:
    violating = cluster.shared(Budgets).violations((0, each) for each in victims)
    if keys := [each.key for each, breaks in zip(victims, violating, strict=True) if breaks]:
        yield f"Evicting {keys[0]} breaks a PodDisruptionBudget. Preemption does so if it must."


def leaving_pods(evaluation: Evaluation, cluster: ClusterState) -> Iterator[str]:
    """Names the nearest node that lacks only resources which terminating pods still hold."""
    pod = evaluation.pod
    for name in evaluation.rejected_nodes:
        result, node = evaluation.nodes[name], cluster.node(name)
        if not (node and result.shortfall and result.cause_kinds == {"resources"}):
            continue
        if leaving := [each for each in node.pods if each.terminating]:
            short = set(map(short_resource, result.all_causes))
            needs = {each: amount for each, amount in pod.needs.items() if each in short}
            _, view = node.alone.with_nominees(pod) or (None, node.alone)
            if not view[0].without(leaving).shortfalls(needs):
                yield (
                    f"{name} has the room once its terminating pods are gone, "
                    f"such as {leaving[0].key}. If they stay, look at their finalizers."
                )
                return
