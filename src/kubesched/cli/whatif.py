"""The options that the offline commands share. Each is a keyword of the library's methods."""

import os
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

from kubesched.cli import logs, options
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
common_options = options.together(
    options.file_options(required=True),
    change_options,
    options.release_options,
    options.seed_option,
    options.precise_requeue_option,
    options.output_option,
    logs.log_options,
)
time_options = options.together(
    single("--scenario FILE", "Play a Scenario: what happens, and when."),
    click.option("--until", metavar="DURATION", help="Stop at this virtual time, such as 30s."),
)
report_option = single("--report FILE", "Also write a report as one HTML file.")


def load(flags: Flags) -> "LoadedCluster":
    """Takes the options about the input and the log out of `flags`, which leaves the keywords."""
    import kubesched

    logs.set_up(flags.pop("verbosity", 0), flags.pop("logging_format", "text"))
    flags["progress"] = "auto"
    return kubesched.load(
        flags.pop("paths"),
        namespace=flags.pop("namespace"),
        extended_resource_toleration=flags.pop("extended_resource_toleration"),
        workload_rules=flags.pop("workload_rules"),
    )


def show(result: "Result", output: str, *, gated: bool = False) -> None:
    """With `gated`, exits 1 unless the result passes."""
    failed = gated and not result.ok
    if output == "table":
        apart = not _outputs_are_merged()
        result.print(warnings=apart, fixes=apart or not failed)
    elif output == "markdown":
        click.echo(result.to_markdown(), nl=False)
    else:
        print_data(result.to_dict(), output)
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
