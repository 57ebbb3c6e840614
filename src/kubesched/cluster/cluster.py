"""What the scheduler believes about the cluster."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar

from kubesched.cluster.amounts import Tables
from kubesched.cluster.cache import Cache
from kubesched.cluster.guard import guarded
from kubesched.cluster.podsets import PodSet, Query, Tally
from kubesched.cluster.store import Listener, Store
from kubesched.cluster.transaction import Transactions
from kubesched.cluster.view import NodeInfo, Nodes
from kubesched.objects import Features, Object, Pod, Selector
from kubesched.objects.features import DEFAULT_FEATURES

T = TypeVar("T", bound=Object)
K = TypeVar("K", bound=Hashable)
S = TypeVar("S")


class ClusterView:
    """The side that plugins read. It changes only between scheduling cycles."""

    def __init__(self, features: Features = DEFAULT_FEATURES) -> None:
        self.features = features
        self._tables = Tables()
        self.transactions = Transactions()
        self._stores: dict[type[Object], Store[Any]] = {}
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
                self.transactions, lambda old, new: self.on_assumption(old, new)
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
        return self._tables.pods.tallies.get(keys_of, selector_of, self._tables.pods.pods)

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
        """In a transaction, have `step` called if it is undone. Outside of one, do nothing.

        Listeners are told of an undoing as of any change, so an index needs no steps. A ledger
        that remembers more than the objects say registers one with each change to itself.
        """
        if self.transactions.current is not None:
            self.transactions.on_undo(guarded(step, None))

    def on_keep(self, effect: Callable[[], object]) -> None:
        """Call `effect` now; in a transaction, only once that is kept."""
        self.transactions.on_keep(guarded(effect, None))

    def cache(self, size: int) -> Cache[Any, Any]:
        """A new bounded cache that is emptied when idle."""
        self._caches.append(Cache(size))
        return self._caches[-1]
