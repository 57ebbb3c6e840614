"""What the scheduler tells those who record, log or trace its work."""

from collections.abc import Awaitable

from kubesched.framework.hints import ClusterEvent
from kubesched.framework.status import Status
from kubesched.objects import Pod
from kubesched.queue import Place, QueuedPod
from kubesched.scheduler.decide import Decision


class Observer:
    """Each method is called on the scheduler's loop, and must be quick."""

    needs_every_attempt = True
    """If no observer does, a simulation may only count the attempts that repeat a failure."""

    def decided(self, queued: QueuedPod, decision: Decision) -> None:
        """A scheduling cycle has ended. The decision keeps its node if Reserve or Permit failed."""

    def evicted(self, victim: Pod, preemptor: Pod | None) -> None:
        """A plugin has deleted a pod that had a node, to make room for another or not."""

    def binding_ended(self, queued: QueuedPod, node_name: str, status: Status) -> None:
        """A binding cycle has ended; on failure, `status.plugin` names the plugin."""

    def moved(self, queued: QueuedPod, before: Place, cause: str) -> None:
        """A pod has moved to `queued.place`."""

    def saw(self, event: ClusterEvent) -> None:
        """The queue has been told of a change."""

    def after_change(self) -> Awaitable[None] | None:
        """One entry of the inbox has been applied. The next waits for what this returns."""
