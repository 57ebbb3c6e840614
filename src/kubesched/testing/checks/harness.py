"""A cluster with the plugin in it, and a second plugin that injects failures."""

import io
import logging
import random
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from functools import cache, partial
from typing import Any, Literal, NamedTuple, Self

from kubesched.cluster import Nodes
from kubesched.framework.cyclestate import CycleState
from kubesched.framework.hints import Hint
from kubesched.framework.plugin import Plugin
from kubesched.framework.status import Code, PluginError, Status
from kubesched.manifests.kinds import Json
from kubesched.objects import Object, Pod
from kubesched.questions.configuration import read_config
from kubesched.scheduler.config import Config
from kubesched.scheduler.decide import decide, place, score
from kubesched.simulate.simulation import Simulation
from kubesched.testing.checks.introspection import PluginInternals, Saved
from kubesched.testing.cluster import Cluster

Setup = Literal["usual", "injector first", "alone"]
"""Usually the injector runs after the plugin. Alone, the plugin does not score, and is the only
filter, so that no other plugin's hint wakes a pod in its place."""

_FIT = "NodeResourcesFit"
_INJECTED = Status.unresolvable("injected failure")


class PluginUnderTest(PluginInternals):
    def __init__(self, plugin: type[Plugin], args: Json) -> None:
        super().__init__(plugin)
        self.plugin, self.args = plugin, args
        self.crashes: list[tuple[str, BaseException]] = []
        """Where the core has caught an exception in the latest harness, and which."""
        self.unreserve_errors: list[str] = []
        # Each is loaded once, for hundreds of harnesses.
        self.config = cache(partial(_config, self))

    def has(self, *methods: str) -> bool:
        return any(hasattr(self.plugin, method) for method in methods)

    @contextmanager
    def isolated(self) -> Iterator[Self]:
        """Diverts prints and the log, full of injected failures, and resets global state after."""
        logger, handler = logging.getLogger("kubesched"), logging.Handler()
        handler.addFilter(self._note)
        before, chance = (logger.handlers, logger.propagate), random.getstate()
        logger.handlers, logger.propagate = [handler], False
        try:
            with redirect_stdout(io.StringIO()):
                yield self
        finally:
            logger.handlers, logger.propagate = before
            random.setstate(chance)
            self.reset()

    def _note(self, record: logging.LogRecord) -> bool:
        fields = getattr(record, "fields", {})
        if record.exc_info and record.exc_info[1] and fields.keys() & {"point", "callback", "task"}:
            self.crashes.append((fields.get("point", "a callback"), record.exc_info[1]))
        elif record.msg == "Unreserve failed":
            self.unreserve_errors.append(fields["err"])
        return False


class FaultInjector(Plugin):
    """Keeps every pod out of the queue until `Harness.attempt` names it, with its fault."""

    def setup(self) -> None:
        self.faults: dict[str, str] = {}
        self.preferred_node = ""
        self.has_unreserved = False

    def events_to_register(self) -> list[Hint]:
        return []

    def pre_enqueue(self, pod: Pod) -> Status | None:
        return None if pod.key in self.faults else _INJECTED

    def score(self, state: CycleState, pod: Pod, nodes: Nodes) -> Any:
        return nodes.named([self.preferred_node]) * 100

    def reserve(self, state: CycleState, pod: Pod, node_name: str) -> Status | None:
        return self._fail(pod, "Reserve")

    def unreserve(self, state: CycleState, pod: Pod, node_name: str) -> None:
        self.has_unreserved = True

    def permit(self, state: CycleState, pod: Pod, node_name: str) -> Status | None:
        return Status.wait(600) if self.faults.get(pod.key) == "wait" else self._fail(pod, "Permit")

    def pre_bind(self, state: CycleState, pod: Pod, node_name: str) -> Status | None:
        return self._fail(pod, "PreBind")

    def _fail(self, pod: Pod, point: str) -> Status | None:
        if self.faults.get(pod.key) != f"fail at {point}":
            return None
        del self.faults[pod.key]
        return _INJECTED


class PluginAnswers(NamedTuple):
    """What the plugin makes of a pod, short of reserving anything."""

    gate: str | None
    nodes: dict[str, int | str]
    """The score, or the reason for refusing. Nodes that lack the room are left out."""
    error: str = ""

    @property
    def feasible(self) -> list[str]:
        return [name for name, answer in self.nodes.items() if isinstance(answer, int)]

    def on(self, node: str) -> str:
        answer = self.nodes.get(node)
        if self.error or self.gate is not None:
            return f"fails with: {self.error}" if self.error else f'is gated ("{self.gate}")'
        if isinstance(answer, int):
            return f"fits {node} with a score of {answer}" if answer else f"fits {node}"
        return f'is rejected on {node} ("{answer or "no room"}")'

    def differs_on(self, other: "PluginAnswers") -> str:
        names = self.nodes | other.nodes
        return next((name for name in names if self.on(name) != other.on(name)), "any node")


def fitting(answers: dict[Pod, PluginAnswers]) -> list[tuple[Pod, list[str]]]:
    """The pods that can get a node, each with its nodes."""
    return [(pod, v.feasible) for pod, v in answers.items() if v.gate is None and v.feasible]


class Harness(Cluster):
    """The plugin, the injector, and of the defaults only the sorter, the fit and the binder."""

    def __init__(self, subject: PluginUnderTest, objects: Iterable[Object], setup: Setup = "usual"):
        subject.reset()
        subject.crashes, subject.unreserve_errors = [], []
        random.seed(0)
        self.subject = subject
        self._start(Simulation(subject.config(setup)))
        self.scheduler = self._simulation.scheduler
        self.between_cycles = self._simulation.between_cycles
        (self.framework,) = self.scheduler.frameworks.values()
        self.instance = self.framework.plugins[subject.plugin.name]
        self.hooks = {h.point: h for h in self.framework.hooks if h.plugin is self.instance}
        self.injector: Any = self.framework.plugins[FaultInjector.name]
        self.add(*objects)
        self.run()

    def run(self) -> Self:
        """Also lets time pass for a plugin that is awaiting something, for up to a minute."""
        super().run()
        give_up_at = self.now + 60
        while self.scheduler.activity.waiting and self.now < give_up_at:
            self.run_for(1)
        return self

    def attempt(self, pod: Pod, fault: str = "", node: str = "") -> None:
        """Has the pod tried once, steered to `node` if it fits there. Afterwards it is gated."""
        self.injector.faults[pod.key], self.injector.preferred_node = fault, node
        # Ties must break alike in runs that are compared, however many came before.
        self.framework.handle.random.seed(0)
        self.scheduler.activate(self.get(Pod, pod.key))
        self.run()
        self.injector.faults.pop(pod.key, None)

    def gate(self, pod: Pod) -> str | None:
        """The message with which the plugin keeps the pod out of the queue."""
        hook = self.hooks.get("PreEnqueue")
        status = None if hook is None else hook.status(hook.call(pod))
        return None if status is None or status.code is Code.SUCCESS else status.message

    async def permitted_node(self, pod: Pod, node: str) -> str:
        """In a transaction: where the plugin lets the pod through. Only `node`, if one is given."""
        self.injector.faults[pod.key], self.injector.preferred_node = "fail at Permit", node
        decision, status = await place(self.framework, pod), None
        if decision.node and node in ("", decision.node):
            assumed = self.scheduler.cluster.placed(pod) or pod
            status = await self.framework.permit(decision.state, assumed, decision.node)
        self.injector.faults.pop(pod.key, None)
        return decision.node if status is not None and status.plugin == FaultInjector.name else ""

    def placed_on(self, pod: Pod) -> str:
        placed = self.scheduler.cluster.placed(self.get(Pod, pod.key))
        return "" if placed is None else placed.spec.node_name

    def variables(self) -> dict[str, Saved]:
        return self.subject.save(self.instance)

    def answers(self, *pods: Pod, scores: bool = True) -> list[PluginAnswers]:
        async def each() -> list[PluginAnswers]:
            async with self.scheduler.cluster.transaction():
                return [await self._answers(pod, scores) for pod in pods]

        return self.between_cycles(each)

    async def _answers(self, pod: Pod, scores: bool) -> PluginAnswers:
        name, gate = self.instance.name, self.gate(pod)
        decision = await decide(self.framework, pod, pick=False, preview=False)
        if (search := decision.search) is None:
            error = "" if decision.status.rejected else decision.status.message
            return PluginAnswers(gate, {}, error)
        names = search.diagnosis.nodes.names
        answers: dict[str, int | str] = dict.fromkeys(search.feasible.names, 0)
        for verdict in search.diagnosis.first_verdicts:
            if verdict.plugin == name:
                reason = verdict.status.message or "no reason given"
                answers |= {names[position]: reason for position in verdict.positions}
        if scores and search.feasible:
            # `decide` would not score a lone feasible node.
            try:
                own = (await score(decision, search.feasible)).by_plugin.get(name)
            except PluginError as failure:
                return PluginAnswers(gate, {}, str(failure))
            if own is not None:
                answers |= zip(search.feasible.names, own.tolist(), strict=True)
        return PluginAnswers(gate, dict(sorted(answers.items())))


def _config(subject: PluginUnderTest, setup: Setup) -> Config:
    name, alone = subject.plugin.name, setup == "alone"
    pair = [FaultInjector.name, name] if setup == "injector first" else [name, FaultInjector.name]
    sorter = [] if subject.has("queue_sort") else ["PrioritySort"]
    fit = [] if alone else [_FIT]
    enabled = [
        {"name": each, "weight": 1000 if each == FaultInjector.name else 1}
        for each in dict.fromkeys([*sorter, *fit, *pair, "DefaultBinder"])
    ]
    plugins: Json = {"multiPoint": {"disabled": [{"name": "*"}], "enabled": enabled}}
    # What a plugin's own PreBind has written to the cluster is not for Unreserve to take back.
    plugins["preBind"] = {"enabled": [{"name": FaultInjector.name}]}
    if alone or name != _FIT:
        plugins["score"] = {"disabled": [{"name": name if alone else _FIT}]}
    profile = {"plugins": plugins, "pluginConfig": [{"name": name, "args": subject.args}]}
    # Each pod waits on its own, so that a wrong sharing key is not taken for a wrong hint.
    document, classes = {"profiles": [profile]}, [subject.plugin, FaultInjector]
    return read_config(document, classes, precise_requeue=False)
