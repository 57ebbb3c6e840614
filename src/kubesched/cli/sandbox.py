"""`kubesched sandbox`."""

import shlex
import signal
from functools import partial
from pathlib import Path

import click

from kubesched.cli import RunFailure
from kubesched.cli.options import config_option, plugin_option, repeating

_tell = partial(click.echo, err=True)


@click.command("sandbox", short_help="Start a real local control plane with fake nodes.")
@click.option(
    "--nodes", "count", type=click.IntRange(0, 10_000), help="How many fake nodes. Default: 3."
)
@repeating("-f --filename paths PATH", "Take the nodes from a dump instead: a file, a folder or -.")
@click.option(
    "--scheduler",
    "choice",
    type=click.Choice(["kubesched", "upstream", "both", "none"]),
    default="kubesched",
    help="upstream is the real kube-scheduler; both runs kubesched beside it; "
    "with none, you start one yourself. Default: kubesched.",
)
@click.option(
    "--kubernetes-version",
    "version",
    metavar="VERSION",
    help="The control plane's release: 1.32, 1.33 or 1.34. Default: 1.34.",
)
@plugin_option
@config_option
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
    if plugin and choice in ("upstream", "none"):
        raise click.UsageError("--plugin needs --scheduler kubesched or both.")
    if choice == "none" and (config or verbosity is not None):
        raise click.UsageError("With --scheduler none, give --config and --v to your scheduler.")

    from kubesched.report.terminal import counted
    from kubesched.sandbox import SandboxError
    from kubesched.sandbox.binaries import find_binaries
    from kubesched.sandbox.session import (
        KubeschedProgram,
        SchedulerProgram,
        UpstreamProgram,
        fake_nodes,
        nodes_from,
        run_sandbox,
    )

    nodes = nodes_from(paths) if paths else fake_nodes(3 if count is None else count)
    schedulers: list[SchedulerProgram] = []
    if choice in ("kubesched", "both"):
        schedulers.append(KubeschedProgram(config, plugin))
    if choice in ("upstream", "both"):
        schedulers.append(UpstreamProgram(None if schedulers else config))
    if choice == "both" and "default-scheduler" in schedulers[0].profiles:
        raise click.UsageError(
            f"{config}: default-scheduler is kube-scheduler's name under --scheduler both. "
            "Give each profile another schedulerName."
        )

    def announce(kubeconfig: Path) -> None:
        names = " beside ".join(each.name for each in schedulers) or "no scheduler"
        contents = f"{counted(len(nodes), 'node')} and {names}"
        _tell(f"The sandbox is ready, with {contents}. Ctrl-C stops it. In another terminal:\n")
        click.echo(f"export KUBECONFIG={shlex.quote(str(kubeconfig))}")
        click.echo(f'export PATH="$PATH":{shlex.quote(str(binaries))}')
        _tell()

    try:
        binaries = find_binaries(version, _tell)
        _tell(f"Starting Kubernetes on 127.0.0.1, from {binaries} ...")
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
        run_sandbox(binaries, nodes, schedulers, verbosity or 0, announce)
    except KeyboardInterrupt:
        _tell("The sandbox has stopped.")
    except SandboxError as error:
        raise RunFailure(str(error)) from error
