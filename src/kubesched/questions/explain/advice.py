"""The smallest sound changes that would make a pod fit, each verified by evaluating it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any

from msgspec import Struct, to_builtins

from kubesched.explain.evaluator import node_for
from kubesched.explain.results import Evaluation, NodeResult, short_resource
from kubesched.manifests.kinds import Workload, json_of
from kubesched.manifests.limit_ranges import violations
from kubesched.objects import Node, Pod, Taint
from kubesched.objects.node import is_lifecycle
from kubesched.objects.patch import merge_patch
from kubesched.objects.quantity import is_extended_resource
from kubesched.plugins.coscheduling import gang_name
from kubesched.plugins.nodeselection import CORDON
from kubesched.questions.explain.shrinking import Cut, may_lower, ways_to_shrink
from kubesched.questions.explain.view import View
from kubesched.scheduler.host import PluginHost
from kubesched.simulate.drain import cordoned

MOST_ADVICE = 5
# Each try runs the filters, so their number is bounded however many nodes and taints there are.
_MOST_TRIES = 64
_TRIES_PER_KIND = 4
_FIXABLE = {"cordon", "taint", "resources"}
_DRASTIC = 0.75
_CONTROL_PLANE = ("node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master")
_OS = "kubernetes.io/os"
_ARCH = "kubernetes.io/arch"


class Rollout(Struct, frozen=True):
    """How a workload stands at the end of a simulation."""

    replicas: int
    ready: int
    stalled: bool
    succeeds: bool
    """Whether it ended with no pod pending or refused, and preempted none."""


@dataclass(frozen=True)
class Advice:
    """Changes that have to be made together."""

    cuts: tuple[Cut, ...] = ()
    taints: tuple[Taint, ...] = ()
    """To tolerate."""
    uncordon: str = ""
    node: str = ""
    """Where the pod then lands."""
    taint_caveat: str = ""
    """What to check before tolerating one of the taints."""
    max_unavailable: int = 0
    """To set in the workload's rolling update."""
    delete: tuple[str, ...] = ()
    """Pending pods that the workload would not replace by itself."""
    rollout: Rollout | None = None
    """None if the advice was tried only on the pod."""

    @property
    def verified(self) -> bool:
        """For the workload."""
        return self.rollout is not None and self.rollout.succeeds

    @property
    def changes_template(self) -> bool:
        return bool(self.cuts or self.taints)

    @property
    def steps(self) -> int:
        others = len(self.taints) + bool(self.uncordon) + bool(self.max_unavailable)
        return len({cut.resource for cut in self.cuts}) + others

    @property
    def caveat(self) -> str:
        """Advice with a caveat comes last, and is not the headline."""
        if any(cut.share > _DRASTIC for cut in self.cuts):
            return "Check that it can run on so little."
        if self.rollout and 2 * self.max_unavailable > self.rollout.replicas:
            up = self.rollout.replicas - self.max_unavailable
            return f"{f'Only {up:,} of its' if up else 'None of its'} pods may be up meanwhile."
        return self.taint_caveat

    @property
    def cost(self) -> float:
        """For ordering: a small cut costs less than an uncordon, and that less than a taint."""
        deepest = {cut.resource: cut.share for cut in sorted(self.cuts, key=lambda cut: cut.share)}
        return sum(deepest.values()) + 0.5 * bool(self.uncordon) + 0.6 * len(self.taints)

    def rank(self) -> tuple[bool, float]:
        return bool(self.caveat), self.cost

    def changed(self, pod: Pod) -> Pod:
        raw = pod.raw
        self._apply(raw["spec"])
        return Pod.from_dict(raw)

    def changed_workload(self, workload: Workload) -> Workload:
        raw = json_of(workload)
        self._apply(raw["spec"]["template"]["spec"])
        return workload.from_dict(merge_patch(raw, self.strategy_patch(workload.KIND.name)))

    def strategy_patch(self, kind: str) -> dict[str, Any]:
        if not self.max_unavailable:
            return {}
        update = {"maxUnavailable": self.max_unavailable}
        if kind == "DaemonSet":
            # A DaemonSet may not have both.
            return {"spec": {"updateStrategy": {"rollingUpdate": update | {"maxSurge": 0}}}}
        return {"spec": {"strategy": {"rollingUpdate": update}}}

    def _apply(self, spec: dict[str, Any]) -> None:
        for cut in self.cuts:
            cut.apply(spec)
        for taint in self.taints:
            spec["tolerations"] = [*(spec.get("tolerations") or ()), toleration_of(taint)]

    def to_json(self) -> dict[str, Any]:
        return {
            "requests": [cut.to_json() for cut in self.cuts],
            "tolerations": list(map(toleration_of, self.taints)),
            "uncordon": self.uncordon or None,
            "node": self.node,
            "caveat": self.caveat or None,
            "maxUnavailable": self.max_unavailable or None,
            "delete": list(self.delete),
            "verifiedFor": "workload" if self.verified else "pod",
            "rollout": to_builtins(self.rollout),
        }


class WorkloadFindings(Struct, rename="camel"):
    """What simulations showed about the workload of a pod that fits nowhere."""

    kind: str
    name: str
    """`namespace/name`."""
    deadlocked: bool = False
    unchanged: Rollout | None = None
    """How a rollout that is under way ends if nothing is done."""
    not_verified: str | None = None
    """Why some advice was not simulated."""
    managed_by: str | None = None
    """The workload's own controller, which may undo a change to it."""


def toleration_of(taint: Taint) -> dict[str, str]:
    match = {"value": taint.value} if taint.value else {"operator": "Exists"}
    return {"key": taint.key, **match, "effect": taint.effect}


async def advise(evaluator: PluginHost, evaluation: Evaluation, view: View) -> list[Advice]:
    """The smallest first. The evaluation must have every node's causes."""
    adviser = _Adviser(evaluator, evaluation, view)
    found = await adviser.verify(adviser.direct_fixes(single=True))
    if not found:
        found = await adviser.verify(adviser.indirect_fixes())
    if all(each.caveat for each in found):
        combined = await adviser.verify(adviser.direct_fixes(single=False))
        found += [each for each in combined if not (found and each.caveat)]
    return sorted(found, key=Advice.rank)


class _Adviser:
    def __init__(self, evaluator: PluginHost, evaluation: Evaluation, view: View) -> None:
        self._evaluator, self._pod, self._view = evaluator, evaluation.pod, view
        self._nodes = evaluator.cluster.objects(Node)
        # A small cluster may run every pod on its control plane.
        self._has_workers = not all(map(_runs_control_plane, self._nodes))
        # A change may open a node that the pod could not use as it is.
        results = evaluation.nodes
        names = sorted(evaluation.rejected_nodes, key=lambda name: results[name].distance)
        self._rejected_nodes = [(node, results[n]) for n in names if (node := self._nodes.get(n))]
        # A gang fits only if the other pods of the same template change too.
        pod, pods = self._pod, evaluator.cluster.objects(Pod)
        others = pods.in_namespace(pod.namespace) if gang_name(pod) and pod.controller else ()
        waiting = (each for each in others if not each.spec.node_name)
        self._fellows = [each for each in waiting if each.controller == pod.controller]

    async def verify(self, candidates: Iterator[Advice]) -> list[Advice]:
        """Of the candidates of one kind, only the first that works is kept."""
        found: dict[object, Advice] = {}
        untried = (each for each in candidates if _kind(each) not in found)
        for advice in islice(untried, _MOST_TRIES):
            async with self._evaluator.cluster.transaction():
                if node := self._nodes.get(advice.uncordon):
                    self._evaluator.cluster.apply(cordoned(node, False))
                for member in self._fellows:
                    self._evaluator.cluster.apply(advice.changed(member))
                name = await node_for(self._evaluator, advice.changed(self._pod))
            if (node := self._nodes.get(name)) and not self._is_off_limits(node, advice):
                caveats = (_toleration_caveat(each, self._pod) for each in advice.taints)
                caveat = next(filter(None, caveats), "")
                found[_kind(advice)] = replace(advice, node=node.name, taint_caveat=caveat)
            if len(found) == MOST_ADVICE:
                break
        return list(found.values())

    def direct_fixes(self, *, single: bool) -> Iterator[Advice]:
        """For each node that has only fixable causes, the changes that remove them."""
        pod, tries = self._pod, Counter[object]()
        for node, result in self._rejected_nodes:
            advice, lacking = self._without_cuts(node, result), result.shortfall or {}
            if advice is None or (advice.steps + len(lacking) == 1) != single:
                continue
            kind = advice.taints, bool(advice.uncordon), *lacking
            tries[kind] += 1
            totals = {name: pod.requests[name] - short for name, short in lacking.items()}
            if tries[kind] <= _TRIES_PER_KIND:
                yield from with_cuts(advice, pod, totals, self._view)

    def indirect_fixes(self) -> Iterator[Advice]:
        """A spread constraint may count only tolerated nodes, so one taint can bar other nodes."""
        seen: set[Taint] = set()
        for node, _ in self._rejected_nodes:
            for taint in self._pod.untolerated(node.spec.taints):
                if taint == CORDON and node.spec.unschedulable:
                    yield Advice(uncordon=node.name)
                elif taint not in seen and not is_lifecycle(taint):
                    yield Advice(taints=(taint,))
                seen.add(taint)

    def _without_cuts(self, node: Node, result: NodeResult) -> Advice | None:
        kinds = result.cause_kinds
        lacking = filter(None, map(short_resource, result.causes_with_repeats))
        if not (kinds <= _FIXABLE and all(map(may_lower, lacking))):
            return None
        has_cordon = "cordon" in kinds
        taints = self._pod.untolerated(node.spec.taints) if "taint" in kinds else []
        taints = [each for each in taints if not (has_cordon and each == CORDON)]
        advice = Advice(taints=tuple(taints), uncordon=node.name if has_cordon else "")
        is_unsound = any(map(is_lifecycle, taints)) or self._is_off_limits(node, advice)
        return None if is_unsound else advice

    def _is_off_limits(self, node: Node, advice: Advice) -> bool:
        """Judged by the node's labels."""
        pod, labels = self._pod, node.labels
        intrudes = bool(advice.taints) or advice.uncordon == node.name
        if intrudes and self._has_workers and _runs_control_plane(node):
            return True
        # A Fargate node is made for one pod.
        if node.terminating or labels.get("eks.amazonaws.com/compute-type") == "fargate":
            return True
        if named := (pod.raw["spec"].get("os") or {}).get("name"):
            return bool(labels.get(_OS, named) != named)
        chosen = _selects_by(pod, _OS) or _selects_by(pod, "node.kubernetes.io/windows-build")
        return intrudes and not chosen and labels.get(_OS, "linux") != "linux"


def with_cuts(advice: Advice, pod: Pod, totals: dict[str, int], view: View) -> Iterator[Advice]:
    """The advice with cuts down to these totals, if there are any that the namespace allows."""
    limit_ranges = [each for each in view.all("LimitRange") if each.namespace == pod.namespace]
    broken = set(violations(limit_ranges, pod))

    def is_allowed(cuts: list[Cut]) -> bool:
        return broken.issuperset(violations(limit_ranges, Advice(tuple(cuts)).changed(pod)))

    ways = [next(filter(is_allowed, ways_to_shrink(pod, *each)), []) for each in totals.items()]
    if all(ways):
        yield replace(advice, cuts=tuple(chain.from_iterable(ways)))


def _kind(advice: Advice) -> object:
    return advice.taints, bool(advice.uncordon), frozenset(cut.resource for cut in advice.cuts)


def _runs_control_plane(node: Node) -> bool:
    return any(role in node.labels for role in _CONTROL_PLANE)


def _toleration_caveat(taint: Taint, pod: Pod) -> str:
    """What to check before tolerating the taint, beyond who owns the nodes; often nothing."""
    text = f"{taint.key}={taint.value}".lower()
    if taint.key == _ARCH and not _selects_by(pod, _ARCH):
        return f"Check that its images run on {taint.value}."
    uses_devices = any(map(is_extended_resource, pod.requests)) or pod.spec.resource_claims
    if "gpu" in text and not uses_devices:
        return "It would take room on a GPU node, and uses no GPU."
    if "maintenance" in text or "upgrad" in text:
        return "Check that the node is not about to go down."
    return ""


def _selects_by(pod: Pod, key: str) -> bool:
    terms = required.usable_terms if (required := pod.required_nodes) else ()
    return any(each.key == key for term in terms for each in term.match_expressions)
