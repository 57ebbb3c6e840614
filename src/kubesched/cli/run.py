"""`kubesched run`."""

from typing import Any

import click

from kubesched.cli import logs, options, runflags


@click.command("run")
@options.config_option
@options.plugin_option
@options.release_options
@options.cluster_options
@click.option("--master", metavar="URL", help="The API server, in place of the kubeconfig's.")
@click.option(
    "--dry-run",
    is_flag=True,
    help="Write nothing; judge the binds of the scheduler in charge, and report at the end.",
)
@click.option(
    "--fail-on-pending",
    is_flag=True,
    help="End a dry run with status 1 if a pod would fit nowhere or a plugin crashed.",
)
@click.option("--seed", type=int, help="Fixes tie-breaks. Default: random.")
@options.precise_requeue_option
@click.option(
    "--hung-after",
    type=options.Duration(),
    default="60s",
    help="How long a plugin may block before /livez fails and the Lease lapses. Default: 60s.",
)
@runflags.upstream_flags
@runflags.endpoint_flags
@logs.log_options
def command(**flags: Any) -> None:
    """Schedule a live cluster.

    Takes kube-scheduler's flags. Without --config, it schedules only pods with
    `schedulerName: kubesched`, and its Lease is named kubesched.
    """
    from kubesched.cli.run_setup import run

    runflags.check_unsupported(flags)
    if flags["hung_after"] < 1:
        raise click.BadParameter("must be at least 1s.", param_hint="--hung-after")
    if flags["fail_on_pending"] and not flags["dry_run"]:
        raise click.UsageError("--fail-on-pending judges a dry run. Add --dry-run.")
    log_repeats = logs.set_up(flags["verbosity"], flags["logging_format"], daemon=True)
    try:
        run(flags)
    finally:
        log_repeats()
