"""Tries many cases on one settled simulation, each in a fork of this process.

Where a fork is not safe, each case is replayed from the start, with the same result.
"""

import gc
import inspect
import logging
import os
import signal
import stat
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import islice
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any, NamedTuple, TypeVar

from kubesched.framework import log, unchecked
from kubesched.framework.unchecked import Unchecked, UncheckedEntries
from kubesched.objects import Node, Requirement, Selector
from kubesched.questions.coverage import Coverage
from kubesched.questions.gate import Gate
from kubesched.questions.outcome import Findings
from kubesched.questions.question import Question, run_question
from kubesched.questions.runs import Follower, WorkerError, simulating
from kubesched.questions.warnings import collecting_warnings, keep_warnings
from kubesched.scheduler.collector import free_earlier_runs
from kubesched.scheduler.config import Config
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
    found: Sequence[Unchecked] = field(default_factory=unchecked.so_far)
    """What was noted about the input as a whole, which the gate counts in each case."""

    @contextmanager
    def settled(self, progress: Follower | None = None) -> Iterator["Settled"]:
        free_earlier_runs()
        # The scheduler's task keeps the collectors that it starts under, for all later changes.
        with (
            collecting_warnings() as warnings,
            unchecked.collecting(self.found) as found,
            simulating(self.config, self.seed) as simulation,
        ):
            settled = Settled(replace(self, then=()), simulation, warnings, found)
            with progress.following(simulation, "settling") if progress else nullcontext():
                simulation.settle(self.question.manifests)
                if self.question.has_changes:
                    run_question(simulation, self.question)
                for case in self.then:
                    settled.change(case)
            if can_fork():
                settled._build_indexes()
            yield settled
        keep_warnings(warnings)
        unchecked.extend(found.entries)


@dataclass
class Settled:
    baseline: Baseline
    simulation: Simulation
    _warnings: list[str]
    _found: UncheckedEntries

    def __post_init__(self) -> None:
        self._coverage = Coverage.of(self.baseline.question.manifests)

    def on_copy(self, work: Callable[["Settled"], R]) -> R:
        """`work` may change the copy, and returns what can be pickled. Calls may nest."""
        return self.on_copies([work])[0]

    def on_copies(
        self,
        works: Iterable[Callable[["Settled"], R]],
        jobs: int = 1,
        show: Callable[[int], None] = lambda done: None,
    ) -> list[R]:
        """The results in order, from up to `jobs` forks at a time."""
        results: dict[int, R] = {}
        running: dict[Any, tuple[int, int]] = {}
        waiting = enumerate(works)
        for index, work in () if can_fork() else waiting:
            results[index] = self._replayed(work)
            show(len(results))
        try:
            while (starting := list(islice(waiting, jobs - len(running)))) or running:
                for index, work in starting:
                    pipe, pid = _fork(partial(self._forked, work))
                    running[pipe] = pid, index
                for ready in wait(running):
                    results[running[ready][1]] = _answer(ready)
                    _end(ready, running.pop(ready)[0])
                    show(len(results))
        finally:
            for pipe, (pid, _) in running.items():
                _end(pipe, pid)
        return [results[index] for index in range(len(results))]

    def _build_indexes(self) -> None:
        """Those that are built on demand, or each fork would walk the whole cluster for its own."""
        controllers, coverage = self.simulation.controllers, self._coverage
        lazy = controllers, controllers.kubelet, controllers.volumes.attachments
        for owner in (*lazy, coverage, controllers.manifests):
            for name, member in inspect.getmembers(type(owner)):
                if isinstance(member, cached_property):
                    getattr(owner, name)
        controllers.budgets.count_all()
        for key in {key for pod in coverage.sample_pods.values() for key in pod.labels}:
            self.simulation.scheduler.cluster.select(Selector((Requirement(key, "In", ("",)),)))

    def _forked(self, work: Callable[["Settled"], R]) -> R:
        self.simulation.loop.detach_from_parent()
        # Each case would print the same warnings. They come back in its result.
        logging.getLogger("kubesched").propagate = log.enabled(1)
        return work(self)

    def _replayed(self, work: Callable[["Settled"], R]) -> R:
        """As with a fork, the copy's notices come back only in its result."""
        with collecting_warnings(), unchecked.collecting(), self.baseline.settled() as copy:
            return work(copy)

    def change(self, case: Case, *, brief: bool = False) -> None:
        """Changes this simulation for good. After a `brief` change, ask only for `findings`."""
        api, manifests = self.simulation.api, self.baseline.question.manifests
        drained, failed = (
            [node for name in names if (node := api.find(Node, name))]
            for names in (case.drain, case.fail)
        )
        question = Question(manifests, case.add, (), drained, failed)
        run_question(self.simulation, question, brief=brief)
        self.baseline = replace(self.baseline, then=[*self.baseline.then, case])

    def findings(self) -> Findings:
        return Findings(self.simulation, self.baseline.question, self._coverage)

    def judge(self, case: Case) -> CaseResult:
        """Changes this simulation for good, and says what the gate makes of it."""
        self.change(case, brief=True)
        return self.result_of(self.findings())

    def result_of(self, findings: Findings) -> CaseResult:
        found = UncheckedEntries([*self._found.entries, *findings.unchecked]).entries
        return CaseResult(
            self.baseline.gate.failures(findings.failures(), found),
            [each.pod.key for each in findings.newly_pending],
            [each.pod.key for each in findings.newly_preempted],
            [each.pod.key for each in findings.lost],
            sorted(pod.key for each in findings.drain.blocked for pod in each.pods),
            found,
            list(self._warnings),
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


def can_fork() -> bool:
    """A fork has none of the other threads, and would share each socket with its siblings.

    Ask while one simulation is open.
    """
    if sys.platform != "linux" or threading.active_count() > 1:
        return False
    sockets = 0
    for descriptor in map(int, os.listdir("/dev/fd")):
        # One of them was the listing's own.
        with suppress(OSError):
            sockets += descriptor > 2 and stat.S_ISSOCK(os.fstat(descriptor).st_mode)
    return sockets <= _SOCKETS_OF_A_LOOP


def _fork(work: Callable[[], object]) -> tuple[Connection, int]:
    """The pipe on which the answer comes, and the fork's process id."""
    reading, writing = Pipe(duplex=False)
    if (pid := os.fork()) == 0:
        try:
            reading.close()
            # A collection would write to, and so copy, every page of the parent's objects.
            gc.freeze()
            writing.send((work(), None))
        except Exception as error:
            writing.send((None, error))
        finally:
            os._exit(0)
    writing.close()
    return reading, pid


def _answer(pipe: Any) -> Any:
    try:
        result, error = pipe.recv()
    except (EOFError, OSError):
        raise WorkerError.of("the process of a case died") from None
    if error is not None:
        raise error
    return result


def _end(pipe: Any, pid: int) -> None:
    pipe.close()
    os.kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)
