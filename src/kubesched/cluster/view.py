"""What plugins see of the nodes: all of them as columns, or one at a time."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import repeat
from typing import Any, NamedTuple, TypeVar

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from kubesched.cluster.amounts import Amounts
from kubesched.cluster.columns import ArrayT, BoolArray, IntArray, Values, read_only
from kubesched.cluster.memo import Memo
from kubesched.cluster.overlay import Overlay
from kubesched.cluster.podsets import PodSet
from kubesched.objects import Node, NodeSelector, NodeSelectorTerm, Pod, Requirement, Taint
from kubesched.objects.node import NodeSpec, NodeStatus

T = TypeVar("T", bound=Hashable)


class PlacedPods(NamedTuple):
    """Pods as columns. `ids` mean something only until the cycle ends."""

    ids: IntArray
    positions: IntArray
    """Where each pod's node is in the view that was asked."""
    priorities: IntArray
    start_times: NDArray[np.float64]
    """In seconds since the epoch; infinite for a pod that has not started."""


class Nodes(Amounts):
    """Some nodes, as columns: every array has one entry per node, in the same order.

    A view is good for one scheduling cycle. In a what-if run it shows each node as a world
    of its own, with pods added or removed.
    """

    __slots__ = ()

    def __iter__(self) -> Iterator["NodeInfo"]:
        nodes = self._tables.nodes.nodes
        rows = self._row_list()
        return map(NodeInfo, repeat(self), rows, map(nodes.__getitem__, rows))

    def __getitem__(self, position: int) -> "NodeInfo":
        row = range(self._size)[position] if self._rows is None else int(self._rows[position])
        return NodeInfo(self, row, self._tables.nodes.nodes[row])

    @property
    def names(self) -> list[str]:
        return self._names_at(range(self._size))

    def _names_at(self, positions: Iterable[int]) -> list[str]:
        nodes = self._tables.nodes.nodes
        rows = positions if self._rows is None else map(self._rows.item, positions)
        return [nodes[row].metadata.name for row in rows]

    # The Node objects.

    def label(self, key: str) -> Values[str]:
        column = self._tables.nodes.label(key)
        return Values(column, self.take(column.frozen))

    def column(self, read: Callable[[Node], T | None]) -> Values[T]:
        """Any field as a column that is kept up to date. Pass the same function each time."""
        column = self._tables.nodes.column(read)
        return Values(column, self.take(column.frozen))

    def named(self, names: Iterable[str]) -> BoolArray:
        row_of = self._tables.nodes.row_of
        mask = np.zeros(len(row_of), np.bool_)
        mask[[row_of[name] for name in names if name in row_of]] = True
        return self.take(mask)

    def matching(self, selector: NodeSelector | None) -> BoolArray:
        """None matches every node."""
        return self.derive((NodeSelector, selector), lambda nodes: nodes._match(selector))

    def tolerated_by(self, pod: Pod) -> BoolArray:
        """Nodes with no taint that keeps this pod off."""
        return self.derive(
            (Taint, pod.spec.tolerations),
            lambda nodes: nodes.taints.map(lambda taints: not pod.untolerated(taints or ())),
        )

    @property
    def taints(self) -> Values[tuple[Taint, ...]]:
        return self.column(_taints)

    def derive(self, key: Hashable, compute: Callable[["Nodes"], ArrayT]) -> ArrayT:
        """An array that depends only on `key` and on the typed fields of the Node objects.

        `compute` gets all nodes, and runs again only after one has changed.
        """
        tables = self._tables
        derived: ArrayT = tables.derived.get(key, lambda: read_only(compute(Nodes(tables))))
        return self.take(derived)

    def memo(self, key: Hashable, compute: Callable[[Amounts], ArrayT]) -> ArrayT:
        """An array in which a node's entry depends only on `key` and on that node's own amounts:
        allocatable and requested. `compute` gets only nodes whose amounts have changed."""
        tables = self._tables
        memo, journal = tables.memos.get(key, Memo), tables.pods.journal
        # Many keys come only once, and for those the nodes of this view are all that is needed.
        if self._overlay is not None or not memo.asked:
            memo.asked = True
            return compute(Amounts(tables, self._rows, self._overlay))
        changed = journal.since(memo.end)
        if changed is None:
            memo.fill(compute(Amounts(tables)))
        else:
            memo.patch(changed, lambda rows: compute(Amounts(tables, rows)), tables.latest_amounts)
        memo.end = journal.end
        return self.take(memo.array)  # type: ignore[return-value]

    # The pods on them.

    def count(self, pods: PodSet) -> IntArray:
        counts: IntArray = self.take(self._tables.pods.counts_of(pods).frozen)
        return counts if self._overlay is None else counts + self.count_change(pods)

    def count_change(self, pods: PodSet) -> IntArray:
        """How many more of these pods each node has in its what-if world than it really has."""
        if self._overlay is None:
            return self.take(self._tables.nodes.zeros.frozen)
        return self.take(self._overlay.change(pods))

    def pods_below(self, priority: int) -> PlacedPods:
        """The pods of lower priority that are really on these nodes."""
        table = self._tables.pods
        slots = np.flatnonzero(table.priority.data[: len(table.pods)] < priority)
        positions = self.positions_of(table.row.data[slots])
        slots, positions = slots[positions >= 0], positions[positions >= 0]
        return PlacedPods(slots, positions, table.priority.data[slots], table.started.data[slots])

    def pod(self, id: int) -> Pod:
        """The pod behind an id from `pods_below`."""
        return self._tables.pods.pod(id)

    # Other views.

    @property
    def what_if(self) -> bool:
        return self._overlay is not None

    @property
    def all(self) -> "Nodes":
        """Every node of the cluster, as it really is."""
        return Nodes(self._tables)

    @property
    def is_all(self) -> bool:
        return self._rows is None

    @property
    def rows(self) -> IntArray:
        """Where each of these nodes is in `all`."""
        return np.arange(self._size) if self._rows is None else self._rows

    def select(self, which: BoolArray | IntArray) -> "Nodes":
        """Some of these nodes, by mask or by positions."""
        positions: Any = which.nonzero()[0] if which.dtype == np.bool_ else which
        rows = positions if self._rows is None else self._rows[positions]
        return Nodes(self._tables, rows, self._overlay)

    def positions_of(self, rows: IntArray) -> IntArray:
        """The reverse of `rows`, with -1 for a node that is not here."""
        if self._rows is None:
            return rows
        positions = np.full(len(self._tables.nodes.nodes), -1)
        positions[self._rows] = np.arange(self._size)
        return positions[rows]

    def without(self, ids: IntArray) -> "Nodes":
        """A what-if view in which these pods, from `pods_below`, have left their nodes."""
        return self._changed(ids, -1)

    def with_nominees(self, pod: Pod) -> "tuple[IntArray, Nodes] | None":
        """The positions of the nodes to which pods that this one must yield to are nominated,
        and a what-if view of just those nodes with the nominees on them."""
        table = self._tables.pods
        if not table.nominated:
            return None
        slots = table.nominees_ahead_of(pod)
        positions = np.unique(self.positions_of(table.row.data[slots]))
        positions = positions[positions >= 0]
        return (positions, self._changed(slots, 1).select(positions)) if len(positions) else None

    def _changed(self, slots: IntArray, sign: int) -> "Nodes":
        signs = np.full(len(slots), sign)
        if self._overlay is not None:
            slots = np.concatenate((self._overlay.slots, slots))
            signs = np.concatenate((self._overlay.signs, signs))
        overlay = Overlay(self._tables.pods, len(self._tables.nodes.nodes), slots, signs)
        return Nodes(self._tables, self._rows, overlay)

    def _row_list(self) -> Sequence[int]:
        return range(self._size) if self._rows is None else self._rows.tolist()

    def _match(self, selector: NodeSelector | None) -> BoolArray:
        if selector is None:
            return np.ones(self._size, np.bool_)
        matched = np.zeros(self._size, np.bool_)
        for term in selector.usable_terms:
            matched |= self._match_term(term)
        return matched

    def _match_term(self, term: NodeSelectorTerm) -> BoolArray:
        matched = np.ones(self._size, np.bool_)
        for requirement in term.match_expressions:
            matched &= _admitted(self.label(requirement.key), requirement)
        for requirement in term.match_fields:
            if requirement.key == "metadata.name":
                matched &= _admitted(self.column(_name), requirement)
            else:
                matched &= requirement.admits("")
        return matched


def _admitted(values: Values[str], requirement: Requirement) -> BoolArray:
    # A hostname has as many values as there are nodes, so look the named ones up.
    if requirement.operator in ("In", "NotIn"):
        named = values.isin(requirement.values)
        return named if requirement.operator == "In" else ~named
    return values.map(requirement.admits)


def _taints(node: Node) -> tuple[Taint, ...] | None:
    return node.spec.taints or None


def _name(node: Node) -> str:
    return node.name


class NodeInfo(Struct, eq=False):
    """One node and the pods on it."""

    _nodes: Nodes
    _row: int
    node: Node

    @property
    def name(self) -> str:
        return self.node.metadata.name

    @property
    def labels(self) -> Mapping[str, str]:
        return self.node.metadata.labels

    @property
    def annotations(self) -> Mapping[str, str]:
        return self.node.metadata.annotations

    @property
    def spec(self) -> NodeSpec:
        return self.node.spec

    @property
    def status(self) -> NodeStatus:
        return self.node.status

    @property
    def raw(self) -> dict[str, Any]:
        return self.node.raw

    @property
    def alone(self) -> Nodes:
        """This node as a view of one."""
        return Nodes(self._nodes._tables, np.array([self._row]), self._nodes._overlay)

    def allocatable(self, resource: str) -> int:
        column = self._nodes._tables.nodes.allocatable.get(resource)
        return 0 if column is None else int(column.data[self._row])

    def requested(self, resource: str) -> int:
        if self._nodes.what_if:
            return int(self.alone.requested(resource)[0])
        column = self._nodes._tables.pods.requested.columns.get(resource)
        return 0 if column is None else int(column.data[self._row])

    def free(self, resource: str) -> int:
        return self.allocatable(resource) - self.requested(resource)

    @property
    def pods(self) -> list[Pod]:
        """Bound and assumed pods, terminating ones included."""
        pods = self._nodes._tables.pods_on.get(self.name, {}).values()
        if not self._nodes.what_if:
            return list(pods)
        removed = set(self.removed_pods)
        return [pod for pod in pods if pod not in removed] + self.added_pods

    def pods_in(self, pods: PodSet) -> list[Pod]:
        slot_of = self._nodes._tables.pods.slot_of
        return [pod for pod in self.pods if slot_of[pod.uid] in pods.slots]

    @property
    def added_pods(self) -> list[Pod]:
        """The pods that are here only in this what-if world."""
        overlay = self._nodes._overlay
        return [] if overlay is None else overlay.pods_at(self._row, 1)

    @property
    def removed_pods(self) -> list[Pod]:
        """The pods that are really here, but not in this what-if world."""
        overlay = self._nodes._overlay
        return [] if overlay is None else overlay.pods_at(self._row, -1)

    def __repr__(self) -> str:
        return f"<NodeInfo {self.name}>"
