"""The one way from a pod to a node. The scheduling cycle, `explain` and all trials take it."""

import asyncio
from time import perf_counter

from msgspec import Struct

from kubesched.cluster import Nodes
from kubesched.framework import log
from kubesched.framework.cyclestate import Attempt, CycleState
from kubesched.framework.diagnosis import no_nodes_message
from kubesched.framework.hooks import Hook
from kubesched.framework.runtime import Framework
from kubesched.framework.scoring import Scores
from kubesched.framework.status import SUCCESS, Code, PluginError, PostFilterResult, Status
from kubesched.objects import Pod
from kubesched.queue import NOBODY, Rejected
from kubesched.scheduler.search import Sampler, Search, find_feasible

NO_NODES = Status.unresolvable("no nodes available to schedule pods")
NO_FIT = Status.unschedulable()


class Decision(Struct):
    """What would become of a pod. Its arrays and views are good until the cluster changes."""

    framework: Framework
    pod: Pod
    state: CycleState
    status: Status = SUCCESS
    """Success, or the failure. That has the condition's whole message once PostFilter is known.
    The scheduling cycle replaces a success with the answer of Reserve and Permit."""
    search: Search | None = None
    """None if there are no nodes, or if a plugin failed at PreFilter or Filter."""
    node: str = ""
    scores: Scores | None = None
    """None with fewer than two feasible nodes."""
    winner: int = 0
    """The node's position among the feasible ones, and so in `scores`."""
    post_filter: PostFilterResult | None = None
    """For a pod that fits nowhere. None if that was not asked, or if only trying would tell."""
    rejected_unit: Rejected | None = None
    """For a member of a unit that cannot be bound now: who keeps all of them waiting."""

    @property
    def fits_nowhere(self) -> bool:
        """Whether there are nodes, and the filters refuse them all."""
        return self.search is not None and not self.search.feasible

    @property
    def nominated_node(self) -> str:
        return (self.post_filter and self.post_filter.nominated_node) or ""

    @property
    def victims(self) -> tuple[Pod, ...]:
        return () if self.post_filter is None else self.post_filter.victims

    @property
    def obstacles(self) -> list[str]:
        """Why the victims' node refuses the pod while they are there."""
        if self.search is None or not self.victims:
            return []
        diagnosis = self.search.diagnosis
        is_theirs = diagnosis.nodes.named([self.victims[0].spec.node_name])
        there = (each for each in diagnosis.first_verdicts if is_theirs[each.positions].any())
        return [reason for each in there for reason in each.status.reasons]

    @property
    def rejected(self) -> Rejected:
        """Who keeps a pod that fits nowhere waiting."""
        if self.rejected_unit or self.search is None or self.search.feasible:
            return self.rejected_unit or NOBODY
        diagnosis = self.search.diagnosis
        verdicts = diagnosis.first_verdicts
        plugins = frozenset(diagnosis.rejectors.union(self.search.pre_filter.node_names))
        pending = frozenset(each.plugin for each in verdicts if each.status.code is Code.PENDING)
        return Rejected(
            plugins,
            plugins | self.state._attempt.rejectors,
            pending,
            frozenset(reason for each in verdicts for reason in each.status.reasons),
            must_try=bool(pending),
            unresolvable=diagnosis.nodes._pack(~diagnosis.resolvable),
        )

    async def preview(self, only: list[Hook] | None = None) -> PostFilterResult | None:
        assert self.search is not None
        diagnosis = self.search.diagnosis
        return await self.framework.preview_post_filter(self.state, self.pod, diagnosis, only)

    def _conclude(self, post_filter: PostFilterResult) -> None:
        assert self.search is not None
        count, rejections = len(self.search.diagnosis.nodes), self.search.pre_filter.rejections
        if rejections and (reason := rejections[-1].message):
            text = f"{no_nodes_message(count, {})} {reason}."
        else:
            text = no_nodes_message(count, self.search.diagnosis.reason_counts())
        more = post_filter.status.message
        self.status = Status.unschedulable(f"{text} {more}" if more else text)
        self.post_filter = post_filter


async def decide(
    framework: Framework,
    pod: Pod,
    attempt: Attempt | None = None,
    *,
    sampler: Sampler | None = None,
    pick: bool = True,
    preview: bool = True,
) -> Decision:
    """Runs PreFilter to the pick, or else previews PostFilter. It changes and counts nothing.

    With no `sampler`, every node is tried. Without `pick`, nothing is scored, and the node is the
    first that fits. A plugin may still have effects of its own, so whoever does not commit the
    decision calls this in a transaction.
    """
    decision = Decision(framework, pod, state := CycleState(attempt))
    if not framework.services.cluster.nodes:
        decision.status = NO_NODES
        return decision
    try:
        search = decision.search = await find_feasible(framework, state, pod, sampler)
        if not (feasible := search.feasible):
            decision.status = NO_FIT
            if preview and (outcome := await decision.preview()):
                decision._conclude(outcome)
            return decision
        if pick and len(feasible) > 1:
            decision.scores = await score(decision, feasible)
            decision.winner = pick_best(decision, decision.scores)
        decision.node = feasible[decision.winner].name
    except Exception as error:
        decision.status = as_status(error)
    return decision


async def score(decision: Decision, nodes: Nodes) -> Scores:
    """Raises `PluginError`. `explain` shows the scores of nodes that deciding had no need of."""
    framework, state, pod = decision.framework, decision.state, decision.pod
    point, started = "PreScore", perf_counter()
    try:
        skipped = await framework.scoring.pre_score(state, pod, nodes)
        framework.observe(state, point, started)
        point, started = "Score", perf_counter()
        scores = await framework.scoring.score(state, pod, nodes, skipped)
    except PluginError:
        framework.observe(state, point, started, Code.ERROR)
        raise
    framework.observe(state, point, started)
    if extenders := [each for each in framework.services.extenders if each.is_interested(pod)]:
        answers = await asyncio.gather(*(each.prioritize(pod, nodes) for each in extenders))
        for extender, answer in zip(extenders, answers, strict=True):
            if answer is not None:
                scores.add(extender.name, answer)
    return scores


def pick_best(decision: Decision, scores: Scores) -> int:
    """The position of any of the nodes with the top total, with equal chance."""
    best, chance = scores.best, decision.framework.services.chance
    return int(best[chance.draw_for(decision.state, decision.pod, len(best))])


async def run_post_filter(decision: Decision) -> None:
    """For a pod that fits nowhere. It may evict pods, unless a transaction is open."""
    assert decision.search is not None
    state, diagnosis = decision.state, decision.search.diagnosis
    decision._conclude(await decision.framework.post_filter(state, decision.pod, diagnosis))


async def place(framework: Framework, pod: Pod, attempt: Attempt | None = None) -> Decision:
    """In the open transaction: decide, assume the pod on its node, and run Reserve.

    If Reserve fails, nothing is left of the try. Undoing the transaction runs Unreserve.
    """
    cluster = framework.services.cluster
    assert cluster.transactions.current is not None, "open a transaction first"
    async with cluster.transaction() as trial:
        decision = await decide(framework, pod, attempt, preview=False)
        if node_name := decision.node:
            assumed, state = cluster.assume(pod, node_name), decision.state
            cluster.transactions.on_undo(lambda: framework.unreserve(state, assumed, node_name))
            decision.status = await framework.reserve(state, assumed, node_name)
        if decision.status.code is Code.SUCCESS:
            trial.keep()
        else:
            decision.node = ""
    return decision


def as_status(error: Exception) -> Status:
    """Whatever went wrong with one pod, such as a plugin's answer that no check foresaw, ends
    that pod's attempt and no more."""
    if isinstance(error, PluginError):
        return error.status
    log.error("Unexpected failure in an attempt", exception=error)
    return Status.error(f"unexpected {type(error).__name__}: {error}")
