"""A pod template's checksum, which stands for the fields that a snapshot may leave out.

It is the XOR of a digest of each value. So a snapshot stores the share of the values that it
leaves out, and the total is the same whichever those are. A value adds the same 16 bits to every
revision that has it, so many revisions tell no more of a password than one does.
"""

import json
from collections.abc import Iterator
from typing import Any

from kubesched.manifests.allow_list import Fields, merged, named
from kubesched.manifests.identity import digest
from kubesched.manifests.kinds import Json
from kubesched.objects import Object
from kubesched.objects.omitted import OMITTED_ANNOTATION, OMITTED_VALUE

# Few enough that the checksum cannot confirm a guess at a password.
_BYTES = 2
_PROBES = ("livenessProbe", "readinessProbe", "startupProbe")
_OF_A_CONTAINER = named("""
    name image restartPolicy resources.requests resources.limits
    ports.containerPort ports.hostPort ports.hostIP ports.protocol""")

EXACT: Fields = merged(
    named("""
        metadata.labels spec.affinity spec.hostNetwork spec.nodeName spec.nodeSelector
        spec.priorityClassName spec.resourceClaims.name spec.resourceClaims.resourceClaimName
        spec.resourceClaims.resourceClaimTemplateName spec.resources.requests
        spec.resources.limits spec.restartPolicy spec.runtimeClassName spec.schedulerName
        spec.schedulingGates.name spec.terminationGracePeriodSeconds spec.tolerations
        spec.topologySpreadConstraints spec.volumes.name
        spec.volumes.persistentVolumeClaim.claimName"""),
    {"metadata": {"annotations": {"kubectl.kubernetes.io/restartedAt": True}}},
    {"spec": {"containers": _OF_A_CONTAINER, "initContainers": _OF_A_CONTAINER}},
)
"""The fields that are compared in full. Every stored snapshot has them, so none may be added."""


def checksum_of_rest(normalized: Json) -> int:
    """Of the values that are not `EXACT`."""
    total = 0
    for text in _values(normalized, EXACT, ""):
        total ^= digest(text, _BYTES)
    return total


def parameters_checksum(storage_class: Object) -> str:
    """Of a StorageClass's parameters. A snapshot has it in their place."""
    if parameters := storage_class.raw.get("parameters"):
        return f"{digest(json.dumps(parameters, sort_keys=True), _BYTES):04x}"
    mark = storage_class.annotations.get(OMITTED_ANNOTATION, "")
    return mark.partition(" ")[0].partition(":")[2]


def _values(value: Any, exact: Fields, path: str) -> Iterator[str]:
    if exact is True or value == OMITTED_VALUE:
        return
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _values(item, exact.get(key, {}), f"{path}.{key}")
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _values(item, exact, f"{path}[{index}]")
    else:
        yield f"{path}={value}"


def take_commands(spec: Json) -> int:
    """Remove environment values and commands from a pod's spec, and return their share.

    They have one digest together, because the oldest snapshots store just that.
    """
    taken = []
    for field in ("containers", "initContainers", "ephemeralContainers"):
        for index, container in enumerate(_maps(spec.get(field))):
            holders = [(container, "command"), (container, "args")]
            holders += ((variable, "value") for variable in _maps(container.get("env")))
            hooks = [container.get(probe) for probe in _PROBES]
            for lifecycle in _maps([container.get("lifecycle")]):
                hooks += (lifecycle.get("postStart"), lifecycle.get("preStop"))
            for hook in _maps(hooks):
                holders += ((each, "command") for each in _maps([hook.get("exec")]))
                holders += ((each, "httpHeaders") for each in _maps([hook.get("httpGet")]))
            for holder, key in holders:
                if value := holder.pop(key, None):
                    taken.append([field, index, holder.get("name"), key, value])
    if not taken:
        return 0
    return digest(json.dumps(taken, sort_keys=True), _BYTES)


def _maps(items: Any) -> list[Json]:
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []
