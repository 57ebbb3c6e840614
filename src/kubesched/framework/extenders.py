"""Upstream's extender protocol. The HTTP under it is passed in."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from kubesched.cluster import ClusterView, IntArray, Nodes
from kubesched.framework import log, unchecked
from kubesched.framework.api import Api, ApiError
from kubesched.framework.filtering import Diagnosis, group_by_status
from kubesched.framework.hooks import Activity
from kubesched.framework.schema import ExtenderSection
from kubesched.framework.status import PluginError, Status
from kubesched.objects import Object, Pod
from kubesched.objects.omitted import OMITTED_ANNOTATION

EXTENDER = "Extender"
"""The name under which extenders count as a pod's rejector."""

Candidates = dict[str, tuple[list[Pod], int]]
"""For preemption, by node name: the victims, and how many of them break a budget."""

Transport = Callable[[str, bytes], Awaitable[bytes]]
"""Posts JSON to a verb and returns the answer. Raises `ApiError`, with code 0 for no answer."""

TransportFactory = Callable[[ExtenderSection], Transport]

# Extenders score from 0 to 10, and plugins from 0 to 100.
_SCALE = 10


@dataclass(eq=False)
class Extender:
    """Each method raises `PluginError` on a failure that the attempt must not survive."""

    _section: ExtenderSection
    _post: Transport
    _cluster: ClusterView
    _api: Api
    _activity: Activity

    def __post_init__(self) -> None:
        self.name = self._section.name
        self._managed = {resource.name for resource in self._section.managed_resources}

    def is_interested(self, pod: Pod) -> bool:
        return not self._managed or any(
            self._managed & (each.resources.requests.keys() | each.resources.limits.keys())
            for each in pod.spec.containers + pod.spec.init_containers
        )

    async def filter(self, pod: Pod, diagnosis: Diagnosis) -> None:
        """Rejects some of the nodes that are still feasible; none if it failed and is ignorable."""
        positions = np.flatnonzero(diagnosis.feasible)
        if not (self._section.filter_verb and len(positions) and self.is_interested(pod)):
            return
        nodes = diagnosis.nodes.select(positions)
        with self._tolerating_failure(pod):
            answer = await self._ask(self._section.filter_verb, self._about(pod, nodes), _Filtered)
            passed = self._passed(answer, set(nodes.names))
            names = zip(positions.tolist(), nodes.names, strict=True)
            if failed := [(at, answer.status_of(name)) for at, name in names if name not in passed]:
                diagnosis.reject(EXTENDER, group_by_status(failed))

    async def prioritize(self, pod: Pod, nodes: Nodes) -> IntArray | None:
        """Weighted and on the plugins' scale; None if it does not prioritize, or failed."""
        if not self._section.prioritize_verb:
            return None
        try:
            request = self._about(pod, nodes)
            answer = await self._ask(self._section.prioritize_verb, request, list[_HostPriority])
        except PluginError as error:
            log.warning("Scoring without an extender", extender=self.name, err=str(error))
            return None
        by_host = dict.fromkeys(nodes.names, 0)
        for each in answer:
            if each.host in by_host:
                by_host[each.host] += each.score * self._section.weight * _SCALE
        return np.array([max(-(2**55), min(score, 2**55)) for score in by_host.values()], np.int64)

    async def process_preemption(self, pod: Pod, candidates: Candidates) -> Candidates:
        """The candidates that it accepts."""
        if not self._section.preempt_verb:
            return candidates
        cached = self._section.node_cache_capable
        sent = () if cached else (each for pods, _ in candidates.values() for each in pods)
        self._note_sent(pod, *sent)
        victims = {
            name: {
                "Pods": [{"UID": each.uid} if cached else each.raw for each in pods],
                "NumPDBViolations": violations,
            }
            for name, (pods, violations) in candidates.items()
        }
        request = {
            "Pod": pod.raw,
            "NodeNameToVictims": None if cached else victims,
            "NodeNameToMetaVictims": victims if cached else None,
        }
        with self._tolerating_failure(pod):
            answer = await self._ask(self._section.preempt_verb, request, _PreemptionResult)
            accepted = {}
            for name, chosen in answer.nodenametometavictims.items():
                if chosen.pods:
                    pods = [self._victim(each.uid, name) for each in chosen.pods]
                    accepted[name] = pods, chosen.numpdbviolations
                elif not self._section.ignorable:
                    why = f'expected at least one victim pod on node "{name}"'
                    raise PluginError(EXTENDER, why)
            return accepted
        return candidates

    async def bind(self, pod: Pod, node_name: str) -> bool:
        """False if it does not bind."""
        if not self._section.bind_verb:
            return False
        request = {
            "PodName": pod.name,
            "PodNamespace": pod.namespace,
            "PodUID": pod.uid,
            "Node": node_name,
        }
        try:
            await self._ask(self._section.bind_verb, request, _ExtenderResult)
        except PluginError as error:
            # With no answer it may have bound the pod all the same, and the room must stay taken.
            if isinstance(error.__cause__, ApiError):
                with suppress(ApiError):
                    if await self._api.binding_outcome(pod, node_name):
                        return True
            raise
        return True

    def _about(self, pod: Pod, nodes: Nodes) -> dict[str, Any]:
        self._note_sent(pod)
        if self._section.node_cache_capable:
            return {"Pod": pod.raw, "Nodes": None, "NodeNames": nodes.names}
        self._note_sent(*(each.node for each in nodes))
        items = [msgspec.Raw(each.node.to_json()) for each in nodes]
        return {"Pod": pod.raw, "Nodes": {"metadata": {}, "items": items}, "NodeNames": None}

    def _note_sent(self, *objects: Object) -> None:
        if any(OMITTED_ANNOTATION in each.annotations for each in objects):
            unchecked.add(
                "fields",
                f"The extender {self.name} was sent objects without what the snapshot left out.",
                "Give a dump made by kubectl, unless the extender reads only what snapshots keep.",
                kind="Extender",
            )

    async def _ask(self, verb: str, request: object, answer_type: Any) -> Any:
        self._activity.extender_calls += 1
        try:
            body = await self._post(verb, msgspec.json.encode(request))
            answer = msgspec.convert(_folded(msgspec.json.decode(body)), answer_type)
        except ApiError as error:
            raise PluginError(EXTENDER, str(error)) from error
        except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
            message = f"extender {self.name} gave an answer to {verb} that is not valid: {error}"
            raise PluginError(EXTENDER, message) from error
        finally:
            self._activity.extender_calls -= 1
        if isinstance(answer, _ExtenderResult) and answer.error:
            raise PluginError(EXTENDER, answer.error)
        return answer

    def _passed(self, answer: "_Filtered", offered: set[str]) -> set[str]:
        if self._section.node_cache_capable and answer.nodenames is not None:
            passed = answer.nodenames
        else:
            passed = [each.metadata.name for each in answer.nodes.items]
        if unknown := [name for name in passed if name not in offered]:
            raise PluginError(
                EXTENDER,
                f'extender "{self.name}" claims a filtered node "{unknown[0]}" '
                "which is not found in the input node list",
            )
        return set(passed)

    def _victim(self, uid: str, node_name: str) -> Pod:
        node = self._cluster.node(node_name)
        for pod in node.pods if node is not None else ():
            if pod.uid == uid:
                return pod
        raise PluginError(
            EXTENDER,
            f"extender: {self.name} claims to preempt pod (UID: {uid}) on node: {node_name}, "
            "but the pod is not found on that node",
        )

    @contextmanager
    def _tolerating_failure(self, pod: Pod) -> Iterator[None]:
        try:
            yield
        except PluginError as error:
            if not self._section.ignorable:
                raise
            why = str(error)
            log.warning("Skipping an ignorable extender", extender=self.name, pod=pod.key, err=why)


# Go matches field names in any case, and extenders rely on it. So the answers' keys are
# folded to lower case, except in the maps whose keys are names of nodes.
_BY_NODE = ("failednodes", "failedandunresolvablenodes", "nodenametometavictims")


def _folded(value: Any, keep_keys: bool = False) -> Any:
    if isinstance(value, list):
        return [_folded(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key if keep_keys else key.lower(): (
            item if key == "metadata" else _folded(item, not keep_keys and key.lower() in _BY_NODE)
        )
        for key, item in value.items()
        if item is not None and (keep_keys or key not in ("spec", "status"))
    }


class _ExtenderResult(msgspec.Struct):
    error: str = ""


class _Metadata(msgspec.Struct, frozen=True):
    name: str = ""


class _NodeItem(msgspec.Struct):
    metadata: _Metadata = _Metadata()


class _NodeList(msgspec.Struct, frozen=True):
    items: tuple[_NodeItem, ...] = ()


class _Filtered(_ExtenderResult):
    nodes: _NodeList = _NodeList()
    nodenames: list[str] | None = None
    failednodes: dict[str, str] = {}
    failedandunresolvablenodes: dict[str, str] = {}

    def status_of(self, name: str) -> Status:
        if name in self.failedandunresolvablenodes:
            return Status.unresolvable(self.failedandunresolvablenodes[name])
        if name in self.failednodes:
            return Status.unschedulable(self.failednodes[name])
        return Status.unresolvable()


class _HostPriority(msgspec.Struct):
    host: str = ""
    score: int = 0


class _MetaPod(msgspec.Struct):
    uid: str = ""


class _MetaVictims(msgspec.Struct):
    pods: list[_MetaPod] = []
    numpdbviolations: int = 0


class _PreemptionResult(msgspec.Struct):
    nodenametometavictims: dict[str, _MetaVictims] = {}
