"""The pods that a simulation left pending, by kind of cause and by workload."""

from collections import Counter
from collections.abc import Container, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import chain, zip_longest
from typing import Any

from kubesched.explain.evaluator import evaluate
from kubesched.explain.results import Detail, Evaluation, NodeResult
from kubesched.framework.cause import Cause
from kubesched.manifests import Manifests
from kubesched.manifests.revisions import owner_name
from kubesched.objects import Pod
from kubesched.questions.explain.advice import Advice, advise
from kubesched.questions.explain.view import View
from kubesched.queue import Place, QueuedPod
from kubesched.simulate.pod_outcomes import PodOutcome
from kubesched.simulate.simulation import Simulation

_UNDER_WAY = "still being scheduled when the run stopped"
_PREEMPTS = "waits for pods of lower priority to be evicted"
# Of a node's causes, the one that would outlast the others counts. Kinds not named rank as 0.
_RANKS = {"volume-zone": -2, "node-affinity": -1, "resources": 1, "cordon": 2, "nomination": 3}
# For a group whose pods' causes differ in their names and numbers.
_TITLES = {
    "spread": "they would break their topology spread",
    "volume-zone": "their volume is in another zone",
    "pod-anti-affinity": "pod anti-affinity keeps them from other pods",
    "pod-affinity": "pod affinity finds no pod to join",
    "node-affinity": "no node matches their node selector or affinity",
    "taint": "a taint is not tolerated",
    "host-port": "a host port is in use",
}
# Advice looks at every node. Its work is counted in nodes, so that it needs no clock.
_MOST_ADVICE_WORK = 3000
_MOST_ADVISED = 30
_GROUPS_ALWAYS_ADVISED = 12


@dataclass
class PendingWorkload:
    """The pods of one workload in one group. All else is about the first of them."""

    name: str
    node: str | None
    """The one that comes nearest."""
    nearest: NodeResult
    pods: list[Pod] = field(default_factory=list)
    advice: list[Advice] | None = None
    """Verified for one pod. None if it was not looked for."""

    def to_json(self) -> dict[str, Any]:
        return {
            "workload": self.name,
            "nearest": self.node,
            "shortfall": self.nearest.shortfall or {},
            "fix": self.advice[0].to_json() if self.advice else None,
        }


@dataclass
class PendingGroup:
    kind: str
    new: bool
    causes: dict[str, str] = field(default_factory=dict)
    """By UID, all that keeps each pod off its nearest node."""
    headings: dict[str, None] = field(default_factory=dict)
    """Of the causes that are of this kind."""
    pod_outcomes: list[PodOutcome] = field(default_factory=list)
    by_name: dict[str, PendingWorkload] = field(default_factory=dict)
    reason_counts: dict[str, int] = field(default_factory=dict)
    """For one of the pods, if filters refuse it everywhere: how many nodes give each reason."""

    @cached_property
    def workloads(self) -> list[PendingWorkload]:
        return sorted(self.by_name.values(), key=lambda each: -len(each.pods))

    @cached_property
    def cause(self) -> str:
        (commonest, _), *others = Counter(self.causes.values()).most_common()
        if not others:
            return commonest
        if len(self.headings) == 1 or self.kind == "resources":
            return ", or ".join(self.headings)
        return _TITLES.get(self.kind, f"{commonest}, or the like")

    def to_json(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "new": self.new,
            "pods": len(self.pod_outcomes),
            "workloads": {each.name: len(each.pods) for each in self.workloads},
            "detail": self.cause,
            "advice": [each.to_json() for each in self.workloads],
        }


def by_cause(
    simulation: Simulation, pending: Iterable[PodOutcome], old: Container[str] = ()
) -> list[PendingGroup]:
    """The largest group first, but those of the `old` UIDs last.

    Each kind of pod is evaluated once, which calls the plugins.
    """
    alike: dict[Hashable, tuple[QueuedPod | None, bool, list[PodOutcome]]] = {}
    for each in pending:
        queued, sharing_key = simulation.scheduler.queue.get(each.pod), None
        gated = queued is not None and queued.place is Place.GATED
        if queued is None or gated or not queued.rejected.plugins:
            queued = None
        else:
            sharing_key = queued.sharing_key()
        alike.setdefault((sharing_key, each.message), (queued, gated, []))[2].append(each)
    groups: dict[Hashable, PendingGroup] = {}
    # Whoever drains a node knows that it is cordoned, and asks why the others will not do.
    drained = simulation.drain.still_cordoned()
    for queued, gated, pod_outcomes in alike.values():
        evaluation = None
        if queued is not None:
            evaluation = simulation.between_cycles(
                partial(evaluate, queued.framework, queued.pod, Detail.NEAREST, passed_over=drained)
            )
        refusing = evaluation.nodes if evaluation and evaluation.outcome == "unschedulable" else {}
        node, nearest = next(iter(refusing.items()), (None, NodeResult()))
        causes = nearest.all_causes or [_other_cause(evaluation, gated, pod_outcomes[0].message)]
        main = min(causes, key=lambda cause: _RANKS.get(_kind(cause), 0))
        text = "; ".join(dict.fromkeys(cause.heading for cause in causes))
        for each in pod_outcomes:
            new, name = each.pod.uid not in old, owner_name(each.pod)
            # Causes that have no kind are alike only if one plugin gives them.
            key = _kind(main), new, main.kind == "other" and main.plugin
            group = groups.setdefault(key, PendingGroup(_kind(main), new))
            group.pod_outcomes.append(each)
            group.causes[each.pod.uid] = text
            group.headings |= {c.heading: None for c in causes if c.kind == main.kind}
            workload = group.by_name.setdefault(name, PendingWorkload(name, node, nearest))
            workload.pods.append(each.pod)
            if evaluation and not group.reason_counts:
                group.reason_counts = evaluation.reason_counts
    return sorted(groups.values(), key=lambda g: (not g.new, -len(g.pod_outcomes), g.cause))


def add_advice(simulation: Simulation, groups: Sequence[PendingGroup], given: Manifests) -> None:
    """For the largest workload of each group, and then for the next, until the work is spent."""
    scheduler, view = simulation.scheduler, View(given)

    async def fixes(queued: QueuedPod) -> list[Advice]:
        evaluation = await evaluate(queued.framework, queued.pod, Detail.CAUSES)
        is_stuck = evaluation.outcome == "unschedulable"
        found = await advise(scheduler, evaluation, view) if is_stuck else []
        # Undoing the drain is the last thing that whoever asked for it wants to hear.
        return sorted(found, key=lambda each: each.uncordon in simulation.drain.still_cordoned())

    in_turn = chain.from_iterable(zip_longest(*(group.workloads for group in groups)))
    affordable = min(_MOST_ADVICE_WORK // max(len(scheduler.cluster.nodes), 1), _MOST_ADVISED)
    most = max(affordable, min(len(groups), _GROUPS_ALWAYS_ADVISED))
    for workload in [each for each in in_turn if each and each.node][:most]:
        if queued := scheduler.queue.get(workload.pods[0]):
            workload.advice = simulation.between_cycles(partial(fixes, queued))


def _kind(cause: Cause) -> str:
    """A volume names its zone by a label or by its node affinity, which is all one to a reader."""
    by_zone = cause.kind == "volume-affinity" and "/zone" in str(cause.values.get("needs"))
    return "volume-zone" if by_zone else cause.kind


def _other_cause(evaluation: Evaluation | None, gated: bool, message: str | None) -> Cause:
    """For a pod that no node's filters explain."""
    if evaluation and evaluation.outcome == "preempts":
        return Cause(_PREEMPTS, kind="preemption")
    kind = "gated" if gated else "other" if message else "under-way"
    return Cause(message or _UNDER_WAY, kind=kind)
