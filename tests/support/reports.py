"""One small cluster on which a change goes wrong in each way that a report must tell."""

import kubesched
from tests.support.manifests import manifest, node, pod, pod_spec, workload
from tests.support.whatif import budget, running

ZONE = "topology.kubernetes.io/zone"
LONG = "node-with-a-very-long-name-" + "x" * 9 + ".eu-west-1.compute.internal"
ZONES = {"node-1": "a", "node-2": "b", "node-10": "b", LONG: "b", "old": "c"}


def _owned(name, on, owner, **fields):
    return running(name, on, owner=f"ReplicaSet/{owner}", app=owner, **fields)


def _spread(app):
    rule = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"}
    return {"topologySpreadConstraints": [rule | {"labelSelector": {"matchLabels": {"app": app}}}]}


def _with_disk(name):
    terms = [{"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["a"]}]}]
    disk = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
    volume = disk | {"capacity": {"storage": "1Gi"}, "hostPath": {"path": "/data"}}
    volume["nodeAffinity"] = {"required": {"nodeSelectorTerms": terms}}
    volume["claimRef"] = {"namespace": "default", "name": name}
    claim = disk | {"resources": {"requests": {"storage": "1Gi"}}, "volumeName": name}
    meta = {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
    mount = [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]
    return [
        manifest("PersistentVolume", name, spec=volume),
        manifest("PersistentVolumeClaim", name, meta=meta, spec=claim),
        _owned(f"{name}-0", "node-1", name, volumes=mount),
    ]


def objects():
    nodes = [node(name, cpu=8, labels={ZONE: zone}) for name, zone in ZONES.items()]
    spread = [
        _owned(f"{app}-{index}", on, app, **_spread(app))
        for app in ("web", "api", "shop")
        for index, on in enumerate(("node-1", "node-2", "old"))
    ]
    return [
        *nodes,
        *spread,
        *_with_disk("disk-x"),
        *_with_disk("disk-y"),
        _owned("db-0", "node-1", "db"),
        budget("db", "db", minAvailable=1),
        _owned("tiny-0", "node-10", "tiny", cpu="40m"),
        *(_owned(f"stuck-{n}", "", "stuck", nodeSelector={"disk": "ssd"}) for n in range(4)),
        pod("huge", cpu=9),
        pod("lone", nodeSelector={"kubernetes.io/hostname": "node-2"}),
        workload("Deployment", "other", pod_spec(schedulerName="volcano"), replicas=1),
    ]


EVENTS = [
    {"at": "1m", "apply": pod("task", cpu=1), "runFor": "1m"},
    {"at": "90m", "apply": pod("late", cpu=1), "count": 2, "every": "1m"},
]


def simulated(report):
    scenario = {"events": EVENTS}
    cluster = kubesched.load(objects())
    return cluster.simulate(drain=f"{ZONE}=a", scenario=scenario, until="2h", report=report)
