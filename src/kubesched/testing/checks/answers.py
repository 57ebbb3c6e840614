"""Checks of single answers: that they come, in time and in range, and alike for like pods."""

import traceback
from collections.abc import Iterator
from pathlib import Path
from time import perf_counter

from kubesched.cluster import fingerprint
from kubesched.framework.status import Status
from kubesched.objects import Node, Pod
from kubesched.queue import QueuedPod
from kubesched.scheduler import Decision, Observer
from kubesched.testing.checks.report import CheckResult
from kubesched.testing.checks.rig import PluginAnswers, PluginUnderTest, Rig
from kubesched.testing.checks.scene import Scene, renamed, resident

SPEED_NODES = 1000
_TRIES = 5


def exceptions(subject: PluginUnderTest, plain: Scene) -> CheckResult:
    """Only on the samples and on plain objects, since a made-up value may well be nonsense."""
    for pod in plain.pods:
        subject.crashes.clear()
        with Rig(subject, plain.everything) as rig:
            (verdict,) = rig.look(pod)
            rig.cue(pod)
        for where, error in subject.crashes:
            codes = subject.anatomy.code
            frames = traceback.walk_tb(error.__traceback__)
            lines = [
                f" in {Path(frame.f_code.co_filename).name}, line {line}"
                for frame, line in frames
                if frame.f_code in codes
            ]
            steps = (
                f"{pod.name} is tried on {', '.join(node.name for node in plain.nodes[:3])}.",
                f"{where} raises {type(error).__name__}: {error}{''.join(lines[-1:])}.",
            )
            fix = "Allow for pods and nodes that lack what the plugin looks for."
            return CheckResult(
                "failed", "an exception fails every attempt of such a pod", steps, fix
            )
        if "; return " in verdict.error or "it needs one bool" in verdict.error:
            steps = (f"{pod.name} is tried.", f"The attempt fails with: {verdict.error}")
            return CheckResult("failed", "an answer has the wrong form", steps)
    return CheckResult("passed", "none on a plain pod, or on the samples")


def scores(subject: PluginUnderTest, scene: Scene) -> CheckResult:
    if not subject.has("score", "score_node"):
        return CheckResult("n/a", "it scores no nodes")
    seen: set[int] = set()
    for nodes, residents in _score_settings(scene):
        with Rig(subject, [*scene.others, *nodes, *residents, *scene.pods]) as rig:
            verdicts = rig.look(*scene.pods)
        for pod, verdict in zip(scene.pods, verdicts, strict=True):
            seen.update(each for each in verdict.nodes.values() if isinstance(each, int))
            if "invalid score" in verdict.error or "; return a number" in verdict.error:
                crowd = f", with {len(residents)} other pods" if residents else ""
                steps = (
                    f"The nodes are {', '.join(map(scene.describe, nodes))}{crowd}.",
                    f"{scene.describe(pod)} is scored.",
                    f"The attempt fails: {verdict.error.rpartition('Score plugins: ')[2]}",
                )
                fix = "Keep scores within 0 and 100, or scale them in normalize_score()."
                return CheckResult("failed", "a score is not a number from 0 to 100", steps, fix)
    if not any(seen):
        return CheckResult("untested", "it gave no node any points. Give samples that earn some.")
    return CheckResult("passed", f"they ranged from {min(seen)} to {max(seen)}")


def _score_settings(scene: Scene) -> Iterator[tuple[list[Node], list[Pod]]]:
    """Twins first, which make a short story and leave a normalizer no spread to divide by."""
    for node in scene.nodes:
        yield [node, renamed(node, f"{node.name}-twin")], []
    yield scene.nodes, scene.residents
    small = {"spec": {"containers": [{"name": "main", "image": "registry.example/app:1"}]}}
    models = [pod.patched(small) for pod in scene.pods]
    crowd = [
        resident(renamed(models[n % len(models)], f"crowd-{n}"), scene.nodes[0].name)
        for n in range(105)
    ]
    yield scene.nodes, crowd


def sharing_key(subject: PluginUnderTest, scene: Scene) -> CheckResult:
    if not subject.has("sharing_key"):
        return CheckResult("n/a", "it has no sharing_key(), so each of its pods is judged alone")
    if not subject.has("pre_filter", "filter", "filter_node"):
        return CheckResult("n/a", "it filters no nodes")
    rejected = False
    with Rig(subject, scene.everything) as rig:
        hook = rig.hook("SharingKey")
        assert hook is not None
        for pod in scene.pods:
            changes, variants = zip(*_variants(pod, scene), strict=True)
            usual, again, *verdicts = rig.look(pod, pod, *variants, scores=False)
            try:
                keys = [hook.call(each) for each in (pod, *variants)]
                own, *prints = [None if isinstance(k, Status) else fingerprint(k) for k in keys]
            except (TypeError, OverflowError) as error:
                fix = "Build it from strings, numbers, lists, dicts and parts of the pod."
                steps = (f"The key of {pod.name} cannot be compared: {error}.",)
                return CheckResult(
                    "failed", "the key is of no use, so nothing is shared", steps, fix
                )
            for change, variant, key, verdict in zip(
                changes, variants, prints, verdicts, strict=True
            ):
                rejected |= len(verdict.feasible) < len(verdict.nodes)
                # The queue adds the priority to every key.
                alike = own is not None and key == own and variant.priority == pod.priority
                if alike and usual == again and (node := _disputed(usual, verdict)):
                    steps_ = (
                        f"{scene.describe(pod)} {usual._replace(gate=None).on(node)}.",
                        f"A pod that differs only by {change} "
                        f"{verdict._replace(gate=None).on(node)}.",
                        f"Both have the key {keys[0]!r}, so they would wait as one group, and the "
                        "one that fits could be left asleep behind the other.",
                    )
                    fix = "Return all that PreFilter and Filter read of the pod."
                    return CheckResult("failed", "it leaves out a field that matters", steps_, fix)
    if not rejected:
        return CheckResult("untested", "it rejected no pod. Give samples that it rejects.")
    return CheckResult("passed", "pods with equal keys were rejected on the same nodes")


def _variants(pod: Pod, scene: Scene) -> Iterator[tuple[str, Pod]]:
    twin = renamed(pod, f"other-{pod.name}-twin")
    yield "its name", twin
    for trait in scene.traits_of(Pod):
        own = trait.of(pod)
        for value in trait.values:
            if value != own:
                yield trait.show(value), trait.set(twin, value)
    for other in scene.pods:
        if other is not pod:
            spec = pod.from_dict(twin.raw | {"spec": other.raw["spec"]})
            yield f"having the spec of {other.name}", spec


def _disputed(one: PluginAnswers, other: PluginAnswers) -> str:
    both = [name for name in one.nodes if name in other.nodes]
    return next((name for name in both if (name in one.feasible) != (name in other.feasible)), "")


def speed(subject: PluginUnderTest, scene: Scene, budget_ms: float | None) -> CheckResult:
    """The best of several tries, so that a busy machine does not convict a quick plugin."""
    if budget_ms is None:
        return CheckResult("n/a", "no budget was set")
    models = scene.nodes
    nodes = [
        renamed(models[n % len(models)], f"copy-{n}") for n in range(SPEED_NODES - len(models))
    ]
    with Rig(subject, [*scene.everything, *nodes]) as rig:
        watch = _Stopwatch(rig)
        slowest = 0.0
        for model in scene.pods:
            best = float("inf")
            for attempt in range(_TRIES):
                best = min(best, watch.time(renamed(model, f"{model.name}-try-{attempt}")))
                # The first try also pays for filling caches.
                if attempt and best <= budget_ms:
                    break
            else:
                return _too_slow(rig, scene, model, best, budget_ms)
            slowest = max(slowest, best)
    return CheckResult("passed", f"up to {slowest:.1f} ms per pod on {SPEED_NODES:,} nodes")


def _too_slow(
    rig: Rig, scene: Scene, pod: Pod, milliseconds: float, budget_ms: float
) -> CheckResult:
    steps = (
        f"{scene.describe(pod)} is scheduled on {SPEED_NODES:,} nodes, {_TRIES} times.",
        f"At best that takes {milliseconds:.0f} ms, during which no other pod is scheduled.",
        f"The whole scheduler is held to {1000 / milliseconds:.1f} such pods a second.",
    )
    fix = "Do I/O in the background with handle.spawn(), and shared work once in pre_filter()."
    if any(hook.per_node for hook in rig.hooks):
        fix += " filter() and score() answer for all nodes in one call."
    return CheckResult("failed", f"it takes more than {budget_ms:g} ms per pod", steps, fix)


class _Stopwatch(Observer):
    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self._decided_at: float | None = None
        rig.scheduler.observers.append(self)

    def decided(self, queued: QueuedPod, decision: Decision) -> None:
        if self._decided_at is None:
            self._decided_at = self._rig.now

    def time(self, pod: Pod) -> float:
        """Real milliseconds for the whole attempt, and virtual ones for its scheduling cycle."""
        rig, self._decided_at = self._rig, None
        rig.add(pod)
        since, started = rig.run().now, perf_counter()
        rig.cue(pod)
        seconds = perf_counter() - started
        slept = 0 if self._decided_at is None else self._decided_at - since
        rig.delete(Pod, pod.key)
        return (seconds + slept) * 1000
