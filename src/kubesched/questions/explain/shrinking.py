"""Which requests to lower, and to what, so that a pod's total comes down to a given amount."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from msgspec.structs import replace

from kubesched.objects import Pod, format_amount, parse_amount, parse_quantity, to_amount
from kubesched.objects.podspec import Container, PodSpec, ResourceRequirements
from kubesched.objects.quantity import NANO
from kubesched.objects.requests import container_totals

_MEBIBYTE = 2**20
_SCALE = 10**6


class Cut(NamedTuple):
    container: str | None
    """None for the pod's own `spec.resources`."""
    resource: str
    before: int
    after: int

    @property
    def share(self) -> float:
        return 1 - self.after / self.before

    def to_json(self) -> dict[str, Any]:
        before, after = (format_amount(self.resource, each) for each in (self.before, self.after))
        return {"container": self.container, "resource": self.resource, "from": before, "to": after}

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
    pod_level = []
    if shared := parse_amount(resource, pod.spec.resources.requests.get(resource, 0)):
        target = _rounded(resource, target)
        pod_level = [Cut(None, resource, shared, target)]
    if target > 0:
        for cuts in _container_cuts(pod.spec, resource, target):
            yield pod_level + cuts


def _container_cuts(spec: PodSpec, resource: str, target: int) -> list[list[Cut]]:
    asked = {
        each.name: amount
        for each in spec.containers + spec.init_containers
        if (amount := parse_amount(resource, each.resources.requests.get(resource, 0)))
    }

    def fits(amounts: dict[str, int]) -> bool:
        def asking(container: Container) -> Container:
            quantity = format_amount(resource, amounts.get(container.name, 0))
            return replace(container, resources=ResourceRequirements({resource: quantity}))

        main, init = tuple(map(asking, spec.containers)), tuple(map(asking, spec.init_containers))
        totals = container_totals(replace(spec, containers=main, init_containers=init), "requests")
        return to_amount(resource, totals.get(resource, 0)) <= target

    def most(name: str, others: dict[str, int]) -> int:
        found = largest(asked[name], lambda amount: fits(others | {name: amount}))
        return found if found == asked[name] else _rounded(resource, found)

    def scaled(factor: int) -> dict[str, int]:
        return {
            name: _rounded(resource, amount * factor // _SCALE) or _step(resource)
            for name, amount in asked.items()
        }

    if fits(asked):
        return [[]]
    in_proportion = scaled(largest(_SCALE, lambda factor: fits(scaled(factor))))
    # Those that do not add to the peak, such as a small init container, get theirs back.
    for name in sorted(asked, key=asked.__getitem__):
        in_proportion[name] = most(name, in_proportion)
    ways = [
        [Cut(name, resource, asked[name], to) for name, to in amounts.items() if to != asked[name]]
        for amounts in (*(asked | {name: most(name, asked)} for name in asked), in_proportion)
        if all(amounts.values())
    ]
    return sorted(ways, key=_harm)


def _harm(cuts: list[Cut]) -> tuple[float, int, float]:
    """One edit is better than several, unless it more than halves a container."""
    deepest = max(cut.share for cut in cuts)
    return max(0.5, deepest), len(cuts), deepest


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
