"""A pod in the queue: where it waits, and why."""

from collections.abc import Hashable
from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct

from kubesched.framework.hints import UselessRoom
from kubesched.framework.runtime import Framework
from kubesched.objects import Pod


class Place(StrEnum):
    NEW = "new"
    ACTIVE = "active"
    BACKOFF = "backoff"
    ERROR_BACKOFF = "error-backoff"
    POOL = "unschedulable"
    GATED = "gated"
    IN_FLIGHT = "in-flight"
    BINDING = "binding"
    GONE = "gone"

    # Enum's own is written in Python, and every move looks its place up.
    __hash__ = str.__hash__


class Rejected(NamedTuple):
    """Who keeps a pod waiting."""

    plugins: frozenset[str] = frozenset()
    """The rejectors: the first plugin to reject each node. None after an error."""
    wakers: frozenset[str] = frozenset()
    """Those whose hints are asked: the rejectors, and any that stood in preemption's way."""
    pending: frozenset[str] = frozenset()
    """The rejectors that answered Pending."""
    reasons: frozenset[str] = frozenset()
    """Without their counts."""
    must_try: bool = False
    """Whether a hint leads to an attempt with no recheck, since only that can make progress."""
    unit: str = ""
    """The unit with which the pod was rejected. Its members wait as one group."""
    pause: float = 0
    """Seconds before which no event brings another attempt."""
    useless: UselessRoom = UselessRoom()


NOBODY = Rejected()


class QueuedPod(Struct, eq=False):
    pod: Pod
    framework: Framework
    timestamp: float
    """When it arrived or last failed."""
    place: Place = Place.NEW
    sort_key: tuple[object, ...] = ()
    lane: Hashable = None
    rejected: Rejected = NOBODY
    message: str = ""
    """Why it last failed, or why it is gated."""
    attempts: int = 0
    rejections: int = 0
    errors: int = 0
    """Since the last rejection."""
    redraws: int = 0
    """Attempts in which chance chose a node or victims. Ties fall anew after each."""
    first_attempt_at: float | None = None
    ungated_at: float | None = None
    backoff_ends: float = 0
    activated_in_flight: bool = False
    gate_failed: bool = False
    """Whether it is gated by an error, which no event need follow."""
    flushed: Rejected | None = None
    """Who had rejected it, if nothing but the flush brought it to this attempt."""
    _sharing_key: tuple[int, Hashable] = -1, None
    """With the cluster's version when it was made."""

    def sharing_key(self) -> Hashable:
        """The built-in plugins read nothing but the pod and the cluster, so their key is kept."""
        framework = self.framework
        version = framework.services.cluster.version
        if version != self._sharing_key[0] or not framework.all_built_in:
            self._sharing_key = version, framework.requeueing.sharing_key(self.pod, ())
        return self._sharing_key[1]

    def forget_sharing_key(self) -> None:
        self._sharing_key = -1, None
