"""Runs independent trials on an `Executor`, in one batch for each worker, or in forks."""

import pickle
import signal
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, Executor, Future, wait
from contextlib import ExitStack, suppress
from dataclasses import replace
from time import monotonic
from typing import Any, TypeVar

from kubesched.library.pickling import dumps
from kubesched.objects import InputError
from kubesched.questions.cases import Baseline, Settled, can_fork
from kubesched.questions.coverage import CUSTOM_KINDS_READ
from kubesched.questions.question import Question
from kubesched.questions.runs import WorkerError
from kubesched.report.progress import Progress
from kubesched.report.terminal import counted, span_of_time

S = TypeVar("S")
T = TypeVar("T")
R = TypeVar("R")
Works = Sequence[Callable[[Settled], R]]

# Starting a worker takes about as long as loading this many objects.
_OBJECTS_WORTH_WORKERS = 10_000
_POLL_SECONDS = 0.25


class NotPortable(InputError):
    """What the trials share cannot be pickled."""


def core_count() -> int:
    """Those that this process may use, which a container can limit."""
    import loky

    return int(loky.cpu_count())


def for_workers(question: Question) -> Question:
    """No worker has use for what no plugin reads, which may hold secrets."""
    read = [each for each in question.manifests.undecoded if each.kind in CUSTOM_KINDS_READ]
    return replace(question, manifests=replace(question.manifests, undecoded=read))


def run_trials(
    run: Callable[[S, Sequence[T]], list[R]],
    shared: S,
    trials: Sequence[T],
    executor: Executor | None,
    jobs: int | None,
    progress: Progress | None,
) -> list[R]:
    """`run(shared, batch)` answers each trial of a batch. With no executor, on new processes."""
    workers = min(jobs or _worker_count(executor), len(trials))
    try:
        payload = dumps((run, shared))
    except Exception as error:
        raise NotPortable(
            f"the plugins cannot be sent to other processes ({type(error).__name__}: {error}). "
            "Give them as files, or pass jobs=1."
        ) from error
    # Neighbouring trials cost about the same, so each worker takes every n-th.
    batches = [trials[index::workers] for index in range(workers)]
    with ExitStack() as cleanup:
        if executor is None:
            import loky

            # Ctrl-C reaches the whole process group. We end the workers, with no tracebacks.
            ignored = signal.SIGINT, signal.SIG_IGN
            pool = loky.ProcessPoolExecutor(workers, initializer=signal.signal, initargs=ignored)
            cleanup.callback(pool.shutdown, kill_workers=True)
            executor = pool
        try:
            futures = [executor.submit(_run_batch, payload, batch) for batch in batches]
            _wait(set(futures), f"{counted(len(trials), 'run')} on {workers} workers", progress)
            answers = [pickle.loads(future.result()) for future in futures]
        except (InputError, WorkerError):
            raise
        except Exception as error:
            raise WorkerError.of(f"{type(error).__name__}: {error}") from error
    return [answers[index % workers][index // workers] for index in range(len(trials))]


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
            return run_trials(_run_settled, sent, works, executor, jobs, progress)
    if progress is None:
        return settled.on_copies(works, jobs or core_count())
    results = settled.on_copies(
        works, jobs or core_count(), lambda done: progress.show(f"case {done:,} of {len(works):,}")
    )
    progress.clear()
    return results


def _run_settled(baseline: Baseline, works: Works[R]) -> list[R]:
    with baseline.settled() as settled:
        return settled.on_copies(works)


def _run_batch(payload: bytes, batch: Sequence[T]) -> bytes:
    run, shared = pickle.loads(payload)
    return dumps(run(shared, batch))


def _wait(waiting: "set[Future[bytes]]", label: str, progress: Progress | None) -> None:
    """Raises the first error, and cancels the rest."""
    started = monotonic()
    try:
        while waiting:
            if progress is not None:
                progress.show(f"{label}, for {span_of_time(monotonic() - started)}")
            done, waiting = wait(waiting, _POLL_SECONDS, FIRST_EXCEPTION)
            for future in done:
                future.result()
    finally:
        for future in waiting:
            future.cancel()
        if progress is not None:
            progress.clear()


def _worker_count(executor: Any) -> int:
    """`Executor` has no way to ask, but the standard pools, loky's and Dask's each have one."""
    if hasattr(executor, "_client"):
        return max(1, len(executor._client.nthreads()))
    return getattr(executor, "_max_workers", None) or core_count()
