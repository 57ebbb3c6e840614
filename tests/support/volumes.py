"""Storage objects in one line, as the API server would store them."""

from kubesched.objects.node import HOSTNAME_LABEL
from kubesched.objects.storage import (
    BIND_COMPLETED_ANNOTATION,
    MIGRATED_PLUGINS_ANNOTATION,
    NO_PROVISIONER,
)
from kubesched.testing import pod

DRIVER = "csi.example.com"


def _storage(kind, name, metadata=None, **fields):
    head = {"apiVersion": "storage.k8s.io/v1", "kind": kind}
    return head | {"metadata": {"name": name, **(metadata or {})}, **fields}


def storage_class(name="local", provisioner=NO_PROVISIONER, *, waits=True, allowed=None):
    """`allowed` maps a node label to its values."""
    mode = "WaitForFirstConsumer" if waits else "Immediate"
    terms = [
        {"matchLabelExpressions": [{"key": key, "values": values}]}
        for key, values in (allowed or {}).items()
    ]
    fields = {"provisioner": provisioner, "volumeBindingMode": mode, "allowedTopologies": terms}
    return _storage("StorageClass", name, **fields)


def volume(name, size="10Gi", *, on=None, where=None, labels=None, source=None, **spec):
    """`on` pins it to a node, and `where` maps node labels to their values."""
    where = {HOSTNAME_LABEL: [on]} if on else where
    if where:
        wanted = [{"key": key, "operator": "In", "values": values} for key, values in where.items()]
        spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [{"matchExpressions": wanted}]}}
    return {
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": name, "labels": labels or {}},
        "spec": {
            "capacity": {"storage": size},
            "accessModes": ["ReadWriteOnce"],
            "storageClassName": "local",
            **(source or {"csi": {"driver": DRIVER, "volumeHandle": name}}),
            **spec,
        },
        "status": {"phase": "Bound" if "claimRef" in spec else "Available"},
    }


def claim(name, size="5Gi", *, bound_to=None, metadata=None, **spec):
    metadata = {"name": name, "namespace": "default", **(metadata or {})}
    if bound_to:
        spec["volumeName"] = bound_to
        metadata["annotations"] = {BIND_COMPLETED_ANNOTATION: "yes"}
    return {
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": metadata,
        "spec": {
            "accessModes": ["ReadWriteOnce"],
            "storageClassName": "local",
            "resources": {"requests": {"storage": size}},
            **spec,
        },
        "status": {"phase": "Bound" if bound_to else "Pending"},
    }


def reference(name):
    return {"namespace": "default", "name": name}


def bound(name, **options):
    """A claim, and its volume "pv-<name>"."""
    modes = options.get("accessModes", ["ReadWriteOnce"])
    return [
        claim(name, bound_to=f"pv-{name}", accessModes=modes),
        volume(f"pv-{name}", claimRef=reference(name), **options),
    ]


def csi_node(name, limit=None, *, driver=DRIVER, migrated=None):
    entry = {"name": driver, "nodeID": name}
    if limit is not None:
        entry["allocatable"] = {"count": limit}
    annotations = {MIGRATED_PLUGINS_ANNOTATION: migrated} if migrated else {}
    return _storage("CSINode", name, {"annotations": annotations}, spec={"drivers": [entry]})


def csi_driver(*, tracks_capacity=True):
    return _storage("CSIDriver", DRIVER, spec={"storageCapacity": tracks_capacity})


def capacity(name, size, labels, class_name="fast", **fields):
    fields |= {"storageClassName": class_name, "capacity": size}
    if labels is not None:
        fields["nodeTopology"] = {"matchLabels": labels}
    return _storage("CSIStorageCapacity", name, {"namespace": "default"}, **fields)


def attachment(volume_name, node_name):
    source = {"persistentVolumeName": volume_name}
    spec = {"attacher": DRIVER, "nodeName": node_name, "source": source}
    return _storage("VolumeAttachment", f"{volume_name}-{node_name}", spec=spec)


def volumes(*sources):
    """A pod's `spec.volumes`. A source is the name of a claim, or as in YAML."""
    return [
        {"name": f"v{index}"}
        | ({"persistentVolumeClaim": {"claimName": each}} if isinstance(each, str) else each)
        for index, each in enumerate(sources)
    ]


def user(name, *sources, **options):
    """A pod with these volumes."""
    return pod(name, spec={"volumes": volumes(*sources)}, **options)


def feasible(cluster, probe):
    return sorted(
        name for name, each in cluster.explain(probe)["nodes"].items() if not each["rejections"]
    )
