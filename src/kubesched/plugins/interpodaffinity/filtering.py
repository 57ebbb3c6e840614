"""Required terms: the pod's own, and the anti-affinity of the pods that are placed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kubesched import (
    BoolArray,
    Cause,
    IntArray,
    NodeInfo,
    Nodes,
    Pod,
    PodSet,
    Rejection,
    Selector,
    Status,
)
from kubesched.plugins.domains import labelled, sum_in_domain
from kubesched.plugins.interpodaffinity.terms import MatchedPods, Term, Terms

_NO_PEER = Status.unresolvable("node(s) didn't match pod affinity rules")
_AVOIDED = Status.unschedulable("node(s) didn't match pod anti-affinity rules")
_REPELLED = Status.unschedulable("node(s) didn't satisfy existing pods anti-affinity rules")


class Presence:
    """The domains of one key that hold any of some pods."""

    def __init__(self, nodes: Nodes, key: str, pods: PodSet) -> None:
        self.key = key
        self._nodes, self._pods = nodes, pods
        self.counts = sum_in_domain(nodes, key, nodes.count(pods))
        """For each of all nodes, how many are in its domain."""

    def around(self, nodes: Nodes) -> BoolArray:
        counts = nodes.take(self.counts)
        if nodes.what_if:
            counts = counts + nodes.count_change(self._pods) * labelled(nodes, (self.key,))
        return counts > 0

    def holds(self, node: NodeInfo) -> bool:
        return node.labels.get(self.key) in self._holders

    def cause(self, node: NodeInfo, summary: str, selector: Selector) -> Cause:
        """Names a pod in the domain of a node that `holds` some."""
        domain = node.labels[self.key]
        row = self._holders[domain]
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
            selector=selector,
            domain=domain,
            pod=self._first_pods[domain],
            more=more,
        )

    @cached_property
    def _domain_sizes(self) -> IntArray:
        return sum_in_domain(self._nodes, self.key, np.ones(len(self._nodes), np.int64))

    @cached_property
    def _first_pods(self) -> dict[str, str]:
        return {}

    @cached_property
    def _holders(self) -> dict[str | None, int]:
        """By domain, the row of a node that has one of the pods."""
        domains = self._nodes.label(self.key)
        rows = np.flatnonzero((self._nodes.count(self._pods) > 0) & domains.present)
        names = (domains.distinct[code] for code in domains.codes[rows].tolist())
        return dict(zip(names, rows.tolist(), strict=True))


class Attraction:
    """The pod's required affinity. Only a pod that matches all of the terms is a peer."""

    def __init__(self, terms: Terms, pod: Pod, affinity: Sequence[Term], nodes: Nodes) -> None:
        self._nodes = nodes
        self._target = terms.target(*affinity)
        self._peers = terms.pods(self._target)
        self._keys = tuple(dict.fromkeys(term.key for term in affinity))
        self._presences = [Presence(nodes, key, self._peers) for key in self._keys]
        self._is_own_peer = self._target.matches(pod)

    def unmet(self, nodes: Nodes) -> BoolArray:
        met = self._presences[0].around(nodes)
        for presence in self._presences[1:]:
            met &= presence.around(nodes)
        # The first of a group that wants to be together may go to any domain.
        if self._is_own_peer and (nodes.what_if or not self._has_peers):
            is_first = nodes.count_change(self._peers) == -self._peer_count
            met |= is_first & labelled(nodes, self._keys)
        return ~met

    def causes(self, node: NodeInfo) -> Iterator[Cause]:
        for presence in self._presences:
            key = presence.key
            if (domain := node.labels.get(key)) is None:
                yield Cause(
                    "no label {key}, which its pod affinity needs", kind="pod-affinity", key=key
                )
            elif not presence.holds(node) and (self._has_peers or not self._is_own_peer):
                yield Cause(
                    "affinity to {selector} by {key}",
                    "no such pod of {scope} in "
                    + ("{domain}" if self._has_peers else "any domain"),
                    kind="pod-affinity",
                    key=key,
                    selector=self._target.selector,
                    scope=_among(self._target.namespaces),
                    domain=domain,
                )

    @cached_property
    def _has_peers(self) -> bool:
        return any(np.count_nonzero(presence.counts) for presence in self._presences)

    @cached_property
    def _peer_count(self) -> int:
        """A peer on a node with none of the labels is in no domain, and does not count."""
        in_a_domain = np.any([labelled(self._nodes, (key,)) for key in self._keys], axis=0)
        return int(self._nodes.count(self._peers)[in_a_domain].sum())


@dataclass
class Requirements:
    attraction: Attraction | None
    avoided: list[tuple[MatchedPods, Presence]]
    """Those whom the pod's own anti-affinity matches."""
    repelling: list[tuple[Term, Presence]]
    """Those whose anti-affinity matches the pod."""

    def rejections(self, nodes: Nodes) -> list[Rejection]:
        """A node gets the first of the three reasons that applies."""
        found = [] if self.attraction is None else [_NO_PEER.where(self.attraction.unmet(nodes))]
        for status, rules in ((_AVOIDED, self.avoided), (_REPELLED, self.repelling)):
            if rules:
                mask = rules[0][1].around(nodes)
                for _, presence in rules[1:]:
                    mask |= presence.around(nodes)
                for earlier in found:
                    mask &= ~earlier.mask
                found.append(status.where(mask))
        return found

    def causes(self, node: NodeInfo) -> Iterator[Cause]:
        if self.attraction is not None:
            yield from self.attraction.causes(node)
        for target, presence in self.avoided:
            if presence.holds(node):
                yield presence.cause(node, "anti-affinity to {selector} by {key}", target.selector)
        summary = "another pod's anti-affinity to {selector} by {key}"
        of_others = [
            presence.cause(node, summary, term.selector)
            for term, presence in self.repelling
            if presence.holds(node)
        ]
        # The terms come in the order in which their pods were placed, which must not show.
        yield from sorted(of_others, key=lambda cause: (cause.summary, cause.detail))


def requirements(terms: Terms, pod: Pod, nodes: Nodes) -> Requirements | None:
    """None if there is nothing to check. `nodes` are all nodes."""
    rules, repellers = terms.of(pod), terms.repellers.matching(pod)
    has_own = rules.affinity or rules.anti_affinity
    if not (has_own or repellers):
        return None
    repelling = [(term, Presence(nodes, term.key, pods)) for term, _, pods in repellers]
    # As upstream's, this looks only at placed pods: a nominee's terms alone do not count.
    if not has_own and not any(presence.counts.any() for _, presence in repelling):
        return None
    avoided = []
    for term in rules.anti_affinity:
        target = terms.target(term)
        if pods := terms.pods(target):
            avoided.append((target, Presence(nodes, term.key, pods)))
    attraction = Attraction(terms, pod, rules.affinity, nodes) if rules.affinity else None
    return Requirements(attraction, avoided, repelling)


def _among(namespaces: frozenset[str] | None) -> str:
    if namespaces is None:
        return "any namespace"
    if not 0 < len(namespaces) <= 3:
        return f"the {len(namespaces)} namespaces that are selected"
    return f"namespace {' or '.join(sorted(namespaces))}"
