"""The one way from a pod to a node. The scheduling cycle, `explain` and all trials take it."""

import asyncio
import math
from contextlib import suppress
from itertools import chain, zip_longest
from time import perf_counter

import numpy as np
from msgspec import Struct

from kubesched.cluster import BoolArray, IntArray, Nodes
from kubesched.framework import log
from kubesched.framework.cause import Cause
from kubesched.framework.cyclestate import Attempt, CycleState
from kubesched.framework.extenders import EXTENDER
from kubesched.framework.filtering import (
    Diagnosis,
    PreFilterResult,
    no_nodes_message,
    not_satisfied,
)
from kubesched.framework.hints import UselessRoom
from kubesched.framework.hooks import Hook
from kubesched.framework.runtime import Framework
from kubesched.framework.scoring import Scores
from kubesched.framework.status import SUCCESS, Code, PluginError, PostFilterResult, Status
from kubesched.objects import Pod
from kubesched.objects.node import BETA_REGION_LABEL, BETA_ZONE_LABEL, REGION_LABEL, ZONE_LABEL
from kubesched.queue import NOBODY, Rejected

NO_NODES = Status.unresolvable("no nodes available to schedule pods")
NO_FIT = Status.unschedulable()
_MIN_NODES = 100
_OUTSIDE_DOMAIN = Status.unresolvable("node(s) were outside the gang's topology domain").because(
    Cause("outside the topology domain of its gang", kind="gang-topology")
)


class Search(Struct):
    feasible: Nodes
    diagnosis: Diagnosis
    """Over all nodes. When some are feasible, the others may not all have been tried."""
    pre_filter: PreFilterResult
    examined: int = 0
    """How many nodes a sample went through; 0 if none was taken."""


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
    concluded: Rejected | None = None
    """`rejected`, where that is known already: from the pod's unit, or from its twin."""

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
        if self.concluded or self.search is None or self.search.feasible:
            return self.concluded or NOBODY
        diagnosis = self.search.diagnosis
        verdicts = diagnosis.first_verdicts
        plugins = frozenset(diagnosis.rejectors.union(self.search.pre_filter.node_names))
        pending = frozenset(each.plugin for each in verdicts if each.status.code is Code.PENDING)
        below = -math.inf if self.state._attempt.lower_pods_matter else self.pod.priority
        return Rejected(
            plugins,
            plugins | self.state._attempt.rejectors,
            pending,
            frozenset(reason for each in verdicts for reason in each.status.reasons),
            must_try=bool(pending),
            useless=UselessRoom(diagnosis.nodes._pack(~diagnosis.resolvable), below),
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
    sample_from: int | None = None,
    pick: bool = True,
    preview: bool = True,
) -> Decision:
    """Runs PreFilter to the pick, or else previews PostFilter. It changes and counts nothing.

    With no `sample_from`, every node is tried. Without `pick`, nothing is scored, and the node is
    the first that fits. A plugin may still have effects of its own, so whoever does not commit
    the decision calls this in a transaction.
    """
    decision = Decision(framework, pod, CycleState(attempt))
    if not framework.services.cluster.nodes:
        decision.status = NO_NODES
        return decision
    try:
        search = decision.search = await _find_feasible(decision, sample_from)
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


async def run_post_filter(decision: Decision, only: list[Hook] | None = None) -> None:
    """For a pod that fits nowhere. It may evict pods, unless a transaction is open."""
    assert decision.search is not None
    state, diagnosis = decision.state, decision.search.diagnosis
    decision._conclude(await decision.framework.post_filter(state, decision.pod, diagnosis, only))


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


def _sample_size(framework: Framework, node_count: int) -> int:
    """After how many feasible nodes a search stops, where a profile asks for that or needs it."""
    percentage = framework.profile.percentage_of_nodes_to_score
    if not percentage:
        # On columns, all nodes cost next to nothing more than some.
        if not framework.works_per_node:
            return node_count
        percentage = max(5, 50 - node_count // 125)
    return min(node_count, max(_MIN_NODES, node_count * percentage // 100))


def _in_turns(nodes: Nodes) -> IntArray:
    """All rows: the first of each zone, then the second of each, and so on."""
    zones: dict[tuple[str, str], list[int]] = {}
    for row, node in enumerate(nodes):
        labels = node.labels
        region = labels.get(BETA_REGION_LABEL, labels.get(REGION_LABEL, ""))
        zone = labels.get(BETA_ZONE_LABEL, labels.get(ZONE_LABEL, ""))
        zones.setdefault((region, zone), []).append(row)
    in_turns = chain.from_iterable(zip_longest(*zones.values()))
    return np.array([row for row in in_turns if row is not None], np.int64)


async def _find_feasible(decision: Decision, start: int | None) -> Search:
    """PreFilter, Filter and the extenders' filters. Raises `PluginError`."""
    framework, state, pod = decision.framework, decision.state, decision.pod
    cluster = framework.services.cluster
    nodes = cluster.nodes
    started = perf_counter()
    try:
        pre_filter = await framework.filtering.pre_filter(state, pod, nodes)
    except PluginError:
        framework.observe(state, "PreFilter", started, Code.ERROR)
        raise
    first, domain = None, state._attempt.domain
    if domain is None and framework.units is not None and (unit := framework.units.of(pod)):
        domain = unit.domain
    inside = domain.mask(nodes) if domain is not None and domain.label else None
    if pre_filter.rejections:
        framework.observe(state, "PreFilter", started, pre_filter.rejections[-1].code)
        return refused_outright(nodes, pre_filter, inside)
    framework.observe(state, "PreFilter", started)

    nominated = cluster.node(name) if (name := cluster.nominated_node(pod)) else None
    if nominated is not None and (domain is None or domain.mask(nominated.alone)[0]):
        # An error on this node will be met again, among all nodes, if it matters.
        with suppress(PluginError):
            first = await _search(decision, nominated.alone, pre_filter, None)
        if first is not None and first.feasible:
            return first
    if inside is None and not pre_filter.node_names:
        return await _search(decision, nodes, pre_filter, start)
    allowed = nodes.named(pre_filter.allowed) if pre_filter.node_names else nodes.matching(None)
    tried = nodes.select(allowed if inside is None else allowed & inside)
    search = await _search(decision, tried, pre_filter, start)
    if inside is not None and framework.units is not None:
        search.diagnosis.reject(framework.units.plugin, [(_OUTSIDE_DOMAIN, ~inside)])
    if named := set(pre_filter.node_names):
        if first is not None:
            # The nominated node keeps its own verdict, even if PreFilter left it out.
            # Upstream then also lists that verdict's plugin among those that left nodes out.
            search.diagnosis.absorb(first.diagnosis, nodes.rows)
            named |= first.diagnosis.rejectors - {EXTENDER}
        search.diagnosis.reject(min(pre_filter.node_names), [(not_satisfied(named), ~allowed)])
    return search


def refused_outright(nodes: Nodes, why: PreFilterResult, domain: BoolArray | None = None) -> Search:
    status, diagnosis = why.rejections[-1], Diagnosis(nodes)
    if domain is not None:
        # Or preemption might make room where the pod cannot go.
        diagnosis.reject(status.plugin, [(_OUTSIDE_DOMAIN, ~domain)])
    diagnosis.reject(status.plugin, [(status, nodes.rows if domain is None else domain)])
    return Search(nodes.select(diagnosis.feasible), diagnosis, why)


async def _search(
    decision: Decision, nodes: Nodes, pre_filter: PreFilterResult, start: int | None
) -> Search:
    framework, state, pod = decision.framework, decision.state, decision.pod
    started, examined = perf_counter(), 0
    try:
        if start is not None and (wanted := _sample_size(framework, len(nodes))) < len(nodes):
            part, examined = await _sample(framework, state, pod, nodes, start, wanted)
        else:
            part = await framework.filtering.filter(state, pod, nodes)
    except PluginError:
        framework.observe(state, "Filter", started, Code.ERROR)
        raise
    framework.observe(state, "Filter", started)
    for extender in () if state._attempt.known_only else framework.services.extenders:
        await extender.filter(pod, part)
    tried = part.nodes
    feasible = tried if part.unanimous else tried.select(part.feasible)
    if tried.is_all:
        return Search(feasible, part, pre_filter, examined)
    diagnosis = Diagnosis(nodes.all)
    diagnosis.absorb(part, tried.rows)
    return Search(feasible, diagnosis, pre_filter, examined)


async def _sample(
    framework: Framework, state: CycleState, pod: Pod, nodes: Nodes, start: int, wanted: int
) -> tuple[Diagnosis, int]:
    """Tries nodes in turn until enough are feasible; gives those tried, and their number."""
    order = nodes.positions_of(nodes.all._derive_for_all(_in_turns, _in_turns))
    order = np.roll(order if nodes.is_all else order[order >= 0], -start)
    parts: list[tuple[Diagnosis, int]] = []
    found = tried = 0
    while found < wanted and tried < len(order):
        # As many as the yield so far suggests, so that few batches and few extra nodes are needed.
        size = max(16, (wanted - found) * (tried + 1) // (found + 1))
        part = await framework.filtering.filter(state, pod, nodes.select(order[tried:][:size]))
        enough = np.flatnonzero(part.feasible)[wanted - found - 1 :][:1]
        used = int(enough[0]) + 1 if len(enough) else len(part.nodes)
        parts.append((part, tried))
        found += int(np.count_nonzero(part.feasible[:used]))
        tried += used
    covered = Diagnosis(nodes.select(order[: parts[-1][1] + len(parts[-1][0].nodes)]))
    for part, offset in parts:
        covered.absorb(part, offset + np.arange(len(part.nodes)))
    covered.leave_out(np.arange(tried, len(covered.nodes)))
    return covered, tried
