"""Which requests to lower, and to what, so that a pod's total comes down to a given amount."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from msgspec.structs import replace

from kubesched.objects import Pod, format_amount, parse_amount, parse_quantity, to_amount
from kubesched.objects.podspec import Container, ResourceRequirements
from kubesched.objects.quantity import NANO
from kubesched.objects.requests import container_totals

_MEBIBYTE = 2**20
_SCALE = 10**6

_Amounts = dict[str, int]
"""By container name."""


class Cut(NamedTuple):
    container: str | None
    """None for the pod's own `spec.resources`."""
    resource: str
    before: int
    after: int

    @property
    def share(self) -> float:
        return 1 - self.after / self.before

    def apply(self, spec: dict[str, Any]) -> None:
        containers = [*spec["containers"], *(spec.get("initContainers") or ())]
        holder = next((each for each in containers if each.get("name") == self.container), spec)
        amount = format_amount(self.resource, self.after)
        # A template may leave its requests to be defaulted.
        resources = holder.setdefault("resources", {})
        resources.setdefault("requests", {})[self.resource] = amount
        # Huge pages cannot be overcommitted, so their limit has to equal their request.
        if self.resource.startswith("hugepages-") and resources.get("limits"):
            resources["limits"][self.resource] = amount


def may_lower(resource: str) -> bool:
    """A program may get by with less of these; one that wants two GPUs does not run on one."""
    return resource in ("cpu", "memory", "ephemeral-storage") or resource.startswith("hugepages-")


def ways_to_shrink(pod: Pod, resource: str, total: int) -> Iterator[list[Cut]]:
    """The smallest cuts first. No request goes to zero, which would only hide what it needs."""
    target = total - parse_amount(resource, (pod.spec.overhead or {}).get(resource, 0))
    shared = parse_amount(resource, pod.spec.resources.requests.get(resource, 0))
    pod_level = []
    if shared:
        target = _rounded(resource, target)
        pod_level = [Cut(None, resource, shared, target)]
    if target > 0:
        for cuts in _Containers(pod, resource, target).ways():
            yield pod_level + cuts


class _Containers:
    def __init__(self, pod: Pod, resource: str, target: int) -> None:
        self._spec, self._resource, self._target = pod.spec, resource, target
        self._asked = {
            each.name: amount
            for each in pod.spec.containers + pod.spec.init_containers
            if (amount := parse_amount(resource, each.resources.requests.get(resource, 0)))
        }

    def ways(self) -> list[list[Cut]]:
        if self._fits(self._asked):
            return [[]]
        options = [self._asked | {name: self._most(name, self._asked)} for name in self._asked]
        options.append(self._in_proportion())
        ways = [self._cuts(each) for each in options if all(each.values())]
        # One edit is better than several, unless it more than halves a container.
        return sorted(
            ways, key=lambda cuts: (max(0.5, _largest_share(cuts)), len(cuts), _largest_share(cuts))
        )

    def _in_proportion(self) -> _Amounts:
        def scaled(factor: int) -> _Amounts:
            return {
                name: _rounded(self._resource, amount * factor // _SCALE) or _step(self._resource)
                for name, amount in self._asked.items()
            }

        amounts = scaled(largest(_SCALE, lambda factor: self._fits(scaled(factor))))
        # Those that do not add to the peak, such as a small init container, get theirs back.
        for name in sorted(amounts, key=self._asked.__getitem__):
            amounts[name] = self._most(name, amounts)
        return amounts

    def _most(self, name: str, others: _Amounts) -> int:
        most = largest(self._asked[name], lambda amount: self._fits(others | {name: amount}))
        return most if most == self._asked[name] else _rounded(self._resource, most)

    def _fits(self, amounts: _Amounts) -> bool:
        def asking(container: Container) -> Container:
            quantity = format_amount(self._resource, amounts.get(container.name, 0))
            return replace(container, resources=ResourceRequirements({self._resource: quantity}))

        spec = replace(
            self._spec,
            containers=tuple(map(asking, self._spec.containers)),
            init_containers=tuple(map(asking, self._spec.init_containers)),
        )
        nanos = container_totals(spec, "requests").get(self._resource, 0)
        return to_amount(self._resource, nanos) <= self._target

    def _cuts(self, amounts: _Amounts) -> list[Cut]:
        return [
            Cut(name, self._resource, before, amounts[name])
            for name, before in self._asked.items()
            if amounts[name] != before
        ]


def _largest_share(cuts: list[Cut]) -> float:
    return max(cut.share for cut in cuts)


def _step(resource: str) -> int:
    """The least that can be asked for."""
    if resource.startswith("hugepages-"):
        return max(1, parse_quantity(resource.removeprefix("hugepages-")) // NANO)
    return 1


def _rounded(resource: str, amount: int) -> int:
    """Down, to a value that people would write."""
    step = _step(resource)
    if resource != "cpu" and step == 1 and amount >= _MEBIBYTE:
        step = _MEBIBYTE
    return amount // step * step


def largest(limit: int, holds: Callable[[int], bool]) -> int:
    """The largest number up to the limit for which it holds, or 0."""
    return bisect_left(range(1, limit + 1), True, key=lambda number: not holds(number))
