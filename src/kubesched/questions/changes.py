"""The changes that a user asks for by name, and what they mean for one input."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from kubesched.framework import log, unchecked
from kubesched.manifests import Manifests, limits, load
from kubesched.manifests.documents import API_VERSION
from kubesched.manifests.kinds import ROLLING_KINDS, WORKLOAD_KINDS, as_workload, builtin_kind
from kubesched.manifests.operators.resources import ObjectId
from kubesched.manifests.parser import Unexpanded
from kubesched.manifests.sources import Given
from kubesched.objects import Features, InputError, Node, Object, Pod
from kubesched.questions.configuration import DocumentSource, read_document
from kubesched.questions.explain.subjects import ObjectName
from kubesched.questions.question import Question
from kubesched.questions.resources import Resources
from kubesched.scheduler.config import Config
from kubesched.scheduler.strict import suggestion
from kubesched.simulate import scenario as scenarios
from kubesched.simulate.drain import pick_nodes
from kubesched.simulate.shapes import MAX_ADDED_NODES, Shape

_KINDS_NAMED = 8


@dataclass(frozen=True)
class Changes:
    drain: Sequence[str] = ()
    fail: Sequence[str] = ()
    add_nodes: Sequence[tuple[Given, int]] = ()
    scale: Sequence[tuple[str, str]] = ()
    """A workload and a whole number; with a sign, that is relative."""
    rollout: Sequence[str] = ()
    autoscale: Literal["current", "min", "max"] = "current"
    cronjobs: bool = False
    settle: bool = False
    scenario: DocumentSource | None = None
    until: float | None = None

    def __post_init__(self) -> None:
        if self.autoscale not in ("current", "min", "max"):
            raise InputError(f"--autoscale: give current, min or max, not {self.autoscale!r:.60}.")
        if self.until is not None and not 0 <= self.until <= scenarios.MAX_SECONDS:
            raise InputError("--until: give a time from 0s up to the limit of a year.")
        if sum(number for _, number in self.add_nodes) > MAX_ADDED_NODES:
            raise InputError(f"--add-nodes: the limit is {MAX_ADDED_NODES:,} nodes. Add fewer.")


def make_question(
    manifests: Manifests,
    changes: Changes,
    kinds: Sequence[type[Object]],
    namespace: str | None,
    *,
    needs_nodes: bool = True,
    subject: str | None = None,
) -> Question:
    """`manifests` has the `kinds` already. `namespace` narrows the names that give none, and
    `subject` names the workload that the question is about."""
    additions = [(read_shape(shape, manifests, "--add-nodes"), n) for shape, n in changes.add_nodes]
    resources = Resources(manifests)
    scalings = _scalings(resources, changes, namespace)
    restarts: list[Object] = []
    for text in changes.rollout:
        if text == "all":
            restarts += _all_that_roll(resources)
        elif not (resource := resources.find(text, namespace, "--rollout")):
            restarts.append(find_workload(resources.manifests, text, namespace, "--rollout"))
            if obstacle := _why_no_rollout(restarts[-1]):
                raise InputError(f"--rollout {text}: {obstacle}")
        elif resource.rule.scheduled:
            scalings += resources.sizes(resource).items()
        else:
            restarts += resources.sizes(resource)
    if subject and (resource := resources.find(subject, namespace, "WORKLOAD")):
        resources.sizes(resource)
    manifests = resources.manifests
    events: list[scenarios.ScenarioEvent] = []
    if changes.scenario is not None:
        document = read_document(changes.scenario, API_VERSION, scenarios.KIND, "scenario")
        events, manifests = scenarios.parse_scenario(*document, manifests, kinds)
    elif manifests.skipped[scenarios.KIND]:
        log.warning("a Scenario among the files is not played. Give it with --scenario.")
    if needs_nodes and not (additions or any(isinstance(each.subject, Node) for each in events)):
        manifests.require_nodes()
    list_unexpanded(manifests.unexpanded)
    # Of the input's own nodes, so that a selector does not take added ones too.
    nodes = [obj for obj in manifests.objects if isinstance(obj, Node)]
    drained = [node for text in changes.drain for node in pick_nodes(nodes, text, "--drain")]
    failed = [node for text in changes.fail for node in pick_nodes(nodes, text, "--fail")]
    restarts, settle = list(dict.fromkeys(restarts)), changes.settle or bool(changes.rollout)
    return Question(
        manifests, additions, scalings, drained, failed, restarts, events, changes.until, settle
    )


def _all_that_roll(resources: Resources) -> list[Object]:
    resources.take_over_all_that_roll()
    workloads = (obj for obj in resources.manifests.objects if builtin_kind(obj) in ROLLING_KINDS)
    if found := [obj for obj in workloads if not _why_no_rollout(obj)]:
        return found
    raise InputError(
        "--rollout all: the input has no Deployment, StatefulSet or DaemonSet that can roll out. "
        "Add their manifests with -f."
    )


def _why_no_rollout(workload: Object) -> str:
    if (kind := workload.KIND.name) not in ROLLING_KINDS:
        return f"a {kind} does not roll out. Name a Deployment, StatefulSet or DaemonSet."
    spec = as_workload(workload).spec
    if spec.update_strategy.type == "OnDelete":
        return "its updateStrategy is OnDelete, so a restart replaces no pod. Use RollingUpdate."
    return "it is paused. Remove its spec.paused." if spec.paused else ""


def _scalings(
    resources: Resources, changes: Changes, namespace: str | None
) -> list[tuple[Object, int]]:
    sizes = resources.start_scheduled() if changes.cronjobs else {}
    if changes.autoscale != "current":
        sizes |= resources.autoscale(changes.autoscale)
    scalings = list(sizes.items())
    for name, amount in changes.scale:
        place = f"--scale {name}"
        if resource := resources.find(name, namespace, "--scale"):
            replicas = _new_replicas(resources.replicas(resource, place), amount, place)
            scalings += resources.sizes(resource, replicas).items()
            bounds = resource.bounds
        else:
            workload = find_workload(resources.manifests, name, namespace, "--scale")
            check_scalable(workload, place)
            has = dict(scalings).get(workload, as_workload(workload).size)
            replicas = _new_replicas(has, amount, place)
            scalings.append((workload, replicas))
            bounds = resources.bounds.get(ObjectId.of(workload))
        if bounds and (kept := bounds.choose(replicas)) != replicas:
            log.warning(f"{place}: its autoscaler would soon make that {kept} replica(s).")
    return scalings


def find_workload(manifests: Manifests, text: str, namespace: str | None, place: str) -> Object:
    """`text` is [NAMESPACE/][KIND/]NAME. What is left out may be anything, if one object fits."""
    target = ObjectName.parse(text)
    has_kind = text.count("/") > bool(target.namespace)
    named = [obj for obj in manifests.objects if obj.name == target.name]
    named = [obj for obj in named if builtin_kind(obj) in (*WORKLOAD_KINDS, "Pod")]
    found = [
        obj
        for obj in named
        if (target.namespace or namespace) in (None, obj.namespace)
        if not has_kind or obj.KIND.name == target.kind
    ]
    if len(found) == 1:
        return found[0]
    candidates = " or ".join(qualified_name(obj) for obj in (found or named)[:3])
    if found:
        raise InputError(f"{place}: {text!r} could be {candidates}. Write one of those.")
    names = [obj.name for obj in manifests.objects if obj.KIND.name in WORKLOAD_KINDS]
    fix = f"Did you mean {candidates}?" if named else suggestion(target.name, names)
    if not fix.startswith("Did"):
        fix = "Add its manifest with -f, and name it as KIND/NAME."
    raise InputError(f"{place}: there is no workload {text!r} in the input. {fix}")


def qualified_name(obj: Object) -> str:
    return f"{obj.namespace}/{obj.KIND.name.lower()}/{obj.name}"


def _new_replicas(has: int, amount: str, place: str) -> int:
    replicas, most = int(amount) + (has if amount[0] in "+-" else 0), limits.MAX_REPLICAS
    if not 0 <= replicas <= most:
        raise InputError(f"{place}: that is {replicas:,} replicas. Ask for 0 to {most:,}.")
    return replicas


def check_scalable(workload: Object, place: str) -> None:
    kind, owner = workload.KIND.name, workload.controller
    if kind in ("Pod", "DaemonSet"):
        raise InputError(
            f"{place}: a {kind} has no replicas. Name a Deployment, StatefulSet, ReplicaSet or Job."
        )
    if owner is not None and owner.kind == "Deployment":
        raise InputError(f"{place}: its Deployment would undo that. Name deployment/{owner.name}.")


def read_shape(shape: Given, manifests: Manifests, option: str) -> Shape:
    """A node of the input by its name, or else a file or an object that is one Node."""
    nodes = [obj for obj in manifests.objects if isinstance(obj, Node) and obj.name == shape]
    if not nodes:
        if isinstance(shape, str | os.PathLike) and not os.path.exists(shape):
            raise InputError(
                f"{option}: {os.fspath(shape)!r:.200} is neither a node of the input nor a file. "
                "Name a node to copy, or a file that holds one Node."
            )
        manifests = load([shape])
        nodes = [obj for obj in manifests.objects if isinstance(obj, Node)]
        if len(nodes) != 1:
            problem = f"{manifests.paths[0]}: it holds {len(nodes)} nodes."
            raise InputError(f"{problem} Give a file with one Node.")
        # The warnings about a dumped node would be about its missing pods.
        for warning in manifests.warnings if manifests.is_new(nodes[0]) else ():
            log.warning(warning)
    return Shape(nodes[0], manifests.objects)


def list_unexpanded(unexpanded: Sequence[Unexpanded]) -> None:
    """A dump holds the pods of its own, so those bear on no answer."""
    for kind, name, reason, new, fix in unexpanded:
        if new:
            detail = f"A {kind} is not turned into pods: {reason}."
            unchecked.add("operator", detail, fix, [f"{kind} {name}"], kind=kind)


def checked_input(manifests: Manifests, config: Config) -> Manifests:
    """As the release's API server would take it. Warns of all that is amiss."""
    # An object that a server has stored shows that its gates are on, so it stays as it is.
    gates = config.features
    objects = [_accepted(obj, gates) if manifests.is_new(obj) else obj for obj in manifests.objects]
    unchecked.extend(manifests.unchecked)
    for warning in (*manifests.warnings, *manifests.refused):
        log.warning(str(warning))
    if skipped := manifests.skipped:
        listed = ", ".join(f"{count:,} {kind}" for kind, count in skipped.most_common(_KINDS_NAMED))
        more = " and more" if len(skipped) > _KINDS_NAMED else ""
        log.note(f"skipped {skipped.total():,} object(s) of other kinds: {listed}{more}.")
    served = {profile.name for profile in config.profiles}
    waiting: Counter[tuple[str, str]] = Counter()
    for obj in manifests.objects:
        if isinstance(obj, Pod):
            if not obj.spec.node_name:
                waiting["pending pod(s)", obj.spec.scheduler_name] += 1
        elif manifests.is_new(obj) and builtin_kind(obj) in WORKLOAD_KINDS:
            waiting["workload(s)", as_workload(obj).spec.template.spec.scheduler_name] += 1
    result = "the default profile stands in" if config.serves_every_pod else "no profile has it"
    for (what, name), count in waiting.items():
        if name not in served:
            log.warning(f"{count} {what} name the scheduler {name!r}; {result}.")
    return replace(manifests, objects=objects)


def _accepted(obj: Object, features: Features) -> Object:
    """What the API server makes of pod fields that are behind a gate."""
    if not (isinstance(obj, Pod) or builtin_kind(obj) in WORKLOAD_KINDS):
        return obj
    spec = obj.spec if isinstance(obj, Pod) else as_workload(obj).spec.template.spec
    name, release = f"{obj.KIND.name} {obj.key}", f"Kubernetes {features.release}"
    compares = any(each.operator in ("Gt", "Lt") for each in spec.tolerations)
    if compares and not features.comparison_tolerations:
        detail = f"By default, {release} refuses a toleration with the operator Gt or Lt."
        flag = "--feature-gates=TaintTolerationComparisonOperators=true"
        fix = f"If the cluster has 1.35 or later and the gate, pass {flag}."
        unchecked.add("admission", detail, fix, [name])
    if features.pod_level_resources or not (spec.resources.requests or spec.resources.limits):
        return obj
    log.warning(
        f"{name}: {release} drops a pod's own spec.resources. If the cluster has the gate, pass "
        "--feature-gates=PodLevelResources=true."
    )
    patch = {"spec": {"resources": None}}
    return obj.patched(patch if isinstance(obj, Pod) else {"spec": {"template": patch}})
