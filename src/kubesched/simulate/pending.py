"""The pods that a simulation left pending, by cause and owner."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass, field

from kubesched.explain.evaluator import Detail, evaluate
from kubesched.explain.overview import without_amount
from kubesched.explain.subjects import owner_name
from kubesched.framework.status import PluginError
from kubesched.queue import Place, QueuedPod
from kubesched.simulate.drain import Drain
from kubesched.simulate.ledger import Fate
from kubesched.simulate.simulation import Simulation

_UNDER_WAY = "still being scheduled when the run stopped"


@dataclass
class Group:
    cause: str
    fates: list[Fate] = field(default_factory=list)

    @property
    def owners(self) -> list[tuple[str, int]]:
        return Counter(owner_name(fate.pod) for fate in self.fates).most_common()


def by_cause(simulation: Simulation, pending: Iterable[Fate], drain: Drain) -> list[Group]:
    """The largest group first. Each kind of pod is evaluated once, which calls the plugins."""
    alike: dict[Hashable, tuple[QueuedPod | None, list[Fate]]] = {}
    for fate in pending:
        queued = simulation.scheduler.queue.get(fate.pod)
        if queued is None or queued.place is Place.GATED or not queued.rejected.plugins:
            queued, likeness = None, None
        else:
            likeness = queued.framework.requeueing.sharing_key(queued.pod, ())
        alike.setdefault((likeness, fate.message), (queued, []))[1].append(fate)
    groups: dict[str, Group] = {}
    # Whoever drains a node knows that it is cordoned, and asks why the others will not do.
    drained = drain.still_cordoned()
    for queued, fates in alike.values():
        causes = simulation.complete(nearest_causes(queued, drained)) if queued else ()
        cause = "; ".join(map(without_amount, causes)) or fates[0].message
        groups.setdefault(cause or _UNDER_WAY, Group(cause or _UNDER_WAY)).fates.extend(fates)
    return sorted(groups.values(), key=lambda group: (-len(group.fates), group.cause))


async def nearest_causes(queued: QueuedPod, drained: Collection[str]) -> tuple[str, ...]:
    """What keeps the pod off the node that comes nearest to taking it; nothing if one would."""
    try:
        evaluation = await evaluate(
            queued.framework, queued.pod, Detail.NEAREST, passed_over=drained
        )
    except PluginError:
        return ()
    if evaluation.outcome == "preempts":
        return ("waits for pods of lower priority to be evicted",)
    if evaluation.outcome != "unschedulable":
        return ()
    return next((node.summaries for node in evaluation.nodes.values()), ())
