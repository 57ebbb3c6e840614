"""Likely mistakes: what is written is valid, but can hardly be what was meant."""

import difflib
from collections.abc import Container, Iterable, Iterator

from kubesched.cluster import Nodes
from kubesched.objects import Pod, format_amount, parse_quantity
from kubesched.objects.quantity import NANO, is_counted_in_bytes, is_extended_resource

_MEBIBYTE = 2**20
_ACCELERATOR_WORDS = ("gpu", "accelerator", "nvidia")


def quantity_mistakes(pod: Pod, nodes: Nodes) -> Iterator[str]:
    """These matter even when the pod fits."""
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


def mismatch_mistakes(pod: Pod, nodes: Nodes, of_devices: Container[str]) -> Iterator[str]:
    """For a pod that fits nowhere."""
    if nodes:
        yield from _resources(pod, nodes, of_devices)
        yield from _labels(pod, nodes)
        yield from _tolerations(pod, nodes)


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
            yield (
                f"{without[0]}{more} looks like a GPU node but advertises no {resource} yet. "
                "Check its driver and device plugin."
            )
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
            close = _closest(each.values[0], values)
            listed = ", ".join(values[:4]) + (" and more" if len(values) > 4 else "")
            fix = f"Was {close} meant?" if close and len(values) > 4 else f"They have {listed}."
            yield f"No node has {each.key}={' or '.join(each.values)}. {fix}"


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
