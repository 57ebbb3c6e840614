"""Device features that 1.34 has behind feature gates: one of them in each case.

It stays clear of the faults that 1.34.3 has with those gates on, which later releases fixed or
kubesched does not copy:

- Capacity is checked on the slice's n-th device for a request's n-th pick, and upstream panics
  if there is none. So a shared device has a slice of its own, and where a node has several slices
  each request counts one.
- Counters leak when a taint or a constraint refuses a partition, so partitions meet neither.
- An init container gets devices of its own, and a device plugin's resource is allocated too if
  the pod has other claims.
"""

import uuid
from itertools import count

from tests.differential.generator.draft import ZONE, ZONES, node_selector
from tests.support.devices import API, DRIVER, GPU

GATES = dict.fromkeys(
    (
        "DRAConsumableCapacity",
        "DRADeviceBindingConditions",
        "DRADeviceTaints",
        "DRAExtendedResource",
        "DRAPartitionableDevices",
    ),
    True,
)
RULES_API = "resource.k8s.io/v1alpha3"
_RESOURCE = "example.com/gpu"
_KEYS, _EFFECTS = ["example.com/broken", "example.com/hot"], ["NoSchedule", "NoExecute"]


def add(draft):
    kinds = [_Taints, _Partitions, _Capacity, _BindingConditions, _ExtendedResources]
    feature = kinds[int(draft.name.rpartition("-")[2]) % len(kinds)](draft)
    for node in draft.nodes[:12]:
        if draft.chance(0.85):
            feature.publish(node)
    for pod in draft.pods(probes=0.95, others=0):
        feature.ask(pod)


class _Feature:
    def __init__(self, draft):
        self.draft, self.serial = draft, count()
        self.device_class = draft.add(API, "DeviceClass", "gpu", spec={})

    def ask(self, pod):
        draft = self.draft
        for index in range(draft.one(1, 1, 2)):
            requests = [self.request(f"request-{i}") for i in range(draft.one(1, 1, 2))]
            self.use(pod, f"claim-{index}", self.claim(pod["metadata"]["namespace"], requests))

    def use(self, pod, name, claim):
        entry = {"name": name, "resourceClaimName": claim["metadata"]["name"]}
        pod["spec"].setdefault("resourceClaims", []).append(entry)

    def request(self, name):
        if self.draft.chance(0.25):
            choices = [{"name": f"choice-{i}", **self.wish()} for i in range(2)]
            return {"name": name, "firstAvailable": choices}
        return {"name": name, "exactly": self.wish()}

    def wish(self):
        return {"deviceClassName": "gpu", "count": self.draft.one(1, 1, 1, 2, 3)}

    def claim(self, namespace, requests):
        name, spec = f"devices-{next(self.serial)}", {"devices": {"requests": requests}}
        return self.draft.add(API, "ResourceClaim", name, namespace, spec=spec)

    def allocated(self, pool, device, namespace="default", **result):
        claim = self.claim(namespace, [{"name": "gpu", "exactly": {"deviceClassName": "gpu"}}])
        claim["metadata"]["finalizers"] = ["resource.kubernetes.io/delete-protection"]
        result |= {"request": "gpu", "driver": DRIVER, "pool": pool, "device": device["name"]}
        claim["status"] = {"allocation": {"devices": {"results": [result]}}}
        return claim

    def slice(self, pool, devices, **spec):
        spec["pool"] = {"name": pool, "generation": 1, "resourceSliceCount": 1}
        self.draft.add(
            API, "ResourceSlice", pool, spec={"driver": DRIVER, "devices": devices, **spec}
        )

    def gpus(self, name, **fields):
        """Some are taken. A field is a function that makes its value."""
        devices = [
            {"name": f"gpu-{i}"} | {key: make() for key, make in fields.items()}
            for i in range(self.draft.randint(1, 5))
        ]
        self.slice(name, devices, nodeName=name)
        for device in devices:
            if self.draft.chance(0.2):
                self.allocated(name, device)


class _Taints(_Feature):
    def publish(self, node):
        draft, name = self.draft, node["metadata"]["name"]
        self.gpus(name, taints=lambda: draft.repeat(self.taint, 0, draft.one(0, 1, 2)))
        if draft.chance(0.3):
            selector = draft.maybe(
                0.5, device="gpu-0", driver=draft.one(DRIVER, DRIVER, "other.io")
            )
            spec = {"deviceSelector": selector | draft.maybe(0.8, pool=name), "taint": self.taint()}
            draft.add(RULES_API, "DeviceTaintRule", name, spec=spec)

    def taint(self):
        value = self.draft.maybe(0.5, value=self.draft.one("a", "b"))
        return {"key": self.draft.choice(_KEYS), "effect": self.draft.choice(_EFFECTS), **value}

    def toleration(self):
        draft = self.draft
        match = {"operator": "Exists"} | draft.maybe(0.7, key=draft.choice(_KEYS))
        if draft.chance(0.4):
            match = {"key": draft.choice(_KEYS)} | draft.maybe(0.6, value=draft.one("a", "b"))
        return match | draft.maybe(0.4, effect=draft.choice(_EFFECTS))

    def wish(self):
        wish = super().wish()
        if self.draft.chance(0.15):
            wish = {"deviceClassName": "gpu", "allocationMode": "All"}
        return wish | {"tolerations": self.draft.repeat(self.toleration, 0, 2)}


class _Partitions(_Feature):
    def __init__(self, draft):
        super().__init__(draft)
        # One pool whose partitions are on different nodes, or none.
        self.mesh = draft.chance(0.4)
        if self.mesh:
            self.partition("mesh", self.reach, perDeviceNodeSelection=True)

    def reach(self):
        draft = self.draft
        by_zone = {"nodeSelector": node_selector(ZONE, draft.choice(ZONES))}
        return draft.one({"nodeName": draft.node_name()}, by_zone, by_zone, {"allNodes": True})

    def publish(self, node):
        if not self.mesh:
            self.partition(node["metadata"]["name"], dict, nodeName=node["metadata"]["name"])

    def partition(self, pool, reach, **spec):
        draft, devices = self.draft, []
        left = {f"card-{i}": {"cores": 7, "memory": 8} for i in range(draft.randint(1, 2))}
        sets = [{"name": name, "counters": _counters(limits)} for name, limits in left.items()]
        for index in range(draft.randint(4, 10)):
            size = draft.one(1, 1, 2, 3, 4, 7)
            amounts = {"cores": size} | draft.maybe(0.7, memory=draft.one(1, 2, 4))
            card = draft.choice(list(left))
            consumes = [{"counterSet": card, "counters": _counters(amounts)}]
            device = {"name": f"part-{index}", "attributes": {"size": {"int": size}}}
            devices.append(device | reach() | draft.maybe(0.95, consumesCounters=consumes))
            if draft.chance(0.15) and all(left[card][key] >= amounts[key] for key in amounts):
                left[card] = {key: had - amounts.get(key, 0) for key, had in left[card].items()}
                self.allocated(pool, device)
        self.slice(pool, devices, sharedCounters=sets, **spec)

    def wish(self):
        size = f"{GPU}.size {self.draft.one('<=', '>=')} {self.draft.randint(1, 4)}"
        return super().wish() | self.draft.maybe(0.6, selectors=[{"cel": {"expression": size}}])


class _Capacity(_Feature):
    def publish(self, node):
        draft, name = self.draft, node["metadata"]["name"]
        for pool in (f"{name}-{i}" for i in range(draft.one(1, 1, 1, 2))):
            capacity = {"memory": {"value": draft.one("16Gi", "40Gi")}}
            capacity |= draft.maybe(0.3, lanes={"value": "4"})
            device = {"name": "gpu-0", "capacity": capacity}
            if draft.chance(0.85):
                device["allowMultipleAllocations"] = True
                capacity["memory"] |= draft.maybe(0.7, requestPolicy=self.policy())
                for _ in range(draft.randint(0, 2)):
                    share = str(uuid.UUID(int=draft.getrandbits(128)))
                    consumed = {"memory": draft.one("2Gi", "6Gi")}
                    self.allocated(pool, device, shareID=share, consumedCapacity=consumed)
            self.slice(pool, [device], nodeName=name)

    def policy(self):
        bounds = {"min": "2Gi"} | self.draft.maybe(0.6, step="2Gi", max="12Gi")
        valid = self.draft.one({"validValues": ["1Gi", "4Gi", "10Gi"]}, {"validRange": bounds}, {})
        return {"default": "4Gi"} | valid

    def wish(self):
        draft = self.draft
        memory = draft.one("500Mi", "1Gi", "3Gi", "4Gi", "5G", "10Gi", "11Gi", "13Gi", "20Gi")
        requests = draft.maybe(0.85, memory=memory) | draft.maybe(0.15, lanes=draft.one("1", "3"))
        shared = [{"cel": {"expression": "device.allowMultipleAllocations"}}]
        wish = {"deviceClassName": "gpu"} | draft.maybe(0.2, selectors=shared)
        return wish | ({"capacity": {"requests": requests}} if requests else {})


class _BindingConditions(_Feature):
    conditions = {"bindingConditions": ["Attached"], "bindingFailureConditions": ["Broken"]}

    def __init__(self, draft):
        super().__init__(draft)
        # Its name comes first, but it is tried last.
        self.fabric = [{"name": f"far-{i}", **self.conditions} for i in range(30)]
        reach = {"nodeSelector": node_selector(ZONE, *draft.some(ZONES))}
        self.slice("fabric", self.fabric[: draft.randint(1, 3)], **reach)

    def publish(self, node):
        self.gpus(node["metadata"]["name"])

    def wish(self):
        return {"deviceClassName": "gpu"}

    def ask(self, pod):
        draft = self.draft
        if draft.chance(0.6):
            return super().ask(pod)
        device = self.fabric.pop()
        claim = self.allocated("fabric", device, pod["metadata"]["namespace"], **self.conditions)
        claim["status"]["allocation"]["allocationTimestamp"] = "2020-01-01T00:00:00Z"
        conditions = [
            {"type": kind, "status": draft.one("True", "True", "False"), "reason": "Test"}
            | {"message": "", "lastTransitionTime": "2020-01-01T00:00:00Z"}
            for kind in draft.one(["Attached"], ["Attached"], ["Attached", "Broken"], [])
        ]
        status = {"driver": DRIVER, "pool": "fabric", "device": device["name"]}
        claim["status"]["devices"] = [status | {"conditions": conditions}]
        return self.use(pod, "ready", claim)


class _ExtendedResources(_Feature):
    def publish(self, node):
        self.device_class["spec"]["extendedResourceName"] = _RESOURCE
        if self.draft.chance(0.7):
            self.gpus(node["metadata"]["name"])
        else:
            node["status"]["allocatable"][_RESOURCE] = self.draft.one("1", "2", "4")

    def ask(self, pod):
        draft, containers = self.draft, pod["spec"]["containers"]
        containers += [{"name": "second", "image": "pause:3"}] * draft.chance(0.4)
        for container in draft.some(containers):
            amount = {_RESOURCE: draft.one("1", "1", "2", "3", "5")}
            resources = container.setdefault("resources", {"requests": {}})
            resources |= {"requests": resources["requests"] | amount, "limits": amount}


def _counters(amounts):
    return {name: {"value": str(amount)} for name, amount in amounts.items()}
