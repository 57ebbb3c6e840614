"""Keeps a pod off nodes that lack the room, and scores the others by how full they would be."""

from collections.abc import Iterator, Mapping
from functools import partial

from kubesched import (
    Action,
    Cause,
    CycleState,
    Hint,
    IntArray,
    Node,
    NodeInfo,
    Nodes,
    Plugin,
    PluginArgs,
    Pod,
    Rejection,
    StateKey,
    Status,
)
from kubesched.objects import format_amount, rough_amount
from kubesched.objects.quantity import is_extended_resource
from kubesched.objects.selectors import is_qualified_name
from kubesched.plugins.noderesources.strategies import Scorer, ScoringStrategy

_TOO_MANY_PODS = Status.unschedulable("Too many pods")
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

    def events_to_register(self) -> list[Hint]:
        return [
            Hint(Pod, Action.DELETE),
            Hint(Pod, Action.UPDATE_POD_SCALE_DOWN, self._shrank),
            Hint(Node, Action.ADD | Action.UPDATE_NODE_ALLOCATABLE, self._grew),
        ]

    def sharing_key(self, pod: Pod) -> object:
        return self._wanted(pod)

    def pre_filter(self, state: CycleState, pod: Pod, nodes: Nodes) -> None:
        state[_WANTED] = self._wanted(pod)

    def filter(self, state: CycleState, pod: Pod, nodes: Nodes) -> list[Rejection] | None:
        full = nodes.short_of("pods", 1)
        rejections = [] if full is None else [_TOO_MANY_PODS.where(full)]
        for resource, amount in state[_WANTED].items():
            if (short := nodes.short_of(resource, amount)) is not None:
                reason = f"Insufficient {resource}"
                rejections += (
                    Status.unschedulable(reason).where(short),
                    Status.unresolvable(reason).where(nodes.allocatable(resource) < amount),
                )
        return rejections or None

    def explain_node(self, state: CycleState, pod: Pod, node: NodeInfo) -> Iterator[Cause]:
        if node.free("pods") < 1:
            yield Cause("too many pods", f"{node.requested('pods')} of {node.allocatable('pods')}")
        for resource, amount in state[_WANTED].items():
            free, allocatable = max(0, node.free(resource)), node.allocatable(resource)
            wanted = f"wants {format_amount(resource, amount)}"
            if not allocatable:
                yield Cause(f"no {resource} ({wanted})")
            elif free < amount:
                left, whole = rough_amount(resource, free), rough_amount(resource, allocatable)
                yield Cause(f"not enough {resource} ({wanted})", f"{left} free of {whole}")

    def pre_score(self, state: CycleState, pod: Pod, nodes: Nodes) -> None:
        """Nothing to prepare, but configurations may name this plugin at PreScore."""

    def score(self, state: CycleState, pod: Pod, nodes: Nodes) -> IntArray:
        requests = pod.totals.wanted_for_score
        return nodes.memo((self, *requests.items()), partial(self._scorer.score, requests))

    def _wanted(self, pod: Pod) -> Mapping[str, int]:
        """A request of zero fits even a node that is overcommitted."""
        return {
            resource: amount
            for resource, amount in pod.requests.items()
            if amount and not ("/" in resource and self._ignored(resource))
        }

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
        wanted = {**self._wanted(pod), "pods": 1}
        before, after = {} if old is None else old.allocatable, new.allocatable
        return all(amount <= after.get(name, 0) for name, amount in wanted.items()) and any(
            after[name] > before.get(name, 0) for name in wanted
        )
