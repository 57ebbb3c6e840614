"""A cluster as a value. Each offline command is a method, and none of them changes it."""

import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, Literal, Unpack

from kubesched import manifests as files
from kubesched.explain.evaluator import Evaluator
from kubesched.framework import log, unchecked
from kubesched.library import compare as comparing
from kubesched.library.options import (
    Options,
    Settings,
    collecting,
    flattened,
    listed,
    texts,
    whole_number,
)
from kubesched.library.parallel import run_cases
from kubesched.library.results import (
    CapacityResult,
    CompareResult,
    ExplainResult,
    ResilienceResult,
    SimulateResult,
)
from kubesched.library.sources import Asked, ClusterSource, Kinds, ParsedSource
from kubesched.manifests.kinds import ControllerRevision
from kubesched.manifests.limits import MAX_REPLICAS
from kubesched.manifests.loader import Listing
from kubesched.manifests.revisions import owner_name
from kubesched.manifests.sources import Given, PathLike
from kubesched.objects import InputError, Pod
from kubesched.questions import comparison
from kubesched.questions.capacity import NodeCapacity, PodCapacity, nodes_needed, pods_that_fit
from kubesched.questions.cases import Baseline
from kubesched.questions.changes import Changes, checked_input, make_question, read_shape
from kubesched.questions.configuration import DocumentSource, PluginSource, read_config, read_rules
from kubesched.questions.end_state import end_state
from kubesched.questions.explain.explanation import Explainer, Explanations, explain_all
from kubesched.questions.explain.subjects import check_names
from kubesched.questions.explain.workload_advice import advise_workloads
from kubesched.questions.outcome import Outcome
from kubesched.questions.question import Question, run_question
from kubesched.questions.resilience import resilience
from kubesched.questions.runs import (
    extender_connections,
    kinds_watched,
    reporting_omitted_reads,
    simulating,
)
from kubesched.questions.warnings import collecting_warnings, keep_warnings
from kubesched.report.html import html_report, run_data
from kubesched.report.resilience import loss_pictures
from kubesched.scheduler.collector import free_earlier_runs, short_pauses
from kubesched.scheduler.config import Config
from kubesched.scheduler.offline_loop import OfflineLoop
from kubesched.scheduler.release import ReleaseOptions
from kubesched.simulate.audit import HintAudit
from kubesched.simulate.history import History, Trace
from kubesched.simulate.shapes import MAX_ADDED_NODES
from kubesched.simulate.simulation import Simulation

_MOST_PODS = 10_000
_MOST_NODES = 1_000
_MOST_SEEDS = 100


def load(
    *sources: Given | Iterable[Given],
    namespace: str | None = None,
    extended_resource_toleration: bool = False,
    workload_rules: DocumentSource | Iterable[DocumentSource] = (),
) -> "LoadedCluster":
    """Parse files, folders, dicts or the kit's objects, or lists of them, as `-f` does.

    Raises `InputError`.
    """
    if not (given := [each for source in sources for each in listed(source)]):
        raise InputError("load: there is nothing to load. Give files, folders or objects.")
    with short_pauses():
        parsed = files.load(
            given,
            namespace=namespace,
            extended_resource_toleration=extended_resource_toleration,
            rules=read_rules(listed(workload_rules)),
        )
    return LoadedCluster(ParsedSource(parsed), namespace)


def connect(
    kubeconfig: PathLike | None = None,
    context: str | None = None,
    *,
    namespace: str | None = None,
    extended_resource_toleration: bool = False,
    workload_rules: DocumentSource | Iterable[DocumentSource] = (),
    lazy: bool = False,
) -> "LoadedCluster":
    """A live cluster as it is now. Nothing is ever written to it.

    A kind that only a plugin reads is listed when that first asks; with `lazy`, every kind is.
    Raises `InputError` for a bad kubeconfig, and `ApiError` if the server cannot be read.
    """
    from kubesched.library.live_source import LiveSource, RememberingReader

    rules = read_rules(listed(workload_rules))
    source = LiveSource(RememberingReader(kubeconfig, context), extended_resource_toleration, rules)
    if not lazy:
        source.list_usual_kinds()
    return LoadedCluster(source, namespace)


class LoadedCluster:
    """Made by `load` or `connect`. Keywords are the commands' options; `Options` has the rest."""

    def __init__(self, source: ClusterSource, namespace: str | None) -> None:
        self._source = source
        self._namespace = namespace

    def __repr__(self) -> str:
        return f"<LoadedCluster: {self._source.describe()}>"

    def simulate(
        self,
        *,
        config: DocumentSource | None = None,
        scenario: DocumentSource | None = None,
        until: float | str | None = None,
        fail_on_pending: bool = False,
        allow_unexpanded: bool = False,
        report: PathLike | None = None,
        metrics: PathLike | None = None,
        trace: bool = False,
        audit_hints: bool = False,
        pod_max_in_unschedulable_pods_duration: float | str | None = None,
        **options: Unpack[Options],
    ) -> SimulateResult:
        """Schedule on virtual time. `fail_on_pending` only adds `failures` to `to_dict()`."""
        timed = {"scenario": scenario, "until": until, "allow_unexpanded": allow_unexpanded}
        with self._asking(self.simulate, options, config, **timed) as settings:
            profiles = settings.config(
                config, settings.plugins, pod_max_in_unschedulable_pods_duration
            )
            with simulating(
                profiles, settings.seed, settings.progress, "simulating", timing=bool(metrics)
            ) as simulation:
                scheduler = simulation.scheduler
                question = self._question(settings, profiles, scheduler.kinds)
                write_report = settings.writer(report, "--report")
                write_metrics = settings.writer(metrics, "--metrics")
                tracer = Trace(simulation.clock) if trace else None
                audit = HintAudit(scheduler) if audit_hints else None
                history = History(simulation) if report else None
                scheduler.observers.extend(filter(None, (tracer, audit, history)))
                run_question(simulation, question)
                outcome = Outcome(simulation, question)
                unchecked.extend(outcome.unchecked)
                end = end_state(simulation, question.manifests)
                if write_metrics:
                    write_metrics(scheduler.metrics.exposition())
                outcome.find_causes(simulation, question)
        result = SimulateResult(
            *settings.basis(),
            outcome,
            _end=end,
            _config=profiles,
            _seed=settings.seed,
            _namespace=self._namespace,
            _shows_failures=fail_on_pending,
            _moves=tracer.moves if tracer else None,
            _missed=audit.missed if audit else None,
        )
        if write_report and history:
            with short_pauses():
                write_report(html_report(result._whole_summary(), [run_data(outcome, history)]))
        return result

    def explain(
        self,
        *names: str,
        config: DocumentSource | None = None,
        namespace: str | None = None,
        all_namespaces: bool = False,
        node: str | Iterable[str] = (),
        all_nodes: bool = False,
        overview: bool = False,
        **options: Unpack[Options],
    ) -> ExplainResult:
        """Say why pods are pending, or where they would land. With no name, every pending pod.

        Changes such as `drain` are simulated first. With `overview`, many pods are only grouped by
        cause, as for the command's table. That is far quicker, but gives no `pods` or `nodes`.
        """
        nodes, others = listed(node), {}
        if nodes and all_nodes:
            raise InputError("Give --node or --all-nodes, not both.")
        namespace = namespace or self._namespace
        cluster = LoadedCluster(self._source, namespace)
        with self._asking(self.explain, options, config) as settings:
            asked = Asked(flattened(names), namespace, None if all_namespaces else namespace)
            if changes := settings.changes != Changes():
                changed = cluster.simulate(config=config, **options)
                cluster = changed.cluster
                keep_warnings(changed.warnings)
                others = changed._outcome.other_failures(shown=("pending", "unexpanded"))
                _check_still_there(asked.names, changed)
            profiles = settings.config(config, settings.plugins)
            answer = cluster._explain(profiles, settings.seed, asked, nodes, each=not overview)
        if overview and answer.groups and (nodes or all_nodes):
            raise InputError("--node and --all-nodes need one pod. Name it.")
        settings.paths = [self._source.describe()]
        return ExplainResult(*settings.basis(), answer, nodes, all_nodes, others, changes)

    def capacity(
        self,
        workload: str | None = None,
        *,
        nodes: Given | None = None,
        max: int | None = None,
        config: DocumentSource | None = None,
        **options: Unpack[Options],
    ) -> CapacityResult:
        """How many more pods of `workload` fit, or how many more `nodes` the pending pods need."""
        if bool(workload) == (nodes is not None):
            raise InputError("Give either a WORKLOAD or --nodes SHAPE.")
        if not isinstance(workload, str | None):
            raise InputError(f"workload: give its name, not {workload!r:.60}.")
        usual, limit = (_MOST_PODS, MAX_REPLICAS) if workload else (_MOST_NODES, MAX_ADDED_NODES)
        bound = usual if max is None else whole_number(max, "--max", 1, limit)

        def start(label: str) -> AbstractContextManager[Simulation]:
            free_earlier_runs()
            return simulating(baseline.config, settings.seed, settings.progress, label)

        answer: PodCapacity | NodeCapacity
        with self._asking(self.capacity, options, config) as settings:
            baseline = self._baseline(settings, needs_nodes=nodes is None, subject=workload)
            question = baseline.question
            if nodes is None:
                answer = pods_that_fit(start, question, str(workload), self._namespace, bound)
            else:
                shape = read_shape(nodes, question.manifests, "--nodes")
                answer = nodes_needed(start, question, shape, bound)
            unchecked.extend(answer.outcome.unchecked)
        return CapacityResult(*settings.basis(), answer.outcome, answer)

    def compare(
        self,
        *,
        config: comparing.Configs | None = None,
        seeds: int = 5,
        from_scratch: bool = False,
        scenario: DocumentSource | None = None,
        until: float | str | None = None,
        report: PathLike | None = None,
        jobs: int | None = None,
        executor: Executor | None = None,
        **options: Unpack[Options],
    ) -> CompareResult:
        """Run configurations, or else plugins, side by side under several seeds.

        `config` is one, a list, or a dict of them by name. The runs go to `executor`, or to `jobs`
        processes; with neither, to all cores if there is enough work. Raises `WorkerError`.
        """
        count = whole_number(seeds, "--seeds", 1, _MOST_SEEDS)
        documents = list(config.values()) if isinstance(config, dict) else config
        own = {"scenario": scenario, "until": until, "jobs": jobs}
        with self._asking(self.compare, options, documents, **own) as settings:
            configs = comparing.read_configs(config, settings)
            first = next(iter(configs.values()))
            question = self._question(settings, first, kinds_watched(*configs.values()))
            write = settings.writer(report, "--report")
            if from_scratch:
                question = replace(question, manifests=comparison.from_scratch(question.manifests))
            numbers = list(range(settings.seed, settings.seed + count))
            study = comparing.Study(question, configs, numbers, bool(report))
            runs = comparing.run_study(study, executor, settings.jobs, settings.progress)
            for run in runs:
                keep_warnings(run.warnings)
                unchecked.extend(run.unchecked)
            if not any(run.had_work for run in runs):
                log.warning(
                    "no pod needs a node, so there is nothing to compare. Try --from-scratch."
                )
        columns = [
            comparison.ConfigRuns(name, [run.figures for run in runs[index * count :][:count]])
            for index, name in enumerate(configs)
        ]
        figures = comparison.Comparison(numbers, columns, question.span > 0)
        result = CompareResult(*settings.basis(from_scratch), figures, runs)
        if write:
            reported = [run.report for run in runs if run.report is not None]
            write(html_report(result._whole_summary(), reported))
        return result

    def resilience(
        self,
        *,
        by: str | Iterable[str] = (),
        mode: Literal["fail", "drain"] = "fail",
        config: DocumentSource | None = None,
        fail_on_risk: bool = False,
        report: PathLike | None = None,
        jobs: int | None = None,
        executor: Executor | None = None,
        **options: Unpack[Options],
    ) -> ResilienceResult:
        """Lose each node, and each zone, in turn; or as `by` says: "node", or labels.

        Changes such as `drain` are made first. `jobs` and `executor` are as for `compare`.
        `fail_on_risk` only adds `failures` to `to_dict()`.
        """
        if mode not in ("fail", "drain"):
            raise InputError(f"--mode: give fail or drain, not {mode!r:.60}.")
        with self._asking(self.resilience, options, config, jobs=jobs) as settings:
            baseline = self._baseline(settings)
            write = settings.writer(report, "--report")
            with baseline.settled(settings.progress) as settled:
                run = partial(run_cases, settled, executor, settings.jobs, settings.progress)
                answer = resilience(settled, run, texts(by, "by"), mode)
                pictures = loss_pictures(answer, settled, run) if write else []
        result = ResilienceResult(*settings.basis(), answer, fail_on_risk)
        if write:
            write(html_report(result._whole_summary(), pictures=pictures))
        return result

    def snapshot(
        self,
        file: PathLike,
        *,
        config: DocumentSource | None = None,
        plugin: PluginSource | Iterable[PluginSource] = (),
        output: Literal["json", "yaml"] | None = None,
        keep_annotations: str | Iterable[str] = (),
    ) -> int:
        """Save what scheduling needs, and no secrets. Returns the number of objects."""
        from kubesched.questions.snapshot import redactor_for, save_snapshot, without_secrets

        if output not in (None, "json", "yaml"):
            raise InputError(f"output: give json or yaml, not {output!r:.60}.")
        name = os.fspath(file)
        named_yaml = name.removesuffix(".gz").endswith((".yaml", ".yml"))
        with collecting_warnings():
            features = ReleaseOptions().features(self._source.version())
            profiles = read_config(config, listed(plugin), features=features)
            kinds = without_secrets([*kinds_watched(profiles), ControllerRevision])
            kept = map(str, listed(keep_annotations))
            redactor = redactor_for(profiles, kinds, kept, self._source.rules)
            as_yaml = output == "yaml" if output else named_yaml
            listing = Listing()
            objects = self._source.to_save(kinds, listing)
            return save_snapshot(objects, redactor, listing, name, as_yaml=as_yaml)

    @contextmanager
    def _asking(self, method: Any, options: Options, config: Any, **own: Any) -> Iterator[Settings]:
        with collecting() as notices:
            yield Settings(notices, method, options, self._source, config, **own)

    def _baseline(self, settings: Settings, **about: Any) -> Baseline:
        config = settings.config(settings.given_config, settings.plugins)
        question = self._question(settings, config, kinds_watched(config), **about)
        return Baseline(question, config, settings.seed, settings.gate)

    def _question(self, settings: Settings, config: Config, kinds: Kinds, **about: Any) -> Question:
        manifests = checked_input(self._source.manifests(kinds), config)
        settings.paths = manifests.paths
        return make_question(manifests, settings.changes, kinds, self._namespace, **about)

    def _explain(
        self, config: Config, seed: int, asked: Asked, nodes: Sequence[str] = (), each: bool = True
    ) -> Explanations:
        connections = extender_connections(config)
        with reporting_omitted_reads(), OfflineLoop() as loop:
            evaluator = Evaluator(config, seed=seed, transport=connections)
            try:
                view, selection = self._source.view(config, evaluator.kinds, asked)
                check_names(view, nodes, asked.scope)
                explainer = Explainer(evaluator, view, configured=not config.serves_every_pod)
                explaining = explain_all(explainer, selection, named=len(asked.names), each=each)
                answer = loop.run_until_complete(explaining)
            finally:
                evaluator.cancel_background()
                if connections is not None:
                    loop.run_until_complete(connections.aclose())
        # The simulations that verify advice are of other clusters, so their notices are dropped.
        with collecting():
            advise_workloads(answer, view, evaluator, seed)
        return answer


def _check_still_there(names: Iterable[str], changed: SimulateResult) -> None:
    """A pod that the changes took away has a successor of another name, or none."""
    outcome = changed._outcome
    taken = [each.pod for each in outcome.removed] + [each.pod for each in outcome.evictions]
    gone = {pod.key: pod for pod in (*outcome.drain.evicted, *outcome.retired, *taken)}
    left = {obj.key for obj in changed._end.objects if isinstance(obj, Pod)}
    for text in names:
        for key in gone.keys() & {text, f"{changed._namespace or 'default'}/{text}"} - left:
            owner = owner_name(gone[key]) if gone[key].controller else ""
            fix = f"Name its workload, {owner}." if owner else "No owner brings it back."
            raise InputError(f"Pod {key} is gone after the changes. {fix}")
