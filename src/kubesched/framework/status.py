"""What a plugin answers. "Does not fit" is a value with a reason, not an exception."""

import math
from enum import Enum
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from kubesched.cluster import BoolArray
from kubesched.framework.cause import Cause
from kubesched.objects import Pod


class Code(Enum):
    SUCCESS = "Success"
    ERROR = "Error"
    UNSCHEDULABLE = "Unschedulable"
    UNRESOLVABLE = "UnschedulableAndUnresolvable"
    WAIT = "Wait"
    SKIP = "Skip"
    PENDING = "Pending"

    # Enum's own is written in Python, and statuses are hashed once per node.
    __hash__ = object.__hash__


PROCEEDING = frozenset([Code.SUCCESS, Code.WAIT])
"""With these, a pod goes on from its scheduling cycle to a binding cycle."""
_REJECTIONS = frozenset([Code.UNSCHEDULABLE, Code.UNRESOLVABLE, Code.PENDING])


class Status(msgspec.Struct, frozen=True, gc=False):
    """Returning None means success too."""

    code: Code = Code.SUCCESS
    reasons: tuple[str, ...] = ()
    plugin: str = ""
    """Filled in by the framework."""
    timeout: float = 0
    cause: Cause | None = None
    """What holds for every node that gets this status."""

    def __post_init__(self) -> None:
        if not (isinstance(self.code, Code) and type(self.reasons) is tuple):
            raise TypeError('make a status with a method, such as Status.unschedulable("why")')
        if not (self.cause is None or isinstance(self.cause, Cause)):
            raise TypeError('because() takes a cause, such as Cause("why", kind="quota")')
        if not all(isinstance(reason, str) for reason in self.reasons):
            raise TypeError("the reasons of a status must be strings")
        if math.isnan(self.timeout):
            raise ValueError("the time to wait must be a number of seconds")

    @staticmethod
    def unschedulable(*reasons: str) -> "Status":
        """The pod does not fit now; evicting other pods might help."""
        return Status(Code.UNSCHEDULABLE, tuple(map(str, reasons)))

    @staticmethod
    def unresolvable(*reasons: str) -> "Status":
        """The pod does not fit, and evicting other pods would not help."""
        return Status(Code.UNRESOLVABLE, tuple(map(str, reasons)))

    @staticmethod
    def pending(*reasons: str) -> "Status":
        """The pod waits for something outside; once that comes, it skips its backoff."""
        return Status(Code.PENDING, tuple(map(str, reasons)))

    @staticmethod
    def error(*reasons: str) -> "Status":
        """Something went wrong. The pod is tried again after its backoff."""
        return Status(Code.ERROR, tuple(map(str, reasons)))

    @staticmethod
    def skip() -> "Status":
        """This plugin has nothing to do for this pod."""
        return SKIP

    @staticmethod
    def wait(seconds: float) -> "Status":
        """From `permit`: hold the pod until it is allowed, or reject it after this long."""
        return Status(Code.WAIT, timeout=float(seconds))

    def where(self, mask: BoolArray | None) -> "Rejection":
        """From `filter`: this status on the nodes where the mask is true; for None, on none."""
        return NO_REJECTION if mask is None else Rejection(self, mask)

    def because(self, cause: Cause) -> "Status":
        """This status with a typed cause, for those who would otherwise read its reasons."""
        return Status(self.code, self.reasons, self.plugin, self.timeout, cause)

    def by(self, plugin: str) -> "Status":
        return replace(self, plugin=plugin)

    @property
    def rejected(self) -> bool:
        return self.code in _REJECTIONS

    @property
    def message(self) -> str:
        return ", ".join(self.reasons)


SUCCESS = Status()
SKIP = Status(Code.SKIP)


class Rejection(NamedTuple):
    status: Status
    mask: BoolArray


NO_REJECTION = Rejection(SUCCESS, np.zeros(0, np.bool_))


class PostFilterResult(NamedTuple):
    status: Status = SUCCESS
    nominated_node: str | None = None
    """None keeps the pod's nomination, and an empty string clears it."""
    victims: tuple[Pod, ...] = ()


class PluginError(Exception):
    """A plugin failed, which ends the attempt."""

    def __init__(self, plugin: str, message: str) -> None:
        super().__init__(message)
        self.status = Status(Code.ERROR, (message,), plugin)
