"""`kubesched explain`, which kubectl also finds as `kubectl explain-scheduling`."""

from typing import Any

import click

from kubesched.cli import BadInput, options, whatif
from kubesched.cli.whatif import Flags

_FOR_ENDPOINT = ("scheduler", "token", "certificate_authority", "insecure_skip_tls_verify")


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
@options.repeating("--node NAME", "Why not this node? With --scheduler: what landed on it?")
@click.option("--all-nodes", is_flag=True, help="List every node, and shorten nothing.")
@options.single("--scheduler URL", "Show what this running kubesched recorded.")
@click.option("--token", help="With --scheduler: a bearer token, in place of the kubeconfig's.")
@options.single("--certificate-authority FILE", "With --scheduler: its CA, if not the cluster's.")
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
    from kubesched import InputError

    try:
        if flags["scheduler"] is None:
            _explain(names, output, flags)
        else:
            from kubesched.cli.explain_scheduler import show_records

            show_records(names, output, flags)
    except InputError as error:
        # As kubectl's plugin, the command has no group to do this.
        raise BadInput(str(error)) from error


def kubectl_plugin() -> None:
    command(prog_name="kubectl explain-scheduling")


def _explain(names: tuple[str, ...], output: str, flags: Flags) -> None:
    for_endpoint = [flags.pop(name) for name in _FOR_ENDPOINT]
    if any(for_endpoint):
        raise click.UsageError(
            "--token, --certificate-authority and --insecure-skip-tls-verify are for --scheduler. "
            "A cluster's credentials come from the kubeconfig."
        )
    with whatif.run_failures():
        cluster = whatif.load(flags)
        result = cluster.explain(*names, overview=output in ("table", "markdown"), **flags)
    whatif.show(result, output)
