"""The options that the offline commands share. Each is a keyword of the library's methods."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

import click

from kubesched.cli import RunFailure, logs, options
from kubesched.cli.options import repeating, single
from kubesched.cli.output import print_data, say

if TYPE_CHECKING:
    from kubesched import LoadedCluster, Result

Flags = dict[str, Any]

change_options = options.together(
    repeating("--drain NODES", "Drain these: names with commas, or a selector such as pool=batch."),
    repeating("--fail NODES", "Lose nodes at once, with no budget asked. Named as for --drain."),
    repeating(
        "--add-nodes SHAPE=N", "Add N nodes like SHAPE: a node's name, or a file with one Node."
    ),
    repeating("--scale WORKLOAD=N", "Set replicas, as in deployment/web=10 or deployment/web=+2."),
    repeating(
        "--rollout WORKLOAD|all", "Settle, then roll out again, as kubectl rollout restart does."
    ),
    click.option(
        "--autoscale",
        type=click.Choice(["current", "min", "max"]),
        help="Replicas under an autoscaler. Default: current, those given, within its bounds.",
    ),
    click.option("--cronjobs", is_flag=True, help="Start one Job of each CronJob now."),
    click.option(
        "--settle", is_flag=True, help="Place the input's own new pods before making the changes."
    ),
)
_run_options = options.together(
    change_options,
    options.release_options,
    options.seed_option,
    options.precise_requeue_option,
    options.output_option,
    logs.log_options,
)
common_options = options.together(options.file_options(required=True), _run_options)
time_options = options.together(
    single("--scenario FILE", "Play a Scenario: what happens, and when."),
    click.option("--until", metavar="DURATION", help="Stop at this virtual time, such as 30s."),
)
report_option = single("--report FILE", "Also write a report as one HTML file.")
jobs_option = click.option(
    "--jobs", type=int, metavar="N", help="Processes to use. Default: all cores, for large inputs."
)
waiver_option = repeating(
    "--allow-unchecked WHAT[:KIND]",
    "Let the gate pass though this was not checked, such as budgets.",
)
plan_options = options.together(
    options.file_options(required=False),
    options.cluster_options,
    options.config_option,
    options.plugin_option,
    waiver_option,
    report_option,
    jobs_option,
    _run_options,
)


def load(flags: Flags) -> "LoadedCluster":
    """Takes the options about the input and the log out of `flags`, which leaves the keywords."""
    import kubesched

    logs.set_up(flags.pop("verbosity", 0), flags.pop("logging_format", "text"))
    flags["progress"] = "auto"
    paths, where = flags.pop("paths"), (flags.pop("kubeconfig", None), flags.pop("context", None))
    if paths and any(where):
        raise click.UsageError("Give files with -f or a cluster, not both.")
    names = "namespace", "extended_resource_toleration", "workload_rules"
    given = {name: flags.pop(name) for name in names}
    return (
        kubesched.load(paths, **given) if paths else kubesched.connect(*where, lazy=True, **given)
    )


@contextmanager
def run_failures() -> Iterator[None]:
    """Around a question that reads a live cluster or starts workers."""
    from kubesched import ApiError, WorkerError

    try:
        yield
    except ApiError as error:
        raise RunFailure(f"the cluster could not be read: {error}") from error
    except WorkerError as error:
        raise RunFailure(str(error)) from error


def show(result: "Result", output: str, *, gated: bool = False) -> None:
    """With `gated`, exits 1 unless the result passes."""
    failed = gated and not result.ok
    if output == "table":
        apart = not _outputs_are_merged()
        result.print(warnings=apart, fixes=apart or not failed)
    elif output == "markdown":
        click.echo(result.to_markdown(), nl=False)
    else:
        print_data(result._encoded() if output == "json" else result.to_dict(), output)
    if failed:
        from kubesched.report.simulation import describe_failures

        waivable = "unexpanded" in result.failures
        waiver = " To accept such workloads, pass --allow-unexpanded." if waivable else ""
        say("failed", f"{describe_failures(result.failures)}.{waiver}")
        for what, fix in dict.fromkeys((each["what"], each["fix"]) for each in result.unwaived):
            say(f"not checked ({what})", f"{fix} To pass without it: --allow-unchecked {what}")
        raise SystemExit(1)


def _outputs_are_merged() -> bool:
    """Then the table need not repeat what standard error gets."""
    with suppress(OSError):
        return os.path.sameopenfile(sys.stdout.fileno(), sys.stderr.fileno())
    return False
