"""Pods."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from typing import Any, Self

import msgspec
from msgspec import field
from msgspec.structs import force_setattr, replace

from kubesched.objects.base import Condition, Kind, Object, ObjectMeta
from kubesched.objects.features import Features
from kubesched.objects.node import Node, Taint
from kubesched.objects.parsed import remembered
from kubesched.objects.patch import merge_patch
from kubesched.objects.podspec import PodSpec, PodStatus, untolerated
from kubesched.objects.requests import Requests, compute_requests
from kubesched.objects.selectors import NodeSelector, NodeSelectorTerm, Selector

_SCHEDULED = Condition("PodScheduled")
_STAMPS = {"resourceVersion", "deletionTimestamp", "deletionGracePeriodSeconds"}
_MOST_PATCHES = 8


class _Patch(bytes):
    """As JSON. It has a class of its own so that no input can be decoded into one."""

    __slots__ = ()


class Pod(Object, frozen=True):
    KIND = Kind("v1", "Pod", "pods")

    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()
    _totals: Requests | None = field(default=None, name="$totals")
    _patches: tuple[_Patch, ...] = field(default=(), name="$patches")
    """Those that the typed fields show already. Rewriting the JSON waits until it is read."""

    @property
    def raw(self) -> dict[str, Any]:
        raw = super().raw
        if self.spec.node_name:
            raw.setdefault("spec", {})["nodeName"] = self.spec.node_name
        for patch in self._patches:
            merge_patch(raw, msgspec.json.decode(patch))
        if self._patches and (version := self.metadata.resource_version):
            raw.setdefault("metadata", {})["resourceVersion"] = version
        return raw

    def to_json(self) -> bytes:
        return msgspec.json.encode(self.raw) if self._patches else self._json

    def patched(self, patch: dict[str, Any]) -> Self:
        stamps = patch.get("metadata") or {}
        is_small = patch.keys() <= {"metadata", "status"} and _STAMPS.issuperset(stamps)
        can_wait = type(self) is Pod and len(self._patches) < _MOST_PATCHES
        if is_small and can_wait and "resourceVersion" in stamps:
            with suppress(msgspec.ValidationError):
                return self._with_status_and_stamps(patch)
        return super().patched(patch)

    def _with_status_and_stamps(self, patch: dict[str, Any]) -> Self:
        """What a server does to a pod most often, at a cost that its spec has no part in."""
        status, stamps = self.status, msgspec.convert(patch["metadata"], ObjectMeta)
        metadata = replace(self.metadata, resource_version=stamps.resource_version)
        if "deletionTimestamp" in patch["metadata"]:
            metadata = replace(metadata, deletion_timestamp=stamps.deletion_timestamp)
        if "status" in patch:
            merged = merge_patch({"status": msgspec.to_builtins(status)}, patch)
            status = msgspec.convert(merged.get("status", {}), PodStatus)
        patches = *self._patches, _Patch(msgspec.json.encode(patch))
        return replace(self, metadata=metadata, status=status, _totals=None, _patches=patches)

    def on(self, node_name: str) -> "Pod":
        """A copy that is on this node, as the scheduler assumes before the server agrees."""
        return replace(self, spec=replace(self.spec, node_name=node_name))

    def _started_on(self, node_name: str, at: datetime, version: str) -> "Pod":
        """A copy that is bound and running."""
        conditions = {each.type: each for each in self.status.conditions}
        conditions["PodScheduled"] = replace(
            conditions.get("PodScheduled", _SCHEDULED), status="True", reason="", message=""
        )
        status = replace(
            self.status,
            phase="Running",
            start_time=at,
            nominated_node_name="",
            conditions=tuple(conditions.values()),
        )
        metadata = replace(self.metadata, resource_version=version)
        spec = replace(self.spec, node_name=node_name)
        patches = self._patches + _running_since(at)
        return replace(self, metadata=metadata, spec=spec, status=status, _patches=patches)

    def unbound(self) -> "Pod":
        """A copy as it was when it arrived: with no node, and of its status only its claims."""
        stale = dict.fromkeys(self.raw.get("status", {}).keys() - {"resourceClaimStatuses"})
        return self.patched({"spec": {"nodeName": None}, "status": stale})

    @property
    def requests(self) -> Mapping[str, int]:
        """What the pod asks of a node, by resource: millicores for cpu, else whole units."""
        return self.totals.wanted

    @property
    def needs(self) -> dict[str, int]:
        """What must be free for the pod to fit: one of "pods", and its requests other than zero,
        since a request of zero fits even a node that is overcommitted."""
        needs = {"pods": 1}
        for resource, amount in self.totals.wanted.items():
            if amount:
                needs[resource] = amount
        return needs

    @property
    def totals(self) -> Requests:
        totals = self._totals
        if totals is None:
            totals = compute_requests(self.spec, self.status)
            force_setattr(self, "_totals", totals)
        return totals

    def counted_with(self, features: Features) -> "Pod":
        """With the `totals` of that release. Runs of several releases may share the original."""
        return replace(self, _totals=compute_requests(self.spec, self.status, features))

    @property
    def priority(self) -> int:
        return self.spec.priority

    @property
    def finished(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def being_preempted(self) -> bool:
        found = self.condition("DisruptionTarget") if self.terminating else None
        return bool(found and found.status == "True" and found.reason == "PreemptionByScheduler")

    @property
    def required_nodes(self) -> NodeSelector | None:
        """`nodeSelector` and the required node affinity as one selector; None if it has neither."""
        required = self.spec.affinity.node_affinity.required
        if not self.spec.node_selector:
            return required
        return _with_labels(required, *self.spec.node_selector.items())

    def selects(self, node: Node) -> bool:
        required = self.required_nodes
        return required is None or required.matches(node)

    def tolerates(self, taint: Taint) -> bool:
        return any(toleration.tolerates(taint) for toleration in self.spec.tolerations)

    def untolerated(self, taints: tuple[Taint, ...]) -> list[Taint]:
        """Those of the taints that keep this pod off a node. `Nodes.tolerated_by` is the mask."""
        return untolerated(taints, self.spec.tolerations)

    def condition(self, type: str) -> Condition | None:
        for condition in self.status.conditions:
            if condition.type == type:
                return condition
        return None


@lru_cache(maxsize=1)
def _running_since(at: datetime) -> tuple[_Patch]:
    bound = {"type": "PodScheduled", "status": "True", "reason": None, "message": None}
    status = {"phase": "Running", "nominatedNodeName": None, "conditions": [bound], "startTime": at}
    return (_Patch(msgspec.json.encode({"status": status})),)


@remembered(1024)
def _with_labels(required: NodeSelector | None, *labels: tuple[str, str]) -> NodeSelector:
    by_label = Selector.from_labels(dict(labels)).requirements
    terms = [NodeSelectorTerm()] if required is None else required.usable_terms
    return NodeSelector(
        tuple(NodeSelectorTerm(by_label + t.match_expressions, t.match_fields) for t in terms)
    )


def requested_by(pods: Iterable[Pod], resource: str) -> int:
    """What these pods take up on their nodes, in all. `Nodes.requested_by` gives it per node."""
    return sum(1 if resource == "pods" else pod.totals.held.get(resource, 0) for pod in pods)
