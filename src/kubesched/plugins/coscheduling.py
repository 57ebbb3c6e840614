"""All-or-nothing gangs, from the PodGroups of scheduler-plugins and of Volcano."""

import asyncio
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from kubesched import (
    Action,
    ApiError,
    Cause,
    ClusterView,
    CycleState,
    Domain,
    Handle,
    Hint,
    IntArray,
    Kind,
    Node,
    Nodes,
    Object,
    Plugin,
    PluginArgs,
    Pod,
    Quantity,
    Status,
    Struct,
    Unit,
    fingerprint,
    is_extended_resource,
    log,
    parse_amount,
    requested_by,
)
from kubesched.plugins.domains import sum_by_code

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


_NODE_UPDATES = Action.UPDATE_NODE_ALLOCATABLE | Action.UPDATE_NODE_LABEL | Action.UPDATE_NODE_TAINT


class Coscheduling(Plugin):
    class Args(PluginArgs, frozen=True):
        permit_waiting_time_seconds: int = 60
        pod_group_backoff_seconds: int = 0
        enqueue_volcano_groups: bool = False

        def faults(self) -> Iterator[str]:
            if self.permit_waiting_time_seconds <= 0:
                yield "permitWaitingTimeSeconds: must be greater than 0"
            if self.pod_group_backoff_seconds < 0:
                yield "podGroupBackoffSeconds: must not be negative"

    args: Args
    reads_annotations = (REQUIRED_TOPOLOGY, PREFERRED_TOPOLOGY)
    # Configurations that were written for scheduler-plugins' Coscheduling name it there.
    _idle_points = ("postFilter", "reserve", "permit")

    def setup(self) -> None:
        self._gangs = self.handle.cluster.shared(Gangs)
        if not self.handle.offline:
            # A group with no pods names no scheduler, and Volcano's may be running too.
            owns_all = self.args.enqueue_volcano_groups or self.handle.profile == "volcano"
            self.handle.spawn(keep_statuses(self.handle, self._gangs, owns_all))

    def events_to_register(self) -> list[Hint]:
        return [
            Hint(Pod, Action.ALL, self._is_own_gang, pending=True),
            Hint(PodGroup, Action.ALL, self._is_own_group),
            Hint(VolcanoPodGroup, Action.ALL, self._is_own_group),
            Hint(Pod, Action.DELETE | Action.UPDATE_POD_SCALE_DOWN, self._counts_room),
            Hint(Node, Action.ADD | _NODE_UPDATES, self._counts_room),
        ]

    def sharing_key(self, pod: Pod) -> object:
        return gang_name(pod)

    def queue_sort(self, pod: Pod, queued_at: float) -> tuple[int, float]:
        """A gang keeps its first member's place in the queue, however often it fails."""
        if (gang := self._gangs.of(pod)) is not None:
            if gang.queued_at is None:
                gang.queued_at = queued_at
                self.handle.cluster.on_undo(lambda: setattr(gang, "queued_at", None))
            queued_at = gang.queued_at
        return -pod.priority, queued_at

    def pre_filter(self, state: CycleState, pod: Pod, nodes: Nodes) -> Status | None:
        if (gang := self._gangs.of(pod)) is None:
            return Status.skip()
        return self._incomplete(gang)

    def unit_of(self, pod: Pod) -> Unit | None:
        if (gang := self._gangs.of(pod)) is None or self._incomplete(gang):
            return None
        spec = self._gangs.spec(gang)
        assert spec is not None
        gang.minimum, gang.backoff = spec.min_member, self.args.pod_group_backoff_seconds
        own_limit = max(0, spec.schedule_timeout_seconds)
        gang.timeout = own_limit or self.args.permit_waiting_time_seconds
        gang.domain = self._begun_in(gang, self._label(gang, REQUIRED_TOPOLOGY))
        return gang

    def unit_domains(self, unit: Unit, pods: Sequence[Pod], nodes: Nodes) -> list[Domain] | Status:
        assert isinstance(unit, Gang)
        if unit.missing and (refusal := self._below_min_resources(unit, nodes.all)):
            return refusal
        if unit.domain.label:
            return [unit.domain]
        if label := self._label(unit, REQUIRED_TOPOLOGY):
            lacking = f"needs nodes with the label {label}, and there are none"
            return _ranked_domains(label, pods, nodes) or _refusal(unit, lacking)
        label = self._label(unit, PREFERRED_TOPOLOGY)
        if label and (begun := self._begun_in(unit, label)).label:
            return [begun, Domain()]
        if label and (ranked := _ranked_domains(label, pods, nodes)):
            whole = [each for each in ranked if each.room == len(pods)]
            return [*whole, _fewest_together(ranked, len(pods)), Domain()]
        return [Domain()]

    def _incomplete(self, gang: Gang) -> Status | None:
        if (spec := self._gangs.spec(gang)) is None:
            return _refusal(gang, "does not exist")
        if isinstance(spec, VolcanoSpec) and spec.refused:
            return _refusal(gang, f"has {spec.refused}, which kubesched cannot honour")
        if len(gang.placed) + len(gang.waiting) < spec.min_member:
            return _refusal(gang, f"has fewer pods than its minMember of {spec.min_member}")
        return None

    def _below_min_resources(self, gang: Gang, nodes: Nodes) -> Status | None:
        spec, short = self._gangs.spec(gang), []
        for resource, quantity in sorted(spec.min_resources.items() if spec else ()):
            try:
                wanted = parse_amount(resource, quantity)
            except ValueError as error:
                return _refusal(gang, f"has wrong minResources: {str(error).removesuffix('.')}")
            free = sum(np.maximum(nodes.free(resource), 0).tolist())
            if free + requested_by(gang.placed.values(), resource) < wanted:
                short.append(resource)
        lacking = f"cannot get its minResources: too little {' and '.join(short)} is free"
        return _refusal(gang, lacking) if short else None

    def _label(self, gang: Gang, annotation: str) -> str:
        """Where members ask for different levels, the narrowest, which has the most domains."""
        labels = sorted(label for key, label in gang.topologies if key == annotation)
        nodes = self.handle.cluster.nodes
        return max(labels, key=lambda label: len(nodes.label(label).distinct), default="")

    def _begun_in(self, gang: Gang, label: str) -> Domain:
        for member in gang.placed.values() if label else ():
            node = self.handle.cluster.node(member.spec.node_name)
            if node is not None and label in node.labels:
                return Domain(label, (node.labels[label],))
        return Domain()

    def _is_own_gang(self, pod: Pod, old: Pod | None, new: Pod | None) -> bool:
        return any(
            each.uid == pod.uid or gang_name(each) == gang_name(pod) for each in (old, new) if each
        )

    def _is_own_group(self, pod: Pod, old: PodGroup | None, new: PodGroup | None) -> bool:
        group = new or old
        changed = (old and old.spec) != (new and new.spec)
        return changed and group is not None and group.key == gang_name(pod)

    def _counts_room(self, pod: Pod, old: object, new: object) -> bool:
        """Whether this plugin may have ruled out room that no Filter plugin was asked about."""
        gang = self._gangs.of(pod)
        spec = gang and self._gangs.spec(gang)
        return bool(gang and spec and (gang.topologies or spec.min_resources))


def _refusal(gang: Unit, obstacle: str) -> Status:
    cause = Cause("PodGroup {gang} {obstacle}", kind="gang", gang=gang.name, obstacle=obstacle)
    return Status.unresolvable(cause.summary).because(cause)


def _ranked_domains(label: str, pods: Sequence[Pod], nodes: Nodes) -> list[Domain]:
    """Those that may hold all the pods, the tightest first; then the others, the roomiest first.

    Room is an upper bound on the members that fit. The pods come largest first, and tightness is
    the room for more of the largest.
    """
    groups: dict[bytes, list[Pod]] = {}
    for pod in pods:
        key = fingerprint((pod.requests, pod.required_nodes, pod.spec.tolerations))
        groups.setdefault(key, []).append(pod)
    values = nodes.label(label)
    room, slack = np.zeros(len(values.distinct), np.int64), None
    for alike in groups.values():
        copies = sum_by_code(values, _copies_that_fit(alike[0], nodes))
        room += np.minimum(copies, len(alike))
        slack = copies if slack is None else slack
    assert slack is not None
    ranks = sorted(
        (-most, spare if most == len(pods) else -spare, value)
        for value, most, spare in zip(values.distinct, room.tolist(), slack.tolist(), strict=True)
        if value is not None
    )
    return [Domain(label, (value,), -most) for most, _, value in ranks]


def _fewest_together(domains: list[Domain], count: int) -> Domain:
    """As few of the ranked domains as may hold this many pods between them."""
    enough = int(np.searchsorted(np.cumsum([each.room for each in domains]), count)) + 1
    return Domain(domains[0].label, tuple(each.values[0] for each in domains[:enough]))


def _copies_that_fit(pod: Pod, nodes: Nodes) -> IntArray:
    copies = nodes.copies_that_fit({"pods": 1})
    for name, amount in pod.needs.items():
        # Where a node offers none of an extended resource, devices or an extender may.
        counted = nodes.allocatable(name) > 0 if is_extended_resource(name) else True
        np.minimum(copies, nodes.copies_that_fit({name: amount}), out=copies, where=counted)
    eligible: IntArray = copies * (nodes.matching(pod.required_nodes) & nodes.tolerated_by(pod))
    return eligible


async def keep_statuses(handle: Handle, gangs: Gangs, owns_empty_groups: bool) -> None:
    """Writes a status only when ours changes, so that another writer cannot start a loop."""
    groups = handle.cluster.objects(VolcanoPodGroup)
    looks: asyncio.Queue[dict[VolcanoPodGroup, VolcanoStatus | None]] = asyncio.Queue()
    written: dict[str, VolcanoStatus] = {}

    def status_of(group: VolcanoPodGroup) -> VolcanoStatus | None:
        gang, phase = gangs.named(group.key), group.status.phase
        member = next(iter(gang.waiting.values() or gang.placed.values()), None)
        if not (member.spec.scheduler_name == handle.profile if member else owns_empty_groups):
            return None
        if gang.placed and len(gang.placed) >= group.spec.min_member:
            phase = "Running"
        # Volcano's controller makes no pods before Inqueue. Members that finish leave it Running.
        elif gang.waiting or phase in ("", "Pending"):
            phase = "Inqueue"
        return VolcanoStatus(phase, sum(p.status.phase == "Running" for p in gang.placed.values()))

    while True:
        await asyncio.sleep(1)
        if len(groups):
            # Between cycles, when no trial has members on nodes.
            handle.defer(lambda: looks.put_nowait({group: status_of(group) for group in groups}))
            before, written = written, {}
            for group, new in (await looks.get()).items():
                is_known = new in (before.get(group.uid), group.status)
                if new and (is_known or await _write(handle, group, new)):
                    written[group.uid] = new


async def _write(handle: Handle, group: VolcanoPodGroup, new: VolcanoStatus) -> bool:
    try:
        # The definition has no status subresource.
        await handle.api.patch(group, {"status": {"phase": new.phase, "running": new.running}})
    except ApiError as error:
        log.warning("Cannot write a PodGroup's status", group=group.key, err=str(error))
        return False
    if new.phase != group.status.phase and group.spec.ignored:
        note = f"These fields have no effect: {', '.join(group.spec.ignored)}"
        handle.record_event(group, "Warning", "FieldsIgnored", "Scheduling", note)
    return True
