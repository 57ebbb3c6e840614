"""`kubesched run`. Each flag of kube-scheduler is honoured, warned about or refused."""

import ipaddress
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import click

from kubesched.cli import logs, options
from kubesched.cli.output import warn

# Flags that tune what kubesched does not have. Going on without them is harmless.
# A `?` marks a boolean.
_WITHOUT_EFFECT = {
    "there is no /debug/pprof; use py-spy": "profiling? contention-profiling?",
    "kubesched speaks JSON": "kube-api-content-type",
    "the endpoint speaks HTTP/1.1": "disable-http2-serving? http2-max-streams-per-connection",
    "the port is not shared": "permit-address-sharing? permit-port-sharing?",
    "all metrics are served": "allow-metric-labels allow-metric-labels-manifest "
    "disabled-metrics show-hidden-metrics-for-version",
    "each line goes to standard error at once": "log-flush-frequency vmodule "
    "log-json-info-buffer-size log-json-split-stream? "
    "log-text-info-buffer-size log-text-split-stream?",
    "a self-signed certificate stays in memory; to serve another, use --tls-cert-file": "cert-dir",
    "Python's defaults apply, all with forward secrecy": "tls-cipher-suites",
    "no proxy's headers are trusted": "requestheader-allowed-names requestheader-client-ca-file "
    "requestheader-extra-headers-prefix requestheader-group-headers requestheader-uid-headers "
    "requestheader-username-headers",
}
# Flags whose users would be misled if it went on.
_REFUSED = {
    "read the effective configuration at /configz": "write-config-to",
    "serve one certificate, with --tls-cert-file": "tls-sni-cert-key",
}
_TLS_VERSIONS = ("VersionTLS10", "VersionTLS11", "VersionTLS12", "VersionTLS13")
_ELECTION = {
    "lease-duration": ("DURATION", "Default: 15s."),
    "renew-deadline": ("DURATION", "Default: 10s."),
    "retry-period": ("DURATION", "Default: 2s."),
    "resource-name": ("NAME", "Default: after the profile."),
    "resource-namespace": ("NAME", "Default: kube-system."),
}
_ENDPOINT_FILES = {
    "--tls-cert-file": "Default: self-signed.",
    "--tls-private-key-file": "The key to it.",
    "--client-ca-file": "Who may sign clients' certificates. Default: whom the cluster trusts.",
    "--authentication-kubeconfig": "For checking tokens. Default: the pod's account, if in a pod.",
    "--authorization-kubeconfig": "For checking rights. Default: the pod's account, if in a pod.",
}

# A boolean as Go takes it: `--flag`, `--flag=true` or `--flag=false`.
_switch = partial(click.option, type=bool, is_flag=False, flag_value=True)
_ttl = partial(click.option, type=options.duration, hidden=True)


def _rate(text: str) -> float:
    rate = float(text)
    if not math.isfinite(rate):
        raise ValueError("Write a number; a negative one lifts the limit.")
    return rate


def _address(text: str) -> str:
    return str(ipaddress.ip_address(text or "0.0.0.0"))


def _paths(text: str) -> list[str]:
    paths = [each.strip() for each in text.split(",") if each.strip()]
    if any("*" in path[:-1] for path in paths):
        raise ValueError("only a trailing * is allowed, as in /debug/*.")
    return paths


def _from_tables() -> Iterator[Callable[[Any], Any]]:
    for name, (metavar, help) in _ELECTION.items():
        field = name.replace("-", "_")
        yield click.option(f"--leader-elect-{name}", field, metavar=metavar, help=help)
    for flag, help in _ENDPOINT_FILES.items():
        yield click.option(flag, metavar="FILE", help=help)
    for reason, names in (_WITHOUT_EFFECT | _REFUSED).items():
        for name in names.split():
            option = _switch if name.endswith("?") else click.option
            check = partial(_unsupported, reason)
            yield option(f"--{name.rstrip('?')}", hidden=True, multiple=True, callback=check)


def _unsupported(reason: str, _: click.Context, flag: click.Parameter, values: list[Any]) -> None:
    if any(values):
        if reason in _REFUSED:
            raise click.UsageError(f"{flag.opts[0]} is not supported: {reason}.")
        warn(f"{flag.opts[0]} has no effect: {reason}.")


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
    type=options.duration,
    default="60s",
    help="How long a plugin may block before /livez fails and the Lease lapses. Default: 60s.",
)
@click.option(
    "--kube-api-qps", "qps", type=_rate, metavar="N", help="Without --config. Default: 50."
)
@click.option(
    "--kube-api-burst", "burst", type=click.IntRange(0), help="Without --config. Default: 100."
)
@options.flush_option
@_switch("--leader-elect", help="Schedule only while holding the Lease. Default: true.")
@click.option("--leader-elect-resource-lock", "resource_lock", hidden=True)
@options.together(*_from_tables())
@click.option(
    "--secure-port",
    type=click.IntRange(0, 65535),
    default=10259,
    metavar="PORT",
    help="For health checks, metrics and /debug; 0 for none. Default: 10259.",
)
@click.option("--bind-address", type=_address, default="", metavar="IP", help="Default: all.")
@click.option("--tls-min-version", type=click.Choice(_TLS_VERSIONS), hidden=True)
@click.option(
    "--authorization-always-allow-paths",
    "open_paths",
    type=_paths,
    multiple=True,
    default=["/healthz,/readyz,/livez"],
    metavar="PATHS",
    help="Open to anyone. Default: /healthz,/readyz,/livez.",
)
@_switch("--authentication-skip-lookup", "skip_lookup", hidden=True)
@_switch("--authentication-tolerate-lookup-failure", hidden=True)
@_ttl("--authentication-token-webhook-cache-ttl", "token_ttl")
@_ttl("--authorization-webhook-cache-authorized-ttl", "allowed_ttl")
@_ttl("--authorization-webhook-cache-unauthorized-ttl", "denied_ttl")
@click.version_option(package_name="kubesched", prog_name="kubesched", hidden=True)
@logs.log_options
def command(**flags: Any) -> None:
    """Schedule a live cluster.

    Takes kube-scheduler's flags. Without --config, it schedules only pods with
    `schedulerName: kubesched`, and its Lease is named kubesched.
    """
    from kubesched.cli.run_setup import run

    if flags["tls_min_version"] in ("VersionTLS10", "VersionTLS11"):
        warn("--tls-min-version has no effect: nothing older than TLS 1.2 is served.")
    if flags["authentication_tolerate_lookup_failure"] is False:
        warn("--authentication-tolerate-lookup-failure has no effect: the lookup is retried.")
    if flags["hung_after"] < 1:
        raise click.BadParameter("must be at least 1s.", param_hint="--hung-after")
    if flags["fail_on_pending"] and not flags["dry_run"]:
        raise click.UsageError("--fail-on-pending judges a dry run. Add --dry-run.")
    log_repeats = logs.set_up(flags["verbosity"], flags["logging_format"], daemon=True)
    try:
        run(flags)
    finally:
        log_repeats()
