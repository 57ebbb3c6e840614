"""KubeSchedulerConfiguration v1, with upstream's defaults and limits."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec import field
from msgspec.structs import asdict, replace

from kubesched.objects import Struct
from kubesched.objects.duration import parse_duration
from kubesched.objects.quantity import is_extended_resource

API_VERSION = "kubescheduler.config.k8s.io/v1"
KIND = "KubeSchedulerConfiguration"


class ConfigSection(Struct, frozen=True, gc=True, omit_defaults=False):
    pass


class PluginRef(ConfigSection, frozen=True):
    name: str = ""
    weight: int = 0


class PluginSet(ConfigSection, frozen=True):
    enabled: tuple[PluginRef, ...] = ()
    disabled: tuple[PluginRef, ...] = ()


class PluginConfig(ConfigSection, frozen=True):
    name: str = ""
    args: dict[str, Any] = {}


class ProfileSection(ConfigSection, frozen=True):
    scheduler_name: str | None = None
    percentage_of_nodes_to_score: int | None = None
    plugins: dict[str, PluginSet] = {}
    """By extension point, or `multiPoint`."""
    plugin_config: tuple[PluginConfig, ...] = ()


class LeaderElection(ConfigSection, frozen=True):
    leader_elect: bool = True
    lease_duration: str = "15s"
    renew_deadline: str = "10s"
    retry_period: str = "2s"
    resource_lock: str = "leases"
    resource_name: str = ""
    resource_namespace: str = "kube-system"

    def with_defaults(self, resource_name: str) -> "LeaderElection":
        """To upstream, an empty or zero value is an absent one."""
        defaults = LeaderElection(resource_name=resource_name)
        unset = [name for name, value in asdict(self).items() if value in ("", "0s")]
        return replace(self, **{name: getattr(defaults, name) for name in unset})

    def faults(self) -> Iterator[str]:
        seconds = {}
        durations = {
            "leaseDuration": self.lease_duration,
            "renewDeadline": self.renew_deadline,
            "retryPeriod": self.retry_period,
        }
        for name, text in durations.items():
            try:
                seconds[name] = parse_duration(text)
            except ValueError as error:
                yield f"{name}: {error}"
        if not self.leader_elect or len(seconds) < len(durations):
            return
        if not seconds["retryPeriod"]:
            yield "retryPeriod: must be more than zero"
        if seconds["leaseDuration"] <= seconds["renewDeadline"]:
            yield "leaseDuration: must be longer than renewDeadline"
        if seconds["renewDeadline"] <= 1.2 * seconds["retryPeriod"]:
            yield "renewDeadline: must be longer than 1.2 times retryPeriod"
        if self.resource_lock != "leases":
            yield 'resourceLock: must be "leases"'


class ClientConnection(ConfigSection, frozen=True):
    kubeconfig: str = ""
    accept_content_types: str = ""
    content_type: str = ""
    qps: float = 50
    """Negative for no limit."""
    burst: int = 100


class ExtenderTLS(ConfigSection, frozen=True):
    insecure: bool = False
    server_name: str = ""
    cert_file: str = ""
    key_file: str = ""
    ca_file: str = ""
    cert_data: bytes = b""
    key_data: bytes = b""
    ca_data: bytes = b""


class ManagedResource(ConfigSection, frozen=True):
    name: str = ""
    ignored_by_scheduler: bool = False


class ExtenderSection(ConfigSection, frozen=True):
    url_prefix: str = ""
    filter_verb: str = ""
    preempt_verb: str = ""
    prioritize_verb: str = ""
    weight: int = 0
    bind_verb: str = ""
    enable_https: bool = field(default=False, name="enableHTTPS")
    tls_config: ExtenderTLS | None = None
    http_timeout: str = "0s"
    """Zero means 5 s."""
    node_cache_capable: bool = False
    managed_resources: tuple[ManagedResource, ...] = ()
    ignorable: bool = False

    @property
    def name(self) -> str:
        """The URL without what may be a secret, for messages that a pod's owner can read."""
        scheme, mark, rest = self.url_prefix.partition("://")
        return scheme + mark + re.split("[?#]", rest.rpartition("@")[2])[0]

    def faults(self) -> Iterator[str]:
        called = self.filter_verb or self.preempt_verb or self.prioritize_verb or self.bind_verb
        if called and not self.url_prefix.startswith(("http://", "https://")):
            yield "urlPrefix: must start with http:// or https://"
        if self.prioritize_verb and self.weight <= 0:
            yield "weight: must be more than zero for an extender with a prioritizeVerb"
        try:
            parse_duration(self.http_timeout)
        except ValueError as error:
            yield f"httpTimeout: {error}"
        for index, resource in enumerate(self.managed_resources):
            if not is_extended_resource(resource.name):
                yield (
                    f"managedResources[{index}].name: {resource.name!r} is not an extended "
                    "resource, such as example.com/gpu"
                )


class Document(ConfigSection, frozen=True):
    api_version: str = ""
    kind: str = ""
    parallelism: int = 16
    leader_election: LeaderElection = LeaderElection()
    client_connection: ClientConnection = ClientConnection()
    enable_profiling: bool | None = None
    enable_contention_profiling: bool | None = None
    percentage_of_nodes_to_score: int = 0
    pod_initial_backoff_seconds: int = 1
    pod_max_backoff_seconds: int = 10
    profiles: tuple[ProfileSection, ...] = ()
    extenders: tuple[ExtenderSection, ...] = ()
    delay_cache_until_active: bool = False
