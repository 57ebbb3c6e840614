"""Who is in which gang."""

from collections import Counter
from dataclasses import dataclass, field

from kubesched import ClusterView, Kind, Object, Pod, Quantity, Struct, Unit

LABEL = "scheduling.x-k8s.io/pod-group"
ANNOTATION = "scheduling.k8s.io/group-name"
REQUIRED_TOPOLOGY = "kueue.x-k8s.io/podset-required-topology"
PREFERRED_TOPOLOGY = "kueue.x-k8s.io/podset-preferred-topology"


class PodGroupSpec(Struct, frozen=True):
    min_member: int = 0
    min_resources: dict[str, Quantity] = {}
    schedule_timeout_seconds: int = 0


class PodGroup(Object, frozen=True):
    KIND = Kind("scheduling.x-k8s.io/v1alpha1", "PodGroup", "podgroups")

    spec: PodGroupSpec = PodGroupSpec()


class VolcanoSpec(PodGroupSpec, frozen=True):
    queue: str = ""
    priority_class_name: str = ""
    min_task_member: dict[str, int] = {}
    network_topology: dict[str, str | int] | None = None
    sub_group_policy: tuple[Struct, ...] = ()

    @property
    def refused(self) -> str:
        """A field that is not honoured, and without which the gang could land where it must not."""
        if self.network_topology is not None and self.network_topology.get("mode") != "soft":
            return "a hard networkTopology"
        return "a subGroupPolicy" if self.sub_group_policy else ""

    @property
    def ignored(self) -> list[str]:
        """The other fields that bear on placement, and are not honoured."""
        fields = {
            "queue": self.queue not in ("", "default"),
            "priorityClassName": self.priority_class_name,
            # Volcano itself ignores minimums that add up to more than the gang's.
            "minTaskMember": len(self.min_task_member) > 1
            and sum(self.min_task_member.values()) <= self.min_member,
            "networkTopology": self.network_topology and not self.refused,
        }
        return [name for name, is_set in fields.items() if is_set]


class VolcanoStatus(Struct, frozen=True):
    phase: str = ""
    running: int = 0


class VolcanoPodGroup(Object, frozen=True):
    KIND = Kind("scheduling.volcano.sh/v1beta1", "PodGroup", "podgroups")

    spec: VolcanoSpec = VolcanoSpec()
    status: VolcanoStatus = VolcanoStatus()


@dataclass(eq=False)
class Gang(Unit):
    """Pods that are terminating or behind scheduling gates are no members."""

    topologies: Counter[tuple[str, str]] = field(default_factory=Counter)
    """How many members carry each annotation with each node label."""
    queued_at: float | None = None


def gang_name(pod: Pod) -> str:
    """With its namespace; empty for a pod that names no group."""
    name = pod.metadata.labels.get(LABEL) or pod.metadata.annotations.get(ANNOTATION)
    return f"{pod.namespace}/{name}" if name else ""


class Gangs:
    """An index that follows the cluster, so that transactions need no steps to undo it."""

    def __init__(self, cluster: ClusterView) -> None:
        self._cluster = cluster
        self._groups = cluster.objects(PodGroup), cluster.objects(VolcanoPodGroup)
        self._gangs: dict[str, Gang] = {}
        self._members: dict[str, Pod] = {}
        cluster.objects(Pod).subscribe(self._pod_changed)
        cluster.subscribe_to_placements(self._placement_changed)

    def of(self, pod: Pod) -> Gang | None:
        return self.named(name) if (name := gang_name(pod)) else None

    def named(self, name: str) -> Gang:
        return self._gangs.get(name) or Gang(name)

    def spec(self, gang: Unit) -> PodGroupSpec | None:
        namespace, _, name = gang.name.partition("/")
        group = self._groups[0].get(name, namespace) or self._groups[1].get(name, namespace)
        return None if group is None else group.spec

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        gang = None
        if old is not None and (member := self._members.pop(old.metadata.uid, None)) is not None:
            gang = self._gangs[gang_name(member)]
            gang.placed.pop(member.uid, None)
            gang.waiting.pop(member.uid, None)
            gang.topologies -= _topologies(member)
        if new and (name := gang_name(new)) and not (new.terminating or new.spec.scheduling_gates):
            self._members[new.uid] = new
            self._gangs.setdefault(name, Gang(name)).topologies += _topologies(new)
            self._file(new, self._cluster.placed(new))
        if gang is not None:
            self._cluster.on_keep(lambda: self._drop_if_empty(gang))

    def _placement_changed(self, old: Pod | None, new: Pod | None) -> None:
        pod = new or old
        if pod is not None and (member := self._members.get(pod.metadata.uid)) is not None:
            self._file(member, new)

    def _file(self, member: Pod, placed: Pod | None) -> None:
        gang = self._gangs[gang_name(member)]
        (gang.waiting if placed else gang.placed).pop(member.uid, None)
        (gang.placed if placed else gang.waiting)[member.uid] = placed or member

    def _drop_if_empty(self, gang: Gang) -> None:
        if not (gang.placed or gang.waiting) and self._gangs.get(gang.name) is gang:
            del self._gangs[gang.name]


def _topologies(pod: Pod) -> Counter[tuple[str, str]]:
    keys = REQUIRED_TOPOLOGY, PREFERRED_TOPOLOGY
    return Counter((key, label) for key in keys if (label := pod.annotations.get(key)))
