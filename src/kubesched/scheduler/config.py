"""From a KubeSchedulerConfiguration, or from none, to the profiles that the core runs."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from msgspec import structs

from kubesched.framework.plugin import POINTS, Plugin, PluginArgs, points_of
from kubesched.framework.runtime import Profile
from kubesched.framework.schema import API_VERSION, KIND, Document, PluginSet, ProfileSection
from kubesched.objects import Features, InputError, Pod
from kubesched.objects.features import DEFAULT_FEATURES
from kubesched.plugins import default_weights
from kubesched.queue import QueueSettings
from kubesched.scheduler.registry import build_registry
from kubesched.scheduler.strict import convert, suggestion

DEFAULT_PROFILE = "default-scheduler"


class ProfileBuilder:
    """Merges each profile's plugin lists with the defaults, by upstream's rules."""

    def __init__(
        self, document: Document, plugins: Sequence[type[Plugin]], features: Features
    ) -> None:
        sets = (each for profile in document.profiles for each in profile.plugins.values())
        self.registry = build_registry(plugins, {ref.name for each in sets for ref in each.enabled})
        self.document, self.defaults = document, default_weights(features)
        self.faults: list[str] = []
        self.warnings: list[str] = []
        self.profiles = tuple(
            self._build(each, f"profiles[{index}]") for index, each in enumerate(document.profiles)
        )

    def _build(self, section: ProfileSection, path: str) -> Profile:
        registry, document = self.registry, self.document
        sets = {at: section.plugins.get(at, PluginSet()) for at in ("multiPoint", *POINTS)}
        unknown = [at for at in section.plugins if at not in sets]
        faults = [f"{at}: unknown field. {suggestion(at, list(sets))}" for at in unknown]
        enabled = {at: self._usable(at, sets[at], f"{path}.plugins.{at}") for at in sets}
        disabled = {at: {ref.name for ref in sets[at].disabled} for at in sets}
        off = disabled["multiPoint"]
        kept = {name: weight for name, weight in self.defaults.items() if not off & {"*", name}}
        # A default that is enabled again keeps its place, and takes the new weight.
        multi_point = kept | enabled["multiPoint"]
        points = {at: self._order(at, enabled[at], disabled[at], multi_point) for at in POINTS}
        for name in list(points["postFilter"]):
            if getattr(registry[name], "replaces_default_preemption", False):
                points["postFilter"] = [p for p in points["postFilter"] if p != "DefaultPreemption"]
                # Filter chooses the victims, and scheduler-plugins' configurations omit it there.
                if name not in points["filter"] and "filter" in points_of(registry[name]):
                    points["filter"].append(name)
        sorters = [name for name in points["queueSort"] if hasattr(registry[name], "queue_sort")]
        if len(sorters) != 1:
            faults.append(
                "queueSort: exactly one plugin must sort the queue, but there are "
                f"{len(sorters)}. To replace PrioritySort, disable it."
            )
        for point, method in (("queueSort", "lane_of"), ("preFilter", "unit_of")):
            names = [name for name in points[point] if hasattr(registry[name], method)]
            if len(names) > 1:
                faults.append(f"{point}: {' and '.join(names)} have {method}(). Keep one.")
        if not points["bind"]:
            faults.append("bind: no plugin binds. Enable one, such as DefaultBinder.")
        self.faults += (f"{path}.plugins.{fault}" for fault in faults)
        weights = {name: weight or 1 for name, weight in (multi_point | enabled["score"]).items()}
        used = {name for names in points.values() for name in names}
        args = self._args(section, f"{path}.pluginConfig", used)
        managed = (each for extender in document.extenders for each in extender.managed_resources)
        ignored = tuple(each.name for each in managed if each.ignored_by_scheduler)
        if ignored and (fit := args.get("NodeResourcesFit")) is not None:
            args["NodeResourcesFit"] = structs.replace(fit, ignored_resources=ignored)
        if (percentage := section.percentage_of_nodes_to_score) is None:
            percentage = document.percentage_of_nodes_to_score
        return Profile(
            name=section.scheduler_name or "",
            plugins={name: (registry[name], args[name]) for name in args},
            points=points,
            weights=weights,
            percentage_of_nodes_to_score=percentage,
            parallelism=document.parallelism,
        )

    def _usable(self, point: str, plugin_set: PluginSet, path: str) -> dict[str, int]:
        """The enabled plugins that can be enabled here, with their weights."""
        registry, faults = self.registry, self.faults
        usable: dict[str, int] = {}
        for index, ref in enumerate(plugin_set.enabled):
            where = f"{path}.enabled[{index}]"
            if ref.name not in registry:
                faults.append(
                    f"{where}: there is no plugin {ref.name!r}. "
                    f"{suggestion(ref.name, list(registry))} Load one of your own with --plugin."
                )
            elif point != "multiPoint" and point not in (points := points_of(registry[ref.name])):
                faults.append(
                    f"{where}: {ref.name} does not extend {point}. It extends {', '.join(points)}."
                )
            elif not 0 <= ref.weight < 2**31:
                faults.append(f"{where}.weight: must be from 1 to {2**31 - 1}, or left out")
            elif ref.name in usable:
                faults.append(f"{where}: {ref.name} is already enabled here. Remove one entry.")
            else:
                usable[ref.name] = ref.weight
        self.warnings += (
            f"{path}.disabled[{index}]: there is no plugin {ref.name!r}, so this disables nothing. "
            + suggestion(ref.name, list(registry))
            for index, ref in enumerate(plugin_set.disabled)
            if ref.name != "*" and ref.name not in registry
        )
        return usable

    def _order(
        self, point: str, own: Collection[str], disabled: set[str], multi_point: Collection[str]
    ) -> list[str]:
        inherited = [
            name
            for name in multi_point
            if point in points_of(self.registry[name]) and not disabled & {"*", name}
        ]
        return list(dict.fromkeys([*(name for name in own if name in inherited), *inherited, *own]))

    def _args(self, section: ProfileSection, path: str, used: set[str]) -> dict[str, PluginArgs]:
        """The arguments of each plugin in use, in the registry's order."""
        registry, faults, warnings = self.registry, self.faults, self.warnings
        given: dict[str, tuple[str, dict[str, object]]] = {}
        for index, entry in enumerate(section.plugin_config):
            where = f"{path}[{index}]"
            if entry.name in given:
                faults.append(f"{where}: {entry.name} is configured twice. Merge the entries.")
            elif entry.name not in registry:
                warnings.append(
                    f"{where}: there is no plugin {entry.name!r}, so these arguments are not "
                    f"used. {suggestion(entry.name, list(registry))}"
                )
            else:
                given[entry.name] = f"{where}.args", entry.args.copy()
                if entry.name not in used:
                    warnings.append(
                        f"{where}: {entry.name} is not enabled, so it gets no arguments."
                    )
        args = {}
        for name, plugin in registry.items():
            if name in used or name in given:
                where, raw = given.get(name, (f"{path}[name={name}].args", {}))
                if raw.pop("kind", f"{name}Args") != f"{name}Args":
                    faults.append(f"{where}.kind: must be {name}Args, or left out")
                if raw.pop("apiVersion", API_VERSION) != API_VERSION:
                    faults.append(f"{where}.apiVersion: must be {API_VERSION}, or left out")
                if (typed := convert(raw, plugin.Args, where, faults)) is not None:
                    faults += _own_faults(typed, where)
                    if name in used:
                        args[name] = typed
        return args


@dataclass(frozen=True)
class Config:
    document: Document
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
    document = _with_defaults(convert(given, Document, "", faults) or Document())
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
        "apiVersion": API_VERSION,
        "kind": KIND,
        "profiles": [
            {"schedulerName": profile_name, "plugins": sets | {"bind": {"enabled": binders}}}
        ],
    }


def _with_defaults(document: Document) -> Document:
    profiles = document.profiles or (ProfileSection(),)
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


def _faults(document: Document) -> Iterator[str]:
    if document.api_version != API_VERSION:
        yield f"apiVersion: must be {API_VERSION}, not {document.api_version!r}"
    if document.kind != KIND:
        yield f"kind: must be {KIND}, not {document.kind!r}"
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
    for name in _repeated([each.scheduler_name or "" for each in document.profiles]):
        yield f"profiles: more than one has the schedulerName {name!r}. Rename one."
    extenders = document.extenders
    for index, extender in enumerate(extenders):
        yield from (f"extenders[{index}].{fault}" for fault in extender.faults())
    if sum(bool(extender.bind_verb) for extender in extenders) > 1:
        yield "extenders: only one may have a bindVerb"
    for name in _repeated([each.name for one in extenders for each in one.managed_resources]):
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


def _repeated(names: list[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if name and count > 1]


def _own_faults(args: PluginArgs, path: str) -> list[str]:
    try:
        return [f"{path}.{fault}" for fault in args.faults() or ()]
    except Exception as error:
        return [f"{path}: the plugin's faults() failed: {type(error).__name__}: {error}"]
