"""Which changes to a pod's spec the API server accepts."""

from kubesched.manifests.kinds import Json
from kubesched.manifests.revisions import without_defaults
from kubesched.objects.patch import without_nulls

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def refusal_of_spec(old_pod: Json, new_pod: Json) -> str:
    """Why the change is refused, or nothing if it is allowed."""
    old, new = (
        without_defaults(without_nulls(pod.get("spec") or {})) for pod in (old_pod, new_pod)
    )
    for field in sorted(old.keys() | new.keys()):
        if old.get(field) != new.get(field) and not _may_change(field, old, new):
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
    before, after = (
        each.get("nodeAffinity", {}).get(_REQUIRED, {}).get("nodeSelectorTerms", [])
        for each in (old, new)
    )
    return len(before) in (0, len(after)) and all(
        term.get(key, [])[: len(requirements)] == requirements
        for old_term, term in zip(before, after, strict=False)
        for key, requirements in old_term.items()
    )


def _without(key: str, items: list[Json]) -> list[Json]:
    return [item | {key: None} for item in items]
