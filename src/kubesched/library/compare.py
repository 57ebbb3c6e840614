"""The runs of `compare`: which configurations there are, and each of them under each seed."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import starmap
from pathlib import PurePath
from typing import Any, NamedTuple

from kubesched.framework import log, unchecked
from kubesched.framework.schema import Document
from kubesched.framework.unchecked import Unchecked
from kubesched.library import rows
from kubesched.library.options import Settings, listed
from kubesched.library.parallel import NotPortable, core_count, for_workers, run_trials
from kubesched.library.rows import Row
from kubesched.manifests.kinds import WORKLOAD_KINDS, as_workload, builtin_kind
from kubesched.objects import InputError, Pod
from kubesched.questions.comparison import Figure, measure
from kubesched.questions.configuration import DocumentSource
from kubesched.questions.question import Question
from kubesched.questions.runs import simulating
from kubesched.questions.warnings import collecting_warnings
from kubesched.report.html import run_data
from kubesched.report.progress import Progress
from kubesched.report.simulation import simulation_summary
from kubesched.scheduler.collector import free_earlier_runs
from kubesched.scheduler.config import Config
from kubesched.simulate.history import History

Configs = DocumentSource | Sequence[DocumentSource] | Mapping[str, DocumentSource]

_DEFAULT = "default"
_DOCUMENT_KEYS = frozenset(Document.__struct_encode_fields__)
# Starting a worker takes about as long as deciding for 2,000 pods. Loading an object takes a
# fifth of a decision.
_DECISIONS_WORTH_WORKERS = 10_000
_OBJECTS_PER_DECISION = 5


class Run(NamedTuple):
    """What comes back from one simulation, perhaps from another machine."""

    figures: dict[Figure, float]
    failures: dict[str, int]
    had_work: bool
    warnings: list[str]
    unchecked: list[Unchecked]
    pods: list[Row]
    nodes: list[Row]
    report: dict[str, Any] | None


@dataclass(frozen=True)
class Study:
    """What all runs share."""

    question: Question
    configs: dict[str, Config]
    seeds: list[int]
    reported: bool


def read_configs(given: Configs | None, settings: Settings) -> dict[str, Config]:
    """By the name of its column. The first is the one that the others are compared with."""
    numbered = enumerate(listed(given), 1)
    sources = {f"config {n}" if isinstance(s, Mapping) else str(s): s for n, s in numbered}
    named = given if isinstance(given, Mapping) and _DOCUMENT_KEYS.isdisjoint(given) else None
    if named is not None:
        sources = {str(name): source for name, source in named.items()}
    columns: dict[str, tuple[Any, Sequence[Any]]] = {}
    for label, source in sources.items():
        columns[label] = (None, ()) if source == _DEFAULT else (source, settings.plugins)
    for plugin in () if sources else settings.plugins:
        label = getattr(plugin, "name", "") if isinstance(plugin, type) else str(plugin)
        columns[label] = None, [plugin]
    if len(columns) == 1 or not sources:
        columns = {_DEFAULT: (None, ())} | columns
    if len(columns) < 2:
        raise InputError("Give something to compare with --config or --plugin.")
    short = [PurePath(name).name for name in columns]
    names = short if len(set(short)) == len(short) and not named else list(columns)
    return dict(zip(names, starmap(settings.config, columns.values()), strict=True))


def run_study(
    study: Study, executor: Executor | None, jobs: int | None, progress: Progress | None
) -> list[Run]:
    """Configuration by configuration, and seed by seed. Workers' warnings are logged here."""
    trials = [(name, seed) for name in study.configs for seed in study.seeds]
    # A worker's log does not reach this process, but for its warnings.
    chosen = executor is None and jobs is None
    if chosen and not log.enabled(1) and _decisions(study) >= _DECISIONS_WORTH_WORKERS:
        jobs = core_count()
    if executor is not None or (jobs or 1) > 1:
        sent = replace(study, question=for_workers(study.question))
        with suppress(*[NotPortable] * chosen):
            runs = run_trials(_run_all, sent, trials, executor, jobs, progress)
            for warning in dict.fromkeys(each for run in runs for each in run.warnings):
                log.warning(warning)
            return runs
    return _run_all(study, trials, progress)


def _run_all(
    study: Study, trials: Sequence[tuple[str, int]], progress: Progress | None = None
) -> list[Run]:
    return [_run(study, name, seed, progress) for name, seed in trials]


def _run(study: Study, name: str, seed: int, progress: Progress | None) -> Run:
    is_first, label = seed == study.seeds[0], f"{name}, seed {seed}"
    free_earlier_runs()
    with (
        collecting_warnings() as warnings,
        unchecked.collecting() as found,
        simulating(study.configs[name], seed, progress, label) as simulation,
    ):
        history = History(simulation) if is_first and study.reported else None
        simulation.scheduler.observers.extend([history] if history else [])
        outcome, figures = measure(simulation, study.question, with_causes=history is not None)
    heading = {"name": label, "summary": history and simulation_summary(outcome)}
    column = {"configuration": name}
    return Run(
        figures,
        outcome.failures(),
        bool(outcome.pod_outcomes),
        warnings,
        [*found.entries, *outcome.unchecked],
        [column | row for row in rows.simulated_pods(outcome)] if is_first else [],
        [column | row for row in rows.simulated_nodes(outcome)] if is_first else [],
        heading | run_data(outcome, history) if history else None,
    )


def _decisions(study: Study) -> int:
    """A rough measure of the work of all runs."""
    manifests = study.question.manifests
    each = len(manifests.objects) // _OBJECTS_PER_DECISION + len(study.question.events)
    for obj in manifests.objects:
        if isinstance(obj, Pod):
            each += not obj.spec.node_name
        elif manifests.is_new(obj) and builtin_kind(obj) in WORKLOAD_KINDS:
            each += as_workload(obj).size
    each += sum(replicas for _, replicas in study.question.scalings)
    return each * len(study.configs) * len(study.seeds)
