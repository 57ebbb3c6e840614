"""`kubesched capacity`."""

from functools import partial
from typing import Any

import click

from kubesched.cli import options, whatif
from kubesched.cli.output import print_data

_MOST_PODS = 10_000
_MOST_NODES = 1_000


@click.command(
    "capacity", short_help="Count the pods that still fit, or the nodes that are needed."
)
@click.argument("workload", required=False)
@click.option(
    "--nodes",
    "shape",
    metavar="SHAPE",
    help="Count the nodes that the pending pods need: a node's name, or a file with one Node.",
)
@click.option(
    "--max",
    "bound",
    type=click.IntRange(min=1),
    metavar="N",
    help=f"Search no further. Default: {_MOST_PODS:,} pods, or {_MOST_NODES:,} nodes.",
)
@whatif.common_options
@options.config_option
@options.plugin_option
def command(**flags: Any) -> None:
    """Count how many more pods of WORKLOAD fit, or how many nodes the pending pods need.

    WORKLOAD is a workload or a pod of the input, such as deployment/web or shop/deployment/web.
    """
    from kubesched.manifests.limits import MAX_REPLICAS
    from kubesched.questions.capacity import NodeCapacity, PodCapacity, nodes_needed, pods_that_fit
    from kubesched.questions.question import find_workload
    from kubesched.report.capacity import node_capacity_page, pod_capacity_page
    from kubesched.simulate.shapes import MAX_ADDED_NODES

    name, shape, bound = flags["workload"], flags["shape"], flags["bound"]
    if bool(name) == bool(shape):
        raise click.UsageError("Give either a WORKLOAD or --nodes SHAPE.")
    if bound and bound > (limit := MAX_REPLICAS if name else MAX_ADDED_NODES):
        raise click.BadParameter(f"the limit is {limit:,}.", param_hint="--max")
    progress = whatif.set_up(flags)
    config = options.read_config(
        flags["config_file"], flags["plugin_sources"], precise_requeue=flags["precise_requeue"]
    )
    question = whatif.read_question_for(flags, [config], progress)
    start = partial(whatif.simulating_again, config, flags["seed"], progress)
    answer: PodCapacity | NodeCapacity
    if name:
        workload = find_workload(question.manifests, name, flags["namespace"], "WORKLOAD")
        answer = pods_that_fit(start, question, workload, bound or _MOST_PODS)
        page = pod_capacity_page(answer)
    else:
        like = whatif.read_shape(shape, question.manifests, "--nodes")
        answer = nodes_needed(start, question, like, bound or _MOST_NODES)
        page = node_capacity_page(answer)
    if flags["output"] == "table":
        page.print()
    else:
        print_data(answer.to_json(), flags["output"])
