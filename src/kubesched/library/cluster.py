"""A cluster as a value. Each offline command is a method, and none of them changes it."""

import gc
import os
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from contextlib import AbstractContextManager
from dataclasses import replace
from datetime import timedelta
from typing import Literal, Unpack

from kubesched import manifests as files
from kubesched.explain import Evaluator
from kubesched.framework import log, unchecked
from kubesched.library import compare as comparing
from kubesched.library.options import (
    Options,
    Settings,
    listed,
    output_file,
    read_options,
    seconds,
    texts,
    whole_number,
    write_file,
)
from kubesched.library.pickling import Portable
from kubesched.library.results import CapacityResult, CompareResult, ExplainResult, SimulateResult
from kubesched.library.sources import ClusterSource, Kinds, ParsedSource
from kubesched.manifests.kinds import ControllerRevision
from kubesched.manifests.limits import MAX_REPLICAS
from kubesched.manifests.listing import Listing
from kubesched.manifests.revisions import owner_name
from kubesched.manifests.sources import Given, PathLike
from kubesched.objects import InputError, Pod
from kubesched.questions import comparison
from kubesched.questions.capacity import NodeCapacity, PodCapacity, nodes_needed, pods_that_fit
from kubesched.questions.changes import Changes, make_question, read_shape, warn_about_input
from kubesched.questions.configuration import DocumentSource, PluginSource, read_config, read_rules
from kubesched.questions.end_state import end_state
from kubesched.questions.explain.answer import check_names, explain_all
from kubesched.questions.explain.workload_advice import advise_workloads
from kubesched.questions.gate import Gate
from kubesched.questions.gated_fields import with_gates_applied
from kubesched.questions.omitted import reporting_omitted_reads
from kubesched.questions.outcome import Outcome
from kubesched.questions.pending import by_cause
from kubesched.questions.question import Question, run_question
from kubesched.questions.runs import extender_connections, kinds_watched, simulating
from kubesched.questions.warnings import collecting_warnings
from kubesched.report.html import comparison_report, simulation_report
from kubesched.scheduler.collector import short_pauses
from kubesched.scheduler.config import Config
from kubesched.scheduler.offline_loop import OfflineLoop
from kubesched.scheduler.release import ReleaseOptions
from kubesched.simulate.audit import HintAudit
from kubesched.simulate.history import History
from kubesched.simulate.shapes import MAX_ADDED_NODES
from kubesched.simulate.simulation import Simulation
from kubesched.simulate.trace import Trace

_MOST_PODS = 10_000
_MOST_NODES = 1_000
_MOST_SEEDS = 100
_MOST_JOBS = 1024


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
    from kubesched.library.live_source import LiveSource

    source = LiveSource(
        kubeconfig, context, extended_resource_toleration, read_rules(listed(workload_rules))
    )
    if not lazy:
        source.list_usual_kinds()
    return LoadedCluster(source, namespace)


class LoadedCluster(Portable):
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
        until: float | str | timedelta | None = None,
        fail_on_pending: bool = False,
        allow_unexpanded: bool = False,
        report: PathLike | None = None,
        metrics: PathLike | None = None,
        trace: bool = False,
        audit_hints: bool = False,
        pod_max_in_unschedulable_pods_duration: float | str | timedelta | None = None,
        **options: Unpack[Options],
    ) -> SimulateResult:
        """Schedule on virtual time. `fail_on_pending` only adds `failures` to `to_dict()`."""
        settings = read_options(
            options,
            self.simulate,
            scenario=scenario,
            until=until,
            allow_unexpanded=allow_unexpanded,
        )
        with collecting_warnings() as warnings, unchecked.collecting() as found:
            profiles = settings.config(config, self._source).flushing_after(
                seconds(
                    pod_max_in_unschedulable_pods_duration,
                    "--pod-max-in-unschedulable-pods-duration",
                )
            )
            with simulating(
                profiles, settings.seed, settings.progress, "simulating", timing=bool(metrics)
            ) as simulation:
                scheduler = simulation.scheduler
                question = self._question(settings, profiles, scheduler.kinds)
                inputs = [*question.manifests.paths, *settings.plugins, config, scenario]
                report_file = output_file(report, "--report", inputs)
                metrics_file = output_file(metrics, "--metrics", inputs)
                tracer = Trace(simulation.clock) if trace else None
                audit = HintAudit(scheduler) if audit_hints else None
                history = History(simulation) if report else None
                scheduler.observers.extend(filter(None, (tracer, audit, history)))
                run_question(simulation, question)
                outcome = Outcome(simulation, question)
                found.extend(outcome.unchecked)
                end = end_state(simulation, question.manifests)
                if metrics_file is not None:
                    write_file(metrics_file, scheduler.metrics.exposition())
                outcome.groups = by_cause(simulation, outcome.pending)
                if report_file is not None and history is not None:
                    write_file(
                        report_file, simulation_report(outcome, history, found.entries, warnings)
                    )
        return SimulateResult(
            _features=profiles.features,
            warnings=warnings,
            unchecked=found.entries,
            _gate=settings.gate,
            _outcome=outcome,
            _end=end,
            _config=profiles,
            _configured=config is not None,
            _seed=settings.seed,
            _namespace=self._namespace,
            _shows_failures=fail_on_pending,
            _moves=tracer.moves if tracer else None,
            _missed=audit.missed if audit else None,
        )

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
        settings, nodes = read_options(options, self.explain), listed(node)
        names = _flattened(names)
        if nodes and all_nodes:
            raise InputError("Give --node or --all-nodes, not both.")
        cluster, earlier, others = self, [], {}
        if settings.changes != Changes():
            scoped = LoadedCluster(self._source, namespace or self._namespace)
            changed = scoped.simulate(config=config, **options)
            cluster, earlier = changed.cluster, changed.warnings
            others = changed._outcome.other_failures(shown=("pending", "unexpanded"))
            _check_still_there(names, changed, scoped._namespace)
        with collecting_warnings() as warnings:
            profiles = settings.config(config, self._source)
        result = cluster._explain_with(
            profiles,
            config is not None,
            settings.seed,
            settings.gate,
            names,
            namespace=namespace,
            all_namespaces=all_namespaces,
            nodes=nodes,
            overview=overview,
        )
        if overview and result._answer.groups and (nodes or all_nodes):
            raise InputError("--node and --all-nodes need one pod. Name it.")
        warnings = list(dict.fromkeys([*earlier, *warnings, *result.warnings]))
        return replace(
            result, warnings=warnings, _shown_nodes=nodes, _all_nodes=all_nodes, _of_changes=others
        )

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
        settings = read_options(options, self.capacity)

        def start(label: str) -> AbstractContextManager[Simulation]:
            # The last run is garbage by now, which a simulation's short pauses would keep.
            gc.collect()
            return simulating(profiles, settings.seed, settings.progress, label)

        answer: PodCapacity | NodeCapacity
        with collecting_warnings() as warnings, unchecked.collecting() as found:
            profiles = settings.config(config, self._source)
            question = self._question(
                settings, profiles, kinds_watched(profiles), nodes is None, workload
            )
            if nodes is None:
                answer = pods_that_fit(start, question, str(workload), self._namespace, bound)
            else:
                shape = read_shape(nodes, question.manifests, "--nodes")
                answer = nodes_needed(start, question, shape, bound)
            found.extend(answer.outcome.unchecked)
        return CapacityResult(
            _features=profiles.features,
            warnings=warnings,
            unchecked=found.entries,
            _gate=settings.gate,
            _outcome=answer.outcome,
            _answer=answer,
        )

    def compare(
        self,
        *,
        config: comparing.Configs | None = None,
        seeds: int = 5,
        from_scratch: bool = False,
        scenario: DocumentSource | None = None,
        until: float | str | timedelta | None = None,
        report: PathLike | None = None,
        jobs: int | None = None,
        executor: Executor | None = None,
        **options: Unpack[Options],
    ) -> CompareResult:
        """Run configurations, or else plugins, side by side under several seeds.

        `config` is one, a list, or a dict of them by name. The runs go to `executor`, or to `jobs`
        processes; with neither, to all cores if there is enough work. Raises `WorkerError`.
        """
        settings = read_options(options, self.compare, scenario=scenario, until=until)
        count = whole_number(seeds, "--seeds", 1, _MOST_SEEDS)
        jobs = None if jobs is None else whole_number(jobs, "--jobs", 1, _MOST_JOBS)
        with collecting_warnings() as warnings, unchecked.collecting() as found:
            configs = comparing.read_configs(
                config, settings, settings.release.features(self._source.version())
            )
            first = next(iter(configs.values()))
            question = self._question(settings, first, kinds_watched(*configs.values()))
            documents = config.values() if isinstance(config, dict) else listed(config)
            inputs = [*question.manifests.paths, *settings.plugins, *documents, scenario]
            report_file = output_file(report, "--report", inputs)
        if from_scratch:
            question = replace(question, manifests=comparison.from_scratch(question.manifests))
        numbers = list(range(settings.seed, settings.seed + count))
        study = comparing.Study(question, configs, numbers, bool(report))
        with collecting_warnings():
            runs = comparing.run_study(study, executor, jobs, settings.progress)
        with collecting_warnings() as last:
            if not any(run.had_work for run in runs):
                log.warning(
                    "no pod needs a node, so there is nothing to compare. Try --from-scratch."
                )
        columns = [
            comparison.ConfigRuns(name, [run.figures for run in runs[index * count :][:count]])
            for index, name in enumerate(configs)
        ]
        figures = comparison.Comparison(numbers, columns, question.span > 0)
        found.extend(each for run in runs for each in run.unchecked)
        of_runs = (each for run in runs for each in run.warnings)
        warnings = list(dict.fromkeys([*warnings, *of_runs, *last]))
        if report_file is not None:
            reported = [run.report for run in runs if run.report is not None]
            write_file(report_file, comparison_report(figures, reported, found.entries, warnings))
        return CompareResult(
            _features=first.features,
            warnings=warnings,
            unchecked=found.entries,
            _gate=settings.gate,
            _comparison=figures,
            _pods=[row for run in runs for row in run.pods],
            _nodes=[row for run in runs for row in run.nodes],
            _worst=comparing.worst_failures(runs),
        )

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
            redactor = redactor_for(
                profiles, kinds, map(str, listed(keep_annotations)), self._source.rules
            )
            as_yaml = output == "yaml" if output else named_yaml
            listing = Listing()
            objects = self._source.to_save(kinds, listing)
            return save_snapshot(objects, redactor, listing, name, as_yaml=as_yaml)

    def _question(
        self,
        settings: Settings,
        config: Config,
        kinds: Kinds,
        needs_nodes: bool = True,
        subject: str | None = None,
    ) -> Question:
        manifests = with_gates_applied(self._source.manifests(kinds), config.features)
        warn_about_input(manifests, config)
        changes = settings.changes
        return make_question(
            manifests, changes, kinds, self._namespace, needs_nodes=needs_nodes, subject=subject
        )

    def _explain_with(
        self,
        config: Config,
        configured: bool,
        seed: int,
        gate: Gate,
        names: Sequence[str],
        *,
        namespace: str | None = None,
        all_namespaces: bool = False,
        nodes: Sequence[str] = (),
        overview: bool = False,
    ) -> ExplainResult:
        namespace = namespace or self._namespace
        scope = None if all_namespaces else namespace
        connections = extender_connections(config)
        with (
            collecting_warnings() as warnings,
            unchecked.collecting() as found,
            reporting_omitted_reads(),
            OfflineLoop() as loop,
        ):
            evaluator = Evaluator(config, seed=seed, transport=connections)
            try:
                view, selection = self._source.view(
                    config,
                    evaluator.kinds,
                    list(_flattened(names)),
                    namespace,
                    scope,
                )
                check_names(view, nodes, scope)
                answer = loop.run_until_complete(
                    explain_all(
                        evaluator,
                        view,
                        selection,
                        named=len(names),
                        configured=configured,
                        each=not overview,
                    )
                )
            finally:
                evaluator.cancel_background()
                if connections is not None:
                    loop.run_until_complete(connections.aclose())
        advise_workloads(answer, view, evaluator, seed)
        return ExplainResult(
            _features=config.features,
            warnings=warnings,
            unchecked=found.entries,
            _gate=gate,
            _answer=answer,
        )


def _flattened(names: Iterable[object]) -> tuple[str, ...]:
    return tuple(each for name in names for each in texts(name, "explain"))


def _check_still_there(
    names: Iterable[str], changed: SimulateResult, namespace: str | None
) -> None:
    """A pod that the changes took away has a successor of another name, or none."""
    outcome = changed._outcome
    taken = [each.pod for each in outcome.removed] + [each.pod for each in outcome.evictions]
    gone = {pod.key: pod for pod in (*outcome.drain.evicted, *outcome.retired, *taken)}
    left = {obj.key for obj in changed._end.objects if isinstance(obj, Pod)}
    for text in names:
        for key in gone.keys() & {text, f"{namespace or 'default'}/{text}"} - left:
            owner = owner_name(gone[key]) if gone[key].controller else ""
            fix = f"Name its workload, {owner}." if owner else "No owner brings it back."
            raise InputError(f"Pod {key} is gone after the changes. {fix}")
