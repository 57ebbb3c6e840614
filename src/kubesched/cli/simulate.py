"""`kubesched simulate`."""

from typing import Any

import click

from kubesched.cli import options, whatif


@click.command("simulate")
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
@whatif.allow_unchecked_option
@whatif.report_option
@options.single_option("--metrics", metavar="FILE", help="Also write Prometheus metrics.")
@click.option("--trace", is_flag=True, help="Show each move of a pod in the queue.")
@click.option("--audit-hints", is_flag=True, help="Name any plugin whose hint misses an event.")
def command(output: str, **flags: Any) -> None:
    """Schedule manifests or a dump offline, on virtual time."""
    whatif.show(whatif.load(flags).simulate(**flags), output, gated=flags["fail_on_pending"])
