"""The nodes on which storage can be used: as a node selector, and as arrays over all nodes."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from kubesched import (
    ClusterView,
    IntArray,
    Node,
    NodeInfo,
    Nodes,
    NodeSelector,
    NodeSelectorTerm,
    Requirement,
    compile_selector,
)
from kubesched.plugins.index import Index
from kubesched.storage import CSIStorageCapacity, PersistentVolume, StorageClass

VolumeAffinity = NodeSelector | None
"""None stands for every node."""

ZONE_SEPARATOR = "__"
"""Between the zones in the label of a volume that spans several."""
# Up to this many nodes, looking at each is faster than a pass over a column.
_FEW = 16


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


class NodeRows:
    def __init__(self, cluster: ClusterView) -> None:
        self._cluster = cluster
        self.version = 0
        """Rises when a node is added, removed or relabelled: arrays must then be built again."""
        self._by_name: dict[str, int] = {}
        self._by_label: dict[str, dict[str | None, list[int]]] = {}
        cluster.objects(Node).subscribe(self._node_changed)

    @property
    def nodes(self) -> Nodes:
        return self._cluster.nodes

    @property
    def by_name(self) -> dict[str, int]:
        if not self._by_name:
            self._by_name = {name: row for row, name in enumerate(self.nodes.names)}
        return self._by_name

    def matching(self, affinity: VolumeAffinity) -> Sequence[int]:
        """Cheap for an affinity that names a few nodes, as a local volume's does."""
        if affinity is None:
            return range(len(self.nodes))
        rows: list[int] = []
        for term in affinity.node_selector_terms:
            if (few := self._few_matching(term)) is None:
                return np.flatnonzero(self.nodes.matching(affinity)).tolist()
            rows += few
        return rows

    def _few_matching(self, term: NodeSelectorTerm) -> list[int] | None:
        requirements = term.match_expressions
        for each in requirements:
            if each.operator != "In":
                continue
            by_value = self._labelled(each.key)
            rows = [row for value in each.values for row in by_value.get(value, ())]
            if len(rows) <= _FEW:
                if len(requirements) == 1:
                    return rows
                return [row for row in rows if not any(term.unmet(self.nodes[row].node))]
        return None

    def _labelled(self, key: str) -> dict[str | None, list[int]]:
        if key not in self._by_label:
            by_value = self._by_label[key] = {}
            labels = self.nodes.label(key)
            distinct = labels.distinct
            for row, code in enumerate(labels.codes.tolist()):
                by_value.setdefault(distinct[code], []).append(row)
        return self._by_label[key]

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if old is None or new is None or old.labels != new.labels:
            self.version += 1
            self._by_name, self._by_label = {}, {}


class NodeNumbers(Index[str, int]):
    """Numbers such as each driver's limit, by node name, whether or not the node exists yet."""

    def __init__(self, cluster: ClusterView, default: int = 0) -> None:
        super().__init__()
        self._rows = cluster.shared(NodeRows)
        self._default = default
        self._version = self._rows.version
        self._arrays: dict[str, IntArray] = {}

    def put(self, name: str, values: Mapping[str, int]) -> None:
        super().put(name, values)
        if self._current_arrays() and (row := self._rows.by_name.get(name)) is not None:
            for key, array in self._arrays.items():
                array[row] = values.get(key, self._default)

    def on(self, nodes: Nodes, key: str) -> IntArray:
        if key not in self._current_arrays():
            by_name = self[key]
            numbers = [by_name.get(name, self._default) for name in self._rows.by_name]
            self._arrays[key] = np.array(numbers, np.int64)
        return nodes.take(self._arrays[key])

    def _current_arrays(self) -> dict[str, IntArray]:
        if self._version != self._rows.version:
            self._version, self._arrays = self._rows.version, {}
        return self._arrays
