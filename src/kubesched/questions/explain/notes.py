"""What no filter or score says: likely mistakes, and what changes an operator's next step."""

import difflib
from collections.abc import Container, Iterable, Iterator
from itertools import compress

from kubesched.cluster import ClusterState, Nodes
from kubesched.explain.results import Evaluation, Outcome, short_resource
from kubesched.framework.preemption.budgets import Budgets
from kubesched.objects import Pod, format_amount, parse_quantity
from kubesched.objects.quantity import NANO, is_counted_in_bytes, is_extended_resource
from kubesched.questions.explain.view import View

_DEVICE_ADVICE = {
    "device-taint": "Free devices on {node} have the taint {taint}. Remove it at the driver or in "
    "its DeviceTaintRule, or make claim {claim} anew with a toleration in request {request}.",
    "device-pool": "Pool {pool} on {node} is {state}, so none of it is used. Check {driver}.",
    "device-binding": "Claim {claim} gets other devices once no other pod has it reserved.",
}
_MEBIBYTE = 2**20
_ACCELERATOR_WORDS = ("gpu", "accelerator", "nvidia")


def notes_on(pod: Pod, evaluation: Evaluation, cluster: ClusterState, view: View) -> Iterator[str]:
    outcome, nodes, victims = evaluation.outcome, cluster.nodes, evaluation.victim_pods
    if pod.terminating and not pod.spec.node_name:
        yield "The pod is being deleted, so no scheduler will place it."
    yield from _quantities(pod, nodes)
    if victims:
        breaks = cluster.shared(Budgets).violations(victims)
        if key := next((each.key for each in compress(victims, breaks)), None):
            yield f"Evicting {key} breaks a PodDisruptionBudget. Preemption does so if it must."
    elif outcome == "unschedulable" and not evaluation.waits_for_victims:
        yield from _leaving_pods(evaluation, cluster)
        yield from _devices(evaluation)
    if nodes and outcome in ("unschedulable", "preempts", "unknown"):
        yield from _resources(pod, nodes, view.device_resources)
        yield from _labels(pod, nodes)
        yield from _tolerations(pod, nodes)
    claims, results = view.claims_of(pod).values(), evaluation.nodes.values()
    is_new = any(each is None or view.manifests.is_new(each) for each in claims)
    if is_new and any("unbound-claim" in each.cause_kinds for each in results):
        yield "A claim is new, and nothing provisions or binds it here. `kubesched simulate` does."
    if unseen := view.unseen_for_choice(outcome):
        choice = "another node" if outcome == "fits" else "other victims"
        yield f"The scheduler may pick {choice}: {'; '.join(unseen.values())}."


def _devices(evaluation: Evaluation) -> Iterator[str]:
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
    if pod.spec.node_name or outcome not in ("fits", "unknown") or not view.exists(pod):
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


def _leaving_pods(evaluation: Evaluation, cluster: ClusterState) -> Iterator[str]:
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
                when = f"once its terminating pods are gone, such as {leaving[0].key}"
                yield f"{name} has the room {when}. If they stay, look at their finalizers."
                return


def _quantities(pod: Pod, nodes: Nodes) -> Iterator[str]:
    containers = pod.spec.containers + pod.spec.init_containers
    holders = {f"Container {each.name}": each.resources for each in containers}
    most_cpu = int(nodes.allocatable("cpu").max(initial=0)) / 1000
    for who, resources in (holders | {"The pod": pod.spec.resources}).items():
        for resource, quantity in resources.requests.items():
            units, written = parse_quantity(quantity) / NANO, str(quantity)
            asks = f"{who} asks for {resource}: {written}"
            if is_counted_in_bytes(resource) and 0 < units < _MEBIBYTE:
                if written.endswith("m"):
                    yield f"{asks}, which is {units:g} bytes. Was {written[:-1]}Mi meant?"
                elif written.isdecimal() and units < 10**5:
                    yield f"{asks}, which is in bytes. Was {written}Mi meant?"
            elif resource == "cpu" and units >= 100 and units > most_cpu > 0:
                number = written.rstrip("KMGik")
                yield f"{asks}, which is {units:,.0f} whole CPUs. Was {number}m meant?"


def _resources(pod: Pod, nodes: Nodes, of_devices: Container[str]) -> Iterator[str]:
    for resource, amount in pod.requests.items():
        if resource in of_devices:
            continue
        largest = int(nodes.allocatable(resource).max())
        if 0 < largest < amount:
            most = format_amount(resource, largest)
            yield f"No node could hold it even if empty: the most {resource} on one is {most}."
        if not amount or not is_extended_resource(resource):
            continue
        offered = {name for node in nodes for name in node.status.allocatable}
        if resource not in offered and (close := _closest(resource, offered)):
            yield f"No node offers {resource}. Was {close} meant?"
        elif without := _gpu_nodes_without(resource, nodes):
            more = f" (and {len(without) - 1:,} more)" if len(without) > 1 else ""
            which = f"{without[0]}{more} looks like a GPU node but advertises no {resource} yet"
            yield f"{which}. Check its driver and device plugin."
        elif not largest:
            yield f"No node offers {resource}. Is its device plugin running?"


def _gpu_nodes_without(resource: str, nodes: Nodes) -> list[str]:
    if "gpu" not in resource:
        return []
    return sorted(
        node.name
        for node in nodes.select(nodes.allocatable(resource) == 0)
        if not any("gpu" in name and node.allocatable(name) for name in node.status.allocatable)
        if resource in node.status.allocatable
        or any(_names_a_gpu(key, value) for key, value in node.labels.items())
        or any(_names_a_gpu(taint.key, taint.value) for taint in node.spec.taints)
    )


def _names_a_gpu(key: str, value: str) -> bool:
    denied = value.lower() in ("false", "none", "no", "0")
    return not denied and any(word in key.lower() for word in _ACCELERATOR_WORDS)


def _labels(pod: Pod, nodes: Nodes) -> Iterator[str]:
    required = pod.required_nodes
    terms = required.usable_terms if required else ()
    wanted = dict.fromkeys(each for term in terms for each in term.match_expressions)
    for each in wanted:
        if each.operator not in ("In", "Exists") or nodes.label(each.key).map(each.admits).any():
            continue
        values = sorted({node.labels[each.key] for node in nodes if each.key in node.labels})
        if not values:
            close = _closest(each.key, {key for node in nodes for key in node.labels})
            yield f"No node has the label {each.key}." + (f" Was {close} meant?" if close else "")
        elif each.values:
            listed = ", ".join(values[:4]) + (" and more" if len(values) > 4 else "")
            yield f"No node has {each.key}={' or '.join(each.values)}. They have {listed}."


def _tolerations(pod: Pod, nodes: Nodes) -> Iterator[str]:
    taints = dict.fromkeys(taint for node in nodes for taint in node.spec.taints)
    for toleration in pod.spec.tolerations:
        same_key = tuple(taint for taint in taints if taint.key == toleration.key)
        # The default tolerations name a taint's NoExecute twin on purpose.
        if toleration.key.startswith("node.kubernetes.io/"):
            continue
        if not any(map(toleration.tolerates, same_key)) and (missed := pod.untolerated(same_key)):
            part = "value" if toleration.effect in ("", missed[0].effect) else "effect"
            yield f"It tolerates {toleration.key}, but not with the {part} of {missed[0]}."


def _closest(word: str, choices: Iterable[str]) -> str:
    by_lower = {choice.lower(): choice for choice in sorted(choices)}
    close = difflib.get_close_matches(word.lower(), by_lower, n=1, cutoff=0.8)
    return by_lower[close[0]] if close else ""
