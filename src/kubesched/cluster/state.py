"""What the scheduler believes about the cluster: as plugins read it, and as it is changed."""

from collections.abc import Callable, Collection, Hashable, Iterable
from typing import Any, TypeVar

from msgspec import Struct

from kubesched.cluster.amounts import DERIVED_ARRAYS, Tables
from kubesched.cluster.cache import Cache
from kubesched.cluster.columns import drop_unused
from kubesched.cluster.guard import guarded
from kubesched.cluster.podsets import PodSet, Query, Tally
from kubesched.cluster.store import ChangeCount, Listener, Store
from kubesched.cluster.transaction import LedgerStep, Transaction, Transactions
from kubesched.cluster.view import NodeInfo, Nodes
from kubesched.objects import Features, Node, Object, Pod, Selector
from kubesched.objects.features import DEFAULT_FEATURES

T = TypeVar("T", bound=Object)
K = TypeVar("K", bound=Hashable)
S = TypeVar("S")


class Change(Struct):
    old: Any
    new: Any
    placed: Pod | None = None
    """For a pod: how it was counted on a node before, if it was."""
    nominee: Pod | None = None
    """For a pod: the nomination that it lost by this change, if any."""


class ClusterView:
    """The side that plugins read. It changes only between scheduling cycles."""

    def __init__(self, features: Features = DEFAULT_FEATURES) -> None:
        self.features = features
        self._tables = Tables()
        self.transactions = Transactions()
        self._stores: dict[type[Object], Store[Any]] = {}
        self._changes = ChangeCount()
        self._placed: dict[str, Pod] = {}
        self._nominees: dict[str, Pod] = {}
        self._nominees_on: dict[str, dict[str, Pod]] = {}
        self._placement_listeners: list[Listener[Pod]] = []
        self._shared: dict[object, Any] = {}
        self._caches: list[Cache[Any, Any]] = []
        self.on_assumption: Callable[[Object, Object], None] = lambda old, new: None

    @property
    def nodes(self) -> Nodes:
        return Nodes(self._tables)

    def node(self, name: str) -> NodeInfo | None:
        row = self._tables.nodes.row_of.get(name)
        return None if row is None else self.nodes[row]

    def objects(self, kind: type[T]) -> Store[T]:
        """All objects of a kind. Asking for a kind during `setup` is what gets it watched."""
        if kind not in self._stores:
            self._stores[kind] = Store(
                self.transactions, self._changes, lambda old, new: self.on_assumption(old, new)
            )
        return self._stores[kind]

    def select(
        self,
        selector: Selector,
        namespaces: Iterable[str] | None = None,
        *,
        terminating: bool = True,
    ) -> PodSet:
        """The placed pods that match. Good for this cycle; asking again is cheap."""
        within = None if namespaces is None else frozenset(namespaces)
        return self._tables.pods.selections.get(Query(selector, within, terminating))

    def tally(
        self,
        keys_of: Callable[[Pod], Iterable[K]],
        selector_of: Callable[[K], Selector] | None = None,
    ) -> Tally[K]:
        """Group placed pods by `keys_of(pod)` from now on. It may read nothing but the pod."""
        table = self._tables.pods
        table.tallies.read_whole_pods |= not self._tables.caller_is_built_in()
        return table.tallies.get(keys_of, selector_of, table.pods)

    def placed(self, pod: Pod) -> Pod | None:
        """The pod as it is counted on its node, if it is bound or assumed."""
        return self._placed.get(pod.metadata.uid)

    def subscribe_to_placements(self, listener: Listener[Pod]) -> None:
        """Call `listener(old, new)` as bound and assumed pods come, change and go."""
        listener = guarded(listener, None)
        self._placement_listeners.append(listener)
        for pod in self._placed.values():
            listener(None, pod)

    def nominated_node(self, pod: Pod) -> str:
        """From memory, which the pod's status may lag behind. Empty if there is none."""
        nominee = self.nominee(pod)
        return "" if nominee is None else nominee.spec.node_name

    def nominee(self, pod: Pod) -> Pod | None:
        """The pod as it would be on the node that it is nominated to, if there is one."""
        return self._nominees.get(pod.metadata.uid)

    def nominees(self, node_name: str | None = None) -> list[Pod]:
        """Those of one node, or all."""
        nominees = self._nominees if node_name is None else self._nominees_on.get(node_name, {})
        return list(nominees.values())

    def shared(self, factory: "Callable[[ClusterView], S]") -> S:
        """One `factory(cluster)` for all profiles, for what they must not hand out twice."""
        if factory not in self._shared:
            self._shared[factory] = factory(self)
        shared: S = self._shared[factory]
        return shared

    def on_undo(self, step: Callable[[], object]) -> None:
        """In a transaction, have `step` called if it is undone. Otherwise, do nothing.

        Listeners are told of an undoing as of any change, so an index needs no steps. A ledger
        that remembers more than the objects say registers one with each change to itself. A
        step may call this too, to no effect.
        """
        if self.transactions.current is not None and not self.transactions.in_ledger_step:
            self.transactions.on_undo(LedgerStep(guarded(step, None)))

    def on_keep(self, effect: Callable[[], object]) -> None:
        """Call `effect` now; in a transaction, only once that is kept."""
        self.transactions.on_keep(guarded(effect, None))

    def cache(self, size: int) -> Cache[Any, Any]:
        """A new bounded cache that is emptied when idle."""
        self._caches.append(Cache(size))
        return self._caches[-1]


class ClusterState(ClusterView):
    """The side that only the scheduler uses: changing it."""

    def __init__(
        self,
        serves: Callable[[Pod], bool] = lambda pod: True,
        caller: Callable[[], Hashable] = lambda: None,
        features: Features = DEFAULT_FEATURES,
        caller_is_built_in: Callable[[], bool] = lambda: False,
    ) -> None:
        """`serves` tells the pods whose nominations count, and `caller` the plugin that runs."""
        super().__init__(features)
        self._tables.caller, self._tables.caller_is_built_in = caller, caller_is_built_in
        self._serves = serves
        self._recounts = features.resize_compares_totals or not features.resize_counts_status
        self._assumed: set[str] = set()
        # Pods whose nomination was decided here. Their status only echoes it, late.
        self._decided: set[str] = set()
        self._aged_at = 0
        self._pod_moves = 0
        self.objects(Node)
        self.objects(Pod)

    @property
    def kinds(self) -> list[type[Object]]:
        return list(self._stores)

    @property
    def version(self) -> int:
        """Rises with any change but to a pod that has neither a node nor a nomination."""
        return self._pod_moves + self._changes.total - self._stores[Pod].version

    def has_any(self, kind: type[Object]) -> bool:
        """Unlike `objects`, this does not get the kind watched."""
        return bool(self._stores.get(kind))

    def has_listeners(self, kind: type[Object]) -> bool:
        return bool(self.objects(kind)._listeners)

    def transaction(self) -> Transaction:
        """For `async with`. It costs what it changes, and may be nested in another."""
        return Transaction(self.transactions)

    def apply(self, reported: Object, *, deleted: bool = False) -> list[Change]:
        """Take a report from the server, and return what changed."""
        if self._recounts and isinstance(reported, Pod):
            reported = reported.counted_with(self.features)
        store = self.objects(type(reported))
        old = store._version_of(reported)
        deleted = deleted or (isinstance(reported, Pod) and reported.finished)
        changes = []
        if old is not None and (deleted or old.metadata.uid != reported.metadata.uid):
            if type(old) is Node and self.transactions.current is not None:
                # The last row would take the node's place, and ties go by position.
                raise ValueError(f"a transaction cannot remove the node {old.name}; cordon it")
            store._remember(old)
            changes.append(self._track(old, None))
            store._remove(old)
            old = None
        if not deleted:
            store._remember(reported)
            change = self._track(old, reported)
            if store._put(old, reported):
                changes.append(change)
        return changes

    def missing_from(
        self, kind: type[Object], listed: Iterable[Object], unreadable: Collection[str]
    ) -> list[Object]:
        """What a fresh list shows to be deleted: neither in it nor, by key, `unreadable`."""
        keys = {each.key for each in listed}.union(unreadable)
        return [each for each in self.objects(kind) if each.key not in keys]

    def assume(self, pod: Pod, node_name: str) -> Pod:
        """Count the pod on the node until the server confirms it, or until `forget`."""
        assumed = pod.on(node_name)
        self._remember_pod(pod)
        self._assumed.add(pod.metadata.uid)
        self._set_nominee(pod, "")
        self._set_placed(pod, assumed)
        return assumed

    def forget(self, pod: Pod) -> Pod | None:
        """Take an assumed pod off its node and return it. A bound pod stays."""
        if pod.uid not in self._assumed:
            return None
        self._remember_pod(pod)
        self._assumed.remove(pod.uid)
        return self._set_placed(pod, None)

    def nominate(self, pod: Pod, node_name: str) -> Pod | None:
        """Set or clear a pending pod's nomination, and return the one that it loses."""
        current = self.current(pod)
        if current is None or pod.uid in self._placed:
            return None
        self._remember_pod(pod)
        self._decided.add(pod.uid)
        return self._set_nominee(current, node_name)

    def current(self, pod: Pod) -> Pod | None:
        """The latest version of this very pod; None if it is gone or another has its name."""
        latest = self.objects(Pod)._version_of(pod)
        return latest if latest is not None and latest.metadata.uid == pod.metadata.uid else None

    def age_caches(self) -> None:
        """Drop what has not been used since the last call."""
        for cache in self._aging_caches():
            cache.age()
        self._aged_at = self._tables.nodes.version
        drop_unused(self._tables.nodes.allocatable)
        self._tables.pods.drop_unused_resources()

    @property
    def has_caches_to_age(self) -> bool:
        return any(self._aging_caches())

    def sizes(self) -> dict[str, int]:
        return {
            "nodes": len(self._tables.nodes.nodes),
            "pods": len(self._placed),
            "assumed_pods": len(self._assumed),
            "nominated_pods": len(self._nominees),
            "cache_entries": sum(map(len, {*self._aging_caches(), self._tables.nodes.coded})),
        }

    def _aging_caches(self) -> list[Cache[Any, Any]]:
        tables, nodes, pods = self._tables, self._tables.nodes, self._tables.pods
        caches: list[Cache[Any, Any]] = [tables.derived, tables.memos, *self._caches]
        caches += pods.counts, pods.selections.sets
        # A column takes a pass over all nodes to build, and no work to keep while none changes.
        if nodes.version != self._aged_at or not nodes.nodes:
            caches.append(nodes.coded)
        return caches

    def _track(self, old: Any, new: Any) -> Change:
        subject = old if new is None else new
        if type(subject) is Pod:
            return self._track_pod(subject, old, new)
        if type(subject) is Node:
            self._remember_node(old, new)
            self._track_node(old, new)
        return Change(old, new)

    def _track_node(self, old: Any, new: Node | None) -> None:
        tables = self._tables
        version = tables.nodes.version
        if new is None:
            # In reverse, so that undoing a node's arrival frees slots in the order that they had.
            for pod in [*tables.pods_on.get(old.name, {}).values(), *self.nominees(old.name)][::-1]:
                tables.pods.remove(pod)
            row, last = tables.nodes.row_of[old.name], len(tables.nodes.nodes) - 1
            tables.nodes.remove(old.name)
            if row != last:
                tables.pods.move_node(last, row)
        elif old is None:
            row = tables.nodes.put(new)
            tables.pods.fit_nodes(tables.nodes.capacity)
            for pod in tables.pods_on.get(new.name, {}).values():
                tables.pods.add(pod, row, nominated=False)
            for pod in self.nominees(new.name):
                tables.pods.add(pod, row, nominated=True)
        else:
            tables.nodes.put(new)
        if tables.nodes.version != version:
            tables.forget_nodes()

    def _remember_node(self, old: Node | None, new: Node) -> None:
        """The derived arrays are set aside, since each took a pass over all nodes to make."""
        if self.transactions.current is None:
            return
        tables = self._tables
        derived, tables.derived = tables.derived, Cache(DERIVED_ARRAYS)

        def undo() -> None:
            self._track_node(new, old)
            tables.derived = derived

        self.transactions.on_undo(undo)

    def _remember_pod(self, pod: Pod) -> None:
        if not self.transactions._open or self.transactions.current is None:
            return
        uid = pod.metadata.uid
        placed, nominee = self._placed.get(uid), self._nominees.get(uid)
        memberships = [(uids, uid in uids) for uids in (self._assumed, self._decided)]
        by_node = self._nominees_on if placed is None else self._tables.pods_on
        node_name = on_node.spec.node_name if (on_node := placed or nominee) else ""
        in_order = list(by_node.get(node_name, ()))

        def undo() -> None:
            for uids, was_in in memberships:
                (uids.add if was_in else uids.discard)(uid)
            if nominee is None:
                self._set_nominee(pod, "")
            if self._placed.get(uid) is not placed:
                self._set_placed(pod, placed)
            if nominee is not None:
                self._set_nominee(nominee, node_name)
            if in_order:
                by_node[node_name] = {each: by_node[node_name][each] for each in in_order}

        self.transactions.on_undo(undo)

    def _track_pod(self, pod: Pod, old: Pod | None, new: Pod | None) -> Change:
        uid = pod.metadata.uid
        self._remember_pod(pod)
        if new is None or new.spec.node_name:
            self._assumed.discard(uid)
            self._decided.discard(uid)
            nominee = self._set_nominee(pod, "")
            return Change(old, new, self._set_placed(pod, new), nominee)
        if uid in self._assumed:
            return Change(old, new)
        node_name = new.status.nominated_node_name if self._serves(new) else ""
        if uid in self._decided:
            node_name = self.nominated_node(new)
        return Change(old, new, self._set_placed(pod, None), self._set_nominee(new, node_name))

    def _set_placed(self, pod: Pod, new: Pod | None) -> Pod | None:
        old = self._placed.get(pod.metadata.uid)
        if old is None and new is None:
            return None
        if old is None or new is None or not self._tables.pods.refresh(old, new):
            self._retable(old, new, nominated=False)
        self._pod_moves += 1
        _refile(self._placed, self._tables.pods_on, old, new)
        for listener in self._placement_listeners:
            listener(old, new)
        return old

    def _set_nominee(self, pod: Pod, node_name: str) -> Pod | None:
        old = self._nominees.get(pod.metadata.uid)
        new = pod.on(node_name) if node_name else None
        if old is None and new is None:
            return None
        self._retable(old, new, nominated=True)
        self._pod_moves += 1
        _refile(self._nominees, self._nominees_on, old, new)
        return None if old is None or old.spec.node_name == node_name else old

    def _retable(self, old: Pod | None, new: Pod | None, *, nominated: bool) -> None:
        """Only pods on known nodes are in the table."""
        table, row_of = self._tables.pods, self._tables.nodes.row_of
        if old is not None and old.spec.node_name in row_of:
            table.remove(old)
        if new is not None and new.spec.node_name in row_of:
            table.add(new, row_of[new.spec.node_name], nominated=nominated)


def _refile(
    by_uid: dict[str, Pod], by_node: dict[str, dict[str, Pod]], old: Pod | None, new: Pod | None
) -> None:
    if old is not None:
        uid, node_name = old.metadata.uid, old.spec.node_name
        del by_uid[uid], by_node[node_name][uid]
        if not by_node[node_name]:
            del by_node[node_name]
    if new is not None:
        by_uid[new.metadata.uid] = new
        by_node.setdefault(new.spec.node_name, {})[new.metadata.uid] = new
