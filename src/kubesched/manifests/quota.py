"""ResourceQuotas: on what pods, claims and Services use, and on the number of any kind."""

from collections import Counter
from collections.abc import Container, Iterable

from kubesched.manifests.defaults import as_text, pod_totals
from kubesched.manifests.kinds import ResourceQuota, ScopeRequirement, values_at
from kubesched.objects import Kind, Object, Pod, Requirement
from kubesched.objects.devices import ResourceClaim
from kubesched.objects.podspec import PodSpec
from kubesched.objects.quantity import NANO, parse_all
from kubesched.objects.storage import PersistentVolumeClaim

CHARGED_KINDS = ("Pod", "PersistentVolumeClaim", "ResourceClaim")
"""The kinds that controllers make for a pod. Others are charged little more than their number."""

_COUNTED_BY_PLURAL = (
    "configmaps",
    "persistentvolumeclaims",
    "replicationcontrollers",
    "resourcequotas",
    "secrets",
    "services",
)
_MUST_BE_SET = {"cpu", "memory", "requests.cpu", "requests.memory", "limits.cpu", "limits.memory"}
# What a request for all matching devices is charged: the most that one claim can hold.
_ALL_DEVICES = 32


class QuotaUsage:
    """What one quota allows, and what the objects of its namespace use of it."""

    def __init__(
        self, quota: ResourceQuota, objects: Iterable[Object], past_grace: Container[str] = ()
    ) -> None:
        """`past_grace` has the UIDs of pods that should have gone by now."""
        self._past_grace = past_grace
        self.quota = quota
        self._hard = parse_all(quota.spec.hard)
        named = map(ScopeRequirement, quota.spec.scopes)
        self._scopes = [*named, *quota.spec.scope_selector.match_expressions]
        self._used: Counter[str] = Counter()
        for obj in objects:
            self.record(None, obj)

    def record(self, old: Object | None, new: Object | None) -> None:
        if old is not None and self._covers(old):
            self._used.subtract(usage_of(old, self._past_grace))
        if new is not None and self._covers(new):
            self._used.update(usage_of(new, self._past_grace))

    def refusal(self, obj: Object, old: Object | None = None) -> str | None:
        """A change to `old` is charged only what it adds."""
        if not self._covers(obj):
            return None
        if isinstance(obj, Pod) and (unset := self._unset(obj.spec)):
            return f"failed quota: {self.quota.name}: must specify {unset}"
        usage = usage_of(obj)
        if old is not None:
            usage = Counter(usage) - Counter(usage_of(old))
        charged = filter(usage.get, self._hard)
        over = sorted(name for name in charged if self._used[name] + usage[name] > self._hard[name])
        if not over:
            return None
        text = f"exceeded quota: {self.quota.name}"
        for word, amounts in (("requested", usage), ("used", self._used), ("limited", self._hard)):
            text += f", {word}: " + ",".join(f"{n}={as_text(n, amounts[n])}" for n in over)
        return text

    def undecided(self, added: Counter[str]) -> list[str]:
        """Where the quota counts objects that the input lacks, a manifest may or may not be new.
        These are the limits that would be passed if all that was `added` is."""
        used = Counter(parse_all(self.quota.status.used))
        most = {name: max(self._used[name], hard) for name, hard in self._hard.items()}
        return [name for name in most if added[name] and used[name] + added[name] > most[name]]

    def _unset(self, spec: PodSpec) -> str:
        if spec.resources.requests or spec.resources.limits:
            return ""
        faults, containers = [], spec.containers + spec.init_containers
        for name in sorted(_MUST_BE_SET.intersection(self._hard)):
            side, _, resource = name.rpartition(".")
            given = {each.name: getattr(each.resources, side or "requests") for each in containers}
            if lacking := sorted(each for each in given if resource not in given[each]):
                faults.append(f"{name} for: {','.join(lacking)}")
        return "; ".join(faults)

    def _covers(self, obj: Object) -> bool:
        return all(_in_scope(scope, obj) for scope in self._scopes)


def _in_scope(scope: ScopeRequirement, obj: Object) -> bool:
    name = scope.scope_name
    admits = Requirement("", scope.operator, scope.values).admits
    if isinstance(obj, PersistentVolumeClaim) and name == "VolumeAttributesClass":
        return admits(obj.spec.volume_attributes_class_name or None)
    if not isinstance(obj, Pod):
        return False
    if name in ("Terminating", "NotTerminating"):
        return (obj.spec.active_deadline_seconds is not None) == (name == "Terminating")
    if name in ("BestEffort", "NotBestEffort"):
        return _best_effort(obj.spec) == (name == "BestEffort")
    if name == "PriorityClass":
        return admits(obj.spec.priority_class_name or None)
    return name == "CrossNamespacePodAffinity" and any(
        term.namespaces or term.namespace_selector is not None
        for side in (obj.spec.affinity.pod_affinity, obj.spec.affinity.pod_anti_affinity)
        for term in (*side.required, *(each.pod_affinity_term for each in side.preferred))
    )


def _best_effort(spec: PodSpec) -> bool:
    everything = [spec.resources, *(c.resources for c in spec.containers + spec.init_containers)]
    sides = (parse_all(side) for each in everything for side in (each.requests, each.limits))
    return not any(amounts.get("cpu") or amounts.get("memory") for amounts in sides)


def count_names(kind: Kind) -> list[str]:
    """The names under which a quota limits the number of objects of a kind."""
    if kind.group:
        return [f"count/{kind.plural}.{kind.group}"]
    return [f"count/{kind.plural}", *[kind.plural] * (kind.plural in _COUNTED_BY_PLURAL)]


def usage_of(obj: Object, past_grace: Container[str] = ()) -> dict[str, int]:
    usage = dict.fromkeys(count_names(obj.KIND), NANO)
    if isinstance(obj, Pod):
        return usage if obj.finished or obj.uid in past_grace else usage | _pod_usage(obj)
    if isinstance(obj, ResourceClaim):
        return usage | _device_usage(obj)
    if isinstance(obj, PersistentVolumeClaim):
        own = {"persistentvolumeclaims": NANO, "requests.storage": obj.size * NANO}
        prefix = f"{obj.storage_class}.storageclass.storage.k8s.io/"
        return usage | own | {prefix + name: own[name] for name in own if obj.storage_class}
    return usage | _service_usage(obj) if "services" in usage else usage


def _service_usage(service: Object) -> dict[str, int]:
    spec = service.raw.get("spec") or {}
    balanced = spec.get("type") == "LoadBalancer"
    if not balanced and spec.get("type") != "NodePort":
        return {}
    only_given = balanced and spec.get("allocateLoadBalancerNodePorts") is False
    ports = list(filter(None, values_at(spec, "ports.nodePort" if only_given else "ports")))
    return {"services.loadbalancers": balanced * NANO, "services.nodeports": len(ports) * NANO}


def _pod_usage(pod: Pod) -> dict[str, int]:
    usage = {"pods": NANO}
    overhead = parse_all(pod.spec.overhead or {})
    requests = pod_totals(pod.spec, "requests")
    for resource in requests | overhead:
        total = requests.get(resource, 0) + overhead.get(resource, 0)
        usage[f"requests.{resource}"] = total
        if "/" not in resource:
            usage[resource] = total
    for resource, nanos in pod_totals(pod.spec, "limits").items():
        if resource in ("cpu", "memory", "ephemeral-storage"):
            usage[f"limits.{resource}"] = nanos + overhead.get(resource, 0)
    return usage


def _device_usage(claim: ResourceClaim) -> dict[str, int]:
    usage: Counter[str] = Counter()
    for request in claim.spec.devices.requests:
        # Any of the alternatives may be picked, so each class is charged its largest.
        largest: Counter[str] = Counter()
        for each in [request.exactly] if request.exactly else request.first_available:
            count = _ALL_DEVICES if each.allocation_mode == "All" else each.count
            name = f"{each.device_class_name}.deviceclass.resource.k8s.io/devices"
            largest[name] = max(largest[name], count * NANO)
        usage.update(largest)
    return usage
