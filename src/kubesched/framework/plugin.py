"""The base class of plugins, and the methods that one may define."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, ClassVar

from kubesched.objects import Struct

if TYPE_CHECKING:
    from kubesched.framework.handle import Handle


class PluginArgs(Struct, frozen=True, gc=True):
    """A plugin's `args` in `pluginConfig`. Fields are snake_case here and camelCase there."""

    def faults(self) -> Iterable[str]:
        """What is wrong beyond the types, each as "field: what to do about it"."""
        return ()


class Plugin:
    """One instance serves all pods of a profile, so keep what is about one pod in `state`.

    A plugin takes part in each extension point for which it has a method; `METHODS` lists them.
    """

    name: ClassVar[str]
    """As configurations spell it. The default is the name of the class."""

    Args: ClassVar[type[PluginArgs]] = PluginArgs

    many_worlds: ClassVar[bool] = False
    """Whether `filter` is right on a what-if view without `add_pod` and `remove_pod`."""

    timeout: float = 30
    """Seconds that an `async` method may take during a scheduling cycle."""

    args: Any
    handle: "Handle"

    def __init_subclass__(cls) -> None:
        if "name" not in vars(cls):
            cls.name = cls.__name__

    def setup(self) -> None:
        """Called once, when `args` and `handle` are there."""


_CYCLE = ("state", "pod")

METHODS: dict[str, tuple[str, ...]] = {
    "setup": (),
    "events_to_register": (),
    "sharing_key": ("pod",),
    "pre_enqueue": ("pod",),
    "queue_sort": ("pod", "queued_at"),
    "pre_filter": (*_CYCLE, "nodes"),
    "add_pod": (*_CYCLE, "other", "node"),
    "remove_pod": (*_CYCLE, "other", "node"),
    "filter": (*_CYCLE, "nodes"),
    "filter_node": (*_CYCLE, "node"),
    "explain_node": (*_CYCLE, "node"),
    "post_filter": (*_CYCLE, "diagnosis"),
    "preview_post_filter": (*_CYCLE, "diagnosis"),
    "pre_score": (*_CYCLE, "nodes"),
    "score": (*_CYCLE, "nodes"),
    "score_node": (*_CYCLE, "node"),
    "normalize_score": (*_CYCLE, "scores"),
    "reserve": (*_CYCLE, "node_name"),
    "unreserve": (*_CYCLE, "node_name"),
    "permit": (*_CYCLE, "node_name"),
    "pre_bind": (*_CYCLE, "node_name"),
    "bind": (*_CYCLE, "node_name"),
    "post_bind": (*_CYCLE, "node_name"),
}

POINTS: dict[str, tuple[str, ...]] = {
    "preEnqueue": ("pre_enqueue",),
    "queueSort": ("queue_sort",),
    "preFilter": ("pre_filter",),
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
        if any(hasattr(plugin, method) for method in methods)
    ]
