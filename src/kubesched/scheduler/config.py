"""From a KubeSchedulerConfiguration, or from none, to the profiles that the core runs."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from msgspec import structs

from kubesched.framework.plugin import Plugin, points_of
from kubesched.framework.runtime import Profile
from kubesched.objects import Features, InputError, Pod
from kubesched.objects.features import DEFAULT_FEATURES
from kubesched.queue import QueueSettings
from kubesched.scheduler import schema
from kubesched.scheduler.profiles import ProfileBuilder
from kubesched.scheduler.strict import convert

DEFAULT_PROFILE = "default-scheduler"


@dataclass(frozen=True)
class Config:
    document: schema.Document
    """As given, with the defaults filled in. It may hold an extender's private key."""
    profiles: tuple[Profile, ...]
    queue: QueueSettings
    features: Features
    plugins: tuple[type[Plugin], ...]
    """Those that were given, beside the shipped and the installed ones."""
    warnings: tuple[str, ...] = ()
    serves_every_pod: bool = False
    """Whether the first profile also takes the pods that name another scheduler."""

    def profile_for(self, pod: Pod) -> str:
        """The name of the profile that would schedule the pod; there may be none by that name."""
        return self.profiles[0].name if self.serves_every_pod else pod.spec.scheduler_name

    def with_features(self, features: Features) -> "Config":
        """For a release that became known only after the configuration was checked."""
        profiles = ProfileBuilder(self.document, self.plugins, features).profiles
        return replace(self, profiles=profiles, features=features)

    def flushing_after(self, seconds: float | None) -> "Config":
        """For `--pod-max-in-unschedulable-pods-duration`, if it is given."""
        if seconds is None:
            return self
        return replace(self, queue=replace(self.queue, max_in_pool=seconds))

    def without_extender_binds(self) -> "Config":
        """For a simulation, in which an extender must not bind the real cluster's pods."""
        extenders = tuple(structs.replace(each, bind_verb="") for each in self.document.extenders)
        return replace(self, document=structs.replace(self.document, extenders=extenders))


def load_config(
    raw: dict[str, Any] | None = None,
    plugins: Sequence[type[Plugin]] = (),
    *,
    source: str = "the configuration",
    profile_name: str | None = None,
    features: Features = DEFAULT_FEATURES,
) -> Config:
    """Raises `InputError` with every fault at once.

    With no `raw`, the plugins are enabled wherever they fit, in one profile. That is named
    `profile_name`; with no name, it is the default scheduler and serves every pod.
    """
    faults: list[str] = []
    given = implied_document(plugins, profile_name or DEFAULT_PROFILE) if raw is None else raw
    document = _with_defaults(convert(given, schema.Document, "", faults) or schema.Document())
    built = ProfileBuilder(document, plugins, features)
    profiles, warnings = built.profiles, built.warnings
    faults += (*_faults(document), *built.faults, *_queue_sort_faults(profiles))
    if faults:
        listed = f" {faults[0]}" if len(faults) == 1 else "".join(f"\n  {each}" for each in faults)
        raise InputError(f"{source}:{listed}")
    if document.enable_profiling or document.enable_contention_profiling:
        warnings.append("enableProfiling: there is no /debug/pprof, which is Go's. Use py-spy.")
    warnings += (
        f"no profile enables the plugin {plugin.name}. List it under plugins.multiPoint.enabled."
        for plugin in plugins
        if not any(plugin.name in profile.plugins for profile in profiles)
    )
    return Config(
        document,
        profiles,
        QueueSettings(document.pod_initial_backoff_seconds, document.pod_max_backoff_seconds),
        features,
        tuple(plugins),
        tuple(f"{source}: {warning}" for warning in warnings),
        serves_every_pod=raw is None and profile_name is None,
    )


def implied_document(
    plugins: Sequence[type[Plugin]], profile_name: str = DEFAULT_PROFILE
) -> dict[str, Any]:
    """The defaults, with these plugins enabled at every point that they implement."""
    sets: dict[str, Any] = {"multiPoint": {"enabled": [{"name": each.name} for each in plugins]}}
    if any(hasattr(plugin, "queue_sort") for plugin in plugins):
        sets["multiPoint"]["disabled"] = [{"name": "PrioritySort"}]
    # DefaultBinder never skips, so a plugin behind it would never be asked.
    binders = [{"name": plugin.name} for plugin in plugins if "bind" in points_of(plugin)]
    return {
        "apiVersion": schema.API_VERSION,
        "kind": schema.KIND,
        "profiles": [
            {"schedulerName": profile_name, "plugins": sets | {"bind": {"enabled": binders}}}
        ],
    }


def _with_defaults(document: schema.Document) -> schema.Document:
    profiles = document.profiles or (schema.ProfileSection(),)
    if len(profiles) == 1 and profiles[0].scheduler_name is None:
        profiles = (structs.replace(profiles[0], scheduler_name=DEFAULT_PROFILE),)
    names = [profile.scheduler_name or "" for profile in profiles]
    # Only a scheduler that stands in for kube-scheduler may take its Lease.
    lease = "kube-scheduler" if DEFAULT_PROFILE in names else names[0]
    election, connection = document.leader_election, document.client_connection
    return structs.replace(
        document,
        profiles=profiles,
        leader_election=election.with_defaults(lease),
        client_connection=structs.replace(
            connection, qps=connection.qps or 50, burst=connection.burst or 100
        ),
    )


def _faults(document: schema.Document) -> Iterator[str]:
    if document.api_version != schema.API_VERSION:
        yield f"apiVersion: must be {schema.API_VERSION}, not {document.api_version!r}"
    if document.kind != schema.KIND:
        yield f"kind: must be {schema.KIND}, not {document.kind!r}"
    if document.parallelism <= 0:
        yield "parallelism: must be more than zero"
    if not 0 <= document.percentage_of_nodes_to_score <= 100:
        yield "percentageOfNodesToScore: must be from 0 to 100"
    if document.pod_initial_backoff_seconds <= 0:
        yield "podInitialBackoffSeconds: must be more than zero"
    if document.pod_max_backoff_seconds < document.pod_initial_backoff_seconds:
        yield "podMaxBackoffSeconds: must be at least podInitialBackoffSeconds"
    if document.client_connection.burst < 0:
        yield "clientConnection.burst: must not be negative"
    yield from (f"leaderElection.{fault}" for fault in document.leader_election.faults())
    for index, profile in enumerate(document.profiles):
        if not profile.scheduler_name:
            yield f"profiles[{index}].schedulerName: is required"
        if not 0 <= (profile.percentage_of_nodes_to_score or 0) <= 100:
            yield f"profiles[{index}].percentageOfNodesToScore: must be from 0 to 100"
    for name in repeated([each.scheduler_name or "" for each in document.profiles]):
        yield f"profiles: more than one has the schedulerName {name!r}. Rename one."
    extenders = document.extenders
    for index, extender in enumerate(extenders):
        yield from (f"extenders[{index}].{fault}" for fault in extender.faults())
    if sum(bool(extender.bind_verb) for extender in extenders) > 1:
        yield "extenders: only one may have a bindVerb"
    for name in repeated([each.name for one in extenders for each in one.managed_resources]):
        yield f"extenders: {name} is among the managedResources twice. Remove one."


def _queue_sort_faults(profiles: Sequence[Profile]) -> Iterator[str]:
    sorters = [
        [(name, profile.plugins.get(name)) for name in profile.points["queueSort"]]
        for profile in profiles
    ]
    for index, sorter in enumerate(sorters):
        if sorter and sorters[0] and sorter != sorters[0]:
            yield (
                f"profiles[{index}].plugins.queueSort: all profiles share one queue, so they "
                "need the same plugin with the same arguments"
            )


def repeated(names: list[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if name and count > 1]
