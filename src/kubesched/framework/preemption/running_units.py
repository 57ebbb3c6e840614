"""Tells which evictions would cut a running unit below its minimum, so that all of it must go."""

from collections import Counter
from collections.abc import Iterable, Sequence

from kubesched.framework.preemption.evictions import Evictions
from kubesched.framework.unit_hooks import Units
from kubesched.framework.units import Unit
from kubesched.objects import Pod


class RunningUnits:
    """Good for one search for victims."""

    def __init__(self, units: Sequence[Units], evictions: Evictions, preemptor: Pod) -> None:
        self._units, self._evictions = units, evictions
        self._staying: dict[str, list[Pod]] = {}
        self._own = self._unit_of(preemptor)

    def is_own(self, pod: Pod) -> bool:
        """Whether it is in the preemptor's own unit, and so no victim."""
        return self._own is not None and pod.uid in self._own.placed

    def taken_along(self, pods: Iterable[tuple[int, Pod]]) -> list[list[Pod]]:
        """For victims with their node, most important first: all of its unit for each that is one
        too many, and else no pod. Each node is a world of its own."""
        spent: Counter[tuple[int, str]] = Counter()
        along: list[list[Pod]] = []
        for node, pod in pods:
            unit = None if self._evictions.is_leaving(pod) else self._unit_of(pod)
            if unit is None or pod.uid not in unit.placed:
                along.append([])
                continue
            if unit.name not in self._staying:
                placed = unit.placed.values()
                self._staying[unit.name] = [p for p in placed if not self._evictions.is_leaving(p)]
            staying = self._staying[unit.name]
            spent[node, unit.name] += 1
            cuts = len(staying) - spent[node, unit.name] < unit.minimum
            along.append(staying if cuts and len(staying) > 1 else [])
        return along

    def _unit_of(self, pod: Pod) -> Unit | None:
        return next(filter(None, (each.of(pod) for each in self._units)), None)
