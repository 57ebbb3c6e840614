"""The flags of the HTTPS endpoint, which are kube-scheduler's, and its start."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

import click

from kubesched.cli.options import Duration, together
from kubesched.cli.output import warn
from kubesched.cli.runflags import switch

if TYPE_CHECKING:
    from kubesched.apiclient.client import Client
    from kubesched.apiclient.credentials import Credentials
    from kubesched.endpoint.auth import AuthSettings
    from kubesched.endpoint.tls import TlsSettings
    from kubesched.scheduler import Scheduler
    from kubesched.scheduler.config import Config

Flags = dict[str, Any]

_REQUEST_HEADER = (
    "allowed-names client-ca-file extra-headers-prefix group-headers uid-headers username-headers"
)
_WITHOUT_EFFECT = {
    "cert-dir": "a self-signed certificate stays in memory; to serve another, use --tls-cert-file",
    "tls-cipher-suites": "Python's defaults apply, all with forward secrecy",
    **{
        f"requestheader-{name}": "no proxy's headers are trusted"
        for name in _REQUEST_HEADER.split()
    },
}


def _address(text: str) -> str:
    import ipaddress

    return str(ipaddress.ip_address(text or "0.0.0.0"))


def _paths(text: str) -> list[str]:
    paths = [each.strip() for each in text.split(",") if each.strip()]
    if any("*" in path[:-1] for path in paths):
        raise ValueError("only a trailing * is allowed, as in /debug/*.")
    return paths


def _ttl(flag: str, name: str) -> Callable[[Any], Any]:
    return click.option(f"--{flag}", name, type=Duration(), default="10s", hidden=True)


endpoint_options = together(
    click.option(
        "--secure-port",
        type=click.IntRange(0, 65535),
        default=10259,
        metavar="PORT",
        help="For health checks, metrics and /debug; 0 for none. Default: 10259.",
    ),
    click.option(
        "--bind-address", type=_address, default="0.0.0.0", metavar="IP", help="Default: all."
    ),
    click.option("--tls-cert-file", default="", metavar="FILE", help="Default: self-signed."),
    click.option("--tls-private-key-file", default="", metavar="FILE", help="The key to it."),
    click.option(
        "--tls-min-version",
        type=click.Choice([f"VersionTLS1{minor}" for minor in range(4)]),
        default="VersionTLS12",
        hidden=True,
    ),
    click.option(
        "--client-ca-file",
        default="",
        metavar="FILE",
        help="Who may sign clients' certificates. Default: whom the cluster trusts.",
    ),
    click.option(
        "--authentication-kubeconfig",
        metavar="FILE",
        help="For checking tokens. Default: the pod's account, if in a pod.",
    ),
    click.option(
        "--authorization-kubeconfig",
        metavar="FILE",
        help="For checking rights. Default: the pod's account, if in a pod.",
    ),
    click.option(
        "--authorization-always-allow-paths",
        "open_paths",
        type=_paths,
        multiple=True,
        default=["/healthz,/readyz,/livez"],
        metavar="PATHS",
        help="Open to anyone. Default: /healthz,/readyz,/livez.",
    ),
    switch("--authentication-skip-lookup", hidden=True),
    switch("--authentication-tolerate-lookup-failure", hidden=True),
    _ttl("authentication-token-webhook-cache-ttl", "token_ttl"),
    _ttl("authorization-webhook-cache-authorized-ttl", "allowed_ttl"),
    _ttl("authorization-webhook-cache-unauthorized-ttl", "denied_ttl"),
    *(click.option(f"--{name}", hidden=True, multiple=True) for name in _WITHOUT_EFFECT),
)


def serving(
    flags: Flags,
    config: "Config",
    scheduler: "Scheduler | None",
    *,
    client: "Client",
    live: Callable[[], str | None],
    ready: Callable[[], str | None],
    leading: Callable[[], bool] | None = None,
) -> AbstractContextManager[object]:
    """Serves, and records decisions, inside a `with` block. A dry run has no `scheduler`."""
    if not flags["secure_port"]:
        return nullcontext()

    from kubesched.endpoint.health import Health
    from kubesched.endpoint.metrics import process_metrics
    from kubesched.endpoint.routes import build_routes
    from kubesched.endpoint.server import Endpoint
    from kubesched.endpoint.tls import Tls
    from kubesched.explain.flight_recorder import Recorder

    _warn_of_unsupported(flags)
    metrics, recorder = [process_metrics(client, leading)], None
    if scheduler is not None:
        recorder = Recorder(scheduler)
        scheduler.observers.append(recorder)
        metrics.append(scheduler.metrics)
    routes = build_routes(config, Health(live, ready), metrics, recorder)
    address = flags["bind_address"]
    tls = Tls(_tls_settings(flags), address)
    return Endpoint(address, flags["secure_port"], tls, _auth_settings(flags), routes)


def _warn_of_unsupported(flags: Flags) -> None:
    for name, reason in _WITHOUT_EFFECT.items():
        if any(flags[name.replace("-", "_")]):
            warn(f"--{name} has no effect: {reason}.")
    if flags["tls_min_version"] < "VersionTLS12":
        warn("--tls-min-version has no effect: nothing older than TLS 1.2 is served.")
    if flags["authentication_tolerate_lookup_failure"] is False:
        warn("--authentication-tolerate-lookup-failure has no effect: the lookup is retried.")


def _tls_settings(flags: Flags) -> "TlsSettings":
    from ssl import TLSVersion

    from kubesched.endpoint.tls import TlsSettings

    return TlsSettings(
        flags["tls_cert_file"],
        flags["tls_private_key_file"],
        flags["client_ca_file"],
        TLSVersion.TLSv1_3 if flags["tls_min_version"] == "VersionTLS13" else TLSVersion.TLSv1_2,
    )


def _auth_settings(flags: Flags) -> "AuthSettings":
    from kubesched.endpoint.auth import AuthSettings

    return AuthSettings(
        _credentials(flags, "authentication"),
        _credentials(flags, "authorization"),
        [path for paths in flags["open_paths"] for path in paths],
        flags["token_ttl"],
        flags["allowed_ttl"],
        flags["denied_ttl"],
        look_up_client_ca=not flags["authentication_skip_lookup"],
    )


def _credentials(flags: Flags, purpose: str) -> "Credentials | None":
    from functools import partial

    from kubesched.apiclient.credentials import Credentials
    from kubesched.apiclient.kubeconfig import find_target, in_cluster_target
    from kubesched.framework import log
    from kubesched.objects import InputError

    if kubeconfig := flags[f"{purpose}_kubeconfig"]:
        return Credentials(partial(find_target, kubeconfig))
    try:
        return Credentials(in_cluster_target)
    except InputError:
        log.warning(f"No --{purpose}-kubeconfig, so no token opens /metrics or /debug")
        return None
