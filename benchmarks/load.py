"""How long a large dump takes to load, and how much memory it needs.

    python -m benchmarks.load [--nodes 5000] [--format json yaml] [--runs 3]

Writes a dump as `kubectl get -o json` (or `-o yaml`) does, with 30 pods per node, at a tenth of
the size and at the full size. Each run has a process of its own, and the medians are printed.
"""

import argparse
import resource
import statistics
import tempfile
import time
import uuid
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import msgspec

from kubesched.manifests import load, to_yaml
from kubesched.scheduler.collector import short_pauses

PODS_PER_NODE = 30
REPLICAS = 25
TIME = "2026-01-02T03:04:05Z"


def uid(text):
    return str(uuid.uuid5(uuid.NAMESPACE_DNS, text))


def metadata(name, **fields):
    common = {"creationTimestamp": TIME, "resourceVersion": "123456789", "uid": uid(name)}
    return {"name": name, **common, **fields}


def node(index):
    name = f"node-{index:05}"
    room = {"cpu": "64", "ephemeral-storage": "500Gi", "memory": "256Gi", "pods": "110"}
    labels = {
        "kubernetes.io/arch": "amd64",
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        "node.kubernetes.io/instance-type": "large",
        "topology.kubernetes.io/zone": f"zone-{index % 3}",
    }
    conditions = [
        {"type": kind, "status": str(kind == "Ready"), "lastTransitionTime": TIME}
        for kind in ("MemoryPressure", "DiskPressure", "PIDPressure", "Ready")
    ]
    images = [
        {"names": [f"registry.example/app-{n}@sha256:{n:064x}", image(n)], "sizeBytes": 10**8 + n}
        for n in range(index, index + 30)
    ]
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": metadata(name, labels=labels),
        "spec": {"providerID": f"cloud://{name}"},
        "status": {
            "allocatable": room,
            "capacity": room,
            "conditions": conditions,
            "images": images,
            "nodeInfo": {"kubeletVersion": "v1.34.3"},
        },
    }


def image(app):
    return f"registry.example/app-{app}:1.2.3"


def template(app):
    container = {
        "name": "app",
        "image": image(app),
        "imagePullPolicy": "IfNotPresent",
        "env": [{"name": f"SETTING_{n}", "value": f"value-{app}"} for n in range(3)],
        "ports": [{"containerPort": 8080, "name": "http", "protocol": "TCP"}],
        "resources": {
            "limits": {"memory": "1Gi"},
            "requests": {"cpu": f"{100 + app % 9 * 100}m", "memory": "512Mi"},
        },
        "terminationMessagePath": "/dev/termination-log",
        "terminationMessagePolicy": "File",
    }
    spec = {
        "containers": [container],
        "dnsPolicy": "ClusterFirst",
        "restartPolicy": "Always",
        "schedulerName": "default-scheduler",
        "securityContext": {},
        "terminationGracePeriodSeconds": 30,
    }
    labels = {"app": f"app-{app}", "pod-template-hash": "5d4f8b7c9", "team": f"team-{app % 50}"}
    return {"metadata": {"labels": labels}, "spec": spec}


def replica_set(app):
    made = template(app)
    return {
        "apiVersion": "apps/v1",
        "kind": "ReplicaSet",
        "metadata": metadata(f"app-{app}-5d4f8b7c9", namespace=f"team-{app % 50}"),
        "spec": {
            "replicas": REPLICAS,
            "selector": {"matchLabels": made["metadata"]["labels"]},
            "template": made,
        },
        "status": {"replicas": REPLICAS},
    }


def pod(index, nodes):
    app = index // REPLICAS
    made, owner = template(app), f"app-{app}-5d4f8b7c9"
    spec, volume = made["spec"], f"kube-api-access-{index:05x}"
    mount = {"mountPath": "/var/run/secrets/kubernetes.io/serviceaccount", "name": volume}
    spec["containers"][0]["volumeMounts"] = [mount]
    namespace_field = {"fieldRef": {"apiVersion": "v1", "fieldPath": "metadata.namespace"}}
    sources = [
        {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}},
        {"configMap": {"items": [{"key": "ca.crt", "path": "ca.crt"}], "name": "kube-root-ca.crt"}},
        {"downwardAPI": {"items": [{"path": "namespace", **namespace_field}]}},
    ]
    tolerated = {"effect": "NoExecute", "operator": "Exists", "tolerationSeconds": 300}
    spec |= {
        "nodeName": f"node-{index % nodes:05}",
        "preemptionPolicy": "PreemptLowerPriority",
        "priority": 0,
        "serviceAccountName": "default",
        "tolerations": [
            {"key": f"node.kubernetes.io/{key}", **tolerated}
            for key in ("not-ready", "unreachable")
        ],
        "volumes": [{"name": volume, "projected": {"defaultMode": 420, "sources": sources}}],
    }
    resources = spec["containers"][0]["resources"]
    stages = (
        "PodReadyToStartContainers",
        "Initialized",
        "Ready",
        "ContainersReady",
        "PodScheduled",
    )
    started = f"2026-01-02T{index // 3600 % 24:02}:{index // 60 % 60:02}:{index % 60:02}Z"
    status = {
        "conditions": [
            {"lastProbeTime": None, "lastTransitionTime": started, "status": "True", "type": stage}
            for stage in stages
        ],
        "containerStatuses": [
            {
                "allocatedResources": resources["requests"],
                "containerID": f"containerd://{index:064x}",
                "image": image(app),
                "imageID": f"registry.example/app-{app}@sha256:{app:064x}",
                "name": "app",
                "ready": True,
                "resources": resources,
                "restartCount": 0,
                "state": {"running": {"startedAt": started}},
            }
        ],
        "phase": "Running",
        "podIP": f"10.{index >> 16}.{index >> 8 & 255}.{index & 255}",
        "qosClass": "Burstable",
        "startTime": started,
    }
    reference = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": owner, "uid": uid(owner)}
    meta = metadata(
        f"{owner}-{index:05x}",
        namespace=f"team-{app % 50}",
        generateName=f"{owner}-",
        labels=made["metadata"]["labels"],
        ownerReferences=[{**reference, "blockOwnerDeletion": True, "controller": True}],
    )
    return {"apiVersion": "v1", "kind": "Pod", "metadata": meta, "spec": spec, "status": status}


def objects(nodes):
    pods = nodes * PODS_PER_NODE
    yield from map(node, range(nodes))
    yield from map(replica_set, range(-(-pods // REPLICAS)))
    yield from (pod(index, nodes) for index in range(pods))


def write_dump(path, nodes):
    with path.open("w") as file:
        if path.suffix == ".yaml":
            file.write("apiVersion: v1\nitems:\n")
            file.writelines(to_yaml([obj]) for obj in objects(nodes))
            file.write("kind: List\n")
            return
        file.write('{\n    "apiVersion": "v1",\n    "items": [')
        for index, obj in enumerate(objects(nodes)):
            text = msgspec.json.format(msgspec.json.encode(obj, order="sorted"), indent=4).decode()
            text = f"\n{text}".replace("\n", "\n" + " " * 8)
            file.write(f",{text}" if index else text)
        file.write('\n    ],\n    "kind": "List"\n}\n')


def measure(path):
    """Pods, seconds, seconds of CPU, and the peak of resident memory in MB."""
    start, cpu = time.perf_counter(), time.process_time()
    with short_pauses():
        manifests = load([path])
    seconds, cpu = time.perf_counter() - start, time.process_time() - cpu
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    return sum(obj.KIND.name == "Pod" for obj in manifests.objects), seconds, cpu, peak


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--format", nargs="+", choices=["json", "yaml"], default=["json"])
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args(arguments)
    print("format   nodes     pods  file MB  seconds  CPU seconds  peak MB")
    for suffix in options.format:
        for nodes in (max(1, options.nodes // 10), options.nodes):
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, f"dump.{suffix}")
                write_dump(path, nodes)
                with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
                    runs = pool.map(measure, [path] * options.runs)
                    pods, seconds, cpu, peak = map(statistics.median_high, zip(*runs, strict=True))
                size = path.stat().st_size / 1e6
            print(
                f"{suffix:6} {nodes:7} {pods:8} {size:8.0f} {seconds:8.1f} {cpu:12.1f} {peak:8.0f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
