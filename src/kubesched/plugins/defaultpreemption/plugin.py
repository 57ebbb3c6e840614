"""Decides whether a pod may preempt, and where."""

from collections.abc import Iterator

import numpy as np

from kubesched import (
    Action,
    CycleState,
    Diagnosis,
    Hint,
    Node,
    Nodes,
    PlacedPods,
    Plugin,
    PluginArgs,
    PluginError,
    Pod,
    PostFilterResult,
    Status,
    no_nodes_message,
)
from kubesched.plugins.defaultpreemption.budgets import Budgets
from kubesched.plugins.defaultpreemption.dryrun import Victims, VictimSearch, least_harmful
from kubesched.plugins.defaultpreemption.evictions import Evictions

_EVICTING = Status.unresolvable("waiting for the preemption for this pod to be finished")


class DefaultPreemption(Plugin):
    class Args(PluginArgs, frozen=True):
        min_candidate_nodes_percentage: int = 10
        min_candidate_nodes_absolute: int = 100

        def faults(self) -> Iterator[str]:
            if not 0 <= self.min_candidate_nodes_percentage <= 100:
                yield "minCandidateNodesPercentage: must be from 0 to 100"
            if self.min_candidate_nodes_absolute < 0:
                yield "minCandidateNodesAbsolute: must not be negative"
            if self.min_candidate_nodes_percentage == self.min_candidate_nodes_absolute == 0:
                yield "minCandidateNodesAbsolute: must not be 0 if minCandidateNodesPercentage is"

    args: Args

    def setup(self) -> None:
        handle = self.handle
        self._budgets = handle.cluster.shared(Budgets)
        self._evictions = handle.cluster.shared(Evictions)
        self._evictions.attach(handle)
        self._attempts = handle.metrics.counter(
            "preemption_attempts_total", "Times that preemption was tried."
        )[()]
        self._victim_counts = handle.metrics.histogram(
            "preemption_victims", "Pods that one preemption evicted.", buckets=(1, 2, 7)
        )[()]

    def events_to_register(self) -> list[Hint]:
        return [Hint(Node, Action.DELETE | Action.UPDATE, self._is_nominated_node)]

    def sharing_key(self, pod: Pod) -> object:
        return pod.spec.preemption_policy

    def pre_enqueue(self, pod: Pod) -> Status | None:
        return _EVICTING if self._evictions.gates(pod) else None

    async def post_filter(
        self, state: CycleState, pod: Pod, diagnosis: Diagnosis
    ) -> PostFilterResult:
        self._attempts.inc()
        result = await self.preview_post_filter(state, pod, diagnosis)
        if result.nominated_node:
            self._victim_counts.observe(len(result.victims))
            self._evictions.start(self.handle, pod, result.nominated_node, result.victims)
        return result

    async def preview_post_filter(
        self, state: CycleState, pod: Pod, diagnosis: Diagnosis
    ) -> PostFilterResult:
        if pod.spec.preemption_policy == "Never":
            return _no("not eligible due to preemptionPolicy=Never.")
        resolvable = diagnosis.resolvable
        nominated = self.handle.cluster.nominated_node(pod)
        if self._evictions.making_room(pod, nominated):
            is_nominated = diagnosis.nodes.named([nominated])
            if resolvable[is_nominated].all():
                return _no("not eligible due to a terminating pod on the nominated node.")
        try:
            return await self._choose(state, pod, diagnosis.nodes.select(resolvable))
        except PluginError as error:
            return PostFilterResult(Status.error(f"preemption: {error}"))

    async def _choose(self, state: CycleState, pod: Pod, nodes: Nodes) -> PostFilterResult:
        count, total = len(nodes), len(nodes.all)
        reasons = {"Preemption is not helpful for scheduling": total - count}
        if count:
            # From a random start, so that the same few nodes do not bear every preemption.
            nodes = nodes.select(np.roll(np.arange(count), self.handle.random.randrange(count)))
            share = count * self.args.min_candidate_nodes_percentage // 100
            wanted = max(1, min(count, max(share, self.args.min_candidate_nodes_absolute)))
            dry_run = VictimSearch(self.handle, self._budgets, state, pod, nodes)
            if (victims := await dry_run.find(wanted)) is not None:
                if self.handle.extenders and not state.is_recheck:
                    victims = await self._ask_extenders(pod, nodes, victims)
                if not len(victims.violating):
                    return _no("no candidate node for preemption")
                chosen = tuple(map(nodes.pod, least_harmful(victims).pods.ids.tolist()))
                return PostFilterResult(nominated_node=chosen[0].spec.node_name, victims=chosen)
            if dry_run.errors:
                listed = ", ".join(dry_run.errors)
                raise PluginError(self.name, listed if len(dry_run.errors) == 1 else f"[{listed}]")
            reasons |= dry_run.reasons
        return _no(no_nodes_message(total, reasons))._replace(nominated_node="")

    async def _ask_extenders(self, pod: Pod, nodes: Nodes, victims: Victims) -> Victims:
        candidates: dict[str, tuple[list[Pod], int]] = {}
        for id, violating in zip(victims.pods.ids.tolist(), victims.violating, strict=True):
            victim = nodes.pod(id)
            pods, violations = candidates.get(victim.spec.node_name, ([], 0))
            candidates[victim.spec.node_name] = [*pods, victim], violations + int(violating)
        for extender in self.handle.extenders:
            if candidates and extender.is_interested(pod):
                candidates = await extender.process_preemption(pod, candidates)
        return _as_columns(candidates, nodes)

    def _is_nominated_node(self, pod: Pod, old: Node, new: Node | None) -> bool:
        """If that node is of no use any more, the pod may preempt elsewhere."""
        return self.handle.cluster.nominated_node(pod) == old.name


def _no(reason: str) -> PostFilterResult:
    return PostFilterResult(Status.unschedulable(f"preemption: {reason}"))


def _as_columns(candidates: dict[str, tuple[list[Pod], int]], nodes: Nodes) -> Victims:
    """An extender may name other victims than it was offered, and gives its own violations."""
    named = nodes.all.select(nodes.all.named(candidates))
    placed = named.pods_below(2**31)
    index_of = {nodes.pod(id).uid: index for index, id in enumerate(placed.ids.tolist())}
    indexes = [index_of[pod.uid] for pods, _ in candidates.values() for pod in pods]
    violating = [rank < count for pods, count in candidates.values() for rank in range(len(pods))]
    pods = PlacedPods._make(column[np.array(indexes, np.int64)] for column in placed)
    return Victims(pods, np.array(violating, np.bool_))
