"""What a release's API server makes of pod fields that are behind a gate, in new manifests."""

from dataclasses import replace

from kubesched.framework import log, unchecked
from kubesched.manifests import Manifests
from kubesched.manifests.kinds import WORKLOAD_KINDS, as_workload, builtin_kind
from kubesched.objects import Features, Object, Pod


def with_gates_applied(manifests: Manifests, features: Features) -> Manifests:
    """An object that a server has stored shows that its gates are on, so it stays as it is."""
    objects = [
        _accepted(obj, features) if manifests.is_new(obj) else obj for obj in manifests.objects
    ]
    return replace(manifests, objects=objects)


def _accepted(obj: Object, features: Features) -> Object:
    if not (isinstance(obj, Pod) or builtin_kind(obj) in WORKLOAD_KINDS):
        return obj
    spec = obj.spec if isinstance(obj, Pod) else as_workload(obj).spec.template.spec
    name, release = f"{obj.KIND.name} {obj.key}", f"Kubernetes {features.release}"
    compares = any(each.operator in ("Gt", "Lt") for each in spec.tolerations)
    if compares and not features.comparison_tolerations:
        detail = f"By default, {release} refuses a toleration with the operator Gt or Lt."
        flag = "--feature-gates=TaintTolerationComparisonOperators=true"
        fix = f"If the cluster has 1.35 or later and the gate, pass {flag}."
        unchecked.add("admission", detail, fix, [name])
    if features.pod_level_resources or not (spec.resources.requests or spec.resources.limits):
        return obj
    log.warning(
        f"{name}: {release} drops a pod's own spec.resources. If the cluster has the gate, pass "
        "--feature-gates=PodLevelResources=true."
    )
    patch = {"spec": {"resources": None}}
    return obj.patched(patch if isinstance(obj, Pod) else {"spec": {"template": patch}})
