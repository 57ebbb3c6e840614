"""`kubesched explain`, which kubectl also finds as `kubectl explain-scheduling`."""

from typing import Any

import click

from kubesched.cli import BadInput, logs, options, whatif
from kubesched.cli.output import print_data
from kubesched.cli.whatif import Flags

_FOR_ENDPOINT = ("token", "certificate_authority", "insecure_skip_tls_verify")
_FOR_EVALUATION = (
    "paths config plugin all_nodes workload_rules drain fail add_nodes scale rollout settle "
    "autoscale cronjobs emulated_version feature_gates"
)


@click.command("explain", context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("names", metavar="[POD | KIND/NAME]...", nargs=-1)
@options.file_options(required=False)
@click.option("-A", "--all-namespaces", is_flag=True, help="Cover all namespaces despite -n.")
@options.cluster_options
@options.config_option
@options.plugin_option
@whatif.change_options
@options.release_options
@options.seed_option
@options.output_option
@click.option(
    "--node",
    metavar="NAME",
    multiple=True,
    help="Why not this node? With --scheduler: what landed on it? Repeats.",
)
@click.option("--all-nodes", is_flag=True, help="List every node, and shorten nothing.")
@options.single("--scheduler URL", "Show what this running kubesched recorded.")
@click.option("--token", help="With --scheduler: a bearer token, in place of the kubeconfig's.")
@click.option(
    "--certificate-authority",
    metavar="FILE",
    help="With --scheduler: what signed its certificate. Default: the cluster's authority.",
)
@click.option(
    "--insecure-skip-tls-verify", is_flag=True, help="With --scheduler: trust any certificate."
)
def command(names: tuple[str, ...], output: str, **flags: Any) -> None:
    """Say why pods are pending, or where they would land and why.

    Reads the files given with -f, or else the cluster, to which it writes nothing.
    A POD is NAME or NAMESPACE/NAME; a workload is such as deployment/web.
    With no name, it covers every pending pod,
    or with -n those of that namespace.
    """
    from kubesched.framework.api import ApiError
    from kubesched.objects import InputError
    from kubesched.report.terminal import printable

    _check(flags, output)
    try:
        (_explain if flags["scheduler"] is None else _show_records)(names, output, flags)
    except InputError as error:
        raise BadInput(str(error)) from error
    except ApiError as error:
        what = "the cluster" if flags.get("scheduler") is None else "the scheduler"
        raise click.ClickException(printable(f"{what} could not be read: {error}")) from error


def kubectl_plugin() -> None:
    command(prog_name="kubectl explain-scheduling")


def _check(flags: Flags, output: str) -> None:
    """An option that would have no effect is refused."""
    if flags["scheduler"] is None and any(flags[name] for name in _FOR_ENDPOINT):
        raise click.UsageError(
            "--token, --certificate-authority and --insecure-skip-tls-verify are for --scheduler. "
            "A cluster's credentials come from the kubeconfig."
        )
    if flags["scheduler"] is not None and any(flags[name] for name in _FOR_EVALUATION.split()):
        raise click.UsageError(
            "--scheduler shows what was recorded, so it takes no -f, --config, --plugin, "
            "--all-nodes, release or change."
        )
    if flags["scheduler"] is not None and output == "markdown":
        raise click.UsageError("--scheduler has no -o markdown. Give table, json or yaml.")


def _explain(names: tuple[str, ...], output: str, flags: Flags) -> None:
    for name in ("scheduler", *_FOR_ENDPOINT):
        del flags[name]
    cluster = whatif.load(flags)
    whatif.show(cluster.explain(*names, overview=output in ("table", "markdown"), **flags), output)


def _show_records(names: tuple[str, ...], output: str, flags: Flags) -> None:
    from kubesched.endpoint.client import endpoint_target, read_records
    from kubesched.report.explain_recorded import recorded_page
    from kubesched.report.terminal import Page

    logs.set_up()
    endpoint = endpoint_target(
        flags["scheduler"],
        kubeconfig=flags["kubeconfig"],
        context=flags["context"],
        token=flags["token"],
        authority=flags["certificate_authority"],
        insecure=flags["insecure_skip_tls_verify"],
    )
    namespace = flags["namespace"] or endpoint.namespace
    scope = {"namespace": namespace} if flags["namespace"] and not flags["all_namespaces"] else {}
    queries = [_query(name, namespace) for name in names] or [scope]
    if flags["node"]:
        queries = [query | {"node": node} for query in queries for node in flags["node"]]
    records = read_records(endpoint, queries)
    if output == "table":
        page = Page()
        for record in records:
            page.extend(recorded_page(record))
        page.print()
    else:
        print_data({"records": records}, output)


def _query(text: str, default: str) -> dict[str, str]:
    from kubesched.questions.explain.subjects import ObjectName, is_builtin_word

    if text.count("/") == 2 and not is_builtin_word(text.split("/")[1].partition(".")[0]):
        # The recorder knows a pod's owner, of whatever kind.
        return {"workload": text}
    kind, namespace, name, _ = ObjectName.parse(text)
    if kind == "Pod":
        return {"pod": f"{namespace or default}/{name}"}
    return {"workload": f"{namespace or default}/{kind.lower()}/{name}"}
