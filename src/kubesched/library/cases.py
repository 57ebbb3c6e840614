"""Spreads the work on copies of a settled simulation over cores, or over an `Executor`."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from kubesched.library.parallel import NotPortable, core_count, for_workers, run_trials
from kubesched.questions.cases import Baseline, Settled, can_fork
from kubesched.report.progress import Progress

R = TypeVar("R")
Works = Sequence[Callable[[Settled], R]]

# Starting a worker takes about as long as loading this many objects.
_OBJECTS_WORTH_WORKERS = 10_000


def run_cases(
    settled: Settled,
    executor: Executor | None,
    jobs: int | None,
    progress: Progress | None,
    works: Works[R],
) -> list[R]:
    """Each on a copy, in order. Workers stand in for a process that cannot fork, as a notebook."""
    baseline = settled.baseline
    replayed = 0 if can_fork() else len(works) * len(baseline.question.manifests.objects)
    if works and (executor or (jobs != 1 and replayed > _OBJECTS_WORTH_WORKERS)):
        sent = replace(baseline, question=for_workers(baseline.question))
        with suppress(*[NotPortable] * (executor is None)):
            return run_trials(_run_batch, sent, works, executor, jobs, progress)
    if progress is None:
        return settled.on_copies(works, jobs or core_count())
    results = settled.on_copies(
        works, jobs or core_count(), lambda done: progress.show(f"case {done:,} of {len(works):,}")
    )
    progress.clear()
    return results


def _run_batch(baseline: Baseline, works: Works[R]) -> list[R]:
    with baseline.settled() as settled:
        return settled.on_copies(works)
