"""Objects from a few short options, so that a sequence is plain data that reads at a glance."""

from kubesched import testing
from kubesched.objects import builtin_classes
from tests.support import devices, topology, volumes

CLASSES = {kind: cls for (_, kind), cls in builtin_classes().items()}
GPUS = "example.com/gpu"
SELECTS_TEAM = {"namespaceSelector": {"matchLabels": {"team": "x"}}}


def pod(name, app="a", **options):
    """`spread`, `near` and `apart` list [app, topology key, further fields]."""
    take = options.pop
    container = {"name": "main", "resources": {"requests": {"cpu": str(take("cpu", 0))}}}
    if gpus := take("gpus", 0):
        container["resources"]["limits"] = {GPUS: str(gpus)}
        container["resources"]["requests"][GPUS] = str(gpus)
    if port := take("port", None):
        container["ports"] = [{"containerPort": port, "hostPort": port}]
    spec = {
        "containers": [container],
        "terminationGracePeriodSeconds": take("grace", 0),
        "preemptionPolicy": take("preempts", None),
        "schedulingGates": [{"name": each} for each in take("gates", ())],
        "volumes": volumes.volumes(*take("volumes", ())),
        "resourceClaims": devices.using(*take("claims", ()))["resourceClaims"],
    }
    if take("template", False):
        spec["resourceClaims"].append({"name": "own", "resourceClaimTemplateName": "absent"})
    owner = take("owner", None)
    made = topology.member(
        name,
        app,
        spreads=[topology.spread(of, key, **more) for of, key, more in take("spread", ())],
        near=[topology.term(of, key, **more) for of, key, more in take("near", ())],
        apart=[topology.term(of, key, **more) for of, key, more in take("apart", ())],
        spec=spec,
        status={"nominatedNodeName": take("nominated", None)},
        **options,
    )
    return made.patched(owned_by(owner, "web")) if owner else made


def owned_by(kind, name, uid=None):
    version = CLASSES[kind].KIND.api_version
    owner = {"apiVersion": version, "kind": kind, "name": name, "controller": True}
    return {"metadata": {"ownerReferences": [owner | {"uid": uid or name}]}}


def selecting(kind, labels):
    """The patch that gives a Service or a controller this selector."""
    plain = kind in ("Service", "ReplicationController")
    return {"spec": {"selector": labels if plain else {"matchLabels": labels}}}


def _selector_maker(kind):
    def make(name, app="a"):
        meta = {"name": name, "namespace": "default"}
        return CLASSES[kind].from_dict({"metadata": meta} | selecting(kind, {"app": app}))

    return make


def _slice(name, node=None, gpus=1, model="old", layout="whole", tainted=False, **spec):
    """A device has the same capacity and counters in each slice that lists it."""
    found = {
        "whole": devices.gpus(gpus, model=model),
        "shared": [devices.shared("shared", "2", model=model)],
        "partitions": [devices.partition(f"part-{n}", n, model=model) for n in (2, 1)],
    }[layout]
    if layout == "partitions":
        spec["sharedCounters"] = devices.counter_set(2)
    if tainted:
        found[0]["taints"] = [{"key": "broken", "effect": "NoSchedule"}]
    return devices.resource_slice(node, found, name=name, pool=name, **spec)


def _device_class(name, model=None, serves=False):
    spec = {"extendedResourceName": GPUS} if serves else {}
    return devices.device_class(name, *([of_model(model)] if model else []), **spec)


def _device_claim(name, count=1, memory=None, tolerant=False):
    fields = {"capacity": devices.asking(memory)} if memory else {}
    fields |= {"tolerations": [{"operator": "Exists"}]} if tolerant else {}
    return devices.claim(name, devices.wanted(count, **fields))


def of_model(model):
    return f'{devices.GPU}.model == "{model}"'


MAKERS = {
    "Node": testing.node,
    "Pod": pod,
    "Namespace": topology.namespace,
    **{
        kind: _selector_maker(kind)
        for kind in ("Service", "ReplicaSet", "StatefulSet", "ReplicationController")
    },
    "StorageClass": volumes.storage_class,
    "PersistentVolume": volumes.volume,
    "PersistentVolumeClaim": volumes.claim,
    "CSINode": volumes.csi_node,
    "CSIDriver": lambda name, **options: volumes.csi_driver(**options),
    "CSIStorageCapacity": lambda name, size="9Gi", where=None: volumes.capacity(
        name, size, where or {}
    ),
    "VolumeAttachment": lambda name: volumes.attachment(*name.rsplit("-", 1)),
    "DeviceClass": _device_class,
    "ResourceSlice": _slice,
    "ResourceClaim": _device_claim,
    "DeviceTaintRule": lambda name, **selector: devices.taint_rule(name, selector),
}


def make(kind, name, options):
    made = MAKERS[kind](name, **options)
    return CLASSES[kind].from_dict(made) if isinstance(made, dict) else made
