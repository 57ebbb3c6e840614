"""The extension points and hints of InterPodAffinity."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from kubesched import (
    MAX_SCORE,
    Action,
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
    StateKey,
    Status,
)
from kubesched.plugins.domains import labelled, sum_in_domain
from kubesched.plugins.interpodaffinity.filtering import Requirements, requirements
from kubesched.plugins.interpodaffinity.terms import PlacedTerms, Term, Terms, Weighted

_REQUIRED: StateKey[Requirements] = StateKey("PreFilterInterPodAffinity", clone=None)
_WEIGHTS: StateKey[IntArray] = StateKey("PreScoreInterPodAffinity", clone=None)
_NO_PRE_FILTER = Status.error(f'error reading "{_REQUIRED.name}" from cycleState: not found')
_NO_PRE_SCORE = Status.error(f'failed to read "{_WEIGHTS.name}" from cycleState: not found')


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
        return [
            Hint(Pod, comes_or_goes | Action.UPDATE_POD_LABEL, self._pod_hint),
            Hint(Node, comes_or_goes | Action.UPDATE_NODE_LABEL, self._node_hint),
            Hint(Namespace, Action.ALL, self._namespace_hint),
        ]

    def sharing_key(self, pod: Pod) -> object:
        to, away = pod.spec.affinity.pod_affinity, pod.spec.affinity.pod_anti_affinity
        return pod.namespace, self._terms.labels_read(pod), to.required, away.required

    def pre_filter(self, state: CycleState, pod: Pod, nodes: Nodes) -> Status | None:
        if (required := requirements(self._terms, pod, nodes)) is None:
            return Status.skip()
        state[_REQUIRED] = required
        return None

    def filter(self, state: CycleState, pod: Pod, nodes: Nodes) -> list[Rejection] | Status:
        required = state.get(_REQUIRED)
        return _NO_PRE_FILTER if required is None else required.rejections(nodes)

    def explain_node(self, state: CycleState, pod: Pod, node: NodeInfo) -> Iterator[Cause]:
        return state[_REQUIRED].causes(node)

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
