"""Shares trials on a settled simulation among workers, each of which settles once."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from typing import TypeVar

from kubesched.library.parallel import run_trials
from kubesched.questions.cases import Baseline, Settled
from kubesched.report.progress import Progress

T = TypeVar("T")
R = TypeVar("R")


def run_settled(
    run: Callable[[Settled, T], R],
    baseline: Baseline,
    trials: Sequence[T],
    executor: Executor | None,
    jobs: int | None,
    progress: Progress | None,
) -> list[R]:
    """`run(settled, trial)` for each trial, in order. `run` must change only copies."""

    def run_batch(baseline: Baseline, batch: Sequence[T]) -> list[R]:
        with baseline.settled() as settled:
            return [run(settled, trial) for trial in batch]

    if not trials or (executor is None and jobs == 1):
        return run_batch(baseline, trials)
    return run_trials(run_batch, baseline, trials, executor, jobs, progress)
