"""Orders the queue: the highest priority first, then the longest wait."""

from kubesched import Plugin, Pod


class PrioritySort(Plugin):
    def queue_sort(self, pod: Pod, queued_at: float) -> tuple[int, float]:
        return -pod.priority, queued_at
