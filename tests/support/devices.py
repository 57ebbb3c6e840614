"""Devices, classes and claims as plain objects, for the simulator and the real API server."""

DRIVER = "gpu.example.com"
API = "resource.k8s.io/v1"
GPU = f'device.attributes["{DRIVER}"]'
# All are true. They go to the real kube-scheduler too.
LIBRARY_EXPRESSIONS = [
    "url('https://u:p@Example.com:80/a').getHost() == 'Example.com:80'",
    "url('https://Example.com:80').getHostname() == 'Example.com' && url('/a').getHost() == ''",
    "url('https://[::1]:80/').getHostname() == '::1' && url('https://[::1]/').getPort() == ''",
    "url('HTTPS://a:8/').getScheme() == 'https' && url('https://a:8/').getPort() == '8'",
    "url('https://a/b c/é').getEscapedPath() == '/b%20c/%C3%A9'",
    "url('/a%2fb(c)').getEscapedPath() == '/a%2fb(c)' && url('mailto:x').getEscapedPath() == ''",
    "url('/?k=a&k=b+c&e#f').getQuery() == {'k': ['a', 'b c'], 'e': ['']}",
    "isURL('/a') && isURL('mailto:x') && url('/a') == url('/a') && url('/a') != url('/b')",
    "!['', 'a/b', 'https://a:b/', 'https://a b/', '/%zz', 'http://[::1'].exists(u, isURL(u))",
    "!format.dns1123Label().validate('1-a').hasValue()",
    "format.dns1035Label().validate('1-a').value().size() > 0",
    "format.dns1123Label().validate('a-').hasValue()",
    "!format.dns1123LabelPrefix().validate('a-').hasValue()",
    "!format.dns1123SubdomainPrefix().validate('a.b-').hasValue()",
    "format.dns1123Subdomain().validate(('a.' + ').b')).hasValue()",
    "!format.qualifiedName().validate('a.io/B').hasValue()",
    "['', 'a', 'a/b'].filter(v, format.labelValue().validate(v).hasValue()) == ['a/b']",
    "!format.uri().validate('https://a').hasValue() && format.uri().validate('a').hasValue()",
    "!format.uuid().validate('123e4567-e89b-12d3-a456-426614174000').hasValue()",
    "!format.byte().validate('aGk=').hasValue() && format.byte().validate('aGk').hasValue()",
    "format.date().validate('2021-02-30').hasValue()",
    "!format.datetime().validate('2021-02-03T04:05:06.7+01:00').hasValue()",
    "format.named('uuid').value().validate('x').hasValue() && !format.named('x').hasValue()",
    "optional.unwrap([optional.of(1), optional.none()]) == [1]",
    "[optional.of(1), optional.of(2)].unwrapOpt() == [1, 2]",
    "{'a': 1, 'b': 2}.transformMapEntry(k, v, v > 1, {v: k}) == {2: 'b'}",
    "{'a': 1}.transformMap(k, v, v + 1) == {'a': 2}",
    "{'a': 1, 'b': 2}.transformMap(k, v, v > 1, [v, size(',)')]) == {'b': [2, 2]}",
]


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


def shared(name, memory, policy=None, **attributes):
    whole = device(name, memory, **attributes)
    whole["capacity"]["memory"] |= {"requestPolicy": policy} if policy else {}
    return whole | {"allowMultipleAllocations": True}


def asking(memory):
    """A request's `capacity`."""
    return {"requests": {"memory": memory}}


def counter_set(cores, name="card"):
    """A slice's `sharedCounters`."""
    return [{"name": name, "counters": {"cores": {"value": str(cores)}}}]


def partition(name, cores, of="card", **attributes):
    consumes = [{"counterSet": of, "counters": {"cores": {"value": str(cores)}}}]
    return device(name, **attributes) | {"consumesCounters": consumes}


def taint_rule(name, selector, effect="NoSchedule", api=API):
    spec = {"taint": {"key": "example.com/broken", "effect": effect}}
    spec |= {} if selector is None else {"deviceSelector": selector}
    return {"apiVersion": api, "kind": "DeviceTaintRule", "metadata": {"name": name}, "spec": spec}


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
