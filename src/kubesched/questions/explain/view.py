"""A cluster as `explain` reads it, from files or live: its objects, and the events about them."""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

import msgspec

from kubesched.manifests.kinds import as_workload
from kubesched.manifests.revisions import owner_of
from kubesched.objects import Kind, Object, Pod, Struct
from kubesched.questions.coverage import Coverage


class _Involved(Struct, frozen=True):
    kind: str = ""
    name: str = ""
    uid: str = ""


class _EventSource(Struct, frozen=True):
    component: str = ""


class _EventSeries(Struct, frozen=True):
    last_observed_time: datetime | None = None


class CoreEvent(Object, frozen=True):
    KIND = Kind("v1", "Event", "events")

    involved_object: _Involved = _Involved()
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
        latest = self.series.last_observed_time or self.last_timestamp
        return latest or self.event_time or self.metadata.creation_timestamp


class EventsApiEvent(CoreEvent, frozen=True):
    """The same event, as `kubectl get events.events.k8s.io` saves it."""

    KIND = Kind("events.k8s.io/v1", "Event", "events")

    involved_object: _Involved = msgspec.field(default=_Involved(), name="regarding")
    message: str = msgspec.field(default="", name="note")
    source: _EventSource = msgspec.field(default=_EventSource(), name="deprecatedSource")
    reporting_component: str = msgspec.field(default="", name="reportingController")
    last_timestamp: datetime | None = msgspec.field(default=None, name="deprecatedLastTimestamp")


@dataclass
class View(Coverage):
    seen_in: dict[str, list[str]] = field(default_factory=dict)
    """By the name of a kind that may not be listed everywhere: the namespaces where it was."""

    @cached_property
    def events(self) -> list[CoreEvent]:
        return [obj for obj in self.manifests.objects if isinstance(obj, CoreEvent)]

    def events_about(self, obj: Object) -> list[CoreEvent]:
        """The last event of each reporter and reason, the newest first."""
        # An earlier object may have had the same name, as a StatefulSet's pods do.
        ids = [_Involved(kind=obj.KIND.name, name=obj.name, uid=uid) for uid in ("", obj.uid)]
        own = [e for e in self.events if e.involved_object in ids and e.namespace == obj.namespace]
        latest: dict[tuple[str, str], CoreEvent] = {}
        for event in sorted(own, key=lambda e: e.time.timestamp() if e.time else 0, reverse=True):
            latest.setdefault((event.reporter, event.reason), event)
        return list(latest.values())

    def owner(self, pod: Pod) -> tuple[str, str] | None:
        """The kind and name of the workload that people would change."""
        owner = owner_of(pod)
        found = owner and owner[0] == "ReplicaSet" and self.find(*owner, pod.namespace)
        above = found and found.controller
        return (above.kind, above.name) if above and above.kind == "Deployment" else owner

    def siblings(self, pod: Pod) -> list[Pod]:
        """The pods of its workload, of all versions."""
        return self._owned[pod.namespace, owner] if (owner := self.owner(pod)) else []

    def pods_of(self, workload: Object) -> list[Pod]:
        """A dump that was scrubbed of owners leaves only the labels to go by."""
        labels = as_workload(workload).spec.template.metadata.labels.items()
        ownerless = self._owned[workload.namespace, None] if labels and not self.live else []
        owned = self._owned[workload.namespace, (workload.KIND.name, workload.name)]
        return owned or [pod for pod in ownerless if labels <= pod.labels.items()]

    @cached_property
    def pods(self) -> list[Pod]:
        return sorted(self.all("Pod"), key=lambda pod: pod.key)

    @cached_property
    def _owned(self) -> dict[tuple[str, tuple[str, str] | None], list[Pod]]:
        owned = defaultdict(list)
        for pod in self.pods:
            direct = pod.controller
            for owner in {self.owner(pod), (direct.kind, direct.name) if direct else None}:
                owned[pod.namespace, owner].append(pod)
        return owned
