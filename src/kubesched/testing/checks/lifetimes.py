"""Data that lives longer than it should: past its pod's attempt, or outside a what-if world."""

import io
import reprlib
from contextlib import ExitStack, redirect_stdout, suppress
from dataclasses import dataclass
from functools import partial
from itertools import pairwise, product
from types import FrameType
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np

from kubesched.framework.status import PluginError
from kubesched.objects import Pod
from kubesched.scheduler.decide import decide
from kubesched.testing.checks.harness import FaultInjector, Harness, PluginAnswers, Setup, fitting
from kubesched.testing.checks.inputs import Inputs, renamed
from kubesched.testing.checks.introspection import Saved, differing, freeze, profiled, shown
from kubesched.testing.checks.report import CheckResult, Mistake, not_applicable, passed, untested

_USE_STATE = 'Keep it in the CycleState: KEY = StateKey("..."), then state[KEY] = value.'
_LATE_METHODS = ("pre_bind", "bind", "post_bind", "unreserve")
_WHAT_IF = {"PreFilterExtensionRemovePod": "remove_pod", "PreFilterExtensionAddPod": "add_pod"}
_MOST_PAIRS = 12

_Pair = tuple[tuple[Pod, str], ...]
"""Two pods, each with its node."""

# A leak shows only once it has used something up.
_REPEATS = (1, 8, 128)
_PROBES = 4
_MOST_PODS = 32
_CLEANUP_SECONDS = 30

_BEFORE_RESERVE = "An earlier plugin fails at Reserve, so reserve() is not called."
_AFTER_RESERVE = "reserve() is called, and then a later plugin fails at Reserve."
_AFTER_PERMIT = "permit() lets it through, and then its binding fails."


def per_pod_data(inputs: Inputs) -> CheckResult:
    answers = inputs.answers(*inputs.pods)
    if all(answer.error for answer in answers.values()):
        return untested(f"every pod failed with: {answers[inputs.pods[0]].error}")
    _check_carrying_over(inputs, answers)
    if not inputs.subject.has(*_LATE_METHODS):
        return passed("no pod's answer depended on the pod before it")
    overlapped = False
    for pair in _pairs(answers):
        names = _overwritten(inputs, pair)
        overlapped |= names is not None
        if names:
            for order, succeeds in product((pair, pair[::-1]), (True, False)):
                _Overlap(inputs, order, names, succeeds).check()
    if not overlapped:
        return untested("no two pods got as far as binding. Give samples that do.")
    return passed("no binding cycle was affected by the next pod's scheduling cycle")


def _check_carrying_over(inputs: Inputs, forwards: dict[Pod, PluginAnswers]) -> None:
    def after(earlier: Pod, pod: Pod) -> tuple[PluginAnswers, dict[str, Saved]]:
        with inputs.harness() as harness:
            harness.answers(earlier)
            left = harness.variables()
            return harness.answers(pod)[0], left

    backwards = inputs.answers(*inputs.pods[::-1])
    for pod in [pod for pod in inputs.pods if forwards[pod] != backwards[pod]][:3]:
        # After itself, so that a plugin which merely counts its calls does not fail.
        (usual, own), (again, _) = after(pod, pod), after(pod, pod)
        for earlier in inputs.pods if usual == again else ():
            answer, left = after(earlier, pod)
            if answer != usual and (names := differing(left, own)):
                node = answer.differs_on(usual)
                raise Mistake(
                    f"{', '.join(names)} carries one pod's data into the next pod's attempt",
                    f"{inputs.describe(earlier)} is tried, and leaves {shown(left, names)}.",
                    f"{inputs.describe(pod)} is next. It {answer.on(node)}.",
                    f"Without {earlier.name} before it, it {usual.on(node)}.",
                    fix=_USE_STATE,
                )


def _pairs(answers: dict[Pod, PluginAnswers]) -> list[_Pair]:
    """Each pod with the next: on different nodes, and on the same one."""
    pairs: list[_Pair] = []
    for (one, its_nodes), (other, others_nodes) in pairwise(fitting(answers)):
        shared = [name for name in its_nodes if name in others_nodes]
        apart = [name for name in others_nodes if name != its_nodes[0]]
        pairs += [((one, its_nodes[0]), (other, name)) for name in apart[-1:]]
        pairs += [((one, name), (other, name)) for name in shared[-1:]]
    return pairs[:_MOST_PAIRS]


def _overwritten(inputs: Inputs, pair: _Pair) -> list[str] | None:
    """The variables that hold what the latest pod put there, whatever came before.

    A total or a ledger depends on both pods. None if the two cannot both be held.
    """
    states: list[dict[str, Saved]] = []
    for order in (pair, pair[::-1]):
        with inputs.harness() as harness:
            for pod, node in order:
                harness.attempt(pod, "wait", node)
                states.append(harness.variables())
                if not harness.placed_on(pod):
                    return None
        if not differing(*states[-2:]):
            return []
    one, then_other, other, then_one = states
    mixed = differing(then_other, other) + differing(then_one, one)
    return [name for name in differing(one, other) if name not in mixed]


@dataclass
class _Overlap:
    """Holds one pod at Permit, schedules another, and records the first one's binding cycle."""

    inputs: Inputs
    order: _Pair
    names: list[str]
    succeeds: bool

    def check(self) -> None:
        """Fails only if putting the first pod's values back changes what its binding does."""
        (pod, _), (other, _), names = *self.order, self.names
        restored, overlapped = self.effects(restore=True), self.effects(restore=False)
        if overlapped != restored and overlapped == self.effects(restore=False):
            late = dict.fromkeys(f"{name}()" for name, _ in overlapped if name in _LATE_METHODS)
            method, describe = " or ".join(late) or "the plugin", self.inputs.describe
            raise Mistake(
                f"{', '.join(names)} is overwritten while the pod before still needs it",
                f"{describe(pod)} gets {self.nodes[0]}, and leaves {shown(self.own, names)}.",
                f"Before it is bound, {describe(other)} gets {self.nodes[1]}, and leaves "
                f"{shown(self.theirs, names)}.",
                f"The binding cycle of {pod.name} {'goes on' if self.succeeds else 'fails'}, and "
                f"{method} acts on the value that {other.name} left.",
                fix=_USE_STATE,
            )

    def effects(self, *, restore: bool) -> list[tuple[Any, ...]]:
        """What the binding cycle returns, calls, prints and leaves in other variables."""
        (pod, node), (other, others_node) = self.order
        self._effects: list[tuple[Any, ...]] = []
        with self.inputs.harness() as harness:
            harness.attempt(pod, "wait", node)
            self.own = harness.variables()
            harness.attempt(other, "wait", others_node)
            self.theirs = harness.variables()
            self.nodes = harness.placed_on(pod), harness.placed_on(other)
            for name in self.names:
                if restore and name in self.own:
                    self.own[name].restore()
            if (waiting := harness.framework.handle.waiting_pod(pod)) is None:
                return []
            for plugin in waiting.pending_plugins if self.succeeds else ():
                waiting.allow(plugin)
            waiting.reject(FaultInjector.name, "injected failure")
            with redirect_stdout(io.StringIO()) as printed, profiled(self._note):
                harness.run()
            rest = {n: s.frozen for n, s in harness.variables().items() if n not in self.names}
        return [*self._effects, (printed.getvalue(), rest)]

    def _note(self, frame: FrameType, event: str, argument: object) -> None:
        own, code, caller = self.inputs.subject.code, frame.f_code, frame.f_back
        if event == "return" and code in own and code.co_name in _LATE_METHODS:
            self._effects.append((code.co_name, freeze(argument)))
        elif event == "call" and code not in own and caller is not None and caller.f_code in own:
            module = frame.f_globals.get("__name__", "")
            # Reading an object or the cluster is no effect.
            if not module.startswith(("kubesched.objects", "kubesched.cluster")):
                self._effects.append((code.co_name, freeze(dict(frame.f_locals), 4)))


def clones(inputs: Inputs) -> CheckResult:
    has = inputs.subject.has
    if not has("filter", "filter_node") or not has("pre_filter", "add_pod"):
        return not_applicable("it prepares no state for Filter")
    tried = False
    with inputs.harness() as harness:
        for pod in inputs.pods:
            with suppress(PluginError):
                tried |= harness.between_cycles(partial(_what_if, harness, inputs, pod))
    if not tried:
        return untested("no pod got to Filter in a what-if run. Give samples that do.")
    return passed("what-if runs left the original state as it was")


async def _what_if(harness: Harness, inputs: Inputs, pod: Pod) -> bool:
    """Whether the plugin took part."""
    filtering, nodes = harness.framework.filtering, harness.scheduler.cluster.nodes
    decision = await decide(harness.framework, pod, pick=False, preview=False)
    state, search = decision.state, decision.search
    is_skipped = harness.instance.name in state._attempt.skip_filter
    if search is None or search.pre_filter.rejections or is_skipped:
        return False
    start = f"pre_filter() prepares the state of {inputs.describe(pod)}."
    before = (await filtering.filter(state, pod, nodes)).feasible
    is_steady = np.array_equal(before, (await filtering.filter(state, pod, nodes)).feasible)
    values = {key: (freeze(each), reprlib.repr(each)) for key, each in state._values.items()}
    hooks = [hook for hook in harness.hooks.values() if hook.point in _WHAT_IF]
    for hook, (node, other) in product(hooks, [(n, each) for n in nodes for each in n.pods]):
        hook.call(state.clone(), pod, other, node)
        for key, (frozen, text) in values.items():
            if freeze(now := state._values.get(key)) != frozen:
                raise Mistake(
                    f'a clone shares "{key.name}" with its original',
                    start,
                    f"A what-if run clones it, and calls {_WHAT_IF[hook.point]}() on the "
                    f"clone, for {inputs.describe(other)} on {node.name}.",
                    f"The original has changed too, from {text} to {reprlib.repr(now)}.",
                    fix="Leave out clone= from the StateKey, or have it copy all that changes.",
                )
    await filtering.filter(state, pod, nodes.without(nodes.pods_below(2**31).ids))
    changed = np.flatnonzero(before != (await filtering.filter(state, pod, nodes)).feasible)
    if is_steady and len(changed):
        name, was = nodes[changed[0]].name, "fits" if before[changed[0]] else "is rejected on"
        raise Mistake(
            "a what-if run changes the answer outside it",
            f"{start} The pod {was} {name}.",
            "A what-if run on a clone takes the other pods off their nodes, as preemption does.",
            f"With the original state and the real cluster, the answer for {name} is now reversed.",
            fix="In add_pod() and remove_pod(), change only the given state, and let it clone.",
        )
    return True


class _TrialResult(NamedTuple):
    reached: bool
    crash: str
    variables: dict[str, Saved]
    answers: list[PluginAnswers]
    placements: list[str]
    """Where further pods of the same sort went."""


def unreserve(inputs: Inputs) -> CheckResult:
    """Unreserve must undo Reserve, and do nothing where Reserve never ran."""
    if not inputs.subject.has("reserve", "unreserve"):
        return not_applicable("it has no reserve()")
    failures = [_BEFORE_RESERVE, _AFTER_RESERVE, *[_AFTER_PERMIT] * inputs.subject.has("permit")]
    harmless: set[str] = set()
    reached = [
        _FailedAttempt(inputs, pod, nodes[0], failure).check(harmless)
        for pod, nodes in fitting(inputs.answers(*inputs.pods))[:_MOST_PODS]
        for failure in failures
    ]
    if not any(reached):
        return untested("no pod got to Reserve. Give samples that do.")
    if harmless:
        return passed(f"a failed attempt changes {', '.join(sorted(harmless))}, but no decision")
    return passed("a failed attempt left nothing behind, whether or not reserve() ran")


class _FailedAttempt(NamedTuple):
    inputs: Inputs
    pod: Pod
    node: str
    failure: str

    def check(self, harmless: set[str]) -> bool:
        """Whether it got to Reserve. Adds the variables that it changed to no effect."""
        changed: list[str] = []
        for count in _REPEATS:
            real, muted = self._run(count), self._run(count, mute=True)
            if not real.reached:
                harmless.update(changed)
                return count > 1
            if real.crash:
                raise self._mistake(f"It fails: {real.crash}", count=1)
            changed = differing(real.variables, muted.variables)
            left = f"That leaves {shown(real.variables, changed)}. " if changed else ""
            if (harm := self._harm(real, muted)) and not self._harm(muted, self._run(count, True)):
                raise self._mistake(left + harm, count)
            if kept := [name for name in changed if self._names_the_pod(real.variables.get(name))]:
                left = shown(real.variables, kept)
                raise self._mistake(f"Even when the pod has been deleted, {left}.", count)
            if harmless.issuperset(changed):
                break
        harmless.update(changed)
        return True

    def _run(self, count: int, mute: bool = False) -> _TrialResult:
        """With `mute`, the pods fail at Reserve without the plugin hearing of it."""
        inputs = self.inputs
        failing = [renamed(self.pod, f"{self.pod.name}-copy-{n}") for n in range(count)]
        probes = [renamed(self.pod, f"{self.pod.name}-next-{n}") for n in range(_PROBES)]
        setup: Setup = "injector first" if self.failure == _BEFORE_RESERVE else "usual"
        point = "PreBind" if self.failure == _AFTER_PERMIT and not mute else "Reserve"
        with inputs.harness(*failing, *probes, setup=setup) as harness:
            with ExitStack() as muting:
                for hook in harness.hooks.values():
                    if mute and hook.point in ("Reserve", "Unreserve"):
                        muting.enter_context(patch.object(hook, "function", lambda *_: None))
                for pod in failing:
                    harness.attempt(pod, f"fail at {point}", self.node)
            crash = "".join(inputs.subject.unreserve_errors[:1])
            # A pod that the plugin itself still holds at Permit has not failed.
            is_held = any(map(harness.placed_on, failing))
            reached = not is_held and harness.injector.has_unreserved
            # Time for a plugin that cleans up late, or that avoids a node for a while.
            answers = harness.run_for(_CLEANUP_SECONDS).answers(*inputs.pods)
            for pod in failing:
                harness.delete(Pod, pod.key)
            variables = harness.run_for(_CLEANUP_SECONDS).variables()
            for pod in probes:
                harness.attempt(pod, node=self.node)
            placements = [harness.placed_on(pod) for pod in probes]
        return _TrialResult(reached, crash, variables, answers, placements)

    def _harm(self, real: _TrialResult, usual: _TrialResult) -> str:
        for pod, now, before in zip(self.inputs.pods, real.answers, usual.answers, strict=True):
            if now != before:
                node = now.differs_on(before)
                return f"Now {pod.name} {now.on(node)}. Otherwise it {before.on(node)}."
        if real.placements == usual.placements:
            return ""
        went, would = (", ".join(n or "nowhere" for n in each.placements) for each in (real, usual))
        return f"The next {_PROBES} such pods go to {went}. Otherwise they go to {would}."

    def _names_the_pod(self, saved: Saved | None) -> bool:
        """Only a dict or a set counts as a ledger. A list that names the pod is a log."""
        ledger = saved.frozen if saved and isinstance(saved.value, dict | set) else None
        return f"{self.pod.name}-copy-" in repr(ledger)

    def _mistake(self, outcome: str, count: int) -> Mistake:
        has_undo = self.inputs.subject.has("unreserve")
        called = "unreserve() is called." if has_undo else "Nothing undoes it."
        again = f" All this happens to {count} such pods." if count > 1 else ""
        start = f"A pod like {self.inputs.describe(self.pod)} gets {self.node}."
        steps = start, self.failure, called + again, outcome
        if self.failure == _BEFORE_RESERVE:
            fix = "Note in the state what reserve() took, and give back only that."
            return Mistake("unreserve() breaks when reserve() never ran", *steps, fix=fix)
        fix = "Have unreserve() give back all that reserve() took."
        return Mistake("what reserve() took is not given back", *steps, fix=fix)
