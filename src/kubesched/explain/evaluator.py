"""Asks the scheduler's own plugins about a pod, without scheduling it."""

import asyncio
import random
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from enum import Enum

from kubesched.cluster import ClusterState, Nodes
from kubesched.explain.evaluation import Evaluation
from kubesched.explain.judgement import Judgement, as_far_as_searched, judge
from kubesched.explain.preemption import why_no_preemption
from kubesched.explain.recording import RecordingApi
from kubesched.explain.score_summary import summarize
from kubesched.framework.clock import Clock
from kubesched.framework.cyclestate import CycleState
from kubesched.framework.handle import Services
from kubesched.framework.runtime import Framework
from kubesched.framework.status import Code, PluginError
from kubesched.objects import Object, Pod
from kubesched.scheduler import algorithm
from kubesched.scheduler.config import Config
from kubesched.scheduler.extenders import TransportFactory, build_extenders
from kubesched.scheduler.inbox import Background, Work

# Turns of the loop in which a PostFilter's background task may ask for its evictions.
_EVICTION_TURNS = 10


class Detail(Enum):
    """What an evaluation says about the nodes."""

    NEAREST = "for a pod that fits nowhere, the nearest miss alone, with its causes"
    REASONS = "every node's rejections and scores"
    CAUSES = "the same, with causes for people"


class Evaluator:
    """Load it with objects of at least `cluster.kinds`; then evaluate pods, each on its own."""

    def __init__(
        self, config: Config, *, seed: int = 0, transport: TransportFactory | None = None
    ) -> None:
        self.config = config
        self._seed = seed
        self.cluster = ClusterState(lambda pod: config.profile_for(pod) in self.frameworks)
        self.background = Background()
        self._api = RecordingApi(self.cluster)
        self._services = Services(self.cluster, self._api, self, Clock(), random.Random(seed))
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

    async def evaluate(self, pod: Pod, detail: Detail = Detail.REASONS) -> Evaluation:
        self._services.random.seed(self._seed)
        self._api.deleted.clear()
        with self.as_arrival(pod) as arrival:
            try:
                framework = self.framework_for(pod)
                evaluation = await evaluate(framework, arrival, detail, pod.spec.node_name)
            except PluginError as error:
                return Evaluation(arrival, "error", message=error.status.message)
            if evaluation.outcome in ("preempts", "unschedulable") and not evaluation.victims:
                await self._add_evictions(evaluation)
            return evaluation

    async def fits(self, pod: Pod) -> str | None:
        """The node that the pod would get with no preemption. Quick when there is none."""
        with self.as_arrival(pod) as arrival, suppress(PluginError):
            search = await algorithm.find_feasible(self.framework_for(pod), CycleState(), arrival)
            if search.feasible:
                evaluation = await self.evaluate(arrival, Detail.NEAREST)
                return evaluation.node if evaluation.outcome == "fits" else None
        return None

    @contextmanager
    def as_arrival(self, pod: Pod) -> Iterator[Pod]:
        """Puts the pod in the cluster with no node, in place of any version that is there."""
        arrival = pod.unbound() if pod.spec.node_name or pod.finished else pod
        with self.supposing([arrival]):
            yield arrival

    @contextmanager
    def supposing(self, objects: Iterable[Object]) -> Iterator[None]:
        """Puts objects in the cluster for a while, in place of any versions that are there."""
        kinds = self.cluster.kinds
        pairs = [
            (obj, self.cluster.objects(type(obj)).get(obj.name, obj.namespace))
            for obj in objects
            if type(obj) in kinds
        ]
        for obj, _ in pairs:
            self.cluster.apply(obj)
        try:
            yield
        finally:
            for obj, known in pairs:
                self.cluster.apply(known or obj, deleted=known is None)

    async def _add_evictions(self, evaluation: Evaluation) -> None:
        """A PostFilter that cannot preview names its victims only by deleting them."""
        if self.framework_for(evaluation.pod).can_preview:
            return
        for _ in range(_EVICTION_TURNS):
            await asyncio.sleep(0)
        victims = [each for each in self._api.deleted if isinstance(each, Pod)]
        if victims:
            evaluation.outcome, evaluation.no_preemption = "preempts", ""
            evaluation.victims = sorted({victim.key for victim in victims})
            evaluation.node = evaluation.node or victims[0].spec.node_name

    # What plugins ask for through their handle. Nothing may change here.

    def spawn(self, work: Work) -> None:
        self.background.spawn(work)

    def defer(self, change: Callable[[], object]) -> None:
        change()

    def activate(self, pod: Pod) -> None:
        """There is no queue."""

    def clear_nomination(self, pod: Pod) -> None:
        """Each pod is judged against the same nominations."""


async def evaluate(
    framework: Framework,
    pod: Pod,
    detail: Detail = Detail.REASONS,
    favourite: str = "",
    passed_over: Collection[str] = (),
) -> Evaluation:
    """Raises `PluginError`.

    `favourite` is a node that wins a tie. Those `passed_over` are not taken for the nearest miss.
    """
    nodes = framework.services.cluster.nodes
    if (gate := framework.requeueing.gate(pod)) is not None:
        evaluation = Evaluation(pod, "gated", message=gate.message)
        with suppress(PluginError):
            await _describe_nodes(evaluation, await judge(framework, pod, nodes), detail)
        return evaluation
    if not nodes:
        return Evaluation(pod, "unschedulable", message=algorithm.NO_NODES)
    state = CycleState()
    search = await algorithm.find_feasible(framework, state, pod)
    if search.feasible and detail is Detail.NEAREST:
        evaluation = Evaluation(pod, "fits")
        await _score(framework, state, evaluation, search, search.feasible, favourite)
        return evaluation
    try:
        judgement = await judge(framework, pod, nodes)
    except PluginError as error:
        judgement = as_far_as_searched(framework, pod, state, search, error)
    evaluation = Evaluation(pod, "fits" if search.feasible else "unschedulable")
    await _describe_nodes(evaluation, judgement, detail, passed_over)
    if search.feasible:
        feasible = nodes.select(judgement.feasible)
        await _score(framework, state, evaluation, search, feasible, favourite)
        return evaluation
    outcome = await framework.post_filter(state, pod, search.diagnosis, preview=True)
    evaluation.message = search.message(outcome)
    if outcome.status.code is Code.SUCCESS and outcome.nominated_node:
        evaluation.outcome, evaluation.node = "preempts", outcome.nominated_node
        evaluation.victims = sorted(victim.key for victim in outcome.victims)
    elif detail is Detail.CAUSES:
        diagnosis = search.diagnosis
        evaluation.no_preemption = why_no_preemption(framework, pod, diagnosis, outcome.status)
    return evaluation


async def _describe_nodes(
    evaluation: Evaluation, judgement: Judgement, detail: Detail, passed_over: Collection[str] = ()
) -> None:
    if detail is Detail.NEAREST:
        evaluation.nodes = await judgement.explain_nearest(passed_over)
        return
    evaluation.nodes = judgement.results()
    if detail is Detail.CAUSES:
        await judgement.explain_all(evaluation.nodes)


async def _score(
    framework: Framework,
    state: CycleState,
    evaluation: Evaluation,
    search: algorithm.Search,
    feasible: Nodes,
    favourite: str,
) -> None:
    """`feasible` has every node that fits; the search stops at a nominated one."""
    evaluation.node = search.feasible[0].name
    if not feasible:
        return
    try:
        scores = await algorithm.score(framework, state, evaluation.pod, feasible)
    except PluginError:
        # The scheduler does not score a lone node, so it would not meet this error.
        if len(search.feasible) > 1:
            raise
        return
    favoured = scores.best[feasible.named([favourite])[scores.best]]
    best = int(favoured[0]) if len(favoured) else algorithm.pick(scores, framework.services.random)
    evaluation.summary = summarize(scores, best)
    if len(search.feasible) > 1:
        evaluation.node = feasible[best].name
    if evaluation.node in evaluation.nodes:
        by_plugin = {name: each.tolist() for name, each in scores.by_plugin.items()}
        for position, name in enumerate(feasible.names):
            row = {plugin: each[position] for plugin, each in by_plugin.items()}
            evaluation.nodes[name].scores = row
