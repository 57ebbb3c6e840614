"""`kubesched sandbox`."""

import shlex
import signal
from functools import partial
from typing import TYPE_CHECKING, NoReturn

import click

from kubesched.cli.options import plugin_option
from kubesched.cli.output import say

if TYPE_CHECKING:
    from kubesched.sandbox.client import Json
    from kubesched.sandbox.schedulers import SchedulerProgram

_DEFAULT_NODES = 3
_tell = partial(click.echo, err=True)


@click.command("sandbox", short_help="Start a real local control plane with fake nodes.")
@click.option(
    "--nodes",
    "count",
    type=click.IntRange(0, 10_000),
    help=f"How many fake nodes to make.  [default: {_DEFAULT_NODES}]",
)
@click.option(
    "-f",
    "--filename",
    "paths",
    metavar="PATH",
    multiple=True,
    help="Take the nodes from a dump instead: a file, a folder or -. Repeats.",
)
@click.option(
    "--scheduler",
    "choice",
    type=click.Choice(["kubesched", "upstream", "none"]),
    default="kubesched",
    show_default=True,
    help="upstream is the real kube-scheduler; with none, you start one yourself.",
)
@click.option(
    "--kubernetes-version",
    "version",
    metavar="VERSION",
    help="The control plane's release: 1.32, 1.33 or 1.34.  [default: 1.34]",
)
@plugin_option
@click.option(
    "--config",
    type=click.Path(exists=True, dir_okay=False),
    help="A KubeSchedulerConfiguration.",
)
@click.option("-v", "--v", "verbosity", type=click.IntRange(0), help="The scheduler's log level.")
def command(
    count: int | None,
    paths: tuple[str, ...],
    choice: str,
    version: str | None,
    plugin: tuple[str, ...],
    config: str | None,
    verbosity: int | None,
) -> None:
    """Start a real local control plane with fake nodes, for kubectl.

    Prints the shell commands that point kubectl at it, and runs until Ctrl-C.
    """
    if paths and count is not None:
        raise click.UsageError("Give either --nodes or -f, not both.")
    if plugin and choice != "kubesched":
        raise click.UsageError("--plugin needs --scheduler kubesched.")
    if choice == "none" and (config or verbosity is not None):
        raise click.UsageError("With --scheduler none, give --config and --v to your scheduler.")

    from kubesched.sandbox import SandboxError
    from kubesched.sandbox.nodes import fake_nodes, nodes_from
    from kubesched.sandbox.schedulers import SchedulerProgram

    nodes = nodes_from(paths) if paths else fake_nodes(_DEFAULT_NODES if count is None else count)
    scheduler = None
    if choice != "none":
        scheduler = SchedulerProgram(choice == "upstream", config, plugin, verbosity)
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)
    try:
        _serve(version, nodes, scheduler)
    except KeyboardInterrupt:
        _tell("The sandbox has stopped.")
    except SandboxError as error:
        say("error", str(error))
        raise SystemExit(2 if error.is_bad_input else 1) from error


def _serve(
    version: str | None, nodes: "list[Json]", scheduler: "SchedulerProgram | None"
) -> NoReturn:
    from kubesched.sandbox.binaries import find_binaries
    from kubesched.sandbox.session import open_sandbox

    binaries = find_binaries(version, _tell)
    _tell(f"Starting Kubernetes on 127.0.0.1, from {binaries} ...")
    with open_sandbox(binaries, nodes, scheduler) as sandbox:
        size = "1 node" if len(nodes) == 1 else f"{len(nodes)} nodes"
        name = scheduler.name if scheduler else "no scheduler"
        _tell(
            f"The sandbox is ready, with {size} and {name}. Ctrl-C stops it. In another terminal:\n"
        )
        click.echo(f"export KUBECONFIG={shlex.quote(str(sandbox.plane.kubeconfig))}")
        click.echo(f'export PATH="$PATH":{shlex.quote(str(binaries))}')
        _tell()
        sandbox.serve()
