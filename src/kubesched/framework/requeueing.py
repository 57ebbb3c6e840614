"""What the queue asks of a profile's plugins: may a pod enter, where, and is an event of use?"""

from collections.abc import Callable, Hashable, Iterable
from datetime import datetime, timedelta
from decimal import Decimal
from enum import IntEnum
from numbers import Integral, Real
from time import perf_counter
from typing import Literal

import numpy as np

from kubesched.cluster import fingerprint
from kubesched.framework.hints import Action, ClusterEvent, EventType, Hint, UselessRoom
from kubesched.framework.hooks import Hook, describe
from kubesched.framework.services import Services
from kubesched.framework.status import SUCCESS, Code, Status
from kubesched.objects import InputError, Node, Object, Pod

_NUMBERS = (int, float, Real, Decimal, np.bool_)


class Wake(IntEnum):
    NO = 0
    AFTER_BACKOFF = 1
    AT_ONCE = 2


Reach = Literal["name", "namespace", "node", "all"]
"""Who hears of an event: pods that name its object, pods of its namespace, those that could use
its node, or all."""
ANY_NAME = "*"


class Requeueing:
    def __init__(
        self, at: Callable[..., list[Hook]], services: Services, observe: Callable[..., None]
    ) -> None:
        """`at(point, *methods)` gives the profile's hooks."""
        self._observe, self._timing = observe, services.timing
        self._asks_hints = services.features.queueing_hints
        """Without it, any event that a plugin has registered for counts as of use."""
        self._pre_enqueue = at("preEnqueue", "pre_enqueue")
        self._queue_sort = at("queueSort", "queue_sort")[0]
        self.lanes = at("queueSort", "lane_of", "lane_rank")
        self._sharing_keys = at("", "sharing_key")
        self.declared = {hook.name for hook in self._sharing_keys}
        """The plugins that have a sharing key."""
        self._hooks = {hook.name: hook for hook in at("", "events_to_register")}
        self.hints = {name: _registered(hook) for name, hook in self._hooks.items()}
        self._relevant: dict[tuple[str, EventType], list[Hint]] = {}
        self._reaches: dict[Hashable, set[Reach]] = {}
        self._changing = [
            h for some in self.hints.values() for h in some if callable(h.same_namespace)
        ]
        self._naming = [
            (name, h.names) for name, some in self.hints.items() for h in some if h.names
        ]
        self._durations = services.metrics.histogram(
            "queueing_hint_execution_duration_seconds",
            "Time that a plugin's queueing hint took.",
            ("plugin", "event", "hint"),
            buckets=(0.00001, 1.5, 20),
        )

    def gate(self, pod: Pod) -> Status | None:
        """The answer of the first PreEnqueue plugin that keeps the pod out."""
        started, gate = perf_counter(), None
        for hook in self._pre_enqueue:
            result = hook.call(pod)
            if result is not None and (status := hook.status(result)).code is not Code.SUCCESS:
                gate = status.by(hook.name)
                break
        self._observe("PreEnqueue", started, (gate or SUCCESS).code)
        return gate

    def sort_key(self, pod: Pod, queued_at: float) -> tuple[object, ...]:
        """An outside plugin's is tagged by type, so that no two can fail to compare in the heap."""
        hook = self._queue_sort
        key = hook.call(pod, queued_at)
        if hook.built_in and type(key) is tuple:
            return key
        key = hook.call(key, function=_tagged)
        return key if type(key) is tuple else _tagged(None)

    def lane_of(self, pod: Pod) -> Hashable:
        """None with no lanes, and if the plugin fails."""
        if not self.lanes:
            return None
        hook = self.lanes[0]
        lanes = hook.call(function=lambda: {hook.function(pod)})
        return lanes.pop() if type(lanes) is set else None

    def lane_rank(self, lane: Hashable) -> tuple[object, ...]:
        return _tagged(None if lane is None else self.lanes[1].call(lane))

    def sharing_key(self, pod: Pod, rejectors: Iterable[str]) -> Hashable:
        """Equal for pods that the declared plugins cannot tell apart; else the pod's own.

        A plugin that comes to read more of pods must change the key of all of them. Before
        each recheck, the queue asks again for that of one pod of the group.
        """
        if not self.declared.issuperset(rejectors):
            return pod.uid
        parts = [hook.call(pod) for hook in self._sharing_keys]
        try:
            if Status not in map(type, parts):
                return fingerprint((pod.priority, parts))
        except (TypeError, ValueError, OverflowError, RecursionError):
            pass
        return pod.uid

    def reach(self, plugins: frozenset[str], event: EventType) -> set[Reach]:
        """Which of the pods that wait for these plugins hear of such an event."""

        def of(hint: Hint) -> Reach:
            if self._asks_hints and hint.names:
                return "name"
            if self._asks_hints and _is_local(hint):
                return "namespace"
            return "node" if self._asks_hints and hint.same_node else "all"

        key = plugins, event, *map(_is_local, self._changing)
        if (reach := self._reaches.get(key)) is None:
            hints = (hint for plugin in plugins for hint in self._hints_for(plugin, event))
            reach = self._reaches[key] = set(map(of, hints))
        return reach

    def names(self, pod: Pod, plugins: frozenset[str]) -> set[str]:
        """Those of the objects that the pod hears of by name, if it waits for these plugins."""
        return set().union(*[self._named(by, of, pod) for by, of in self._naming if by in plugins])

    def _named(self, plugin: str, names: Callable[[Pod], Iterable[str]], pod: Pod) -> set[str]:
        # A function that fails must not strand the pod.
        found = self._hooks[plugin].call(names, pod, function=_ask_names)
        return found if type(found) is set else {ANY_NAME}

    def wakes(
        self,
        pod: Pod,
        rejectors: Iterable[str],
        pending: Iterable[str],
        event: ClusterEvent,
        useless: UselessRoom,
    ) -> Wake:
        """`pending` are those of the rejectors that answered Pending."""
        for plugin in pending:
            if self._says_queue(plugin, pod, event, useless):
                return Wake.AT_ONCE
        for plugin in rejectors:
            if self._says_queue(plugin, pod, event, useless):
                return Wake.AFTER_BACKOFF
        return Wake.NO

    def _says_queue(self, plugin: str, pod: Pod, event: ClusterEvent, useless: UselessRoom) -> bool:
        for hint in self._hints_for(plugin, event.type):
            if not self._asks_hints:
                return True
            if hint.same_node and useless.is_freed_by(event):
                continue
            if hint.same_namespace and event.subject.namespace != pod.namespace and _is_local(hint):
                continue
            if hint.names is not None:
                names = self._named(plugin, hint.names, pod)
                if not (event.subject.name in names or ANY_NAME in names):
                    continue
            if hint.worth_retrying is None:
                return True
            started = perf_counter()
            result = self._hooks[plugin].call(hint.worth_retrying, pod, event, function=_ask_hint)
            # A hint that fails or forgets to answer must not strand the pod.
            answer = "Error" if type(result) is not bool else "Queue" if result else "QueueSkip"
            if self._timing:
                self._durations[plugin, event.type.label, answer].observe(perf_counter() - started)
            if answer != "QueueSkip":
                return True
        return False

    def _hints_for(self, plugin: str, event: EventType) -> list[Hint]:
        if (relevant := self._relevant.get((plugin, event))) is None:
            # Any change may be the one that a plugin which registered nothing waits for.
            hints = self.hints.get(plugin, [Hint(event.kind, pending=True)])
            relevant = self._relevant[plugin, event] = list(filter(event.concerns, hints))
        return relevant


def _is_local(hint: Hint) -> bool:
    return hint.same_namespace() if callable(hint.same_namespace) else hint.same_namespace


def _ask_names(names: Callable[[Pod], Iterable[str]], pod: Pod) -> set[str]:
    if isinstance(answer := names(pod), str):
        raise TypeError(f"a hint's names gave the text {answer!r}. Give a list of names")
    return set(answer)


def _ask_hint(worth_retrying: Callable[..., object], pod: Pod, event: ClusterEvent) -> object:
    answer = worth_retrying(pod, event.old, event.new)
    return answer if answer is None or isinstance(answer, Status) else bool(answer)


def _tagged(key: object) -> tuple[object, ...]:
    if isinstance(key, (tuple, list)):
        return sum(map(_tagged, key), ())
    if isinstance(key, _NUMBERS):
        # Decimals and NumPy's numbers do not compare with all others.
        return 0, int(key) if isinstance(key, Integral) else float(key)
    if isinstance(key, datetime | timedelta):
        return 0, key.timestamp() if isinstance(key, datetime) else key.total_seconds()
    # What is neither a number nor text, such as None or a failure, sorts last.
    return (1, key) if isinstance(key, str) else (2, 0)


def _registered(hook: Hook) -> list[Hint]:
    hints: list[Hint] | Status = hook.call(function=lambda: list(hook.function()))
    if isinstance(hints, Status):
        raise InputError(f"plugin {hook.name}: events_to_register() failed: {hints.message}")
    node_actions = Action(0)
    for hint in hints:
        if not (
            isinstance(hint, Hint)
            and isinstance(hint.kind, type)
            and issubclass(hint.kind, Object)
            and hasattr(hint.kind, "KIND")
            and isinstance(hint.actions, Action)
        ):
            raise InputError(
                f"plugin {hook.name}: events_to_register() gave {describe(hint)}. "
                "Give hints such as Hint(Node, Action.ADD | Action.UPDATE_NODE_LABEL)."
            )
        if hint.kind is Node:
            node_actions |= hint.actions
    # A node often arrives tainted as not ready, so its arrival only ends when the taint goes.
    if Action.ADD in node_actions and Action.UPDATE_NODE_TAINT not in node_actions:
        hints.append(Hint(Node, Action.UPDATE_NODE_TAINT))
    return hints
