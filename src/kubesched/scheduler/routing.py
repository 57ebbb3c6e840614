"""Takes each report from the server to the cluster's state, and as events to the queue."""

from time import perf_counter

from msgspec.structs import astuple

from kubesched.cluster import Change
from kubesched.framework.hints import (
    Action,
    ClusterEvent,
    EventType,
    Whose,
    node_updates,
    only_status_changed,
    pod_updates,
)
from kubesched.objects import Node, Object, Pod
from kubesched.queue import Place
from kubesched.scheduler.binding import Binder
from kubesched.scheduler.context import ASSIGNED_POD_ADD, ASSIGNED_POD_DELETE, Context

_PENDING_POD_ADD = EventType(Pod, Action.ADD, Whose.PENDING)
_PENDING_POD_DELETE = EventType(Pod, Action.DELETE, Whose.PENDING)


class Router:
    def __init__(self, context: Context, binder: Binder) -> None:
        self._context = context
        self._binder = binder
        context.cluster.on_assumption = self._assumed

    def apply(self, reported: Object, deleted: bool = False) -> None:
        started = perf_counter()
        context = self._context
        for change in context.cluster.apply(reported, deleted=deleted):
            if type(reported) is Pod:
                event = self._pod_changed(change)
            else:
                event = self._object_changed(change.old, change.new)
            if context.services.timing:
                context.metrics.event_durations[event.label].observe(perf_counter() - started)

    def _assumed(self, old: Object, new: Object) -> None:
        # Plugins assume in the middle of a cycle, when the queue must hold still.
        self._context.assumptions.append((old, new))
        self._context.inbox.put(self._announce_assumptions)

    def _announce_assumptions(self) -> None:
        assumptions, self._context.assumptions = self._context.assumptions, []
        for old, new in assumptions:
            self._object_changed(old, new)

    def _object_changed(self, old: Object | None, new: Object | None) -> EventType:
        kind = type(new if old is None else old)
        assert issubclass(kind, Object)
        if old is None or new is None:
            action = Action.ADD if old is None else Action.DELETE
            actions = [action]
        else:
            action = Action.UPDATE_OTHER
            is_node = isinstance(old, Node) and isinstance(new, Node)
            actions = node_updates(old, new) if is_node else [action]  # type: ignore[arg-type]
        for each in actions:
            self._context.announce(ClusterEvent(EventType(kind, each), old, new))
        return EventType(kind, action)

    def _pod_changed(self, change: Change) -> EventType:
        old, new, placed, nominee = astuple(change)
        if new is not None and not new.spec.node_name:
            if placed is not None:
                self._context.room_freed(placed)
            self._context.nomination_lost(nominee)
            return self._pending_changed(old, new)
        if old is not None and not old.spec.node_name:
            self._context.queue.remove(old, "Deleted" if new is None else "Bound")
            self._context.statuses.forget(old)
            self._binder.abandon(old)
            if new is None:
                self._context.announce(ClusterEvent(_PENDING_POD_DELETE, old, None))
        if new is None or (nominee is not None and nominee.spec.node_name != new.spec.node_name):
            self._context.nomination_lost(nominee)
        if placed is not None and (new is None or placed.spec.node_name != new.spec.node_name):
            self._context.room_freed(placed)
            placed = None
        if new is None:
            return ASSIGNED_POD_DELETE if old.spec.node_name else _PENDING_POD_DELETE
        arrived = old is None or not old.spec.node_name or placed is None
        if arrived:
            self._context.announce(ClusterEvent(ASSIGNED_POD_ADD, None, new))
        if placed is not None:
            for action in pod_updates(placed, new):
                if not (arrived and action is Action.UPDATE_OTHER):
                    event = EventType(Pod, action, Whose.ASSIGNED)
                    self._context.announce(ClusterEvent(event, placed, new))
        return ASSIGNED_POD_ADD if arrived else EventType(Pod, Action.UPDATE_OTHER, Whose.ASSIGNED)

    def _pending_changed(self, old: Pod | None, new: Pod) -> EventType:
        context = self._context
        # A bound pod is pending again if etcd was restored from before its bind.
        if old is None or old.spec.node_name:
            context.announce(ClusterEvent(_PENDING_POD_ADD, None, new))
            if (framework := context.services.framework_for(new)) is not None:
                context.queue.add(new, framework)
            return _PENDING_POD_ADD
        actions = [] if only_status_changed(old, new) else pod_updates(old, new)
        if (queued := context.queue.get(new)) is not None:
            own = [ClusterEvent(EventType(Pod, each, Whose.OWN), old, new) for each in actions]
            context.queue.update(new, own)
            in_a_group = queued.place is Place.POOL and not queued.rejected.must_try
            if in_a_group and context.cluster.nominated_node(new):
                # Someone else nominated it, so it no longer gets the answers of its group.
                context.queue.activate(new)
        for action in actions:
            context.announce(ClusterEvent(EventType(Pod, action, Whose.PENDING), old, new))
        if actions and (node_name := context.cluster.nominated_node(new)):
            # Others may have been yielding to the nominee as it was.
            context.nomination_lost(old.on(node_name))
        return EventType(Pod, Action.UPDATE_OTHER, Whose.PENDING)
