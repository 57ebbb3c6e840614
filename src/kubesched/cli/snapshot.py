"""`kubesched snapshot`."""

from typing import Any

import click

from kubesched.cli import logs, options


@click.command("snapshot", short_help="Save what scheduling needs from a live cluster.")
@click.argument("file", type=click.Path(dir_okay=False, allow_dash=True), default="-")
@options.cluster_options
@options.config_option
@options.plugin_option
@options.workload_rules_option
@click.option(
    "--keep-annotations",
    metavar="PATTERN",
    multiple=True,
    help="Keep the values of these annotations too, such as 'example.com/*'. Repeats.",
)
@click.option(
    "-o",
    "--output",
    type=click.Choice(["json", "yaml"]),
    help="The format. Default: yaml if FILE is named so, else json, which loads much faster.",
)
def command(file: str, kubeconfig: str | None, context: str | None, **flags: Any) -> None:
    """Save what scheduling needs from a cluster to FILE, or to standard output.

    Only reads. Keeps the fields that kubesched reads, and of other annotations only the keys.
    A FILE that ends in .gz is gzipped. With --config or --plugin, the kinds that those plugins
    watch, and what they declare that they read, are saved too.
    """
    from kubesched import ApiError, connect

    logs.set_up()
    try:
        rules = flags.pop("workload_rules")
        count = connect(kubeconfig, context, workload_rules=rules, lazy=True).snapshot(
            file, **flags
        )
    except ApiError as error:
        raise click.ClickException(f"the cluster could not be read: {error}") from error
    click.echo(f"Saved {count:,} objects.", err=True)
