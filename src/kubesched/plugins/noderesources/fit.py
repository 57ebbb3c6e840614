"""Keeps a pod off nodes that lack the room, and scores the others by how full they would be."""

import sys
from collections.abc import Iterator, Mapping
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from kubesched import (
    Action,
    Cause,
    CycleState,
    Hint,
    Node,
    NodeInfo,
    Nodes,
    Plugin,
    PluginArgs,
    Pod,
    Rejection,
    StateKey,
    Status,
    is_extended_resource,
    is_qualified_name,
)
from kubesched.devices import DeviceClass
from kubesched.plugins.dynamicresources.extended import ExtendedResources
from kubesched.plugins.noderesources.strategies import Scorer, ScoringStrategy

_FIRST = {"pods": 0, "cpu": 1, "memory": 2}
_WANTED: StateKey[Mapping[str, int]] = StateKey("PreFilterNodeResourcesFit", clone=None)


class NodeResourcesFit(Plugin):
    class Args(PluginArgs, frozen=True):
        ignored_resources: tuple[str, ...] = ()
        ignored_resource_groups: tuple[str, ...] = ()
        scoring_strategy: ScoringStrategy = ScoringStrategy("LeastAllocated")

        def faults(self) -> Iterator[str]:
            for index, name in enumerate(self.ignored_resources):
                if not is_qualified_name(name):
                    yield f"ignoredResources[{index}]: must be a name such as example.com/gpu"
            for index, group in enumerate(self.ignored_resource_groups):
                if "/" in group or not is_qualified_name(group):
                    yield f"ignoredResourceGroups[{index}]: must be a name such as example.com"
            yield from (f"scoringStrategy.{fault}" for fault in self.scoring_strategy.faults())

    args: Args
    many_worlds = True

    def setup(self) -> None:
        self._scorer = Scorer(self.args.scoring_strategy)
        self._extended = ExtendedResources(self.handle.cluster)

    def events_to_register(self) -> list[Hint]:
        hints = [
            Hint(Pod, Action.DELETE, same_node=True),
            Hint(Pod, Action.UPDATE_POD_SCALE_DOWN, self._shrank),
            Hint(Node, Action.ADD | Action.UPDATE_NODE_ALLOCATABLE, self._grew),
        ]
        if self._extended.enabled:
            hints.append(Hint(DeviceClass, Action.ADD | Action.UPDATE, self._extended.concerns))
        return hints

    def sharing_key(self, pod: Pod) -> object:
        return self._wanted(pod)

    def pre_filter(self, state: CycleState, pod: Pod, nodes: Nodes) -> None:
        state[_WANTED] = self._wanted(pod)

    def filter(self, state: CycleState, pod: Pod, nodes: Nodes) -> list[Rejection] | None:
        rejections: list[Rejection] = []
        for resource, amount in state[_WANTED].items():
            if (short := nodes.short_of(resource, amount)) is not None:
                if resource in self._extended.asked_by(pod):
                    short = short & (nodes.allocatable(resource) > 0)
                resolvable, unresolvable = _insufficient(resource)
                rejections.append(resolvable.where(short))
                if resource != "pods" and self.handle.features.oversized_request_is_unresolvable:
                    too_small = short & (nodes.allocatable(resource) < amount)
                    rejections.append(unresolvable.where(too_small))
        return rejections or None

    def explain_node(self, state: CycleState, pod: Pod, node: NodeInfo) -> Iterator[Cause]:
        wanted = state[_WANTED]
        # The order of a manifest's keys must not show in the answer.
        short = sorted(node.shortfalls(wanted), key=lambda name: (_FIRST.get(name, 3), name))
        short = [r for r in short if node.allocatable(r) or r not in self._extended.asked_by(pod)]
        return (_shortage(resource, wanted[resource], node) for resource in short)

    def pre_score(self, state: CycleState, pod: Pod, nodes: Nodes) -> None:
        """Nothing to prepare, but configurations may name this plugin at PreScore."""

    def score(self, state: CycleState, pod: Pod, nodes: Nodes) -> NDArray[np.int16]:
        requests, score = pod.totals.wanted_for_score, self._scorer.score
        extended = self._extended
        if extended.classes and (scored := self._scorer.names.intersection(extended.asked_by(pod))):
            given = {name: extended.amounts(name, nodes) for name in scored}
            return score(requests, nodes, given).astype(np.int16)
        return nodes.memo((*requests.items(),), lambda of: score(requests, of).astype(np.int16))

    def counted(self, pod: Pod) -> dict[str, int]:
        """What must be free of any node's allocatable amounts, for the planner's model."""
        of_devices = self._extended.asked_by(pod)
        return {name: each for name, each in self._wanted(pod).items() if name not in of_devices}

    def _wanted(self, pod: Pod) -> Mapping[str, int]:
        needs = pod.needs
        if self.args.ignored_resources or self.args.ignored_resource_groups:
            return {name: amount for name, amount in needs.items() if not self._ignored(name)}
        return needs

    def _ignored(self, resource: str) -> bool:
        return is_extended_resource(resource) and (
            resource in self.args.ignored_resources
            or resource.partition("/")[0] in self.args.ignored_resource_groups
        )

    def _shrank(self, pod: Pod, old: Pod, new: Pod) -> bool:
        before, after = old.totals.held, new.totals.held
        return new.uid == pod.uid or any(
            after.get(resource, 0) < before.get(resource, 0) for resource in self._wanted(pod)
        )

    def _grew(self, pod: Pod, old: Node | None, new: Node) -> bool:
        wanted = self._wanted(pod)
        before, after = {} if old is None else old.allocatable, new.allocatable
        # From the moment that the node does not offer it, such a resource sets no limit here.
        after |= {name: sys.maxsize for name in self._extended.asked_by(pod) if not after.get(name)}
        return all(amount <= after.get(name, 0) for name, amount in wanted.items()) and any(
            after[name] > before.get(name, 0) for name in wanted
        )


@lru_cache(maxsize=256)
def _insufficient(resource: str) -> tuple[Status, Status]:
    """For a node on which evictions might make room, and for one that is too small."""
    reason, summary = f"Insufficient {resource}", "not enough {resource}"
    if resource == "pods":
        reason, summary = "Too many pods", "too many pods"
    cause = Cause(summary, kind="resources", resource=resource)
    return Status.unschedulable(reason).because(cause), Status.unresolvable(reason).because(cause)


def _shortage(resource: str, wanted: int, node: NodeInfo) -> Cause:
    allocatable = node.allocatable(resource)
    if resource == "pods":
        heading, wants, detail = "too many pods", "", "{requested} of {allocatable}"
    elif allocatable:
        heading, wants = "not enough {resource}", " (wants {wanted:amount})"
        detail = "{free:rough} free of {allocatable:rough}"
    else:
        heading, wants, detail = "no {resource}", " (wants {wanted:amount})", ""
    return Cause(
        heading + wants,
        detail,
        kind="resources",
        heading=heading,
        resource=resource,
        wanted=wanted,
        free=max(0, node.free(resource)),
        requested=node.requested(resource),
        allocatable=allocatable,
    )
