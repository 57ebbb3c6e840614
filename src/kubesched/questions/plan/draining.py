"""Whether nodes can be drained: by their pods' own word, in transactions, and by simulation."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from kubesched.explain.evaluator import evaluate
from kubesched.explain.results import Detail
from kubesched.manifests.kinds import json_of
from kubesched.manifests.pod_templates import has_ephemeral_volume
from kubesched.manifests.revisions import revision_of
from kubesched.objects import Node, Pod
from kubesched.questions.cases import Case, CaseResult, Settled
from kubesched.questions.outcome import Outcome
from kubesched.questions.plan.search import FatalLoss, PlanSearch, fatal_losses
from kubesched.scheduler.decide import place
from kubesched.simulate.drain import cordoned, empty_dirs, protection
from kubesched.simulate.readiness import is_ready
from kubesched.simulate.simulation import Simulation
from kubesched.simulate.usage import Usage

_AUTOSCALER = "cluster-autoscaler.kubernetes.io"
_NODE_PROTECTIONS = (f"{_AUTOSCALER}/scale-down-disabled", "karpenter.sh/do-not-disrupt")
_CONTROL_PLANE = {"node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"}


class Kept(NamedTuple):
    """Why a node stays."""

    reason: str
    detail: str
    pods: Sequence[Pod] = ()


class DrainReplay(NamedTuple):
    outcome: Outcome
    result: CaseResult
    moves: list[tuple[Pod, str | None]]
    """Each evicted pod, and the node that its replacement got without preempting."""
    after: Usage
    losses: list[FatalLoss]


def objection(simulation: Simulation, node: Node, pods: Sequence[Pod]) -> Kept | None:
    """What forbids a drain, whatever room there is."""
    if _CONTROL_PLANE & node.labels.keys():
        return Kept("control-plane", "it runs the control plane")
    for key in _NODE_PROTECTIONS:
        if node.annotations.get(key) == "true":
            return Kept("annotation", f"it has the annotation {key}=true")
    found = [(pod, *each) for pod in pods for each in _objections(simulation, pod)]
    for pod, reason, detail in found[:1]:
        alike = dict.fromkeys(each for each, other, _ in found if other == reason)
        return Kept(reason, f"{pod.key} {detail}", list(alike))
    return None


def _objections(simulation: Simulation, pod: Pod) -> Iterator[tuple[str, str]]:
    budgets = simulation.controllers.budgets
    if annotation := protection(pod, simulation.clock.wall()):
        yield "annotation", f"has the annotation {annotation}"
    if pod.controller is None:
        yield "no-owner", "has no owner to bring it back"
    if refusal := budgets.refusal(covering := budgets.covering(pod), is_ready(pod)):
        yield "budget", f"is under the budget {' and '.join(covering)}, and {refusal}"
    if pod.spec.volumes and pod.annotations.get(f"{_AUTOSCALER}/safe-to-evict") != "true":
        waived = pod.annotations.get(f"{_AUTOSCALER}/safe-to-evict-local-volumes", "").split(",")
        for volume in json_of(pod)["spec"]["volumes"]:
            name, medium = volume.get("name"), volume.get("emptyDir", {}).get("medium")
            is_local = "hostPath" in volume or (name in empty_dirs(pod) and medium != "Memory")
            if is_local and name not in map(str.strip, waived):
                yield "local-data", f"keeps data on the node, in its volume {name}"


class Rehearsal:
    """Drains in transactions, which is quicker than a simulation, and nearly the same."""

    def __init__(self, simulation: Simulation, pods: Iterable[Pod], search: PlanSearch) -> None:
        """`pods` are those that a drain evicts."""
        self._simulation, self._host, self._search = simulation, simulation.scheduler, search
        self._pods = {pod.uid: (pod, _replacement(pod)) for pod in pods}
        waiting = (each.pod for each in simulation.pod_outcomes() if each.pending)
        self._waiting = {(pod.controller, revision_of(pod)): pod for pod in waiting}

    def drain(
        self, plan: Sequence[str], others: Sequence[str] = (), *, each_alone: bool = False
    ) -> dict[str, Kept | None]:
        """Cordons all of `plan`, and drains them in order. Then each of `others` is tried.

        A node whose drain fails is uncordoned. Once the time is up, nodes are left out.
        """
        return self._simulation.between_cycles(lambda: self._drain(plan, others, each_alone))

    async def _drain(
        self, plan: Sequence[str], others: Sequence[str], each_alone: bool
    ) -> dict[str, Kept | None]:
        cluster, closed = self._host.cluster, set(plan)
        nodes, found = {node.name: node for node in cluster.objects(Node)}, {}
        async with cluster.transaction():
            for name in plan:
                cluster.apply(cordoned(nodes[name], True))
            for name in (*plan, *others):
                if self._search.time_is_up():
                    break
                self._search.show(f"trying {len(closed):,} nodes fewer: {name}")
                async with cluster.transaction() as trial:
                    if name not in closed:
                        cluster.apply(cordoned(nodes[name], True))
                    found[name] = await self._evict_from(name, {name, *closed})
                    if not (found[name] or each_alone):
                        closed.add(name)
                        trial.keep()
                if found[name] and name in closed:
                    closed.remove(name)
                    cluster.apply(nodes[name])
        return found

    async def _evict_from(self, name: str, closed: Collection[str]) -> Kept | None:
        cluster, node = self._host.cluster, self._host.cluster.node(name)
        pods = [self._pods[pod.uid] for pod in (node.pods if node else ()) if pod.uid in self._pods]
        for _, replacement in pods:
            cluster.forget(replacement)
            cluster.apply(replacement)
        for pod, replacement in sorted(pods, key=lambda each: -each[0].priority):
            framework = self._host.framework_to_ask(pod)
            # A pending twin has waited longer, and would get any place that the eviction frees.
            twin = self._waiting.get((pod.controller, revision_of(pod)))
            if twin and not cluster.placed(twin):
                await place(framework, twin)
            if (target := (await place(framework, replacement)).node) in closed:
                return Kept("no-room", f"{pod.key} tolerates a cordon, and would come back", [pod])
            if not target:
                found = await evaluate(framework, replacement, Detail.NEAREST, passed_over=closed)
                near = (item for item in found.nodes.items() if item[0] not in closed)
                causes = (f"on the nearest, {n}, {'; '.join(each.summaries)}" for n, each in near)
                why = next(causes, "none is left")
                return Kept("no-room", f"{pod.key} fits on no other node: {why}", [pod])
        return None


def _replacement(pod: Pod) -> Pod:
    """Its own volumes and devices would be made anew wherever it goes, as only a simulation can."""
    if not (pod.spec.resource_claims or has_ephemeral_volume(pod)):
        return pod.on("")
    volumes = [each for each in json_of(pod)["spec"].get("volumes", ()) if "ephemeral" not in each]
    return pod.patched({"spec": {"nodeName": None, "volumes": volumes, "resourceClaims": None}})


def replay(plan: list[str], case: Case, survive: Sequence[str], copy: Settled) -> DrainReplay:
    simulation, outcomes = copy.simulation, copy.simulation.outcomes
    arrived, evicted = len(outcomes.by_uid), len(simulation.drain.evicted)
    copy.change(case)
    outcome = copy.outcome()
    preemptors = {each.by.uid for each in outcome.evictions if each.by}
    successors = defaultdict(list)
    for each in list(outcomes.by_uid.values())[arrived:]:
        settled_on = None if each.pod.uid in preemptors else each.node
        successors[_succession(each.pod)].append(settled_on)
    moves = [
        (pod, (successors[_succession(pod)] or [None]).pop(0))
        for pod in simulation.drain.evicted[evicted:]
    ]
    result = copy.result_of(outcome)
    copy.change(Case(fail=plan), brief=True)
    return DrainReplay(outcome, result, moves, Usage(simulation), fatal_losses(copy, survive))


def _succession(pod: Pod) -> str:
    """Equal for a pod and its replacement. Those that are interchangeable come in order."""
    is_named = pod.controller is not None and pod.controller.kind == "StatefulSet"
    return pod.key if is_named else f"{pod.namespace} {pod.controller and pod.controller.name}"
