"""Custom resources as plain dicts, and what a simulation makes of them."""

import kubesched
from tests.support.manifests import HOSTNAME, manifest, pod_spec

MI = 2**20


def resource(api_version, kind, name="x", *, meta=(), status=None, **spec):
    raw = {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, **dict(meta)}}
    return raw | {"spec": spec} | ({"status": status} if status else {})


def template(cpu=1, labels=(), **spec):
    return {"metadata": {"labels": dict(labels)}, "spec": pod_spec(cpu=cpu, **spec)}


def machine(name="n1", cpu=1000, labels=(), **more):
    capacity = {"cpu": cpu, "memory": "4Ti", "pods": 500, "ephemeral-storage": "1Ti", **more}
    capacity |= {f"devices.kubevirt.io/{each}": "1k" for each in ("kvm", "tun", "vhost-net")}
    of_kubevirt = {"kubevirt.io/schedulable": "true", "cpumanager": "true"}
    meta = {"labels": {HOSTNAME: name, **of_kubevirt, **dict(labels)}}
    return manifest("Node", name, meta=meta, status={"capacity": capacity})


def storage():
    meta = {"annotations": {"storageclass.kubernetes.io/is-default-class": "true"}}
    mode = "WaitForFirstConsumer"
    return manifest("StorageClass", "disk", meta=meta, provisioner="csi", volumeBindingMode=mode)


def ray_cluster(workers=2, cpu=2, **group):
    group = {"groupName": "cpu", "replicas": workers, "template": template(cpu), **group}
    head = {"template": template(1)}
    return resource(
        "ray.io/v1", "RayCluster", "train", headGroupSpec=head, workerGroupSpecs=[group]
    )


def simulate(*objects, workload_rules=(), **options):
    return kubesched.load(list(objects), workload_rules=workload_rules).simulate(**options)


def final_pods(result):
    """Those that exist at the end, with a node or not."""
    objects = result.cluster._source.manifests(()).objects
    return [obj for obj in objects if isinstance(obj, kubesched.Pod) and not obj.terminating]


def stem(pod):
    """The name of its workload."""
    if pod.controller.kind == "ReplicaSet":
        return pod.controller.name.rpartition("-")[0]
    return pod.controller.name


def requests(pod):
    """Millicores and MiB."""
    return pod.requests.get("cpu", 0), pod.requests.get("memory", 0) / MI
