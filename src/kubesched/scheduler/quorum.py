"""Keeps a unit's members from Bind until enough of them are through Permit and PreBind."""

import asyncio

from kubesched.framework.status import SUCCESS, Status
from kubesched.framework.units import Unit
from kubesched.objects import Pod


class Quorum:
    def __init__(self, unit: Unit) -> None:
        self.name, self.timeout = unit.name, unit.timeout
        self.holding: dict[str, Pod] = {}
        """By UID: the members that are assumed."""
        self.failure: Status | None = None
        self._missing = unit.missing
        self.expected = 0
        self._ready: set[str] = set()
        self._decided = asyncio.Event()

    @property
    def is_over(self) -> bool:
        """Until then, members that come later must wait too: those assumed may yet fail."""
        return self.is_reached or not (self.holding or (self.expected and not self.failure))

    @property
    def is_reached(self) -> bool:
        return self._decided.is_set() and self.failure is None

    async def wait(self, pod: Pod) -> Status:
        self._ready.add(pod.uid)
        if len(self._ready) >= self._missing:
            self._decided.set()
        await self._decided.wait()
        return self.failure or SUCCESS

    def drop(self, pod: Pod, status: Status) -> list[Pod]:
        """A member has failed. Returns the others, if too few of them are left."""
        self.holding.pop(pod.uid, None)
        self._ready.discard(pod.uid)
        self.expected -= 1
        if self._decided.is_set() or self.expected >= self._missing:
            return []
        why = f"gang {self.name} cannot be bound whole: {pod.name}: {status.message}"
        self.failure = Status.unschedulable(why)
        self._decided.set()
        return list(self.holding.values())
