"""What the benchmarks schedule: 50 apps, interleaved, on nodes of 16 CPUs in three zones."""

from collections.abc import Callable
from dataclasses import dataclass, field

from kubesched.objects.node import HOSTNAME_LABEL, ZONE_LABEL
from tests.support.plane import node, pod

APPS = 50
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


@dataclass
class Workload:
    pods: list[dict]
    """Pending when the scheduler starts."""
    setting: list[list[dict]] = field(default_factory=list)
    """What is there before them, in batches that are created one after another."""
    plugin: str | None = None
    """A file that only kubesched loads."""
    preempts: bool = False


def nodes(count):
    return [
        node(
            f"node-{i}",
            cpu=16,
            memory="64Gi",
            labels={ZONE_LABEL: f"zone-{i % 3}", "pool": f"pool-{i % 4}"},
        )
        for i in range(count)
    ]


def app_pod(index, apps=APPS, *, cpu="100m", memory="128Mi", prefix="pod", **spec):
    made = pod(f"{prefix}-{index}", cpu=cpu, labels={"app": f"app-{index % apps}"}, **spec)
    made["spec"]["containers"][0]["resources"]["requests"]["memory"] = memory
    return made


def own_app(index, apps, key):
    return {"labelSelector": {"matchLabels": {"app": f"app-{index % apps}"}}, "topologyKey": key}


def mixed(index, apps):
    selector = {"nodeSelector": {"pool": f"pool-{index // 2 % 4}"}} if index % 2 else {}
    return {"cpu": f"{100 + index % 1000}m", "memory": f"{131072 + index}Ki"} | selector


def spread(index, apps):
    rule = own_app(index, apps, ZONE_LABEL) | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    return {"topologySpreadConstraints": [rule]}


def anti_affinity(index, apps):
    return {"affinity": {"podAntiAffinity": {REQUIRED: [own_app(index, apps, HOSTNAME_LABEL)]}}}


def preferred_affinity(index, apps):
    term = {"weight": 10, "podAffinityTerm": own_app(index, apps, HOSTNAME_LABEL)}
    return {"affinity": {"podAffinity": {PREFERRED: [term]}}}


RULES = {
    "basic": lambda index, apps: {},
    "mixed": mixed,
    "spread": spread,
    "anti-affinity": anti_affinity,
    "preferred-affinity": preferred_affinity,
}
"""The five main workloads, each as the fields that it gives a pod."""


def by_rule(rule):
    return lambda size: Workload([app_pod(i, **rule(i, APPS)) for i in range(size)], [nodes(size)])


def made(api_version, kind, name, namespaced=False, **fields):
    metadata = {"name": name} | ({"namespace": "default"} if namespaced else {})
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata} | fields


def preemption(size):
    """A fifth as many nodes, each full with four pods; every pending pod evicts three."""
    count = size // 5
    high = made("scheduling.k8s.io/v1", "PriorityClass", "high", value=100)
    low = [app_pod(i, cpu=4, prefix="low", nodeName=f"node-{i // 4}") for i in range(4 * count)]
    pending = [app_pod(i, cpu=12, priorityClassName="high") for i in range(count)]
    return Workload(pending, [[high, *nodes(count)], low], preempts=True)


def volumes(size):
    """Two fifths as many pods, each with a bound CSI volume that lives in one zone."""
    driver, count = "disk.example.com", 2 * size // 5
    room = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
    drivers = [{"name": driver, "nodeID": "node", "allocatable": {"count": 39}}]
    setting = [
        made("storage.k8s.io/v1", "CSINode", f"node-{i}", spec={"drivers": drivers})
        for i in range(size)
    ]
    for i in range(count):
        zone = {"key": ZONE_LABEL, "operator": "In", "values": [f"zone-{i % 3}"]}
        volume = room | {
            "capacity": {"storage": "1Gi"},
            "csi": {"driver": driver, "volumeHandle": f"disk-{i}"},
            "claimRef": {"namespace": "default", "name": f"data-{i}"},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [zone]}]}},
        }
        wish = room | {"resources": {"requests": {"storage": "1Gi"}}, "volumeName": f"disk-{i}"}
        claim = made("v1", "PersistentVolumeClaim", f"data-{i}", True, spec=wish)
        claim["metadata"]["annotations"] = {"pv.kubernetes.io/bind-completed": "yes"}
        setting += [made("v1", "PersistentVolume", f"disk-{i}", spec=volume), claim]
    pending = [
        app_pod(i, volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": f"data-{i}"}}])
        for i in range(count)
    ]
    return Workload(pending, [nodes(size), setting])


def devices(size):
    """Eight devices on every node; a fifth as many pods, each with a claim for one."""
    api, driver, count = "resource.k8s.io/v1", "gpu.example.com", size // 5
    gpus = [{"name": f"gpu-{i}", "attributes": {"index": {"int": i}}} for i in range(8)]
    selector = {"cel": {"expression": f'device.driver == "{driver}"'}}
    setting = [made(api, "DeviceClass", "gpu", spec={"selectors": [selector]})]
    for i in range(size):
        pool = {"name": f"node-{i}", "generation": 1, "resourceSliceCount": 1}
        offer = {"driver": driver, "nodeName": f"node-{i}", "pool": pool, "devices": gpus}
        setting.append(made(api, "ResourceSlice", f"node-{i}", spec=offer))
    wish = {"devices": {"requests": [{"name": "gpu", "exactly": {"deviceClassName": "gpu"}}]}}
    setting += [made(api, "ResourceClaim", f"gpu-{i}", True, spec=wish) for i in range(count)]
    pending = [
        app_pod(i, resourceClaims=[{"name": "gpu", "resourceClaimName": f"gpu-{i}"}])
        for i in range(count)
    ]
    return Workload(pending, [nodes(size), setting])


def deployments(size):
    """Pods owned by ReplicaSets, which the default constraints spread over hosts and zones."""
    sets, pending = [], [app_pod(i) for i in range(size)]
    for example in pending[:APPS]:
        labels = example["metadata"]["labels"]
        template = {"metadata": {"labels": labels}, "spec": example["spec"]}
        spec = {"replicas": size // APPS, "selector": {"matchLabels": labels}, "template": template}
        sets.append(made("apps/v1", "ReplicaSet", labels["app"], True, spec=spec))
    for each in pending:
        name = each["metadata"]["labels"]["app"]
        owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": name, "uid": name}
        each["metadata"]["ownerReferences"] = [owner | {"controller": True}]
    return Workload(pending, [nodes(size), sets])


def python_filter(size):
    workload = by_rule(RULES["basic"])(size)
    workload.plugin = "benchmarks/per_node_filter.py"
    return workload


def trickle(size):
    """Pods that fit nowhere. The measurement adds the pods that come and go beside them."""
    return Workload([app_pod(i, cpu=20) for i in range(size)], [nodes(size)])


WORKLOADS: dict[str, Callable[[int], Workload]] = {
    **{name: by_rule(rule) for name, rule in RULES.items()},
    "preemption": preemption,
    "volumes": volumes,
    "devices": devices,
    "deployments": deployments,
    "python-filter": python_filter,
    "trickle": trickle,
    "verbose": by_rule(RULES["basic"]),
    "deploy-log": by_rule(RULES["basic"]),
}
