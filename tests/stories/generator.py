"""Makes a story from its name, such as `drain-0-3`: a small cluster, its past, and one change.

Each app has a namespace and scarce resources of its own, so no count depends on which of two
controllers is the quicker. All names start with the story's, and all pods keep to its nodes, so
many stories can share a control plane.
"""

import copy
import random

CHANGES = ("release", "drain", "scale", "fail")
DRIVER = "disk.example.com"
ZONE = "topology.kubernetes.io/zone"
HOST = "kubernetes.io/hostname"

_KINDS = {"Deployment": 8, "StatefulSet": 6, "Job": 4, "DaemonSet": 3, "ReplicaSet": 1, "Pod": 1}
_NAMES = {"Deployment": "web", "StatefulSet": "db", "Job": "batch", "DaemonSet": "agent"}
_GROUPS = {
    "apps/v1": ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet"),
    "batch/v1": ("Job",),
    "policy/v1": ("PodDisruptionBudget",),
    "storage.k8s.io/v1": ("StorageClass", "CSIDriver"),
}
_HARDENED = {
    "allowPrivilegeEscalation": False,
    "runAsNonRoot": True,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}
_SECURITY_CONTEXTS = (
    {},
    _HARDENED,
    _HARDENED,
    _HARDENED | {"runAsUser": 0},
    _HARDENED | {"capabilities": {"drop": ["ALL"], "add": ["NET_BIND_SERVICE"]}},
    {"capabilities": {"add": ["CHOWN"]}},
    {"capabilities": {"add": ["NET_ADMIN"]}},
    {"seccompProfile": {"type": "Unconfined"}},
    {"privileged": True},
)


def manifest(kind, name, namespace=None, **fields):
    version = next((group for group, kinds in _GROUPS.items() if kind in kinds), "v1")
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **fields}


def shared_objects():
    """What all stories on a control plane have in common."""
    late = {"provisioner": DRIVER, "volumeBindingMode": "WaitForFirstConsumer"}
    default = manifest("StorageClass", "zonal", **late)
    default["metadata"]["annotations"] = {"storageclass.kubernetes.io/is-default-class": "true"}
    return [
        default,
        manifest("StorageClass", "instant", provisioner=DRIVER),
        manifest("CSIDriver", DRIVER, spec={"attachRequired": True}),
    ]


def node(name, labels, resources=()):
    room = {"cpu": "64", "memory": "256Gi", "pods": "110", **dict(resources)}
    ready = {"type": "Ready", "status": "True"}
    made = manifest("Node", name, status={"capacity": room, "conditions": [ready]})
    made["metadata"]["labels"] = {HOST: name, **labels}
    return made


def generate(name):
    """`objects` come first; `later` objects and `mishaps` once those run; then the `change`."""
    rng, kind = random.Random(name), name.partition("-")[0]
    nodes = [f"{name}-n{index}" for index in range(rng.randint(2, 4))]
    apps = [_App(rng, name, index, nodes, kind) for index in range(rng.choice((1, 2, 2, 3)))]
    objects = [
        node(
            each,
            {"story": name, ZONE: "ab"[index % 2]},
            {app.slot: str(rng.randint(1, 3)) for app in apps},
        )
        for index, each in enumerate(nodes)
    ]
    mishaps = [mishap for app in apps for mishap in app.mishaps]
    if rng.random() < 0.25:
        mishaps.append({"what": rng.choice(("dead", "dead", "cordon")), "node": rng.choice(nodes)})
    change = {"apply": [], "scale": {}, "drain": [], "fail": []}
    if kind == "release":
        if rng.random() < 0.25:
            new = apps[-1]
            new.objects, new.later, new.release = [], [], new.objects + new.later
            mishaps = [each for each in mishaps if each not in new.mishaps]
        change["apply"] = [obj for app in apps for obj in app.release]
    elif kind == "scale":
        change["scale"] = {app.key: app.new_size() for app in apps if app.scalable}
    else:
        change[kind] = rng.sample(nodes, 2 if len(nodes) > 2 and rng.random() < 0.2 else 1)
        if kind == "drain":
            change["apply"] = [budget for app in apps for budget in app.new_budgets]
    return {
        "name": name,
        "objects": objects + [obj for app in apps for obj in app.objects],
        "later": [obj for app in apps for obj in app.later],
        "mishaps": mishaps,
        "change": change,
    }


class _App:
    """One workload, with its namespace, policies and volumes."""

    def __init__(self, rng, story, index, nodes, change):
        self._rng, self._story, self._nodes = rng, story, nodes
        kinds = dict(_KINDS)
        if change in ("scale", "release") and index == 0:
            del kinds["Pod"], kinds["DaemonSet" if change == "scale" else "Job"]
        [self._kind] = rng.choices(list(kinds), list(kinds.values()))
        self._name = _NAMES.get(self._kind, self._kind.lower())
        self._namespace, self._port = f"{story}-{'xyz'[index]}", 8000 + index
        self._size = {"Pod": 1, "DaemonSet": len(nodes)}.get(self._kind, rng.randint(1, 5))
        self.key = f"{self._namespace}/{self._kind.lower()}/{self._name}"
        self.slot = f"example.com/slot{index}"
        self.scalable = self._kind not in ("Pod", "DaemonSet")
        self.objects = [manifest("Namespace", self._namespace)]
        self.later, self.mishaps, self.new_budgets = [], [], []
        self._spec = {}
        self._template = self._pod_template()
        self._add_volumes()
        self._add_policies()
        self._workload = self._make_workload()
        self.objects.append(self._workload)
        self._add_budgets(0.8 if change == "drain" else 0.15)
        self._add_past()
        self._add_neighbour()
        self.release = self._release()

    def new_size(self):
        if "completions" in self._spec:
            return self._rng.randint(0, self._spec["completions"] - 1)
        return self._pick(*(size for size in range(self._size + 4) if size != self._size))

    def _chance(self, probability):
        return self._rng.random() < probability

    def _pick(self, *choices):
        return copy.deepcopy(self._rng.choice(choices))

    def _new(self, kind, name, **fields):
        return manifest(kind, name, self._namespace, **fields)

    def _pod_template(self):
        resources = self._pick(
            {"requests": {"cpu": "100m", "memory": "64Mi"}},
            {"requests": {"cpu": "100m", "memory": "64Mi"}, "limits": {"memory": "128Mi"}},
            {"limits": {"cpu": "100m", "memory": "128Mi"}},
            {},
        )
        container = {"name": "main", "image": "app:1", "resources": resources}
        labels = {"app": self._name}
        spec = {
            "containers": [container],
            "nodeSelector": {"story": self._story},
            "terminationGracePeriodSeconds": 1,
        }
        scarce = self._scarce = self._pick(
            None, None, None, "slots", "slots", "host", "port", "zone"
        )
        if scarce == "slots":
            resources.setdefault("limits", {})[self.slot] = "1"
        elif scarce == "host":
            term = {"topologyKey": HOST, "labelSelector": {"matchLabels": labels}}
            required = {"requiredDuringSchedulingIgnoredDuringExecution": [term]}
            spec["affinity"] = {"podAntiAffinity": required}
        elif scarce == "port":
            container["ports"] = [{"containerPort": 80, "hostPort": self._port}]
        elif scarce == "zone":
            spec["nodeSelector"][ZONE] = "a"
        # The default of 300 s would keep the real side waiting.
        unreachable = {"key": "node.kubernetes.io/unreachable", "effect": "NoExecute"}
        seconds = {"tolerationSeconds": 0} if self._chance(0.7) else {}
        spec["tolerations"] = [unreachable | {"operator": "Exists"} | seconds]
        if self._kind == "Job":
            spec["restartPolicy"] = "Never"
        return {"metadata": {"labels": labels}, "spec": spec}

    def _add_volumes(self):
        if self._kind == "StatefulSet" and self._chance(0.7):
            claim = {"metadata": {"name": "data"}, "spec": self._claim_spec("ReadWriteOnce")}
            self._spec["volumeClaimTemplates"] = [claim]
            return
        if self._kind == "Deployment" and self._chance(0.3):
            mode = self._pick("ReadWriteOnce", "ReadWriteOnce", "ReadWriteOncePod", "ReadWriteMany")
            self._size = self._size if mode == "ReadWriteMany" else 1
            spec = self._claim_spec(mode)
            self.objects.append(self._new("PersistentVolumeClaim", "data", spec=spec))
            source = {"persistentVolumeClaim": {"claimName": "data"}}
        elif self._chance(0.2):
            spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "2Gi"}}}
            ephemeral = {"ephemeral": {"volumeClaimTemplate": {"spec": spec}}}
            source = self._pick({"emptyDir": {}}, {"hostPath": {"path": "/data"}}, ephemeral)
        else:
            return
        self._template["spec"]["volumes"] = [{"name": "data", **source}]

    def _claim_spec(self, mode):
        spec = {"accessModes": [mode], "resources": {"requests": {"storage": "2Gi"}}}
        source = self._pick("default", "zonal", "instant", "local", "static", "named")
        if source == "default" or (source == "named" and self._kind == "StatefulSet"):
            return spec
        if source in ("zonal", "instant"):
            return spec | {"storageClassName": source}
        own = self._namespace
        binding = "WaitForFirstConsumer" if source == "local" else "Immediate"
        fields = {"provisioner": "kubernetes.io/no-provisioner", "volumeBindingMode": binding}
        self.objects.append(manifest("StorageClass", own, **fields))
        for index in range(1 if source == "named" else self._size + self._pick(0, 1, 2)):
            volume = {"accessModes": [mode], "capacity": {"storage": "2Gi"}}
            volume["storageClassName"] = own
            if source == "local":
                here = {"key": HOST, "operator": "In", "values": [self._pick(*self._nodes)]}
                terms = {"nodeSelectorTerms": [{"matchExpressions": [here]}]}
                volume |= {"local": {"path": "/disk"}, "nodeAffinity": {"required": terms}}
            else:
                volume["csi"] = {"driver": DRIVER, "volumeHandle": f"{own}-{index}"}
            if self._chance(0.4 if source == "named" else 0.15):
                volume |= self._pick(
                    {"capacity": {"storage": "1Gi"}},
                    {"accessModes": ["ReadOnlyMany"]},
                    {"volumeMode": "Block"},
                    {"storageClassName": f"{own}-other"},
                )
            self.objects.append(manifest("PersistentVolume", f"{own}-{index}", spec=volume))
        named = {"volumeName": f"{own}-0"} if source == "named" else {}
        return spec | {"storageClassName": own} | named

    def _add_policies(self):
        """A policy that comes later finds pods that it would have refused."""
        policies = self._policies = []
        early = self._kind != "Pod" and self._chance(0.25)
        if self._chance(0.3):
            policies.append(self._new("ResourceQuota", "quota", spec=self._quota()))
        if self._chance(0.2):
            limit = self._pick(
                {"default": {"cpu": "200m", "memory": "128Mi"}},
                {"defaultRequest": {"cpu": "100m"}, "default": {"memory": "32Mi"}},
                {"max": {"cpu": "150m"}},
                {"min": {"memory": "100Mi"}},
                {"maxLimitRequestRatio": {"memory": "1500m"}},
                {"type": "Pod", "max": {"memory": "128Mi"}},
                # Later, it would also refuse each update that binds an older claim.
                *[{"type": "PersistentVolumeClaim", "max": {"storage": "1Gi"}}] * early,
            )
            spec = {"limits": [{"type": "Container"} | limit]}
            policies.append(self._new("LimitRange", "limits", spec=spec))
        if self._chance(0.2):
            labelled = manifest("Namespace", self._namespace)
            mode = self._pick("enforce", "enforce", "enforce", "warn")
            level = self._pick("baseline", "restricted")
            labelled["metadata"]["labels"] = {f"pod-security.kubernetes.io/{mode}": level}
            policies.append(labelled)
            context = self._pick(*_SECURITY_CONTEXTS)
            self._template["spec"]["containers"][0]["securityContext"] = context
        (self.objects if early else self.later).extend(policies)

    def _quota(self):
        pods = max(1, self._size + self._pick(-1, 0, 0, 1, 1, 2))
        scope = self._pick("NotTerminating", "Terminating", "BestEffort", "NotBestEffort")
        return self._pick(
            {"hard": {"pods": str(pods)}},
            {"hard": {"pods": str(pods)}, "scopes": [scope]},
            {"hard": {"count/pods": str(pods)}},
            {"hard": {"requests.cpu": f"{100 * pods}m"}},
            {"hard": {"limits.memory": f"{128 * pods}Mi"}},
            {"hard": {f"requests.{self.slot}": str(pods), "pods": str(pods + 1)}},
            {"hard": {"persistentvolumeclaims": str(pods), "count/replicasets.apps": "1"}},
            {"hard": {"requests.storage": f"{2 * pods}Gi", "pods": str(pods + 1)}},
        )

    def _make_workload(self):
        kind, spec = self._kind, self._spec
        if kind == "Pod":
            pod = self._new(kind, self._name, spec=self._template["spec"])
            pod["metadata"] |= self._template["metadata"]
            return pod
        spec["template"] = self._template
        if kind == "Job":
            spec |= self._job_fields()
        else:
            spec["selector"] = {"matchLabels": {"app": self._name}}
        if kind in ("Deployment", "StatefulSet", "ReplicaSet"):
            spec["replicas"] = self._size
        if kind == "Deployment":
            bounds = self._pick((1, 0), (0, 1), (2, 1), ("50%", "50%"), ("100%", 0), (0, "34%"))
            spec["strategy"] = self._pick({}, {"type": "Recreate"}, *[_rolling(*bounds)] * 3)
        elif kind == "DaemonSet":
            bounds = self._pick((1, 0), (0, 2), ("50%", 0), (0, "50%"))
            spec["updateStrategy"] = self._pick({}, {"type": "OnDelete"}, *[_rolling(*bounds)] * 3)
        elif kind == "StatefulSet":
            spec["podManagementPolicy"] = self._pick("OrderedReady", "Parallel")
            spec |= self._pick({}, {}, {}, {}, {"ordinals": {"start": 1}})
            partition = {"rollingUpdate": {"partition": self._pick(1, 2)}}
            spec["updateStrategy"] = self._pick({}, {}, {}, {"type": "OnDelete"}, partition)
        return self._new(kind, self._name, spec=spec)

    def _job_fields(self):
        fields = {"parallelism": self._size, "backoffLimit": self._pick(0, 1, 2, 6)}
        if self._chance(0.75):
            fields["completions"] = self._size + self._pick(0, 1, 3)
            if self._chance(0.5):
                fields["completionMode"] = "Indexed"
                if self._chance(0.6):
                    del fields["backoffLimit"]
                    fields["backoffLimitPerIndex"] = self._pick(0, 1)
                    fields |= self._pick({}, {"maxFailedIndexes": self._pick(0, 1)})
        if self._chance(0.4):
            actions = ["Ignore", "FailJob", "Count"]
            actions += ["FailIndex"] * ("backoffLimitPerIndex" in fields)
            disrupted = {"onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}
            rules = [{"action": self._pick(*actions), **disrupted}]
            if self._chance(0.3):
                rules.insert(
                    0, {"action": "FailJob", "onExitCodes": {"operator": "In", "values": [42]}}
                )
            fields["podFailurePolicy"] = {"rules": rules}
        elif self._chance(0.2):
            fields["podReplacementPolicy"] = "Failed"
        return fields

    def _add_budgets(self, probability):
        if not self._chance(probability):
            return
        budgets = [self._budget(name) for name in ("first", "second")[: 1 + self._chance(0.1)]]
        when = self._pick("dumped", "dumped", "dumped", "new", "repeated", "changed")
        if when != "new":
            self.later += budgets
        if when != "dumped":
            self.new_budgets = copy.deepcopy(budgets)
        if when == "changed":
            spec = self.new_budgets[0]["spec"]
            spec |= {
                key: self._pick(0, 1, 2) for key in ("minAvailable", "maxUnavailable") & spec.keys()
            }

    def _budget(self, name):
        spec = self._pick(
            {"minAvailable": max(0, self._size - self._pick(0, 1, 1, 2))},
            {"minAvailable": self._pick("0%", "34%", "50%", "80%", "100%")},
            {"maxUnavailable": self._pick(0, 1, 1, 2)},
            {"maxUnavailable": self._pick("0%", "10%", "50%", "100%")},
        )
        if self._chance(0.05):
            spec = {}
        by_expression = {"matchExpressions": [{"key": "app", "operator": "Exists"}]}
        spec["selector"] = self._pick(
            *[{"matchLabels": {"app": self._name}}] * 3, {}, by_expression
        )
        if self._chance(0.4):
            spec["unhealthyPodEvictionPolicy"] = self._pick("AlwaysAllow", "IfHealthyBudget")
        return self._new("PodDisruptionBudget", name, spec=spec)

    def _add_past(self):
        where, self._stalled = {"namespace": self._namespace}, None
        if self._kind == "Job" and self._chance(0.4):
            self.mishaps.append({"what": "exit", "code": self._pick(0, 1), **where})
        elif self._chance(0.3):
            for _ in range(self._pick(1, 1, 2)):
                self.mishaps.append({"what": "unready", "pod": self._rng.randrange(60), **where})
        elif self._kind in ("Deployment", "StatefulSet", "DaemonSet") and self._chance(0.12):
            stalled = self._stalled = copy.deepcopy(self._workload)
            stalled["spec"]["template"]["spec"]["containers"][0] |= _too_large("app:0")
            self.later.append(stalled)

    def _add_neighbour(self):
        """A budget may cover it too. Who is evicted first matters unless all pods come back."""
        spec = self._template["spec"]
        limited = self._scarce or "volumes" in spec or "volumeClaimTemplates" in self._spec
        troubled = self._policies or (self.mishaps and self._kind == "StatefulSet")
        if limited or troubled or self._stalled or self._kind in ("Job", "Pod"):
            return
        labels = {"app": "side"}
        fields = {"replicas": self._pick(1, 2, 3), "selector": {"matchLabels": labels}}
        fields["template"] = {"metadata": {"labels": labels}, "spec": spec}
        self.objects.append(self._new("Deployment", "side", spec=fields))

    def _relaxed_policies(self):
        for policy in copy.deepcopy(self._policies):
            if policy["kind"] == "Namespace":
                labels = policy["metadata"]["labels"]
                labels |= dict.fromkeys(labels, "privileged")
            elif policy["kind"] == "LimitRange":
                policy["spec"]["limits"] = [{"type": "Container", "default": {"cpu": "200m"}}]
            else:
                policy["spec"]["hard"] = dict.fromkeys(policy["spec"]["hard"], "1T")
            yield policy

    def _release(self):
        # A workload that comes with a policy would race with the retries of its older version.
        if self._policies and self._chance(0.25):
            return list(self._relaxed_policies())
        if self._kind in ("Job", "Pod"):
            return []
        workload = copy.deepcopy(self._workload)
        spec = workload["spec"]
        container = spec["template"]["spec"]["containers"][0]
        what = self._pick(*["image"] * 5, "requests", "too large", "security", "nothing")
        if what != "nothing":
            container["image"] = "app:2"
        if what == "requests":
            container["resources"]["requests"] = {"cpu": "200m", "memory": "128Mi"}
            container["resources"].setdefault("limits", {})["cpu"] = "200m"
        elif what == "too large":
            container |= _too_large("app:2")
        elif what == "security":
            container["securityContext"] = self._pick(*_SECURITY_CONTEXTS)
        if "replicas" in spec and self._chance(0.25):
            spec["replicas"] = self.new_size()
        elif self._chance(0.2):
            spec.pop("replicas", None)
        return [*self.new_budgets, workload]


def _rolling(surge, unavailable):
    return {"rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}}


def _too_large(image):
    return {"image": image, "resources": {"requests": {"cpu": "100", "memory": "64Mi"}}}
