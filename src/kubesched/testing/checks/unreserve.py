"""Unreserve must undo Reserve, and do nothing where Reserve never ran."""

from contextlib import ExitStack
from typing import NamedTuple
from unittest.mock import patch

from kubesched.objects import Pod
from kubesched.testing.checks.harness import PluginAnswers, Setup, fitting
from kubesched.testing.checks.inputs import Inputs, renamed
from kubesched.testing.checks.introspection import Saved, differing, shown
from kubesched.testing.checks.report import CheckResult, Mistake, not_applicable, passed, untested

# A leak shows only once it has used something up.
_REPEATS = (1, 8, 128)
_PROBES = 4
_MOST_PODS = 32
_CLEANUP_SECONDS = 30

_BEFORE_RESERVE = "An earlier plugin fails at Reserve, so reserve() is not called."
_AFTER_RESERVE = "reserve() is called, and then a later plugin fails at Reserve."
_AFTER_PERMIT = "permit() lets it through, and then its binding fails."


class _TrialResult(NamedTuple):
    reached: bool
    crash: str
    variables: dict[str, Saved]
    answers: list[PluginAnswers]
    placements: list[str]
    """Where further pods of the same sort went."""


def unreserve(inputs: Inputs) -> CheckResult:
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
        inputs, errors = self.inputs, self.inputs.subject.unreserve_errors
        failing = [renamed(self.pod, f"{self.pod.name}-copy-{n}") for n in range(count)]
        probes = [renamed(self.pod, f"{self.pod.name}-next-{n}") for n in range(_PROBES)]
        setup: Setup = "injector first" if self.failure == _BEFORE_RESERVE else "usual"
        point = "PreBind" if self.failure == _AFTER_PERMIT and not mute else "Reserve"
        with inputs.harness(*failing, *probes, setup=setup) as harness:
            errors.clear()
            with ExitStack() as muting:
                for hook in harness.hooks.values():
                    if mute and hook.point in ("Reserve", "Unreserve"):
                        muting.enter_context(patch.object(hook, "function", lambda *_: None))
                for pod in failing:
                    harness.attempt(pod, f"fail at {point}", self.node)
            crash = "".join(errors[:1])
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
