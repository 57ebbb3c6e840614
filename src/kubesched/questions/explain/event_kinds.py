"""Events: what schedulers, autoscalers, kubelets and provisioners have said about an object."""

from collections.abc import Iterable
from datetime import UTC, datetime

from msgspec import field

from kubesched.objects import Kind, Object, Struct

_LONG_AGO = datetime.min.replace(tzinfo=UTC)


class _InvolvedObject(Struct, frozen=True):
    kind: str = ""
    name: str = ""
    uid: str = ""


class _EventSource(Struct, frozen=True):
    component: str = ""


class _EventSeries(Struct, frozen=True):
    last_observed_time: datetime | None = None


class CoreEvent(Object, frozen=True):
    KIND = Kind("v1", "Event", "events")

    involved_object: _InvolvedObject = _InvolvedObject()
    type: str = ""
    reason: str = ""
    message: str = ""
    source: _EventSource = _EventSource()
    reporting_component: str = ""
    series: _EventSeries = _EventSeries()
    last_timestamp: datetime | None = None
    event_time: datetime | None = None

    @property
    def reporter(self) -> str:
        return self.reporting_component or self.source.component

    @property
    def time(self) -> datetime | None:
        return (
            self.series.last_observed_time
            or self.last_timestamp
            or self.event_time
            or self.metadata.creation_timestamp
        )

    def is_about(self, obj: Object) -> bool:
        """Not about an earlier object of the same name, as a StatefulSet's pods have."""
        about = self.involved_object
        named = (about.kind, self.namespace, about.name) == (obj.KIND.name, obj.namespace, obj.name)
        return named and about.uid in ("", obj.uid)


class EventsApiEvent(CoreEvent, frozen=True):
    """The same event, as `kubectl get events.events.k8s.io` saves it."""

    KIND = Kind("events.k8s.io/v1", "Event", "events")

    involved_object: _InvolvedObject = field(default=_InvolvedObject(), name="regarding")
    message: str = field(default="", name="note")
    source: _EventSource = field(default=_EventSource(), name="deprecatedSource")
    reporting_component: str = field(default="", name="reportingController")
    last_timestamp: datetime | None = field(default=None, name="deprecatedLastTimestamp")


def latest_about(obj: Object, events: Iterable[CoreEvent]) -> list[CoreEvent]:
    """The last event of each reporter and reason, the newest first."""
    about = [each for each in events if each.is_about(obj)]
    about.sort(key=lambda each: (each.time or _LONG_AGO).timestamp(), reverse=True)
    latest: dict[tuple[str, str], CoreEvent] = {}
    for event in about:
        latest.setdefault((event.reporter, event.reason), event)
    return list(latest.values())
