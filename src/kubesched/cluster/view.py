"""What plugins see of the nodes: all of them as columns, or one at a time."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import repeat
from operator import attrgetter, index
from typing import Any, NamedTuple, TypeVar

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from kubesched.cluster.amounts import Amounts, Memo
from kubesched.cluster.columns import ArrayT, BoolArray, IntArray, Values, read_only
from kubesched.cluster.nodetable import NodeMask
from kubesched.cluster.podsets import PodSet
from kubesched.cluster.podtable import NO_SLOTS, Overlay, as_array
from kubesched.objects import Node, NodeSelector, Pod, Requirement, Taint
from kubesched.objects.node import NodeSpec, NodeStatus
from kubesched.objects.selectors import NAME_FIELD

T = TypeVar("T", bound=Hashable)

_NAME = attrgetter("name")
_NOT_PODS = (
    "without() takes pods, a PodSet, PlacedPods or this cycle's ids of those. "
    "For a mask over PlacedPods, write without(placed.select(mask))"
)


class PlacedPods(NamedTuple):
    """Pods as columns. `ids` mean something only until the cycle ends."""

    ids: IntArray
    positions: IntArray
    """Where each pod's node is in the view that was asked."""
    priorities: IntArray
    start_times: NDArray[np.float64]
    """In seconds since the epoch; infinite for a pod that has not started."""

    def select(self, which: BoolArray | IntArray | Sequence[int]) -> "PlacedPods":
        """Some of these pods, by a mask or by indexes."""
        return PlacedPods._make(_selected(column, which, "pods") for column in self)


Pods = Pod | Iterable[Pod] | PodSet | PlacedPods | IntArray | Iterable[int]
"""The ways to say which pods. Integers are the `ids` of `PlacedPods`."""


class Nodes(Amounts):
    """Some nodes, as columns: every array has one entry per node, in the same order.

    A view is good for one scheduling cycle. In a what-if run it shows each node as a world
    of its own, with pods added or removed.
    """

    __slots__ = ()

    def __iter__(self) -> Iterator["NodeInfo"]:
        nodes = self._tables.nodes.nodes
        rows = range(self._size) if self._rows is None else self._rows.tolist()
        return map(NodeInfo, repeat(self), rows, map(nodes.__getitem__, rows))

    def __getitem__(self, position: int) -> "NodeInfo":
        try:
            row = range(self._size)[index(position)]
        except TypeError:
            raise TypeError(
                "nodes[...] takes one position. For several nodes, write nodes.select(mask); "
                "for one by its name, handle.cluster.node(name)"
            ) from None
        if self._rows is not None:
            row = self._rows.item(row)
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
        table = self._tables.nodes
        return Values(table.label(key), self.take, len(table.nodes))

    def column(self, read: Callable[[Node], T | None]) -> Values[T]:
        """Any field as a column that is kept up to date. Pass the same function each time."""
        table = self._tables.nodes
        return Values(table.column(read), self.take, len(table.nodes))

    def named(self, names: Iterable[str]) -> BoolArray:
        names = [names] if isinstance(names, str) else names
        row_of = self._tables.nodes.row_of
        mask = np.zeros(len(row_of), np.bool_)
        mask[[row_of[name] for name in names if name in row_of]] = True
        return self.take(mask)

    def matching(self, selector: NodeSelector | None) -> BoolArray:
        """The nodes that match a selector, such as `pod.required_nodes`. None matches all."""
        if not (selector is None or isinstance(selector, NodeSelector)):
            raise TypeError(
                "matching() takes a NodeSelector, such as pod.required_nodes. "
                "For one label, write nodes.label(key).isin([value])"
            )
        return self._derive_for_all((NodeSelector, selector), lambda nodes: nodes._match(selector))

    def tolerated_by(self, pod: Pod) -> BoolArray:
        """Nodes with no taint that keeps this pod off."""
        return self._derive_for_all(
            (Taint, pod.spec.tolerations),
            lambda nodes: nodes.taints.map(lambda taints: not pod.untolerated(taints or ())),
        )

    @property
    def taints(self) -> Values[tuple[Taint, ...]]:
        return self.column(_taints)

    def derive(self, key: Hashable, compute: Callable[["Nodes"], ArrayT]) -> ArrayT:
        """An array that depends only on `key` and on the typed fields of the Node objects.

        `compute` gets all nodes, and runs again only after one has changed. Each plugin has keys
        of its own, here and in `memo`.
        """
        tables = self._tables
        key = tables.caller(), key
        if tables.derived.peek(key) is None:
            tables.nodes.annotations_matter |= not tables.caller_is_built_in()
        return self._derive_for_all(key, compute)

    def _derive_for_all(self, key: Hashable, compute: Callable[["Nodes"], ArrayT]) -> ArrayT:
        tables = self._tables
        derived: ArrayT = tables.derived.get(
            key, lambda: read_only(np.asarray(compute(Nodes(tables))))
        )
        return self.take(derived)

    def memo(self, key: Hashable, compute: Callable[[Amounts], ArrayT]) -> ArrayT:
        """An array in which a node's entry depends only on `key` and on that node's own amounts:
        allocatable and requested. `compute` gets only nodes whose amounts have changed."""
        tables = self._tables
        memo = tables.memos.get((tables.caller(), key), Memo)
        # Many keys come only once, and for those the nodes of this view are all that is needed.
        if self._overlay is not None or not memo.asked:
            tables.nodes.annotations_matter |= not (memo.asked or tables.caller_is_built_in())
            memo.asked = True
            return np.asarray(compute(Amounts(tables, self._rows, self._overlay)))  # type: ignore[return-value]
        return self.take(memo.current(tables, compute))  # type: ignore[return-value]

    # The pods on them.

    def count(self, pods: PodSet) -> IntArray:
        """How many of these pods each node has."""
        counts: IntArray = self.take(self._tables.pods.counts_of(_pod_set(pods)).frozen)
        return counts if self._overlay is None else counts + self.count_change(pods)

    def count_change(self, pods: PodSet) -> IntArray:
        """How many more of these pods each node has in its what-if world than it really has."""
        if self._overlay is None:
            return self.take(self._tables.nodes.zeros.frozen)
        return self.take(self._overlay.change(_pod_set(pods)))

    def requested_by(self, pods: PodSet, resource: str) -> IntArray:
        """The part of `requested` that these pods hold on each node."""
        table, overlay = self._tables.pods, self._overlay
        members = as_array(_pod_set(pods).slots)
        slots = table.placed_among(members)
        signs = np.ones_like(slots)
        if overlay is not None:
            slots = np.concatenate((slots, members))
            signs = np.concatenate((signs, overlay.signs_of(members)))
        return self.take(table.sum_by_row(resource, slots, signs))

    def placed_pods(self, pods: PodSet | None = None) -> PlacedPods:
        """The bound and assumed pods that are really on these nodes: all, or those of a set."""
        table = self._tables.pods
        if pods is None:
            return self._placed(table.placed_among(np.arange(len(table.pods))))
        return self._placed(table.placed_among(np.sort(as_array(_pod_set(pods).slots))))

    def pods_below(self, priority: int) -> PlacedPods:
        """The pods of lower priority that are really on these nodes."""
        return self._placed(self._tables.pods.below(priority))

    def _placed(self, slots: IntArray) -> PlacedPods:
        table = self._tables.pods
        positions = self.positions_of(table.row.data[slots])
        slots, positions = slots[positions >= 0], positions[positions >= 0]
        return PlacedPods(slots, positions, table.priority.data[slots], table.started.data[slots])

    def pod(self, id: int) -> Pod:
        """The pod behind an id of `PlacedPods`."""
        pods = self._tables.pods.pods
        if isinstance(id, int | np.integer) and 0 <= id < len(pods) and (pod := pods[id]):
            return pod
        raise ValueError(f"pod() takes one of this cycle's placed_pods().ids, not {id!r}")

    def _pods(self, ids: IntArray) -> list[Pod]:
        return list(map(self._tables.pods.pods.__getitem__, ids.tolist()))  # type: ignore[arg-type]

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

    def select(self, which: BoolArray | IntArray | Iterable[int] | Iterable[str] | None) -> "Nodes":
        """Some of these nodes: by a mask, positions or names. None, from `short_of`, is no node."""
        if not isinstance(which, np.ndarray):
            items = [which] if isinstance(which, str) else _listed(which)
            which = self.named(items) if all(isinstance(each, str) for each in items) else items
        elif which.dtype == np.bool_ and which.shape == (self._size,):
            rows = which.nonzero()[0] if self._rows is None else self._rows[which]
            return Nodes(self._tables, rows, self._overlay)
        return Nodes(self._tables, _selected(self.rows, which, "nodes"), self._overlay)

    def positions_of(self, rows: IntArray) -> IntArray:
        """The reverse of `rows`, with -1 for a node that is not here."""
        if self._rows is None:
            return rows
        positions = np.full(len(self._tables.nodes.nodes), -1)
        positions[self._rows] = np.arange(self._size)
        return positions[rows]

    def without(self, ids: Pods) -> "Nodes":
        """A what-if view in which some pods have left: give their ids, or the pods themselves.
        A pod that is on no node is ignored."""
        table, overlay = self._tables.pods, self._overlay or self._no_changes
        leaving = np.zeros(len(table.pods), np.bool_)
        try:
            leaving[self._slots_of(ids)] = True
        except IndexError:
            raise TypeError(_NOT_PODS) from None
        slots = leaving.nonzero()[0]
        is_there = table.is_placed(slots) + overlay.signs_of(slots) > 0
        return self._changed(NO_SLOTS, slots[is_there])

    def _changed(self, coming: IntArray, going: IntArray) -> "Nodes":
        """A what-if view. The pods that come must be absent from this one, and the others in it."""
        overlay = self._overlay or self._no_changes
        return Nodes(self._tables, self._rows, overlay.plus(coming, going))

    def _without_lower(self, priority: int) -> "Nodes":
        """`without(pods_below(priority))`. Its sums take a pass over all pods, so they are kept."""
        table = self._tables.pods
        overlay = table.overlays.get(
            priority, lambda: self._no_changes.plus(going=table.below(priority))
        )
        return Nodes(self._tables, self._rows, overlay)

    def with_nominees(self, pod: Pod) -> "tuple[IntArray, Nodes] | None":
        """The positions of the nodes that have nominees of at least this pod's priority, and a
        what-if view of just those nodes with these nominees on them. None if there are none."""
        if not self._has_nominees:
            return None
        real = Nodes(self._tables, self._rows)
        has_more = real._plus_nominees(pod).requested("pods") > real.requested("pods")
        if not len(positions := has_more.nonzero()[0]):
            return None
        return positions, self._plus_nominees(pod).select(positions)

    @property
    def _has_nominees(self) -> bool:
        return bool(self._tables.pods.nominated)

    def _plus_nominees(self, pod: Pod) -> "Nodes":
        """All of these nodes, with the nominees that `with_nominees` would add."""
        table, base = self._tables.pods, self._overlay
        own = table.slot_of.get(pod.metadata.uid, -1)

        def add_nominees() -> Overlay:
            slots, overlay = table.nominees_from(pod.spec.priority), base or self._no_changes
            is_absent = slots != own if base is None else (slots != own) > base.signs_of(slots)
            return overlay.plus(slots[is_absent])

        overlay = table.overlays.get((base, pod.spec.priority, own), add_nominees)
        return Nodes(self._tables, self._rows, overlay)

    @property
    def _no_changes(self) -> Overlay:
        return Overlay(self._tables.pods, len(self._tables.nodes.nodes))

    def _pack(self, mask: BoolArray) -> NodeMask:
        """For a mask over all nodes."""
        return NodeMask(
            self._tables.nodes, self._tables.nodes.removals, np.packbits(mask).tobytes()
        )

    def _slots_of(self, pods: Any) -> IntArray:
        table = self._tables.pods
        if isinstance(pods, PlacedPods):
            return pods.ids
        if isinstance(pods, PodSet):
            return as_array(pods.slots)
        if not isinstance(pods, np.ndarray):
            pods = _listed(pods)
            if all(isinstance(each, Pod) for each in pods):
                slot_of = table.slot_of
                return as_array([slot_of[each.uid] for each in pods if each.uid in slot_of])
        ids = np.asarray(pods)
        if ids.dtype == np.bool_:
            raise TypeError(_NOT_PODS)
        return ids if ids.size else NO_SLOTS

    def _match(self, selector: NodeSelector | None) -> BoolArray:
        matched = np.full(self._size, selector is None)
        for term in () if selector is None else selector.usable_terms:
            met = np.ones(self._size, np.bool_)
            for each in term.match_expressions:
                met &= _admitted(self.label(each.key), each)
            for each in term.match_fields:
                is_name = each.key == NAME_FIELD
                met &= _admitted(self.column(_NAME), each) if is_name else each.admits("")
            matched |= met
        return matched


def _listed(items: Any) -> list[Any]:
    """None is no item, and what cannot be iterated is one."""
    return [] if items is None else list(items) if isinstance(items, Iterable) else [items]


def _selected(column: ArrayT, which: Any, what: str) -> ArrayT:
    index = np.asarray(which)
    try:
        if index.ndim == 1:
            return column[index] if len(index) else column[:0]  # type: ignore[return-value]
    except IndexError:
        pass
    raise ValueError(
        f"select() takes a mask with an entry for each of these {len(column)} {what}, "
        f"or positions from 0 to {len(column) - 1}"
    )


def _pod_set(pods: PodSet) -> PodSet:
    if not isinstance(pods, PodSet):
        raise TypeError(
            f"this needs a PodSet, not a {type(pods).__name__}. "
            "Get one from handle.cluster.select(selector), or from a tally"
        )
    return pods


def _admitted(values: Values[str], requirement: Requirement) -> BoolArray:
    # A hostname has as many values as there are nodes, so look the named ones up.
    if requirement.operator in ("In", "NotIn"):
        named = values.isin(requirement.values)
        return named if requirement.operator == "In" else ~named
    return values.map(requirement.admits)


def _taints(node: Node) -> tuple[Taint, ...] | None:
    return node.spec.taints or None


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

    def without(self, pods: Pods) -> "NodeInfo":
        """This node once these pods have left. At Reserve, the pod itself is already on it."""
        return self.alone.without(pods)[0]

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

    def shortfalls(self, needs: Mapping[str, int]) -> dict[str, int]:
        """How much the node lacks of each of `needs`, such as `pod.needs`; empty if they fit."""
        return {
            resource: amount - free
            for resource, amount in needs.items()
            if (free := max(self.free(resource), 0)) < amount
        }

    @property
    def pods(self) -> list[Pod]:
        """Bound and assumed pods, terminating ones included."""
        pods = self._nodes._tables.pods_on.get(self.name, {}).values()
        if not self._nodes.what_if:
            return list(pods)
        removed = set(self.removed_pods)
        return [pod for pod in pods if pod not in removed] + self.added_pods

    def pods_in(self, pods: PodSet) -> list[Pod]:
        slot_of, slots = self._nodes._tables.pods.slot_of, _pod_set(pods).slots
        return [pod for pod in self.pods if slot_of[pod.uid] in slots]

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
