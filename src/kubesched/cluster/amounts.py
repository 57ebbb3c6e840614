"""What nodes offer and what is requested on them, and the arrays that are worked out from that."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np

from kubesched.cluster.cache import Cache
from kubesched.cluster.columns import Array, ArrayT, BoolArray, IntArray, read_only
from kubesched.cluster.nodetable import NodeTable
from kubesched.cluster.podtable import MAX_TOTAL, Overlay, PodTable
from kubesched.objects import Pod

DERIVED_ARRAYS = 256
_MEMO_STATES = 64


class Tables:
    """What all views of one cluster share."""

    def __init__(self) -> None:
        self.nodes = NodeTable()
        self.pods = PodTable(self.nodes.allocatable)
        self.pods_on: dict[str, dict[str, Pod]] = {}
        """By node name and UID: bound and assumed pods, also on nodes that are not known."""
        self.derived: Cache[Hashable, Any] = Cache(DERIVED_ARRAYS)
        self.memos: Cache[Hashable, Memo] = Cache(128)
        self.caller: Callable[[], Hashable] = lambda: None
        """Tells which plugin is asking, since the keys of those two caches are each one's own."""
        self.caller_is_built_in: Callable[[], bool] = lambda: False
        self.ranges: dict[str, tuple[int, int]] = {}
        self._latest: tuple[int, int, Hashable] = -1, -1, None

    def forget_nodes(self) -> None:
        """Drops all that was worked out from the nodes as they were."""
        self.derived.clear()
        self.memos.clear()
        self.ranges.clear()
        self.pods.least_free.clear()
        self.pods.overlays.clear()
        self._latest = -1, -1, None

    def latest_amounts(self, row: int) -> Hashable:
        """A value that is equal for nodes that offer and hold the same. The last one is cached,
        since each memo asks for it after a pod is placed."""
        pods = self.pods
        if self._latest[0] != pods.journal.end or self._latest[1] != row:
            offered = self.nodes.nodes[row].status.allocatable
            held = pods.requested.at(row), pods.requested_for_score.at(row)
            self._latest = pods.journal.end, row, (tuple(offered.items()), held)
        return self._latest[2]


class Amounts:
    """In millicores for cpu and whole units for the rest. "pods" is a resource too."""

    __slots__ = ("_overlay", "_rows", "_size", "_tables")

    def __init__(
        self, tables: Tables, rows: IntArray | None = None, overlay: Overlay | None = None
    ) -> None:
        self._tables = tables
        self._rows = rows
        self._overlay = overlay
        self._size = len(tables.nodes.nodes) if rows is None else len(rows)

    def __len__(self) -> int:
        return self._size

    def allocatable(self, resource: str) -> IntArray:
        table = self._tables.nodes
        return self.take(table.allocatable.get(resource, table.zeros).frozen)

    def allocatable_range(self, resource: str) -> tuple[int, int]:
        """The least and the most that any node of the cluster offers. Cached."""
        tables = self._tables
        if resource not in tables.ranges:
            offered = Amounts(tables).allocatable(resource)
            most = int(offered.max(initial=0))
            tables.ranges[resource] = int(offered.min(initial=most)), most
        return tables.ranges[resource]

    def requested(self, resource: str) -> IntArray:
        """The sum over the pods on each node."""
        totals = self._tables.pods.requested
        column = totals.columns.get(resource, self._tables.nodes.zeros)
        requested: IntArray = self.take(column.frozen)
        if self._overlay is None:
            return requested
        changed: IntArray = requested + self.take(self._overlay.change(resource))
        if totals.has_saturated:
            changed[requested == MAX_TOTAL] = MAX_TOTAL
        return changed

    def free(self, resource: str) -> IntArray:
        """Negative on a node that is overcommitted."""
        return self.allocatable(resource) - self.requested(resource)

    def short_of(self, resource: str, amount: int) -> BoolArray | None:
        """The nodes that have less than this free; None if there is no such node."""
        if self._overlay is None and self._size:
            least_free = self._tables.pods.least_free
            if resource not in least_free:
                least_free[resource] = int(Amounts(self._tables).free(resource).min())
            if amount <= least_free[resource]:
                return None
        short = self.free(resource) < amount
        return short if np.count_nonzero(short) else None

    def shortfalls(self, needs: Mapping[str, int]) -> dict[str, IntArray]:
        """For each of `needs`, such as `pod.needs`, that some node lacks: how much of it each node
        lacks. A node fits where all are 0. `NodeInfo.shortfalls` is the same for one node."""
        return {
            resource: amount - self.free(resource).clip(0, amount)
            for resource, amount in needs.items()
            if amount and self.short_of(resource, amount) is not None
        }

    def copies_that_fit(self, needs: Mapping[str, int]) -> IntArray:
        """How many pods with these `needs` each node has room for."""
        copies = np.full(self._size, MAX_TOTAL)
        for resource, amount in needs.items():
            if amount:
                np.minimum(copies, np.maximum(self.free(resource), 0) // amount, out=copies)
        return copies

    def requested_for_score(self, resource: str) -> IntArray:
        """As `requested`, but a container with no cpu or memory request counts as a small one."""
        column = self._tables.pods.requested_for_score.columns.get(resource)
        return self.requested(resource) if column is None else self.take(column.frozen)

    def take(self, array: ArrayT) -> ArrayT:
        """Narrow an array over all nodes to these nodes."""
        rows = self._rows
        try:
            taken: ArrayT = array[: self._size] if rows is None else array.take(rows, 0)  # type: ignore[assignment]
        except (AttributeError, IndexError, TypeError) as error:
            raise TypeError("take() needs an array with an entry for each of nodes.all") from error
        return taken


class Memo:
    """The array behind one key of `Nodes.memo`, which is patched as pods come and go."""

    __slots__ = ("_array", "_by_state", "_end", "_writable", "asked")

    def __init__(self) -> None:
        self.asked = False
        self._end = -(10**18)
        """The journal's end when the array was last right."""
        self._by_state: dict[Hashable, Any] = {}

    def current(self, tables: Tables, compute: Callable[[Amounts], Array]) -> Array:
        journal = tables.pods.journal
        if (rows := journal.since(self._end)) is None:
            self._writable = np.array(compute(Amounts(tables)))
            self._array = read_only(self._writable.view())
        elif len(rows) > 1:
            changed = np.array(rows)
            self._writable[changed] = compute(Amounts(tables, changed))
        elif rows:
            # As replicas are placed, equal nodes pass through the same amounts. Looking up the
            # result for those costs a tenth of what NumPy takes to compute a single row.
            state = tables.latest_amounts(rows[0])
            if state not in self._by_state:
                if len(self._by_state) == _MEMO_STATES:
                    self._by_state.clear()
                self._by_state[state] = compute(Amounts(tables, np.array(rows)))[0]
            self._writable[rows[0]] = self._by_state[state]
        self._end = journal.end
        return self._array
