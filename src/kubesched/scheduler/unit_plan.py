"""Finds out, in a transaction that is undone, whether enough of a unit fits, and where."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import chain, islice, takewhile

import numpy as np

from kubesched.cluster import IntArray, Nodes, PlacedPods
from kubesched.framework.cause import Cause
from kubesched.framework.cyclestate import Attempt, CycleState
from kubesched.framework.filtering import PreFilterResult
from kubesched.framework.hooks import Hook
from kubesched.framework.preemption.evictions import Evictions
from kubesched.framework.preemption.preemptor import Preemptor
from kubesched.framework.runtime import Framework
from kubesched.framework.status import Code, PluginError, PostFilterResult, Status
from kubesched.framework.units import ANYWHERE, Domain, Unit
from kubesched.objects import Pod, format_amount
from kubesched.objects.quantity import is_extended_resource
from kubesched.queue import Rejected
from kubesched.scheduler.decide import NO_FIT, Decision, Search, decide, place, refused_outright

_NO_HELP = NO_FIT.because(Cause("no evictions would let enough of its gang start", kind="gang"))


@dataclass
class Placement:
    """What came of trying the members in one domain."""

    domain: Domain = ANYWHERE
    nodes: dict[Pod, str] = field(default_factory=dict)
    """The members that fit, in the order in which they were placed."""
    victims: dict[Pod, tuple[Pod, ...]] = field(default_factory=dict)
    obstacle: str = ""
    """What kept out the first member that did not fit."""


class UnitPlanner:
    """Await `plan` once. Members are placed largest first, with no backtracking."""

    def __init__(
        self, framework: Framework, unit: Unit, pods: Iterable[Pod], attempt: Attempt
    ) -> None:
        self._framework, self._cluster = framework, framework.services.cluster
        assert framework.units is not None
        self._units, self._attempt = framework.units, attempt
        self._sharing_key = cache(lambda pod: framework.requeueing.sharing_key(pod, ()))
        self._needed = max(1, unit.missing)
        self.unit = unit
        self.pods = sorted(pods, key=_largest_first)
        self.nominations = {pod: self._cluster.nominated_node(pod) for pod in self.pods}
        self._evictions = evictions = self._cluster.shared(Evictions)
        self.is_evicting = unit.missing > 0 and any(map(evictions.gates, unit.waiting.values()))
        """Whether some members are gated while pods are evicted for them. A plan for the others
        alone would evict again."""
        self.placement = Placement()
        """The best that was found."""
        self.waits = False
        """Whether the placement needs pods to leave first."""
        self.need_post_filter: dict[Pod, None] = {}
        """Members for which a PostFilter plugin that evicts nobody may have work to do."""
        self._status: Status | None = None
        self._error: Status | None = None
        self._wakers: set[str] = set()
        self._reasons: set[str] = set()
        self._must_try = False
        self._state = CycleState()
        """That of a member that did not fit."""

    @property
    def fits(self) -> bool:
        return len(self.placement.nodes) >= self._needed

    @property
    def binds(self) -> bool:
        return self.fits and not self.waits

    async def plan(self, *, preempt: bool) -> None:
        cluster = self._cluster
        async with cluster.transaction():
            # A stale nomination would keep room from the other members.
            for pod in self.pods:
                cluster.nominate(pod, "")
            try:
                if len(self.pods) >= self._needed and not self.is_evicting:
                    self.placement = await self._in_best_domain(cluster.nodes, preempt=False)
                    if preempt and not self.fits and self._status is None:
                        await self._plan_preemption()
            except PluginError as error:
                self._error = error.status

    def attempt_in(self, domain: Domain, attempt: Attempt | None = None) -> Attempt:
        """One with which a member's decision comes out as it did in the trial."""
        attempt = attempt or Attempt(known_only=self._attempt.known_only)
        attempt.redraws, attempt.domain = self._attempt.redraws, domain
        attempt.outside_reserve = self._attempt.outside_reserve
        return attempt

    def failure(self, pod: Pod, victims: tuple[Pod, ...]) -> Decision:
        """For a member of a unit that cannot be bound now."""
        decision = Decision(self._framework, pod, CycleState())
        if self._error is not None and not self.fits:
            decision.status = self._error
            return decision
        decision.search, decision.concluded = self._search, self._rejected
        node_name = self.placement.nodes.get(pod, "") if self.fits else ""
        status = Status() if node_name else _NO_HELP if self._framework.preemptors else NO_FIT
        decision._conclude(PostFilterResult(status, node_name, victims))
        return decision

    @cached_property
    def _rejected(self) -> Rejected:
        plugins, makes_room = frozenset([self._units.plugin]), self.waits or self.is_evicting
        pause = 0 if makes_room else self.unit.backoff
        return Rejected(
            plugins,
            plugins.union(self._wakers),
            reasons=frozenset(self._reasons.union(self._status.reasons if self._status else ())),
            must_try=self._must_try or makes_room or pause > 0,
            unit=self.unit.name,
            pause=pause,
        )

    @cached_property
    def _search(self) -> Search:
        status = (self._status or self._as_status()).by(self._units.plugin)
        return refused_outright(self._cluster.nodes, PreFilterResult([status]))

    def _as_status(self) -> Status:
        unit, best = self.unit, self.placement
        fit = len(unit.placed) + len(best.nodes)
        if self.fits or self.is_evicting:
            parts = ["waits until the pods that it evicts have left"]
        elif len(self.pods) < self._needed:
            ready = len(unit.placed) + len(self.pods)
            parts = [f"has {ready} of {unit.minimum} members ready, since the others are gated"]
        else:
            parts = [f"cannot be placed whole: {fit} of {unit.minimum} members fit"]
            parts += [f"{best.domain} comes nearest"] if best.domain.label else []
            parts += [best.obstacle] if best.obstacle else []
        cause = Cause(
            "gang {gang} {obstacle}",
            kind="gang",
            gang=unit.name,
            obstacle="; ".join(parts),
            fit=fit,
            minimum=unit.minimum,
            domain=list(best.domain.values),
        )
        return Status.unresolvable(cause.summary).because(cause)

    async def _in_best_domain(self, room: Nodes, *, preempt: bool) -> Placement:
        """The first that holds all members; else the one that holds most. Preempting, the first
        that holds enough."""
        domains = self._units.domains(self.unit, self.pods, room)
        if isinstance(domains, Status):
            self._status = domains
            return Placement()
        promising = [each for each in domains if each.room >= self._needed]
        # The roomiest is tried all the same, to learn how near it comes and who stands in the way.
        promising = promising or sorted(domains, key=lambda each: -each.room)[:1]
        best = None
        for domain in promising:
            if best is None or domain.room > len(best.nodes):
                async with self._cluster.transaction():
                    found = await self._fill(domain, self.nominations, preempt=preempt)
                best = found if best is None or len(found.nodes) > len(best.nodes) else best
                if len(best.nodes) >= (self._needed if preempt else len(self.pods)):
                    break
        return best or Placement()

    async def _plan_preemption(self) -> None:
        nodes = self._cluster.nodes
        # Victims of an earlier plan that are still terminating must not be replaced by more.
        leaving = self._evictions.leaving(self.nominations.values(), self.unit.waiting)
        self._remove(leaving)
        found = await self._in_best_domain(nodes, preempt=False) if leaving else Placement()
        if len(found.nodes) < self._needed:
            evictable = np.concatenate(list(map(self._evictable, self._framework.preemptors)))
            if len(evictable):
                found = await self._in_best_domain(nodes.without(evictable), preempt=True)
        if (victims := found.victims) and len(found.nodes) >= self._needed:
            # A late victim may be a pod that an early member needs beside it, so try once more.
            self._remove(chain(*victims.values()))
            found = await self._fill(found.domain, found.nodes, preempt=False)
        if len(found.nodes) >= self._needed:
            found.victims = victims
            self.placement, self.waits = found, bool(leaving or victims)

    def _remove(self, victims: Iterable[Pod]) -> None:
        for victim in victims:
            self._cluster.apply(victim, deleted=True)

    def _evictable(self, hook: Hook) -> IntArray:
        assert isinstance(hook.plugin, Preemptor)
        nodes = self._cluster.nodes
        self._state._attempt.members_to_follow = lambda: self.pods[1 : self._needed]
        pods = hook.call(self._state, self.pods[0], nodes, function=hook.plugin.evictable)
        if not isinstance(pods, PlacedPods):
            raise hook.error(hook.status(pods))
        return pods.ids

    async def _fill(self, domain: Domain, prefer: Mapping[Pod, str], *, preempt: bool) -> Placement:
        placement = Placement(domain)
        left = sorted(self.pods, key=lambda pod: not prefer.get(pod))
        evicting = False
        while left:
            before, placement.obstacle = len(left), ""
            refused: set[Hashable] = set()
            for pod in left:
                if refused and self._sharing_key(pod) in refused:
                    continue
                decision = await self._place(pod, prefer.get(pod, ""), (), placement)
                may_evict = evicting and len(placement.nodes) < self._needed
                if decision.fits_nowhere and may_evict:
                    await self._preempt(decision, placement)
                if pod not in placement.nodes:
                    refused.add(await self._note_failure(decision, placement))
            left = [pod for pod in left if pod not in placement.nodes]
            # A member may need a later one beside it, so go round until nothing changes.
            if len(left) == before:
                if evicting or not preempt or len(placement.nodes) >= self._needed:
                    break
                evicting = True
        return placement

    async def _place(
        self, pod: Pod, prefer: str, victims: tuple[Pod, ...], placement: Placement
    ) -> Decision:
        async with self._cluster.transaction() as trial:
            self._remove(victims)
            if prefer:
                self._cluster.nominate(pod, prefer)
            decision = await place(self._framework, pod, self.attempt_in(placement.domain))
            if decision.node:
                trial.keep()
                placement.nodes[pod] = decision.node
                placement.victims |= {pod: victims} if victims else {}
                # With one more node open to it, this member might leave room for another.
                self._wakers.update(decision.search.diagnosis.plugins if decision.search else ())
        return decision

    async def _preempt(self, decision: Decision, placement: Placement) -> None:
        pod, missing = decision.pod, self._needed - len(placement.nodes)
        others = (each for each in self.pods if each is not pod and each not in placement.nodes)
        decision.state._attempt.members_to_follow = cache(lambda: list(islice(others, missing - 1)))
        outcome = await decision.preview(self._framework.preemptors)
        if outcome is not None and outcome.victims and outcome.nominated_node:
            await self._place(pod, outcome.nominated_node, outcome.victims, placement)

    async def _note_failure(self, decision: Decision, placement: Placement) -> Hashable:
        """Returns the sharing key of the members that would fail alike."""
        pod, status, rejected = decision.pod, decision.status, decision.rejected
        placement.obstacle = placement.obstacle or _obstacle(decision, placement.domain)
        if not decision.fits_nowhere:
            # An error, a rejection at Reserve, or a cluster with no nodes.
            self._error = status if status.code is Code.ERROR or not status.plugin else self._error
            self._wakers.add(status.plugin)
            self._must_try = True
            return pod.uid
        if not await decision.preview(self._framework.non_preemptors):
            self.need_post_filter[pod], self._must_try = None, True
        self._state = decision.state
        self._wakers |= rejected.wakers
        self._reasons |= rejected.reasons
        return self._framework.requeueing.sharing_key(pod, rejected.wakers)


async def plan_unit(
    framework: Framework,
    pod: Pod,
    attempt: Attempt,
    *,
    preempt: bool = True,
    is_queued: Callable[[Pod], object] = bool,
) -> UnitPlanner | None:
    """None for a pod that is decided on its own: it is in no unit, or is one more for a unit that
    has its minimum, and needs PostFilter."""
    try:
        unit = framework.units.of(pod) if framework.units else None
    except PluginError:
        # Deciding meets the same error, and reports it.
        return None
    if unit is None:
        return None
    others = [
        each
        for each in (unit.waiting.values() if unit.missing else ())
        if each.uid != pod.uid
        and each.spec.scheduler_name == pod.spec.scheduler_name
        and is_queued(each)
        and framework.requeueing.gate(each) is None
    ]
    planner = UnitPlanner(framework, unit, [pod, *others], attempt)
    await planner.plan(preempt=preempt and unit.missing > 0 and bool(framework.preemptors))
    return planner if planner.binds or unit.missing else None


async def decide_with_unit(
    framework: Framework,
    pod: Pod,
    attempt: Attempt | None = None,
    *,
    pick: bool = True,
    preview: bool = True,
) -> Decision:
    """As `decide`, in the open transaction. A member's unit is tried whole, and if it fits, the
    members that go before this one are left placed."""
    attempt = attempt or Attempt()
    attempt.outside_reserve = False
    if planner := await plan_unit(framework, pod, attempt, preempt=preview):
        if not planner.binds:
            return planner.failure(pod, tuple(chain(*planner.placement.victims.values())))
        if attempt.known_only:
            # The unit deserves an attempt, even if this member is one that it must do without.
            return Decision(framework, pod, CycleState())
        placement = planner.placement
        for member in takewhile(lambda each: each is not pod, placement.nodes):
            framework.services.cluster.nominate(member, placement.nodes[member])
            await place(framework, member, planner.attempt_in(placement.domain))
        attempt.domain = placement.domain if pod in placement.nodes else None
    return await decide(framework, pod, attempt, pick=pick, preview=preview)


def _largest_first(pod: Pod) -> tuple[object, ...]:
    requests = pod.requests
    devices = sum(amount for name, amount in requests.items() if is_extended_resource(name))
    size = devices, len(pod.spec.resource_claims), requests.get("cpu", 0), requests.get("memory", 0)
    return -pod.priority, *(-each for each in size), len(pod.name), pod.name


def _obstacle(decision: Decision, domain: Domain) -> str:
    """The least that a node lacks, where only room is lacking; else the commonest reason."""
    if decision.search is None or not decision.fits_nowhere:
        return f"{decision.pod.name}: {decision.status.message}"
    pod, diagnosis = decision.pod, decision.search.diagnosis
    nodes, inside = diagnosis.nodes, domain.mask(diagnosis.nodes)
    counts = [
        (int(np.count_nonzero(inside[each.positions])), each) for each in diagnosis.first_verdicts
    ]
    full = [each for _, each in counts if getattr(each.status.cause, "kind", "") == "resources"]
    if full:
        short = nodes.select(np.concatenate([each.positions for each in full]))
        if lacks := short.shortfalls(pod.needs):
            shares = sum(amounts / pod.needs[name] for name, amounts in lacks.items())
            nearest = short[int(np.argmin(shares))]
            amounts = nearest.shortfalls(pod.needs).items()
            listed = " and ".join(f"{format_amount(name, each)} {name}" for name, each in amounts)
            return f"{pod.name} is {listed} short on {nearest.name}"
    _, commonest = max(counts, key=lambda each: each[0])
    return f"{pod.name}: {commonest.status.message}"
