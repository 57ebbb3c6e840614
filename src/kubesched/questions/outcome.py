"""A simulation's results, and which failures the change caused."""

from collections import Counter
from functools import cached_property
from typing import Any, NamedTuple

from kubesched.questions.explain.subjects import owner_name
from kubesched.questions.pending import PendingGroup, by_cause
from kubesched.questions.pinned import refused_by_their_nodes
from kubesched.questions.question import AppliedChanges, Question
from kubesched.simulate.pod_outcomes import PodOutcome
from kubesched.simulate.simulation import Simulation
from kubesched.simulate.usage import Usage


class GateFailure(NamedTuple):
    """One reason for which `--fail-on-pending` fails."""

    kind: str
    count: int  # type: ignore[assignment]


class Outcome:
    """`groups` and `to_json` need the simulation to be still open."""

    def __init__(self, simulation: Simulation, question: Question, applied: AppliedChanges) -> None:
        self._simulation = simulation
        self.question = question
        self.added, self.drain, self._refused_before = applied
        manifests, findings = question.manifests, simulation.controllers.findings()
        self.seconds = simulation.clock.now()
        self.pod_outcomes = simulation.pod_outcomes()
        self.pending = [each for each in self.pod_outcomes if each.pending]
        self.evictions = sorted(
            simulation.outcomes.evictions.values(), key=lambda each: each.pod.key
        )
        self.stalled = findings.stalled
        pinned = refused_by_their_nodes(simulation, manifests)
        self.refused = [*manifests.refused, *findings.refused, *pinned]
        self.retired = findings.retired
        scenario = question.scenario
        self.unexpanded = [*manifests.unexpanded, *(scenario.unexpanded if scenario else ())]
        self.blocked = self.drain.blocked()
        self.usage = Usage.of(simulation)

    @cached_property
    def placed(self) -> list[PodOutcome]:
        return [each for each in self.pod_outcomes if each.placed]

    @cached_property
    def groups(self) -> list[PendingGroup]:
        return by_cause(self._simulation, self.pending, self.drain)

    @cached_property
    def newly_pending(self) -> list[PodOutcome]:
        """Leaves out pods that the dump had pending, and the replacements of their victims."""
        old = self.question.manifests.pending_uids
        expected = Counter(owner_name(each.pod) for each in self.evictions if each.was_for(old))
        new = []
        for pod_outcome in self.pending:
            if pod_outcome.pod.uid not in old:
                expected[owner := owner_name(pod_outcome.pod)] -= 1
                if expected[owner] < 0:
                    new.append(pod_outcome)
        return new

    def failures(self, *, allow_unexpanded: bool = False) -> list[GateFailure]:
        old = self.question.manifests.pending_uids
        refused: Counter[tuple[str, str]] = Counter()
        for refusal in self.refused:
            refused[refusal.kind, refusal.name] += refusal.count
        counts = {
            "pending": len(self.newly_pending),
            "preempted": sum(not each.was_for(old) for each in self.evictions),
            "lost": len(self.drain.lost),
            "blocked": sum(len(each.pods) for each in self.blocked),
            "stalled": sum(each.new for each in self.stalled),
            "refused": (refused - self._refused_before).total(),
            "unexpanded": 0 if allow_unexpanded else sum(each.new for each in self.unexpanded),
        }
        return [GateFailure(kind, count) for kind, count in counts.items() if count]

    def other_failures(self) -> list[GateFailure]:
        """The failures other than pending and preempted pods."""
        failures = self.failures(allow_unexpanded=True)
        return [each for each in failures if each.kind not in ("pending", "preempted")]

    def to_json(self) -> dict[str, Any]:
        data = self._simulation.to_json() | {
            "stalled": [each._asdict() for each in self.stalled],
            "refused": [each._asdict() for each in self.refused],
            "unexpanded": [each._asdict() for each in self.unexpanded],
            "utilisation": self.usage.to_json(),
        }
        if self.added:
            data["addedNodes"] = self.added
        if self.drain.nodes:
            data["drain"] = self.drain.to_json()
        return data
