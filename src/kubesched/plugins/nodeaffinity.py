"""`nodeSelector` and node affinity, the pod's own and that which the profile adds."""

from collections.abc import Iterator

import numpy as np

from kubesched import (
    Action,
    Cause,
    CycleState,
    Hint,
    IntArray,
    Node,
    NodeAffinitySpec,
    NodeInfo,
    Nodes,
    NodeSelector,
    Plugin,
    PluginArgs,
    Pod,
    Rejection,
    Status,
    scale_scores,
)

_KIND = "node-affinity"
_MISMATCH = Status.unresolvable("node(s) didn't match Pod's node affinity/selector")
_ENFORCED = Status.unresolvable("node(s) didn't match scheduler-enforced node affinity")
_CONFLICT = Status.unresolvable("pod affinity terms conflict")


class NodeAffinity(Plugin):
    class Args(PluginArgs, frozen=True):
        added_affinity: NodeAffinitySpec = NodeAffinitySpec()

        def faults(self) -> Iterator[str]:
            required = self.added_affinity.required or NodeSelector()
            path = "addedAffinity.{}DuringSchedulingIgnoredDuringExecution"
            for index, term in enumerate(required.node_selector_terms):
                if term.fault:
                    yield f"{path.format('required')}.nodeSelectorTerms[{index}].{term.fault}"
            for index, each in enumerate(self.added_affinity.preferred):
                if each.preference.fault:
                    yield f"{path.format('preferred')}[{index}].preference.{each.preference.fault}"

    args: Args
    many_worlds = True

    def events_to_register(self) -> list[Hint]:
        return [Hint(Node, Action.ADD | Action.UPDATE_NODE_LABEL, self._now_matches)]

    def sharing_key(self, pod: Pod) -> object:
        return pod.spec.node_selector, pod.spec.affinity.node_affinity.required

    def pre_filter(self, state: CycleState, pod: Pod, nodes: Nodes) -> Status | set[str] | None:
        required = pod.spec.affinity.node_affinity.required
        if required is None:
            applies = pod.spec.node_selector or self.args.added_affinity.required is not None
            return None if applies else Status.skip()
        names = _named_nodes(required)
        return _CONFLICT if names == set() else names

    def filter(self, state: CycleState, pod: Pod, nodes: Nodes) -> list[Rejection]:
        matching = nodes.matching(pod.required_nodes)
        if (added := self.args.added_affinity.required) is None:
            return [_MISMATCH.where(~matching)]
        allowed = nodes.matching(added)
        return [_ENFORCED.where(~allowed), _MISMATCH.where(allowed & ~matching)]

    def explain_node(self, state: CycleState, pod: Pod, node: NodeInfo) -> Iterator[Cause]:
        selectors = {"profile": self.args.added_affinity.required, "pod": pod.required_nodes}
        for owner, selector in selectors.items():
            if selector is not None and not selector.matches(node.node):
                yield from _unmet(owner, selector, node)

    def pre_score(self, state: CycleState, pod: Pod, nodes: Nodes) -> Status | None:
        preferred = pod.spec.affinity.node_affinity.preferred
        for index, term in enumerate(preferred):
            if term.weight and (fault := term.preference.fault):
                return Status.error(f"[{index}].{fault}")
        return None if preferred or self.args.added_affinity.preferred else Status.skip()

    def score(self, state: CycleState, pod: Pod, nodes: Nodes) -> IntArray:
        terms = self.args.added_affinity.preferred + pod.spec.affinity.node_affinity.preferred

        def weights(nodes: Nodes) -> IntArray:
            total = np.zeros(len(nodes), np.int64)
            for term in terms:
                total += term.weight * nodes.matching(NodeSelector((term.preference,)))
            return total

        return nodes.derive((NodeAffinity, terms), weights)

    def normalize_score(self, state: CycleState, pod: Pod, scores: IntArray) -> IntArray | int:
        return scale_scores(scores)

    def _now_matches(self, pod: Pod, old: Node | None, new: Node) -> bool:
        added = self.args.added_affinity.required

        def passes(node: Node) -> bool:
            return (added is None or added.matches(node)) and pod.selects(node)

        return passes(new) and (old is None or not passes(old))


def _named_nodes(required: NodeSelector) -> set[str] | None:
    """The only nodes that can match, if every term names its own, as a DaemonSet's pods do."""
    names: set[str] = set()
    for term in required.node_selector_terms:
        choices = [
            set(field.values)
            for field in term.match_fields
            if field.key == "metadata.name" and field.operator == "In"
        ]
        if not choices:
            return None
        names |= set.intersection(*choices)
    return names if required.node_selector_terms else None


def _unmet(owner: str, selector: NodeSelector, node: NodeInfo) -> Iterator[Cause]:
    """The requirements that the node fails in the term that it comes closest to."""
    failures = [list(term.unmet(node.node)) for term in selector.usable_terms]
    if not failures:
        yield Cause(
            "the {owner} requires a node affinity with no valid term", kind=_KIND, owner=owner
        )
    for requirement, value in min(failures, key=len, default=[]):
        yield Cause(
            "the {owner} requires {requirement}",
            "has no {key}" if value is None else "has {key}={value}",
            kind=_KIND,
            owner=owner,
            requirement=requirement,
            key=requirement.key,
            value=value,
        )
