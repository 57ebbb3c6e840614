"""Takes out of an object what may be secret and has no bearing on placement."""

import json
from typing import Any

from kubesched.manifests.identity import digest
from kubesched.manifests.kinds import Json

OMITTED_ANNOTATION = "kubesched.io/omitted"
"""A checksum of what was taken out, by which a release that changes only that is noticed."""

# Tools keep a whole copy of the object in these.
_COPIES = (
    "kubectl.kubernetes.io/last-applied-configuration",
    "kapp.k14s.io/original",
    "objectset.rio.cattle.io/applied",
    "banzaicloud.com/last-applied",
)
_PROBES = ("livenessProbe", "readinessProbe", "startupProbe")
# Few enough that the checksum cannot confirm a guess at a password.
_CHECKSUM_BYTES = 2


def redact(raw: Json) -> None:
    """Works in place, on any kind, and finds pod templates at any depth."""
    (raw.get("metadata") or {}).pop("managedFields", None)
    _redact_within(raw)
    status = raw.get("status")
    for field in ("containerStatuses", "initContainerStatuses", "ephemeralContainerStatuses"):
        for container in status.get(field) or () if isinstance(status, dict) else ():
            # A termination message can be the end of the container's log.
            for state in (container.get("state"), container.get("lastState")):
                for details in (state or {}).values():
                    details.pop("message", None)


def _redact_within(value: Any) -> None:
    if isinstance(value, list):
        for item in value:
            _redact_within(item)
    elif isinstance(value, dict):
        meta, spec = value.get("metadata"), value.get("spec")
        if isinstance(meta, dict) and isinstance(meta.get("annotations"), dict):
            for key in _COPIES:
                meta["annotations"].pop(key, None)
        if isinstance(spec, dict) and isinstance(spec.get("containers"), list):
            if checksum := take_private(spec):
                meta = value["metadata"] = meta or {}
                meta["annotations"] = (meta.get("annotations") or {}) | {
                    OMITTED_ANNOTATION: checksum
                }
            return
        for key, item in value.items():
            if key not in ("metadata", "status"):
                _redact_within(item)


def take_private(spec: Json) -> str:
    """Remove environment values and commands from a pod's spec, and return their checksum."""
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
        return ""
    return f"{digest(json.dumps(taken, sort_keys=True), _CHECKSUM_BYTES):04x}"


def _maps(items: Any) -> list[Json]:
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []
