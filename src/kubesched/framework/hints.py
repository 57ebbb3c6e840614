"""Changes in the cluster, and the hints that tell whether one may help a waiting pod."""

import math
from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass
from enum import IntEnum, IntFlag, auto
from functools import cache
from typing import Any, NamedTuple

from msgspec import Struct

from kubesched.cluster import NodeMask
from kubesched.objects import Node, Object, Pod


class Action(IntFlag):
    ADD = 1 << 0
    DELETE = 1 << 1
    UPDATE_NODE_ALLOCATABLE = 1 << 2
    UPDATE_NODE_LABEL = 1 << 3
    UPDATE_NODE_TAINT = 1 << 4
    """Cordoning and uncordoning count too."""
    UPDATE_NODE_CONDITION = 1 << 5
    UPDATE_NODE_ANNOTATION = 1 << 6
    UPDATE_POD_LABEL = 1 << 7
    UPDATE_POD_SCALE_DOWN = 1 << 8
    UPDATE_POD_TOLERATION = 1 << 9
    UPDATE_POD_SCHEDULING_GATES_ELIMINATED = 1 << 10
    UPDATE_POD_GENERATED_RESOURCE_CLAIM = 1 << 11
    UPDATE_POD_TERMINATING = 1 << 12
    UPDATE_OTHER = 1 << 13
    ALL = (1 << 14) - 1
    UPDATE = ALL - ADD - DELETE
    """Every kind of update."""


@dataclass(frozen=True, slots=True)
class Hint:
    """An event that may make a pod which this plugin rejected fit.

    `worth_retrying(pod, old, new)` is true to queue the pod and false to skip the event;
    `old` is None for an addition and `new` for a deletion. With no function, it is always
    true. Pod events are those of pods on nodes, and the waiting pod's own updates.
    """

    kind: type[Object]
    actions: Action = Action.ALL
    worth_retrying: Callable[[Pod, Any, Any], bool] | None = None
    _: KW_ONLY
    pending: bool = False
    """Also hear of other pods that have no node yet."""
    same_namespace: bool | Callable[[], bool] = False
    """Hear only of objects in the waiting pod's namespace, which saves most calls. A function
    says whether that is enough for now."""
    same_node: bool = False
    """Another pod's leaving helps only on its own node, so hear of none that leaves a node where
    that is known to be of no use to the waiting pod."""
    names: Callable[[Pod], Iterable[str]] | None = None
    """Hear only of objects with these names, such as the waiting pod's claims, which saves most
    calls. It may read only the pod's metadata, spec and claim statuses."""


class Whose(IntEnum):
    """Which pod an event is about, as the waiting pod sees it."""

    NOT_A_POD = auto()
    ASSIGNED = auto()
    OWN = auto()
    PENDING = auto()


class EventType(NamedTuple):
    kind: type[Object]
    action: Action
    whose: Whose = Whose.NOT_A_POD

    @property
    @cache  # noqa: B019 (there are few event types)
    def label(self) -> str:
        """As upstream's metrics spell it."""
        kind = self.kind.KIND
        resource = f"{kind.group}/{kind.name}" if kind.group else kind.name
        if self.whose is not Whose.NOT_A_POD:
            resource = "AssignedPod" if self.whose is Whose.ASSIGNED else "UnschedulablePod"
        action = str(self.action.name).removesuffix("_OTHER")
        return resource + action.title().replace("_", "")

    def concerns(self, hint: Hint) -> bool:
        return (
            hint.kind is self.kind
            and bool(hint.actions & self.action)
            and (hint.pending or self.whose is not Whose.PENDING)
        )


class ClusterEvent(Struct):
    type: EventType
    old: Any
    new: Any

    @property
    def subject(self) -> Object:
        subject: Object = self.old if self.new is None else self.new
        return subject


class UselessRoom(NamedTuple):
    """The pods whose leaving would not help a waiting pod on their own node."""

    nodes: NodeMask | None = None
    """All pods on these, which refuse the waiting pod as unresolvable."""
    below: float = -math.inf
    """All pods below this priority, which preemption has tried to do without."""

    def is_freed_by(self, event: ClusterEvent) -> bool:
        if event.new is not None or event.type.whose is not Whose.ASSIGNED:
            return False
        spec = event.old.spec
        return spec.priority < self.below or bool(self.nodes and self.nodes.holds(spec.node_name))


def node_updates(old: Node, new: Node) -> list[Action]:
    """Empty for a heartbeat."""

    def conditions(node: Node) -> dict[str, str]:
        return {condition.type: condition.status for condition in node.status.conditions}

    changed = {
        Action.UPDATE_NODE_ALLOCATABLE: old.status.allocatable != new.status.allocatable,
        Action.UPDATE_NODE_LABEL: old.labels != new.labels,
        Action.UPDATE_NODE_TAINT: old.spec != new.spec,
        Action.UPDATE_NODE_CONDITION: conditions(old) != conditions(new),
        Action.UPDATE_NODE_ANNOTATION: old.annotations != new.annotations,
    }
    actions = [action for action, happened in changed.items() if happened]
    if not actions and _node_rest(old) != _node_rest(new):
        return [Action.UPDATE_OTHER]
    return actions


def _node_rest(node: Node) -> object:
    raw = node.raw
    raw.get("status", {}).pop("conditions", None)
    return raw.get("spec"), raw.get("status")


def pod_updates(old: Pod, new: Pod) -> list[Action]:
    actions = []
    if old.metadata.labels != new.metadata.labels:
        actions.append(Action.UPDATE_POD_LABEL)
    before, after = old.totals.held, new.totals.held
    if before is not after and any(after.get(name, 0) < held for name, held in before.items()):
        actions.append(Action.UPDATE_POD_SCALE_DOWN)
    if old.spec.tolerations != new.spec.tolerations:
        actions.append(Action.UPDATE_POD_TOLERATION)
    if old.spec.scheduling_gates and not new.spec.scheduling_gates:
        actions.append(Action.UPDATE_POD_SCHEDULING_GATES_ELIMINATED)
    if old.status.resource_claim_statuses != new.status.resource_claim_statuses:
        actions.append(Action.UPDATE_POD_GENERATED_RESOURCE_CLAIM)
    if new.terminating and not old.terminating:
        actions.append(Action.UPDATE_POD_TERMINATING)
    return actions or [Action.UPDATE_OTHER]


def only_status_changed(old: Pod, new: Pod) -> bool:
    """The scheduler's own writes to a waiting pod are like this, and must not wake it."""

    def rest(pod: Pod) -> object:
        raw = pod.raw
        for bookkeeping in ("resourceVersion", "managedFields"):
            raw["metadata"].pop(bookkeeping, None)
        return raw["metadata"], raw.get("spec")

    if old.status.resource_claim_statuses != new.status.resource_claim_statuses:
        return False
    is_copy = old._json is new._json and old.spec is new.spec
    return (is_copy and not (old.terminating or new.terminating)) or rest(old) == rest(new)
