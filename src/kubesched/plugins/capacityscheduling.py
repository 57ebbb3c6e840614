"""Quotas with borrowing, by the rules of scheduler-plugins' ElasticQuota."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping

import numpy as np

import kubesched as ks
from kubesched import Action, Cause, CycleState, Hint, Nodes, PlacedPods, Pod, Status
from kubesched.plugins.defaultpreemption import DefaultPreemption
from kubesched.plugins.queueing import Shares

_Pods = Iterable[Pod]
# A `max` that omits one of these sets it to 0, and they count even for a pod that asks for none.
_BASIC = dict.fromkeys(("cpu", "memory", "ephemeral-storage"), 0)
_REASONS = {
    "quota-max": "would pass its quota's max of {limit:amount} {resource}",
    "quota-min": "is over its guarantee of {limit:amount} {resource}, and nobody has any to lend",
    "quota-lent": "is guaranteed {limit:amount} {resource}, but others have borrowed it",
}
_KEPT = Status.unresolvable("node(s) had their room kept for another quota's guarantee").because(
    Cause("its room is kept for another quota's guarantee", kind="quota-kept")
)
_TOO_FEW = Status.unschedulable("node(s) had too few victims for the quota")
_NOMINEES = ks.StateKey[list[Pod]]("CapacityScheduling", clone=None)


class ElasticQuotaSpec(ks.Struct, frozen=True):
    min: dict[str, ks.Quantity] = {}
    max: dict[str, ks.Quantity] | None = None


class ElasticQuota(ks.Object, frozen=True):
    KIND = ks.Kind("scheduling.x-k8s.io/v1alpha1", "ElasticQuota", "elasticquotas")

    spec: ElasticQuotaSpec = ElasticQuotaSpec()


class _QuotaAmounts:
    def __init__(self, quota: ElasticQuota) -> None:
        self.min, self.max, self.fault, spec = Counter[str](), dict[str, int](), "", quota.spec
        try:
            self.min.update({name: ks.parse_amount(name, q) for name, q in spec.min.items()})
            if spec.max is not None:
                self.max = _BASIC | {name: ks.parse_amount(name, q) for name, q in spec.max.items()}
        except ValueError as error:
            self.fault = f"ElasticQuota {quota.key} is wrong: {str(error).removesuffix('.')}"


class CapacityScheduling(DefaultPreemption):
    many_worlds = replaces_default_preemption = True
    # Configurations that were written for scheduler-plugins name it there.
    _idle_points = ("reserve",)

    def setup(self) -> None:
        self._limits: dict[str, _QuotaAmounts] = {}
        self._held = self.handle.cluster.shared(Shares).held
        self._pods = self.handle.cluster.tally(lambda pod: [pod.namespace])
        self.handle.cluster.objects(ElasticQuota).subscribe(self._quota_changed)

    def events_to_register(self) -> list[Hint]:
        # A pod that takes its quota over the guarantee changes who may be evicted.
        amounts = Action.ADD | Action.DELETE | Action.UPDATE_POD_SCALE_DOWN
        return [
            *super().events_to_register(),
            Hint(ElasticQuota, Action.ALL, lambda _, a, b: (a and a.spec) != (b and b.spec)),
            Hint(Pod, amounts, lambda pod, a, b: self._has_quota(pod) and self._has_quota(a or b)),
        ]

    def sharing_key(self, pod: Pod) -> object:
        return pod.namespace, pod.requests, super().sharing_key(pod)

    def pre_filter(self, state: CycleState, pod: Pod, nodes: Nodes) -> Status | None:
        if (limits := self._limits.get(pod.namespace)) is None:
            return Status.skip()
        if limits.fault:
            return Status.unresolvable(limits.fault)
        nominees = state[_NOMINEES] = self._nominees_ahead(pod)
        return self._refusal(pod, nominees, []) or (None if nominees else Status.skip())

    def filter(self, state: CycleState, pod: Pod, nodes: Nodes) -> Iterator[ks.Rejection]:
        nominees = state[_NOMINEES]
        if self._is_over_min(pod.namespace, [pod]):
            # A nominee's room is kept only from pods of no higher priority. A guarantee outranks.
            outranked = (each for each in nominees if each.priority < pod.priority)
            yield _KEPT.where(nodes.named([each.spec.node_name for each in outranked]))
        # After a refusal, only preemption gets here: to learn where its victims free enough.
        if self._refusal(pod, nominees, []):
            short = [bool(self._refusal(pod, nominees, node.removed_pods)) for node in nodes]
            yield _TOO_FEW.where(np.array(short, np.bool_))

    def evictable(self, state: CycleState, pod: Pod, nodes: Nodes) -> PlacedPods:
        space = pod.namespace
        if not self._has_quota(pod):
            pods, spaces = nodes.pods_below(pod.priority), list(self._limits)
        # Judged pod by pod, two gangs that pass their guarantees would evict each other in turn.
        elif self._is_over_min(space, [pod, *state.members_to_follow, *self._nominees_ahead(pod)]):
            pods, spaces = nodes.pods_below(pod.priority), [space]
        else:
            pods, spaces = nodes.placed_pods(), list(filter(self._is_over_min, self._limits))
        theirs = [nodes.placed_pods(self._pods[each]).ids for each in spaces]
        ids = np.concatenate([pods.ids[:0], *theirs])
        return pods.select(np.isin(pods.ids, ids, invert=not self._has_quota(pod)))

    def evictable_together(self, state: CycleState, pod: Pod, victims: list[Pod]) -> Iterator[Pod]:
        """Another quota loses pods only for as long as it is over its guarantee."""
        gone = set(self.victims_under_way())
        for victim in victims:
            is_lender = victim.namespace != pod.namespace and self._has_quota(victim)
            if not is_lender or victim in gone or self._is_over_min(victim.namespace, (), gone):
                gone.add(victim)
                yield victim

    def _refusal(self, pod: Pod, nominees: list[Pod], removed: list[Pod]) -> Status | None:
        """The pod must be within the rules now, and once nominees have replaced their victims."""
        space, limits = pod.namespace, self._limits[pod.namespace]
        later = [pod, *nominees], [*{*removed, *self.victims_under_way()}]
        for coming, gone in [([pod], removed), later] if nominees else [([pod], removed)]:
            used = self._used([space], coming, gone)
            for name in sorted(limits.max):
                if used[name] > limits.max[name] and (name in _BASIC or name in pod.requests):
                    return _over("quota-max", space, name, limits.max[name])
            over = self._used(self._limits, coming, gone) - self._guaranteed
            if name := min(over, default="", key=lambda n: (used[n] <= limits.min[n], n)):
                kind = "quota-min" if used[name] > limits.min[name] else "quota-lent"
                return _over(kind, space, name, limits.min[name])
        return None

    def _used(self, spaces: Collection[str], coming: _Pods, gone: _Pods) -> Counter[str]:
        held: list[Mapping[str, int]] = [self._held.get(space, {}) for space in spaces]
        held += (each.totals.held for each in coming if each.namespace in spaces)
        return _sum(held) - _sum(each.totals.held for each in gone if each.namespace in spaces)

    def _is_over_min(self, space: str, coming: _Pods = (), gone: _Pods = ()) -> bool:
        return bool(self._used([space], coming, gone) - self._limits[space].min)

    def _has_quota(self, pod: Pod) -> bool:
        return pod.namespace in self._limits

    def _nominees_ahead(self, pod: Pod) -> list[Pod]:
        """Those of its quota that rank no lower, and of other quotas that borrow nothing."""
        nominees = list(filter(self._has_quota, self.handle.cluster.nominees()))
        own = [p for p in nominees if p.namespace == pod.namespace and p.uid != pod.uid]
        others = [p for p in nominees if p.namespace != pod.namespace]
        owed = [p for p in others if not self._is_over_min(p.namespace)]
        return owed + [each for each in own if each.priority >= pod.priority]

    def _quota_changed(self, old: ElasticQuota | None, new: ElasticQuota | None) -> None:
        space = next(filter(None, (new, old))).namespace
        self._limits.pop(space, None)
        # A namespace should have only one. Of several, every replica must take the same.
        if quotas := self.handle.cluster.objects(ElasticQuota).in_namespace(space):
            self._limits[space] = _QuotaAmounts(min(quotas, key=lambda each: each.name))
        self._guaranteed = _sum(each.min for each in self._limits.values())


def _sum(amounts: Iterable[Mapping[str, int]]) -> Counter[str]:
    total: Counter[str] = Counter()
    for each in amounts:
        total.update(each)
    return total


def _over(kind: str, space: str, resource: str, limit: int) -> Status:
    text = "{namespace} " + _REASONS[kind]
    cause = Cause(text, kind=kind, namespace=space, resource=resource, limit=limit)
    return Status.unschedulable(cause.summary).because(cause)
