"""The scenario format: objects that arrive, run for a while, change or go at given times."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from kubesched.framework import log, unchecked
from kubesched.manifests import Manifests, Parser, Refusal, limits
from kubesched.manifests.documents import convert_document
from kubesched.manifests.kinds import Json, known_classes
from kubesched.objects import InputError, Object, Struct
from kubesched.objects.duration import parse_duration
from kubesched.scheduler.strict import suggestion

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
