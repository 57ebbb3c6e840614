"""InterPodAffinity: counts the pods that terms match by domain, and filters and scores by that."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, reduce
from operator import and_, or_
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kubesched import (
    MAX_SCORE,
    Action,
    BoolArray,
    Cause,
    CycleState,
    Hint,
    IntArray,
    Namespace,
    Node,
    NodeInfo,
    Nodes,
    Plugin,
    PluginArgs,
    Pod,
    PodSet,
    Rejection,
    Selector,
    StateKey,
    Status,
)
from kubesched.plugins.domains import labelled, sum_in_domain
from kubesched.plugins.interpodaffinity.terms import PlacedTerms, Term, Terms, Weighted
from kubesched.plugins.rejections import first_on_each_node

_AFFINITY = Status.unresolvable("node(s) didn't match pod affinity rules")
_ANTI_AFFINITY = Status.unschedulable("node(s) didn't match pod anti-affinity rules")
_EXISTING = Status.unschedulable("node(s) didn't satisfy existing pods anti-affinity rules")
_REQUIRED: StateKey["Requirements"] = StateKey("PreFilterInterPodAffinity", clone=None)
_WEIGHTS: StateKey[IntArray] = StateKey("PreScoreInterPodAffinity", clone=None)
_NO_PRE_FILTER = Status.error(f'error reading "{_REQUIRED.name}" from cycleState: not found')
_NO_PRE_SCORE = Status.error(f'failed to read "{_WEIGHTS.name}" from cycleState: not found')


class DomainCounts:
    """How many pods of a set are in each domain of one topology key."""

    def __init__(self, nodes: Nodes, key: str, pods: PodSet, selector: Selector) -> None:
        self.key, self._selector = key, selector
        self._nodes, self._pods = nodes, pods
        self._first_pods: dict[str, str] = {}
        self.counts = sum_in_domain(nodes, key, nodes.count(pods))
        """For each of all nodes, how many are in its domain."""

    def occupied(self, nodes: Nodes) -> BoolArray:
        counts = nodes.take(self.counts)
        if nodes.what_if:
            counts = counts + nodes.count_change(self._pods) * labelled(nodes, (self.key,))
        return counts > 0

    def is_occupied(self, node: NodeInfo) -> bool:
        return node.labels.get(self.key) in self._row_by_domain

    def cause(self, node: NodeInfo, summary: str) -> Cause:
        """Names a pod in the domain of a node for which `is_occupied` is true."""
        domain = node.labels[self.key]
        row = self._row_by_domain[domain]
        if domain not in self._first_pods:
            self._first_pods[domain] = min(pod.key for pod in self._nodes[row].pods_in(self._pods))
        more = int(self.counts[row]) - 1
        who = "{pod} and {more} more are" if more else "{pod} is"
        where = " on this node" if self._domain_sizes[row] == 1 else " in {domain}"
        return Cause(
            summary,
            who + where,
            kind="pod-anti-affinity",
            key=self.key,
            selector=self._selector,
            domain=domain,
            pod=self._first_pods[domain],
            more=more,
        )

    @cached_property
    def _domain_sizes(self) -> IntArray:
        return sum_in_domain(self._nodes, self.key, np.ones(len(self._nodes), np.int64))

    @cached_property
    def _row_by_domain(self) -> dict[str | None, int]:
        """By domain, the row of a node that has one of the pods."""
        domains = self._nodes.label(self.key)
        rows = np.flatnonzero((self._nodes.count(self._pods) > 0) & domains.present)
        names = (domains.distinct[code] for code in domains.codes[rows].tolist())
        return dict(zip(names, rows.tolist(), strict=True))


class RequiredAffinity:
    """The pod's required affinity. Only a pod that matches all of the terms is a peer."""

    def __init__(self, terms: Terms, pod: Pod, affinity: Sequence[Term], nodes: Nodes) -> None:
        self._nodes = nodes
        self._target = terms.target(*affinity)
        self._peers = terms.pods(self._target)
        self._keys = tuple(dict.fromkeys(term.key for term in affinity))
        selector = self._target.selector
        self._domains = [DomainCounts(nodes, key, self._peers, selector) for key in self._keys]
        self._is_own_peer = self._target.matches(pod)

    def unmet(self, nodes: Nodes) -> BoolArray:
        met = reduce(and_, (each.occupied(nodes) for each in self._domains))
        # The first of a group that wants to be together may go to any domain.
        if self._is_own_peer and (nodes.what_if or not self._has_peers):
            is_first = nodes.count_change(self._peers) == -self._peer_count
            met |= is_first & labelled(nodes, self._keys)
        return ~met

    def causes(self, node: NodeInfo) -> Iterator[Cause]:
        for domains in self._domains:
            key = domains.key
            if (domain := node.labels.get(key)) is None:
                summary = "no label {key}, which its pod affinity needs"
                yield Cause(summary, kind="pod-affinity", key=key)
            elif not domains.is_occupied(node) and (self._has_peers or not self._is_own_peer):
                yield Cause(
                    "affinity to {selector} by {key}",
                    "no such pod of {scope} in "
                    + ("{domain}" if self._has_peers else "any domain"),
                    kind="pod-affinity",
                    key=key,
                    selector=self._target.selector,
                    scope=_describe_namespaces(self._target.namespaces),
                    domain=domain,
                )

    @cached_property
    def _has_peers(self) -> bool:
        return any(np.count_nonzero(domains.counts) for domains in self._domains)

    @cached_property
    def _peer_count(self) -> int:
        """A peer on a node with none of the labels is in no domain, and does not count."""
        in_a_domain = np.any([labelled(self._nodes, (key,)) for key in self._keys], axis=0)
        return int(self._nodes.count(self._peers)[in_a_domain].sum())


class Requirements(NamedTuple):
    affinity: RequiredAffinity | None
    avoided: list[DomainCounts]
    """The placed pods that this pod's anti-affinity matches."""
    existing: list[DomainCounts]
    """The placed pods whose anti-affinity matches this pod."""


def _describe_namespaces(namespaces: frozenset[str] | None) -> str:
    if namespaces is None:
        return "any namespace"
    if not 0 < len(namespaces) <= 3:
        return f"the {len(namespaces)} namespaces that are selected"
    return f"namespace {' or '.join(sorted(namespaces))}"


class InterPodAffinity(Plugin):
    class Args(PluginArgs, frozen=True):
        hard_pod_affinity_weight: int = 1
        ignore_preferred_terms_of_existing_pods: bool = False

        def faults(self) -> Iterator[str]:
            if not 0 <= (weight := self.hard_pod_affinity_weight) <= 100:
                yield f"hardPodAffinityWeight: must be from 0 to 100, not {weight}"

    args: Args
    many_worlds = True

    def setup(self) -> None:
        cluster = self.handle.cluster
        self._terms = cluster.shared(Terms)
        self._preferences = PlacedTerms(cluster, self._terms, self._preferences_of)

    def events_to_register(self) -> list[Hint]:
        comes_or_goes = Action.ADD | Action.DELETE
        of_pods = comes_or_goes | Action.UPDATE_POD_LABEL
        return [
            Hint(Pod, of_pods, self._pod_hint, same_namespace=lambda: self._terms.are_local),
            Hint(Node, comes_or_goes | Action.UPDATE_NODE_LABEL, self._node_hint),
            Hint(Namespace, Action.ALL, self._namespace_hint),
        ]

    def sharing_key(self, pod: Pod) -> object:
        to, away = pod.spec.affinity.pod_affinity, pod.spec.affinity.pod_anti_affinity
        return pod.namespace, self._terms.labels_read(pod), to.required, away.required

    def pre_filter(self, state: CycleState, pod: Pod, nodes: Nodes) -> Status | None:
        terms = self._terms
        rules, of_placed = terms.of(pod), terms.anti_affinity_of_placed.matching(pod)
        has_own = rules.affinity or rules.anti_affinity
        if not (has_own or of_placed):
            return Status.skip()
        existing = [DomainCounts(nodes, t.key, pods, t.selector) for t, _, pods in of_placed]
        # As upstream's, this looks only at placed pods: a nominee's terms alone do not count.
        if not has_own and not any(each.counts.any() for each in existing):
            return Status.skip()
        avoided = [
            DomainCounts(nodes, term.key, pods, term.selector)
            for term in rules.anti_affinity
            if (pods := terms.pods(terms.target(term)))
        ]
        affinity = RequiredAffinity(terms, pod, rules.affinity, nodes) if rules.affinity else None
        state[_REQUIRED] = Requirements(affinity, avoided, existing)
        return None

    def filter(self, state: CycleState, pod: Pod, nodes: Nodes) -> list[Rejection] | Status:
        if (required := state.get(_REQUIRED)) is None:
            return _NO_PRE_FILTER
        affinity, avoided, existing = required
        found = [] if affinity is None else [_AFFINITY.where(affinity.unmet(nodes))]
        for status, rules in (_ANTI_AFFINITY, avoided), (_EXISTING, existing):
            if rules:
                found.append(status.where(reduce(or_, (each.occupied(nodes) for each in rules))))
        return first_on_each_node(found)

    def explain_node(self, state: CycleState, pod: Pod, node: NodeInfo) -> Iterator[Cause]:
        affinity, avoided, existing = state[_REQUIRED]
        if affinity is not None:
            yield from affinity.causes(node)
        summary = "anti-affinity to {selector} by {key}"
        yield from (each.cause(node, summary) for each in avoided if each.is_occupied(node))
        theirs = "another pod's " + summary
        of_others = [each.cause(node, theirs) for each in existing if each.is_occupied(node)]
        # The terms come in the order in which their pods were placed, which must not show.
        yield from sorted(of_others, key=lambda cause: (cause.summary, cause.detail))

    def pre_score(self, state: CycleState, pod: Pod, nodes: Nodes) -> Status | None:
        terms = self._terms
        own = terms.of(pod).preferred
        if not own and self.args.ignore_preferred_terms_of_existing_pods:
            return Status.skip()
        weighted = self._preferences.matching(pod)
        for term, weight in own:
            weighted.append((term, weight, terms.pods(terms.target(term))))
        if not weighted or (weights := _sum_weights(weighted, nodes.all)) is None:
            return Status.skip()
        state[_WEIGHTS] = weights
        return None

    def score(self, state: CycleState, pod: Pod, nodes: Nodes) -> IntArray | Status:
        weights = state.get(_WEIGHTS)
        return _NO_PRE_SCORE if weights is None else nodes.take(weights)

    def normalize_score(
        self, state: CycleState, pod: Pod, scores: IntArray
    ) -> NDArray[np.int16] | int:
        lowest, highest = int(scores.min()), int(scores.max())
        if lowest == highest:
            return 0
        # Upstream divides first, in floats, so 29 of 100 gives 28.
        shares = (scores - lowest) / (highest - lowest)
        shares *= MAX_SCORE
        return shares.astype(np.int16)

    def _preferences_of(self, placed: Pod) -> Iterable[Weighted]:
        """Summed by term, since a tally would count a pod once for two that are equal."""
        rules = self._terms.of(placed)
        if not (rules.preferred or rules.affinity):
            return ()
        sums: Counter[Term] = Counter()
        for term, weight in rules.preferred:
            sums[term] += weight
        for term in rules.affinity if self.args.hard_pod_affinity_weight else ():
            sums[term] += self.args.hard_pod_affinity_weight
        return sums.items()

    def _pod_hint(self, pod: Pod, old: Pod | None, new: Pod | None) -> bool:
        if new is not None and new.uid == pod.uid:
            return True
        terms, rules = self._terms, self._terms.of(pod)
        if rules.affinity:
            peers = terms.target(*rules.affinity)
            # Losing a peer helps only a pod that may then be the first of its group.
            is_peer = peers.matches(new)
            if is_peer != peers.matches(old) and (is_peer or peers.matches(pod)):
                return True
        if old is None:
            return False
        for avoided in map(terms.target, rules.anti_affinity):
            if avoided.matches(old) and not avoided.matches(new):
                return True
        return new is None and any(
            term.selector.matches(pod.labels) and terms.covers(term, pod.namespace)
            for term in terms.of(old).anti_affinity
        )

    def _node_hint(self, pod: Pod, old: Node | None, new: Node | None) -> bool:
        # The pods of a node that goes stop counting, and can no longer be looked up.
        if old is None or new is None:
            return True
        rules = self._terms.of(pod)
        existing = (term for term, _, _ in self._terms.anti_affinity_of_placed.matching(pod))
        return any(
            old.labels.get(term.key) != new.labels.get(term.key)
            for term in (*rules.affinity, *rules.anti_affinity, *existing)
        )

    def _namespace_hint(self, pod: Pod, old: Namespace | None, new: Namespace | None) -> bool:
        before, after = ({} if each is None else each.labels for each in (old, new))
        if before == after:
            return False
        if any(each is not None and each.name == pod.namespace for each in (old, new)):
            return True
        rules = self._terms.of(pod)
        return any(
            selector.matches(before) != selector.matches(after)
            for term in rules.affinity + rules.anti_affinity
            if (selector := term.namespace_selector) is not None
        )


def _sum_weights(weighted: Sequence[tuple[Term, int, PodSet]], nodes: Nodes) -> IntArray | None:
    """Each pod adds its term's weight to its domain. None if none of them is in a domain."""
    by_key: dict[str, IntArray] = {}
    in_a_domain = False
    for term, weight, pods in weighted:
        if pods:
            counts, key = nodes.count(pods), term.key
            in_a_domain = in_a_domain or bool(((counts > 0) & labelled(nodes, (key,))).any())
            weights = counts * weight
            by_key[key] = by_key[key] + weights if key in by_key else weights
    if not in_a_domain:
        return None
    first, *others = (sum_in_domain(nodes, key, weights) for key, weights in by_key.items())
    return sum(others, first)
