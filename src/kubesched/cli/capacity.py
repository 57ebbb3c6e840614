"""`kubesched capacity`."""

from typing import Any

import click

from kubesched.cli import options, whatif


@click.command(
    "capacity", short_help="Count the pods that still fit, or the nodes that are needed."
)
@click.argument("workload", required=False)
@options.single_option(
    "--nodes",
    metavar="SHAPE",
    help="Count the nodes that the pending pods need: a node's name, or a file with one Node.",
)
@click.option(
    "--max",
    type=int,
    metavar="N",
    help="Search no further. Default: 10,000 pods, or 1,000 nodes.",
)
@whatif.common_options
@options.config_option
@options.plugin_option
def command(output: str, **flags: Any) -> None:
    """Count how many more pods of WORKLOAD fit, or how many nodes the pending pods need.

    WORKLOAD is a workload or a pod of the input, such as deployment/web or shop/deployment/web.
    """
    whatif.show(whatif.load(flags).capacity(**flags), output)
