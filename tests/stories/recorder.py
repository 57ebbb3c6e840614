"""Plays stories on the real control plane, all in step, and saves what happened."""

import json
import lzma

import kubesched
from kubesched.sandbox import ApiError
from tests.stories import stand_ins
from tests.stories.generator import CHANGES, manifest
from tests.support.client import in_parallel

_WORKLOADS = ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "Job", "Pod")
_KIND_BY_LOWER_CASE = {kind.lower(): kind for kind in _WORKLOADS}


def record(cluster, stories):
    """Returns a recording of each story. `tests/stories/README.md` has the format."""
    client = cluster.client
    with cluster.running():
        _apply(cluster, [story["objects"] for story in stories])
        cluster.settle(quiet_rounds=1)
        _apply(cluster, [story["later"] for story in stories])
        cluster.settle(quiet_rounds=1)
        in_parallel(lambda story: _cause_mishaps(cluster, story["mishaps"]), stories)
        _, refused_before = cluster.settle()
        snapshot = _snapshot(cluster.plane)

        changes = [story["change"] for story in stories]
        rejected = _apply(cluster, [change["apply"] for change in changes])
        drains = in_parallel(lambda change: _change(client, change), changes)
        end, refused = cluster.settle(lambda: in_parallel(_Drain.evict, drains))

    def own(story, names):
        return sorted(name for name in names if _story_of(name) == story["name"])

    def part(objects, *owners):
        names = (
            (obj, obj["metadata"].get("namespace", obj["metadata"]["name"])) for obj in objects
        )
        return [obj for obj, name in names if _story_of(name) in owners]

    for obj in end:
        obj["metadata"].pop("managedFields", None)
    return [
        {
            "name": story["name"],
            "snapshot": snapshot | {"items": part(snapshot["items"], story["name"], None)},
            "refusedBefore": own(story, refused_before),
            "change": story["change"],
            "end": part(end, story["name"]),
            "refused": own(story, refused),
            "rejected": own(story, rejected),
            "evicted": sorted(drain.evicted),
            "blocked": sorted(drain.waiting),
        }
        for story, drain in zip(stories, drains, strict=True)
    ]


def save(recordings, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    with lzma.open(path, "wt") as file:
        file.writelines(f"{json.dumps(each)}\n" for each in recordings)


def read_recordings(folder):
    recordings = []
    for path in sorted(folder.glob("*.jsonl.xz")):
        with lzma.open(path, "rt") as lines:
            recordings += map(json.loads, lines)
    return recordings


def _story_of(name):
    """None for a name that all stories share."""
    parts = name.split("-")
    return "-".join(parts[:3]) if parts[0] in CHANGES else None


def _apply(cluster, lists):
    """Policies take effect before the rest is applied. Returns what the server rejected."""
    client, rejected = cluster.client, []

    def apply(obj):
        kind, name = obj["kind"], obj["metadata"]["name"]
        namespace = obj["metadata"].get("namespace", "default")
        try:
            if client.find(kind, name, namespace):
                client.patch(kind, name, obj, namespace)
            else:
                client.create(obj)
                if kind == "Namespace":
                    client.create(manifest("ServiceAccount", "default", name))
        except ApiError as error:
            if kind not in ("Pod", "PersistentVolumeClaim") or error.code not in (403, 422):
                raise
            rejected.append(f"{namespace}/{name}")

    def apply_all(wanted):
        return in_parallel(lambda objects: [*map(apply, filter(wanted, objects))], lists)

    def is_admitted(obj):
        return obj["kind"] in (*_WORKLOADS, "PersistentVolumeClaim")

    if any(apply_all(lambda obj: not is_admitted(obj))) and any(
        is_admitted(obj) for objects in lists for obj in objects
    ):
        cluster.settle(quiet_rounds=1)
    apply_all(is_admitted)
    return rejected


def _cause_mishaps(cluster, mishaps):
    client = cluster.client
    for mishap in mishaps:
        what = mishap["what"]
        if what == "cordon":
            stand_ins.cordon(client, mishap["node"])
        elif what == "dead":
            cluster.kubelet.dead_nodes.add(mishap["node"])
            stand_ins.mark_unreachable(client, mishap["node"])
        elif pods := client.list("Pod", mishap["namespace"], fieldSelector="status.phase=Running"):
            if what == "exit":
                stand_ins.end_containers(client, pods[0], mishap["code"])
            else:
                stand_ins.mark_unready(client, pods[mishap["pod"] % len(pods)])


def _snapshot(plane):
    kubesched.connect(plane.kubeconfig).snapshot(path := plane.directory / "snapshot.json")
    snapshot = json.loads(path.read_text())
    snapshot["items"] = [
        obj
        for obj in snapshot["items"]
        if obj["metadata"].get("namespace") != "default" and obj["metadata"]["name"] != "probe"
    ]
    return snapshot


def _change(client, change):
    for workload, size in change["scale"].items():
        namespace, kind, name = workload.split("/")
        spec = {"parallelism" if kind == "job" else "replicas": size}
        client.patch(_KIND_BY_LOWER_CASE[kind], name, {"spec": spec}, namespace)
    stand_ins.delete_nodes(client, change["fail"])
    return _Drain(client, change["drain"])


class _Drain:
    """`kubectl drain --ignore-daemonsets --force`, with one try for each call of `evict`."""

    def __init__(self, client, nodes):
        self._client = client
        for node in nodes:
            stand_ins.cordon(client, node)
        self.evicted = []
        self.waiting = {
            f"{pod['metadata']['namespace']}/{pod['metadata']['name']}": pod["metadata"]
            for node in nodes
            for pod in stand_ins.pods_on(client, node)
            if all(
                each["kind"] != "DaemonSet" for each in pod["metadata"].get("ownerReferences", ())
            )
        }

    def evict(self):
        for key, meta in list(self.waiting.items()):
            eviction = {
                "apiVersion": "policy/v1",
                "kind": "Eviction",
                "metadata": {"name": meta["name"]},
            }
            path = self._client.path("Pod", meta["name"], meta["namespace"])
            try:
                with stand_ins.unless_gone():
                    self._client.request("POST", f"{path}/eviction", eviction)
                    self.evicted.append(key)
                del self.waiting[key]
            except ApiError as error:
                # 500 is the answer for a pod that has several budgets.
                if error.code not in (429, 500):
                    raise
