"""`kubesched explain`, which kubectl also finds as `kubectl explain-scheduling`."""

import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click

from kubesched.cli import BadInput, logs, options
from kubesched.cli.output import print_data, warn

if TYPE_CHECKING:
    from kubesched.explain import Evaluator
    from kubesched.questions.explain.explanation import Explainer
    from kubesched.questions.explain.subjects import ObjectName, Selection
    from kubesched.questions.explain.view import View
    from kubesched.report.terminal import Page

# Each pod's events take a request.
_PODS_WITH_EVENTS = 10
_HEIGHT_IN_A_PIPE = 44
_LEAST_HEIGHT = 23


@dataclass(frozen=True)
class _Flags:
    names: tuple[str, ...]
    paths: tuple[str, ...]
    namespace: str | None
    all_namespaces: bool
    extended_resource_toleration: bool
    kubeconfig: str | None
    context: str | None
    config_file: str | None
    plugin_sources: tuple[str, ...]
    seed: int
    output: str
    nodes: tuple[str, ...]
    all_nodes: bool
    scheduler: str | None
    token: str | None
    certificate_authority: str | None
    insecure_skip_tls_verify: bool

    @property
    def scope(self) -> str | None:
        return None if self.all_namespaces else self.namespace


@click.command("explain", context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("names", metavar="[POD | KIND/NAME]...", nargs=-1)
@options.file_options(required=False)
@click.option("-A", "--all-namespaces", is_flag=True, help="Cover all namespaces despite -n.")
@options.cluster_options
@options.config_option
@options.plugin_option
@options.seed_option
@options.output_option
@click.option("--node", "nodes", metavar="NAME", multiple=True, help="Why not this node? Repeats.")
@click.option("--all-nodes", is_flag=True, help="List every node, and shorten nothing.")
@click.option("--scheduler", metavar="URL", help="Show what this running kubesched recorded.")
@click.option("--token", help="With --scheduler: a bearer token, in place of the kubeconfig's.")
@click.option(
    "--certificate-authority",
    metavar="FILE",
    help="With --scheduler: what signed its certificate. Default: the cluster's authority.",
)
@click.option(
    "--insecure-skip-tls-verify", is_flag=True, help="With --scheduler: trust any certificate."
)
def command(**given: Any) -> None:
    """Say why pods are pending, or where they would land and why.

    Reads the files given with -f, or else the cluster, to which it writes nothing.
    A POD is NAME or NAMESPACE/NAME; a workload is such as deployment/web.
    With no name, it covers every pending pod,
    or with -n those of that namespace.
    """
    from kubesched.objects import InputError
    from kubesched.questions.explain.subjects import ObjectName

    flags = _Flags(**given)
    _check(flags)
    logs.set_up()
    try:
        targets = [ObjectName.parse(name) for name in flags.names]
        if flags.scheduler is None:
            _evaluate(flags, targets)
        else:
            _show_records(flags, flags.scheduler, targets)
    except InputError as error:
        raise BadInput(str(error)) from error


def kubectl_plugin() -> None:
    command(prog_name="kubectl explain-scheduling")


def _check(flags: _Flags) -> None:
    """An option that would have no effect is refused."""
    for_endpoint = flags.token or flags.certificate_authority or flags.insecure_skip_tls_verify
    for_evaluation = flags.paths or flags.config_file or flags.plugin_sources
    if flags.scheduler is None and for_endpoint:
        raise click.UsageError(
            "--token, --certificate-authority and --insecure-skip-tls-verify are for --scheduler. "
            "A cluster's credentials come from the kubeconfig."
        )
    if flags.scheduler is not None and (for_evaluation or flags.nodes or flags.all_nodes):
        raise click.UsageError(
            "--scheduler shows what was recorded, so it takes no -f, --config, --plugin, "
            "--node or --all-nodes."
        )
    if flags.paths and (flags.kubeconfig or flags.context):
        raise click.UsageError("Give files with -f or a cluster, not both.")
    if flags.nodes and flags.all_nodes:
        raise click.UsageError("Give --node or --all-nodes, not both.")


def _evaluate(flags: _Flags, targets: "list[ObjectName]") -> None:
    from kubesched.explain import Evaluator
    from kubesched.live.extender import ExtenderConnections
    from kubesched.questions.explain.explanation import Explainer
    from kubesched.scheduler.offline_loop import OfflineLoop

    config = options.read_config(flags.config_file, flags.plugin_sources)
    connections = ExtenderConnections()
    evaluator = Evaluator(config, seed=flags.seed, transport=connections)

    async def report() -> None:
        async with connections, evaluator.running(view.objects):
            explainer = Explainer(evaluator, view, configured=flags.config_file is not None)
            await _report(flags, explainer, selection)

    try:
        view, selection = (_read_files if flags.paths else _read_cluster)(flags, evaluator, targets)
        _check_nodes(flags, view)
        _check_namespace(flags, view)
        with OfflineLoop() as loop:
            loop.run_until_complete(report())
    finally:
        evaluator.cancel_background()


def _read_files(
    flags: _Flags, evaluator: "Evaluator", targets: "list[ObjectName]"
) -> "tuple[View, Selection]":
    from kubesched.questions.explain.event_kinds import CoreEvent, EventsApiEvent
    from kubesched.questions.explain.subjects import select
    from kubesched.questions.explain.view import View

    manifests = options.read_manifests(
        flags.paths,
        flags.namespace,
        flags.extended_resource_toleration,
        evaluator.config,
        [*evaluator.cluster.kinds, CoreEvent, EventsApiEvent],
    )
    manifests.require_nodes()
    view = View.of_files(manifests)
    return view, select(view, targets, flags.scope, flags.namespace or "default")


def _read_cluster(
    flags: _Flags, evaluator: "Evaluator", targets: "list[ObjectName]"
) -> "tuple[View, Selection]":
    from kubesched.apiclient.reader import ClusterReader
    from kubesched.questions.explain.live_view import read_events, read_view
    from kubesched.questions.explain.subjects import select

    with _reading("the cluster"), ClusterReader(flags.kubeconfig, flags.context) as reader:
        view = read_view(reader, evaluator.cluster.kinds, targets, flags.namespace)
        view.extended_resource_toleration = flags.extended_resource_toleration
        selection = select(view, targets, flags.scope, flags.namespace or reader.namespace)
        read_events(reader, view, [each.pod for each in selection.subjects[:_PODS_WITH_EVENTS]])
    if not targets and "Pod" in view.hidden:
        warn(f"some pending pods may be missing: {view.hidden['Pod']}.")
    return view, selection


@contextmanager
def _reading(what: str) -> Iterator[None]:
    from kubesched.framework.api import ApiError
    from kubesched.report.terminal import printable

    try:
        yield
    except ApiError as error:
        raise click.ClickException(printable(f"{what} could not be read: {error}")) from error


def _check_nodes(flags: _Flags, view: "View") -> None:
    from kubesched.objects import InputError

    for name in flags.nodes:
        if view.find("Node", name) is None:
            why = view.hidden.get("Node", "--all-nodes lists them")
            raise InputError(f"--node: no node named {name!r} can be seen; {why}.")


def _check_namespace(flags: _Flags, view: "View") -> None:
    import difflib

    known = [each.name for each in view.all("Namespace")]
    if flags.scope and known and flags.scope not in known:
        close = difflib.get_close_matches(flags.scope, known, 1)
        fix = f"Did you mean {close[0]}?" if close else "Check -n."
        warn(f"nothing is in the namespace {flags.scope!r}. {fix}")


async def _report(flags: _Flags, explainer: "Explainer", selection: "Selection") -> None:
    subjects = selection.subjects
    if flags.output != "table":
        pods = [(await explainer.explain(each)).to_json() for each in subjects]
        print_data({"pods": pods, "refused": selection.refusals}, flags.output)
        return

    from kubesched.questions.explain.overview import group_pods
    from kubesched.report.explain import explanation_page
    from kubesched.report.explain_overview import overview_page, remarks_page

    height = (
        max(shutil.get_terminal_size().lines - 1, _LEAST_HEIGHT) if sys.stdout.isatty() else None
    )
    pages = []
    if len(subjects) > max(1, len(flags.names)):
        groups = await group_pods(explainer, subjects)
        if flags.names and len(groups) == 1 and len(groups[0].owners) == 1:
            selection.alike, subjects = len(subjects), subjects[:1]
        elif flags.nodes or flags.all_nodes:
            raise click.UsageError("--node and --all-nodes need one pod. Name it.")
        else:
            assumed = explainer.assumes_defaults(subjects[0])
            pages, subjects = [overview_page(groups, height=height, assumed=assumed)], []
    for subject in subjects:
        explanation = await explainer.explain(subject)
        pages.append(
            explanation_page(
                explanation,
                height=height or _HEIGHT_IN_A_PIPE,
                nodes=flags.nodes,
                all_nodes=flags.all_nodes,
            )
        )
    _print([*pages, remarks_page(selection)])


def _show_records(flags: _Flags, url: str, targets: "list[ObjectName]") -> None:
    from kubesched.endpoint.client import endpoint_target, read_records
    from kubesched.report.explain_recorded import recorded_page

    if any(target.kind != "Pod" for target in targets):
        raise click.UsageError("--scheduler records pods, not workloads. Name a pod.")
    if flags.scope and not targets:
        raise click.UsageError("--scheduler covers all namespaces. Name a pod, or leave out -n.")
    endpoint = endpoint_target(
        url,
        kubeconfig=flags.kubeconfig,
        context=flags.context,
        token=flags.token,
        authority=flags.certificate_authority,
        insecure=flags.insecure_skip_tls_verify,
    )
    namespace = flags.namespace or endpoint.namespace
    with _reading("the scheduler"):
        records = read_records(endpoint, [f"{t.namespace or namespace}/{t.name}" for t in targets])
    if flags.output == "table":
        _print(map(recorded_page, records))
    else:
        print_data({"records": records}, flags.output)


def _print(pages: "Iterable[Page]") -> None:
    for index, page in enumerate(each for each in pages if each.lines):
        if index:
            click.echo()
        page.print()
