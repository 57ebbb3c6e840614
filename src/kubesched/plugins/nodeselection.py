"""The plugins that judge a node by its own fields: name, labels, features, cordon and taints."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from kubesched import (
    MAX_SCORE,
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
    StateKey,
    Status,
    Taint,
    scale_scores,
)

_REASON = "node(s) didn't match the requested node name"
_WRONG_NAME = Status.unresolvable(_REASON).because(Cause(_REASON, kind="node-name"))
_MISMATCH = Status.unresolvable("node(s) didn't match Pod's node affinity/selector")
_ENFORCED = Status.unresolvable("node(s) didn't match scheduler-enforced node affinity")
_CONFLICT = Status.unresolvable("pod affinity terms conflict")
_LACKING = Status.unresolvable("node(s) didn't match Pod's required features")
CORDON = Taint("node.kubernetes.io/unschedulable", effect="NoSchedule")
_CORDONED = Status.unresolvable("node(s) were unschedulable")
_UNTOLERATED = Status.unresolvable("node(s) had untolerated taint(s)")
_SOFT_COUNTS: StateKey[IntArray | None] = StateKey("PreScoreTaintToleration", clone=None)


def _node_now_passes(updates: Action, passes: Callable[[Pod, Node], bool]) -> Hint:
    """The hint for a node that passes a filter, and is new or did not pass before."""

    def worth_retrying(pod: Pod, old: Node | None, new: Node) -> bool:
        return passes(pod, new) and (old is None or not passes(pod, old))

    return Hint(Node, Action.ADD | updates, worth_retrying)


class NodeName(Plugin):
    many_worlds = True

    def events_to_register(self) -> list[Hint]:
        return [Hint(Node, Action.ADD)]

    def sharing_key(self, pod: Pod) -> object:
        return pod.spec.node_name

    def filter(self, state: CycleState, pod: Pod, nodes: Nodes) -> Rejection | None:
        name = pod.spec.node_name
        return _WRONG_NAME.where(~nodes.named([name])) if name else None


class NodeAffinity(Plugin):
    """`nodeSelector` and node affinity, the pod's own and that which the profile adds."""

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
        return [_node_now_passes(Action.UPDATE_NODE_LABEL, self._matches)]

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

    def _matches(self, pod: Pod, node: Node) -> bool:
        added = self.args.added_affinity.required
        return (added is None or added.matches(node)) and pod.selects(node)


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
    cause = partial(Cause, kind="node-affinity", owner=owner)
    if not failures:
        yield cause("the {owner} requires a node affinity with no valid term")
    for requirement, value in min(failures, key=len, default=[]):
        summary = "the {owner} requires {requirement}"
        detail = "has no {key}" if value is None else "has {key}={value}"
        yield cause(summary, detail, requirement=requirement, key=requirement.key, value=value)


class NodeDeclaredFeatures(Plugin):
    many_worlds = True

    def events_to_register(self) -> list[Hint]:
        return [_node_now_passes(Action.UPDATE, self._declares_all)]

    def sharing_key(self, pod: Pod) -> object:
        return sorted(self._needed(pod))

    def pre_filter(self, state: CycleState, pod: Pod, nodes: Nodes) -> Status | None:
        return None if self._needed(pod) else Status.skip()

    def filter(self, state: CycleState, pod: Pod, nodes: Nodes) -> Rejection:
        needed = self._needed(pod)
        return _LACKING.where(~nodes.column(_declared).map(lambda has: needed.issubset(has or ())))

    def explain_node(self, state: CycleState, pod: Pod, node: NodeInfo) -> Iterator[Cause]:
        for feature in sorted(self._needed(pod).difference(_declared(node.node))):
            yield Cause("the kubelet lacks {feature}", kind="node-feature", feature=feature)

    def _needed(self, pod: Pod) -> set[str]:
        needed: set[str] = set()
        # A configuration may name this plugin for a release in which no node declares anything.
        if not self.handle.features.node_declared_features:
            return needed
        spec = pod.spec
        for container in spec.containers + spec.init_containers:
            for rule in container.restart_policy_rules:
                if rule.action == "RestartAllContainers":
                    needed.add("RestartAllContainersOnContainerExits")
        if spec.host_network and not spec.host_users:
            needed.add("UserNamespacesHostNetworkSupport")
        if _has_bind_mount_options(pod):
            needed.add("VolumeBindMountOptions")
        return needed

    def _declares_all(self, pod: Pod, node: Node) -> bool:
        return self._needed(pod).issubset(_declared(node))


def _declared(node: Node) -> tuple[str, ...]:
    return node.status.declared_features


def _has_bind_mount_options(pod: Pod) -> bool:
    """Every pod has mounts and hardly any has these options, so mounts are no typed field."""
    if b'"bindMountOptions"' not in pod.to_json():
        return False
    spec = pod.raw["spec"]
    containers = [*spec.get("containers", ()), *spec.get("initContainers", ())]
    mounts = (mount for each in containers for mount in each.get("volumeMounts", ()))
    return any(mount.get("bindMountOptions") for mount in mounts)


class NodeUnschedulable(Plugin):
    many_worlds = True

    def events_to_register(self) -> list[Hint]:
        return [
            _node_now_passes(Action.UPDATE_NODE_TAINT, lambda _, node: not node.spec.unschedulable),
            Hint(Pod, Action.UPDATE_POD_TOLERATION, _now_tolerant),
        ]

    def sharing_key(self, pod: Pod) -> object:
        return pod.tolerates(CORDON)

    def filter(self, state: CycleState, pod: Pod, nodes: Nodes) -> Rejection | None:
        cordoned = nodes.column(_cordon)
        if cordoned.unused or pod.tolerates(CORDON):
            return None
        return _CORDONED.where(cordoned.present)

    def explain_node(self, state: CycleState, pod: Pod, node: NodeInfo) -> Iterator[Cause]:
        yield Cause("cordoned", kind="cordon")


class TaintToleration(Plugin):
    many_worlds = True

    def events_to_register(self) -> list[Hint]:
        return [
            _node_now_passes(Action.UPDATE_NODE_TAINT, _tolerates),
            Hint(Pod, Action.UPDATE_POD_TOLERATION, lambda pod, old, new: new.uid == pod.uid),
        ]

    def sharing_key(self, pod: Pod) -> object:
        return pod.spec.tolerations

    def filter(
        self, state: CycleState, pod: Pod, nodes: Nodes
    ) -> Rejection | list[Rejection] | None:
        if nodes.taints.unused:
            return None
        if self.handle.features.taint_reason_names_taint:
            return _rejections_by_taint(pod, nodes)
        return _UNTOLERATED.where(~nodes.tolerated_by(pod))

    def explain_node(self, state: CycleState, pod: Pod, node: NodeInfo) -> Iterator[Cause]:
        for taint in pod.untolerated(node.spec.taints):
            yield Cause("taint {taint} is not tolerated", kind="taint", taint=taint)

    def pre_score(self, state: CycleState, pod: Pod, nodes: Nodes) -> None:
        def count(taints: tuple[Taint, ...] | None) -> int:
            return sum(not pod.tolerates(taint) for taint in taints or ())

        counts = None
        if not nodes.column(_soft_taints).unused:
            key = TaintToleration, pod.spec.tolerations
            counts = nodes.derive(key, lambda of: of.column(_soft_taints).map(count))
        state[_SOFT_COUNTS] = counts

    def score(self, state: CycleState, pod: Pod, nodes: Nodes) -> IntArray | int:
        counts = state[_SOFT_COUNTS]
        return MAX_SCORE if counts is None else scale_scores(counts, reverse=True)


def _rejections_by_taint(pod: Pod, nodes: Nodes) -> list[Rejection]:
    reasons: dict[str, int] = {}

    def reason_number(taints: tuple[Taint, ...] | None) -> int:
        for taint in pod.untolerated(taints or ()):
            reason = f"node(s) had untolerated taint {{{taint.key}: {taint.value}}}"
            return reasons.setdefault(reason, len(reasons))
        return -1

    numbers = nodes.taints.map(reason_number)
    return [Status.unresolvable(text).where(numbers == number) for text, number in reasons.items()]


def _soft_taints(node: Node) -> tuple[Taint, ...] | None:
    return tuple(each for each in node.spec.taints if each.effect == "PreferNoSchedule") or None


def _tolerates(pod: Pod, node: Node) -> bool:
    return not pod.untolerated(node.spec.taints)


def _cordon(node: Node) -> bool | None:
    return node.spec.unschedulable or None


def _now_tolerant(pod: Pod, old: Pod, new: Pod) -> bool:
    return new.uid == pod.uid and new.tolerates(CORDON)
