"""The checks that need one attempt at a time: exceptions, scores, sharing key and speed."""

import traceback
from collections.abc import Iterator
from pathlib import Path
from time import perf_counter
from types import FrameType
from typing import Any

from kubesched.cluster import fingerprint
from kubesched.framework.status import Code, Rejection, Status
from kubesched.objects import Node, Pod
from kubesched.queue import QueuedPod
from kubesched.scheduler import Decision, Observer
from kubesched.testing.checks.harness import Harness, PluginAnswers, PluginUnderTest
from kubesched.testing.checks.inputs import Inputs, placed_copy, renamed
from kubesched.testing.checks.reads import profiled
from kubesched.testing.checks.report import CheckResult

SPEED_NODES = 1000
_TRIES = 5


def exceptions(subject: PluginUnderTest, plain: Inputs) -> CheckResult:
    """Only on the samples and on plain objects, since a generated value may well be nonsense."""
    for pod in plain.pods:
        subject.crashes.clear()
        with Harness(subject, plain.everything) as harness:
            refusal = _refusal(harness, pod, scores=False)
            harness.answers(pod)
            harness.attempt(pod)
        for where, error in subject.crashes:
            codes = subject.internals.code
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
        if refusal:
            steps = (f"{pod.name} is tried.", f"The attempt fails with: {refusal}")
            return CheckResult("failed", "an answer has the wrong form", steps)
    return CheckResult("passed", "none on a plain pod, or on the samples")


def _refusal(harness: Harness, pod: Pod, *, scores: bool) -> str:
    """The attempt's error if the scheduler refused an answer; not one that the plugin made."""
    subject, returned = harness.subject, list[Any]()

    def note(frame: FrameType, event: str, value: Any) -> None:
        if event == "return" and frame.f_code in subject.internals.code:
            returned.extend(value if type(value) in (list, tuple) else [value])

    crashes = len(subject.crashes)
    with profiled(note):
        (answer,) = harness.answers(pod, scores=scores)
    statuses = (each.status if isinstance(each, Rejection) else each for each in returned)
    is_own = any(isinstance(each, Status) and each.code is Code.ERROR for each in statuses)
    return "" if is_own or len(subject.crashes) > crashes else answer.error


def scores(subject: PluginUnderTest, inputs: Inputs) -> CheckResult:
    if not subject.has("score", "score_node"):
        return CheckResult("n/a", "it scores no nodes")
    seen: set[int] = set()
    for nodes, placed in _score_settings(inputs):
        with Harness(subject, [*inputs.others, *nodes, *placed, *inputs.pods]) as harness:
            for pod, answer in zip(inputs.pods, harness.answers(*inputs.pods), strict=True):
                seen.update(each for each in answer.nodes.values() if isinstance(each, int))
                if not answer.error or harness.answers(pod, scores=False)[0].error:
                    continue
                if refusal := _refusal(harness, pod, scores=True):
                    others = f", with {len(placed)} other pods" if placed else ""
                    steps = (
                        f"The nodes are {', '.join(map(inputs.describe, nodes))}{others}.",
                        f"{inputs.describe(pod)} is scored.",
                        f"The attempt fails: {refusal}",
                    )
                    fix = "Keep scores within 0 and 100, or scale them in normalize_score()."
                    summary = "a score is not a number from 0 to 100"
                    return CheckResult("failed", summary, steps, fix)
    if not any(seen):
        return CheckResult("untested", "it gave no node any points. Give samples that earn some.")
    return CheckResult("passed", f"they ranged from {min(seen)} to {max(seen)}")


def _score_settings(inputs: Inputs) -> Iterator[tuple[list[Node], list[Pod]]]:
    """Two equal nodes first: that is short to report, and has a normalizer divide by zero."""
    for node in inputs.nodes:
        yield [node, renamed(node, f"{node.name}-twin")], []
    yield inputs.nodes, inputs.placed
    small = {"spec": {"containers": [{"name": "main", "image": "registry.example/app:1"}]}}
    models = [pod.patched(small) for pod in inputs.pods]
    many = [
        placed_copy(renamed(models[n % len(models)], f"many-{n}"), inputs.nodes[0].name)
        for n in range(105)
    ]
    yield inputs.nodes, many


def sharing_key(subject: PluginUnderTest, inputs: Inputs) -> CheckResult:
    if not subject.has("sharing_key"):
        return CheckResult("n/a", "it has no sharing_key(), so each of its pods is judged alone")
    if not subject.has("pre_filter", "filter", "filter_node"):
        return CheckResult("n/a", "it filters no nodes")
    rejected = False
    with Harness(subject, inputs.everything) as harness:
        hook = harness.hook("SharingKey")
        assert hook is not None
        for pod in inputs.pods:
            changes, variants = zip(*_variants(pod, inputs), strict=True)
            usual, again, *answers = harness.answers(pod, pod, *variants, scores=False)
            try:
                keys = [hook.call(each) for each in (pod, *variants)]
                own, *prints = [None if isinstance(k, Status) else fingerprint(k) for k in keys]
            except (TypeError, OverflowError) as error:
                fix = "Build it from strings, numbers, lists, dicts and parts of the pod."
                steps = (f"The key of {pod.name} cannot be compared: {error}.",)
                return CheckResult(
                    "failed", "the key is of no use, so nothing is shared", steps, fix
                )
            for change, variant, key, answer in zip(
                changes, variants, prints, answers, strict=True
            ):
                rejected |= len(answer.feasible) < len(answer.nodes)
                # The queue adds the priority to every key.
                alike = own is not None and key == own and variant.priority == pod.priority
                if alike and usual == again and (node := _node_that_differs(usual, answer)):
                    steps_ = (
                        f"{inputs.describe(pod)} {usual._replace(gate=None).on(node)}.",
                        f"A pod that differs only by {change} "
                        f"{answer._replace(gate=None).on(node)}.",
                        f"Both have the key {keys[0]!r}, so they would wait as one group, and the "
                        "one that fits could be left waiting behind the other.",
                    )
                    fix = "Return all that PreFilter and Filter read of the pod."
                    return CheckResult("failed", "it leaves out a field that matters", steps_, fix)
    if not rejected:
        return CheckResult("untested", "it rejected no pod. Give samples that it rejects.")
    return CheckResult("passed", "pods with equal keys were rejected on the same nodes")


def _variants(pod: Pod, inputs: Inputs) -> Iterator[tuple[str, Pod]]:
    twin = renamed(pod, f"other-{pod.name}-twin")
    yield "its name", twin
    for field in inputs.fields_of(Pod):
        own = field.of(pod)
        for value in field.values:
            if value != own:
                yield field.show(value), field.set(twin, value)
    for other in inputs.pods:
        if other is not pod:
            spec = pod.from_dict(twin.raw | {"spec": other.raw["spec"]})
            yield f"having the spec of {other.name}", spec


def _node_that_differs(one: PluginAnswers, other: PluginAnswers) -> str:
    both = [name for name in one.nodes if name in other.nodes]
    return next((name for name in both if (name in one.feasible) != (name in other.feasible)), "")


def speed(subject: PluginUnderTest, inputs: Inputs, budget_ms: float | None) -> CheckResult:
    """The best of several tries, so that a busy machine does not fail a quick plugin."""
    if budget_ms is None:
        return CheckResult("n/a", "no budget was set")
    models = inputs.nodes
    nodes = [
        renamed(models[n % len(models)], f"copy-{n}") for n in range(SPEED_NODES - len(models))
    ]
    with Harness(subject, [*inputs.everything, *nodes]) as harness:
        timer = _AttemptTimer(harness)
        slowest = 0.0
        for model in inputs.pods:
            best = float("inf")
            for attempt in range(_TRIES):
                best = min(best, timer.time(renamed(model, f"{model.name}-try-{attempt}")))
                # The first try also pays for filling caches.
                if attempt and best <= budget_ms:
                    break
            else:
                return _too_slow(harness, inputs, model, best, budget_ms)
            slowest = max(slowest, best)
    return CheckResult("passed", f"up to {slowest:.1f} ms per pod on {SPEED_NODES:,} nodes")


def _too_slow(
    harness: Harness, inputs: Inputs, pod: Pod, milliseconds: float, budget_ms: float
) -> CheckResult:
    steps = (
        f"{inputs.describe(pod)} is scheduled on {SPEED_NODES:,} nodes, {_TRIES} times.",
        f"At best that takes {milliseconds:.0f} ms, during which no other pod is scheduled.",
        f"The whole scheduler is held to {1000 / milliseconds:.1f} such pods a second.",
    )
    fix = "Do I/O in the background with handle.spawn(), and shared work once in pre_filter()."
    if any(hook.per_node for hook in harness.hooks):
        fix += " filter() and score() answer for all nodes in one call."
    return CheckResult("failed", f"it takes more than {budget_ms:g} ms per pod", steps, fix)


class _AttemptTimer(Observer):
    def __init__(self, harness: Harness) -> None:
        self._harness = harness
        self._decided_at: float | None = None
        harness.scheduler.observers.append(self)

    def decided(self, queued: QueuedPod, decision: Decision) -> None:
        if self._decided_at is None:
            self._decided_at = self._harness.now

    def time(self, pod: Pod) -> float:
        """Real milliseconds for the whole attempt, and virtual ones for its scheduling cycle."""
        harness, self._decided_at = self._harness, None
        harness.add(pod)
        since, started = harness.run().now, perf_counter()
        harness.attempt(pod)
        seconds = perf_counter() - started
        slept = 0 if self._decided_at is None else self._decided_at - since
        harness.delete(Pod, pod.key)
        return (seconds + slept) * 1000
