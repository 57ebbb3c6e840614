"""The places where a pod waits."""

from kubesched.queue.entry import Place, QueuedPod, Rejected
from kubesched.queue.queue import FLUSH_INTERVAL, QueueSettings, SchedulingQueue

__all__ = ["FLUSH_INTERVAL", "Place", "QueueSettings", "QueuedPod", "Rejected", "SchedulingQueue"]
