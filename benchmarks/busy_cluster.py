"""A cluster as they are in production: half full, with many workloads and some stuck pods.

    python -m benchmarks.busy_cluster [--nodes 100] [--seed 0] > dump.json

It has three zones, five pools of nodes and three DaemonSets. About 20 pods run on a node, take
about 55% of its CPU and break no rule. Another 2% are pending, and no eviction helps them.
"""

import argparse
import json
import random
import sys
from collections import Counter
from itertools import count, cycle

ZONE, HOST = "topology.kubernetes.io/zone", "kubernetes.io/hostname"
ZONES = ["zone-a", "zone-b", "zone-c"]
GPU, DRIVER = "example.com/gpu", "disks.example.com"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
STARTED = "2025-03-01T00:00:00Z"
# Of every 20 nodes: how many, and their cores, GiB and GPUs.
POOLS = {
    "general": (8, 8, 32, 0),
    "compute": (5, 16, 32, 0),
    "memory": (3, 8, 64, 0),
    "large": (3, 32, 128, 0),
    "gpu": (1, 48, 192, 4),
}
PRIORITIES = {"batch": -10, "standard": 0, "high": 1000, "critical": 100_000, "daemon": 10**9}


def obj(api_version, kind, name, namespace=None, labels=None, owner=None, **body):
    metadata = {"name": name, "uid": f"{kind}-{name}".lower(), "creationTimestamp": STARTED}
    if namespace:
        metadata["namespace"] = namespace
    if labels:
        metadata["labels"] = labels
    if owner:
        reference = {key: owner[key] for key in ("apiVersion", "kind")}
        reference |= {key: owner["metadata"][key] for key in ("name", "uid")}
        metadata["ownerReferences"] = [reference | {"controller": True}]
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **body}


def node(name, pool, zone):
    _, cores, gib, gpus = POOLS[pool]
    room = {"cpu": f"{cores * 1000 - 100}m", "memory": f"{gib * 940}Mi", "pods": "110"}
    room |= {GPU: str(gpus)} if gpus else {}
    return obj(
        "v1",
        "Node",
        name,
        labels={HOST: name, ZONE: zone, "pool": pool, "kubernetes.io/os": "linux"},
        spec={"taints": [{"key": GPU, "effect": "NoSchedule"}] if gpus else []},
        status={
            "capacity": room,
            "allocatable": room,
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    )


def pod_spec(cpu, memory, priority="standard", gpus=0, port=None, **more):
    """In millicores and MiB."""
    limits = {"memory": f"{memory}Mi"} | ({GPU: str(gpus)} if gpus else {})
    resources = {"requests": {"cpu": f"{cpu}m"} | limits, "limits": limits}
    main = {"name": "main", "image": "example.com/app:1", "resources": resources}
    if port:
        main["ports"] = [{"containerPort": port, "hostPort": port}]
    if gpus:
        more["tolerations"] = [{"key": GPU, "operator": "Exists"}]
    return {"containers": [main], "priorityClassName": priority, **more}


def workload(kind, name, namespace, spec, labels, owner=None, **more):
    template = {"metadata": {"labels": labels}, "spec": spec}
    body = {"selector": {"matchLabels": labels}, "template": template, **more}
    return obj("apps/v1", kind, name, namespace, labels, owner, spec=body)


def _term(app, key):
    return {"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": key}


def _only(where, key, value):
    return {"nodeSelectorTerms": [{where: [{"key": key, "operator": "In", "values": [value]}]}]}


class BusyCluster:
    """`objects` are as a dump has them, and the same for the same arguments."""

    def __init__(self, size, seed=0):
        self._random, self._numbers = random.Random(seed), count()
        self._teams = [f"team-{i}" for i in range(max(4, size // 25))]
        self._free, self._zone_of, self._nodes_in = {}, {}, {}
        self._running = self._pending = 0
        self.objects = [obj("v1", "Namespace", name) for name in ["kube-system", *self._teams]]
        for name, value in PRIORITIES.items():
            self._add("scheduling.k8s.io/v1", "PriorityClass", name, value=value)
        late = {"provisioner": DRIVER, "volumeBindingMode": "WaitForFirstConsumer"}
        self._add("storage.k8s.io/v1", "StorageClass", "disks", **late)
        self._add("storage.k8s.io/v1", "CSIDriver", DRIVER, spec={"attachRequired": True})
        self._add_nodes(size)
        to_leave = 0.45 * self._free_cpu()
        self._add_daemons()
        for _ in range(size // 20):
            needs = Counter(cpu=8000, memory=30_000, gpus=1)
            spec = pod_spec(**needs, priority="high", nodeSelector={"pool": "gpu"})
            self._add_deployment(self._name("model"), spec, self._place(needs, 3, "gpu"))
        while (left := 20 * size - self._running) > 0:
            self._add_app(max((self._free_cpu() - to_leave) / left, 50), left, size)
        causes = cycle(range(9))
        while self._pending < 0.02 * self._running:
            self._add_stuck(next(causes))

    def _add(self, *arguments, **body):
        self.objects.append(obj(*arguments, **body))
        return self.objects[-1]

    def _name(self, prefix):
        return f"{prefix}-{next(self._numbers)}"

    def _free_cpu(self):
        return sum(free["cpu"] for free in self._free.values())

    def _weighted(self, weights):
        return self._random.choices([*weights], [*weights.values()])[0]

    def _add_nodes(self, size):
        pools = cycle([pool for pool, (share, *_) in POOLS.items() for _ in range(share)])
        for index, pool, zone in zip(range(size), pools, cycle(ZONES), strict=False):
            name, (_, cores, gib, gpus) = f"node-{index}", POOLS[pool]
            self.objects.append(node(name, pool, zone))
            driver = {"name": DRIVER, "nodeID": name, "allocatable": {"count": 110}}
            self._add("storage.k8s.io/v1", "CSINode", name, spec={"drivers": [driver]})
            self._free[name] = Counter(
                cpu=cores * 1000 - 100, memory=gib * 940, gpus=gpus, pods=110
            )
            self._zone_of[name] = zone
            for selected in [pool] if gpus else [pool, None]:
                self._nodes_in.setdefault((selected, zone), []).append(name)

    def _place(self, needs, replicas, pool=None, apart=False):
        """Takes room in each zone in turn, on the emptiest of a few nodes, while there is any."""
        needs, names = needs + Counter(pods=1), []
        for _, zone in zip(range(replicas), cycle(self._random.sample(ZONES, 3)), strict=False):
            there = self._nodes_in.get((pool, zone), [])
            few = self._random.sample(there, min(len(there), 6))
            fit = [n for n in few if needs <= self._free[n] and not (apart and n in names)]
            if not fit:
                break
            names.append(max(fit[:3], key=lambda name: self._free[name]["cpu"]))
            self._free[names[-1]].subtract(needs)
        return names

    def _add_pod(self, name, owner, node_name, **more):
        template = owner["spec"]["template"]
        spec = template["spec"] | more
        spec["priority"] = PRIORITIES[spec["priorityClassName"]]
        status = {"phase": "Pending"}
        if node_name:
            spec["nodeName"] = node_name
            ready = [{"type": "Ready", "status": "True"}]
            status = {"phase": "Running", "startTime": STARTED, "conditions": ready}
        self._running += bool(node_name)
        self._pending += not node_name
        namespace, labels = owner["metadata"]["namespace"], template["metadata"]["labels"]
        self._add("v1", "Pod", name, namespace, labels, owner, spec=spec, status=status)

    def _add_daemons(self):
        for name, port in {"network": None, "logs": None, "exporter": 9100}.items():
            spec = pod_spec(60, 100, "daemon", port=port, tolerations=[{"operator": "Exists"}])
            self.objects.append(
                owner := workload("DaemonSet", name, "kube-system", spec, {"app": name})
            )
            for node_name, free in self._free.items():
                free.subtract(cpu=60, memory=100, pods=1)
                own = {"nodeAffinity": {REQUIRED: _only("matchFields", "metadata.name", node_name)}}
                self._add_pod(f"{name}-{node_name}", owner, node_name, affinity=own)

    def _add_app(self, mean_cpu, most, size):
        chance, pick = self._random, self._weighted
        replicas = pick({1: 22, 2: 26, 3: 24, 4: 7, 6: 10, 12: 7, 30: 3, max(size // 10, 31): 1})
        stateful = replicas <= 12 and chance.random() < 0.12
        name = self._name("db" if stateful else "web")
        cpu = min(int(mean_cpu * chance.lognormvariate(-0.4, 0.9)) // 10 * 10 + 20, 6000)
        needs = Counter(cpu=cpu, memory=int(cpu * chance.uniform(1, 4.5)) + 64)
        priority = pick({"batch": 15, "standard": 60, "high": 20, "critical": 5})
        spec = pod_spec(**needs, priority=priority)
        if pool := pick({None: 80, "general": 5, "compute": 6, "memory": 4, "large": 5}):
            spec["nodeSelector"] = {"pool": pool}
        if when := pick({None: 55, "DoNotSchedule": 20, "ScheduleAnyway": 25}):
            spread = _term(name, ZONE) | {"maxSkew": 1, "whenUnsatisfiable": when}
            spec["topologySpreadConstraints"] = [spread]
        if apart := pick({None: 60, "required": 15, "preferred": 25}):
            term = _term(name, HOST)
            terms = [term if apart == "required" else {"weight": 100, "podAffinityTerm": term}]
            rule = f"{apart}DuringSchedulingIgnoredDuringExecution"
            spec["affinity"] = {"podAntiAffinity": {rule: terms}}
        names = self._place(needs, min(replicas, most), pool, apart == "required")
        team = (self._add_stateful_set if stateful else self._add_deployment)(name, spec, names)
        if len(names) > 1 and (stateful or chance.random() < 0.4):
            spare = max(len(names) // 4, 1)
            budget = {"selector": {"matchLabels": {"app": name}}, "maxUnavailable": spare}
            status = {"disruptionsAllowed": spare, "desiredHealthy": len(names) - spare}
            status |= {"expectedPods": len(names), "currentHealthy": len(names)}
            self._add("policy/v1", "PodDisruptionBudget", name, team, spec=budget, status=status)

    def _add_deployment(self, name, spec, node_names):
        team, replicas = self._random.choice(self._teams), len(node_names)
        deployment = workload("Deployment", name, team, spec, {"app": name}, replicas=replicas)
        labels = {"app": name, "pod-template-hash": "first"}
        owner = workload(
            "ReplicaSet", f"{name}-first", team, spec, labels, deployment, replicas=replicas
        )
        self.objects += deployment, owner
        for index, node_name in enumerate(node_names):
            self._add_pod(f"{name}-first-{index}", owner, node_name)
        return team

    def _add_stateful_set(self, name, spec, node_names):
        team, size = self._random.choice(self._teams), {"storage": "100Gi"}
        disk = {"accessModes": ["ReadWriteOnce"], "storageClassName": "disks"}
        wanted = disk | {"resources": {"requests": size}}
        owner = workload("StatefulSet", name, team, spec, {"app": name}, replicas=len(node_names))
        owner["spec"]["volumeClaimTemplates"] = [{"metadata": {"name": "data"}, "spec": wanted}]
        self.objects.append(owner)
        for index, node_name in enumerate(node_names):
            data, bound = f"data-{name}-{index}", {"phase": "Bound"}
            asked = wanted | {"volumeName": data}
            claim = self._add("v1", "PersistentVolumeClaim", data, team, spec=asked, status=bound)
            claim["metadata"]["annotations"] = {"pv.kubernetes.io/bind-completed": "yes"}
            zone = self._zone_of.get(node_name, "a-zone-with-no-nodes")
            offered = disk | {
                "capacity": size,
                "csi": {"driver": DRIVER, "volumeHandle": data},
                "claimRef": {key: claim["metadata"][key] for key in ("namespace", "name", "uid")},
                "nodeAffinity": {"required": _only("matchExpressions", ZONE, zone)},
            }
            self._add("v1", "PersistentVolume", data, spec=offered, status=bound)
            volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": data}}]
            self._add_pod(f"{name}-{index}", owner, node_name, volumes=volumes)
        return team

    def _add_stuck(self, cause):
        name, waiting = self._name("stuck"), [None] * self._random.randint(1, 6)
        needs = Counter(cpu=self._random.randrange(100, 1000, 10), memory=512)
        if cause == 0:
            self._add_stateful_set(name, pod_spec(**needs), [None])
            return
        obstacle = [
            {"affinity": {"podAntiAffinity": {REQUIRED: [_term(name, ZONE)]}}},
            {"affinity": {"podAffinity": {REQUIRED: [_term("absent", HOST)]}}},
            {"cpu": needs["cpu"] + 31_700},
            {"memory": 130_000},
            {"gpus": 8},
            {"port": 9100},
            {"nodeSelector": {"pool": "retired"}},
            {"nodeSelector": {"pool": "gpu"}},
        ][cause - 1]
        running = self._place(needs, len(ZONES)) if cause == 1 else []
        self._add_deployment(name, pod_spec(**{**needs, **obstacle}), running + waiting)


def dump(objects):
    """As a server lists them, each with a version."""
    items = [
        each | {"metadata": each["metadata"] | {"resourceVersion": str(version)}}
        for version, each in enumerate(objects, 1)
    ]
    return json.dumps({"apiVersion": "v1", "kind": "List", "items": items})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    sys.stdout.write(dump(BusyCluster(options.nodes, options.seed).objects))
