"""Tells the scheduler which pods form a gang, and where it may go."""

from collections.abc import Iterator, Sequence

import numpy as np

from kubesched import (
    Action,
    Cause,
    CycleState,
    Domain,
    Hint,
    IntArray,
    Node,
    Nodes,
    Plugin,
    PluginArgs,
    Pod,
    Status,
    Unit,
    fingerprint,
    is_extended_resource,
    parse_amount,
    requested_by,
)
from kubesched.plugins.coscheduling.gangs import (
    PREFERRED_TOPOLOGY,
    REQUIRED_TOPOLOGY,
    Gang,
    Gangs,
    PodGroup,
    VolcanoPodGroup,
    VolcanoSpec,
    gang_name,
)
from kubesched.plugins.coscheduling.volcano import keep_statuses
from kubesched.plugins.domains import sum_by_code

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
