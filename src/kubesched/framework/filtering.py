"""PreFilter and Filter, on the real cluster and in what-if worlds, and what comes of them."""

from collections import defaultdict
from collections.abc import Iterable
from collections.abc import Set as AbstractSet
from dataclasses import dataclass, replace
from functools import cached_property
from types import CoroutineType
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct, field

from kubesched.cluster import BoolArray, IntArray, NodeInfo, Nodes
from kubesched.framework.cyclestate import CycleState
from kubesched.framework.hooks import Hook, ask_each, wrong
from kubesched.framework.status import NO_REJECTION, SKIP, Code, Rejection, Status
from kubesched.objects import Pod

# One plugin's answer: statuses, each with a mask or with positions.
Answer = list[tuple[Status, BoolArray | IntArray]]


class PreFilterResult(Struct):
    rejections: list[Status] = field(default_factory=list)
    """The last one counts."""
    node_names: dict[str, AbstractSet[str]] = field(default_factory=dict)
    """By plugin: the only nodes that it would accept."""

    def objection(self, node_name: str) -> Status | None:
        """Why the pod may not go to this node, if it may not."""
        if self.rejections:
            return self.rejections[-1]
        refusing = [name for name, allowed in self.node_names.items() if node_name not in allowed]
        return not_satisfied(refusing).by(refusing[0]) if refusing else None

    @property
    def allowed(self) -> set[str]:
        first, *others = self.node_names.values()
        return set(first).intersection(*others)


class Verdict(NamedTuple):
    plugin: str
    status: Status
    positions: IntArray


class Diagnosis:
    """Which nodes passed, and who rejected the others. Nothing is formatted until asked for."""

    def __init__(self, nodes: Nodes, *, tolerates_errors: bool = False) -> None:
        self.nodes = nodes
        self.tolerates_errors = tolerates_errors
        """Whether an error on a node is only that node's verdict, and does not end the run."""
        self._feasible: BoolArray | None = None
        self._answers: list[tuple[str, Answer]] = []
        self._first: list[Verdict] | None = None
        self._resolvable: BoolArray | None = None

    @property
    def feasible(self) -> BoolArray:
        if self._feasible is None:
            self._feasible = np.empty(len(self.nodes), np.bool_)
            self._feasible.fill(True)
        return self._feasible

    @property
    def unanimous(self) -> bool:
        """Whether every node is feasible."""
        return not self._answers

    @property
    def verdicts(self) -> list[Verdict]:
        """Every rejection that was made, in the order of the plugins."""
        return [
            Verdict(plugin, status, _positions(where))
            for plugin, answer in self._answers
            for status, where in answer
        ]

    @property
    def first_verdicts(self) -> list[Verdict]:
        """For each node, only those of the first plugin that rejected it."""
        if self._first is None:
            self._first = []
            open_ = np.ones(len(self.nodes), np.bool_)
            for plugin, answer in self._answers:
                placed = [(status, _positions(where)) for status, where in answer]
                self._first += [
                    Verdict(plugin, status, first)
                    for status, positions in placed
                    if len(first := positions[open_[positions]])
                ]
                for _, positions in placed:
                    open_[positions] = False
        return self._first

    @property
    def rejectors(self) -> set[str]:
        return {verdict.plugin for verdict in self.first_verdicts}

    @property
    def plugins(self) -> set[str]:
        """Those that rejected any node, first or not."""
        return {plugin for plugin, answer in self._answers if answer}

    @property
    def errors(self) -> list[Verdict]:
        """The first verdicts that are errors."""
        if any(status.code is Code.ERROR for _, answer in self._answers for status, _ in answer):
            return [each for each in self.first_verdicts if each.status.code is Code.ERROR]
        return []

    @property
    def resolvable(self) -> BoolArray:
        """The rejected nodes on which evicting pods might help."""
        if self._resolvable is None:
            self._resolvable = ~self.feasible
            for verdict in self.first_verdicts:
                if verdict.status.code is not Code.UNSCHEDULABLE:
                    self._resolvable[verdict.positions] = False
        return self._resolvable.copy()

    def reason_counts(self) -> dict[str, int]:
        """How many nodes give each reason."""
        by_reason = defaultdict(list)
        for verdict in self.first_verdicts:
            for reason in verdict.status.reasons:
                by_reason[reason].append(verdict.positions)
        return {reason: _count(parts, len(self.nodes)) for reason, parts in by_reason.items()}

    def reject(self, plugin: str, answer: Answer) -> None:
        self._answers.append((plugin, answer))
        self._first = self._resolvable = None
        feasible = self.feasible
        for _, where in answer:
            if where.dtype == np.bool_:
                feasible &= ~where  # type: ignore[arg-type]
            else:
                feasible[where] = False

    def leave_out(self, positions: IntArray) -> None:
        """Make nodes infeasible that nobody rejected here, as when a search has found enough."""
        self.reject("", [])
        self.feasible[positions] = False

    def absorb(self, part: "Diagnosis", positions: IntArray) -> None:
        """Take over the rejections of a run on some of these nodes."""
        for plugin, answer in part._answers:
            self.reject(plugin, [(status, positions[where]) for status, where in answer])


def no_nodes_message(node_count: int, reason_counts: dict[str, int]) -> str:
    """Such as "0/3 nodes are available: 1 Too many pods, 2 Insufficient cpu."."""
    items = sorted(f"{count} {reason}" for reason, count in reason_counts.items() if count)
    return f"0/{node_count} nodes are available:" + (f" {', '.join(items)}." if items else "")


def _positions(where: BoolArray | IntArray) -> IntArray:
    return where.nonzero()[0] if where.dtype == np.bool_ else where  # type: ignore[return-value]


def _count(parts: list[IntArray], size: int) -> int:
    if len(parts) == 1:
        return len(parts[0])
    seen = np.zeros(size, np.bool_)
    seen[np.concatenate(parts)] = True
    return int(np.count_nonzero(seen))


@dataclass
class Filtering:
    pre_filters: list[Hook]
    filters: list[Hook]
    add_pod: dict[str, Hook]
    remove_pod: dict[str, Hook]
    parallelism: int
    pod_blind: set[str]
    """The built-in plugins whose verdict on a node no pod's coming or going changes."""
    never_helped: set[str]
    """The built-in plugins that one more pod on a node cannot make accept it."""
    passed: AbstractSet[str] = frozenset()
    """Those that are known to accept the nodes, and so are only counted."""

    def pods_may_help(self, plugins: Iterable[str]) -> bool:
        return not self.never_helped.issuperset(plugins)

    def for_reprieve(self) -> "Filtering":
        """For nodes that have passed, and on which only the pods differ now."""
        return replace(self, passed=self.pod_blind)

    def takes_all_nodes(self, state: CycleState) -> bool:
        """Whether a what-if run on all nodes costs about what one on a few does. It must not stand
        in for that one while evaluations are counted, since the count has to be upstream's."""
        attempt = state._attempt
        return not attempt.counted and attempt.skip_filter >= self._one_by_one

    def nominees_only_hinder(self, state: CycleState) -> bool:
        """Whether one run with the nominees accepts the same nodes as that and one without."""
        return not state._attempt.counted and state._attempt.skip_filter >= self._helped

    def _one_run_will_do(self, state: CycleState) -> bool:
        # A unit's planner also reads the verdicts that come after a node's first, and their order.
        is_alone = state._attempt.domain is None
        return is_alone and self.takes_all_nodes(state) and self.nominees_only_hinder(state)

    @cached_property
    def _one_by_one(self) -> set[str]:
        return {hook.name for hook in self.filters if hook.per_node or not hook.plugin.many_worlds}

    @cached_property
    def _helped(self) -> set[str]:
        return {hook.name for hook in self.filters} - self.never_helped

    async def pre_filter(
        self, state: CycleState, pod: Pod, nodes: Nodes, *, exhaustive: bool = False
    ) -> PreFilterResult:
        """`exhaustive` goes on after a rejection, so that every plugin's view is known."""
        attempt, outcome = state._attempt, PreFilterResult()
        for hook in _known(self.pre_filters) if attempt.known_only else self.pre_filters:
            result = hook.start(state, pod, nodes)
            if type(result) is CoroutineType:
                result = await result
            if result is SKIP:
                attempt.skip_filter.add(hook.name)
                continue
            if attempt.counted:
                attempt.measure(hook.count_evaluations, 1)
            if result is None:
                continue
            if isinstance(result, AbstractSet):
                outcome.node_names[hook.name] = hook.require(frozenset, result)
                if not exhaustive and not outcome.allowed:
                    outcome.rejections.append(_no_common_node(outcome).by(hook.name))
                    break
                continue
            status = hook.status(result)
            if status.code in (Code.UNSCHEDULABLE, Code.UNRESOLVABLE):
                outcome.rejections.append(status.by(hook.name))
                if exhaustive:
                    attempt.skip_filter.add(hook.name)
                elif status.code is Code.UNRESOLVABLE:
                    break
            elif status.code is Code.SKIP:
                attempt.skip_filter.add(hook.name)
            elif status.code is not Code.SUCCESS:
                raise hook.error(status)
        return outcome

    async def filter(
        self,
        state: CycleState,
        pod: Pod,
        nodes: Nodes,
        *,
        exhaustive: bool = False,
        nominees: bool = True,
        so_far: Diagnosis | None = None,
    ) -> Diagnosis:
        """A node must pass with the pods that are nominated to it, and without them.

        `so_far` has rejections to go on from. An error counts only on a node that is feasible.
        """
        diagnosis = so_far or Diagnosis(nodes)
        if not (nominees and nodes._has_nominees):
            pass
        elif not exhaustive and self._one_run_will_do(state):
            nodes = nodes._plus_nominees(pod)
        elif (nominated := nodes.with_nominees(pod)) is not None:
            positions, with_nominees = nominated
            first_pass = Diagnosis(with_nominees, tolerates_errors=diagnosis.tolerates_errors)
            first_pass.leave_out(np.flatnonzero(~diagnosis.feasible[positions]))
            await self._run_filters(state, pod, with_nominees, first_pass, exhaustive)
            diagnosis.absorb(first_pass, positions)
        await self._run_filters(state, pod, nodes, diagnosis, exhaustive)
        return diagnosis

    async def what_if(
        self, state: CycleState, pod: Pod, nodes: Nodes, nominees: bool = True
    ) -> Diagnosis:
        """As `filter`, but an error on a node only makes that node infeasible."""
        diagnosis = Diagnosis(nodes, tolerates_errors=True)
        return await self.filter(state, pod, nodes, nominees=nominees, so_far=diagnosis)

    def _state_in_world(
        self, hook: Hook, state: CycleState, pod: Pod, node: NodeInfo | None = None
    ) -> CycleState:
        """A clone that has been told of the pods that this node's world adds and removes."""
        clone: CycleState = hook.require(state.clone)
        if node is not None and hook.name in self.add_pod:
            changes = (self.remove_pod, node.removed_pods), (self.add_pod, node.added_pods)
            for hooks, others in changes:
                told = hooks[hook.name]
                for other in others:
                    status = told.status(told.call(clone, pod, other, node))
                    if status.code is not Code.SUCCESS:
                        raise told.error(status)
        return clone

    async def _run_filters(
        self, state: CycleState, pod: Pod, nodes: Nodes, diagnosis: Diagnosis, exhaustive: bool
    ) -> None:
        attempt = state._attempt
        remaining = len(nodes) if diagnosis.unanimous else int(np.count_nonzero(diagnosis.feasible))
        what_if, skipped = nodes.what_if, attempt.skip_filter
        for hook in _known(self.filters) if attempt.known_only else self.filters:
            if hook.name in skipped:
                continue
            if not (remaining or exhaustive):
                return
            if attempt.counted:
                attempt.measure(hook.count_evaluations, remaining)
            if hook.name in self.passed:
                continue
            one_world_at_a_time = what_if and not hook.plugin.many_worlds
            if hook.per_node or one_world_at_a_time:
                positions = np.flatnonzero(diagnosis.feasible | exhaustive)
                ask = self._ask_in_each_world if one_world_at_a_time else self._ask_each
                answer = await ask(hook, state, pod, nodes, positions)
            else:
                result = hook.start(state, pod, nodes)
                if type(result) is CoroutineType:
                    result = await result
                if result is None:
                    continue
                # Through the hook, because a generator runs the plugin's code only now.
                answer = hook.require(_rejections, result, len(nodes))
            if answer:
                _record(hook, answer, diagnosis)
                remaining = int(np.count_nonzero(diagnosis.feasible))

    async def _ask_each(
        self, hook: Hook, state: CycleState, pod: Pod, nodes: Nodes, positions: IntArray
    ) -> Answer:
        results = await ask_each(hook, state, pod, nodes.select(positions), self.parallelism)
        answers = zip(positions.tolist(), results, strict=True)
        statuses = [(at, hook.status(each)) for at, each in answers if each is not None]
        return hook.require(group_by_status, statuses)

    async def _ask_in_each_world(
        self, hook: Hook, state: CycleState, pod: Pod, nodes: Nodes, positions: IntArray
    ) -> Answer:
        if hook.per_node and hook.name not in self.add_pod:
            clone = self._state_in_world(hook, state, pod)
            return await self._ask_each(hook, clone, pod, nodes, positions)
        statuses = []
        for position in positions.tolist():
            node = nodes[position]
            its_state = self._state_in_world(hook, state, pod, node)
            if hook.per_node:
                statuses.append((position, hook.status(await hook.run(its_state, pod, node))))
            else:
                result = await hook.run(its_state, pod, node.alone)
                answer = [] if result is None else hook.require(_rejections, result, 1)
                statuses += [(position, status) for status, _ in answer]
        return hook.require(group_by_status, statuses)


def _known(hooks: list[Hook]) -> list[Hook]:
    return [hook for hook in hooks if hook.known]


def _record(hook: Hook, answer: Answer, diagnosis: Diagnosis) -> None:
    recorded: Answer = []
    for status, where in answer:
        if status.rejected:
            recorded.append((status, where))
        elif diagnosis.feasible[where].any():
            if not diagnosis.tolerates_errors:
                raise hook.error(status)
            recorded.append((hook.error(status).status, where))
    diagnosis.reject(hook.name, recorded)


def _rejections(result: Any, size: int) -> Answer | Status:
    """What `filter` returned or yielded, checked, without the rejections that cover no node."""
    if isinstance(result, Status):
        result = result.where(np.ones(size, np.bool_))
    if isinstance(result, Rejection) or not isinstance(result, (list, Iterable)):
        result = [result]
    answer: Answer = []
    for each in result:
        if not isinstance(each, Rejection):
            wanted = 'None, or rejections such as Status.unschedulable("why").where(mask)'
            return wrong(result, wanted)
        if each is NO_REJECTION:
            continue
        mask = np.asarray(each.mask)
        if mask.shape != (size,) or (size and mask.dtype != np.bool_):
            return Status.error(
                f"gave a mask of {mask.dtype} with shape {mask.shape}; "
                f"it needs one bool for each of the {size} nodes"
            )
        if each.status.code is not Code.SUCCESS and np.count_nonzero(mask):
            answer.append((each.status, mask))
    return answer


def group_by_status(statuses: Iterable[tuple[int, Status]]) -> Answer:
    """Call it through a plugin's hook, because hashing a status makes the texts of its cause."""
    by_status: dict[Status, list[int]] = defaultdict(list)
    for position, status in statuses:
        by_status[status].append(position)
    return [
        (status, np.array(positions))
        for status, positions in by_status.items()
        if status.code is not Code.SUCCESS
    ]


def _no_common_node(outcome: PreFilterResult) -> Status:
    names = sorted(outcome.node_names)
    if len(names) == 1:
        return Status.unresolvable(f"node(s) didn't satisfy plugin {names[0]}")
    return Status.unresolvable(f"{not_satisfied(names).message} simultaneously")


def not_satisfied(plugins: Iterable[str]) -> Status:
    """The status of a node that PreFilter left out."""
    return Status.unresolvable(f"node(s) didn't satisfy plugin(s) [{' '.join(sorted(plugins))}]")
