"""A simulation's results as plain data, and which failures the change caused."""

from collections import Counter
from collections.abc import Container, Iterable
from functools import cached_property
from typing import Any, NamedTuple

from kubesched.framework.unchecked import Unchecked
from kubesched.manifests.revisions import owner_name
from kubesched.objects import Pod, PodDisruptionBudget
from kubesched.questions.coverage import Coverage
from kubesched.questions.pending import PendingGroup, add_advice, by_cause
from kubesched.questions.question import Question
from kubesched.questions.unchecked_runs import check_run
from kubesched.simulate.drain import empty_dirs
from kubesched.simulate.kubelet import PodProblem
from kubesched.simulate.pod_outcomes import PodOutcome
from kubesched.simulate.readiness import belongs_to_its_node
from kubesched.simulate.simulation import Simulation
from kubesched.simulate.usage import Usage


class WorkloadCounts(NamedTuple):
    workload: str
    before: int
    after: int
    pending: int
    blocked: int

    @property
    def rank(self) -> tuple[int, int]:
        """Lowest for the worst off."""
        return min(self.after - self.before, 0), -self.pending - self.blocked


class Drained:
    def __init__(self, simulation: Simulation) -> None:
        drain, why_stuck = simulation.drain, simulation.controllers.kubelet.why_stuck
        self.nodes = list(drain.nodes)
        self.evicted = sorted(drain.evicted, key=lambda pod: pod.key)
        self.lost = [pod for pod in self.evicted if pod.controller is None]
        self.blocked = drain.blocked()
        self.under_way = drain.under_way
        """Every pod that has yet to go, blocked and stuck ones included."""
        self.held = {pod.spec.node_name for pod in self.under_way}
        """The nodes that still hold one of those, and so are not drained."""
        self.stuck = _by_pod(PodProblem(p, why) for p in self.under_way if (why := why_stuck(p)))
        """Pods that never finish terminating, so that the drain hangs."""
        self.empty_dirs = [(pod, names) for pod in self.evicted if (names := empty_dirs(pod))]
        self.protected = _by_pod(drain.protected.values())
        """With the annotation that asks autoscalers not to evict the pod."""

    def to_json(self) -> dict[str, Any]:
        return {
            "nodes": sorted(self.nodes),
            "evicted": [pod.key for pod in self.evicted],
            "lost": [pod.key for pod in self.lost],
            "blocked": [
                {"budget": budget, "reason": reason, "pods": sorted(pod.key for pod in pods)}
                for budget, reason, pods in self.blocked
            ],
            "remaining": dict(sorted((pod.key, pod.spec.node_name) for pod in self.under_way)),
            "stuck": [each.to_json() for each in self.stuck],
            "emptyDirs": [{"pod": pod.key, "volumes": names} for pod, names in self.empty_dirs],
            "protected": [{"pod": pod.key, "annotation": text} for pod, text in self.protected],
        }


class Findings:
    """All that the gate needs. Make it after `run_question`; it keeps nothing of the simulation."""

    def __init__(self, simulation: Simulation, question: Question, coverage: Coverage) -> None:
        manifests, api, controllers = question.manifests, simulation.api, simulation.controllers
        self.pod_outcomes = simulation.pod_outcomes()
        self.pending_before = manifests.unrelated_pending_uids
        """The UIDs of the pods that the dump had waiting, of workloads not in the release."""
        self.evictions = sorted(simulation.outcomes.evictions.values(), key=lambda e: e.pod.key)
        self.newly_preempted = [e for e in self.evictions if not e.was_for(self.pending_before)]
        self.drain = Drained(simulation)
        self.stalled = controllers.workloads.stalls()
        self.refused = [*manifests.refused, *controllers.refusals()]
        self.refused_before = controllers.workloads.refused_before()
        self.retired = list(controllers.retired.values())
        """The pods that a rollout, a scale-down or the deletion of their owner took away."""
        self.added, self.removed_nodes = controllers.nodes.added, list(controllers.nodes.gone)
        self.removed = _by_pod(controllers.nodes.removed)
        self.unready = _by_pod(controllers.nodes.unready())
        leaving = (pod.key for pod in api.objects(Pod) if pod.terminating)
        self.cut_short = sorted(leaving) if api.timers and question.until is not None else None
        """If `until` stopped the run while controllers had work: the pods then terminating."""
        self.unexpanded = manifests.unexpanded
        self.unchecked = check_run(self, simulation, coverage)
        self.placed = [each for each in self.pod_outcomes if each.placed]
        self.pending = [each for each in self.pod_outcomes if each.pending]
        drained = [PodProblem(pod, "it was drained") for pod in self.drain.lost]
        ownerless = (each for each in drained + self.removed if each.pod.controller is None)
        self.lost = _by_pod(each for each in ownerless if not belongs_to_its_node(each.pod))
        """The pods that were taken off a node, and that no owner brings back."""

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

    def failures(self) -> dict[str, int]:
        """What the change made go wrong, by key, before any waiver."""
        refused: Counter[tuple[str, str]] = Counter()
        for refusal in self.refused:
            refused[refusal.kind, refusal.name] += refusal.count
        counts = {
            "pending": len(self.newly_pending),
            "preempted": len(self.newly_preempted),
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


class Outcome(Findings):
    """The findings, and what a report shows of the whole cluster."""

    def __init__(self, simulation: Simulation, question: Question) -> None:
        super().__init__(simulation, question, Coverage.of(question.manifests))
        self.started_at = simulation.started_at
        self.seconds = simulation.clock.now() - simulation.started_at
        self.stopped = question.until is not None
        self.events = [event for event in question.events if event.at <= round(self.seconds, 6)]
        self.running_before, self.on_nodes = simulation.running_before, simulation.pods_on_nodes()
        self.budgets = [each.key for each in simulation.api.objects(PodDisruptionBudget)]
        self.usage = Usage(simulation)
        self.groups: list[PendingGroup] = []
        """The pending pods by cause. That asks the plugins, so it waits for `find_causes`."""

    def find_causes(self, simulation: Simulation, question: Question) -> None:
        old = {e.pod.uid for e in self.pending} - {e.pod.uid for e in self.newly_pending}
        self.groups = by_cause(simulation, self.pending, old)
        add_advice(simulation, self.groups, question.manifests)

    def waited(self, each: PodOutcome) -> float:
        """A pod that is pending when `until` stops the run has waited up to then."""
        if each.pending and self.stopped:
            return self.started_at + self.seconds - max(each.arrived_at, self.started_at)
        return each.waited

    @cached_property
    def workloads(self) -> list[WorkloadCounts]:
        """Those that the run touched, the worst off first."""
        waiting = [each.pod for each in self.pending]
        held = [pod for each in self.drain.blocked for pod in each.pods]
        before, after, pending, blocked = (
            Counter(owner_name(pod) for pod in pods if not pod.terminating)
            for pods in (self.running_before, self.on_nodes, waiting, held)
        )
        names = {owner_name(each.pod) for each in self.pod_outcomes}
        names.update(blocked, before - after, after - before)
        counts = [WorkloadCounts(n, before[n], after[n], pending[n], blocked[n]) for n in names]
        return sorted(counts, key=lambda w: (w.rank, w.workload))

    @property
    def unfinished(self) -> list[Unchecked]:
        """Work that a real cluster would go on with, and that the next question does not see."""
        stalled = [f"{each.kind} {each.name}" for each in self.stalled if each.new]
        draining = sorted(pod.key for pod in self.drain.under_way)
        entries = (
            ("A drain was still waiting for these pods.", draining),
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
            "pendingCauses": [group.to_json() for group in self.groups],
            "workloads": [each._asdict() for each in self.workloads],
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
