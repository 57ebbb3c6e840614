"""Devices, classes and claims as plain objects, for the simulator and the real API server."""

DRIVER = "gpu.example.com"
API = "resource.k8s.io/v1"
GPU = f'device.attributes["{DRIVER}"]'


def device(name, memory="16Gi", **attributes):
    """An attribute that is a dict is taken as it is, such as {"version": "1.2.3"}."""
    kinds = {bool: "bool", int: "int", str: "string"}
    typed = {
        key: value if isinstance(value, dict) else {kinds[type(value)]: value}
        for key, value in attributes.items()
    }
    return {"name": name, "attributes": typed, "capacity": {"memory": {"value": memory}}}


def gpus(count, **attributes):
    return [device(f"gpu-{index}", index=index, **attributes) for index in range(count)]


def resource_slice(node, devices, *, name=None, pool=None, generation=1, slices=1, **spec):
    """With no node, give `allNodes` or `nodeSelector`."""
    pool = {"name": pool or node, "generation": generation, "resourceSliceCount": slices}
    where = {"nodeName": node} if node else {}
    return {
        "apiVersion": API,
        "kind": "ResourceSlice",
        "metadata": {"name": name or pool["name"]},
        "spec": {"driver": DRIVER, "pool": pool, "devices": devices, **where, **spec},
    }


def device_class(name="gpu", *expressions, **spec):
    spec["selectors"] = _selectors(expressions or [f'device.driver == "{DRIVER}"'])
    return {"apiVersion": API, "kind": "DeviceClass", "metadata": {"name": name}, "spec": spec}


def wanted(count=1, *expressions, of="gpu", **fields):
    """`count` is a number or "All"."""
    amount = {"allocationMode": "All"} if count == "All" else {"count": count}
    return {"deviceClassName": of, "selectors": _selectors(expressions), **amount, **fields}


def claim(name, *requests, status=None, **devices):
    """Requests are named r0, r1, ... A list is a prioritized one, with entries a0, a1, ..."""
    devices["requests"] = [
        {"name": f"r{index}"} | _request(each) for index, each in enumerate(requests or [wanted()])
    ]
    return {
        "apiVersion": API,
        "kind": "ResourceClaim",
        "metadata": {"name": name, "namespace": "default"},
        "spec": {"devices": devices},
        "status": status or {},
    }


def allocation_on(node, *names, users=()):
    """The status of a claim that has these devices of a node."""
    results = [{"request": "r0", "driver": DRIVER, "pool": node, "device": each} for each in names]
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    return {
        "allocation": {
            "devices": {"results": results},
            "nodeSelector": {"nodeSelectorTerms": [term]},
        },
        "reservedFor": [{"resource": "pods", "name": each, "uid": each} for each in users],
    }


def using(*claims):
    """The part of a pod's spec that names its claims."""
    return {"resourceClaims": [{"name": each, "resourceClaimName": each} for each in claims]}


def devices_in(raw_claim):
    allocation = raw_claim.get("status", {}).get("allocation") or {}
    results = allocation.get("devices", {}).get("results", ())
    return ["{request} {pool}/{device}".format(**each) for each in results]


def _request(asked):
    if isinstance(asked, dict):
        return {"exactly": asked}
    return {"firstAvailable": [{"name": f"a{index}"} | each for index, each in enumerate(asked)]}


def _selectors(expressions):
    return [{"cel": {"expression": each}} for each in expressions]
