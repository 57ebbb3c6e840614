"""Scenarios: objects that arrive, run for a while, change or go at given times."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from kubesched.framework import log, unchecked
from kubesched.manifests import Manifests, Refusal, limits
from kubesched.manifests.documents import convert_document
from kubesched.manifests.kinds import WORKLOAD_KINDS, Json, as_workload, builtin_kind, known_classes
from kubesched.manifests.overlay import immutable_change, refusal_of_change
from kubesched.manifests.parser import Parser
from kubesched.manifests.strategic_merge import strategic_merge
from kubesched.manifests.typos import find_typos
from kubesched.objects import InputError, Namespace, Node, Object, Pod, Struct
from kubesched.objects.duration import parse_duration
from kubesched.objects.patch import merge_patch, without_nulls
from kubesched.scheduler.strict import suggestion
from kubesched.simulate.drain import cordoned, pick_nodes
from kubesched.simulate.readiness import is_ready
from kubesched.simulate.simulation import Simulation

KIND = "Scenario"
MAX_SECONDS = 366 * 86400
_GIVE_IT = "Give it with -f."
_ACTIONS = ("apply", "patch", "delete", "drain", "fail")


class _Name(Struct, frozen=True):
    kind: str = ""
    name: str = ""
    namespace: str = ""


class _EventSection(Struct, frozen=True):
    at: Any = None
    apply: Json | None = None
    patch: Json | None = None
    delete: _Name | None = None
    drain: str | None = None
    fail: str | None = None
    run_for: Any = None
    count: int | None = None
    every: Any = None


class _ScenarioDocument(Struct, frozen=True):
    api_version: str = ""
    kind: str = ""
    metadata: Json = {}
    events: tuple[_EventSection, ...] = ()


class Reference(NamedTuple):
    cls: type[Object]
    name: str
    namespace: str

    @classmethod
    def to(cls, obj: Object) -> "Reference":
        return cls(type(obj), obj.name, obj.namespace)

    def __str__(self) -> str:
        return f"{self.cls.KIND.name} {self.namespace}/{self.name}".replace(" /", " ")


class ScenarioEvent(NamedTuple):
    at: float
    place: str
    action: str
    subject: Object | Reference | str
    """What is applied; what is patched or deleted; or the nodes that are drained or fail."""
    patch: Json = {}
    run_for: float | None = None
    copy: int | None = None
    """The number that is added to the name of what is applied."""


def parse_scenario(
    raw: Json, source: str, manifests: Manifests, kinds: Sequence[type[Object]] = ()
) -> tuple[list[ScenarioEvent], Manifests]:
    """The events by time, and at one time in the order of the file; and the input, with what the
    scenario adds to its refused and unexpanded objects. Raises `InputError`."""
    document = convert_document(raw, KIND, _ScenarioDocument, source)
    if not document.events:
        raise InputError(f"{source}: events: there are none. List what happens, and when.")
    if sum(max(event.count or 1, 1) for event in document.events) > limits.MAX_REPLICAS:
        raise InputError(
            f"{source}: events: with their counts, they are more than the limit of "
            f"{limits.MAX_REPLICAS:,}. Use fewer."
        )
    reader = _ScenarioReader(manifests, kinds)
    given = [(index, each) for index, each in enumerate(raw["events"]) if each is not None]
    events: list[ScenarioEvent] = []
    for typed, (index, as_given) in zip(document.events, given, strict=True):
        events += reader.read(typed, as_given, f"{source}: events[{index}]")
    for warning in reader.parser.warnings:
        log.warning(warning)
    return sorted(events, key=lambda event: event.at), replace(
        manifests,
        refused=[*manifests.refused, *reader.refused],
        unexpanded=[*manifests.unexpanded, *reader.parser.unexpanded.values()],
    )


class _ScenarioReader:
    def __init__(self, manifests: Manifests, kinds: Sequence[type[Object]]) -> None:
        self.parser = Parser(namespace=manifests.namespace, kinds=kinds, rules=manifests.rules)
        self.refused: list[Refusal] = []
        self._classes = {cls.KIND.name: cls for cls in kinds} | known_classes()

    def read(self, event: _EventSection, as_given: Json, place: str) -> Iterator[ScenarioEvent]:
        actions = [name for name in _ACTIONS if getattr(event, name) is not None]
        if len(actions) != 1:
            raise InputError(
                f"{place}: has {' and '.join(actions) or 'nothing to do'}. "
                f"Give each event one of {', '.join(_ACTIONS)}."
            )
        at = _seconds(event.at, f"{place}.at")
        if event.apply is not None:
            yield from self._arrivals(event, event.apply, at, place)
            return
        for name in ("runFor", "count", "every"):
            if as_given.get(name) is not None:
                raise InputError(f"{place}.{name}: goes only with apply. Remove it.")
        [action] = actions
        place = f"{place}.{action}"
        if event.delete is not None:
            yield ScenarioEvent(at, place, action, self._reference(event.delete, place))
        elif event.patch is None:
            yield ScenarioEvent(at, place, action, as_given[action])
        else:
            # As given, because here a null removes a field.
            patch = as_given["patch"]
            meta = patch["metadata"] if isinstance(patch.get("metadata"), dict) else {}
            parts = (patch.get("kind"), meta.get("name"), meta.get("namespace"))
            target = self._reference(_Name(*(str(part or "") for part in parts)), place)
            yield ScenarioEvent(at, place, action, target, patch)

    def _arrivals(
        self, event: _EventSection, raw: Json, at: float, place: str
    ) -> Iterator[ScenarioEvent]:
        run_for = None if event.run_for is None else _seconds(event.run_for, f"{place}.runFor")
        if event.count is None and event.every is not None:
            raise InputError(f"{place}.every: needs count. Say how many copies arrive.")
        if event.count is not None and event.count < 1:
            raise InputError(f"{place}.count: is {event.count}. Write 1 or more.")
        every = 0 if event.every is None else _seconds(event.every, f"{place}.every")
        _within_limit(at + every * ((event.count or 1) - 1), f"{place}.every")
        obj = self.parser.parse(raw, f"{place}.apply")
        resource = self.parser.resources.popitem()[1] if self.parser.resources else None
        if mistyped := self.parser.take_refusals():
            self.refused += mistyped
        elif resource and resource.rule.pods:
            reason = "a Scenario cannot apply it"
            self.parser.leave_unexpanded(resource.rule.kind, resource.key, reason, _GIVE_IT, False)
        elif obj is None:
            self.parser.warnings.append(
                f"{place}.apply: is left out, because kubesched does not simulate {raw['kind']}."
            )
            if resource and resource.rule.autoscaler:
                detail = "An autoscaler that a Scenario applies is left out."
                unchecked.add("autoscaler", detail, _GIVE_IT, [str(resource)], kind=raw["kind"])
        elif run_for is not None and obj.KIND.name not in ("Pod", "Job"):
            raise InputError(
                f"{place}.runFor: only the pods of a Pod or a Job come to an end. "
                f"To end a {obj.KIND.name}, add an event that deletes it."
            )
        else:
            for copy in range(event.count) if event.count else [None]:
                time = round(at + every * (copy or 0), 6)
                yield ScenarioEvent(time, place, "apply", obj, run_for=run_for, copy=copy)

    def _reference(self, name: _Name, place: str) -> Reference:
        if not name.kind or not name.name:
            raise InputError(f"{place}: does not say which object. Give its kind and its name.")
        if (cls := self._classes.get(name.kind)) is None:
            fix = suggestion(name.kind, list(self._classes))
            raise InputError(f"{place}.kind: kubesched does not simulate {name.kind!r}. {fix}")
        namespace = (name.namespace or self.parser.namespace) if cls.KIND.namespaced else ""
        return Reference(cls, name.name, namespace)


def _seconds(value: object, place: str) -> float:
    if value is None:
        raise InputError(f"{place}: is missing. Write a time since the start, such as 0s or 5m.")
    try:
        return _within_limit(round(parse_duration(str(value)), 6), place)
    except ValueError as error:
        raise InputError(f"{place}: {error}") from error


def _within_limit(seconds: float, place: str) -> float:
    if seconds > MAX_SECONDS:
        raise InputError(f"{place}: goes past the limit of a year. Use a shorter time.")
    return seconds


class ScenarioRunner:
    def __init__(self, simulation: Simulation) -> None:
        self._api, self._drain = simulation.api, simulation.drain
        self._controllers = simulation.controllers
        self._parser = Parser(kinds=simulation.scheduler.kinds)
        self._known = {Reference.to(obj) for obj in simulation.controllers.manifests.objects}
        self._run_times: dict[str, float] = {}
        """By the UID of a pod or a Job."""

    def check_size(self, events: Iterable[ScenarioEvent]) -> None:
        """Refuse at once the arrivals that would pass the limit on pods only after minutes."""
        nodes = len(self._api.objects(Node))
        pods = size = 0
        sizes: dict[Object, int] = {}
        counted: Counter[tuple[Reference, int | None]] = Counter()
        for _, place, _, obj, _, run_for, copy in events:
            if isinstance(obj, Object):
                if obj not in sizes:
                    sizes[obj] = _pods_asked_for(obj, run_for, nodes, place)
                # What is applied again adds only its growth for certain.
                key = Reference.to(obj), copy
                more = max(0, sizes[obj] - (counted[key] if obj.name else 0))
                counted[key] += more
                pods, size = pods + more, size + more * len(obj.to_json())
                limits.check_pods(pods, size, f"{place}.apply")

    def run(self, event: ScenarioEvent) -> None:
        """Raises `InputError` for an event that cannot be carried out."""
        subject = event.subject
        if isinstance(subject, Object):
            self._apply(subject, event)
        elif isinstance(subject, str):
            take_away = self._drain.start if event.action == "drain" else self._controllers.fail
            take_away(pick_nodes(self._api.objects(Node), subject, event.place))
        elif (obj := self._api.find(*subject)) is None:
            # It may have gone, as a preempted pod has.
            if subject not in self._known:
                raise InputError(
                    f"{event.place}: there is no {subject} at {event.at:g}s. "
                    "Check its name and namespace, and that it arrives earlier."
                )
        elif event.action == "patch":
            self._patch(obj, event.patch, event.place)
        elif isinstance(obj, Pod):
            self._api.terminate(obj)
        else:
            if isinstance(obj, Namespace):
                # Its workloads go first, so that nothing brings its pods back.
                held = self._controllers.admission.all_in
                for workload in [each for kind in WORKLOAD_KINDS for each in held(kind, obj.name)]:
                    self._api.remove(workload)
                self._controllers.delete_pods(*held("Pod", obj.name))
            self._api.remove(obj)
        self._controllers.settle()

    def _apply(self, obj: Object, event: ScenarioEvent) -> None:
        if event.copy is not None and obj.name:
            obj = obj.patched({"metadata": {"name": f"{obj.name}-{event.copy}", "uid": None}})
        if obj.namespace and self._api.find(Namespace, obj.namespace) is None:
            self._controllers.apply(Namespace.from_dict({"metadata": {"name": obj.namespace}}))
        self._known.add(Reference.to(obj))
        stored = self._controllers.apply(obj)
        if stored is not None and event.run_for is not None:
            self._run_times[stored.uid] = event.run_for
            self._api.subscribe(Pod, self._pod_changed)
            if isinstance(stored, Pod):
                self._pod_changed(None, stored)

    def _patch(self, obj: Object, patch: dict[str, object], place: str) -> None:
        try:
            raw = (strategic_merge if builtin_kind(obj) else merge_patch)(obj.raw, patch)
        except ValueError as error:
            raise InputError(f"{place}: {error}") from error
        except (KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{place}: conditions: give a list, and each its type.") from error
        if obj.KIND.name in WORKLOAD_KINDS:
            # Checked as a manifest, which is stricter than for what a server has stored.
            self._parser.parse(raw | {"metadata": {"name": obj.name}, "status": {}}, place)
        changed = self._parser.parse(raw, place)
        if changed is None or changed.uid != obj.uid:
            raise InputError(f"{place}: changes the apiVersion or the UID. Leave those out.")
        if (kind := builtin_kind(changed)) == "Job":
            pods = _pods_asked_for(changed, self._run_times.get(obj.uid), 0, place)
            limits.check_pods(pods, 0, place)
        # A pod's patch stands for its subresources too, such as a resize.
        if not isinstance(obj, Pod) and (field := immutable_change(obj, changed)):
            self._controllers.refuse(obj, refusal_of_change(field))
            return
        # As for `kubectl patch`, an unknown field is only warned of.
        for typo in find_typos(kind, without_nulls(patch)) if kind else ():
            log.warning("A patch may not do what was meant", event=place, problem=str(typo))
        if isinstance(changed, Node):
            changed = cordoned(changed, changed.spec.unschedulable)
        self._api.put(changed)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if new is None or not is_ready(new) or is_ready(old):
            return
        owner = new.controller
        seconds = self._run_times.get(new.uid, self._run_times.get(owner.uid if owner else ""))
        if seconds is not None:
            self._api.later(seconds, lambda: self._finish(new))

    def _finish(self, pod: Pod) -> None:
        if (now := self._api.current(pod)) is not None and is_ready(now):
            self._api.change(now, {"status": {"phase": "Succeeded"}})


def _pods_asked_for(obj: Object, run_for: float | None, nodes: int, place: str) -> int:
    kind = builtin_kind(obj)
    if kind not in WORKLOAD_KINDS:
        return int(kind == "Pod")
    workload = as_workload(obj)
    completions = workload.spec.completions
    if run_for is None or completions is None or not workload.size:
        return nodes if kind == "DaemonSet" else workload.size
    if completions <= limits.MAX_REPLICAS and run_for * completions > MAX_SECONDS * workload.size:
        raise InputError(
            f"{place}: its {completions:,} completions take more than the limit of a year. "
            "Ask for fewer, or for a shorter runFor."
        )
    return completions
