"""`kubesched run`."""

import sys
from typing import TYPE_CHECKING, Any

import click

from kubesched.cli import RunFailure, endpoint, logs, options, runflags
from kubesched.cli.output import warn

if TYPE_CHECKING:
    from kubesched.apiclient.client import Client
    from kubesched.apiclient.credentials import Credentials
    from kubesched.live.election import LeaseSettings
    from kubesched.live.runner import Runner
    from kubesched.scheduler import Scheduler
    from kubesched.scheduler.config import Config
    from kubesched.scheduler.extenders import TransportFactory
    from kubesched.scheduler.release import ReleaseOptions

Flags = dict[str, Any]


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
@click.option("--seed", type=int, help="Fixes tie-breaks. Default: random.")
@options.precise_requeue_option
@click.option(
    "--hung-after",
    type=options.Duration(),
    default="60s",
    help="How long a plugin may block before /livez fails and the Lease lapses. Default: 60s.",
)
@runflags.upstream_flags
@endpoint.endpoint_options
@logs.log_options
def command(**flags: Any) -> None:
    """Schedule a live cluster.

    Takes kube-scheduler's flags. Without --config, it schedules only pods with
    `schedulerName: kubesched`, and its Lease is named kubesched.
    """
    import asyncio
    from functools import partial

    from kubesched.apiclient.credentials import Credentials
    from kubesched.apiclient.kubeconfig import find_target
    from kubesched.live.runner import RunError

    runflags.check_unsupported(flags)
    if flags["hung_after"] < 1:
        raise click.BadParameter("must be at least 1s.", param_hint="--hung-after")
    logs.set_up(flags["verbosity"], flags["logging_format"], daemon=True)
    config, release = _read_config(flags), _release(flags)
    kubeconfig = flags["kubeconfig"] or config.client_connection.kubeconfig
    credentials = Credentials(partial(find_target, kubeconfig, flags["context"], flags["master"]))
    try:
        asyncio.run(_run(config, release, credentials, flags))
    except RunError as error:
        raise RunFailure(str(error)) from error


def _read_config(flags: Flags) -> "Config":
    """The file, with the flags that override it."""
    from dataclasses import replace

    from msgspec import structs

    from kubesched.objects import InputError
    from kubesched.questions.configuration import read_config

    config = read_config(
        flags["config"],
        flags["plugin"],
        # A dry run has no pods of its own, so it looks at everyone's.
        profile_name=None if flags["dry_run"] else "kubesched",
        precise_requeue=flags["precise_requeue"],
    )
    election = structs.replace(config.leader_election, **_given(flags, runflags.ELECTION))
    if faults := list(election.faults()):
        raise InputError(f"the --leader-elect flags: {'; '.join(faults)}.")
    limits = _given(flags, ("qps", "burst"))
    if limits and flags["config"]:
        warn("--kube-api-qps and --kube-api-burst are ignored with --config. Set clientConnection.")
        limits = {}
    # As in the file, zero stands for the default.
    limits = {name: value for name, value in limits.items() if value}
    document = structs.replace(
        config.document,
        leader_election=election,
        client_connection=structs.replace(config.client_connection, **limits),
    )
    queue = replace(config.queue, **_given(flags, ("max_in_pool",)))
    return replace(config, document=document, queue=queue)


def _release(flags: Flags) -> "ReleaseOptions":
    """A control plane often gives all its components the same gates, so others' are let pass."""
    from kubesched.objects.features import KNOWN_GATES, check_gates
    from kubesched.scheduler.release import ReleaseOptions

    given = ReleaseOptions.read(flags["emulated_version"], flags["feature_gates"])
    for name in sorted(given.gates.keys() - KNOWN_GATES):
        warn(f"--feature-gates: {name}={str(given.gates[name]).lower()} has no effect.")
    known = {name: value for name, value in given.gates.items() if name in KNOWN_GATES}
    check_gates(known)
    return ReleaseOptions(given.emulated, known)


def _given(flags: Flags, names: tuple[str, ...]) -> Flags:
    return {name: flags[name] for name in names if flags[name] is not None}


def _lease(config: "Config") -> "LeaseSettings | None":
    from kubesched.live.election import LeaseSettings
    from kubesched.objects.duration import parse_duration

    election = config.leader_election
    if not election.leader_elect:
        return None
    durations = (election.lease_duration, election.renew_deadline, election.retry_period)
    return LeaseSettings(
        election.resource_name or config.profiles[0].name,
        election.resource_namespace or "kube-system",
        *map(parse_duration, durations),
    )


async def _run(
    config: "Config", release: "ReleaseOptions", credentials: "Credentials", flags: Flags
) -> None:
    from kubesched.apiclient.client import Client
    from kubesched.framework import log
    from kubesched.live.extender import ExtenderConnections
    from kubesched.live.runner import connect, on_stop_signals

    limits = config.client_connection
    async with (
        Client(credentials, qps=limits.qps, burst=limits.burst) as client,
        ExtenderConnections() as transport,
    ):
        # So far there is nothing to finish or to release.
        with on_stop_signals(lambda: sys.exit(0)):
            features = release.features(await connect(client))
        log.info("Deciding as a release", version=features.release, origin=features.origin)
        config = config.with_features(features)
        await (_dry_run if flags["dry_run"] else _schedule)(config, client, transport, flags)


async def _schedule(
    config: "Config", client: "Client", transport: "TransportFactory", flags: Flags
) -> None:
    from kubesched.explain.scorelog import score_logs
    from kubesched.framework.backlog import backlog
    from kubesched.live.api import LiveApi, with_lease_check
    from kubesched.live.runner import Runner
    from kubesched.objects import Pod
    from kubesched.scheduler import Scheduler

    api = LiveApi(client)
    scheduler = Scheduler(
        config,
        api,
        seed=flags["seed"],
        transport=with_lease_check(transport, client),
        observers=score_logs(),
    )
    runner = Runner(
        scheduler,
        client,
        api,
        _lease(config),
        hung_after=flags["hung_after"],
        sync_when_standby=not config.document.delay_cache_until_active,
    )
    scheduler.may_decide = runner.leading
    api.events.find_pod = scheduler.cluster.objects(Pod).get
    with backlog.batching():
        await _serve(runner, config, client, scheduler, flags)


async def _dry_run(
    config: "Config", client: "Client", transport: "TransportFactory", flags: Flags
) -> None:
    from kubesched.explain import Evaluator
    from kubesched.live.dryrun import DryRun
    from kubesched.live.runner import Runner

    dry_run = DryRun(Evaluator(config, seed=flags["seed"] or 0, transport=transport))
    runner = Runner(dry_run, client, api=None, lease=None, hung_after=flags["hung_after"])
    await _serve(runner, config, client, None, flags)
    click.echo(dry_run.tally.report())


async def _serve(
    runner: "Runner",
    config: "Config",
    client: "Client",
    scheduler: "Scheduler | None",
    flags: Flags,
) -> None:
    with endpoint.serving(
        flags,
        config,
        scheduler,
        client=client,
        live=runner.watchdog.problem,
        ready=runner.unready,
        leading=runner.leading,
    ):
        await runner.run()
