"""What the controllers share: the API server, its admission, and the work that is waiting.

A change only marks work as due. The work is done together on the event loop's next turn, so
no controller runs inside another's write, and a burst of changes costs one pass.
"""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from functools import cached_property
from typing import Any, TypeVar

import msgspec

from kubesched.manifests import Manifests, Refused, limits
from kubesched.manifests.admission import OBSERVED_KINDS, Admission
from kubesched.manifests.kinds import Json, known_classes
from kubesched.manifests.node_admission import refusal_by_node
from kubesched.objects import InputError, Node, Object, Pod
from kubesched.objects.patch import without_nulls
from kubesched.objects.storage import PersistentVolumeClaim
from kubesched.simulate.kubelet import Kubelet
from kubesched.simulate.memory import MAX_WAIT_SECONDS, MemoryApi
from kubesched.simulate.readiness import is_ready

O = TypeVar("O", bound=Object)  # noqa: E741
T = TypeVar("T")

_Task = tuple[Callable[..., None], tuple[Hashable, ...]]


def read_as(view: type[T], part: object, obj: Object) -> T:
    """For a part that the scheduler's classes leave out, and that loading so has not checked."""
    try:
        return msgspec.convert(without_nulls(part), view)
    except msgspec.ValidationError as error:
        raise InputError(f"{obj.KIND.name} {obj.key}: {error}. Correct that field.") from error


def annotated_number(obj: Object, key: str, default: int) -> int:
    text = obj.annotations.get(key, "")
    return int(text) if text.isdecimal() and len(text) <= 10 else default


class ControllerContext:
    def __init__(self, api: MemoryApi, manifests: Manifests) -> None:
        """`manifests` tells which of the server's objects came from a dump."""
        self.api = api
        self.manifests = manifests
        self.kubelet = Kubelet(api)
        self.retired: dict[str, Pod] = {}
        """The pods that controllers deleted, by UID."""
        self.admission = Admission(
            (obj for kind in OBSERVED_KINDS for obj in self.objects(kind)),
            extended_resource_toleration=manifests.extended_resource_toleration,
            # A pod that is made again must not get the UID that an earlier simulation gave it.
            salt=f"created{api.earlier_writes or ''}",
        )
        self._due: OrderedDict[_Task, None] = OrderedDict()
        self.applied: set[str] = set()
        """The UIDs of the objects that a scenario has given again."""
        self._refused_by_node: dict[str, dict[str, None]] = {}
        """The namespaces of the pods that each node has refused."""
        self._scheduled = False
        self._pods_made = self._bytes_made = 0
        self._blocked: dict[str, dict[_Task, None]] = {}
        for kind in OBSERVED_KINDS:
            self.subscribe(kind, self._observe)

    def objects(self, kind: str) -> Iterable[Any]:
        return self.api.objects(known_classes()[kind])

    def subscribe(self, kind: str, changed: Callable[[Any, Any], None]) -> None:
        self.api.subscribe(known_classes()[kind], changed)

    def is_dumped(self, obj: Object) -> bool:
        return not self.manifests.is_new(obj)

    @cached_property
    def troubled_in_dump(self) -> dict[str, bool]:
        """By UID, the pods that a dump did not have ready, and whether each was terminating."""
        pods = (each for each in self.manifests.objects if isinstance(each, Pod))
        return {p.uid: p.terminating for p in pods if self.is_dumped(p) and not is_ready(p)}

    def create(self, cls: type[O], raw: Json, *, more: int = 0, like: Pod | None = None) -> O:
        """Raises `Refused`, or `InputError` if this pod and `more` like it are too many. `like` is
        the pod that the last call made of the same `raw`."""
        self.api.stamp(raw)
        obj: Any = self.admission.admit_copy(like, raw) if like else self.admission.admit(cls, raw)
        if isinstance(obj, Pod):
            if obj.spec.node_name:
                self._admit_to_node(obj)
            size = len(obj.to_json())
            self._pods_made += 1
            self._bytes_made += size
            owner = obj.controller
            place = f"{owner.kind} {obj.namespace}/{owner.name}" if owner else f"Pod {obj.key}"
            limits.check_pods(self._pods_made + more, self._bytes_made + more * size, place)
        created: O = self.api.write(obj)
        return created

    def _admit_to_node(self, pod: Pod) -> None:
        name = pod.spec.node_name
        if reason := refusal_by_node(pod, self.api.find(Node, name), self.kubelet.pods_on(name)):
            self.api.subscribe(Node, self._retry_on_node)
            self.api.subscribe(Pod, self._retry_on_node)
            self._refused_by_node.setdefault(name, {})[pod.namespace] = None
            raise Refused(reason)

    def _retry_on_node(self, old: Node | Pod | None, new: Node | Pod | None) -> None:
        """A controller goes on making pods for a node that refuses them."""
        obj = new or old
        if obj is not None and (not isinstance(new, Pod) or new.finished):
            name = obj.spec.node_name if isinstance(obj, Pod) else obj.name
            self._retry(self._refused_by_node.get(name, ()))

    def create_missing_claims(self, claims: Iterable[Json]) -> None:
        for claim in claims:
            meta = claim["metadata"]
            # The cluster has that claim, and a new one would get a volume where the real is not.
            if (meta["namespace"], meta["name"]) in self.manifests.unseen_claims:
                continue
            if not self.api.find(PersistentVolumeClaim, meta["name"], meta["namespace"]):
                self.create(PersistentVolumeClaim, claim)

    def delete_pods(self, *pods: Pod) -> None:
        for pod in pods:
            if not pod.terminating:
                self.retired[pod.uid] = pod
            self.api.terminate(pod)

    def soon(self, work: Callable[..., None], *arguments: Hashable) -> None:
        self._due[work, arguments] = None
        if not self._scheduled:
            # With no loop running, the work waits for `settle`.
            with suppress(RuntimeError):
                asyncio.get_running_loop().call_soon(self.settle)
                self._scheduled = True

    def retry_admission_later(
        self, namespace: str, work: Callable[..., None], *arguments: Hashable
    ) -> None:
        """Try again once a policy changes, or once something gives back its share of a quota."""
        self._blocked.setdefault(namespace, {})[work, arguments] = None

    def settle(self) -> None:
        """Do at once the work that is due. A running event loop does this by itself."""
        self._scheduled = True
        try:
            while self._due:
                (work, arguments), _ = self._due.popitem(last=False)
                work(*arguments)
        finally:
            self._scheduled = False

    def _stop_charging(self, pod: Pod) -> None:
        """The quota controller does so for a pod that outlasts its grace period."""
        if self.api.current(pod) is not None:
            self.admission.stop_charging(pod)
            self._retry([pod.namespace])

    def _observe(self, old: Object | None, new: Any) -> None:
        self.admission.observe(old, new)
        stops = old and new and new.metadata.deletion_timestamp and not old.terminating
        if stops and type(new) is Pod and self.admission.all_in("ResourceQuota", new.namespace):
            grace = min(new.spec.termination_grace_period_seconds, MAX_WAIT_SECONDS)
            self.api.later(grace, lambda: self._stop_charging(new))
        obj = new or old
        if not self._blocked or obj is None or (isinstance(new, Pod) and not new.finished):
            return
        if new is not None and obj.KIND.name in ("PersistentVolumeClaim", "ResourceClaim"):
            return
        self._retry([obj.namespace] if obj.KIND.namespaced else list(self._blocked))

    def _retry(self, namespaces: Iterable[str]) -> None:
        for namespace in namespaces:
            for work, arguments in self._blocked.pop(namespace, ()):
                self.soon(work, *arguments)
