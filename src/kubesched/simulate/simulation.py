"""The core, the in-memory API server and the controllers, on one virtual clock."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Container, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import UTC, datetime
from typing import Any, TypeVar

from kubesched.framework.extenders import TransportFactory
from kubesched.manifests import Manifests
from kubesched.objects import InputError, Node, Object, Pod
from kubesched.objects.devices import ResourceSlice
from kubesched.queue import Place
from kubesched.scheduler import Observer, Scheduler
from kubesched.scheduler.config import Config
from kubesched.scheduler.decide import NO_NODES
from kubesched.simulate.controllers import Controllers
from kubesched.simulate.drain import Drain
from kubesched.simulate.idle import IdleSkipper
from kubesched.simulate.memory import MemoryApi
from kubesched.simulate.pod_outcomes import PodOutcome, PodOutcomes
from kubesched.simulate.readiness import ready_since
from kubesched.simulate.termination import TerminationGuard
from kubesched.simulate.virtualtime import VirtualClock, VirtualLoop

T = TypeVar("T")

EPOCH = datetime(2025, 1, 1, tzinfo=UTC)
_FAR_FUTURE = datetime(9000, 1, 1, tzinfo=UTC)


class Simulation(AbstractContextManager["Simulation"]):
    """Load it with objects of at least `scheduler.kinds`, run it, and close it."""

    controllers: Controllers
    """Set by `load`, as `drain` is."""
    drain: Drain

    def __init__(
        self,
        config: Config,
        *,
        seed: int = 0,
        transport: TransportFactory | None = None,
        observers: Iterable[Observer] = (),
        timing: bool = False,
    ) -> None:
        """`timing` also measures extension points and plugins, for the metrics."""
        self.loop = VirtualLoop()
        self.clock = VirtualClock(self.loop, EPOCH)
        self.api = MemoryApi(self.loop, self.clock)
        self.outcomes = PodOutcomes(self.clock.now)
        try:
            self.scheduler = Scheduler(
                config.without_extender_binds(),
                self.api,
                clock=self.clock,
                seed=seed,
                transport=transport,
                observers=[self.outcomes, *observers],
                offline=True,
                timing=timing,
            )
        except BaseException:
            self.loop.close()
            raise
        self.scheduler.observers.append(TerminationGuard(self.scheduler, self.api))
        self.loop.expects_answer = lambda: self.scheduler.activity.waiting
        self._idle = IdleSkipper(self.scheduler, self.api)
        self._error: Exception | None = None
        self.loop.set_exception_handler(self._stop_on_error)
        self.api.subscribe(Pod, self.outcomes.pod_changed)
        for kind in self.scheduler.kinds:
            self.api.subscribe(kind, self._report)
        self.loaded = False
        self.started_at = 0.0
        """When the changes were made. A scenario's times and `until` count from it."""
        self.running_before: list[Pod] = []
        """The pods on nodes just before the changes."""
        self._running: asyncio.Task[None] | None = None
        self._intercept: Callable[[Pod], Pod | None] | None = None

    def load(self, manifests: Manifests) -> None:
        pods = (each for each in manifests.objects if isinstance(each, Pod))
        # Pods that start now must be the youngest, for preemption's and scale-downs' sake.
        times = (at for pod in pods for at in (pod.status.start_time, ready_since(pod)))
        later = (at for at in times if at and at.tzinfo and EPOCH < at < _FAR_FUTURE)
        self.clock.epoch = max(later, default=EPOCH)
        # Nodes and devices first, or each would wake every pod whose claim is yet to come.
        for obj in sorted(manifests.objects, key=lambda o: type(o) not in (Node, ResourceSlice)):
            self.api.restore(obj)
        for pod in [each for each in self.api.objects(Pod) if each.being_preempted]:
            self.api.terminate(pod)
        self.controllers = Controllers(self.api, manifests)
        self.drain = Drain(self.api, self.controllers.kubelet, self.controllers.budgets)
        self.loaded = True

    def settle(self, manifests: Manifests) -> None:
        """Load and run, but spend no minutes on retrying pods that only an event would help."""
        self.load(manifests)
        self._run(math.inf, lambda: self._settled(None))

    def run(self, until: float | None = None, resting: Container[str] = ()) -> None:
        """Up to a virtual time; with none, until only retries of the same failures are left.

        The end does not wait for the flush to retry the pods whose UIDs are in `resting`.
        """
        if until is None:
            self._run(math.inf, lambda: self._settled(resting))
        else:
            self._run(until, lambda: False)

    def _run(self, deadline: float, finished: Callable[[], bool]) -> None:
        def when_idle() -> bool:
            if not (is_finished := finished()):
                self._idle.skip(deadline)
            return is_finished

        if self._running is None:
            self.complete(self.scheduler.start())
            self._running = self.loop.create_task(self.scheduler.run())
            self._running.add_done_callback(self._stop_on_crash)
        # The caller's changes cause retries too, which must not count as an endless loop.
        self.scheduler.instant_retries.clear()
        self.loop.call_soon(self.controllers.settle)
        self.loop.run_until(deadline, when_idle)
        if self._error is not None:
            raise self._error
        if self._running.done():
            self._running.result()

    def complete(self, work: Awaitable[T]) -> T:
        """Run a coroutine on the simulation's loop, between two runs."""
        return self.loop.run_until_complete(work)

    def between_cycles(self, work: Callable[[], Awaitable[T]]) -> T:
        """Ask the scheduler's plugins something, after a run, with no cycle under way."""
        return self.complete(self.scheduler.between_cycles(work))

    @contextmanager
    def intercepting_pods(self, intercept: Callable[[Pod], Pod | None]) -> Iterator[None]:
        """Shows the scheduler pending pods as `intercept` returns them. None hides a pod."""
        outer, hidden = self._intercept, {}

        def chained(pod: Pod) -> Pod | None:
            if (shown := intercept(pod)) is None:
                hidden[pod.uid] = pod
                return None
            return shown if outer is None else outer(shown)

        self._intercept = chained
        try:
            yield
        finally:
            self._intercept = outer
        for pod in filter(None, map(self.api.current, hidden.values())):
            self._report(None, pod)

    def pods_on_nodes(self) -> list[Pod]:
        """With those that are terminating, which still hold their room."""
        return [pod for pod in self.api.objects(Pod) if pod.spec.node_name and not pod.finished]

    def pod_outcomes(self) -> list[PodOutcome]:
        """Every pod that needed a node, by name."""
        outcomes = sorted(self.outcomes.by_uid.values(), key=lambda each: each.pod.key)
        for each in outcomes:
            if each.pending and self.scheduler.framework_for(each.pod) is None:
                name = each.pod.spec.scheduler_name
                each.message = f"no profile is named {name!r}, which is the pod's scheduler"
            elif each.pending and (queued := self.scheduler.queue.get(each.pod)) is not None:
                each.message = queued.message or each.message
        return outcomes

    def close(self) -> None:
        running, self._running = self._running, None
        with self.loop:
            if running is not None:
                running.cancel()
            self.complete(self.scheduler.stop())

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _report(self, old: Object | None, new: Object | None) -> None:
        reported = new or old
        if self._intercept is not None and isinstance(new, Pod) and not new.spec.node_name:
            reported = self._intercept(new)
        if reported is not None:
            self.scheduler.notify(reported, new is None)

    def _stop_on_crash(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled():
            self.loop.stop()

    def _stop_on_error(self, loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        """Controllers work in the loop's callbacks, where an error would only be logged."""
        error = context.get("exception")
        if isinstance(error, Exception if "handle" in context else InputError):
            self._error = error
            loop.stop()
        else:
            loop.default_exception_handler(context)

    def _settled(self, resting: Container[str] | None) -> bool:
        """None lets every pod rest in the pool."""
        awaited = self.scheduler.activity.awaited.values()
        if self.api.timers or any(hook.point == "PostBind" for hook in awaited):
            return False
        # A pod that found no nodes at all only backs off, and a node may have come since.
        stale = NO_NODES.message if self.api.objects(Node) else None
        return all(
            (each.place is Place.POOL and (resting is None or each.pod.uid in resting))
            or (self.outcomes.is_settled(each) and each.message != stale)
            for each in self.scheduler.queue
        )
