"""A case in the making: plain nodes and pods, to which each feature adds its part."""

import datetime
import random

from kubesched import Features

HOST = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
RACK = "example.com/rack"
ZONES = ["zone-a", "zone-b", "zone-c"]
NAMESPACES = ["default", "shop", "batch"]
POD_LABELS = {"app": ["web", "db", "cache"], "tier": ["front", "back"], "revision": ["r1", "r2"]}
NODE_LABELS = {
    ZONE: ZONES,
    RACK: ["rack-1", "rack-2", "rack-3", "rack-4", ""],
    "disk": ["ssd", "hdd"],
    "generation": ["1", "3", "04", "12", "new"],
}


class Draft(random.Random):
    def __init__(self, name, release, gates):
        super().__init__(name)
        self.release, self.gates = release, gates
        self.features = Features.of(release, gates)
        self.name = name
        self.config = None
        self.objects = []
        self.share = 1

    def chance(self, probability):
        return self.random() < probability

    def one(self, *options):
        return self.choice(options)

    def some(self, options, least=1, most=2):
        options = list(options)
        return self.sample(options, min(len(options), self.randint(least, most)))

    def repeat(self, make, least=1, most=2):
        return [make() for _ in range(self.randint(least, most))]

    def maybe(self, probability, **fields):
        """Returns each of the fields with the given probability."""
        return {key: value for key, value in fields.items() if self.chance(probability)}

    def pods(self, *, probes, others):
        """Picks probes with one probability, and bound and nominated pods with another."""
        picked = [pod for pod in self.probes if self.chance(probes * self.share)]
        return picked + [pod for pod in self.bound + self.nominees if self.chance(others)]

    def node_name(self):
        return self.choice(self.nodes)["metadata"]["name"]

    def namespace(self):
        return self.one("default", "default", "default", *NAMESPACES)

    def add(self, api_version, kind, name, namespace=None, **fields):
        self.objects.append(_manifest(api_version, kind, name, namespace) | fields)
        return self.objects[-1]

    def labels(self, choices, probability):
        return {key: self.choice(pool) for key, pool in choices.items() if self.chance(probability)}

    def selector(self):
        """Returns a label selector over pods that is never empty."""
        if self.chance(0.25):
            return {"matchLabels": {"app": "web"}}
        key = self.one("app", "app", "tier")
        if self.chance(0.6):
            return {"matchLabels": {key: self.choice(POD_LABELS[key])}}
        operator = self.one("In", "In", "NotIn", "Exists", "DoesNotExist")
        values = {"values": self.some(POD_LABELS[key])} if operator.endswith("In") else {}
        expression = {"key": key, "operator": operator, **values}
        return {"matchExpressions": [expression], **self.maybe(0.2, matchLabels={"app": "web"})}

    def populate(self, probes, *, nominees):
        count = self.randint(101, 130) if self.chance(0.06) else self.randint(2, 12)
        for name in NAMESPACES[1:]:
            self.add("v1", "Namespace", name)["metadata"]["labels"] = {"team": self.one("a", "b")}
        self.nodes = [self._node(f"node-{i:03}") for i in range(count)]
        started = self.sample(range(100_000), min(120, self.randint(count, 3 * count)))
        self.bound = [self._bound_pod(f"pod-{i:03}", second) for i, second in enumerate(started)]
        count = self.randint(1, 5) if nominees and self.chance(0.5) else 0
        self.nominees = [self._nominee(f"nominee-{i}") for i in range(count)]
        self.probes = [self._probe(f"probe-{i:02}") for i in range(probes)]

    def case(self):
        return {
            "name": self.name,
            "release": self.release,
            "gates": self.gates,
            "config": self.config,
            "objects": self.objects + self.bound + self.nominees,
            "probes": [{"pod": pod} for pod in self.probes],
        }

    def _node(self, name):
        room = {
            "cpu": self.one("4", "8", "7900m"),
            "memory": self.one("8Gi", "16Gi"),
            "pods": "110",
        }
        node = self.add("v1", "Node", name, spec={}, status={"allocatable": room, "capacity": room})
        node["metadata"]["labels"] = self.labels({HOST: [name]}, 0.97) | self.labels(
            NODE_LABELS, 0.9
        )
        return node

    def _pod(self, name):
        requests = {"cpu": self.one("100m", "250m", "1"), "memory": self.one("64Mi", "1Gi")}
        container = {"name": "main", "image": "pause:3", "resources": {"requests": requests}}
        pod = _manifest("v1", "Pod", name, self.namespace())
        pod["metadata"]["labels"] = self.labels(POD_LABELS, 0.85)
        return pod | {"spec": {"containers": [container], "priority": 0}, "status": {}}

    def _bound_pod(self, name, second):
        pod = self._pod(name)
        pod["spec"]["nodeName"] = self.node_name()
        start = datetime.datetime(2025, 1, 1) + datetime.timedelta(seconds=second)
        pod["status"] = {"phase": "Running", "startTime": f"{start.isoformat()}Z"}
        if self.chance(0.04):
            pod["status"]["phase"] = self.one("Succeeded", "Failed")
        elif self.chance(0.08):
            mark_deleted(pod)
        return pod

    def _nominee(self, name):
        # It fits nowhere and may not preempt, so upstream's attempts leave its nomination alone.
        pod = self._pod(name)
        pod["spec"] |= {"nodeSelector": {"absent": "label"}, "preemptionPolicy": "Never"}
        pod["spec"]["priority"] = self.one(-1, 0, 0, 1000)
        pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] = self.one("100m", "2", "4")
        pod["status"] = {"nominatedNodeName": self.node_name()}
        return pod

    def _probe(self, name):
        pod = self._pod(name)
        if self.chance(0.02):
            pod["spec"]["schedulingGates"] = [{"name": "example.com/quota"}]
        elif self.chance(0.08):
            pod["status"]["nominatedNodeName"] = "gone" if self.chance(0.1) else self.node_name()
        return pod


def mark_deleted(obj):
    obj["metadata"]["deletionTimestamp"] = "2025-06-01T00:00:00Z"


def reference(obj):
    """Returns the owner reference of a controller."""
    names = {"name": obj["metadata"]["name"], "uid": obj["metadata"]["uid"]}
    return {"apiVersion": obj["apiVersion"], "kind": obj["kind"], "controller": True, **names}


def node_selector(key, *values):
    where = "matchFields" if key == "metadata.name" else "matchExpressions"
    return {"nodeSelectorTerms": [{where: [{"key": key, "operator": "In", "values": [*values]}]}]}


def _manifest(api_version, kind, name, namespace):
    # The recorder replaces this UID, wherever it occurs, with the one that the server gives.
    metadata = {"name": name, "uid": f"uid-of-{kind}-{name}"}
    if namespace:
        metadata["namespace"] = namespace
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata}
