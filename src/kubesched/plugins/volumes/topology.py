"""The nodes on which storage can be used, as a node selector; None stands for every node."""

from collections.abc import Iterable

from kubesched import NodeInfo, NodeSelector, NodeSelectorTerm, Requirement, compile_selector
from kubesched.storage import CSIStorageCapacity, PersistentVolume, StorageClass

VolumeAffinity = NodeSelector | None

ZONE_SEPARATOR = "__"
"""Between the zones in the label of a volume that spans several."""


def label_affinity(required: NodeSelector | None) -> VolumeAffinity:
    """Volumes are matched against labels alone, so `matchFields` restrict nothing."""
    if required is None:
        return None
    terms = [NodeSelectorTerm(term.match_expressions) for term in required.usable_terms]
    return None if any(term.empty for term in terms) else NodeSelector(tuple(terms))


def volume_affinity(volume: PersistentVolume) -> VolumeAffinity:
    return label_affinity(volume.spec.node_affinity.required)


def class_affinity(storage_class: StorageClass) -> VolumeAffinity:
    if not storage_class.allowed_topologies:
        return None
    return _any_of(
        tuple(Requirement(each.key, "In", each.values) for each in term.match_label_expressions)
        for term in storage_class.allowed_topologies
    )


def capacity_affinity(capacity: CSIStorageCapacity) -> VolumeAffinity:
    requirements = compile_selector(capacity.node_topology).requirements
    return _any_of([requirements]) if requirements else None


def describe_affinity(affinity: VolumeAffinity) -> str:
    if affinity is None:
        return "any node"
    terms = [
        " and ".join(map(_describe, term.match_expressions))
        for term in affinity.node_selector_terms
    ]
    return " or ".join(terms) or "no node"


def label_keys(affinity: VolumeAffinity) -> list[str]:
    terms = () if affinity is None else affinity.node_selector_terms
    return sorted({each.key for term in terms for each in term.match_expressions})


def node_labels(node: NodeInfo, keys: Iterable[str]) -> list[str]:
    labels = node.labels
    return [f"{key}={labels[key]}" if key in labels else f"no label {key}" for key in keys]


def _any_of(terms: Iterable[tuple[Requirement, ...]]) -> NodeSelector:
    return NodeSelector(tuple(NodeSelector(tuple(map(NodeSelectorTerm, terms))).usable_terms))


def _describe(requirement: Requirement) -> str:
    key, operator, values = requirement.key, requirement.operator, requirement.values
    if operator == "In" and len(values) == 1:
        return f"{key}={values[0]}"
    return f"{key} {operator} ({', '.join(values)})" if values else f"{key} {operator}"
