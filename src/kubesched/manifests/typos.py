"""Finds fields that Kubernetes does not know, where a slip would change the placement."""

from collections.abc import Iterator
from difflib import get_close_matches
from functools import cache
from typing import Any, get_args, get_origin

from msgspec.structs import fields

from kubesched.manifests.kinds import PodTemplate, TemplateSpec, Workload, WorkloadSpec
from kubesched.objects import Node, ObjectMeta, Pod, Struct, Taint
from kubesched.objects.node import NodeSpec, NodeStatus
from kubesched.objects.podspec import (
    Container,
    ContainerPort,
    PodSpec,
    ResourceRequirements,
    Toleration,
)

_POD_SPEC = """
    activeDeadlineSeconds automountServiceAccountToken dnsConfig dnsPolicy enableServiceLinks
    ephemeralContainers hostAliases hostIPC hostNetwork hostPID hostUsers hostname
    hostnameOverride imagePullSecrets os readinessGates restartPolicy runtimeClassName
    securityContext serviceAccount serviceAccountName setHostnameAsFQDN shareProcessNamespace
    subdomain"""
# The fields of the API that each class leaves out.
_UNREAD: dict[type, str] = {
    ObjectMeta: "deletionGracePeriodSeconds generateName managedFields selfLink",
    PodSpec: _POD_SPEC,
    TemplateSpec: _POD_SPEC,
    Container: """
        args command env envFrom imagePullPolicy lifecycle livenessProbe readinessProbe
        resizePolicy restartPolicyRules securityContext startupProbe stdin stdinOnce
        terminationMessagePath terminationMessagePolicy tty volumeDevices volumeMounts
        workingDir""",
    ContainerPort: "name",
    ResourceRequirements: "claims",
    Toleration: "tolerationSeconds",
    Taint: "timeAdded",
    NodeSpec: "configSource externalID podCIDR podCIDRs providerID",
    NodeStatus: """
        addresses config daemonEndpoints features nodeInfo phase runtimeHandlers volumesAttached
        volumesInUse""",
    WorkloadSpec: """
        activeDeadlineSeconds backoffLimitPerIndex managedBy maxFailedIndexes minReadySeconds
        persistentVolumeClaimRetentionPolicy podFailurePolicy podReplacementPolicy
        progressDeadlineSeconds revisionHistoryLimit successPolicy ttlSecondsAfterFinished""",
}
# These have more fields than their classes, and no list of them here.
_UNCHECKED = ("volumes", "conditions", "ownerReferences")


def unknown_fields(cls: type, raw: dict[str, Any]) -> Iterator[tuple[str, str | None]]:
    """The path of each unknown field, with the name that was probably meant."""
    if issubclass(cls, Pod):
        cls = PodTemplate
    elif not issubclass(cls, Node | Workload):
        return
    ignored = ("apiVersion", "kind") if cls is Node else ("apiVersion", "kind", "status")
    found: list[tuple[str, str | None]] = []
    _search(cls, {key: raw[key] for key in raw if key not in ignored}, "", found)
    yield from found


def _search(cls: type, value: Any, path: str, found: list[tuple[str, str | None]]) -> None:
    if isinstance(value, list):
        for index, item in enumerate(value):
            _search(cls, item, f"{path}[{index}]", found)
    elif isinstance(value, dict):
        known = _known_fields(cls)
        for key, item in value.items():
            if key not in known:
                found.append((f"{path}.{key}"[1:], _nearest(cls, key[:64])))
            elif inner := known[key]:
                _search(inner, item, f"{path}.{key}", found)


def _nearest(cls: type, key: str) -> str | None:
    names = {name.lower(): name for name in _known_fields(cls)}
    return next((names[each] for each in get_close_matches(key.lower(), names, 1, 0.8)), None)


@cache
def _known_fields(cls: type) -> dict[str, type | None]:
    known: dict[str, type | None] = dict.fromkeys(_UNREAD.get(cls, "").split())
    for field in fields(cls):
        if not field.encode_name.startswith("$"):
            checked = field.encode_name not in _UNCHECKED
            known[field.encode_name] = _struct_in(field.type) if checked else None
    return known


def _struct_in(annotation: Any) -> type | None:
    if get_origin(annotation) is None:
        is_struct = isinstance(annotation, type) and issubclass(annotation, Struct)
        return annotation if is_struct else None
    return next(filter(None, map(_struct_in, get_args(annotation))), None)
