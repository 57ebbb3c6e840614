"""What the scheduler tells those who record, log or trace its work."""

from collections.abc import Awaitable

from msgspec import Struct

from kubesched.framework.diagnosis import Diagnosis
from kubesched.framework.hints import ClusterEvent
from kubesched.framework.scoring import Scores
from kubesched.framework.status import SUCCESS, Status
from kubesched.objects import Pod
from kubesched.queue import Place, QueuedPod


class Decision(Struct):
    """One scheduling cycle. Its arrays and views are good only while an observer is called."""

    queued: QueuedPod
    status: Status = SUCCESS
    """Success, Wait, or the failure with the condition's whole message."""
    node: str = ""
    """The chosen node, also when Reserve or Permit then failed."""
    feasible_count: int = 0
    diagnosis: Diagnosis | None = None
    scores: Scores | None = None
    """None with fewer than two feasible nodes."""
    winner: int = 0
    """The chosen node's position among the feasible ones, and so in `scores`."""
    nominated_node: str = ""
    victims: tuple[Pod, ...] = ()


class Observer:
    """Each method is called on the scheduler's loop, and must be quick."""

    def decided(self, decision: Decision) -> None:
        """A scheduling cycle has ended."""

    def binding_ended(self, queued: QueuedPod, node_name: str, status: Status) -> None:
        """A binding cycle has ended; on failure, `status.plugin` names the plugin."""

    def moved(self, queued: QueuedPod, before: Place, cause: str) -> None:
        """A pod has moved to `queued.place`."""

    def saw(self, event: ClusterEvent) -> None:
        """The queue has been told of a change."""

    def after_change(self) -> Awaitable[None] | None:
        """One entry of the inbox has been applied. The next waits for what this returns."""
