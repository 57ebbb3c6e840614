"""kube-scheduler's flags. Each is honoured, warned about or refused; none is ignored in silence."""

import ipaddress
import math
from collections.abc import Callable
from typing import Any

import click

from kubesched.cli.options import Duration, flush_option, together
from kubesched.cli.output import warn

# Flags that tune what kubesched does not have. Going on without them is harmless.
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


def switch(*names: str, **settings: Any) -> Callable[[Any], Any]:
    """A boolean as Go takes it: `--flag`, `--flag=true` or `--flag=false`."""
    return click.option(*names, type=bool, is_flag=False, flag_value=True, **settings)


def _rate(text: str) -> float:
    rate = float(text)
    if not math.isfinite(rate):
        raise ValueError("Write a number; a negative one lifts the limit.")
    return rate


def _unsupported_option(flag: str) -> Callable[[Any], Any]:
    """A `?` marks a boolean."""
    if flag.endswith("?"):
        return switch(f"--{flag[:-1]}", hidden=True, multiple=True)
    return click.option(f"--{flag}", hidden=True, multiple=True)


def _election_option(name: str, metavar: str, default: str) -> Callable[[Any], Any]:
    return click.option(
        f"--leader-elect-{name}",
        name.replace("-", "_"),
        metavar=metavar,
        help=f"Default: {default}.",
    )


upstream_flags = together(
    switch("--leader-elect", help="Schedule only while holding the Lease. Default: true."),
    _election_option("lease-duration", "DURATION", "15s"),
    _election_option("renew-deadline", "DURATION", "10s"),
    _election_option("retry-period", "DURATION", "2s"),
    _election_option("resource-name", "NAME", "after the profile"),
    _election_option("resource-namespace", "NAME", "kube-system"),
    click.option("--leader-elect-resource-lock", "resource_lock", hidden=True),
    click.option(
        "--kube-api-qps", "qps", type=_rate, metavar="N", help="Without --config. Default: 50."
    ),
    click.option(
        "--kube-api-burst", "burst", type=click.IntRange(0), help="Without --config. Default: 100."
    ),
    flush_option,
    click.version_option(package_name="kubesched", prog_name="kubesched", hidden=True),
    *(
        _unsupported_option(flag)
        for flags in (*_WITHOUT_EFFECT.values(), *_REFUSED.values())
        for flag in flags.split()
    ),
)


def _address(text: str) -> str:
    return str(ipaddress.ip_address(text or "0.0.0.0"))


def _paths(text: str) -> list[str]:
    paths = [each.strip() for each in text.split(",") if each.strip()]
    if any("*" in path[:-1] for path in paths):
        raise ValueError("only a trailing * is allowed, as in /debug/*.")
    return paths


def _ttl(flag: str, name: str) -> Callable[[Any], Any]:
    return click.option(f"--{flag}", name, type=Duration(), default="10s", hidden=True)


endpoint_flags = together(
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
    switch("--authentication-skip-lookup", "skip_lookup", hidden=True),
    switch("--authentication-tolerate-lookup-failure", hidden=True),
    _ttl("authentication-token-webhook-cache-ttl", "token_ttl"),
    _ttl("authorization-webhook-cache-authorized-ttl", "allowed_ttl"),
    _ttl("authorization-webhook-cache-unauthorized-ttl", "denied_ttl"),
)


def check_unsupported(flags: dict[str, Any]) -> None:
    for table in (_REFUSED, _WITHOUT_EFFECT):
        for reason, names in table.items():
            for name in names.replace("?", "").split():
                if not any(flags[name.replace("-", "_")]):
                    continue
                if table is _REFUSED:
                    raise click.UsageError(f"--{name} is not supported: {reason}.")
                warn(f"--{name} has no effect: {reason}.")
    if flags["tls_min_version"] < "VersionTLS12":
        warn("--tls-min-version has no effect: nothing older than TLS 1.2 is served.")
    if flags["authentication_tolerate_lookup_failure"] is False:
        warn("--authentication-tolerate-lookup-failure has no effect: the lookup is retried.")
