"""Puts the parts of `kubesched run` together, as its flags say."""

import asyncio
import sys
from collections.abc import Collection
from contextlib import AbstractContextManager, aclosing, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import click
from msgspec import structs

from kubesched.apiclient.client import Client
from kubesched.apiclient.credentials import Credentials
from kubesched.apiclient.kubeconfig import find_target, in_cluster_target
from kubesched.cli import RunFailure
from kubesched.cli.output import warn
from kubesched.endpoint.configz import build_info
from kubesched.explain.scorelog import score_logs
from kubesched.framework import log
from kubesched.framework.log import backlog
from kubesched.live.api import LiveApi
from kubesched.live.dryrun import DryRun
from kubesched.live.extender import ExtenderConnections
from kubesched.live.runner import RunError, Runner, connect, on_stop_signals
from kubesched.objects import InputError, Pod
from kubesched.objects.features import KNOWN_GATES, check_gates
from kubesched.questions.configuration import read_config
from kubesched.scheduler import Scheduler
from kubesched.scheduler.config import Config
from kubesched.scheduler.release import ReleaseOptions

Flags = dict[str, Any]
_REVIEWS_PER_SECOND = 200


def run(flags: Flags) -> None:
    config, release = _read_config(flags), _release(flags)
    kubeconfig = flags["kubeconfig"] or config.document.client_connection.kubeconfig
    credentials = Credentials(partial(find_target, kubeconfig, flags["context"], flags["master"]))
    try:
        asyncio.run(_run(config, release, credentials, flags))
    except RunError as error:
        raise RunFailure(str(error)) from error


def _read_config(flags: Flags) -> Config:
    """The file, with the flags that override its fields of the same name."""
    config = read_config(
        flags["config"],
        flags["plugin"],
        # A dry run has no pods of its own, so it looks at everyone's.
        profile_name=None if flags["dry_run"] else "kubesched",
        precise_requeue=flags["precise_requeue"],
    )
    election = config.document.leader_election
    election = structs.replace(election, **_given(flags, election.__struct_fields__))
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
        leader_election=election.with_defaults(config.profiles[0].name),
        client_connection=structs.replace(config.document.client_connection, **limits),
    )
    config = replace(config, document=document)
    return config.flushing_after(flags["pod_max_in_unschedulable_pods_duration"])


def _release(flags: Flags) -> ReleaseOptions:
    """A control plane often gives all its components the same gates, so others' are let pass."""
    given = ReleaseOptions.read(flags["emulated_version"], flags["feature_gates"])
    for name in sorted(given.gates.keys() - KNOWN_GATES):
        warn(f"--feature-gates: {name}={str(given.gates[name]).lower()} has no effect.")
    known = {name: value for name, value in given.gates.items() if name in KNOWN_GATES}
    check_gates(known)
    return ReleaseOptions(given.emulated, known)


def _given(flags: Flags, names: Collection[str]) -> Flags:
    return {name: flags[name] for name in names if flags[name] is not None}


async def _run(
    config: Config, release: ReleaseOptions, credentials: Credentials, flags: Flags
) -> None:
    limits = config.document.client_connection
    async with (
        Client(credentials, qps=limits.qps, burst=limits.burst) as client,
        aclosing(ExtenderConnections(client.require_lease)) as transport,
    ):
        # So far there is nothing to finish or to release.
        with on_stop_signals(lambda: sys.exit(0)):
            features = release.features(await connect(client))
        log.info("Deciding as a release", version=features.release, origin=features.origin)
        config = config.with_features(features)
        log.info("Starting kubesched", v=0, **build_info(config))
        core: Scheduler | DryRun
        if flags["dry_run"]:
            log.info("This is a dry run: it writes nothing, and judges other schedulers' binds")
            core = DryRun(config, flags["seed"] or 0, transport)
            runner = Runner(core, client, None, flags["hung_after"])
        else:
            api = LiveApi(client)
            core = Scheduler(
                config, api, seed=flags["seed"], transport=transport, observers=score_logs()
            )
            runner = Runner(core, client, api, flags["hung_after"])
            core.may_decide = runner.leading
            api.events.find_pod = core.cluster.objects(Pod).get
        with backlog.batching(), _endpoint(runner, flags):
            await runner.run()
    if isinstance(core, DryRun):
        click.echo(core.report())
        if flags["fail_on_pending"] and (objection := core.objection()):
            raise RunFailure(f"--fail-on-pending: {objection}.")


def _endpoint(runner: Runner, flags: Flags) -> AbstractContextManager[object]:
    """Serves, and records decisions, inside a `with` block."""
    if not flags["secure_port"]:
        return nullcontext()

    # aiohttp and prometheus-client are slow to load.
    from kubesched.endpoint.auth import AccessControl
    from kubesched.endpoint.metrics import add_waiting_ages, process_metrics
    from kubesched.endpoint.routes import build_routes
    from kubesched.endpoint.server import Endpoint
    from kubesched.endpoint.tls import Tls
    from kubesched.explain.flight_recorder import Recorder

    core, recorder = runner.core, None
    if isinstance(core, Scheduler):
        recorder = Recorder(core, runner.role)
        core.observers.append(recorder)
        add_waiting_ages(core)
    live, ready = runner.watchdog.problem, runner.unready
    metrics = process_metrics(core.config, runner.client, ready, runner.leading)
    routes = build_routes(core.config, live, ready, [metrics, core.metrics], recorder)
    tls = Tls(**_given(flags, Tls.__dataclass_fields__))
    auth = AccessControl(
        _review_client(flags, "authentication"),
        _review_client(flags, "authorization"),
        [path for paths in flags["open_paths"] for path in paths],
        **_given(flags, ("token_ttl", "allowed_ttl", "denied_ttl", "skip_lookup")),
    )
    return Endpoint(flags["secure_port"], tls, auth, routes)


def _review_client(flags: Flags, purpose: str) -> Client | None:
    connect_with = partial(Client, qps=_REVIEWS_PER_SECOND, burst=2 * _REVIEWS_PER_SECOND)
    if kubeconfig := flags[f"{purpose}_kubeconfig"]:
        return connect_with(Credentials(partial(find_target, kubeconfig)))
    try:
        return connect_with(Credentials(in_cluster_target))
    except InputError:
        log.warning(f"No --{purpose}-kubeconfig, so no token opens /metrics or /debug")
        return None
