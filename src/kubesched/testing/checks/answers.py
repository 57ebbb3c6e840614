"""The checks that need one attempt at a time: exceptions, scores, sharing key and speed."""

import traceback
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path
from time import perf_counter
from types import FrameType
from typing import Any

from kubesched.cluster import fingerprint
from kubesched.framework.status import Code, Rejection, Status
from kubesched.objects import Node, Pod
from kubesched.queue import QueuedPod
from kubesched.scheduler import Decision, Observer
from kubesched.testing.checks.harness import Harness
from kubesched.testing.checks.inputs import Inputs, placed_copy, renamed
from kubesched.testing.checks.introspection import profiled
from kubesched.testing.checks.report import CheckResult, Mistake, not_applicable, passed, untested

SPEED_NODES = 1000
_TRIES = 5


def exceptions(plain: Inputs) -> CheckResult:
    """Only on the samples and on plain objects, since a generated value may well be nonsense."""
    for pod in plain.pods:
        with plain.harness() as harness:
            refusal = _refusal(harness, pod, scores=False)
            harness.answers(pod)
            harness.attempt(pod)
        for where, error in plain.subject.crashes:
            lines = [
                f" in {Path(frame.f_code.co_filename).name}, line {line}"
                for frame, line in traceback.walk_tb(error.__traceback__)
                if frame.f_code in plain.subject.code
            ]
            raise Mistake(
                "an exception fails every attempt of such a pod",
                f"{pod.name} is tried on {', '.join(node.name for node in plain.nodes[:3])}.",
                f"{where} raises {type(error).__name__}: {error}{''.join(lines[-1:])}.",
                fix="Allow for pods and nodes that lack what the plugin looks for.",
            )
        if refusal:
            raise Mistake("an answer has the wrong form", f"Trying {pod.name} fails: {refusal}")
    return passed("none on a plain pod, or on the samples")


def _refusal(harness: Harness, pod: Pod, *, scores: bool) -> str:
    """The attempt's error if the scheduler refused an answer; not one that the plugin made."""
    subject, returned = harness.subject, list[Any]()

    def note(frame: FrameType, event: str, value: Any) -> None:
        if event == "return" and frame.f_code in subject.code:
            returned.extend(value if type(value) in (list, tuple) else [value])

    crashes = len(subject.crashes)
    with profiled(note):
        (answer,) = harness.answers(pod, scores=scores)
    statuses = (each.status if isinstance(each, Rejection) else each for each in returned)
    is_own = any(isinstance(each, Status) and each.code is Code.ERROR for each in statuses)
    return "" if is_own or len(subject.crashes) > crashes else answer.error


def scores(inputs: Inputs) -> CheckResult:
    if not inputs.subject.has("score", "score_node"):
        return not_applicable("it scores no nodes")
    seen: set[int] = set()
    for nodes, placed in _score_settings(inputs):
        with inputs._replace(nodes=nodes, placed=placed).harness() as harness:
            for pod, answer in zip(inputs.pods, harness.answers(*inputs.pods), strict=True):
                seen.update(each for each in answer.nodes.values() if isinstance(each, int))
                if not answer.error or harness.answers(pod, scores=False)[0].error:
                    continue
                if refusal := _refusal(harness, pod, scores=True):
                    others = f", with {len(placed)} other pods" if placed else ""
                    raise Mistake(
                        "a score is not a number from 0 to 100",
                        f"The nodes are {', '.join(map(inputs.describe, nodes))}{others}.",
                        f"Scoring {inputs.describe(pod)} fails: {refusal}",
                        fix="Keep scores within 0 and 100, or scale them in normalize_score().",
                    )
    if not any(seen):
        return untested("it gave no node any points. Give samples that earn some.")
    return passed(f"they ranged from {min(seen)} to {max(seen)}")


def _score_settings(inputs: Inputs) -> Iterator[tuple[list[Node], list[Pod]]]:
    """Two equal nodes first: that is short to report, and has a normalizer divide by zero."""
    for node in inputs.nodes:
        yield [node, renamed(node, f"{node.name}-twin")], []
    yield inputs.nodes, inputs.placed
    small = {"spec": {"containers": [{"name": "main", "image": "registry.example/app:1"}]}}
    models = [pod.patched(small) for pod in inputs.pods]
    many = (renamed(models[n % len(models)], f"many-{n}") for n in range(105))
    yield inputs.nodes, [placed_copy(pod, inputs.nodes[0].name) for pod in many]


def sharing_key(inputs: Inputs) -> CheckResult:
    if not inputs.subject.has("sharing_key"):
        return not_applicable("it has no sharing_key(), so each of its pods is judged alone")
    if not inputs.subject.has("pre_filter", "filter", "filter_node"):
        return not_applicable("it filters no nodes")
    rejected = False
    with inputs.harness() as harness:
        for pod in inputs.pods:
            changes, variants = zip(*_variants(pod, inputs), strict=True)
            usual, again, *answers = harness.answers(pod, pod, *variants, scores=False)
            key, own = _key(harness, pod)
            for change, variant, answer in zip(changes, variants, answers, strict=True):
                rejected |= len(answer.feasible) < len(answer.nodes)
                # The queue adds the priority to every key.
                alike = _key(harness, variant)[1] == own and variant.priority == pod.priority
                both = usual.nodes.keys() & answer.nodes.keys()
                split = sorted(both & (set(usual.feasible) ^ set(answer.feasible)))
                if alike and own is not None and usual == again and split:
                    one, other = (each._replace(gate=None).on(split[0]) for each in (usual, answer))
                    raise Mistake(
                        "it leaves out a field that matters",
                        f"{inputs.describe(pod)} {one}.",
                        f"A pod that differs only by {change} {other}.",
                        f"Both have the key {key!r}, so they would wait as one group, and the "
                        "one that fits could be left waiting behind the other.",
                        fix="Return all that PreFilter and Filter read of the pod.",
                    )
    if not rejected:
        return untested("it rejected no pod. Give samples that it rejects.")
    return passed("pods with equal keys were rejected on the same nodes")


def _variants(pod: Pod, inputs: Inputs) -> Iterator[tuple[str, Pod]]:
    twin = renamed(pod, f"other-{pod.name}-twin")
    yield "its name", twin
    for field in inputs.fields_of(Pod):
        for value in field.values:
            if value != field.of(pod):
                yield field.show(value), field.set(twin, value)
    for other in inputs.pods:
        if other is not pod:
            spec = pod.from_dict(twin.raw | {"spec": other.raw["spec"]})
            yield f"having the spec of {other.name}", spec


def _key(harness: Harness, pod: Pod) -> tuple[Any, object]:
    """The pod's sharing key, and its fingerprint unless the plugin failed."""
    try:
        key = harness.hooks["SharingKey"].call(pod)
        return key, None if isinstance(key, Status) else fingerprint(key)
    except (TypeError, OverflowError) as error:
        raise Mistake(
            "the key is of no use, so nothing is shared",
            f"The key of {pod.name} cannot be compared: {error}.",
            fix="Build it from strings, numbers, lists, dicts and parts of the pod.",
        ) from error


def speed(inputs: Inputs, budget_ms: float | None) -> CheckResult:
    """The best of several tries, so that a busy machine does not fail a quick plugin."""
    if budget_ms is None:
        return not_applicable("no budget was set")
    models = islice(cycle(inputs.nodes), SPEED_NODES - len(inputs.nodes))
    slowest = 0.0
    with inputs.harness(*(renamed(node, f"copy-{n}") for n, node in enumerate(models))) as harness:
        timer = _AttemptTimer(harness)
        for pod in inputs.pods:
            best = float("inf")
            for attempt in range(_TRIES):
                best = min(best, timer.time(renamed(pod, f"{pod.name}-try-{attempt}")))
                # The first try also pays for filling caches.
                if attempt and best <= budget_ms:
                    break
            else:
                raise Mistake(
                    f"it takes more than {budget_ms:g} ms per pod",
                    f"{inputs.describe(pod)} is tried on {SPEED_NODES:,} nodes, {_TRIES} times.",
                    f"At best that takes {best:.0f} ms, during which no other pod is scheduled.",
                    f"The whole scheduler is held to {1000 / best:.1f} such pods a second.",
                    fix="Do I/O in the background with handle.spawn(), and shared work once in "
                    "pre_filter(). filter() and score() answer for all nodes in one call.",
                )
            slowest = max(slowest, best)
    return passed(f"up to {slowest:.1f} ms per pod on {SPEED_NODES:,} nodes")


class _AttemptTimer(Observer):
    def __init__(self, harness: Harness) -> None:
        self._harness, self._decided_at = harness, list[float]()
        harness.scheduler.observers.append(self)

    def decided(self, queued: QueuedPod, decision: Decision) -> None:
        self._decided_at.append(self._harness.now)

    def time(self, pod: Pod) -> float:
        """Real milliseconds for the whole attempt, and virtual ones for its scheduling cycle."""
        harness, self._decided_at = self._harness, []
        harness.add(pod)
        since, started = harness.run().now, perf_counter()
        harness.attempt(pod)
        seconds = perf_counter() - started + min(self._decided_at, default=since) - since
        harness.delete(Pod, pod.key)
        return seconds * 1000
