"""The commands that each call one method of a loaded cluster."""

from typing import Any

import click

from kubesched.cli import logs, options, whatif


@click.command
@whatif.common_options
@whatif.time_options
@options.flush_option
@options.config_option
@options.plugin_option
@click.option(
    "--fail-on-pending",
    is_flag=True,
    help="Exit 1 if the change has pods pending, preempted, lost, refused or not simulated, "
    "if it blocks a drain or stalls a rollout, or if something could not be checked.",
)
@click.option(
    "--allow-unexpanded",
    is_flag=True,
    help="Let --fail-on-pending pass workloads that are not turned into pods, such as CronJobs.",
)
@whatif.waiver_option
@whatif.report_option
@options.single("--metrics FILE", "Also write Prometheus metrics.")
@click.option("--trace", is_flag=True, help="Show each move of a pod in the queue.")
@click.option("--audit-hints", is_flag=True, help="Name any plugin whose hint misses an event.")
def simulate(output: str, **flags: Any) -> None:
    """Schedule manifests or a dump offline, on virtual time."""
    whatif.show(whatif.load(flags).simulate(**flags), output, gated=flags["fail_on_pending"])


@click.command(short_help="Count the pods that still fit, or the nodes that are needed.")
@click.argument("workload", required=False)
@options.single(
    "--nodes SHAPE",
    "Count the nodes that the pending pods need: a node's name, or a file with one Node.",
)
@click.option(
    "--max", type=int, metavar="N", help="Search no further. Default: 10,000 pods, or 1,000 nodes."
)
@whatif.common_options
@options.config_option
@options.plugin_option
def capacity(output: str, **flags: Any) -> None:
    """Count how many more pods of WORKLOAD fit, or how many nodes the pending pods need.

    WORKLOAD is a workload or a pod of the input, such as deployment/web or shop/deployment/web.
    """
    whatif.show(whatif.load(flags).capacity(**flags), output)


@click.command(short_help="Set configurations or plugins side by side.")
@options.repeating("--config FILE", "A KubeSchedulerConfiguration to compare, or the word default.")
@options.repeating(
    "--plugin FILE_OR_MODULE", "Plugins to compare with the default; with --config, only loaded."
)
@click.option("--seeds", type=int, default=5, metavar="N", help="Runs of each. Default: 5.")
@click.option("--from-scratch", is_flag=True, help="Schedule the running pods anew as well.")
@whatif.jobs_option
@whatif.common_options
@whatif.time_options
@whatif.report_option
def compare(output: str, **flags: Any) -> None:
    """Run configurations or plugins on the same input, over several seeds.

    One that is given alone is compared with the default.
    """
    with whatif.run_failures():
        whatif.show(whatif.load(flags).compare(**flags), output)


@click.command(short_help="Lose each node and each zone in turn.")
@options.repeating("--by node|LABEL", "What is lost together. Default: each node, then each zone.")
@click.option(
    "--mode", type=click.Choice(["fail", "drain"]), default="fail", help="How. Default: fail."
)
@click.option(
    "--fail-on-risk", is_flag=True, help="Exit 1 if a case fails, or something was not checked."
)
@whatif.plan_options
def resilience(output: str, **flags: Any) -> None:
    """Say which nodes and zones the cluster can lose, why not the others, and what would help.

    Reads the files given with -f, or else the cluster, to which it writes nothing.
    """
    with whatif.run_failures():
        whatif.show(whatif.load(flags).resilience(**flags), output, gated=flags["fail_on_risk"])


@click.command(short_help="Save what scheduling needs from a live cluster.")
@click.argument("file", type=click.Path(dir_okay=False, allow_dash=True), default="-")
@options.cluster_options
@options.config_option
@options.plugin_option
@options.workload_rules_option
@options.repeating(
    "--keep-annotations PATTERN",
    "Keep the values of these annotations too, such as 'example.com/*'.",
)
@click.option(
    "-o",
    "--output",
    type=click.Choice(["json", "yaml"]),
    help="The format. Default: yaml if FILE is named so, else json, which loads much faster.",
)
def snapshot(file: str, kubeconfig: str | None, context: str | None, **flags: Any) -> None:
    """Save what scheduling needs from a cluster to FILE, or to standard output.

    Only reads. Keeps the fields that kubesched reads, and of other annotations only the keys.
    A FILE that ends in .gz is gzipped. With --config or --plugin, the kinds that those plugins
    watch, and what they declare that they read, are saved too.
    """
    from kubesched import connect

    logs.set_up()
    with whatif.run_failures():
        rules = flags.pop("workload_rules")
        cluster = connect(kubeconfig, context, workload_rules=rules, lazy=True)
        count = cluster.snapshot(file, **flags)
    click.echo(f"Saved {count:,} objects.", err=True)
