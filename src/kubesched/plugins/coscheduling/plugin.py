"""Holds a gang's members at Permit until enough of them have a node."""

import asyncio
from collections.abc import Iterator

from kubesched import (
    Action,
    Cause,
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
from kubesched.plugins.coscheduling.gangs import CLAIM_KINDS, LABEL, Gang, Gangs, PodGroup
from kubesched.plugins.coscheduling.room import lacking, most_that_fit

# How long a failure holds a gang back: less than the five minutes after which the queue
# tries a pod anyway.
_FAILURE_SECONDS = 240
# Each retry of such a gang may evict more pods.
_FAILURE_SECONDS_AFTER_EVICTING = 3600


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
            Hint(Node, Action.ALL, self._may_retry),
            *(Hint(kind, Action.ALL, self._may_retry) for kind in CLAIM_KINDS),
        ]

    def sharing_key(self, pod: Pod) -> object:
        name = pod.labels.get(LABEL)
        return name and (pod.namespace, name)

    def queue_sort(self, pod: Pod, queued_at: float) -> tuple[int, float, str]:
        """Members sort together, so that two gangs do not each take part of the same room."""
        if (gang := self._gangs.of(pod)) is None:
            return -pod.priority, queued_at, ""
        if gang.queued_at is None:
            self._gangs.update(gang, queued_at=queued_at)
        assert gang.queued_at is not None
        return -pod.priority, gang.queued_at, gang.key

    def pre_filter(self, state: CycleState, pod: Pod, nodes: Nodes) -> Status | None:
        if (gang := self._gangs.of(pod)) is None:
            return Status.skip()
        if self.handle.cluster.nominated_node(pod):
            self._gangs.update(gang, preempted=True)
        if not (obstacle := self._obstacle(gang, nodes)):
            return None
        cause = Cause("PodGroup {gang} {obstacle}", kind="gang", gang=gang.key, obstacle=obstacle)
        return Status.unresolvable(cause.summary).because(cause)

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
            self._member_failed(gang, pod)

    def permit(self, state: CycleState, pod: Pod, node_name: str) -> Status | None:
        if (gang := self._gangs.of(pod)) is None:
            return None
        if (spec := self._gangs.spec(gang)) is None:
            return Status.unschedulable(f"PodGroup {gang.key} does not exist")
        if self._has_quorum(gang):
            self._allow_waiting(gang)
            return None
        if not gang.waiting:
            self._gangs.update(gang, failed=set())
            self.handle.activate(*self._gangs.unplaced(gang))
        self._gangs.discard(gang.failed, pod.uid)
        self._gangs.add(gang.waiting, pod.uid)
        self._gangs.add(self._gangs.holding, pod.uid)
        own_limit = max(0, spec.schedule_timeout_seconds)
        return Status.wait(own_limit or self.args.permit_waiting_time_seconds)

    def unreserve(self, state: CycleState, pod: Pod, node_name: str) -> None:
        if (gang := self._gangs.of(pod)) is None:
            return
        if pod.uid in gang.waiting and pod.uid in gang.members:
            self._fail_round(gang, "did not get its members placed in time")
        elif pod.uid in gang.waiting or pod.uid not in self._gangs.holding:
            self._member_failed(gang, pod)
            self._gangs.discard(gang.waiting, pod.uid)

    def _obstacle(self, gang: Gang, nodes: Nodes) -> str:
        if (spec := self._gangs.spec(gang)) is None:
            return "does not exist"
        if len(gang.members) < spec.min_member:
            return f"has fewer pods than its minMember of {spec.min_member}"
        if gang.waiting:
            return ""
        permitted = self._gangs.permitted(gang)
        if (missing := spec.min_member - len(permitted)) <= 0:
            return ""
        now = self.handle.clock.now()
        if (failure := self._gangs.failure(gang, now)) is not None:
            return failure.reason
        if now < gang.not_before:
            return "is backing off after a failure"
        try:
            short = lacking(spec.min_resources, permitted, nodes)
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
        missing = spec.min_member - len(self._gangs.permitted(gang))
        return len(gang.waiting) >= missing and len(self._waiting(gang)) >= missing

    def _allow_waiting(self, gang: Gang) -> None:
        for waiting in self._waiting(gang):
            self._gangs.discard(self._gangs.holding, waiting.pod.uid)
            self._gangs.discard(gang.waiting, waiting.pod.uid)
            waiting.allow(self.name)
        self._end_round(gang, "went on without this pod")

    def _member_failed(self, gang: Gang, pod: Pod) -> None:
        if not gang.waiting:
            return
        self._gangs.add(gang.failed, pod.uid)
        spec = self._gangs.spec(gang)
        if spec is None or len(gang.members.keys() - gang.failed) < spec.min_member:
            reason = f"cannot be placed whole: {pod.name} found no node"
            self._fail_round(gang, reason, preempted=gang.preempted)

    def _fail_round(self, gang: Gang, reason: str, *, preempted: bool = False) -> None:
        now = self.handle.clock.now()
        self._end_round(gang, reason)
        duration = _FAILURE_SECONDS_AFTER_EVICTING if preempted else _FAILURE_SECONDS
        self._gangs.record_failure(gang, reason, now + duration, preempted=preempted)
        if seconds := self.args.pod_group_backoff_seconds:
            self._gangs.update(gang, not_before=now + seconds)
            self.handle.spawn(self._retry_after(seconds, gang))

    def _end_round(self, gang: Gang, reason: str) -> None:
        for waiting in self.handle.waiting_pods() if gang.waiting else ():
            if waiting.pod.uid in gang.waiting:
                waiting.reject(self.name, f"PodGroup {gang.key} {reason}")
        self._gangs.update(gang, waiting=set(), preempted=False)

    async def _retry_after(self, seconds: float, gang: Gang) -> None:
        await asyncio.sleep(seconds)
        self.handle.defer(lambda: self._end_backoff(gang))

    def _end_backoff(self, gang: Gang) -> None:
        """An event that woke the gang during its backoff must not be lost."""
        self._gangs.update(gang, not_before=0)
        if self._gangs.failure(gang, self.handle.clock.now()) is None:
            self.handle.activate(*self._gangs.unplaced(gang))

    def _group_changed(self, old: PodGroup | None, new: PodGroup | None) -> None:
        group = new or old
        assert group is not None
        gang = self._gangs.named(group.namespace, group.name)
        if new is None:
            self._end_round(gang, "does not exist")
        elif gang.waiting and self._has_quorum(gang):
            self._allow_waiting(gang)

    def _may_retry(self, pod: Pod, old: Object | None, new: Object | None) -> bool:
        gang = self._gangs.of(pod)
        return gang is None or self._gangs.failure(gang, self.handle.clock.now()) is None

    def _is_own_group(self, pod: Pod, old: PodGroup | None, new: PodGroup) -> bool:
        is_own = (new.namespace, new.name) == self.sharing_key(pod)
        return is_own and (old is None or old.spec != new.spec)

    def _pod_may_help(self, pod: Pod, old: Pod | None, new: Pod | None) -> bool:
        other = new or old
        assert other is not None
        same_gang = other.uid == pod.uid or self.sharing_key(other) == self.sharing_key(pod)
        # A pending pod that leaves may have had room kept for it.
        affects = same_gang or new is None or bool(other.spec.node_name)
        return affects and self._may_retry(pod, old, new)
