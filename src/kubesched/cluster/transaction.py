"""Changes to the cluster's state that are undone by a log unless they are kept.

A context variable says which transaction the running code is in, so a task that was started
outside it goes on changing the real state and making real requests.
"""

import asyncio
import types
from collections.abc import Callable, Coroutine, Generator
from contextvars import ContextVar
from functools import partial
from typing import Any, Literal, Self, TypeVar

T = TypeVar("T")

Step = Callable[[], object]

_current: "ContextVar[Transaction | None]" = ContextVar("transaction", default=None)


class LedgerStep(partial[object]):
    """A plugin's undo step. If it registers its own reverse, the two would take turns for ever."""


class Transaction:
    """Use it with `async with`. Everything is undone at the end, unless `keep` was called."""

    def __init__(self, transactions: "Transactions") -> None:
        self._transactions = transactions
        self._outer = transactions.current
        self._undo_steps: list[Step] = []
        self._effects: list[Step] = []
        self._keep = False
        self._state: Literal["open", "kept", "undone"] = "open"

    def keep(self) -> None:
        """An exception still undoes it, as does the undoing of a transaction around it."""
        self._keep = True

    async def __aenter__(self) -> Self:
        stack = self._transactions._open
        if self._outer is not (stack[-1] if stack else None):
            raise RuntimeError("a transaction must be nested in the one that is open, if any")
        stack.append(self)
        self._token = _current.set(self)
        return self

    async def __aexit__(self, kind: object, error: object, traceback: object) -> None:
        keep = self._keep and error is None
        try:
            if not keep:
                await self._undo()
        finally:
            self._state = "kept" if keep else "undone"
            _current.reset(self._token)
            self._transactions._close()
        if keep:
            for step in self._undo_steps:
                self._transactions.on_undo(step)
            for effect in self._effects:
                self._transactions.on_keep(effect)
        self._undo_steps, self._effects = [], []

    async def _undo(self) -> None:
        # Listeners are told of each reversal, and the steps that they then log are undone too.
        cancelled = None
        while self._undo_steps:
            step = self._undo_steps.pop()
            self._transactions.in_ledger_step = type(step) is LedgerStep
            if isinstance(result := step(), types.CoroutineType):
                try:
                    await result
                except asyncio.CancelledError as error:
                    cancelled = error
        if cancelled is not None:
            raise cancelled


class Transactions:
    """The open transactions of one cluster."""

    def __init__(self) -> None:
        self._open: list[Transaction] = []
        self._waiters: list[asyncio.Future[None]] = []
        self.in_ledger_step = False

    @property
    def current(self) -> Transaction | None:
        """A task that outlives an undone transaction stays in it, and so has no effects."""
        transaction = _current.get()
        while transaction is not None and transaction._state == "kept":
            transaction = transaction._outer
        return transaction if transaction and transaction._transactions is self else None

    def on_undo(self, step: Step) -> None:
        if self._open and (transaction := self.current) and transaction._state == "open":
            transaction._undo_steps.append(step)

    def on_keep(self, effect: Step) -> None:
        if (transaction := self.current) is None:
            effect()
        elif transaction._state == "open":
            transaction._effects.append(effect)

    def start_excluded(self, work: Coroutine[Any, Any, T], **options: Any) -> "asyncio.Task[T]":
        """A task that pauses whenever a transaction is open, so that it never sees one.

        The tasks that it starts are paused too, if the loop has `task_factory`.
        """
        return asyncio.Task(_Excluded(self, work), **options)

    def task_factory(self, loop: asyncio.AbstractEventLoop, work: Any, **options: Any) -> Any:
        """For `loop.set_task_factory`."""
        task = asyncio.current_task(loop)
        start = self.start_excluded if task and type(task.get_coro()) is _Excluded else asyncio.Task
        return start(work, loop=loop, **options)

    def _close(self) -> None:
        self._open.pop()
        self.in_ledger_step = False
        if not self._open:
            waiters, self._waiters = self._waiters, []
            for waiter in waiters:
                if not waiter.done():
                    waiter.set_result(None)


class _Excluded(Coroutine[Any, Any, T]):
    """Stands between a task and its work, and holds a turn back while a transaction is open."""

    def __init__(self, transactions: Transactions, work: Coroutine[Any, Any, T]) -> None:
        self._transactions, self._work = transactions, work
        self._error: Any = None

    def send(self, value: None) -> Any:
        transactions = self._transactions
        if transactions._open and not transactions.current:
            transactions._waiters.append(asyncio.get_running_loop().create_future())
            return next(iter(transactions._waiters[-1]))
        error, self._error = self._error, None
        return self._work.send(None) if error is None else self._work.throw(error)

    def throw(self, error: Any, *_: Any) -> Any:
        self._error = error
        return self.send(None)

    def close(self) -> None:
        self._work.close()

    def __await__(self) -> Generator[Any, None, T]:
        return self._work.__await__()
