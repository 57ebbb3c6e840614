"""The figures by which runs of several configurations are compared."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any, Literal, NamedTuple

import numpy as np

from kubesched.manifests import Manifests
from kubesched.objects import Object, Pod
from kubesched.questions.gate import FAILURES
from kubesched.questions.outcome import Outcome
from kubesched.questions.question import Question, run_question
from kubesched.simulate.readiness import belongs_to_its_node, is_active
from kubesched.simulate.simulation import Simulation
from kubesched.simulate.usage import Usage, occupied_nodes, typical_requests

_Sample = tuple[Usage, set[str]]
"""With the names of the nodes that are not empty."""

_SAMPLES = 50
_EMPTY = "An empty node holds only DaemonSet and mirror pods."
_REQUESTED = "Requested is the share of what the nodes that are not cordoned can allocate."
_STRANDED = "Stranded is the share that is free, but on nodes with no room for a typical pod."
_WAIT = "A wait runs from a pod's arrival to its binding, for the pods that were placed."


class Figure(NamedTuple):
    key: str
    label: str
    unit: Literal["count", "share", "seconds"]
    better: Literal["less", "more", "neither"] = "less"
    meaning: str = ""


class MeanAndRange(NamedTuple):
    mean: float
    least: float
    most: float


@dataclass
class ConfigRuns:
    name: str
    runs: list[dict[Figure, float]] = field(default_factory=list)
    """One for each seed."""

    def values(self, figure: Figure) -> list[float]:
        return [run.get(figure, 0) for run in self.runs]

    def spread(self, figure: Figure) -> MeanAndRange:
        values = self.values(figure)
        return MeanAndRange(round(fmean(values), 6), min(values), max(values))


@dataclass(frozen=True)
class Comparison:
    seeds: list[int]
    configurations: list[ConfigRuns]
    """The first is the one that the others are compared with."""
    over_time: bool

    @property
    def figures(self) -> list[Figure]:
        runs = (run for configuration in self.configurations for run in configuration.runs)
        return list(dict.fromkeys(figure for run in runs for figure in run))

    def change(self, configuration: ConfigRuns, figure: Figure) -> str:
        """Nothing, unless all its runs lie on one side of all those of the first."""
        ours, first = configuration.spread(figure), self.configurations[0].spread(figure)
        side = "more" if ours.least > first.most else "less" if ours.most < first.least else ""
        return side and {"neither": "differs", side: "better"}.get(figure.better, "worse")

    def to_json(self) -> dict[str, Any]:
        def entry(configuration: ConfigRuns, figure: Figure) -> dict[str, Any]:
            mean, least, most = configuration.spread(figure)
            data = {"mean": mean, "min": least, "max": most, "values": configuration.values(figure)}
            change = self.change(configuration, figure)
            return data | {"differs": bool(change), "change": change or None}

        return {
            "seeds": self.seeds,
            "configurations": [
                {"name": each.name, "figures": {f.key: entry(each, f) for f in self.figures}}
                for each in self.configurations
            ],
        }


def from_scratch(manifests: Manifests) -> Manifests:
    """As if the running pods had yet to be scheduled."""
    bound = (pod for pod in manifests.objects if isinstance(pod, Pod) and pod.spec.node_name)
    anew: dict[Object, Object]
    anew = {pod: pod.unbound() for pod in bound if is_active(pod) and not belongs_to_its_node(pod)}
    return replace(manifests, objects=[anew.get(obj, obj) for obj in manifests.objects])


def measure(
    simulation: Simulation, question: Question, *, with_causes: bool = False
) -> tuple[Outcome, dict[Figure, float]]:
    """The nodes are sampled when the run ends; with a scenario, at even times throughout."""
    samples: list[_Sample] = []

    def sample() -> None:
        # What was done at this very time must have reached the scheduler.
        simulation.run(simulation.clock.now())
        samples.append((Usage(simulation), occupied_nodes(simulation)))

    span = question.span if question.until is None else min(question.span, question.until)
    times = [round(span * (index + 0.5) / _SAMPLES, 6) for index in range(_SAMPLES if span else 0)]
    run_question(simulation, question, ((t, sample) for t in times))
    outcome = Outcome(simulation, question)
    if with_causes:
        outcome.find_causes(simulation, question)
    if not samples:
        sample()
    return outcome, {figure: round(value, 6) for figure, value in _figures(outcome, samples)}


def _figures(outcome: Outcome, samples: list[_Sample]) -> Iterator[tuple[Figure, float]]:
    yield Figure("placed", "pods placed", "count", "more"), len(outcome.placed)
    yield Figure("pending", "pods pending", "count"), len(outcome.pending)
    yield Figure("preempted", "pods preempted", "count"), len(outcome.evictions)
    for kind, count in outcome.other_failures().items():
        yield Figure(kind, "{}s {}".format(*FAILURES[kind]), "count"), count
    empty = (
        sum(name not in occupied for name in np.array(usage.names)[usage.schedulable].tolist())
        for usage, occupied in samples
    )
    yield Figure("emptyNodes", "empty nodes", "count", "more", _EMPTY), fmean(empty)
    held = dict.fromkeys(each for usage, _ in samples for each in usage.requested if each != "pods")
    for resource in held:
        share = fmean(usage.share(resource) for usage, _ in samples)
        label = f"{resource} requested"
        yield Figure(f"utilisation.{resource}", label, "share", "neither", _REQUESTED), share
    for resource in held:
        typical = typical_requests((each.pod for each in outcome.pod_outcomes), resource)
        share = fmean(usage.stranded(resource, typical) for usage, _ in samples)
        label = f"{resource} stranded"
        yield Figure(f"stranded.{resource}", label, "share", "less", _STRANDED), share
    waits = [each.waited for each in outcome.placed] or [0.0]
    yield Figure("wait.mean", "mean wait", "seconds", "less", _WAIT), fmean(waits)
    yield Figure("wait.p95", "95th percentile wait", "seconds"), float(np.percentile(waits, 95))
    yield Figure("wait.max", "longest wait", "seconds"), max(waits)
