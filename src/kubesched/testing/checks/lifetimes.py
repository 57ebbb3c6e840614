"""Data that lives longer than it should: past its pod's attempt, or outside a what-if world."""

import io
import reprlib
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise, permutations
from types import FrameType
from typing import Any

import numpy as np

from kubesched.framework.status import PluginError
from kubesched.objects import Pod
from kubesched.scheduler.decide import decide
from kubesched.testing.checks.harness import FaultInjector, Harness, PluginAnswers, PluginUnderTest
from kubesched.testing.checks.inputs import Inputs
from kubesched.testing.checks.introspection import Saved, differing, freeze, shown
from kubesched.testing.checks.reads import profiled
from kubesched.testing.checks.report import CheckResult

_USE_STATE = 'Keep it in the CycleState: KEY = StateKey("..."), then state[KEY] = value.'
_LATE_METHODS = ("pre_bind", "bind", "post_bind", "unreserve")
_MOST_PAIRS = 12

_Placement = tuple[Pod, str]


def per_pod_data(subject: PluginUnderTest, inputs: Inputs) -> CheckResult:
    with Harness(subject, inputs.everything) as harness:
        answers = harness.answers(*inputs.pods)
    if all(answer.error for answer in answers):
        return CheckResult("untested", f"every pod failed with: {answers[0].error}")
    if (found := _carried_over(subject, inputs, answers)) is not None:
        return found
    if not subject.has(*_LATE_METHODS):
        return CheckResult("passed", "no pod's answer depended on the pod before it")
    overlapped, candidates = 0, dict[str, None]()
    for first, second in _pairs(inputs, answers):
        variables = _overwritten(subject, inputs, first, second)
        overlapped += variables is not None
        candidates |= dict.fromkeys(variables or ())
        if variables and (found := _misread(subject, inputs, first, second, variables)):
            return found
    if not overlapped:
        return CheckResult("untested", "no two pods got as far as binding. Give samples that do.")
    if candidates:
        names = ", ".join(candidates)
        return CheckResult(
            "passed", f"each pod overwrites {names}, but no binding cycle acted on that"
        )
    return CheckResult("passed", "no binding cycle was affected by the next pod's scheduling cycle")


def _carried_over(
    subject: PluginUnderTest, inputs: Inputs, forwards: list[PluginAnswers]
) -> CheckResult | None:
    def after(earlier: Pod, pod: Pod) -> tuple[PluginAnswers, dict[str, Saved]]:
        with Harness(subject, inputs.everything) as harness:
            harness.answers(earlier)
            left = harness.variables()
            return harness.answers(pod)[0], left

    with Harness(subject, inputs.everything) as harness:
        backwards = harness.answers(*inputs.pods[::-1])[::-1]
    candidates = [pod for pod, a, b in zip(inputs.pods, forwards, backwards, strict=True) if a != b]
    for pod in candidates[:3]:
        # After itself, so that a plugin which merely counts its calls does not fail.
        (usual, own), (again, _) = after(pod, pod), after(pod, pod)
        for earlier in inputs.pods if usual == again else ():
            answer, left = after(earlier, pod)
            if answer != usual and (names := differing(left, own)):
                node = answer.differs_on(usual)
                steps = (
                    f"{inputs.describe(earlier)} is tried, and leaves {shown(left, names)}.",
                    f"{inputs.describe(pod)} is next. It {answer.on(node)}.",
                    f"Without {earlier.name} before it, it {usual.on(node)}.",
                )
                summary = f"{', '.join(names)} carries one pod's data into the next pod's attempt"
                return CheckResult("failed", summary, steps, _USE_STATE)
    return None


def _pairs(inputs: Inputs, answers: list[PluginAnswers]) -> list[tuple[_Placement, _Placement]]:
    """Each pod with the next: on different nodes, and on the same one."""
    fitting = [(pod, v.feasible) for pod, v in zip(inputs.pods, answers, strict=True) if v.fits]
    pairs = []
    for (one, its_nodes), (other, others_nodes) in pairwise(fitting):
        shared = [name for name in its_nodes if name in others_nodes]
        apart = [name for name in others_nodes if name != its_nodes[0]]
        pairs += [((one, its_nodes[0]), (other, name)) for name in apart[-1:]]
        pairs += [((one, name), (other, name)) for name in shared[-1:]]
    return pairs[:_MOST_PAIRS]


def _overwritten(
    subject: PluginUnderTest, inputs: Inputs, first: _Placement, second: _Placement
) -> list[str] | None:
    """The variables that hold what the latest pod put there, whatever came before.

    A total or a ledger depends on both pods. None if the two cannot both be held.
    """
    runs = []
    for order in permutations((first, second)):
        with Harness(subject, inputs.everything) as harness:
            states = []
            for pod, node in order:
                harness.attempt(pod, "wait", node)
                states.append(harness.variables())
                if not harness.placed_on(pod):
                    return None
        if not differing(*states):
            return []
        runs.append(states)
    (one, then_other), (other, then_one) = runs
    mixed = differing(then_other, other) + differing(then_one, one)
    return [name for name in differing(one, other) if name not in mixed]


def _misread(
    subject: PluginUnderTest,
    inputs: Inputs,
    first: _Placement,
    second: _Placement,
    names: list[str],
) -> CheckResult | None:
    """Fails only if putting the first pod's values back changes what its binding does."""
    for order in permutations((first, second)):
        (pod, _), (other, _) = order
        for succeeds in (True, False):
            run = _Overlap(subject, inputs, order, names, succeeds)
            restored, overlapped = run.effects(restore=True), run.effects(restore=False)
            if overlapped == restored or overlapped != run.effects(restore=False):
                continue
            method = " or ".join(run.readers) or "the plugin"
            ending = "goes on" if succeeds else "fails"
            steps = (
                f"{inputs.describe(pod)} gets {run.nodes[0]}, and leaves {shown(run.own, names)}.",
                f"Before it is bound, {inputs.describe(other)} gets {run.nodes[1]}, and leaves "
                f"{shown(run.theirs, names)}.",
                f"The binding cycle of {pod.name} {ending}, and {method} acts on the value that "
                f"{other.name} left.",
            )
            summary = f"{', '.join(names)} is overwritten while the pod before still needs it"
            return CheckResult("failed", summary, steps, _USE_STATE)
    return None


@dataclass
class _Overlap:
    """Holds one pod at Permit, schedules another, and records the first one's binding cycle."""

    subject: PluginUnderTest
    inputs: Inputs
    order: tuple[_Placement, ...]
    names: list[str]
    succeeds: bool
    readers: dict[str, None] = field(default_factory=dict)
    """The functions that ran and mention one of the variables."""

    def effects(self, *, restore: bool) -> list[tuple[Any, ...]]:
        """What the binding cycle returns, calls, prints and leaves in other variables."""
        (pod, node), (other, others_node) = self.order
        self._effects: list[tuple[Any, ...]] = []
        with Harness(self.subject, self.inputs.everything) as harness:
            harness.attempt(pod, "wait", node)
            self.own = harness.variables()
            harness.attempt(other, "wait", others_node)
            self.theirs = harness.variables()
            self.nodes = harness.placed_on(pod), harness.placed_on(other)
            for name in self.names if restore else ():
                if name in self.own:
                    self.own[name].restore()
            if (waiting := harness.framework.handle.waiting_pod(pod)) is None:
                return []
            for plugin in waiting.pending_plugins if self.succeeds else ():
                waiting.allow(plugin)
            waiting.reject(FaultInjector.name, "injected failure")
            del harness.injector.faults[pod.key]
            with redirect_stdout(io.StringIO()) as printed, profiled(self._note):
                harness.run()
            rest = {n: s.frozen for n, s in harness.variables().items() if n not in self.names}
        return [*self._effects, (printed.getvalue(), rest)]

    def _note(self, frame: FrameType, event: str, argument: object) -> None:
        own, code, caller = self.subject.internals.code, frame.f_code, frame.f_back
        if event == "call" and code in own:
            mentioned = {*code.co_names, *code.co_freevars}
            if any(name.rpartition(".")[2] in mentioned for name in self.names):
                self.readers[f"{code.co_name}()"] = None
        elif event == "return" and code in own and code.co_name in _LATE_METHODS:
            self._effects.append((code.co_name, freeze(argument)))
        elif event == "call" and code not in own and caller is not None and caller.f_code in own:
            module = frame.f_globals.get("__name__", "")
            # Reading an object or the cluster is no effect.
            if not module.startswith(("kubesched.objects", "kubesched.cluster")):
                self._effects.append((code.co_name, freeze(dict(frame.f_locals), 4)))


def clones(subject: PluginUnderTest, inputs: Inputs) -> CheckResult:
    if not subject.has("filter", "filter_node") or not subject.has("pre_filter", "add_pod"):
        return CheckResult("n/a", "it prepares no state for Filter")
    tried = 0
    with Harness(subject, inputs.everything) as harness:
        for pod in inputs.pods:
            try:
                result = harness.between_cycles(partial(_what_if, harness, inputs, pod))
            except PluginError:
                continue
            if isinstance(result, CheckResult):
                return result
            tried += result
    if not tried:
        return CheckResult(
            "untested", "no pod got to Filter in a what-if run. Give samples that do."
        )
    return CheckResult("passed", "what-if runs left the original state as it was")


async def _what_if(harness: Harness, inputs: Inputs, pod: Pod) -> CheckResult | bool:
    """Whether the plugin took part, or its mistake."""
    filtering, nodes = harness.framework.filtering, harness.scheduler.cluster.nodes
    decision = await decide(harness.framework, pod, pick=False, preview=False)
    state, search = decision.state, decision.search
    is_skipped = harness.instance.name in state._attempt.skip_filter
    if search is None or search.pre_filter.rejections or is_skipped:
        return False
    fix = "Leave out clone= from the StateKey, or give it a function that copies all that changes."
    start = f"pre_filter() prepares the state of {inputs.describe(pod)}."
    before = (await filtering.filter(state, pod, nodes)).feasible
    is_steady = np.array_equal(before, (await filtering.filter(state, pod, nodes)).feasible)
    for point, method in (("RemovePod", "remove_pod"), ("AddPod", "add_pod")):
        hook = harness.hook(f"PreFilterExtension{point}")
        if hook is None:
            break
        for node, other in [(each, other) for each in nodes for other in each.pods]:
            values = {
                key: (freeze(each), reprlib.repr(each)) for key, each in state._values.items()
            }
            hook.call(state.clone(), pod, other, node)
            for key, value in state._values.items():
                if key in values and freeze(value) != values[key][0]:
                    steps = (
                        start,
                        f"A what-if run clones it, and calls {method}() on the clone, for "
                        f"{inputs.describe(other)} on {node.name}.",
                        f"The original has changed too, from {values[key][1]} to "
                        f"{reprlib.repr(value)}.",
                    )
                    summary = f'a clone shares "{key.name}" with its original'
                    return CheckResult("failed", summary, steps, fix)
    await filtering.filter(state, pod, nodes.without(nodes.pods_below(2**31).ids))
    changed = np.flatnonzero(before != (await filtering.filter(state, pod, nodes)).feasible)
    if is_steady and len(changed):
        name, was = nodes[changed[0]].name, "fits" if before[changed[0]] else "is rejected on"
        steps = (
            f"{start} The pod {was} {name}.",
            "A what-if run on a clone takes the other pods off their nodes, as preemption does.",
            f"With the original state and the real cluster, the answer for {name} is now reversed.",
        )
        fix = "Change only the state that add_pod() and remove_pod() are given, and let it clone."
        return CheckResult("failed", "a what-if run changes the answer outside it", steps, fix)
    return True
