"""The places where a pod waits."""

from kubesched.queue.entry import NOBODY, Place, QueuedPod, Rejected
from kubesched.queue.queue import FLUSH_INTERVAL, QueueSettings, SchedulingQueue

__all__ = [
    "FLUSH_INTERVAL",
    "NOBODY",
    "Place",
    "QueueSettings",
    "QueuedPod",
    "Rejected",
    "SchedulingQueue",
]
