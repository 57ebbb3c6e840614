"""Device classes, slices, and claims that are pending, allocated or made from a template."""

from itertools import count

from tests.differential.generator.draft import ZONE, ZONES, mark_deleted, node_selector, reference

_API = "resource.k8s.io/v1"
_GPU, _NIC = "gpu.example.com", "nic.example.com"
_NUMA = "topology.example.com/numa"
_ATTRIBUTES = f'device.attributes["{_GPU}"]'
_GPU_SELECTORS = [
    f'{_ATTRIBUTES}.model == "a100"',
    f'{_ATTRIBUTES}.model in ["t4", "h100"]',
    f'{_ATTRIBUTES}.model.startsWith("h") || {_ATTRIBUTES}.index < 2',
    f"has({_ATTRIBUTES}.healthy) && {_ATTRIBUTES}.healthy",
    f"{_ATTRIBUTES}.?healthy.orValue(true)",
    f'cel.bind(gpu, {_ATTRIBUTES}, gpu.index % 2 == 0 && gpu.model != "t4")',
    f'{_ATTRIBUTES}.driverVersion.isGreaterThan(semver("1.9.0"))',
    f"{_ATTRIBUTES}.driverVersion.major() == 1",
    f'device.capacity["{_GPU}"].memory.compareTo(quantity("40Gi")) >= 0',
    f'device.capacity["{_GPU}"].memory.isLessThan(quantity("80G"))',
    'device.attributes["topology.example.com"].?numa.orValue(0) == 1',
]
_FAILING_SELECTOR = f"{_ATTRIBUTES}.absent == 1"


def add(draft):
    for name, driver in (("gpu", _GPU), ("nic", _NIC)):
        draft.add(
            _API, "DeviceClass", name, spec={"selectors": _cel(f'device.driver == "{driver}"')}
        )
    for obj in draft.objects:
        if obj["kind"] == "Namespace":
            obj["metadata"]["labels"]["resource.kubernetes.io/admin-access"] = "true"
    devices = _Devices(draft)
    for pod in draft.bound:
        if draft.chance(0.3):
            devices.hold(pod)
    for pod in draft.pods(probes=0.95, others=0):
        for index in range(draft.one(1, 1, 1, 2)):
            devices.ask(pod, f"claim-{index}")


class _Devices:
    def __init__(self, draft):
        self.draft = draft
        self.serial = count()
        self.free = []
        self.held = []
        for node in draft.nodes:
            if draft.chance(0.85):
                self._publish_gpus(node["metadata"]["name"])
        reach = draft.one(
            {"allNodes": True}, {"nodeSelector": node_selector(ZONE, *draft.some(ZONES))}
        )
        pool = {"name": "fabric", "generation": 1, "resourceSliceCount": 1}
        nics = [
            {"name": f"nic-{i}", "attributes": {_NUMA: {"int": i % 2}}}
            for i in range(draft.randint(1, 4))
        ]
        draft.add(
            _API,
            "ResourceSlice",
            "fabric",
            spec={"driver": _NIC, "pool": pool, "devices": nics, **reach},
        )

    def hold(self, pod):
        if claim := self._allocated(pod["metadata"]["namespace"], pod["spec"]["nodeName"]):
            claim["status"]["reservedFor"] = [_consumer(pod)]
            pod["spec"]["resourceClaims"] = [
                {"name": "held", "resourceClaimName": claim["metadata"]["name"]}
            ]
            self.held.append(claim)

    def ask(self, pod, name):
        draft, namespace = self.draft, pod["metadata"]["namespace"]
        entries = pod["spec"].setdefault("resourceClaims", [])
        shared = [claim for claim in self.held if claim["metadata"]["namespace"] == namespace]
        if draft.chance(0.02):
            entries.append({"name": name, "resourceClaimName": "missing"})
        elif shared and not entries and draft.chance(0.1):
            entries.append(
                {"name": name, "resourceClaimName": draft.choice(shared)["metadata"]["name"]}
            )
        elif draft.chance(0.3):
            entries.append({"name": name, "resourceClaimTemplateName": "template"})
            self._generate(pod, name)
        else:
            entries.append({"name": name, "resourceClaimName": self._own(pod)["metadata"]["name"]})

    def _generate(self, pod, name):
        """Plays the controller that makes claims from templates, which may not have run yet."""
        if self.draft.chance(0.07):
            return
        status = {"name": name}
        pod["status"].setdefault("resourceClaimStatuses", []).append(status)
        if self.draft.chance(0.93):
            metadata = self._own(pod)["metadata"]
            metadata |= self.draft.maybe(0.93, ownerReferences=[reference(pod)])
            status["resourceClaimName"] = metadata["name"]

    def _own(self, pod):
        draft, namespace = self.draft, pod["metadata"]["namespace"]
        if draft.chance(0.15) and (claim := self._allocated(namespace, draft.node_name())):
            # Where the pod cannot follow its claim, PostFilter deallocates the claim.
            claim["status"] |= draft.maybe(0.4, reservedFor=[_consumer(pod)])
            pod["spec"] |= draft.maybe(0.5, nodeSelector={ZONE: draft.choice(ZONES)})
            return claim
        requests = [self._request(f"request-{i}", namespace) for i in range(draft.one(1, 1, 2))]
        constraint = {"matchAttribute": draft.one(_NUMA, f"{_GPU}/model")}
        constraint |= draft.maybe(0.4, requests=["request-0"])
        claim = self._claim(
            namespace, {"requests": requests, **draft.maybe(0.25, constraints=[constraint])}
        )
        if draft.chance(0.02):
            claim["metadata"]["finalizers"] = ["example.com/hold"]
            mark_deleted(claim)
        return claim

    def _request(self, name, namespace):
        if self.draft.chance(0.25):
            choices = [
                {"name": f"choice-{i}", **self._wish()} for i in range(self.draft.randint(1, 3))
            ]
            return {"name": name, "firstAvailable": choices}
        admin = self.draft.maybe(0.25, adminAccess=True) if namespace != "default" else {}
        return {"name": name, "exactly": self._wish() | admin}

    def _wish(self):
        draft = self.draft
        wish = {
            "deviceClassName": "missing"
            if draft.chance(0.02)
            else draft.one("gpu", "gpu", "gpu", "nic")
        }
        wish |= (
            {"allocationMode": "All"} if draft.chance(0.12) else {"count": draft.one(1, 1, 1, 2, 3)}
        )
        if wish["deviceClassName"] == "gpu" and draft.chance(0.5):
            failing = draft.chance(0.04)
            wish["selectors"] = _cel(_FAILING_SELECTOR if failing else draft.choice(_GPU_SELECTORS))
        return wish

    def _allocated(self, namespace, node):
        spot = next((spot for spot in self.free if spot[0] == node), None)
        if spot is None:
            return None
        self.free.remove(spot)
        claim = self._claim(
            namespace, {"requests": [{"name": "gpu", "exactly": {"deviceClassName": "gpu"}}]}
        )
        claim["metadata"]["finalizers"] = ["resource.kubernetes.io/delete-protection"]
        result = {"request": "gpu", "driver": _GPU, "pool": node, "device": spot[1]}
        allocation = {
            "devices": {"results": [result]},
            "nodeSelector": node_selector("metadata.name", node),
        }
        claim["status"] = {"allocation": allocation}
        return claim

    def _claim(self, namespace, devices):
        name = f"devices-{next(self.serial)}"
        return self.draft.add(_API, "ResourceClaim", name, namespace, spec={"devices": devices})

    def _publish_gpus(self, node):
        draft = self.draft
        parts = draft.one(1, 1, 1, 2)
        promised = parts + draft.chance(0.03)
        generations = [2] * parts + [1] * draft.chance(0.1)
        for part, generation in enumerate(generations):
            gpus = [self._gpu(4 * part + index) for index in range(draft.randint(1, 4))]
            pool = {"name": node, "generation": generation, "resourceSliceCount": promised}
            spec = {"driver": _GPU, "pool": pool, "nodeName": node, "devices": gpus}
            draft.add(_API, "ResourceSlice", f"{node}-gpus-{part}", spec=spec)
            self.free += [(node, gpu["name"]) for gpu in gpus]

    def _gpu(self, index):
        draft = self.draft
        attributes = {
            "model": {"string": draft.one("a100", "a100", "h100", "t4")},
            "index": {"int": index},
            "driverVersion": {"version": draft.one("1.9.0", "1.10.0", "2.0.0-rc.1")},
        } | draft.labels(
            {"healthy": [{"bool": True}, {"bool": False}], _NUMA: [{"int": 0}, {"int": 1}]}, 0.85
        )
        capacity = {"memory": {"value": draft.one("16Gi", "40Gi", "80Gi")}}
        return {"name": f"gpu-{index}", "attributes": attributes, "capacity": capacity}


def _cel(expression):
    return [{"cel": {"expression": expression}}]


def _consumer(pod):
    return {"resource": "pods", "name": pod["metadata"]["name"], "uid": pod["metadata"]["uid"]}
