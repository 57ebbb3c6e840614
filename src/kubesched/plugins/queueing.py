"""Which pods enter the queue, and in what order they leave it."""

from collections import Counter

from kubesched import ClusterView, Hint, Node, Plugin, Pod, Status


class SchedulingGates(Plugin):
    def events_to_register(self) -> list[Hint]:
        """None is needed, since any update of a gated pod has PreEnqueue run again."""
        return []

    def pre_enqueue(self, pod: Pod) -> Status | None:
        if not pod.spec.scheduling_gates:
            return None
        names = " ".join(gate.name for gate in pod.spec.scheduling_gates)
        return Status.unresolvable(f"waiting for scheduling gates: [{names}]")


class PrioritySort(Plugin):
    def queue_sort(self, pod: Pod, queued_at: float) -> tuple[int, float]:
        """The highest priority first, then the longest wait."""
        return -pod.priority, queued_at


class Shares:
    def __init__(self, cluster: ClusterView) -> None:
        self._offered: Counter[str] = Counter()
        self.held: dict[str, Counter[str]] = {}
        cluster.objects(Node).subscribe(self._node_changed)
        cluster.subscribe_to_placements(self._placement_changed)

    def dominant(self, namespace: str) -> float:
        """The largest part of any one of the cluster's resources that the namespace holds."""
        offered, held = self._offered, self.held.get(namespace) or Counter()
        return max((held[name] / offered[name] for name in held if offered[name]), default=0)

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        self._offered.subtract(old.allocatable if old else {})
        self._offered.update(new.allocatable if new else {})

    def _placement_changed(self, old: Pod | None, new: Pod | None) -> None:
        pod = new or old
        assert pod is not None
        held = self.held.setdefault(pod.namespace, Counter())
        held.subtract(old.totals.held if old else {})
        held.update(new.totals.held if new else {})
        if not any(held.values()):
            del self.held[pod.namespace]


class FairShare(Plugin):
    """Lets the namespace that holds the least go first, among pods of equal priority. The
    profile's queue sort orders the pods of each namespace."""

    def setup(self) -> None:
        self._shares = self.handle.cluster.shared(Shares)

    def lane_of(self, pod: Pod) -> str:
        return pod.namespace

    def lane_rank(self, lane: str) -> float:
        return self._shares.dominant(lane)
