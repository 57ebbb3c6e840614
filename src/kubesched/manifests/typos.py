"""Finds fields that Kubernetes does not know, where a typo would change the placement."""

from difflib import SequenceMatcher, get_close_matches
from functools import cache
from typing import Any, Literal, NamedTuple, get_args, get_origin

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
    Affinity,
    Container,
    ContainerPort,
    PodSpec,
    ResourceRequirements,
    Toleration,
)
from kubesched.objects.storage import PersistentVolumeClaim
from kubesched.objects.workloads import SpecWithSelector

MAX_TYPOS = 20

_Verdict = Literal["refused", "misplaced", "unknown", "empty"]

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
        persistentVolumeClaimRetentionPolicy progressDeadlineSeconds revisionHistoryLimit
        ttlSecondsAfterFinished""",
}
# These, and kinds other than pods, nodes and workloads, have more fields than their classes and
# no list of them here. So only a near miss of a known field is sure to be a typo.
_OPEN = ("volumes", "conditions", "ownerReferences", "volumeClaimTemplates")


class UnknownField(NamedTuple):
    field: str
    problem: str
    verdict: _Verdict
    """Unknown if a later version of Kubernetes may have added it."""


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
    verdict: _Verdict
    for key, item in value.items() if isinstance(value, dict) else ():
        if len(found) > MAX_TYPOS:
            return
        if key.startswith("$"):
            continue
        if key not in known:
            meant = _nearest(cls, key[:64])
            # New fields are often an old one's name with a word added.
            slip = meant is not None and len(key) - len(meant) < 3
            if slip and (closed or _is_one_slip(key, meant or "")):
                verdict, hint = "refused", f"Did you mean {meant}?"
            elif cls is LabelSelector or (closed and key in _placement_fields()):
                verdict, hint = "misplaced", "Check its spelling and indentation."
            elif closed:
                verdict, hint = "unknown", "It is ignored, in case a later version has it."
            else:
                continue
            problem = f"is not a field of Kubernetes 1.34 here. {hint}"
            found.append(UnknownField(f"{path}.{key}"[1:], problem, verdict))
        elif inner := known[key]:
            _search(inner, item, f"{path}.{key}", found, closed=closed and key not in _OPEN)
        elif key in ("requests", "limits", "nodeSelector") and isinstance(item, dict):
            found += (
                UnknownField(f"{path}.{key}.{name}"[1:], _NO_VALUE, "empty")
                for name in item
                if item[name] is None
            )


def _is_one_slip(key: str, meant: str) -> bool:
    return SequenceMatcher(None, key.lower(), meant.lower()).ratio() >= 0.9


@cache
def _placement_fields() -> frozenset[str]:
    """The names that are known at some other level of a workload."""
    classes = (WorkloadSpec, TemplateSpec, Container, ResourceRequirements, Affinity, ObjectMeta)
    return frozenset(name for cls in classes for name in _known_fields(cls))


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
