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

from kubesched.manifests import Admission, Manifests, Refused, limits
from kubesched.manifests.admission import OBSERVED_KINDS
from kubesched.manifests.kinds import Json, known_classes
from kubesched.manifests.node_admission import refusal_by_node
from kubesched.objects import InputError, Node, Object, Pod
from kubesched.objects.storage import PersistentVolumeClaim
from kubesched.simulate.kubelet import Kubelet
from kubesched.simulate.memory import MemoryApi
from kubesched.simulate.readiness import is_ready

O = TypeVar("O", bound=Object)  # noqa: E741

_Task = tuple[Callable[..., None], tuple[Hashable, ...]]


def check_pods_made(pods: int, size: int, place: str) -> None:
    """Replacements count too, so that no input keeps a simulation making pods for ever."""
    if pods > limits.MAX_REPLICAS or size > limits.MAX_REPLICA_BYTES:
        raise InputError(
            f"{place}: brings the pods that the simulation makes past the limit of "
            f"{limits.MAX_REPLICAS:,}, or of {limits.size_text(limits.MAX_REPLICA_BYTES)}. "
            "Ask for fewer replicas, completions or copies."
        )


class ControllerContext:
    def __init__(self, api: MemoryApi, manifests: Manifests | None) -> None:
        self.api = api
        self.manifests = manifests
        self.kubelet = Kubelet(api)
        self.retired: dict[str, Pod] = {}
        """The pods that controllers deleted, by UID."""
        self.admission = Admission(
            (obj for kind in OBSERVED_KINDS for obj in self.objects(kind)),
            extended_resource_toleration=bool(manifests and manifests.extended_resource_toleration),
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
        return self.manifests is not None and not self.manifests.is_new(obj)

    @cached_property
    def troubled_in_dump(self) -> dict[str, bool]:
        """By UID, the pods that a dump did not have ready, and whether each was terminating."""
        objects = self.manifests.objects if self.manifests else ()
        pods = (each for each in objects if isinstance(each, Pod) and self.is_dumped(each))
        return {pod.uid: pod.terminating for pod in pods if not is_ready(pod)}

    def create(self, cls: type[O], raw: Json, *, more: int = 0) -> O:
        """Raises `Refused`, or `InputError` if this pod and `more` like it are too many."""
        obj = self.admission.admit(cls, raw)
        if isinstance(obj, Pod):
            if obj.spec.node_name:
                self._admit_to_node(obj)
            size = len(obj.to_json())
            self._pods_made += 1
            self._bytes_made += size
            owner = obj.controller or obj
            kind = obj.controller.kind if obj.controller else "Pod"
            check_pods_made(
                self._pods_made + more,
                self._bytes_made + more * size,
                f"{kind} {obj.namespace}/{owner.name}",
            )
        return self.api.add(obj)

    def _admit_to_node(self, pod: Pod) -> None:
        name = pod.spec.node_name
        if reason := refusal_by_node(pod, self.api.find(Node, name), self.kubelet.pods_on(name)):
            if not self._refused_by_node:
                self.subscribe("Node", self._retry_on_node)
                self.subscribe("Pod", self._retry_on_node)
            self._refused_by_node.setdefault(name, {})[pod.namespace] = None
            raise Refused(reason)

    def _retry_on_node(self, old: Node | Pod | None, new: Node | Pod | None) -> None:
        """A controller goes on making pods for a node that refuses them."""
        obj = new or old
        if obj is not None and (not isinstance(new, Pod) or new.finished):
            name = obj.spec.node_name if isinstance(obj, Pod) else obj.name
            self._retry(self._refused_by_node.get(name, ()))

    def create_missing_claims(self, claims: Iterable[Json]) -> None:
        unseen = self.manifests.unseen_claims if self.manifests else ()
        for claim in claims:
            meta = claim["metadata"]
            # The cluster has that claim, and a new one would get a volume where the real is not.
            if (meta["namespace"], meta["name"]) in unseen:
                continue
            if not self.api.find(PersistentVolumeClaim, meta["name"], meta["namespace"]):
                self.create(PersistentVolumeClaim, claim)

    def delete_pod(self, pod: Pod) -> None:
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
        self._scheduled = True
        try:
            while self._due:
                (work, arguments), _ = self._due.popitem(last=False)
                work(*arguments)
        finally:
            self._scheduled = False

    def _observe(self, old: Object | None, new: Object | None) -> None:
        self.admission.observe(old, new)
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
