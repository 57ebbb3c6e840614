"""Manifests as plain dicts, for tests of loading and of the controllers."""

import json

from kubesched.manifests import load
from kubesched.manifests.kinds import known_classes

HOSTNAME = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"


def manifest(kind, name, *, meta=(), **fields):
    api_version = known_classes()[kind].KIND.api_version
    return {
        "apiVersion": api_version,
        "kind": kind,
        "metadata": {"name": name, **dict(meta)},
        **fields,
    }


def node(name, *, cpu=4, labels=(), **spec):
    return manifest(
        "Node",
        name,
        meta={"labels": {HOSTNAME: name, **dict(labels)}},
        spec=spec,
        status={"capacity": {"cpu": cpu, "memory": "16Gi", "pods": 110}},
    )


def pod_spec(*, cpu=None, image="app:1", resources=None, **spec):
    resources = resources or ({"requests": {"cpu": cpu}} if cpu else {})
    return {"containers": [{"name": "app", "image": image, "resources": resources}], **spec}


def pod(name, *, meta=(), **spec):
    return manifest("Pod", name, meta=meta, spec=pod_spec(**spec))


def workload(kind, name, template=None, **spec):
    labels = {"app": name}
    spec["template"] = {"metadata": {"labels": labels}, "spec": template or pod_spec()}
    if kind not in ("Job", "ReplicationController"):
        spec["selector"] = {"matchLabels": labels}
    return manifest(kind, name, spec=spec)


def one_per_node(app):
    term = {"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"app": app}}}
    return {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


def dumped(raw):
    return raw | {"metadata": raw["metadata"] | {"resourceVersion": "1"}}


def load_objects(folder, *objects, **options):
    path = folder / "input.json"
    path.write_text(json.dumps(objects))
    return load([path], **options)


def of_kind(objects, kind):
    return {obj.name: obj for obj in objects if obj.KIND.name == kind}
