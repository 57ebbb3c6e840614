"""One line on a terminal that shows that a long run is moving."""

import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

from kubesched.queue import QueuedPod
from kubesched.report.terminal import counted, printable, span_of_time
from kubesched.scheduler import Decision, Observer
from kubesched.simulate.simulation import Simulation

_QUIET_SECONDS = 1.0
_REFRESH_SECONDS = 0.2
_CLEAR = "\r\x1b[K"


class Progress(Observer):
    needs_every_attempt = False

    def __init__(self, *, at_once: bool = False) -> None:
        self._due = monotonic() + (0 if at_once else _QUIET_SECONDS)
        self._attempts = 0
        self._shown = False

    @contextmanager
    def following(self, simulation: Simulation, label: str) -> Iterator[None]:
        self._simulation, self._label, self._attempts = simulation, label, 0
        simulation.scheduler.observers.append(self)
        try:
            yield
        finally:
            simulation.scheduler.observers.remove(self)
            self.clear()

    def clear(self) -> None:
        if self._shown:
            self._shown = False
            print(_CLEAR, end="", file=sys.stderr, flush=True)

    def decided(self, queued: QueuedPod, decision: Decision) -> None:
        self._attempts += 1
        if monotonic() >= self._due:
            self.show(
                f"{self._label}: {counted(self._attempts, 'attempt')}, "
                f"{len(self._simulation.scheduler.queue):,} waiting, "
                f"at {span_of_time(self._simulation.clock.now())}"
            )

    def show(self, line: str) -> None:
        if monotonic() < self._due:
            return
        self._due, self._shown = monotonic() + _REFRESH_SECONDS, True
        # The cursor goes back to the margin, so that a log line covers this one.
        line = printable(line)[: shutil.get_terminal_size().columns - 1]
        print(_CLEAR, line, "\r", sep="", end="", file=sys.stderr, flush=True)
