"""Tries many cases on one settled simulation, each in a fork of this process.

Where a fork is not safe, each case is replayed from the start, with the same result.
"""

import os
import pickle
import stat
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

from kubesched.framework import unchecked
from kubesched.framework.unchecked import Unchecked
from kubesched.objects import Node
from kubesched.questions.gate import Gate
from kubesched.questions.outcome import Outcome
from kubesched.questions.question import Question, run_question
from kubesched.questions.runs import Follower, simulating
from kubesched.questions.warnings import collecting_warnings
from kubesched.scheduler.collector import free_earlier_runs
from kubesched.scheduler.config import Config
from kubesched.simulate.scenario import ScenarioEvent
from kubesched.simulate.shapes import Shape
from kubesched.simulate.simulation import Simulation

R = TypeVar("R")

_SOCKETS_OF_A_LOOP = 2


@dataclass(frozen=True)
class Case:
    """Changes that are made together. Nodes are named, so that added ones can be too."""

    fail: Sequence[str] = ()
    drain: Sequence[str] = ()
    add: Sequence[tuple[Shape, int]] = ()
    events: Sequence[ScenarioEvent] = ()


class CaseResult(NamedTuple):
    """Of everything since the input was loaded, as `simulate` counts it."""

    failures: dict[str, int]
    """The gate's. The case passes if there are none."""
    pending: list[str]
    preempted: list[str]
    lost: list[str]
    blocked: list[str]
    unchecked: list[Unchecked]
    warnings: list[str]


@dataclass(frozen=True)
class Baseline:
    """What the cases share: the input is settled, and then the question's changes are made."""

    question: Question
    config: Config
    seed: int
    gate: Gate
    then: Sequence[Case] = ()
    """Further changes, each once the one before has come to rest."""

    @contextmanager
    def settled(self, progress: Follower | None = None) -> Iterator["Settled"]:
        free_earlier_runs()
        with simulating(self.config, self.seed, progress, "settling") as simulation:
            settled = Settled(replace(self, then=()), simulation)
            simulation.settle(self.question.manifests)
            if self.question.has_changes:
                run_question(simulation, self.question)
            for case in self.then:
                settled.change(case)
            yield settled


class Settled:
    def __init__(self, baseline: Baseline, simulation: Simulation) -> None:
        self.baseline, self.simulation = baseline, simulation

    def on_copy(self, work: Callable[["Settled"], R]) -> R:
        """`work` may change the copy, and returns what can be pickled. Calls may nest."""
        if can_fork(_SOCKETS_OF_A_LOOP):
            return _in_fork(lambda: work(self))
        with self.baseline.settled() as replayed:
            return work(replayed)

    def change(self, case: Case) -> None:
        """Changes this simulation for good."""
        api, manifests = self.simulation.api, self.baseline.question.manifests
        drained, failed = (
            [node for name in names if (node := api.find(Node, name))]
            for names in (case.drain, case.fail)
        )
        question = Question(manifests, case.add, (), drained, failed, events=case.events)
        run_question(self.simulation, question)
        self.baseline = replace(self.baseline, then=[*self.baseline.then, case])

    def outcome(self) -> Outcome:
        return Outcome(self.simulation, self.baseline.question)

    def judge(self, case: Case) -> CaseResult:
        """Changes this simulation for good, and says what the gate makes of it."""
        with collecting_warnings() as warnings, unchecked.collecting() as found:
            self.change(case)
            outcome = self.outcome()
            found.extend(outcome.unchecked)
        return CaseResult(
            self.baseline.gate.failures(outcome.failures(), found.entries),
            [each.pod.key for each in outcome.newly_pending],
            [e.pod.key for e in outcome.evictions if not e.was_for(outcome.pending_before)],
            [each.pod.key for each in outcome.lost],
            sorted(pod.key for each in outcome.drain.blocked for pod in each.pods),
            found.entries,
            warnings,
        )

    def try_case(self, case: Case) -> CaseResult:
        return self.on_copy(lambda copy: copy.judge(case))

    def domains(self, by: str) -> dict[str, list[str]]:
        """The nodes that are lost together: `by` is "node", or a label. Sorted by name."""
        found = defaultdict(list)
        for node in sorted(self.simulation.api.objects(Node), key=lambda node: node.name):
            if (name := node.name if by == "node" else node.labels.get(by)) is not None:
                found[name].append(node.name)
        return dict(sorted(found.items()))

    def first_fatal_loss(self, by: str) -> tuple[str, CaseResult] | None:
        """None if the cluster survives the failure of each node, or of each value of a label."""
        for name, nodes in self.domains(by).items():
            if (result := self.try_case(Case(fail=nodes))).failures:
                return name, result
        return None


def can_fork(own_sockets: int = 0) -> bool:
    """A fork has none of the other threads, and would share each socket with its siblings."""
    if sys.platform != "linux" or threading.active_count() > 1:
        return False
    sockets = 0
    for descriptor in map(int, os.listdir("/dev/fd")):
        # One of them was the listing's own.
        with suppress(OSError):
            sockets += descriptor > 2 and stat.S_ISSOCK(os.fstat(descriptor).st_mode)
    return sockets <= own_sockets


def _in_fork(work: Callable[[], R]) -> R:
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        try:
            try:
                answer = pickle.dumps((work(), None))
            except Exception as error:
                answer = pickle.dumps((None, error))
            with open(writing, "wb") as pipe:
                pipe.write(answer)
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading, "rb") as pipe:
        answer = pipe.read()
    os.waitpid(child, 0)
    if not answer:
        raise ChildProcessError("the process of a case died")
    result: R
    result, raised = pickle.loads(answer)
    if raised is not None:
        raise raised
    return result
