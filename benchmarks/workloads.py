"""What the benchmarks schedule.

Most workloads are 50 apps, interleaved, on empty nodes of 16 CPUs in three zones. `busy` and
`churn` run on the cluster of `benchmarks.busy_cluster`.
"""

import random
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import cycle, islice

from benchmarks import busy_cluster
from kubesched.objects.node import HOSTNAME_LABEL, ZONE_LABEL
from tests.support.plane import node, pod

APPS = 50
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


@dataclass
class Flow:
    """What happens once the scheduler has started."""

    arrivals: list[tuple[float, dict]]
    """Pods, each with the second at which it is created."""
    lifetime: float
    """A pod that is bound by this age is deleted."""
    changes: list[tuple] = field(default_factory=list)
    """Each is a second, a method of the client, and its arguments."""


@dataclass
class Workload:
    cluster: list[list[dict]]
    """What several workloads share, in batches that are created one after another."""
    pods: list[dict]
    """Pending when the scheduler starts. All of them fit, unless there is a flow."""
    setting: list[list[dict]] = field(default_factory=list)
    """Further batches that are there before the pods."""
    preempts: bool = False
    flow: Flow | None = None

    def existing(self, kind):
        return [each for batch in self.cluster for each in batch if each["kind"] == kind]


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
    return lambda size: Workload([nodes(size)], [app_pod(i, **rule(i, APPS)) for i in range(size)])


def made(api_version, kind, name, namespaced=False, **fields):
    metadata = {"name": name} | ({"namespace": "default"} if namespaced else {})
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata} | fields


def preemption(size):
    """A fifth as many nodes, each full with four pods; every pending pod evicts three."""
    count = size // 5
    high = made("scheduling.k8s.io/v1", "PriorityClass", "high", value=100)
    low = [app_pod(i, cpu=4, prefix="low", nodeName=f"node-{i // 4}") for i in range(4 * count)]
    pending = [app_pod(i, cpu=12, priorityClassName="high") for i in range(count)]
    return Workload([[high, *nodes(count)], low], pending, preempts=True)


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
    return Workload([nodes(size)], pending, [setting])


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
    return Workload([nodes(size)], pending, [setting])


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
    return Workload([nodes(size)], pending, [sets])


def flow_seconds(size):
    return min(20, max(size // 50, 1))


def trickle(size):
    """Ten pods a second come and go, beside as many as there are nodes that fit nowhere."""
    seconds = flow_seconds(size)
    arrivals = [(i / 10, app_pod(i, prefix="visitor")) for i in range(10 * seconds)]
    stuck = [app_pod(i, cpu=20) for i in range(size)]
    return Workload([nodes(size)], stuck, flow=Flow(arrivals, seconds / 10))


def generated(size):
    """A fifth as many nodes, and so four times as many running pods as a burst has."""
    objects = busy_cluster.BusyCluster(max(size // 5, 20)).objects
    batches = {"Namespace": [], "PriorityClass": [], "other": [], "Pod": []}
    for each in objects:
        if each["metadata"]["name"] != "kube-system":
            batches.get(each["kind"], batches["other"]).append(each)
    return Workload(list(batches.values()), [])


def more_replicas(workload, count):
    """Copies of running pods of Deployments, with their rules and priorities, that all fit."""
    running = [each for each in workload.existing("Pod") if "nodeName" in each["spec"]]
    replicas = Counter(each["metadata"]["labels"]["app"] for each in running)
    most_apart = len(workload.existing("Node")) // 4

    def has_room(each):
        spec, app = each["spec"], each["metadata"]["labels"]["app"]
        apart = REQUIRED in spec.get("affinity", {}).get("podAntiAffinity", {})
        cpu = int(spec["containers"][0]["resources"]["requests"]["cpu"].removesuffix("m"))
        return (
            app.startswith("web-")
            and cpu <= 1000
            and "nodeSelector" not in spec
            and not (apart and replicas[app] > most_apart)
        )

    models = list(filter(has_room, running))
    random.Random(0).shuffle(models)
    return [copy_pod(each, f"new-{i}", "") for i, each in enumerate(islice(cycle(models), count))]


def copy_pod(model, name, node_name):
    metadata, spec = model["metadata"] | {"name": name}, model["spec"] | {"nodeName": node_name}
    return model | {"metadata": metadata, "spec": spec, "status": {}}


def busy(size):
    """A burst of new replicas onto the generated cluster."""
    workload = generated(size)
    workload.pods = more_replicas(workload, size)
    return workload


def churn(size):
    """On the generated cluster, 50 pods a second come and go, and so does one node.

    Ten nodes a second send a heartbeat. The cluster's 2% of stuck pods stay pending throughout.
    """
    workload, seconds = generated(size), flow_seconds(size)
    arrivals = [(i / 50, each) for i, each in enumerate(more_replicas(workload, 50 * seconds))]
    lifetime, changes = seconds / 10, []
    [exporter] = (p for p in workload.existing("Pod") if p["metadata"]["name"] == "exporter-node-0")
    for at in range(seconds):
        name, zone = f"new-node-{at}", busy_cluster.ZONES[at % 3]
        # The daemon holds the port that some stuck pods ask for, so it outlasts its node.
        changes += [
            (at, "create", copy_pod(exporter, name, name)),
            (at + 0.5, "create", busy_cluster.node(name, "general", zone)),
            (at + 0.7 + lifetime, "delete", "Node", name),
            (at + 1.2 + lifetime, "delete", "Pod", name, "kube-system"),
        ]
    for i, each in enumerate(islice(cycle(workload.existing("Node")), 10 * seconds)):
        beat = {"type": "Ready", "status": "True"}
        beat["lastHeartbeatTime"] = f"2026-01-01T00:{i // 60:02}:{i % 60:02}Z"
        status = {"conditions": [beat]}
        changes.append((i / 10, "patch_status", "Node", each["metadata"]["name"], status))
    workload.flow = Flow(arrivals, lifetime, changes)
    return workload


WORKLOADS: dict[str, Callable[[int], Workload]] = {
    **{name: by_rule(rule) for name, rule in RULES.items()},
    "preemption": preemption,
    "volumes": volumes,
    "devices": devices,
    "deployments": deployments,
    "busy": busy,
    "trickle": trickle,
    "churn": churn,
}
