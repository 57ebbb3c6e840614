"""Unreserve must undo Reserve, and do nothing where Reserve never ran."""

from collections.abc import Collection
from typing import NamedTuple

from kubesched.objects import Pod
from kubesched.testing.checks.anatomy import Saved, differing, shown
from kubesched.testing.checks.report import CheckResult
from kubesched.testing.checks.rig import PluginAnswers, PluginUnderTest, Rig
from kubesched.testing.checks.scene import Scene, renamed

# A leak shows only once it has used something up.
_REPEATS = (1, 8, 128)
_PROBES = 4
_MOST_PODS = 32
_PATIENCE = 30
_CALLS = "scheduler_framework_extension_point_duration_seconds_count"


class _InjectedFailure(NamedTuple):
    point: str
    reserved: bool
    story: str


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


class _Aftermath(NamedTuple):
    reached: bool
    crash: str
    variables: dict[str, Saved]
    verdicts: list[PluginAnswers]
    placements: list[str]
    """Where further pods of the same sort went."""


def unreserve(subject: PluginUnderTest, scene: Scene) -> CheckResult:
    if not subject.has("reserve", "unreserve"):
        return CheckResult("n/a", "it has no reserve()")
    with Rig(subject, scene.everything) as rig:
        verdicts = rig.look(*scene.pods)
    fitting = [(pod, v) for pod, v in zip(scene.pods, verdicts, strict=True) if v.fits]
    reached, residue = False, dict[str, None]()
    for pod, verdict in fitting[:_MOST_PODS]:
        for failure in _FAILURES + [_AFTER_PERMIT] * subject.has("permit"):
            trial = _FailedAttempt(subject, scene, pod, verdict.feasible[0], failure)
            if (found := trial.convict(harmless=residue)) is not None:
                return found
            reached |= trial.reached
            residue |= dict.fromkeys(trial.residue)
    if not reached:
        return CheckResult("untested", "no pod got to Reserve. Give samples that do.")
    if residue:
        return CheckResult(
            "passed", f"a failed attempt changes {', '.join(residue)}, but no decision"
        )
    return CheckResult(
        "passed", "a failed attempt left nothing behind, whether or not reserve() ran"
    )


class _FailedAttempt:
    def __init__(
        self, subject: PluginUnderTest, scene: Scene, pod: Pod, node: str, failure: _InjectedFailure
    ) -> None:
        self._subject, self._scene, self._failure = subject, scene, failure
        self._pod, self._node = pod, node
        self.reached = False
        self.residue: list[str] = []

    def convict(self, *, harmless: Collection[str]) -> CheckResult | None:
        """`harmless` are the variables whose residue has been piled up before, to no effect."""
        for count in _REPEATS:
            real, muted = self._run(count), self._run(count, mute=True)
            if not real.reached:
                break
            self.reached = True
            if real.crash:
                return self._guilty(f"It fails: {real.crash}", count=1)
            self.residue = differing(real.variables, muted.variables)
            left = f"That leaves {shown(real.variables, self.residue)}. " if self.residue else ""
            if (harm := self._harm(real, muted)) and not self._harm(muted, self._run(count, True)):
                return self._guilty(left + harm, count=count)
            if kept := [name for name in self.residue if self._names_the_pod(real, name)]:
                left = shown(real.variables, kept)
                return self._guilty(f"Even when the pod has been deleted, {left}.", count=count)
            if all(name in harmless for name in self.residue):
                break
        return None

    def _run(self, count: int, mute: bool = False) -> _Aftermath:
        """With `mute`, the pods fail at Reserve without the plugin hearing of it."""
        scene, crashes = self._scene, self._subject.crashes
        doomed = [renamed(self._pod, f"{self._pod.name}-copy-{n}") for n in range(count)]
        probes = [renamed(self._pod, f"{self._pod.name}-next-{n}") for n in range(_PROBES)]
        objects = [*scene.everything, *doomed, *probes]
        with Rig(self._subject, objects, first=not self._failure.reserved) as rig:
            hooks = [hook for hook in rig.hooks if hook.point in ("Reserve", "Unreserve")]
            functions = [hook.function for hook in hooks]
            for hook in hooks if mute else ():
                hook.function = lambda *arguments: None
            crashes.clear()
            for pod in doomed:
                rig.cue(pod, f"fail at {'Reserve' if mute else self._failure.point}", self._node)
                rig.stagehand.cues.pop(pod.key, None)
            errors = [crash.error for crash in crashes if crash.where == "Unreserve"]
            # A pod that the plugin itself still holds at Permit has not failed.
            is_held = any(map(rig.placed_on, doomed))
            reached = not is_held and bool(rig.metric(_CALLS, extension_point="Unreserve"))
            for hook, function in zip(hooks, functions, strict=True):
                hook.function = function
            # Time for a plugin that cleans up late, or that shuns a node for a while.
            verdicts = rig.run_for(_PATIENCE).look(*scene.pods)
            for pod in doomed:
                rig.delete(Pod, pod.key)
            variables = rig.run_for(_PATIENCE).variables()
            for pod in probes:
                rig.cue(pod, node=self._node)
            placements = [rig.placed_on(pod) for pod in probes]
        crash = "".join(map(_worded, errors[:1]))
        return _Aftermath(reached, crash, variables, verdicts, placements)

    def _harm(self, real: _Aftermath, usual: _Aftermath) -> str:
        for pod, now, before in zip(self._scene.pods, real.verdicts, usual.verdicts, strict=True):
            if now != before:
                node = now.differs_on(before)
                return f"Now {pod.name} {now.on(node)}. Otherwise it {before.on(node)}."
        if real.placements == usual.placements:
            return ""
        went, would = (", ".join(n or "nowhere" for n in each.placements) for each in (real, usual))
        return f"The next {_PROBES} such pods go to {went}. Otherwise they go to {would}."

    def _names_the_pod(self, aftermath: _Aftermath, name: str) -> bool:
        """A list that does is a log, but a dict or a set is a ledger."""
        saved = aftermath.variables.get(name)
        is_ledger = saved is not None and isinstance(saved.value, dict | set)
        return is_ledger and saved is not None and f"{self._pod.name}-copy-" in repr(saved.frozen)

    def _guilty(self, outcome: str, *, count: int) -> CheckResult:
        called = (
            "unreserve() is called." if self._subject.has("unreserve") else "Nothing undoes it."
        )
        again = f" All this happens to {count} such pods." if count > 1 else ""
        steps = (
            f"A pod like {self._scene.describe(self._pod)} gets {self._node}.",
            self._failure.story,
            called + again,
            outcome,
        )
        if not self._failure.reserved:
            fix = "Note in the state what reserve() took, and give back only that."
            return CheckResult("failed", "unreserve() breaks when reserve() never ran", steps, fix)
        fix = "Have unreserve() give back all that reserve() took."
        return CheckResult("failed", "what reserve() took is not given back", steps, fix)


def _worded(error: BaseException) -> str:
    return str(error) if type(error) is RuntimeError else f"{type(error).__name__}: {error}"
