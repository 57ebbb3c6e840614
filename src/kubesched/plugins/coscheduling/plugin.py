"""Holds a gang's members at Permit until enough of them have a node."""

import asyncio
from collections.abc import Iterator

from kubesched import (
    Action,
    CycleState,
    Diagnosis,
    Hint,
    Node,
    Nodes,
    Object,
    Plugin,
    PluginArgs,
    Pod,
    PostFilterResult,
    Status,
    WaitingPod,
)
from kubesched.plugins.coscheduling.gangs import LABEL, SUPPLIES, Gang, Gangs, PodGroup
from kubesched.plugins.coscheduling.room import lacking, most_that_fit

# Less than the five minutes after which the queue tries a pod anyway.
_LONGEST_REST = 240
# Trying again would cost other pods their lives.
_LONGEST_REST_AFTER_EVICTING = 3600


class Coscheduling(Plugin):
    class Args(PluginArgs, frozen=True):
        permit_waiting_time_seconds: int = 60
        pod_group_backoff_seconds: int = 0

        def faults(self) -> Iterator[str]:
            if self.permit_waiting_time_seconds <= 0:
                yield "permitWaitingTimeSeconds: must be greater than 0"
            if self.pod_group_backoff_seconds < 0:
                yield "podGroupBackoffSeconds: must not be negative"

    args: Args

    def setup(self) -> None:
        self._gangs = self.handle.cluster.shared(Gangs)
        self.handle.cluster.objects(PodGroup).subscribe(self._group_changed)

    def events_to_register(self) -> list[Hint]:
        return [
            Hint(Pod, Action.ALL, self._pod_may_help, pending=True),
            Hint(PodGroup, Action.ADD | Action.UPDATE, self._is_own_group),
            Hint(Node, Action.ALL, self._is_awake),
            *(Hint(kind, Action.ALL, self._is_awake) for kind in SUPPLIES),
        ]

    def sharing_key(self, pod: Pod) -> object:
        name = pod.labels.get(LABEL)
        return name and (pod.namespace, name)

    def queue_sort(self, pod: Pod, queued_at: float) -> tuple[int, float, str]:
        """A gang stands in line as one, so that two of them do not take turns at the same room."""
        if (gang := self._gangs.of(pod)) is None:
            return -pod.priority, queued_at, ""
        if gang.queued_at is None:
            gang.queued_at = queued_at
        return -pod.priority, gang.queued_at, gang.key

    def pre_filter(self, state: CycleState, pod: Pod, nodes: Nodes) -> Status | None:
        if (gang := self._gangs.of(pod)) is None:
            return Status.skip()
        gang.preempted |= bool(self.handle.cluster.nominated_node(pod))
        obstacle = self._obstacle(gang, nodes)
        return Status.unresolvable(f"PodGroup {gang.key} {obstacle}") if obstacle else None

    def preview_post_filter(
        self, state: CycleState, pod: Pod, diagnosis: Diagnosis
    ) -> PostFilterResult | None:
        gang = self._gangs.of(pod)
        # In a round, only a real attempt can tell the others to stop waiting.
        return None if gang and gang.waiting else PostFilterResult(Status.unschedulable())

    def post_filter(self, state: CycleState, pod: Pod, diagnosis: Diagnosis) -> None:
        """Behind DefaultPreemption, this is reached only if evicting pods does not help."""
        gang = self._gangs.of(pod)
        if gang is not None and not self.handle.cluster.nominated_node(pod):
            self._count_out(gang, pod)

    def permit(self, state: CycleState, pod: Pod, node_name: str) -> Status | None:
        if (gang := self._gangs.of(pod)) is None:
            return None
        if (spec := self._gangs.spec(gang)) is None:
            return Status.unschedulable(f"PodGroup {gang.key} does not exist")
        if self._has_quorum(gang):
            self._let_through(gang)
            return None
        if not gang.waiting:
            gang.failed.clear()
            self.handle.activate(*self._gangs.unplaced(gang))
        gang.failed.discard(pod.uid)
        gang.waiting.add(pod.uid)
        self._gangs.holding.add(pod.uid)
        own_limit = max(0, spec.schedule_timeout_seconds)
        return Status.wait(own_limit or self.args.permit_waiting_time_seconds)

    def unreserve(self, state: CycleState, pod: Pod, node_name: str) -> None:
        if (gang := self._gangs.of(pod)) is None:
            return
        if pod.uid in gang.waiting and pod.uid in gang.members:
            self._give_up(gang, "did not get its members placed in time")
        elif pod.uid in gang.waiting or pod.uid not in self._gangs.holding:
            self._count_out(gang, pod)
            gang.waiting.discard(pod.uid)

    def _obstacle(self, gang: Gang, nodes: Nodes) -> str:
        if (spec := self._gangs.spec(gang)) is None:
            return "does not exist"
        if len(gang.members) < spec.min_member:
            return f"has fewer pods than its minMember of {spec.min_member}"
        if gang.waiting:
            return ""
        secured = self._gangs.secured(gang)
        if (missing := spec.min_member - len(secured)) <= 0:
            return ""
        now = self.handle.clock.now()
        if (rest := self._gangs.resting(gang, now)) is not None:
            return rest.reason
        if now < gang.not_before:
            return "is backing off after a failure"
        try:
            short = lacking(spec.min_resources, secured, nodes)
        except ValueError as error:
            return f"has wrong minResources: {str(error).removesuffix('.')}"
        if short:
            return f"cannot get its minResources: too little {' and '.join(short)} is free"
        if most_that_fit(self._gangs.unplaced(gang), nodes) < missing:
            return f"has no room for its minMember of {spec.min_member}"
        return ""

    def _waiting(self, gang: Gang) -> list[WaitingPod]:
        """Without those that have timed out, but have not been un-reserved yet."""
        members = (gang.members[uid] for uid in sorted(gang.waiting) if uid in gang.members)
        held = map(self.handle.waiting_pod, members)
        return [each for each in held if each is not None and self.name in each.pending_plugins]

    def _has_quorum(self, gang: Gang) -> bool:
        if (spec := self._gangs.spec(gang)) is None:
            return False
        missing = spec.min_member - len(self._gangs.secured(gang))
        return len(gang.waiting) >= missing and len(self._waiting(gang)) >= missing

    def _let_through(self, gang: Gang) -> None:
        for waiting in self._waiting(gang):
            self._gangs.holding.discard(waiting.pod.uid)
            gang.waiting.discard(waiting.pod.uid)
            waiting.allow(self.name)
        self._end_round(gang, "went on without this pod")

    def _count_out(self, gang: Gang, pod: Pod) -> None:
        if not gang.waiting:
            return
        gang.failed.add(pod.uid)
        spec = self._gangs.spec(gang)
        if spec is None or len(gang.members.keys() - gang.failed) < spec.min_member:
            reason = f"cannot be placed whole: {pod.name} found no node"
            self._give_up(gang, reason, in_vain=gang.preempted)

    def _give_up(self, gang: Gang, reason: str, *, in_vain: bool = False) -> None:
        now = self.handle.clock.now()
        self._end_round(gang, reason)
        longest = _LONGEST_REST_AFTER_EVICTING if in_vain else _LONGEST_REST
        self._gangs.rest(gang, reason, now + longest, in_vain=in_vain)
        if seconds := self.args.pod_group_backoff_seconds:
            gang.not_before = now + seconds
            self.handle.spawn(self._retry_after(seconds, gang))

    def _end_round(self, gang: Gang, reason: str) -> None:
        for waiting in self.handle.waiting_pods() if gang.waiting else ():
            if waiting.pod.uid in gang.waiting:
                waiting.reject(self.name, f"PodGroup {gang.key} {reason}")
        gang.waiting.clear()
        gang.preempted = False

    async def _retry_after(self, seconds: float, gang: Gang) -> None:
        """What woke the gang during its backoff must not be lost."""
        await asyncio.sleep(seconds)
        gang.not_before = 0
        if self._gangs.resting(gang, self.handle.clock.now()) is None:
            self.handle.activate(*self._gangs.unplaced(gang))

    def _group_changed(self, old: PodGroup | None, new: PodGroup | None) -> None:
        group = new or old
        assert group is not None
        gang = self._gangs.named(group.name, group.namespace)
        if new is None:
            self._end_round(gang, "does not exist")
        elif gang.waiting and self._has_quorum(gang):
            self._let_through(gang)

    def _is_awake(self, pod: Pod, old: Object | None, new: Object | None) -> bool:
        gang = self._gangs.of(pod)
        return gang is None or self._gangs.resting(gang, self.handle.clock.now()) is None

    def _is_own_group(self, pod: Pod, old: PodGroup | None, new: PodGroup) -> bool:
        is_own = (new.namespace, new.name) == self.sharing_key(pod)
        return is_own and (old is None or old.spec != new.spec)

    def _pod_may_help(self, pod: Pod, old: Pod | None, new: Pod | None) -> bool:
        other = new or old
        assert other is not None
        is_kin = other.uid == pod.uid or self.sharing_key(other) == self.sharing_key(pod)
        # A pending pod that leaves may have had room kept for it.
        affects = is_kin or new is None or bool(other.spec.node_name)
        return affects and self._is_awake(pod, old, new)
