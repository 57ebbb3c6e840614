"""The pods that a simulation left pending, by cause and owner."""

from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from functools import partial

from kubesched.explain.evaluator import evaluate
from kubesched.explain.results import Detail, Evaluation
from kubesched.manifests.revisions import owner_name
from kubesched.queue import Place, QueuedPod
from kubesched.simulate.pod_outcomes import PodOutcome
from kubesched.simulate.simulation import Simulation

_UNDER_WAY = "still being scheduled when the run stopped"


@dataclass
class PendingGroup:
    cause: str
    pod_outcomes: list[PodOutcome] = field(default_factory=list)
    reason_counts: dict[str, int] = field(default_factory=dict)
    """For one of the pods, if filters refuse it everywhere: how many nodes give each reason."""

    @property
    def owners(self) -> list[tuple[str, int]]:
        return Counter(owner_name(each.pod) for each in self.pod_outcomes).most_common()


def by_cause(simulation: Simulation, pending: Iterable[PodOutcome]) -> list[PendingGroup]:
    """The largest group first. Each kind of pod is evaluated once, which calls the plugins."""
    alike: dict[Hashable, tuple[QueuedPod | None, list[PodOutcome]]] = {}
    for pod_outcome in pending:
        queued = simulation.scheduler.queue.get(pod_outcome.pod)
        if queued is None or queued.place is Place.GATED or not queued.rejected.plugins:
            queued, sharing_key = None, None
        else:
            sharing_key = queued.framework.requeueing.sharing_key(queued.pod, ())
        alike.setdefault((sharing_key, pod_outcome.message), (queued, []))[1].append(pod_outcome)
    groups: dict[str, PendingGroup] = {}
    # Whoever drains a node knows that it is cordoned, and asks why the others will not do.
    drained = simulation.drain.still_cordoned()
    for queued, pod_outcomes in alike.values():
        evaluation = queued and simulation.between_cycles(
            partial(evaluate, queued.framework, queued.pod, Detail.NEAREST, passed_over=drained)
        )
        causes = _nearest_causes(evaluation) if evaluation else ()
        cause = "; ".join(causes) or pod_outcomes[0].message or _UNDER_WAY
        group = groups.setdefault(cause, PendingGroup(cause))
        group.pod_outcomes += pod_outcomes
        if evaluation and not group.reason_counts:
            group.reason_counts = evaluation.reason_counts
    return sorted(groups.values(), key=lambda group: (-len(group.pod_outcomes), group.cause))


def _nearest_causes(evaluation: Evaluation) -> tuple[str, ...]:
    """What keeps the pod off the node that comes nearest to taking it; nothing if one would."""
    if evaluation.outcome == "preempts":
        return ("waits for pods of lower priority to be evicted",)
    if evaluation.outcome != "unschedulable":
        return ()
    return next((node.headings for node in evaluation.nodes.values()), ())
