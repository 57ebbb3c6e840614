"""Merges a profile's plugin lists with the defaults, by upstream's rules."""

from collections.abc import Collection, Sequence

from msgspec import structs

from kubesched.framework.plugin import POINTS, Plugin, PluginArgs, points_of
from kubesched.framework.runtime import Profile
from kubesched.objects import Features
from kubesched.plugins import default_weights
from kubesched.scheduler.registry import build_registry
from kubesched.scheduler.schema import API_VERSION, Document, PluginSet, ProfileSection
from kubesched.scheduler.strict import convert, suggestion


class ProfileBuilder:
    """Builds `profiles`, and notes `faults` and `warnings` on the way."""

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
        percentage = section.percentage_of_nodes_to_score
        return Profile(
            name=section.scheduler_name or "",
            plugins={name: (registry[name], args[name]) for name in args},
            points=points,
            weights=weights,
            percentage_of_nodes_to_score=(
                document.percentage_of_nodes_to_score if percentage is None else percentage
            ),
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


def _own_faults(args: PluginArgs, path: str) -> list[str]:
    try:
        return [f"{path}.{fault}" for fault in args.faults() or ()]
    except Exception as error:
        return [f"{path}: the plugin's faults() failed: {type(error).__name__}: {error}"]
