"""Pods that Permit holds back, with their room reserved."""

import asyncio

from kubesched.cluster import ClusterView
from kubesched.framework.status import SUCCESS, Status
from kubesched.objects import Pod

MAX_WAIT_SECONDS = 15 * 60


class WaitingPod:
    """Goes on to binding once every plugin that asked it to wait has allowed it."""

    def __init__(self, pod: Pod, timeouts: dict[str, float], cluster: ClusterView) -> None:
        self._cluster = cluster
        self.pod = pod
        loop = asyncio.get_running_loop()
        self._outcome: asyncio.Future[Status] = loop.create_future()
        self._timers = {}
        for plugin, seconds in timeouts.items():
            seconds = min(seconds, MAX_WAIT_SECONDS)
            why = f"rejected due to timeout after waiting {_duration(seconds)} at plugin {plugin}"
            self._timers[plugin] = loop.call_later(seconds, self.reject, plugin, why)

    @property
    def pending_plugins(self) -> list[str]:
        return list(self._timers)

    def allow(self, plugin: str) -> None:
        self._cluster.on_keep(lambda: self._allow(plugin))

    def _allow(self, plugin: str) -> None:
        if (timer := self._timers.pop(plugin, None)) is not None:
            timer.cancel()
            if not self._timers:
                self._end(SUCCESS)

    def reject(self, plugin: str, message: str) -> bool:
        """False if it is too late, because the pod has been let through."""
        status, outcome = Status.unschedulable(message).by(plugin), self._outcome
        self._cluster.on_keep(lambda: self._end(status))
        return not outcome.done() or outcome.cancelled() or outcome.result() is not SUCCESS

    def _end(self, status: Status) -> None:
        for timer in self._timers.values():
            timer.cancel()
        self._timers.clear()
        if not self._outcome.done():
            self._outcome.set_result(status)


def _duration(seconds: float) -> str:
    """As Go prints one."""
    if 0 < seconds < 1:
        return f"{seconds * 1000:g}ms"
    minutes, rest = divmod(seconds, 60)
    return f"{minutes:g}m{rest:g}s" if minutes > 0 else f"{seconds:g}s"
