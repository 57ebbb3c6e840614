"""Finds fields that Kubernetes does not know, where a typo would change the placement."""

from difflib import get_close_matches
from functools import cache
from typing import Any, NamedTuple, get_args, get_origin

from msgspec.structs import fields

from kubesched.manifests.kinds import (
    PodTemplate,
    TemplateSpec,
    Workload,
    WorkloadSpec,
)
from kubesched.objects import LabelSelector, Node, ObjectMeta, Pod, Struct, Taint
from kubesched.objects.node import NodeSpec, NodeStatus
from kubesched.objects.podspec import (
    Container,
    ContainerPort,
    PodSpec,
    ResourceRequirements,
    Toleration,
)
from kubesched.objects.storage import PersistentVolumeClaim
from kubesched.objects.workloads import SpecWithSelector

MAX_TYPOS = 20

_NO_VALUE = (
    "has no value. It is left out, as `kubectl apply` does; `kubectl create` and server-side "
    "apply make it 0 or empty. Give it a value, or remove it."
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
    SpecWithSelector: "maxUnavailable minAvailable",
    WorkloadSpec: """
        activeDeadlineSeconds minReadySeconds persistentVolumeClaimRetentionPolicy
        progressDeadlineSeconds revisionHistoryLimit successPolicy ttlSecondsAfterFinished""",
}
# These, and kinds other than pods, nodes and workloads, have more fields than their classes and
# no list of them here. So only a known field in the wrong case is sure to be a typo.
_OPEN = ("volumes", "conditions", "ownerReferences", "volumeClaimTemplates")


class UnknownField(NamedTuple):
    field: str
    problem: str
    may_be_newer: bool = False
    """It resembles no known field, so a later version of Kubernetes may have added it."""


def find_typos(cls: type, raw: dict[str, Any]) -> list[UnknownField]:
    found: list[UnknownField] = []
    if issubclass(cls, Pod | Node | Workload):
        ignored = ("apiVersion", "kind") if cls is Node else ("apiVersion", "kind", "status")
        rest = {key: raw[key] for key in raw if key not in ignored}
        _search(PodTemplate if issubclass(cls, Pod) else cls, rest, "", found, closed=True)
    else:
        _search(cls, raw, "", found, closed=False)
    return found


def _search(cls: type, value: Any, path: str, found: list[UnknownField], *, closed: bool) -> None:
    if isinstance(value, list):
        for index, item in enumerate(value):
            _search(cls, item, f"{path}[{index}]", found, closed=closed)
        return
    known = _known_fields(cls)
    for key, item in value.items() if isinstance(value, dict) else ():
        if len(found) > MAX_TYPOS:
            return
        if key not in known:
            meant = _nearest(cls, key[:64])
            if not (closed or cls is LabelSelector or (meant or "").lower() == key.lower()):
                continue
            hint = f"Did you mean {meant}?" if meant else "Check its spelling and indentation."
            problem = f"is not a field of Kubernetes, so it has no effect. {hint}"
            found.append(UnknownField(f"{path}.{key}"[1:], problem, may_be_newer=not meant))
        elif inner := known[key]:
            _search(inner, item, f"{path}.{key}", found, closed=closed and key not in _OPEN)
        elif key in ("requests", "limits", "nodeSelector") and isinstance(item, dict):
            found += (
                UnknownField(f"{path}.{key}.{n}"[1:], _NO_VALUE) for n in item if item[n] is None
            )


def _nearest(cls: type, key: str) -> str | None:
    names = {name.lower(): name for name in _known_fields(cls)}
    return next((names[each] for each in get_close_matches(key.lower(), names, 1, 0.8)), None)


@cache
def _known_fields(cls: type) -> dict[str, type | None]:
    known: dict[str, type | None] = dict.fromkeys(_UNREAD.get(cls, "").split())
    for field in fields(cls):
        if not field.encode_name.startswith("$"):
            known[field.encode_name] = _struct_in(field.type)
    if cls is WorkloadSpec:
        known["volumeClaimTemplates"] = PersistentVolumeClaim
    return known


def _struct_in(annotation: Any) -> type | None:
    if get_origin(annotation) is None:
        is_struct = isinstance(annotation, type) and issubclass(annotation, Struct)
        return annotation if is_struct else None
    return next(filter(None, map(_struct_in, get_args(annotation))), None)
