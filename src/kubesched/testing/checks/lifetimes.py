"""Data that lives longer than it should: past its pod's attempt, or outside a what-if world."""

import io
import reprlib
from contextlib import redirect_stdout
from itertools import pairwise, permutations
from types import FrameType
from typing import Any

import numpy as np

from kubesched.framework.cyclestate import CycleState
from kubesched.framework.status import PluginError
from kubesched.objects import Pod
from kubesched.testing.checks.anatomy import Saved, differing, freeze, shown
from kubesched.testing.checks.reads import profiled
from kubesched.testing.checks.report import CheckResult
from kubesched.testing.checks.rig import PluginAnswers, PluginUnderTest, Rig, Stagehand
from kubesched.testing.checks.scene import Scene

_USE_STATE = 'Keep it in the CycleState: KEY = StateKey("..."), then state[KEY] = value.'
_LATE_METHODS = ("pre_bind", "bind", "post_bind", "unreserve")
_MOST_PAIRS = 12

_Placement = tuple[Pod, str]


def per_pod_data(subject: PluginUnderTest, scene: Scene) -> CheckResult:
    with Rig(subject, scene.everything) as rig:
        verdicts = rig.look(*scene.pods)
    if all(verdict.error for verdict in verdicts):
        return CheckResult("untested", f"every pod failed with: {verdicts[0].error}")
    if (found := _carried_over(subject, scene, verdicts)) is not None:
        return found
    if not subject.has(*_LATE_METHODS):
        return CheckResult("passed", "no pod's answer depended on the pod before it")
    overlapped, suspects = 0, dict[str, None]()
    for first, second in _pairs(scene, verdicts):
        variables = _overwritten(subject, scene, first, second)
        overlapped += variables is not None
        suspects |= dict.fromkeys(variables or ())
        if variables and (found := _misread(subject, scene, first, second, variables)):
            return found
    if not overlapped:
        return CheckResult("untested", "no two pods got as far as binding. Give samples that do.")
    if suspects:
        names = ", ".join(suspects)
        return CheckResult(
            "passed", f"each pod overwrites {names}, but no binding cycle acted on that"
        )
    return CheckResult("passed", "no binding cycle was affected by the next pod's scheduling cycle")


def _carried_over(
    subject: PluginUnderTest, scene: Scene, forwards: list[PluginAnswers]
) -> CheckResult | None:
    def after(earlier: Pod, pod: Pod) -> tuple[PluginAnswers, dict[str, Saved]]:
        with Rig(subject, scene.everything) as rig:
            rig.look(earlier)
            left = rig.variables()
            return rig.look(pod)[0], left

    with Rig(subject, scene.everything) as rig:
        backwards = rig.look(*scene.pods[::-1])[::-1]
    suspects = [pod for pod, a, b in zip(scene.pods, forwards, backwards, strict=True) if a != b]
    for pod in suspects[:3]:
        # After itself, so that a plugin which merely counts its calls is not accused.
        (usual, own), (again, _) = after(pod, pod), after(pod, pod)
        for earlier in scene.pods if usual == again else ():
            verdict, left = after(earlier, pod)
            if verdict != usual and (names := differing(left, own)):
                node = verdict.differs_on(usual)
                steps = (
                    f"{scene.describe(earlier)} is tried, and leaves {shown(left, names)}.",
                    f"{scene.describe(pod)} is next. It {verdict.on(node)}.",
                    f"Without {earlier.name} before it, it {usual.on(node)}.",
                )
                summary = f"{', '.join(names)} carries one pod's data into the next pod's attempt"
                return CheckResult("failed", summary, steps, _USE_STATE)
    return None


def _pairs(scene: Scene, verdicts: list[PluginAnswers]) -> list[tuple[_Placement, _Placement]]:
    """Each pod with the next: on different nodes, and on the same one."""
    fitting = [(pod, v.feasible) for pod, v in zip(scene.pods, verdicts, strict=True) if v.fits]
    pairs = []
    for (one, its_nodes), (other, others_nodes) in pairwise(fitting):
        shared = [name for name in its_nodes if name in others_nodes]
        apart = [name for name in others_nodes if name != its_nodes[0]]
        pairs += [((one, its_nodes[0]), (other, name)) for name in apart[-1:]]
        pairs += [((one, name), (other, name)) for name in shared[-1:]]
    return pairs[:_MOST_PAIRS]


def _overwritten(
    subject: PluginUnderTest, scene: Scene, first: _Placement, second: _Placement
) -> list[str] | None:
    """The variables that hold what the latest pod put there, whatever came before.

    A total or a ledger depends on both pods. None if the two cannot both be held.
    """
    runs = []
    for order in permutations((first, second)):
        with Rig(subject, scene.everything) as rig:
            states = []
            for pod, node in order:
                rig.cue(pod, "wait", node)
                states.append(rig.variables())
                if not rig.placed_on(pod):
                    return None
        if not differing(*states):
            return []
        runs.append(states)
    (one, then_other), (other, then_one) = runs
    mixed = differing(then_other, other) + differing(then_one, one)
    return [name for name in differing(one, other) if name not in mixed]


def _misread(
    subject: PluginUnderTest, scene: Scene, first: _Placement, second: _Placement, names: list[str]
) -> CheckResult | None:
    """Convicts only if putting the first pod's values back changes what its binding does."""
    for order in permutations((first, second)):
        (pod, _), (rival, _) = order
        for succeeds in (True, False):
            run = _Overlap(subject, scene, order, names, succeeds)
            mended, overlapped = run.effects(mend=True), run.effects(mend=False)
            if overlapped == mended or overlapped != run.effects(mend=False):
                continue
            method = " or ".join(run.readers) or "the plugin"
            ending = "goes on" if succeeds else "fails"
            steps = (
                f"{scene.describe(pod)} gets {run.nodes[0]}, and leaves {shown(run.own, names)}.",
                f"Before it is bound, {scene.describe(rival)} gets {run.nodes[1]}, and leaves "
                f"{shown(run.theirs, names)}.",
                f"The binding cycle of {pod.name} {ending}, and {method} acts on the value that "
                f"{rival.name} left.",
            )
            summary = f"{', '.join(names)} is overwritten while the pod before still needs it"
            return CheckResult("failed", summary, steps, _USE_STATE)
    return None


class _Overlap:
    """Holds one pod at Permit, schedules another, and records the first one's binding cycle."""

    def __init__(
        self,
        subject: PluginUnderTest,
        scene: Scene,
        order: tuple[_Placement, ...],
        names: list[str],
        succeeds: bool,
    ) -> None:
        self._subject, self._scene, self._order = subject, scene, order
        self._names, self._succeeds = names, succeeds
        self._effects: list[tuple[Any, ...]] = []
        self.readers: dict[str, None] = {}
        """The functions that ran and mention one of the variables."""

    def effects(self, *, mend: bool) -> list[tuple[Any, ...]]:
        """Its results, calls to the outside, output, other variables."""
        (pod, node), (rival, rivals_node) = self._order
        self._effects = []
        with Rig(self._subject, self._scene.everything) as rig:
            rig.cue(pod, "wait", node)
            self.own = rig.variables()
            rig.cue(rival, "wait", rivals_node)
            self.theirs = rig.variables()
            self.nodes = rig.placed_on(pod), rig.placed_on(rival)
            for name in self._names if mend else ():
                if name in self.own:
                    self.own[name].restore()
            if (waiting := rig.framework.handle.waiting_pod(pod)) is None:
                return []
            for plugin in waiting.pending_plugins if self._succeeds else ():
                waiting.allow(plugin)
            waiting.reject(Stagehand.name, "on cue")
            del rig.stagehand.cues[pod.key]
            with redirect_stdout(io.StringIO()) as printed, profiled(self._note):
                rig.run()
            rest = {n: s.frozen for n, s in rig.variables().items() if n not in self._names}
        return [*self._effects, (printed.getvalue(), rest)]

    def _note(self, frame: FrameType, event: str, argument: object) -> None:
        own, code, caller = self._subject.anatomy.code, frame.f_code, frame.f_back
        if event == "call" and code in own:
            mentioned = {*code.co_names, *code.co_freevars}
            if any(name.rpartition(".")[2] in mentioned for name in self._names):
                self.readers[f"{code.co_name}()"] = None
        elif event == "return" and code in own and code.co_name in _LATE_METHODS:
            self._effects.append((code.co_name, freeze(argument)))
        elif event == "call" and code not in own and caller is not None and caller.f_code in own:
            module = frame.f_globals.get("__name__", "")
            # Reading an object or the cluster is no effect.
            if not module.startswith(("kubesched.objects", "kubesched.cluster")):
                self._effects.append((code.co_name, freeze(dict(frame.f_locals), 4)))


def clones(subject: PluginUnderTest, scene: Scene) -> CheckResult:
    if not subject.has("filter", "filter_node") or not subject.has("pre_filter", "add_pod"):
        return CheckResult("n/a", "it prepares no state for Filter")
    tried = 0
    with Rig(subject, scene.everything) as rig:
        for pod in scene.pods:
            try:
                result = rig.complete(_what_if(rig, scene, pod))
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


async def _what_if(rig: Rig, scene: Scene, pod: Pod) -> CheckResult | bool:
    """Whether the plugin took part, or a conviction."""
    filtering, nodes, state = rig.framework.filtering, rig.scheduler.cluster.nodes, CycleState()
    outcome = await filtering.pre_filter(state, pod, nodes)
    if outcome.rejections or rig.instance.name in state._attempt.skip_filter:
        return False
    fix = "Leave out clone= from the StateKey, or give it a function that copies all that changes."
    start = f"pre_filter() prepares the state of {scene.describe(pod)}."
    # Filter first, since it may fill caches in the state, which does no harm.
    before = (await filtering.filter(state, pod, nodes)).feasible
    is_steady = np.array_equal(before, (await filtering.filter(state, pod, nodes)).feasible)
    for point, method in (("RemovePod", "remove_pod"), ("AddPod", "add_pod")):
        hook = rig.hook(f"PreFilterExtension{point}")
        if hook is None:
            break
        for node, other in [(each, other) for each in nodes for other in each.pods]:
            values = {key: (freeze(each), reprlib.repr(each)) for key, each in _items(state)}
            hook.call(state.clone(), pod, other, node)
            for key, value in _items(state):
                if key in values and freeze(value) != values[key][0]:
                    steps = (
                        start,
                        f"A what-if run clones it, and calls {method}() on the clone, for "
                        f"{scene.describe(other)} on {node.name}.",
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


def _items(state: CycleState) -> list[tuple[Any, Any]]:
    return list(state._values.items())
