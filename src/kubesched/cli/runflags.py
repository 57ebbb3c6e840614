"""kube-scheduler's flags. Each is honoured, warned about or refused; none is ignored in silence."""

import math
from collections.abc import Callable
from typing import Any

import click

from kubesched.cli.options import Duration, together
from kubesched.cli.output import warn

ELECTION = (
    "leader_elect",
    "lease_duration",
    "renew_deadline",
    "retry_period",
    "resource_lock",
    "resource_name",
    "resource_namespace",
)
"""The flags that override the fields of the same name in `leaderElection`."""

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
    click.option(
        "--pod-max-in-unschedulable-pods-duration",
        "max_in_pool",
        type=Duration(),
        help="When a pod that nothing has woken is tried anyway. Default: 5m.",
    ),
    click.version_option(package_name="kubesched", prog_name="kubesched", hidden=True),
    *(
        _unsupported_option(flag)
        for flags in (*_WITHOUT_EFFECT.values(), *_REFUSED.values())
        for flag in flags.split()
    ),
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
