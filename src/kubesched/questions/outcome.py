"""A simulation's results as plain data, and which failures the change caused."""

from collections import Counter
from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Self

from kubesched.framework.unchecked import Unchecked
from kubesched.manifests import Refusal, Unexpanded
from kubesched.objects import Node, Pod
from kubesched.questions.explain.subjects import owner_name
from kubesched.questions.pending import PendingGroup
from kubesched.questions.question import AppliedChanges, Question
from kubesched.questions.unchecked_runs import check_run
from kubesched.simulate.controllers import Stall
from kubesched.simulate.drain import Blocked, Drain
from kubesched.simulate.kubelet import PodProblem, is_unreachable
from kubesched.simulate.pod_outcomes import Eviction, PodOutcome
from kubesched.simulate.simulation import Simulation
from kubesched.simulate.usage import Usage, belongs_to_its_node


class Drained(NamedTuple):
    nodes: list[str]
    evicted: list[Pod]
    lost: list[Pod]
    blocked: list[Blocked]
    stuck: list[PodProblem]
    """Pods that never finish terminating, so that the drain hangs."""
    under_way: list[Pod]
    """Every pod that has yet to go, blocked and stuck ones included."""
    empty_dirs: list[tuple[Pod, list[str]]]
    protected: list[PodProblem]
    """With the annotation that asks autoscalers not to evict the pod."""

    @classmethod
    def of(cls, drain: Drain) -> "Drained":
        return cls(
            list(drain.nodes),
            list(drain.evicted),
            drain.lost,
            drain.blocked(),
            _by_pod(drain.stuck()),
            drain.under_way,
            drain.empty_dirs(),
            _by_pod(drain.protected.values()),
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "nodes": sorted(self.nodes),
            "evicted": sorted(pod.key for pod in self.evicted),
            "lost": sorted(pod.key for pod in self.lost),
            "blocked": [
                {"budget": budget, "reason": reason, "pods": sorted(pod.key for pod in pods)}
                for budget, reason, pods in self.blocked
            ],
            "stuck": [each.to_json() for each in self.stuck],
            "emptyDirs": [{"pod": pod.key, "volumes": names} for pod, names in self.empty_dirs],
            "protected": [{"pod": pod.key, "annotation": text} for pod, text in self.protected],
        }


@dataclass
class Outcome:
    inputs: tuple[str, ...]
    seconds: float
    stopped: bool
    """Whether `until` was given."""
    pod_outcomes: list[PodOutcome]
    evictions: list[Eviction]
    added: list[str]
    drain: Drained
    stalled: list[Stall]
    refused: list[Refusal]
    retired: list[Pod]
    removed_nodes: list[str]
    removed: list[PodProblem]
    """The pods that a taint evicted, or that went with their node."""
    unready: list[PodProblem]
    cut_short: list[str] | None
    """If `until` stopped the run while controllers had work to do: the pods then terminating."""
    unexpanded: list[Unexpanded]
    usage: Usage
    pending_before: frozenset[str]
    """The UIDs of the pods that the dump had waiting, of workloads that the release leaves out."""
    refused_before: Counter[tuple[str, str]]
    groups: list[PendingGroup] = field(default_factory=list)
    """The pending pods by cause. That asks the plugins, so whoever shows them fills this in."""
    unchecked: list[Unchecked] = field(default_factory=list)

    @classmethod
    def of(cls, simulation: Simulation, question: Question, applied: AppliedChanges) -> Self:
        manifests, scenario = question.manifests, question.scenario
        findings = simulation.controllers.findings()
        api = simulation.api
        leaving = (pod.key for pod in api.objects(Pod) if pod.terminating)
        outcome = cls(
            inputs=manifests.paths,
            seconds=simulation.clock.now() - applied.start,
            stopped=question.until is not None,
            pod_outcomes=simulation.pod_outcomes(),
            evictions=sorted(simulation.outcomes.evictions.values(), key=lambda each: each.pod.key),
            added=applied.added,
            drain=Drained.of(applied.drain),
            stalled=findings.stalled,
            refused=[
                *manifests.refused,
                *findings.refused,
                *(scenario.refused if scenario else ()),
            ],
            retired=findings.retired,
            removed_nodes=findings.removed_nodes,
            removed=_by_pod(findings.removed),
            unready=_by_pod(each for each in findings.unready if _is_missed(simulation, each.pod)),
            cut_short=sorted(leaving) if api.timers and question.until is not None else None,
            unexpanded=[*manifests.unexpanded, *(scenario.unexpanded if scenario else ())],
            usage=Usage.of(simulation),
            pending_before=manifests.unrelated_pending_uids,
            refused_before=findings.refused_before,
        )
        outcome.unchecked = check_run(outcome, simulation, manifests)
        return outcome

    @cached_property
    def placed(self) -> list[PodOutcome]:
        return [each for each in self.pod_outcomes if each.placed]

    @cached_property
    def pending(self) -> list[PodOutcome]:
        return [each for each in self.pod_outcomes if each.pending]

    @cached_property
    def lost(self) -> list[PodProblem]:
        """The pods that were taken off a node, and that no owner brings back."""
        drained = (PodProblem(pod, "it was drained") for pod in self.drain.lost)
        return _by_pod(
            each
            for each in (*drained, *self.removed)
            if each.pod.controller is None and not belongs_to_its_node(each.pod)
        )

    @cached_property
    def newly_pending(self) -> list[PodOutcome]:
        """Leaves out pods that the dump had pending, and the replacements of their victims."""
        old = self.pending_before
        expected = Counter(owner_name(each.pod) for each in self.evictions if each.was_for(old))
        new = []
        for pod_outcome in self.pending:
            if pod_outcome.pod.uid not in old:
                expected[owner := owner_name(pod_outcome.pod)] -= 1
                if expected[owner] < 0:
                    new.append(pod_outcome)
        return new

    @property
    def unfinished(self) -> list[Unchecked]:
        """Work that a real cluster would go on with, and that the next question does not see."""
        stalled = [f"{each.kind} {each.name}" for each in self.stalled if each.new]
        entries = (
            (
                "A drain was still waiting for these pods.",
                sorted(p.key for p in self.drain.under_way),
            ),
            ("These workloads had not finished rolling out.", stalled),
        )
        found = [(detail, objects) for detail, objects in entries if objects]
        if self.cut_short is not None and not found:
            found.append(("The run stopped before the controllers had finished.", self.cut_short))
        fix = "Make all changes in one simulation, and let it run to its end."
        return [
            Unchecked(what="unfinished", kind="", objects=each, detail=detail, fix=fix)
            for detail, each in found
        ]

    def failures(self) -> dict[str, int]:
        """What the change made go wrong, by key, before any waiver."""
        refused: Counter[tuple[str, str]] = Counter()
        for refusal in self.refused:
            refused[refusal.kind, refusal.name] += refusal.count
        counts = {
            "pending": len(self.newly_pending),
            "preempted": sum(not each.was_for(self.pending_before) for each in self.evictions),
            "lost": len(self.lost),
            "blocked": sum(len(each.pods) for each in self.drain.blocked),
            "stuck": len(self.drain.stuck),
            "unready": len(self.unready),
            "stalled": sum(each.new for each in self.stalled),
            "refused": (refused - self.refused_before).total(),
            "unexpanded": sum(each.new for each in self.unexpanded),
        }
        return {key: count for key, count in counts.items() if count}

    def other_failures(
        self, shown: Container[str] = ("pending", "preempted", "unexpanded")
    ) -> dict[str, int]:
        """Without the keys that an answer accounts for in its own way."""
        return {key: count for key, count in self.failures().items() if key not in shown}

    def to_json(self) -> dict[str, Any]:
        data: dict[str, Any] = {
            "pods": [each.to_json() for each in self.pod_outcomes],
            "preempted": [each.to_json() for each in self.evictions],
            "summary": {"scheduled": len(self.placed), "pending": len(self.pending)},
            "stalled": [each._asdict() for each in self.stalled],
            "refused": [each._asdict() for each in self.refused],
            "unexpanded": [each._asdict() for each in self.unexpanded],
            "utilisation": self.usage.to_json(),
            "removed": [each.to_json() for each in self.removed],
            "lost": [each.to_json() for each in self.lost],
            "unready": [each.to_json() for each in self.unready],
        }
        if self.removed_nodes:
            data["removedNodes"] = sorted(self.removed_nodes)
        if self.added:
            data["addedNodes"] = self.added
        if self.drain.nodes:
            data["drain"] = self.drain.to_json()
        return data


def _by_pod(problems: Iterable[PodProblem]) -> list[PodProblem]:
    return sorted(problems, key=lambda each: each.pod.key)


def _is_missed(simulation: Simulation, pod: Pod) -> bool:
    """A DaemonSet's pod serves only its node, so nobody misses it on an unreachable one."""
    node = simulation.api.find(Node, pod.spec.node_name)
    return not (belongs_to_its_node(pod) and is_unreachable(node))
