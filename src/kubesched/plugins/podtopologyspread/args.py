"""PodTopologySpread's arguments."""

from collections.abc import Iterator

from kubesched import (
    HOSTNAME_LABEL,
    ZONE_LABEL,
    PluginArgs,
    TopologySpreadConstraint,
    is_qualified_name,
)

HARD = "DoNotSchedule"
SOFT = "ScheduleAnyway"

_SYSTEM_DEFAULTS = (
    TopologySpreadConstraint(3, HOSTNAME_LABEL, SOFT),
    TopologySpreadConstraint(5, ZONE_LABEL, SOFT),
)


class SpreadArgs(PluginArgs, frozen=True):
    default_constraints: tuple[TopologySpreadConstraint, ...] = ()
    defaulting_type: str = "System"

    @property
    def system_defaulted(self) -> bool:
        return self.defaulting_type in ("", "System")

    @property
    def defaults(self) -> tuple[TopologySpreadConstraint, ...]:
        """The constraints of a pod that has none of its own."""
        return _SYSTEM_DEFAULTS if self.system_defaulted else self.default_constraints

    def faults(self) -> Iterator[str]:
        if not self.system_defaulted and self.defaulting_type != "List":
            yield f"defaultingType: {self.defaulting_type!r} is not one of System, List"
        elif self.system_defaulted and self.default_constraints:
            yield "defaultingType: must be List when there are defaultConstraints"
        seen = set()
        for index, each in enumerate(self.default_constraints):
            path = f"defaultConstraints[{index}]"
            yield from (f"{path}.{fault}" for fault in _constraint_faults(each))
            if (each.topology_key, each.when_unsatisfiable) in seen:
                yield f"{path}: repeats an earlier topologyKey and whenUnsatisfiable; keep one"
            seen.add((each.topology_key, each.when_unsatisfiable))


def _constraint_faults(constraint: TopologySpreadConstraint) -> Iterator[str]:
    if not 0 < constraint.max_skew < 2**31:
        yield f"maxSkew: must be from 1 to {2**31 - 1}, not {constraint.max_skew}"
    if not is_qualified_name(constraint.topology_key):
        yield f"topologyKey: {constraint.topology_key!r} is not a label key such as {ZONE_LABEL}"
    if constraint.when_unsatisfiable not in (HARD, SOFT):
        yield f"whenUnsatisfiable: {constraint.when_unsatisfiable!r} is not one of {HARD}, {SOFT}"
    if constraint.label_selector is not None:
        yield "labelSelector: remove it; each pod's Services and controller give the selector"
