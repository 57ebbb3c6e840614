"""Small clusters for the plans' tests, and a check of placements that shares no code with them."""

from collections import Counter

from kubesched import testing

ZONE, HOST = "topology.kubernetes.io/zone", "kubernetes.io/hostname"


def node(name, **more):
    return testing.node(name, **more).raw


def app_spec(app, cpu, memory=None, pool=None, apart=False, spread=False, **spec):
    """In millicores and MiB."""
    requests = {"cpu": f"{cpu}m"} | ({"memory": f"{memory}Mi"} if memory else {})
    spec["containers"] = [{"name": "main", "image": "app", "resources": {"requests": requests}}]
    own = {"labelSelector": {"matchLabels": {"app": app}}}
    if pool:
        spec["nodeSelector"] = {"pool": pool}
    if apart:
        rule = {"requiredDuringSchedulingIgnoredDuringExecution": [own | {"topologyKey": HOST}]}
        spec["affinity"] = {"podAntiAffinity": rule}
    if spread:
        rule = {"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
        spec["topologySpreadConstraints"] = [own | rule]
    return spec


def running(name, on, cpu=1000, *, app=None, owned=True, annotations=None, **more):
    app = app or name
    meta = {"name": name, "labels": {"app": app}, "annotations": annotations}
    if owned:
        owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": app, "uid": app}
        meta["ownerReferences"] = [owner | {"controller": True}]
    spec = app_spec(app, cpu, nodeName=on, **more)
    return {"apiVersion": "v1", "kind": "Pod", "metadata": meta, "spec": spec}


def workload(name, replicas, cpu, *, kind="Deployment", **more):
    template = {"metadata": {"labels": {"app": name}}, "spec": app_spec(name, cpu, **more)}
    spec = {"selector": {"matchLabels": {"app": name}}, "template": template}
    spec |= {} if kind == "DaemonSet" else {"replicas": replicas}
    return {"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def holds(room, apps):
    """`room` and each of `apps` are dicts, with cpu, memory and pool."""
    copies = Counter(each["name"] for each in apps if each["apart"])
    return (
        all(sum(each[key] for each in apps) <= room[key] for key in ("cpu", "memory"))
        and all(each["pool"] in (None, room["pool"]) for each in apps)
        and max(copies.values(), default=0) <= 1
    )


def can_pack(rooms, held, waiting):
    """By trying every way. `held` has the apps that each of `rooms` holds already."""
    if not waiting:
        return True
    seen = []
    for at, room in enumerate(rooms):
        if (room, held[at]) not in seen and holds(room, more := [*held[at], waiting[0]]):
            seen.append((room, held[at]))
            if can_pack(rooms, [*held[:at], more, *held[at + 1 :]], waiting[1:]):
                return True
    return False
