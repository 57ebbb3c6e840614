"""Hosts the profiles' plugins on one cluster's state, for a scheduler or for what only asks."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import Context
from dataclasses import KW_ONLY, dataclass, field
from types import CoroutineType
from typing import Any, Protocol, TypeVar

from kubesched.cluster import ClusterState
from kubesched.cluster.guard import guarded
from kubesched.framework import log
from kubesched.framework.api import Api, DryApi
from kubesched.framework.chance import Chance
from kubesched.framework.extenders import Extender, TransportFactory
from kubesched.framework.hints import ClusterEvent
from kubesched.framework.hooks import is_built_in
from kubesched.framework.runtime import Framework
from kubesched.framework.services import Services
from kubesched.framework.status import Status
from kubesched.objects import InputError, Object, Pod
from kubesched.queue import Place, QueuedPod
from kubesched.scheduler.config import Config
from kubesched.scheduler.decide import Decision
from kubesched.scheduler.offline_loop import OfflineLoop

T = TypeVar("T")

Work = Coroutine[Any, Any, object]

_NO_TRANSPORT = "extenders: they cannot be called here. Remove them to go on without."
_FIRST_LOAD_SECONDS = 5
# Rounding may leave a deadline too near to move a virtual clock.
_SHORTEST_SLEEP = 1e-4


class Observer:
    """Records, logs or traces the work. Each method is called on the loop, and must be quick."""

    needs_every_attempt = True
    """If no observer does, a simulation may only count the attempts that repeat a failure."""

    def decided(self, queued: QueuedPod, decision: Decision) -> None:
        """A scheduling cycle has ended. The decision keeps its node if Reserve or Permit failed."""

    def evicted(self, victim: Pod, preemptor: Pod | None) -> None:
        """A plugin has deleted a pod that had a node, to make room for another or not."""

    def binding_ended(self, queued: QueuedPod, node_name: str, status: Status) -> None:
        """A binding cycle has ended; on failure, `status.plugin` names the plugin."""

    def moved(self, queued: QueuedPod, before: Place, cause: str) -> None:
        """A pod has moved to `queued.place`."""


class Auditor(Protocol):
    def saw(self, event: ClusterEvent) -> None:
        """The queue has been told of a change."""

    def after_change(self) -> Awaitable[None]:
        """One entry of the inbox has been applied. The next waits for what this returns."""


class Inbox:
    """The changes that wait for the current scheduling cycle to end."""

    def __init__(self) -> None:
        self.entries: deque[tuple[Callable[..., Any], tuple[Any, ...]]] = deque()
        self._sleeper: asyncio.Future[None] | None = None

    def put(self, function: Callable[..., Any], *arguments: Any) -> None:
        """The function may be `async`; the next entry then waits for it."""
        self.entries.append((function, arguments))
        if self._sleeper is not None:
            self.wake()

    def wake(self) -> None:
        sleeper, self._sleeper = self._sleeper, None
        if sleeper is not None and not sleeper.done():
            sleeper.set_result(None)

    async def sleep(self, seconds: float) -> None:
        """Until there is an entry, `wake` is called, or the time is up."""
        if self.entries:
            return
        loop = asyncio.get_running_loop()
        sleeper = self._sleeper = loop.create_future()
        timer = loop.call_later(max(seconds, _SHORTEST_SLEEP), self.wake)
        try:
            await sleeper
        finally:
            timer.cancel()


@dataclass(eq=False)
class PluginHost(Services):
    """Await `start` before giving it objects of each of `kinds`, and `stop` at the end."""

    config: Config
    server: Api | None = None
    """With none, nothing is ever written."""
    _: KW_ONLY
    seed: int | None = 0
    transport: TransportFactory | None = None
    observers: list[Observer] = field(default_factory=list)

    def __post_init__(self) -> None:
        config, activity = self.config, self.activity
        self.features = config.features
        self.inbox = Inbox()
        self.auditor: Auditor | None = None
        self.cluster = ClusterState(
            lambda pod: self.framework_for(pod) is not None,
            lambda: id(activity.caller),
            config.features,
            lambda: is_built_in(type(activity.caller)),
        )
        self.api = self.server or DryApi(self.cluster)
        self.chance = Chance(self.seed, self.cluster)
        # Ignorable ones go last, as upstream orders them.
        for section in sorted(config.document.extenders, key=lambda section: section.ignorable):
            if self.transport is None:
                raise InputError(_NO_TRANSPORT)
            post = self.transport(section)
            self.extenders.append(Extender(section, post, self.cluster, self.api, activity))
        # What `setup` spawns is held until there is work to schedule.
        self._from_setup: list[tuple[Work, Context]] = []
        self._tasks: dict[asyncio.Task[None], Work] = {}
        self._in_setup = True
        self.frameworks = {each.name: Framework(each, self) for each in config.profiles}
        self._in_setup = False

    @property
    def kinds(self) -> list[type[Object]]:
        """What the profiles' plugins need watched."""
        return self.cluster.kinds

    def framework_to_ask(self, pod: Pod) -> Framework:
        """The first profile stands in for a scheduler that is not configured."""
        return self.framework_for(pod) or next(iter(self.frameworks.values()))

    def framework_for(self, pod: Pod) -> Framework | None:
        return self.frameworks.get(self.config.profile_for(pod))

    async def start(self) -> None:
        """Awaits the plugins' `start`. Raises `InputError` if one fails."""
        for framework in self.frameworks.values():
            await framework.start()

    async def start_background(self) -> None:
        """Starts the tasks that `setup` spawned.

        An offline run may end before they have loaded anything, so there it waits for that.
        """
        from_setup, self._from_setup = self._from_setup, []
        for work, context in from_setup:
            self._start_task(work, context)
        loop = asyncio.get_running_loop()
        if not (self._tasks and isinstance(loop, OfflineLoop)):
            return
        if not await loop.io_finished(_FIRST_LOAD_SECONDS):
            log.warning(
                "A plugin's background task is still busy, so decisions may lack its data. "
                "Load that in the plugin's start()",
                waitedSeconds=_FIRST_LOAD_SECONDS,
            )

    def plugins_with_held_tasks(self) -> list[object]:
        return [context.run(lambda: self.activity.caller) for _, context in self._from_setup]

    async def stop(self) -> None:
        """Cancels the plugins' background tasks, and awaits their `stop`."""
        self.cancel_background()
        for framework in reversed(self.frameworks.values()):
            await framework.stop()

    def cancel_background(self) -> None:
        while self._from_setup:
            self._from_setup.pop()[0].close()
        for task in self._tasks:
            task.cancel()

    async def drain(self) -> None:
        """Applies what is in the inbox."""
        entries = self.inbox.entries
        while entries:
            function, arguments = entries.popleft()
            result = function(*arguments)
            if type(result) is CoroutineType:
                await result
            if self.auditor is not None:
                await self.auditor.after_change()

    async def between_cycles(self, work: Callable[[], Awaitable[T]]) -> T:
        """Awaits `work()` as the owner of the state, as whoever opens a transaction must."""
        answer: asyncio.Future[T] = asyncio.get_running_loop().create_future()

        async def run() -> None:
            try:
                answer.set_result(await work())
            except Exception as error:
                answer.set_exception(error)

        self.inbox.put(run)
        return await asyncio.shield(answer)

    # What plugins ask for through their handle.

    def defer(self, change: Callable[[], object]) -> None:
        context, guarded_change = self.activity.context(), guarded(change, None)

        def apply() -> None:
            # Whatever it returns is dropped, or the inbox would await it with no deadline.
            context.run(guarded_change)

        self.cluster.on_keep(lambda: self.inbox.put(apply))

    def spawn(self, work: Work) -> None:
        """A task from a transaction is part of it: it has no effects yet, and ends if undone."""
        if self._in_setup:
            self._from_setup.append((work, self.activity.context()))
        else:
            task = self._start_task(work, self.activity.context())
            self.cluster.transactions.on_undo(task.cancel)

    def evicted(self, victim: Pod, preemptor: Pod | None, *, counted: bool) -> None:
        for observer in self.observers:
            observer.evicted(victim, preemptor)

    def _start_task(self, work: Work, context: Context) -> "asyncio.Task[None]":
        # Not by `create_task`, with which a task from a binding cycle would pause as that does.
        task = asyncio.Task(_logging_failure(work), context=context)
        self._tasks[task] = work
        task.add_done_callback(lambda task: self._tasks.pop(task).close())
        return task


async def _logging_failure(work: Work) -> None:
    try:
        await work
    except (Exception, SystemExit) as error:
        log.error("A plugin's background task failed", exception=error, task=repr(work))
