"""Turns what storage objects say about nodes, by name or by label, into arrays over all nodes."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from kubesched import ClusterView, IntArray, Node, NodeSelectorTerm
from kubesched.plugins.volumes.topology import VolumeAffinity

# Up to this many nodes, looking at each is faster than a pass over a column.
_FEW = 16


class NodeRows:
    """Each node's row, valid until a node is added, removed or relabelled."""

    def __init__(self, cluster: ClusterView) -> None:
        self.nodes = cluster.nodes
        self._by_label: dict[str, dict[str | None, list[int]]] = {}

    @cached_property
    def by_name(self) -> dict[str, int]:
        return {name: row for row, name in enumerate(self.nodes.names)}

    def matching(self, affinity: VolumeAffinity) -> Sequence[int]:
        """Cheap for an affinity that names a few nodes, as a local volume's does."""
        if affinity is None:
            return range(len(self.nodes))
        rows: list[int] = []
        for term in affinity.node_selector_terms:
            if (few := self._few_matching(term)) is None:
                rows = np.flatnonzero(self.nodes.matching(affinity)).tolist()
                break
            rows += few
        return rows

    def _few_matching(self, term: NodeSelectorTerm) -> list[int] | None:
        requirements = term.match_expressions
        for each in requirements:
            if each.operator != "In":
                continue
            by_value = self._labelled(each.key)
            rows: list[int] = []
            for value in each.values:
                rows += by_value.get(value, ())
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


class NodeRowsCache:
    def __init__(self, cluster: ClusterView) -> None:
        self._cluster = cluster
        self._rows: NodeRows | None = None
        cluster.objects(Node).subscribe(self._node_changed)

    @property
    def rows(self) -> NodeRows:
        """The same object for as long as arrays that were built from it are good."""
        if self._rows is None:
            self._rows = NodeRows(self._cluster)
        return self._rows

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if old is None or new is None or old.labels != new.labels:
            self._rows = None


class NodeNumbers:
    """A number for some nodes, by name, whether or not such a node exists yet."""

    def __init__(self, layout: NodeRowsCache, default: int) -> None:
        self._layout = layout
        self._default = default
        self._by_name: dict[str, int] = {}
        self._rows: NodeRows | None = None
        self._array: IntArray = np.zeros(0, np.int64)

    def __bool__(self) -> bool:
        return bool(self._by_name)

    def set(self, name: str, number: int | None) -> None:
        """None is the default."""
        number = self._default if number is None else number
        if number == self._default:
            self._by_name.pop(name, None)
        else:
            self._by_name[name] = number
        if self._rows is not None and (row := self._rows.by_name.get(name)) is not None:
            self._array[row] = number

    @property
    def array(self) -> IntArray:
        if (rows := self._layout.rows) is not self._rows:
            numbers = [self._by_name.get(name, self._default) for name in rows.by_name]
            self._rows, self._array = rows, np.array(numbers, np.int64)
        return self._array


class NumbersByKey(dict[str, NodeNumbers]):
    """Numbers for nodes under each key, such as the limits of each driver."""

    def __init__(self, cluster: ClusterView, default: int = 0) -> None:
        self._layout = cluster.shared(NodeRowsCache)
        self._default = default

    def __missing__(self, key: str) -> NodeNumbers:
        numbers = self[key] = NodeNumbers(self._layout, self._default)
        return numbers
