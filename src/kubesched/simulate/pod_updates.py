"""Which changes to a pod's spec the API server accepts."""

from typing import Any

Json = dict[str, Any]

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def refusal_of_spec(old_pod: Json, new_pod: Json) -> str:
    """Why the change is refused, or nothing if it is allowed."""
    old, new = old_pod.get("spec") or {}, new_pod.get("spec") or {}
    for field in sorted(old.keys() | new.keys()):
        before, after = old.get(field), new.get(field)
        if _without_empty(before) != _without_empty(after) and not _may_change(field, old, new):
            fix = "bind the pod" if field == "nodeName" else "replace the pod"
            return f"spec.{field}: an existing pod cannot be changed in this way; {fix} instead"
    return ""


def _may_change(field: str, old: Json, new: Json) -> bool:
    before, after = old.get(field) or [], new.get(field) or []
    match field:
        case "containers" | "initContainers":
            return _without("image", before) == _without("image", after)
        case "activeDeadlineSeconds":
            return bool(after) and (not before or after < before)
        case "tolerations":
            kept = _without("tolerationSeconds", after)
            return all(each in kept for each in _without("tolerationSeconds", before))
        case "schedulingGates":
            return all(gate in before for gate in after)
        case "nodeSelector" if old.get("schedulingGates"):
            return dict(before).items() <= dict(after).items()
        case "affinity" if old.get("schedulingGates"):
            return _narrows_node_affinity(dict(before), dict(after))
    return False


def _narrows_node_affinity(old: Json, new: Json) -> bool:
    """Preferences may change freely. A required term may only gain requirements at its end."""
    if _without("nodeAffinity", [old]) != _without("nodeAffinity", [new]):
        return False
    before, after = _required_terms(old), _required_terms(new)
    if not before:
        return True
    return len(before) == len(after) and all(
        term.get(key, [])[: len(requirements)] == requirements
        for old_term, term in zip(before, after, strict=True)
        for key, requirements in old_term.items()
    )


def _required_terms(affinity: Json) -> list[Json]:
    required = (_without_empty(affinity) or {}).get("nodeAffinity", {}).get(_REQUIRED, {})
    return [term or {} for term in required.get("nodeSelectorTerms", ())]


def _without(key: str, items: list[Json]) -> list[Any]:
    return [_without_empty(item | {key: None}) for item in items]


def _without_empty(value: Any) -> Any:
    """To the server, an empty list, map or string is an absent one."""
    if isinstance(value, dict):
        pairs = ((key, _without_empty(item)) for key, item in value.items())
        value = {key: item for key, item in pairs if item is not None}
    elif isinstance(value, list):
        value = [_without_empty(item) for item in value]
    return None if value in ({}, [], "") else value
