"""The scenario format: objects that arrive, run for a while, change or go at given times."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from kubesched.manifests import Parser, Refusal, Unexpanded, limits
from kubesched.manifests.kinds import Json, known_classes
from kubesched.manifests.operators.rules import WorkloadRules
from kubesched.objects import InputError, Object, Struct
from kubesched.objects.duration import parse_duration
from kubesched.scheduler.strict import convert, suggestion

API_VERSION = "kubesched/v1"
KIND = "Scenario"
MAX_SECONDS = 366 * 86400
_ACTIONS = ("apply", "patch", "delete", "drain", "fail")
_MAX_FAULTS = 10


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


class Apply(NamedTuple):
    obj: Object
    run_for: float | None = None
    copy: int | None = None
    """The number that is added to its name."""


class Patch(NamedTuple):
    target: Reference
    patch: Json


class Delete(NamedTuple):
    target: Reference


class DrainNodes(NamedTuple):
    nodes: str


class FailNodes(NamedTuple):
    nodes: str


class ScenarioEvent(NamedTuple):
    at: float
    place: str
    action: Apply | Patch | Delete | DrainNodes | FailNodes


@dataclass(frozen=True)
class Scenario:
    events: list[ScenarioEvent]
    """By time, and at one time in the order of the file."""
    warnings: list[str]
    unexpanded: list[Unexpanded]
    refused: list[Refusal]
    """Objects with a mistyped field. They have no event."""

    @property
    def span(self) -> float:
        """Until the last event, or until the last pod would end if it did not have to wait."""
        ends = (
            event.at + ((event.action.run_for or 0) if isinstance(event.action, Apply) else 0)
            for event in self.events
        )
        return max(ends, default=0)

    def applies(self, cls: type[Object]) -> bool:
        actions = (event.action for event in self.events)
        return any(isinstance(each, Apply) and isinstance(each.obj, cls) for each in actions)


def parse_scenario(
    raw: Json,
    source: str,
    *,
    namespace: str = "default",
    kinds: Iterable[type[Object]] = (),
    rules: WorkloadRules | None = None,
) -> Scenario:
    """Raises `InputError`."""
    if raw.get("kind") != KIND:
        raise InputError(
            f"{source}: kind: is {raw.get('kind')!r:.60}, not {KIND}. "
            f"Start a scenario with `apiVersion: {API_VERSION}` and `kind: {KIND}`."
        )
    if raw.get("apiVersion") != API_VERSION:
        raise InputError(
            f"{source}: apiVersion: {raw.get('apiVersion')!r:.60} is not a version that this "
            f"kubesched reads. Write {API_VERSION}, or upgrade kubesched."
        )
    faults: list[str] = []
    document = convert(raw, _ScenarioDocument, "", faults)
    if faults or document is None:
        raise InputError("\n".join(f"{source}: {fault}" for fault in faults[:_MAX_FAULTS]))
    if not document.events:
        raise InputError(f"{source}: events: there are none. List what happens, and when.")
    if sum(max(event.count or 1, 1) for event in document.events) > limits.MAX_REPLICAS:
        raise InputError(
            f"{source}: events: with their counts, they are more than the limit of "
            f"{limits.MAX_REPLICAS:,}. Use fewer."
        )
    reader = _ScenarioReader(namespace, list(kinds), rules)
    given = [(index, each) for index, each in enumerate(raw["events"]) if each is not None]
    events = [
        event
        for typed, (index, as_given) in zip(document.events, given, strict=True)
        for event in reader.read(typed, as_given, f"{source}: events[{index}]")
    ]
    events.sort(key=lambda event: event.at)
    for each in reader.parser.resources.values():
        if each.rule.pods:
            reason, fix = "a Scenario applies only built-in kinds", "Give it with -f."
            reader.parser.leave_unexpanded(each.rule.kind, each.key, reason, fix, False)
    return Scenario(
        events, reader.parser.warnings, list(reader.parser.unexpanded.values()), reader.refused
    )


class _ScenarioReader:
    def __init__(
        self, namespace: str, kinds: list[type[Object]], rules: WorkloadRules | None
    ) -> None:
        self.parser = Parser(namespace=namespace, kinds=kinds, rules=rules)
        self.refused: list[Refusal] = []
        self._namespace = namespace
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
        place = f"{place}.{actions[0]}"
        if event.delete is not None:
            yield ScenarioEvent(at, place, Delete(self._reference(event.delete, place)))
        elif event.drain is not None:
            yield ScenarioEvent(at, place, DrainNodes(event.drain))
        elif event.fail is not None:
            yield ScenarioEvent(at, place, FailNodes(event.fail))
        else:
            # As given, because here a null removes a field.
            patch = as_given["patch"]
            meta = patch["metadata"] if isinstance(patch.get("metadata"), dict) else {}
            parts = (patch.get("kind"), meta.get("name"), meta.get("namespace"))
            target = self._reference(_Name(*(str(part or "") for part in parts)), place)
            yield ScenarioEvent(at, place, Patch(target, patch))

    def _arrivals(
        self, event: _EventSection, raw: Json, at: float, place: str
    ) -> Iterator[ScenarioEvent]:
        obj = self.parser.parse(raw, f"{place}.apply")
        if obj is None:
            self.parser.warnings.append(
                f"{place}.apply: is left out, because kubesched does not simulate {raw['kind']}."
            )
            return
        if mistyped := self.parser.take_refusals():
            self.refused += mistyped
            return
        run_for = None if event.run_for is None else _seconds(event.run_for, f"{place}.runFor")
        if run_for is not None and obj.KIND.name not in ("Pod", "Job"):
            raise InputError(
                f"{place}.runFor: only the pods of a Pod or a Job come to an end. "
                f"To end a {obj.KIND.name}, add an event that deletes it."
            )
        if event.count is None:
            if event.every is not None:
                raise InputError(f"{place}.every: needs count. Say how many copies arrive.")
            yield ScenarioEvent(at, place, Apply(obj, run_for))
            return
        if event.count < 1:
            raise InputError(f"{place}.count: is {event.count}. Write 1 or more.")
        every = 0 if event.every is None else _seconds(event.every, f"{place}.every")
        _within_limit(at + every * (event.count - 1), f"{place}.every")
        for copy in range(event.count):
            yield ScenarioEvent(round(at + every * copy, 6), place, Apply(obj, run_for, copy))

    def _reference(self, name: _Name, place: str) -> Reference:
        if not name.kind or not name.name:
            raise InputError(f"{place}: does not say which object. Give its kind and its name.")
        if (cls := self._classes.get(name.kind)) is None:
            fix = suggestion(name.kind, list(self._classes))
            raise InputError(f"{place}.kind: kubesched does not simulate {name.kind!r}. {fix}")
        namespace = (name.namespace or self._namespace) if cls.KIND.namespaced else ""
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
