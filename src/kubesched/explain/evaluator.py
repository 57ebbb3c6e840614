"""Asks the scheduler's own plugins about a pod, without scheduling it."""

import random
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from kubesched.cluster import ClusterState, Nodes
from kubesched.explain.evaluation import Evaluation, NodeResult
from kubesched.explain.recording import RecordingApi
from kubesched.framework.clock import Clock
from kubesched.framework.cyclestate import CycleState
from kubesched.framework.filtering import not_satisfied
from kubesched.framework.handle import Services
from kubesched.framework.runtime import Framework
from kubesched.framework.status import Code, PluginError
from kubesched.objects import Object, Pod
from kubesched.scheduler import algorithm
from kubesched.scheduler.config import Config
from kubesched.scheduler.extenders import TransportFactory, build_extenders
from kubesched.scheduler.inbox import Background, Work


class Evaluator:
    """Load it with objects of at least `cluster.kinds`; then evaluate pods, each on its own."""

    def __init__(
        self, config: Config, *, seed: int = 0, transport: TransportFactory | None = None
    ) -> None:
        self.config = config
        self._seed = seed
        self.cluster = ClusterState(lambda pod: config.profile_for(pod) in self.frameworks)
        self.background = Background()
        self._services = Services(
            self.cluster, RecordingApi(self.cluster), self, Clock(), random.Random(seed)
        )
        self._services.extenders = build_extenders(config.extenders, self._services, transport)
        self.frameworks = {each.name: Framework(each, self._services) for each in config.profiles}

    def load(self, objects: Iterable[Object]) -> None:
        kinds = set(self.cluster.kinds)
        for obj in objects:
            if type(obj) in kinds:
                self.cluster.apply(obj)

    def framework_for(self, pod: Pod) -> Framework:
        """The first profile stands in for a scheduler that is not configured."""
        return self.frameworks.get(self.config.profile_for(pod)) or next(
            iter(self.frameworks.values())
        )

    async def evaluate(self, pod: Pod) -> Evaluation:
        self._services.random.seed(self._seed)
        with self.as_arrival(pod) as arrival:
            try:
                return await evaluate(self.framework_for(pod), arrival)
            except PluginError as error:
                return Evaluation(arrival, "error", message=error.status.message)

    @contextmanager
    def as_arrival(self, pod: Pod) -> Iterator[Pod]:
        """Puts the pod in the cluster with no node, in place of any version that is there."""
        known = self.cluster.objects(Pod).get(pod.name, pod.namespace)
        arrival = pod
        if pod.spec.node_name or pod.finished:
            claims = pod.raw.get("status", {}).get("resourceClaimStatuses")
            bare = pod.patched({"spec": {"nodeName": None}, "status": None})
            arrival = bare.patched({"status": {"resourceClaimStatuses": claims}})
        self.cluster.apply(arrival)
        try:
            yield arrival
        finally:
            self.cluster.apply(known or arrival, deleted=known is None)

    # What plugins ask for through their handle. Nothing may change here.

    def spawn(self, work: Work) -> None:
        self.background.spawn(work)

    def defer(self, change: Callable[[], object]) -> None:
        change()

    def activate(self, pod: Pod) -> None:
        """There is no queue."""

    def clear_nomination(self, pod: Pod) -> None:
        """Each pod is judged against the same nominations."""


async def evaluate(framework: Framework, pod: Pod) -> Evaluation:
    """Raises `PluginError`."""
    nodes = framework.services.cluster.nodes
    if (gate := framework.requeueing.gate(pod)) is not None:
        results = await _try_gated(framework, pod, nodes)
        return Evaluation(pod, "gated", message=gate.message, nodes=results)
    if not nodes:
        return Evaluation(pod, "unschedulable", message=algorithm.NO_NODES)
    state = CycleState()
    search = await algorithm.find_feasible(framework, state, pod)
    results = await _judge_every_node(framework, pod, nodes)
    if not search.feasible:
        outcome = await framework.post_filter(state, pod, search.diagnosis, preview=True)
        assert outcome is not None
        message = search.message(outcome)
        if outcome.status.code is Code.SUCCESS and outcome.nominated_node:
            victims = sorted(victim.key for victim in outcome.victims)
            return Evaluation(pod, "preempts", outcome.nominated_node, message, victims, results)
        return Evaluation(pod, "unschedulable", message=message, nodes=results)
    feasible = nodes.select(nodes.named(name for name in results if not results[name].rejections))
    try:
        scores = await algorithm.score(framework, state, pod, feasible)
    except PluginError:
        # The scheduler does not score a lone node, so it would not meet this error.
        if len(search.feasible) > 1:
            raise
        return Evaluation(pod, "fits", search.feasible[0].name, nodes=results)
    by_plugin = {name: each.tolist() for name, each in scores.by_plugin.items()}
    for position, name in enumerate(feasible.names):
        results[name].scores = {plugin: each[position] for plugin, each in by_plugin.items()}
    winner = search.feasible[0]
    if len(search.feasible) > 1:
        winner = feasible[algorithm.pick(scores, framework.services.random)]
    return Evaluation(pod, "fits", winner.name, nodes=results)


async def _try_gated(framework: Framework, pod: Pod, nodes: Nodes) -> dict[str, NodeResult]:
    try:
        return await _judge_every_node(framework, pod, nodes)
    except PluginError:
        return {}


async def _judge_every_node(framework: Framework, pod: Pod, nodes: Nodes) -> dict[str, NodeResult]:
    """Every plugin on every node, where the scheduler stops at a node's first rejection."""
    state = CycleState()
    pre_filter = await framework.filtering.pre_filter(state, pod, nodes, exhaustive=True)
    diagnosis = await framework.filtering.filter(state, pod, nodes, exhaustive=True)
    for status in pre_filter.rejections:
        diagnosis.reject(status.plugin, [(status, nodes.rows)])
    for plugin, allowed in pre_filter.node_names.items():
        diagnosis.reject(plugin, [(not_satisfied([plugin]), ~nodes.named(allowed))])
    await algorithm.filter_by_extenders(framework, pod, diagnosis)
    names = nodes.names
    results = {name: NodeResult() for name in names}
    points = framework.profile.points
    order = list(dict.fromkeys(points["filter"] + points["preFilter"]))
    verdicts = sorted(
        diagnosis.verdicts,
        key=lambda each: order.index(each.plugin) if each.plugin in order else len(order),
    )
    for plugin, status, positions in verdicts:
        for position in positions.tolist():
            reasons = results[names[position]].rejections.setdefault(plugin, [])
            reasons += [reason for reason in status.reasons if reason not in reasons]
    return results
