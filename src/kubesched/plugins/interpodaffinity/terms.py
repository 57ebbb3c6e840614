"""Affinity terms, compiled: which pods a pod's terms match, and whose terms match a pod."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from operator import and_
from typing import NamedTuple

from kubesched import (
    ClusterView,
    Namespace,
    Pod,
    PodAffinityTerm,
    PodSet,
    Requirement,
    Selector,
    compile_selector,
    fingerprint,
)

# The selector index treats a pod's namespace as a label with this key, which no real label has.
# A look-up then skips the terms of other namespaces that run an app with the same labels.
_NAMESPACE = " namespace"

_MAX_LABEL_KEYS = 1024


class Term(NamedTuple):
    key: str
    selector: Selector
    namespaces: frozenset[str]
    namespace_selector: Selector | None


Weighted = tuple[Term, int]


class Rules(NamedTuple):
    """All the terms of one pod."""

    affinity: tuple[Term, ...] = ()
    anti_affinity: tuple[Term, ...] = ()
    preferred: tuple[Weighted, ...] = ()
    """Anti-affinity has a negative weight."""


class MatchedPods(NamedTuple):
    """The pods that terms of the incoming pod match."""

    selector: Selector
    namespaces: frozenset[str] | None
    """None stands for all."""

    def matches(self, pod: Pod | None) -> bool:
        return (
            pod is not None
            and (self.namespaces is None or pod.metadata.namespace in self.namespaces)
            and self.selector.matches(pod.metadata.labels)
        )


_NO_RULES = Rules()


class Terms:
    """Compiles and caches terms. All profiles share one instance."""

    def __init__(self, cluster: ClusterView) -> None:
        self._cluster = cluster
        self._namespaces = cluster.objects(Namespace)
        self._rules = cluster.cache(4096)
        self._selected = cluster.cache(256)
        # The label keys that the anti-affinity of a placed pod has ever asked about.
        self._keys_read: set[str] = set()
        self.are_local = True
        """Whether no required term so far looks outside of its pod's namespace."""
        self.anti_affinity_of_placed = PlacedTerms(cluster, self, self._anti_affinity_of)
        """The placed pods' required anti-affinity."""

    def of(self, pod: Pod) -> Rules:
        affinity = pod.spec.affinity
        to, away = affinity.pod_affinity, affinity.pod_anti_affinity
        if not (to.required or to.preferred or away.required or away.preferred):
            return _NO_RULES
        key = fingerprint((pod.metadata.namespace, to, away))
        rules: Rules = self._rules.get(key, lambda: self._compiled(pod))
        return rules

    def _compiled(self, pod: Pod) -> Rules:
        rules = _compile_rules(pod)
        for term in rules.affinity + rules.anti_affinity:
            self.are_local &= term.namespace_selector is None and term.namespaces == {pod.namespace}
        return rules

    def labels_read(self, pod: Pod) -> object:
        """For the sharing key: the pod's labels that a required term reads, so not a replica's
        index. It changes for every pod as soon as a placed pod's term reads another key."""
        read, labels = self._keys_read, pod.metadata.labels
        if len(read) > _MAX_LABEL_KEYS:
            return labels
        own = _label_keys(self.of(pod).affinity)
        return len(read), sorted((key, labels[key]) for key in labels if key in read or key in own)

    def target(self, *terms: Term) -> MatchedPods:
        """The pods that all of these terms of the incoming pod match."""
        if len(terms) == 1:
            return MatchedPods(terms[0].selector, self._scope(terms[0]))
        scopes = [scope for term in terms if (scope := self._scope(term)) is not None]
        selector = reduce(and_, (term.selector for term in terms))
        return MatchedPods(selector, reduce(and_, scopes) if scopes else None)

    def pods(self, target: MatchedPods) -> PodSet:
        return self._cluster.select(target.selector, target.namespaces)

    def covers(self, term: Term, namespace: str) -> bool:
        """Whether a term of a placed pod covers this namespace."""
        if namespace in term.namespaces:
            return True
        if term.namespace_selector is None:
            return False
        found = self._namespaces.get(namespace)
        return term.namespace_selector.matches({} if found is None else found.labels)

    def _scope(self, term: Term) -> frozenset[str] | None:
        if (selector := term.namespace_selector) is None:
            return term.namespaces
        # Some releases also try the incoming pod's namespace selectors on an empty set of labels,
        # so one that has only NotIn and DoesNotExist lets in every namespace.
        tries_no_labels = self._cluster.features.negative_namespace_selectors_match_all
        if not selector.requirements or (tries_no_labels and selector.matches({})):
            return None
        scope: frozenset[str] = self._selected.get(
            (selector, term.namespaces, self._namespaces.version),
            lambda: term.namespaces.union(
                each.name for each in self._namespaces if selector.matches(each.labels)
            ),
        )
        return scope

    def _anti_affinity_of(self, pod: Pod) -> Sequence[Weighted]:
        if not pod.spec.affinity.pod_anti_affinity.required:
            return ()
        terms = self.of(pod).anti_affinity
        read = self._keys_read
        if len(read) <= _MAX_LABEL_KEYS and (new := _label_keys(terms) - read):
            read.update(new)
            self._cluster.on_undo(lambda: read.difference_update(new))
        return [(term, 1) for term in terms]


class PlacedTerms:
    """Placed pods, grouped by the distinct terms that they carry."""

    def __init__(
        self, cluster: ClusterView, terms: Terms, terms_of: Callable[[Pod], Iterable[Weighted]]
    ) -> None:
        self._terms = terms
        self._tally = cluster.tally(terms_of, _index_selector)
        self._in_use = self._tally.keys()

    def matching(self, pod: Pod) -> list[tuple[Term, int, PodSet]]:
        """Each term that matches the pod, with its weight and the pods that carry it."""
        if not self._in_use:
            return []
        namespace = pod.metadata.namespace
        labels: Mapping[str, str] = {**pod.metadata.labels, _NAMESPACE: namespace}
        return [
            (term, weight, self._tally[term, weight])
            for term, weight in self._tally.selecting(labels)
            if self._terms.covers(term, namespace)
        ]


def _label_keys(terms: Iterable[Term]) -> set[str]:
    return {each.key for term in terms for each in term.selector.requirements}


def _index_selector(weighted: Weighted) -> Selector:
    term, _ = weighted
    if term.namespace_selector is not None:
        return term.selector
    return term.selector & Selector((Requirement(_NAMESPACE, "In", tuple(term.namespaces)),))


def _compile_rules(pod: Pod) -> Rules:
    to, away = pod.spec.affinity.pod_affinity, pod.spec.affinity.pod_anti_affinity
    return Rules(
        tuple(_compile(each, pod) for each in to.required),
        tuple(_compile(each, pod) for each in away.required),
        tuple(
            (_compile(each.pod_affinity_term, pod), sign * each.weight)
            for sign, affinity in ((1, to), (-1, away))
            for each in affinity.preferred
        ),
    )


def _compile(written: PodAffinityTerm, pod: Pod) -> Term:
    """The API server has already merged matchLabelKeys and mismatchLabelKeys into the selector."""
    key, selector = written.topology_key, compile_selector(written.label_selector)
    if written.namespace_selector is None:
        return Term(key, selector, frozenset(written.namespaces or (pod.namespace,)), None)
    by_label = compile_selector(written.namespace_selector)
    return Term(key, selector, frozenset(written.namespaces), by_label)
