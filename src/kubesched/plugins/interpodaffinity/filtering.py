"""Required terms: the pod's own, and the anti-affinity of the pods that are placed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import and_, or_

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
from kubesched.plugins.interpodaffinity.terms import Term, Terms
from kubesched.plugins.rejections import first_on_each_node

_AFFINITY = Status.unresolvable("node(s) didn't match pod affinity rules")
_ANTI_AFFINITY = Status.unschedulable("node(s) didn't match pod anti-affinity rules")
_EXISTING = Status.unschedulable("node(s) didn't satisfy existing pods anti-affinity rules")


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


@dataclass
class Requirements:
    affinity: RequiredAffinity | None
    avoided: list[DomainCounts]
    """The placed pods that this pod's anti-affinity matches."""
    existing: list[DomainCounts]
    """The placed pods whose anti-affinity matches this pod."""

    def rejections(self, nodes: Nodes) -> list[Rejection]:
        found = [] if self.affinity is None else [_AFFINITY.where(self.affinity.unmet(nodes))]
        for status, rules in (_ANTI_AFFINITY, self.avoided), (_EXISTING, self.existing):
            if rules:
                found.append(status.where(reduce(or_, (each.occupied(nodes) for each in rules))))
        return first_on_each_node(found)

    def causes(self, node: NodeInfo) -> Iterator[Cause]:
        if self.affinity is not None:
            yield from self.affinity.causes(node)
        summary = "anti-affinity to {selector} by {key}"
        yield from (each.cause(node, summary) for each in self.avoided if each.is_occupied(node))
        theirs = "another pod's " + summary
        of_others = [each.cause(node, theirs) for each in self.existing if each.is_occupied(node)]
        # The terms come in the order in which their pods were placed, which must not show.
        yield from sorted(of_others, key=lambda cause: (cause.summary, cause.detail))


def requirements(terms: Terms, pod: Pod, nodes: Nodes) -> Requirements | None:
    """None if there is nothing to check. `nodes` are all nodes."""
    rules, of_placed = terms.of(pod), terms.anti_affinity_of_placed.matching(pod)
    has_own = rules.affinity or rules.anti_affinity
    if not (has_own or of_placed):
        return None
    existing = [DomainCounts(nodes, term.key, pods, term.selector) for term, _, pods in of_placed]
    # As upstream's, this looks only at placed pods: a nominee's terms alone do not count.
    if not has_own and not any(each.counts.any() for each in existing):
        return None
    avoided = [
        DomainCounts(nodes, term.key, pods, term.selector)
        for term in rules.anti_affinity
        if (pods := terms.pods(terms.target(term)))
    ]
    affinity = RequiredAffinity(terms, pod, rules.affinity, nodes) if rules.affinity else None
    return Requirements(affinity, avoided, existing)


def _describe_namespaces(namespaces: frozenset[str] | None) -> str:
    if namespaces is None:
        return "any namespace"
    if not 0 < len(namespaces) <= 3:
        return f"the {len(namespaces)} namespaces that are selected"
    return f"namespace {' or '.join(sorted(namespaces))}"
