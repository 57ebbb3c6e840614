"""Calls the methods of plugins: with a deadline, and so that no exception gets out."""

import asyncio
import inspect
import math
import reprlib
from collections.abc import Awaitable, Callable, Sequence
from contextvars import Context, ContextVar, copy_context
from dataclasses import dataclass
from time import perf_counter
from types import CoroutineType
from typing import Any, ClassVar, Protocol, TypeVar

from kubesched.cluster import Nodes
from kubesched.cluster.guard import PLUGIN_FAULTS
from kubesched.framework import log
from kubesched.framework.cyclestate import CycleState, MissingStateError
from kubesched.framework.metrics import Metrics
from kubesched.framework.status import SUCCESS, Code, PluginError, Status
from kubesched.framework.units import Domain, Unit
from kubesched.objects import Pod

T = TypeVar("T")

_BINDING_POINTS = ("PreBind", "Bind", "PostBind")
_BINDING_TIMEOUT = 15 * 60
_EVALUATING_POINTS = ("PreFilter", "Filter", "PreScore", "Score")
# As upstream's metrics spell them, where that is not the method's own name.
_POINT_NAMES = {
    "add_pod": "PreFilterExtensionAddPod",
    "remove_pod": "PreFilterExtensionRemovePod",
    "filter_node": "Filter",
    "explain_node": "Filter",
    "preview_post_filter": "PostFilter",
    "score_node": "Score",
    "normalize_score": "ScoreExtensionNormalize",
    "events_to_register": "QueueingHint",
}


class Callee(Protocol):
    """What a hook needs of its plugin."""

    name: ClassVar[str]
    many_worlds: ClassVar[bool]
    timeout: float


# The plugin whose coroutine, task or deferred function is running.
_owner: ContextVar[Callee | None] = ContextVar("owner", default=None)


class Activity:
    """Which plugins are being called. Another thread may ask, to name one that hangs."""

    def __init__(self) -> None:
        self.running: Hook | None = None
        self.awaited: dict[object, Hook] = {}
        self.extender_calls = 0
        self.last_to_raise: Hook | None = None

    @property
    def waiting(self) -> bool:
        return bool(self.awaited or self.extender_calls)

    @property
    def caller(self) -> Callee | None:
        """The plugin whose code is running."""
        return _owner.get() if self.running is None else self.running.plugin

    def context(self, plugin: Callee | None = None) -> Context:
        """One in which to run more of a plugin's code later; by default, of the caller's."""
        context = copy_context()
        context.run(_owner.set, plugin or self.caller)
        return context

    def describe(self) -> str:
        """Such as "GpuPacker (Score)"; empty when no plugin has been called."""
        running = self.running
        hooks = [running] if running is not None else list(self.awaited.copy().values())
        in_cycle = [hook for hook in hooks if not hook.in_binding_cycle]
        return ", ".join(sorted({str(hook) for hook in in_cycle or hooks}))


class Hook:
    """A plugin at one extension point."""

    def __init__(
        self, plugin: Callee, method: str, profile: str, activity: Activity, metrics: Metrics
    ) -> None:
        self.plugin = plugin
        self.name = plugin.name
        point = self.point = _POINT_NAMES.get(method) or method.title().replace("_", "")
        self.in_binding_cycle = point in _BINDING_POINTS
        self.function: Callable[..., Any] = getattr(plugin, method)
        self.per_node = method in ("filter_node", "score_node")
        self.built_in = is_built_in(type(plugin))
        self.known = hasattr(plugin, "sharing_key")
        """Whether it has declared what it reads, and so that it can be asked without effect."""
        if point in _EVALUATING_POINTS:
            self.count_evaluations: Callable[[float], None] = metrics.counter(
                "plugin_evaluation_total",
                "Times that a plugin judged a pod, or at Filter and Score a pod and a node.",
                ("plugin", "extension_point", "profile"),
            )[plugin.name, point, profile].inc
        self._activity = activity
        self._durations = metrics.histogram(
            "plugin_execution_duration_seconds",
            "Time that one plugin took at one extension point, in a tenth of the attempts.",
            ("plugin", "extension_point", "status"),
            buckets=(0.00001, 1.5, 20),
        )

    def __str__(self) -> str:
        return f"{self.name} ({self.point})"

    def call(self, *arguments: Any, function: Callable[..., Any] | None = None) -> Any:
        """An exception comes back as an Error status. `function` stands in for the method."""
        activity = self._activity
        outer, activity.running = activity.running, self
        try:
            return (function or self.function)(*arguments)
        except PLUGIN_FAULTS as error:
            return self._failed(error)
        finally:
            activity.running = outer

    def require(self, function: Callable[..., T | Status], *arguments: Any) -> T:
        """As `call`, for a function that may run the plugin's code, but a status is raised."""
        result: T | Status = self.call(*arguments, function=function)
        if isinstance(result, Status):
            raise self.error(result)
        return result

    def start(self, state: CycleState, pod: Pod, argument: object) -> Any:
        """As `call`, for a method that may be `async`: then a coroutine comes back, to await.

        Most answers are None or Skip, and making a coroutine would cost more than they do.
        """
        if state._attempt.timed:
            return self.run(state, pod, argument)
        activity = self._activity
        activity.running = self
        try:
            result = self.function(state, pod, argument)
        except PLUGIN_FAULTS as error:
            return self._failed(error)
        finally:
            activity.running = None
        return self.wait(result) if type(result) is CoroutineType else result

    async def run(
        self, state: CycleState, *arguments: Any, function: Callable[..., Any] | None = None
    ) -> Any:
        """As `start`, but always to be awaited."""
        started = perf_counter() if state._attempt.timed else 0
        result = self.call(state, *arguments, function=function)
        if type(result) is CoroutineType:
            result = await self.wait(result)
        if started:
            code = result.code if isinstance(result, Status) else Code.SUCCESS
            series = self._durations[self.name, self.point, code._value_]
            state._attempt.measure(series.observe, perf_counter() - started)
        return result

    def status(self, result: object) -> Status:
        """A result where only None or a Status will do."""
        if result is None:
            return SUCCESS
        if isinstance(result, Status):
            return result
        return wrong(result, 'None for success, or a status such as Status.unschedulable("why")')

    def error(self, status: Status) -> PluginError:
        """The error that ends an attempt, in upstream's words."""
        message = status.message or f"returned {status.code.value}, which {self.point} may not"
        prefix = {
            "Filter": f'running "{self.name}" filter plugin',
            "Score": f'running Score plugins: plugin "{self.name}" failed with',
            "ScoreExtensionNormalize": (
                f'running Score plugins: running Normalize on Score plugins: plugin "{self.name}" '
                "failed with"
            ),
        }.get(self.point, f'running {self.point} plugin "{self.name}"')
        return PluginError(self.name, f"{prefix}: {message}")

    async def wait(self, call: Awaitable[Any]) -> Any:
        """Awaits what `call` gave back for an `async` method, within the plugin's deadline."""
        seconds = self.plugin.timeout
        if self.in_binding_cycle:
            seconds = max(seconds, _BINDING_TIMEOUT)
        self._activity.awaited[call] = self
        outer = _owner.get()
        _owner.set(self.plugin)
        deadline = None if seconds == math.inf else asyncio.timeout(seconds)
        try:
            if deadline is None:
                return await call
            async with deadline:
                return await call
        except asyncio.CancelledError as error:
            task = asyncio.current_task()
            if task is not None and task.cancelling():
                raise
            return self._failed(error)
        except (Exception, SystemExit) as error:
            if deadline is not None and deadline.expired():
                return Status.error(f"gave no answer within {seconds:g} s")
            return self._failed(error)
        finally:
            del self._activity.awaited[call]
            _owner.set(outer)

    def _failed(self, error: BaseException) -> Status:
        self._activity.last_to_raise = self
        if isinstance(error, MissingStateError | PluginError):
            return Status.error(str(error))
        log.error("Plugin raised an exception", exception=error, plugin=self.name, point=self.point)
        return Status.error(f"{type(error).__name__}: {error}")


def is_built_in(plugin: type) -> bool:
    return plugin.__module__.startswith("kubesched.plugins.")


def describe(value: object) -> str:
    # Unlike repr, this survives a value whose own __repr__ fails.
    text = reprlib.repr(value)
    return text if len(text) <= 40 else f"a {type(value).__name__}"


def wrong(result: object, wanted: str) -> Status:
    """The error for an answer that is not of the wanted form. A status speaks for itself."""
    if isinstance(result, Status):
        return result
    return Status.error(f"returned {describe(result)}; return {wanted}")


async def ask_each(
    hook: Hook, state: CycleState, pod: Pod, nodes: Nodes, parallelism: int
) -> list[Any]:
    """One result per node from a method that takes one node. All the calls share one deadline."""
    function = hook.function

    def in_turn(state: CycleState) -> list[Any]:
        return [function(state, pod, node) for node in nodes]

    async def side_by_side(state: CycleState) -> list[Any]:
        results: list[Any] = [None] * len(nodes)
        waiting = enumerate(nodes)

        async def work() -> None:
            for position, node in waiting:
                try:
                    results[position] = await function(state, pod, node)
                except SystemExit as error:
                    # In a task of its own, this would stop the event loop.
                    raise RuntimeError(f"the plugin called exit({error})") from error

        workers = [asyncio.create_task(work()) for _ in range(min(parallelism, len(nodes)))]
        try:
            await asyncio.gather(*workers)
        finally:
            for worker in workers:
                worker.cancel()
        return results

    ask = side_by_side if inspect.iscoroutinefunction(function) else in_turn
    results: list[Any] | Status = await hook.run(state, function=ask)
    if isinstance(results, Status):
        raise hook.error(results)
    return results


@dataclass
class Units:
    """Asks a plugin which pods form a unit, and where to try one. Both methods raise
    `PluginError`: a gang must never be taken for single pods."""

    _unit_of: Hook
    _domains: Hook | None = None

    @property
    def plugin(self) -> str:
        return self._unit_of.name

    def of(self, pod: Pod) -> Unit | None:
        unit = self._unit_of.call(pod)
        if unit is None or isinstance(unit, Unit):
            return unit
        raise self._unit_of.error(wrong(unit, "None or a Unit"))

    def domains(self, unit: Unit, pods: Sequence[Pod], nodes: Nodes) -> list[Domain] | Status:
        if (hook := self._domains) is None:
            return [unit.domain]
        answer: list[Domain] | Status = hook.call(unit, pods, nodes)
        if not isinstance(answer, Status):
            answer = hook.call(answer, function=list)
        if isinstance(answer, Status) and answer.rejected:
            return answer
        if isinstance(answer, list) and all(isinstance(each, Domain) for each in answer):
            return answer
        raise hook.error(wrong(answer, "a rejection, or a list of Domain"))
