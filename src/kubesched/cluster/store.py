"""The objects of one kind, as last seen, with the scheduler's own assumptions on top."""

from collections.abc import Callable, Collection, Iterator
from typing import Any, Generic, TypeVar

from kubesched.cluster.guard import guarded
from kubesched.cluster.transaction import Transactions
from kubesched.objects import Object

T = TypeVar("T", bound=Object)

Listener = Callable[[T | None, T | None], None]


class ChangeCount:
    """Of all the stores of one cluster."""

    total = 0


class Store(Generic[T]):
    def __init__(
        self,
        transactions: Transactions,
        changes: ChangeCount,
        on_assumption: Callable[[T, T], None],
    ) -> None:
        self._transactions, self._changes = transactions, changes
        self._on_assumption = on_assumption
        self._by_namespace: dict[str, dict[str, Any]] = {}
        # What an open transaction removes stays as None, so that undoing keeps the order.
        self._removed: set[tuple[str, str]] = set()
        # What the server last said of each object that has an assumption in its place.
        self._observed: dict[str, T] = {}
        self._listeners: list[Listener[T]] = []
        self.version = 0
        """Rises with every change."""

    def get(self, name: str, namespace: str = "") -> T | None:
        in_namespace = self._by_namespace.get(namespace)
        return None if in_namespace is None else in_namespace.get(name)

    def observed(self, name: str, namespace: str = "") -> T | None:
        """The object as the server last reported it, whatever has been assumed since."""
        latest = self.get(name, namespace)
        return None if latest is None else self._observed.get(latest.key, latest)

    def in_namespace(self, namespace: str) -> Collection[T]:
        objects = self._by_namespace.get(namespace, {}).values()
        return [each for each in objects if each is not None] if self._removed else objects

    def __iter__(self) -> Iterator[T]:
        for namespace in self._by_namespace:
            yield from self.in_namespace(namespace)

    def copy(self) -> list[T]:
        """For another thread, which could not iterate while objects come and go."""
        namespaces = list(self._by_namespace.values())
        return [each for some in namespaces for each in list(some.values()) if each is not None]

    def __len__(self) -> int:
        return sum(map(len, self._by_namespace.values())) - len(self._removed)

    def subscribe(self, listener: Listener[T]) -> None:
        """Call `listener(old, new)` for each object now, and after each change from now on."""
        listener = guarded(listener, None)
        self._listeners.append(listener)
        for each in self:
            listener(None, each)

    def assume(self, changed: T) -> None:
        """Show this version until the server reports a later one, or until `restore`."""
        old = self._version_of(changed)
        if (
            old is not None
            and old.uid == changed.uid
            and changed.metadata.revision >= old.metadata.revision
        ):
            self._remember(old)
            self._observed.setdefault(old.key, old)
            self._show(old, changed)

    def restore(self, target: T) -> None:
        """Take back an assumption, if it still stands."""
        assumed = self._version_of(target)
        if assumed is not None and target.key in self._observed:
            self._remember(assumed)
            self._show(assumed, self._observed.pop(target.key))

    def _show(self, old: T, new: T) -> None:
        transactions = self._transactions
        # This is undone even if a ledger's step asks for it, so the listeners' steps must count.
        outer, transactions.in_ledger_step = transactions.in_ledger_step, False
        self._set(old, new)
        transactions.in_ledger_step = outer
        transactions.on_keep(lambda: self._on_assumption(old, new))

    def _remember(self, target: T) -> None:
        """Before a change to the object with this one's name, so that it can be undone."""
        if not self._transactions._open or self._transactions.current is None:
            return
        before, observed = self._version_of(target), self._observed.get(target.key)
        slot = _namespace(target), target.name
        is_new = before is None and slot not in self._removed

        def undo() -> None:
            self._observed.pop(target.key, None)
            if observed is not None:
                self._observed[target.key] = observed
            now = self._version_of(target)
            if before is not None and now is not before:
                self._set(now, before)
            elif before is None and now is not None:
                self._remove(now)
            if is_new:
                self._purge(*slot)

        self._transactions.on_undo(undo)

    def _put(self, old: T | None, new: T) -> bool:
        """Take a report from the server; False if an assumption still hides it."""
        if old is not None and self._observed and new.key in self._observed:
            if new.metadata.revision <= old.metadata.revision:
                self._observed[new.key] = new
                return False
            del self._observed[new.key]
        self._set(old, new)
        return True

    def _remove(self, old: T) -> None:
        self._observed.pop(old.key, None)
        namespace, name = _namespace(old), old.name
        self._by_namespace[namespace][name] = None
        self._removed.add((namespace, name))
        self._transactions.on_keep(lambda: self._purge(namespace, name))
        self._announce(old, None)

    def _purge(self, namespace: str, name: str) -> None:
        if (namespace, name) in self._removed:
            self._removed.remove((namespace, name))
            del self._by_namespace[namespace][name]
            if not self._by_namespace[namespace]:
                del self._by_namespace[namespace]

    def _version_of(self, target: T) -> T | None:
        return self.get(target.metadata.name, _namespace(target))

    def _set(self, old: T | None, new: T) -> None:
        if self._removed:
            self._removed.discard((_namespace(new), new.name))
        self._by_namespace.setdefault(_namespace(new), {})[new.metadata.name] = new
        self._announce(old, new)

    def _announce(self, old: T | None, new: T | None) -> None:
        self.version += 1
        self._changes.total += 1
        for listener in self._listeners:
            listener(old, new)


def _namespace(target: Object) -> str:
    return target.metadata.namespace if target.KIND.namespaced else ""
