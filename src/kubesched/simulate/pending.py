"""The pods that a simulation left pending, by cause and owner."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass, field

from kubesched.explain.evaluator import Detail, evaluate
from kubesched.explain.subjects import owner_name
from kubesched.queue import Place, QueuedPod
from kubesched.simulate.drain import Drain
from kubesched.simulate.pod_outcomes import PodOutcome
from kubesched.simulate.simulation import Simulation

_UNDER_WAY = "still being scheduled when the run stopped"


@dataclass
class PendingGroup:
    cause: str
    pod_outcomes: list[PodOutcome] = field(default_factory=list)

    @property
    def owners(self) -> list[tuple[str, int]]:
        return Counter(owner_name(each.pod) for each in self.pod_outcomes).most_common()


def by_cause(
    simulation: Simulation, pending: Iterable[PodOutcome], drain: Drain
) -> list[PendingGroup]:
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
    drained = drain.still_cordoned()
    for queued, pod_outcomes in alike.values():
        causes = nearest_causes(simulation, queued, drained) if queued else ()
        cause = "; ".join(causes) or pod_outcomes[0].message
        groups.setdefault(
            cause or _UNDER_WAY, PendingGroup(cause or _UNDER_WAY)
        ).pod_outcomes.extend(pod_outcomes)
    return sorted(groups.values(), key=lambda group: (-len(group.pod_outcomes), group.cause))


def nearest_causes(
    simulation: Simulation, queued: QueuedPod, drained: Collection[str]
) -> tuple[str, ...]:
    """What keeps the pod off the node that comes nearest to taking it; nothing if one would."""
    evaluation = simulation.between_cycles(
        lambda: evaluate(queued.framework, queued.pod, Detail.NEAREST, passed_over=drained)
    )
    if evaluation.outcome == "preempts":
        return ("waits for pods of lower priority to be evicted",)
    if evaluation.outcome != "unschedulable":
        return ()
    return next((node.headings for node in evaluation.nodes.values()), ())
