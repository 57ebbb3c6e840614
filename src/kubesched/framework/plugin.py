"""The base class of plugins, and the methods that one may define."""
# mypy: disable-error-code="empty-body"

import inspect
from collections.abc import Awaitable, Hashable, Iterable, Sequence
from collections.abc import Set as AbstractSet
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias, TypeVar

from numpy.typing import NDArray

from kubesched.cluster import NodeInfo, Nodes
from kubesched.framework.cause import Cause
from kubesched.framework.cyclestate import CycleState
from kubesched.framework.filtering import Diagnosis
from kubesched.framework.handle import Handle
from kubesched.framework.hints import Hint
from kubesched.framework.status import PostFilterResult, Rejection, Status
from kubesched.framework.units import Domain, Unit
from kubesched.objects import Pod, Struct

T = TypeVar("T")

_MaybeAsync: TypeAlias = T | Awaitable[T]
_Answer: TypeAlias = _MaybeAsync[Status | None]
_Scores: TypeAlias = NDArray[Any] | Sequence[float] | float | Status


class PluginArgs(Struct, frozen=True, gc=True):
    """A plugin's `args` in `pluginConfig`. Fields are snake_case here and camelCase there."""

    def faults(self) -> Iterable[str]:
        """What is wrong beyond the types, each as "field: what to do about it"."""
        return ()


class _Methods:
    """What a plugin may define. None may be `async` where nothing can wait, as inside the queue."""

    def start(self) -> _MaybeAsync[None]:
        """Awaited before any pod is seen: the place to load outside data."""

    def stop(self) -> _MaybeAsync[None]:
        """Awaited at the end, once the plugin's background tasks have been cancelled."""

    def events_to_register(self) -> Iterable[Hint]:
        """The events that may make a pod which this plugin rejected fit."""

    def sharing_key(self, pod: Pod) -> object:
        """All of the pod that PreFilter, Filter and the hints read."""

    def pre_enqueue(self, pod: Pod) -> Status | None:
        """Any status but success keeps the pod out of the queue."""

    def queue_sort(self, pod: Pod, queued_at: float) -> tuple[Any, ...]:
        """The pod with the smallest tuple goes first."""

    def lane_of(self, pod: Pod) -> Hashable:
        """The lane of the queue in which the pod waits. A unit's members must share one."""

    def lane_rank(self, lane: Any) -> float:
        """Asked at each pop. Within a priority, the lane with the lowest rank goes first."""

    def unit_of(self, pod: Pod) -> Unit | None:
        """The gang with which the pod is placed, or evicted. It must be quick."""

    def unit_domains(
        self, unit: Unit, pods: Sequence[Pod], nodes: Nodes
    ) -> Iterable[Domain] | Status:
        """Where to try these members, in order; or why the unit cannot start."""

    def pre_filter(
        self, state: CycleState, pod: Pod, nodes: Nodes
    ) -> _MaybeAsync[Status | AbstractSet[str] | None]:
        """Prepares `state`. A set names the only nodes that are worth trying."""

    def add_pod(self, state: CycleState, pod: Pod, other: Pod, node: NodeInfo) -> Status | None:
        """Tells a clone of the state that a what-if world has `other` on the node."""

    def remove_pod(self, state: CycleState, pod: Pod, other: Pod, node: NodeInfo) -> Status | None:
        """Tells a clone of the state that a what-if world has `other` off the node."""

    def filter(
        self, state: CycleState, pod: Pod, nodes: Nodes
    ) -> _MaybeAsync[Iterable[Rejection] | Rejection | Status | None]:
        """Rejects nodes, as in `Status.unschedulable("why").where(mask)`."""

    def filter_node(self, state: CycleState, pod: Pod, node: NodeInfo) -> _Answer:
        """As `filter`, for one node at a time."""

    def explain_node(
        self, state: CycleState, pod: Pod, node: NodeInfo
    ) -> Iterable[Cause] | Cause | None:
        """For `explain`: why this plugin rejects the node."""

    def post_filter(
        self, state: CycleState, pod: Pod, diagnosis: Diagnosis
    ) -> _MaybeAsync[PostFilterResult | Status | None]:
        """Called when no node fits, to make room."""

    def preview_post_filter(
        self, state: CycleState, pod: Pod, diagnosis: Diagnosis
    ) -> _MaybeAsync[PostFilterResult | Status | None]:
        """What `post_filter` would give, with no effects; None if only trying would tell."""

    def pre_score(self, state: CycleState, pod: Pod, nodes: Nodes) -> _Answer:
        """Prepares `state`, given the feasible nodes."""

    def score(self, state: CycleState, pod: Pod, nodes: Nodes) -> _MaybeAsync[_Scores]:
        """A number for each node, or one for all."""

    def score_node(
        self, state: CycleState, pod: Pod, node: NodeInfo
    ) -> _MaybeAsync[float | Status]:
        """As `score`, for one node at a time."""

    def normalize_score(self, state: CycleState, pod: Pod, scores: NDArray[Any]) -> _Scores:
        """Brings this plugin's scores into the range from 0 to 100."""

    def reserve(self, state: CycleState, pod: Pod, node_name: str) -> _Answer:
        """The pod is assumed on the node."""

    def unreserve(self, state: CycleState, pod: Pod, node_name: str) -> _Answer:
        """Undoes `reserve` after any failure, even if that never ran."""

    def permit(self, state: CycleState, pod: Pod, node_name: str) -> _Answer:
        """Lets the pod go on to binding, rejects it, or has it wait."""

    def pre_bind_pre_flight(self, state: CycleState, pod: Pod, node_name: str) -> _Answer:
        """`Status.skip()` if `pre_bind` has no work, so that the pod needs no nomination."""

    def pre_bind(self, state: CycleState, pod: Pod, node_name: str) -> _Answer:
        """The first step of the binding cycle, which runs beside later scheduling cycles."""

    def bind(self, state: CycleState, pod: Pod, node_name: str) -> _Answer:
        """Binds the pod, or passes it to the next plugin with `Status.skip()`."""

    def post_bind(self, state: CycleState, pod: Pod, node_name: str) -> _Answer:
        """The pod is bound."""


# Having a method is what enables its point, so only editors and type checkers see these.
if TYPE_CHECKING:
    _Declared = _Methods
else:
    _Declared = object


class Plugin(_Declared):
    """One instance serves all pods of a profile, so keep what is about one pod in `state`.

    A plugin takes part in each extension point for which it has a method; `METHODS` lists them.
    """

    name: ClassVar[str]
    """As configurations spell it. The default is the name of the class."""

    Args: ClassVar[type[PluginArgs]] = PluginArgs

    many_worlds: ClassVar[bool] = False
    """Whether `filter` is right on a what-if view without `add_pod` and `remove_pod`."""

    reads_annotations: ClassVar[Sequence[str]] = ()
    """Keys, or patterns such as `example.com/*`, whose values a snapshot keeps for this plugin."""

    reads_fields: ClassVar[Sequence[str]] = ()
    """What it reads through `raw`, such as `Pod.spec.hostname`, for a snapshot to keep."""

    timeout: float = 30
    """Seconds that an `async` method may take during a scheduling cycle."""

    _pods_never_help = False
    """Whether more pods on a node never make its Filter accept that same node."""
    _idle_points: Sequence[str] = ()
    """Points at which a configuration may name it, though it does nothing there."""

    args: Any
    handle: Handle

    def __init_subclass__(cls) -> None:
        if "name" not in vars(cls):
            cls.name = cls.__name__

    def _set_up_base(self) -> None:
        """The set-up of a base class, which must not depend on a subclass calling it."""

    def setup(self) -> None:
        """Called once, when `args` and `handle` are there."""


_SIGNATURES = {
    name: inspect.signature(method) for name, method in vars(_Methods).items() if callable(method)
}

METHODS: dict[str, tuple[str, ...]] = {
    "setup": (),
    **{name: tuple(signature.parameters)[1:] for name, signature in _SIGNATURES.items()},
    "may_evict": ("state", "pod", "victim"),
    "evictable": ("state", "pod", "nodes"),
    "evictable_together": ("state", "pod", "victims"),
}
MAY_BE_ASYNC = {name for name, each in _SIGNATURES.items() if "Awaitable" in str(each)}

POINTS: dict[str, tuple[str, ...]] = {
    "preEnqueue": ("pre_enqueue",),
    "queueSort": ("queue_sort", "lane_of"),
    "preFilter": ("pre_filter", "unit_of"),
    "filter": ("filter", "filter_node"),
    "postFilter": ("post_filter",),
    "preScore": ("pre_score",),
    "score": ("score", "score_node"),
    "reserve": ("reserve", "unreserve"),
    "permit": ("permit",),
    "preBind": ("pre_bind",),
    "bind": ("bind",),
    "postBind": ("post_bind",),
}
"""The extension points as configurations spell them, with the methods that implement each."""


def points_of(plugin: type[Plugin]) -> list[str]:
    return [
        point
        for point, methods in POINTS.items()
        if point in plugin._idle_points or any(hasattr(plugin, method) for method in methods)
    ]
