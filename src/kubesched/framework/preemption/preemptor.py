"""Decides whether a pod may preempt, and where."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from typing import ClassVar

import numpy as np

from kubesched.cluster import Nodes, PlacedPods
from kubesched.framework.cause import Cause
from kubesched.framework.cyclestate import Attempt, CycleState
from kubesched.framework.extenders import Candidates
from kubesched.framework.filtering import Diagnosis, no_nodes_message
from kubesched.framework.plugin import Plugin, PluginArgs
from kubesched.framework.preemption.budgets import Budgets
from kubesched.framework.preemption.evictions import Evictions
from kubesched.framework.preemption.victims import RunningUnits, Victims, VictimSearch, by_harm
from kubesched.framework.status import PluginError, PostFilterResult, Status
from kubesched.objects import Pod

_EVICTING = Status.unresolvable("waiting for the preemption for this pod to be finished")

# Each ends a sentence that starts "Preemption cannot help:".
_NEVER = Cause("the pod's preemptionPolicy is Never", kind="preemption-policy")
_UNDER_WAY = Cause(
    "it has been done already, and the victims are still terminating", kind="victims-terminating"
)
_UNRESOLVABLE = Cause("evicting pods would not remove these causes", kind="unresolvable")
_PART_OF_A_UNIT = Cause("it may evict only a part of the gang in its way", kind="victim-gang")
_VETOED = Cause("an extender refuses every node where it would", kind="extender")


class Preemptor(Plugin):
    """Evicts as kube-scheduler does: the fewest and least important victims, sparing budgets.

    Subclass it, and override `may_evict` or `evictable` to say who may be a victim.
    """

    replaces_default_preemption: ClassVar[bool] = False
    """Whether DefaultPreemption evicts nobody in its profile, since that would break its rule."""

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

    def may_evict(self, state: CycleState, pod: Pod, victim: Pod) -> bool:
        """Whether `victim` may have to make room for `pod`."""
        return victim.priority < pod.priority

    def evictable(self, state: CycleState, pod: Pod, nodes: Nodes) -> PlacedPods:
        """As `may_evict`, for all pods on these nodes in one call."""
        if type(self).may_evict is Preemptor.may_evict:
            return nodes.pods_below(pod.priority)
        placed = nodes.placed_pods()
        allowed = (self.may_evict(state, pod, nodes.pod(id)) for id in placed.ids.tolist())
        return placed.select(np.fromiter(map(bool, allowed), np.bool_, len(placed.ids)))

    def evictable_together(self, state: CycleState, pod: Pod, victims: list[Pod]) -> Iterable[Pod]:
        """Of one node's evictable pods, which come least harmful first: those that may all go."""
        return victims

    def victims_under_way(self) -> list[Pod]:
        """The pods that this scheduler has evicted, and that are still on their nodes."""
        return self._evictions.under_way()

    def pre_enqueue(self, pod: Pod) -> Status | None:
        return _EVICTING if self._evictions.gates(pod) else None

    async def post_filter(
        self, state: CycleState, pod: Pod, diagnosis: Diagnosis
    ) -> PostFilterResult:
        result = await self.preview_post_filter(state, pod, diagnosis)
        if not (node_name := result.nominated_node):
            return result
        if self.handle.features.async_preemption:
            self._evictions.start(self.handle, pod, node_name, result.victims)
        elif error := await self._evictions.run(self.handle, pod, node_name, result.victims):
            return PostFilterResult(Status.error(f"preemption: {error}"))
        return result

    async def preview_post_filter(
        self, state: CycleState, pod: Pod, diagnosis: Diagnosis
    ) -> PostFilterResult:
        if pod.spec.preemption_policy == "Never":
            return _refusal("not eligible due to preemptionPolicy=Never.", _NEVER)
        if self._has_own_rule:
            # What the rule reads may change, so this plugin's hints count for the pod too.
            state._attempt.rejectors.add(self.name)
        resolvable = diagnosis.resolvable
        nominated = self.handle.cluster.nominated_node(pod)
        if self._evictions.making_room(pod, nominated):
            is_nominated = diagnosis.nodes.named([nominated])
            if resolvable[is_nominated].all():
                reason = "not eligible due to a terminating pod on the nominated node."
                return _refusal(reason, _UNDER_WAY)
        try:
            return await self._choose(state, pod, diagnosis.nodes.select(resolvable))
        except PluginError as error:
            return PostFilterResult(Status.error(f"preemption: {error}"))

    def _set_up_base(self) -> None:
        self._budgets = self.handle.cluster.shared(Budgets)
        self._evictions = self.handle.cluster.shared(Evictions)
        self._evictions.handle = self.handle
        self.handle._services.priority_rules &= not self._has_own_rule

    @cached_property
    def _has_own_rule(self) -> bool:
        cls = type(self)
        return (cls.may_evict, cls.evictable) != (Preemptor.may_evict, Preemptor.evictable)

    async def _choose(self, state: CycleState, pod: Pod, nodes: Nodes) -> PostFilterResult:
        count, total = len(nodes), len(nodes.all)
        reasons = Counter({"Preemption is not helpful for scheduling": total - count})
        if not count:
            return _no_candidate(total, reasons, _UNRESOLVABLE)
        # From a random start, so that the same few nodes do not bear every preemption.
        offset = self.handle._services.chance.draw_for(state, pod, count)
        nodes = nodes.select(np.arange(-offset, count - offset))
        hooks = self.handle._services.units
        units = RunningUnits(hooks, self._evictions, pod) if hooks else None
        search = VictimSearch(self.handle, self._budgets, units, state, pod, nodes)
        if type(self).evictable_together is not Preemptor.evictable_together:
            search.together = partial(self.evictable_together, state, pod)
        if self._has_own_rule or units or search.together:
            given = self.evictable(state, pod, nodes)
            # A pod that is named twice would free its room twice.
            search.evictable = given.select(np.sort(np.unique(given.ids, return_index=True)[1]))
        args = self.args if isinstance(self.args, Preemptor.Args) else Preemptor.Args()
        share = count * args.min_candidate_nodes_percentage // 100
        wanted = max(1, min(count, max(share, args.min_candidate_nodes_absolute)))
        victims = await search.find(wanted)
        reasons.update(search.reasons)
        if victims is None:
            if search.errors:
                listed = ", ".join(search.errors)
                raise PluginError(self.name, listed if len(search.errors) == 1 else f"[{listed}]")
            if search.is_hopeless and self.handle._services.priority_rules:
                state._attempt.lower_pods_matter = False
            return _no_candidate(total, reasons, self._why_no_victims(pod, search.has_evictable))
        if self.handle._services.extenders and not state.is_recheck:
            victims = await self._ask_extenders(pod, nodes, victims)
        if not len(victims.violating):
            return _refusal("no candidate node for preemption", _VETOED)
        cause = _PART_OF_A_UNIT
        for ids in by_harm(victims):
            chosen = tuple(map(nodes.pod, ids.tolist()))
            if units and not (chosen := self._with_whole_units(chosen, units, state, pod)):
                reasons["Evicting would cut a gang that cannot go whole"] += 1
                continue
            if (objection := await self._pre_filter_without(chosen, state, pod)) is None:
                return self._success(chosen)
            reasons.update(objection.reasons)
            refusing = objection.plugin
            state._attempt.rejectors.add(refusing)
            cause = Cause("{plugin} would still refuse the pod", kind="pre-filter", plugin=refusing)
        return _no_candidate(total, reasons, cause)

    def _success(self, victims: tuple[Pod, ...]) -> PostFilterResult:
        node_name = victims[0].spec.node_name
        said = (
            f"preemption: found a potential placement for pod on node {node_name}, "
            f"preempting {len(victims)} victims"
        )
        reasons = (said,) if self.handle.features.preemption_reports_success else ()
        return PostFilterResult(Status(reasons=reasons), node_name, victims)

    def _with_whole_units(
        self, chosen: tuple[Pod, ...], units: RunningUnits, state: CycleState, pod: Pod
    ) -> tuple[Pod, ...]:
        """None at all, if some member of a unit that must go may not be evicted."""
        cut = {id(each): each for each in units.taken_along((0, victim) for victim in chosen)}
        along = {member.uid: member for members in cut.values() for member in members}
        if along:
            nodes = self.handle.cluster.nodes.select([p.spec.node_name for p in along.values()])
            allowed = map(nodes.pod, self.evictable(state, pod, nodes).ids.tolist())
            if not along.keys() <= {each.uid for each in allowed}:
                return ()
        return tuple(({victim.uid: victim for victim in chosen} | along).values())

    def _why_no_victims(self, pod: Pod, has_evictable: bool) -> Cause:
        own_rule = self._has_own_rule
        if has_evictable:
            which = "that {plugin} may evict" if own_rule else "below its priority of {priority}"
            text, kind = f"it would not fit even with all pods {which} gone", "victims-too-few"
        elif own_rule:
            text, kind = "{plugin} may evict no pod in its way", "no-victims"
        else:
            text, kind = "no pod in its way has a priority below its {priority}", "no-victims"
        return Cause(text, kind=kind, plugin=self.name, priority=pod.priority)

    async def _pre_filter_without(
        self, victims: tuple[Pod, ...], state: CycleState, pod: Pod
    ) -> Status | None:
        """PreFilter's objection to their node once they are gone. What-if worlds run only Filter,
        and evicting for a pod that PreFilter then refuses would go on for ever."""
        cluster = self.handle._services.cluster
        fresh = CycleState(Attempt(known_only=state.is_recheck))
        async with cluster.transaction():
            for victim in victims:
                cluster.apply(victim, deleted=True)
            outcome = await self.handle._filtering.pre_filter(fresh, pod, cluster.nodes)
        return outcome.objection(victims[0].spec.node_name)

    async def _ask_extenders(self, pod: Pod, nodes: Nodes, victims: Victims) -> Victims:
        candidates: Candidates = {}
        for id, violating in zip(victims.pods.ids.tolist(), victims.violating, strict=True):
            victim = nodes.pod(id)
            pods, violations = candidates.get(victim.spec.node_name, ([], 0))
            candidates[victim.spec.node_name] = [*pods, victim], violations + int(violating)
        for extender in self.handle._services.extenders:
            if candidates and extender.is_interested(pod):
                candidates = await extender.process_preemption(pod, candidates)
        return _as_columns(candidates, nodes)


def _refusal(reason: str, cause: Cause) -> PostFilterResult:
    return PostFilterResult(Status.unschedulable(f"preemption: {reason}").because(cause))


def _no_candidate(node_count: int, reasons: dict[str, int], cause: Cause) -> PostFilterResult:
    return _refusal(no_nodes_message(node_count, reasons), cause)._replace(nominated_node="")


def _as_columns(candidates: Candidates, nodes: Nodes) -> Victims:
    """An extender may name other victims than it was offered, and gives its own violations."""
    placed = nodes.all.select(nodes.all.named(candidates)).placed_pods()
    index_of = {nodes.pod(id).uid: index for index, id in enumerate(placed.ids.tolist())}
    indexes = [index_of[pod.uid] for pods, _ in candidates.values() for pod in pods]
    violating = [rank < count for pods, count in candidates.values() for rank in range(len(pods))]
    pods = placed.select(np.array(indexes, np.int64))
    return Victims(pods, np.array(violating, np.bool_), np.zeros_like(pods.ids))
