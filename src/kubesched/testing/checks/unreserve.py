"""Unreserve must undo Reserve, and do nothing where Reserve never ran."""

from collections.abc import Collection, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import NamedTuple
from unittest.mock import patch

from kubesched.objects import Pod
from kubesched.testing.checks.harness import Harness, PluginAnswers, PluginUnderTest
from kubesched.testing.checks.inputs import Inputs, renamed
from kubesched.testing.checks.introspection import Saved, differing, shown
from kubesched.testing.checks.report import CheckResult

# A leak shows only once it has used something up.
_REPEATS = (1, 8, 128)
_PROBES = 4
_MOST_PODS = 32
_CLEANUP_SECONDS = 30


class _InjectedFailure(NamedTuple):
    point: str
    reserved: bool
    description: str


_FAILURES = [
    _InjectedFailure(
        "Reserve", False, "An earlier plugin fails at Reserve, so reserve() is not called."
    ),
    _InjectedFailure(
        "Reserve", True, "reserve() is called, and then a later plugin fails at Reserve."
    ),
]
_AFTER_PERMIT = _InjectedFailure(
    "PreBind", True, "permit() lets it through, and then its binding fails."
)


class _TrialResult(NamedTuple):
    reached: bool
    crash: str
    variables: dict[str, Saved]
    answers: list[PluginAnswers]
    placements: list[str]
    """Where further pods of the same sort went."""


def unreserve(subject: PluginUnderTest, inputs: Inputs) -> CheckResult:
    if not subject.has("reserve", "unreserve"):
        return CheckResult("n/a", "it has no reserve()")
    with Harness(subject, inputs.everything) as harness:
        answers = harness.answers(*inputs.pods)
    fitting = [(pod, v) for pod, v in zip(inputs.pods, answers, strict=True) if v.fits]
    reached, leftovers = False, dict[str, None]()
    for pod, answer in fitting[:_MOST_PODS]:
        for failure in _FAILURES + [_AFTER_PERMIT] * subject.has("permit"):
            trial = _FailedAttempt(subject, inputs, pod, answer.feasible[0], failure)
            if (found := trial.find_mistake(harmless=leftovers)) is not None:
                return found
            reached |= trial.reached
            leftovers |= dict.fromkeys(trial.leftovers)
    if not reached:
        return CheckResult("untested", "no pod got to Reserve. Give samples that do.")
    if leftovers:
        return CheckResult(
            "passed", f"a failed attempt changes {', '.join(leftovers)}, but no decision"
        )
    return CheckResult(
        "passed", "a failed attempt left nothing behind, whether or not reserve() ran"
    )


@dataclass
class _FailedAttempt:
    subject: PluginUnderTest
    inputs: Inputs
    pod: Pod
    node: str
    failure: _InjectedFailure
    reached: bool = False
    leftovers: Sequence[str] = ()

    def find_mistake(self, *, harmless: Collection[str]) -> CheckResult | None:
        """`harmless` are the variables that many failed attempts have changed to no effect."""
        for count in _REPEATS:
            real, muted = self._run(count), self._run(count, mute=True)
            if not real.reached:
                break
            self.reached = True
            if real.crash:
                return self._failure_report(f"It fails: {real.crash}", count=1)
            self.leftovers = differing(real.variables, muted.variables)
            left = (
                f"That leaves {shown(real.variables, self.leftovers)}. " if self.leftovers else ""
            )
            if (harm := self._harm(real, muted)) and not self._harm(muted, self._run(count, True)):
                return self._failure_report(left + harm, count=count)
            if kept := [name for name in self.leftovers if self._names_the_pod(real, name)]:
                left = shown(real.variables, kept)
                return self._failure_report(
                    f"Even when the pod has been deleted, {left}.", count=count
                )
            if all(name in harmless for name in self.leftovers):
                break
        return None

    def _run(self, count: int, mute: bool = False) -> _TrialResult:
        """With `mute`, the pods fail at Reserve without the plugin hearing of it."""
        inputs, errors = self.inputs, self.subject.unreserve_errors
        failing = [renamed(self.pod, f"{self.pod.name}-copy-{n}") for n in range(count)]
        probes = [renamed(self.pod, f"{self.pod.name}-next-{n}") for n in range(_PROBES)]
        objects = [*inputs.everything, *failing, *probes]
        with Harness(self.subject, objects, first=not self.failure.reserved) as harness:
            errors.clear()
            with ExitStack() as muting:
                for hook in harness.hooks:
                    if mute and hook.point in ("Reserve", "Unreserve"):
                        muting.enter_context(patch.object(hook, "function", lambda *_: None))
                for pod in failing:
                    point = "Reserve" if mute else self.failure.point
                    harness.attempt_once(pod, f"fail at {point}", self.node)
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

    def _names_the_pod(self, result: _TrialResult, name: str) -> bool:
        """Only a dict or a set counts as a ledger. A list that names the pod is a log."""
        saved = result.variables.get(name)
        ledger = saved.frozen if saved and isinstance(saved.value, dict | set) else None
        return f"{self.pod.name}-copy-" in repr(ledger)

    def _failure_report(self, outcome: str, *, count: int) -> CheckResult:
        called = "unreserve() is called." if self.subject.has("unreserve") else "Nothing undoes it."
        again = f" All this happens to {count} such pods." if count > 1 else ""
        steps = (
            f"A pod like {self.inputs.describe(self.pod)} gets {self.node}.",
            self.failure.description,
            called + again,
            outcome,
        )
        if not self.failure.reserved:
            fix = "Note in the state what reserve() took, and give back only that."
            return CheckResult("failed", "unreserve() breaks when reserve() never ran", steps, fix)
        fix = "Have unreserve() give back all that reserve() took."
        return CheckResult("failed", "what reserve() took is not given back", steps, fix)
