"""Small worlds, each tight in one way, and the changes that may loosen or tighten them."""

from kubesched.objects.features import RELEASES
from kubesched.plugins.volumes.claims import named_claims
from tests.support.topology import HOST, ZONE
from tests.support.volumes import DRIVER, reference
from tests.wakeups.makers import CLASSES, GPUS, SELECTS_TEAM, of_model, owned_by, selecting
from tests.wakeups.world import Setup

NODES = "n0", "n1", "n2"
ZONES = "z1", "z2"
APPS = "a", "a", "b"
CLAIMS = "c0", "c1", "c2"
CONTROLLERS = "ReplicaSet", "StatefulSet", "ReplicationController"
FOR_EVER = 10**6


class Theme:
    """`changes` names the methods that yield the steps of one change, with their weights."""

    changes = {}
    releases = RELEASES

    def __init__(self, random):
        self.random = random
        self.api = None
        self._pods = 0
        self.contested = random.random() < 0.3
        """Whether pods differ in priority."""
        self.crowded = random.random() < 0.25
        """Whether nodes come full of a pod to evict, so that other rules block only preemption."""

    def setup(self):
        return Setup(precise=self.chance(0.7), undeclared_plugin=self.chance(0.3))

    def opening(self):
        yield from self.scenery()
        for name in NODES[: self.pick(1, 2, 2, 3)]:
            yield from self.add_node(name)
        for _ in range(self.pick(1, 2, 3)):
            yield from self.place_pod()
        yield ["settle"]
        for _ in range(self.pick(1, 2, 3)):
            yield from self.add_pod()

    def change(self):
        common = {"add_pod": 3, "place_pod": 1, "delete_pod": 3, "add_node": 1, "delete_node": 0.5}
        weights = common | {"finish_pod": 0.3, "terminate_pod": 0.5} | self.changes
        return getattr(self, self.random.choices(list(weights), list(weights.values()))[0])()

    def scenery(self):
        return ()

    def node(self):
        return {"zone": self.pick(*ZONES)}

    def pod(self):
        return {}

    def pick(self, *choices):
        return self.random.choice(choices)

    def chance(self, probability):
        return self.random.random() < probability

    def some(self, probability, **options):
        return {name: value for name, value in options.items() if self.chance(probability)}

    def one(self, kind, where=lambda each: True):
        """The key of an object that exists, or else of one that does not."""
        keys = [each.key for each in self.api.objects(CLASSES[kind]) if where(each)]
        return self.pick(*keys) if keys else "none"

    def waiting_pod(self):
        return self.one("Pod", lambda pod: not pod.spec.node_name)

    def patch(self, kind, patch):
        return ["patch", kind, self.one(kind), patch]

    def delete(self, *kinds):
        kind = self.pick(*kinds)
        return ["delete", kind, self.one(kind)]

    def add_node(self, name=None):
        absent = [each for each in NODES if not self.api.find(CLASSES["Node"], each)]
        name, options = name or self.pick(*absent or NODES), self.node()
        if self.crowded:
            filler = {"app": self.pick("a", "c", "c"), "cpu": options.get("cpu", 4), "priority": -1}
            yield self._new_pod(filler | {"on": name, "grace": self.pick(0, 3, FOR_EVER)})
        yield ["add", "Node", name, options]

    def delete_node(self):
        yield self.delete("Node")

    def label_node(self):
        label = self.pick({ZONE: self.pick(*ZONES, None)}, {"disk": self.pick("ssd", None)})
        yield self.patch("Node", {"metadata": {"labels": label}})

    def taint_node(self):
        taints = self.pick(None, None, [{"key": "busy", "effect": "NoSchedule"}])
        yield self.patch("Node", {"spec": {"taints": taints}})

    def cordon_node(self):
        yield self.patch("Node", {"spec": {"unschedulable": self.pick(None, None, True)}})

    def add_pod(self):
        """Often several replicas, which may each have a label of their own."""
        options = {"cpu": 1} if self.crowded else {}
        options |= self._any_pod() | self.some(0.05, nominated=self.pick(*NODES))
        indexed = self.chance(0.3)
        for index in range(self.pick(1, 1, 1, 2, 3)):
            yield self._new_pod(options | ({"labels": {"index": str(index)}} if indexed else {}))

    def place_pod(self):
        """One that something else has bound."""
        options = self._any_pod()
        for name in "gates", "claims", "template":
            options.pop(name, None)
        yield self._new_pod(options | {"on": self.one("Node")})

    def delete_pod(self):
        placed = self.chance(0.8)
        yield ["delete", "Pod", self.one("Pod", lambda pod: bool(pod.spec.node_name) == placed)]

    def finish_pod(self):
        yield self.patch("Pod", {"status": {"phase": "Succeeded"}})

    def terminate_pod(self):
        yield ["terminate", self.one("Pod")]

    def label_pod(self):
        yield self.patch("Pod", {"metadata": {"labels": {"app": self.pick("a", "b", "c")}}})

    def tolerate(self):
        yield [
            "patch",
            "Pod",
            self.waiting_pod(),
            {"spec": {"tolerations": [{"operator": "Exists"}]}},
        ]

    def _any_pod(self):
        if not self.contested:
            return self.pod()
        rank = {"priority": self.pick(0, 1, 2), "grace": self.pick(0, 3, FOR_EVER)}
        return rank | self.some(0.1, preempts="Never") | self.pod()

    def _new_pod(self, options):
        self._pods += 1
        return ["add", "Pod", f"p{self._pods}", options]


class Room(Theme):
    changes = {"resize_node": 2, "resize_pod": 3}

    def node(self):
        return {"cpu": self.pick(2, 3, 4)} | self.some(0.3, pods=2)

    def pod(self):
        return {"cpu": self.pick(1, 2, 2, 3)} | self.some(0.3, port=80)

    def resize_node(self):
        amount = self.pick({"cpu": str(self.pick(1, 4, 6))}, {"pods": str(self.pick(1, 4))})
        yield self.patch("Node", {"status": {"allocatable": amount}})

    def resize_pod(self):
        key = self.one("Pod")
        if pod := next(
            (each for each in self.api.objects(CLASSES["Pod"]) if each.key == key), None
        ):
            resources = {"resources": {"requests": {"cpu": str(self.pick(0, 1, 1, 3))}}}
            containers = [pod.raw["spec"]["containers"][0] | resources]
            yield ["patch", "Pod", key, {"spec": {"containers": containers}}]


class Barriers(Theme):
    changes = {"label_node": 3, "taint_node": 3, "cordon_node": 3, "tolerate": 2, "ungate": 2}

    def node(self):
        barriers = self.some(0.4, taints=["busy"], spec={"unschedulable": True})
        return barriers | self.some(0.3, labels={"disk": "ssd"})

    def pod(self):
        return self.some(0.5, node_selector={"disk": "ssd"}) | self.some(
            0.2, gates=["x/y"], port=80
        )

    def ungate(self):
        yield ["patch", "Pod", self.waiting_pod(), {"spec": {"schedulingGates": None}}]


class Preemption(Room):
    changes = Room.changes | {"taint_node": 1, "label_node": 1, "label_pod": 1, "add_pod": 5}

    def __init__(self, random):
        super().__init__(random)
        self.contested = True

    def pod(self):
        rules = self.some(0.15, apart=[["a", HOST, {}]], node_selector={"disk": "ssd"})
        return super().pod() | {"app": self.pick(*APPS)} | rules


class Affinity(Theme):
    changes = {"label_pod": 3, "label_node": 2, "cordon_node": 1, "change_namespace": 2}

    def scenery(self):
        for name in "default", "shop":
            yield ["add", "Namespace", name, self.some(0.5, team="x")]

    def pod(self):
        def terms():
            scopes = {}, {}, SELECTS_TEAM, {"namespaceSelector": {}}
            keys = self.pick([HOST], [ZONE], [ZONE], [HOST, ZONE])
            return [[self.pick(*APPS), key, self.pick(*scopes)] for key in keys]

        rules = self.some(0.35, near=terms()) | self.some(0.5, apart=terms())
        if self.chance(0.15):
            rules["apart"] = [["a", HOST, {"labelSelector": {"matchLabels": {"index": "0"}}}]]
        return {"app": self.pick(*APPS)} | self.some(0.25, namespace="shop") | rules

    def change_namespace(self):
        relabel = self.patch("Namespace", {"metadata": {"labels": {"team": self.pick("x", None)}}})
        create = ["add", "Namespace", "shop", {"team": "x"}]
        yield self.pick(relabel, relabel, create, self.delete("Namespace"))


class Spread(Theme):
    changes = {"label_pod": 2, "label_node": 3, "taint_node": 2, "tolerate": 1, "terminate_pod": 2}

    def node(self):
        return super().node() | self.some(0.3, taints=["busy"], labels={"disk": "ssd"})

    def pod(self):
        def constraint(key):
            more = self.some(0.25, minDomains=3, nodeTaintsPolicy="Honor", matchLabelKeys=["index"])
            return [self.pick(*APPS), key, more | self.some(0.2, nodeAffinityPolicy="Ignore")]

        spread = list(map(constraint, self.pick([ZONE], [ZONE], [HOST], [ZONE, HOST])))
        selector = self.some(0.2, node_selector={"disk": "ssd"})
        return {"app": self.pick(*APPS)} | self.some(0.8, spread=spread) | selector


class DefaultSpread(Spread):
    changes = {"label_pod": 1, "label_node": 1, "change_selector": 6, "change_owner": 1}

    def setup(self):
        self.kind = self.pick("Service", *CONTROLLERS)
        return super().setup()._replace(default_spread=True)

    def scenery(self):
        yield ["add", self.kind, "web", {}]

    def node(self):
        return {"zone": self.pick(*ZONES, None)} | self.some(0.3, taints=["busy"])

    def pod(self):
        return {"app": self.pick(*APPS)} | ({} if self.kind == "Service" else {"owner": self.kind})

    def change_selector(self):
        kind, app = self.pick(self.kind, self.kind, "Service"), self.pick("a", "b")
        change = self.patch(kind, selecting(kind, {"app": app}))
        yield self.pick(change, ["add", kind, "web", {"app": app}], self.delete(kind))

    def change_owner(self):
        orphan = {"metadata": {"ownerReferences": None}}
        yield self.patch("Pod", self.pick(orphan, owned_by(self.pick(*CONTROLLERS), "web")))


class BoundClaims(Theme):
    def bound(self, name, of_volume, **of_claim):
        identity = {"uid": f"u{self.random.randrange(10**6)}"}
        of_volume |= {"claimRef": reference(name) | identity}
        of_claim |= {"bound_to": f"pv-{name}", "metadata": identity}
        volume = ["add", "PersistentVolume", f"pv-{name}", of_volume]
        claim = ["add", "PersistentVolumeClaim", name, of_claim]
        yield from self.pick([volume, claim], [claim, volume])


class Disks(BoundClaims):
    """What only one pod may use."""

    changes = {"add_claim": 2, "delete_claim": 0.5, "delete_node": 1}

    def scenery(self):
        yield from self.add_claim()

    def pod(self):
        disk = {"gcePersistentDisk": {"pdName": "d", "readOnly": self.chance(0.3)}}
        return {"volumes": [self.pick(disk, *CLAIMS[:2])]}

    def add_claim(self):
        modes = [self.pick("ReadWriteOncePod", "ReadWriteOncePod", "ReadWriteOnce")]
        yield from self.bound(self.pick(*CLAIMS[:2]), {}, accessModes=modes)

    def delete_claim(self):
        yield self.delete("PersistentVolumeClaim")

    def place_pod(self):
        """Never a claim's second user, which no kubelet would start. As upstream's dry run
        counts, evicting it would free the claim, and no hint should prompt so vain an eviction."""
        pods = self.api.objects(CLASSES["Pod"])
        used = {name for pod in pods for name in named_claims(pod)}
        for step in super().place_pod():
            if not any(name in step[3]["volumes"] for name in used):
                yield step


class Binding(Theme):
    """Claims that wait for their first consumer."""

    changes = {"add_claim": 2, "add_volume": 3, "add_class": 2, "remove": 2, "label_node": 1}
    changes |= {"set_capacity": 2, "track_capacity": 1.5, "give_claim": 1}

    def scenery(self):
        yield ["add", "CSIDriver", DRIVER, {}]
        for name, options in self.some(0.7, fast={"provisioner": DRIVER}, local={}).items():
            yield ["add", "StorageClass", name, options]
        if self.chance(0.5):
            yield from self.pick(self.add_volume, self.set_capacity)()
        for name in CLAIMS[:2]:
            yield from self.add_claim(name)

    def pod(self):
        own = {"ephemeral": {}}
        return {"volumes": self.pick(["c0"], ["c0"], ["c1"], ["c1"], ["c0", "c1"], ["c2"], [own])}

    def add_claim(self, name=None):
        options = {"storageClassName": self.pick("local", "fast")}
        yield ["add", "PersistentVolumeClaim", name or self.pick(*CLAIMS), options]

    def give_claim(self):
        key = self.waiting_pod()
        yield ["give", key, "PersistentVolumeClaim", f"{key.rpartition('/')[2]}-v0"]

    def add_volume(self):
        where = self.pick({}, {"on": self.pick(*NODES)}, {"where": {ZONE: [self.pick(*ZONES)]}})
        options = where | self.some(0.15, size="1Gi", claimRef=reference(self.pick(*CLAIMS)))
        # A name is never used again, or a claim that was bound to it would seem to share it.
        yield ["add", "PersistentVolume", f"v{self.random.randrange(10**6)}", options]

    def add_class(self):
        fast = {"provisioner": DRIVER} | self.some(0.3, allowed={ZONE: ["z1"]}, waits=False)
        yield ["add", "StorageClass", *self.pick(("local", {}), ("fast", fast))]

    def set_capacity(self):
        options = self.some(0.4, size="1Gi", where={ZONE: self.pick(*ZONES)})
        grow = self.patch("CSIStorageCapacity", {"capacity": "9Gi"})
        yield self.pick(["add", "CSIStorageCapacity", "room", options], grow)

    def track_capacity(self):
        yield self.patch("CSIDriver", {"spec": {"storageCapacity": self.chance(0.4)}})

    def remove(self):
        kinds = "PersistentVolumeClaim", "StorageClass", "CSIDriver", "CSIStorageCapacity"
        yield self.delete("PersistentVolume", "PersistentVolume", *kinds)


class Zones(BoundClaims):
    """Bound volumes that only some nodes reach, with and without CSI migration."""

    changes = {"add_claim": 3, "label_node": 2, "label_volume": 2, "migrate": 2, "add_class": 2}

    def setup(self):
        return super().setup()._replace(without=self.pick("", "VolumeBinding"))

    def scenery(self):
        for name in CLAIMS[:2]:
            yield from self.add_claim(name)
        for name in NODES:
            yield from self.migrate(name)

    def node(self):
        return {"zone": self.pick(*ZONES, None)}

    def pod(self):
        return {"volumes": [self.pick(*CLAIMS[:2])]}

    def add_claim(self, name=None):
        name, zone = name or self.pick(*CLAIMS[:2]), self.pick(*ZONES)
        in_tree = {"labels": {ZONE: zone}, "source": {"gcePersistentDisk": {"pdName": name}}}
        options = self.pick({"labels": {ZONE: zone}}, {"where": {ZONE: [zone]}}, in_tree, None)
        if options is None:
            yield ["add", "PersistentVolumeClaim", name, {}]
        else:
            yield from self.bound(name, options)

    def label_volume(self):
        yield self.patch("PersistentVolume", {"metadata": {"labels": {ZONE: self.pick(*ZONES)}}})

    def migrate(self, name=None):
        options = self.some(0.6, migrated="kubernetes.io/gce-pd")
        yield ["add", "CSINode", name or self.pick(*NODES), options]

    def add_class(self):
        yield ["add", "StorageClass", "local", self.some(0.3, waits=False)]


class Limits(BoundClaims):
    changes = {"set_limit": 2, "attach": 1, "remove": 5, "add_claim": 1, "place_pod": 2}
    changes |= {"require_driver": 1, "install_driver": 0.5}

    def scenery(self):
        yield ["add", "CSIDriver", DRIVER, {"tracks_capacity": False}]
        yield ["add", "StorageClass", "fast", {"provisioner": DRIVER}]
        for name in CLAIMS:
            yield from self.add_claim(name)
        for name in NODES[:2]:
            yield ["add", "CSINode", name, {"limit": self.pick(1, 1, 2)}]
        yield from self.attach()
        yield from self.attach()

    def pod(self):
        return {"volumes": self.random.sample(CLAIMS, self.pick(1, 1, 1, 2))}

    def add_claim(self, name=None):
        name = name or self.pick(*CLAIMS)
        if self.chance(0.3):
            yield ["add", "PersistentVolumeClaim", name, {"storageClassName": "fast"}]
        else:
            yield from self.bound(name, {})

    def set_limit(self):
        driver = {"name": DRIVER, "allocatable": {"count": self.pick(1, 2, 3)}}
        yield self.patch("CSINode", {"spec": {"drivers": [driver]}})

    def require_driver(self):
        yield self.patch("CSIDriver", {"spec": {"preventPodSchedulingIfMissing": self.chance(0.6)}})

    def install_driver(self):
        yield ["add", "CSINode", self.pick(*NODES), {}]

    def attach(self):
        yield ["add", "VolumeAttachment", f"pv-{self.pick(*CLAIMS)}-{self.pick(*NODES[:2])}", {}]

    def remove(self):
        kinds = "PersistentVolume", "PersistentVolumeClaim", "StorageClass", "CSINode"
        yield self.delete("VolumeAttachment", "VolumeAttachment", "PersistentVolume", *kinds)


class Devices(Theme):
    changes = {"add_slice": 2, "add_claim": 2, "change_class": 2, "remove": 2, "label_node": 1}
    changes |= {"give_claim": 3, "waive_claim": 1, "cordon_node": 1}

    def scenery(self):
        yield ["add", "DeviceClass", "gpu", self.some(0.3, model="new")]
        yield from self.add_slice()
        for name in CLAIMS[:2]:
            yield from self.add_claim(name)

    def node(self):
        return super().node() | {"cpu": self.pick(1, 4)}

    def pod(self):
        own = {"template": True}
        return self.some(0.4, cpu=1) | (
            own if self.chance(0.25) else {"claims": [self.pick(*CLAIMS)]}
        )

    def add_slice(self):
        in_zone = {"key": ZONE, "operator": "In", "values": [self.pick(*ZONES)]}
        zonal = {"nodeSelector": {"nodeSelectorTerms": [{"matchExpressions": [in_zone]}]}}
        where = self.pick({"node": "n0"}, {"node": self.pick(*NODES)}, zonal)
        options = where | self.some(0.4, gpus=2, model="new")
        yield ["add", "ResourceSlice", self.pick("s0", "s1"), options]

    def add_claim(self, name=None):
        options = self.some(0.3, count=self.pick(2, "All"))
        yield ["add", "ResourceClaim", name or self.pick(*CLAIMS), options]

    def change_class(self):
        selectors = [{"cel": {"expression": of_model(self.pick("old", "new"))}}]
        change = self.patch("DeviceClass", {"spec": {"selectors": selectors}})
        yield self.pick(change, ["add", "DeviceClass", "gpu", {}])

    def give_claim(self):
        key = self._templated_pod()
        name = f"{key.rpartition('/')[2]}-own"
        steps = [["give", key, "ResourceClaim", name], self._naming(key, name)]
        yield from self.random.sample(steps, self.pick(1, 2, 2, 2))

    def waive_claim(self):
        yield self._naming(self._templated_pod(), None)

    def _naming(self, key, name):
        statuses = [{"name": "own", "resourceClaimName": name}]
        return ["patch", "Pod", key, {"status": {"resourceClaimStatuses": statuses}}]

    def remove(self):
        yield self.delete("ResourceSlice", "ResourceClaim", "ResourceClaim", "DeviceClass")

    def _templated_pod(self):
        return self.one("Pod", lambda pod: any(c.name == "own" for c in pod.spec.resource_claims))


class SharedDevices(Devices):
    """Taints, shared capacity and counters."""

    changes = {"add_slice": 2, "add_claim": 2, "remove": 2, "add_rule": 1, "lift_rule": 3}
    releases = RELEASES[RELEASES.index("1.34") :]

    def scenery(self):
        yield ["add", "DeviceClass", "gpu", {}]
        yield from self.add_slice()
        for name in CLAIMS:
            yield from self.add_claim(name)
        if self.chance(0.4):
            yield from self.add_rule()

    def pod(self):
        return {"claims": [self.pick(*CLAIMS)]}

    def add_slice(self):
        where = self.pick({"node": "n0"}, {"node": self.pick(*NODES)}, {"allNodes": True})
        layout = {"layout": self.pick("whole", "shared", "partitions")}
        options = where | layout | self.some(0.3, tainted=True)
        yield ["add", "ResourceSlice", self.pick("s0", "s1"), options]

    def add_claim(self, name=None):
        options = self.some(0.7, memory="1") | self.some(0.2, tolerant=True)
        yield ["add", "ResourceClaim", name or self.pick(*CLAIMS), options]

    def add_rule(self):
        yield ["add", "DeviceTaintRule", "rule", self.some(0.5, pool=self.pick("s0", "s1"))]

    def lift_rule(self):
        narrowed = self.patch("DeviceTaintRule", {"spec": {"deviceSelector": {"pool": "s1"}}})
        yield self.pick(narrowed, self.delete("DeviceTaintRule"))


class ExtendedResources(Devices):
    """Served by a device plugin on some nodes, and by one of two classes on the others."""

    changes = {"add_slice": 2, "add_class": 2, "remove": 3, "offer": 2}
    releases = RELEASES[RELEASES.index("1.36") :]

    def scenery(self):
        yield from super().scenery()
        yield from self.add_class()

    def node(self):
        return super().node() | self.some(0.3, resources={GPUS: 1})

    def pod(self):
        return {"gpus": self.pick(1, 1, 2)} | self.some(0.2, claims=[self.pick(*CLAIMS[:2])])

    def add_class(self):
        options = self.some(0.9, serves=True) | self.some(0.4, model="new")
        yield ["add", "DeviceClass", self.pick("gpu", "other"), options]

    def offer(self):
        yield self.patch("Node", {"status": {"allocatable": {GPUS: self.pick("0", "2")}}})


class Mixed(Preemption, Barriers, Affinity, Spread):
    """Several plugins at once, so that the one in a pod's way keeps changing."""

    changes = Preemption.changes | Barriers.changes | Affinity.changes | Spread.changes

    def node(self):
        return Room.node(self) | Spread.node(self)

    def pod(self):
        first, second = self.random.sample([Barriers, Affinity, Spread, Room], 2)
        return {"cpu": 1} | first.pod(self) | second.pod(self)


THEMES = [
    *(Room, Barriers, Preemption, Affinity, Spread, DefaultSpread),
    *(Disks, Binding, Zones, Limits, Devices, SharedDevices, ExtendedResources, Mixed),
]
