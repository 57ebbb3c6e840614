"""What the real cluster came to in a recorded story, as counts for each workload."""

from collections import Counter, defaultdict
from functools import cached_property

from tests.stories.stand_ins import is_terminating


def workload_of(obj):
    return workload_named(key_of(obj))


def workload_named(key):
    """`namespace/name` of a workload, from that of what it owns: its own name has no dash."""
    namespace, _, name = key.partition("/")
    return f"{namespace}/{name.partition('-')[0]}"


def key_of(obj):
    return f"{obj['metadata']['namespace']}/{obj['metadata']['name']}"


def by_workload(keys):
    return Counter(map(workload_named, keys))


def count_pods(pods):
    """Those of each version that have a node, and those that are ready."""
    running = [pod for pod in pods if _is_active(pod) and pod["spec"].get("nodeName")]
    return {
        "running": Counter(f"{workload_of(pod)} {_version(pod)}" for pod in running),
        "ready": Counter(workload_of(pod) for pod in running if _is_ready(pod)),
    }


class RealOutcome:
    def __init__(self, recording):
        self._recording = recording
        self.before = _State(recording["snapshot"]["items"], recording["refusedBefore"])
        self.end = _State(recording["end"], recording["refused"])

    @cached_property
    def counts(self):
        before, end, recording = self.before, self.end, self._recording
        placed = [pod for uid, pod in end.running.items() if uid not in before.running]
        was_active = set(map(key_of, before.active.values()))
        lost = [
            pod
            for uid, pod in before.active.items()
            if uid not in end.active and not pod["metadata"].get("ownerReferences")
        ]
        return {
            "placed": Counter(map(workload_of, placed)),
            "pending": Counter(map(workload_of, end.pending.values())),
            "evicted": by_workload(was_active.intersection(recording["evicted"])),
            "blocked": by_workload(recording["blocked"]),
            "lost": Counter(map(workload_of, lost)),
            "refused": end.refused + by_workload(recording["rejected"]),
            **count_pods(end.pods),
        }

    @cached_property
    def harms(self):
        """What the change made worse, so that the gate must fail. It must pass if there is none."""
        before, end, recording = self.before, self.end, self._recording
        unstarted = [
            pod
            for uid, pod in end.running.items()
            if pod["status"]["phase"] == "Pending" and uid not in before.running
        ]
        terminating = {key_of(pod) for pod in end.pods if is_terminating(pod)}
        found = {
            "pending": [
                uid
                for uid, pod in end.pending.items()
                if uid not in before.pending or workload_of(pod) in self.named
            ],
            "lost": self.counts["lost"],
            "blocked": self.counts["blocked"],
            "refused": self.counts["refused"] - self.refused_already,
            "stalled": end.stalled - (before.stalled - self.changed - self.named),
            "failed Job": end.failed_jobs - before.failed_jobs,
            "never starts": unstarted,
            "drain hangs": terminating.intersection(recording["evicted"]),
        }
        return [harm for harm, cases in found.items() if cases]

    @cached_property
    def refused_already(self):
        """Pods of another template are refused anew."""
        old, new = self.before.workloads, self.end.workloads
        return Counter(
            {
                key: count
                for key, count in self.before.refused.items()
                if _version(old[key]["spec"]["template"]) == _version(new[key]["spec"]["template"])
            }
        )

    @cached_property
    def named(self):
        """The workloads of the release, changed or not."""
        applied = self._recording["change"]["apply"]
        return {workload_of(obj) for obj in applied if "template" in obj.get("spec", ())}

    @cached_property
    def changed(self):
        """The workloads that got another template or more replicas, or are further behind."""
        return {
            key
            for key, new in self.end.workloads.items()
            if (old := self.before.workloads.get(key)) is None
            or _version(old["spec"]["template"]) != _version(new["spec"]["template"])
            or old["spec"].get("replicas", 0) < new["spec"].get("replicas", 0)
            or self.end.ordinals_behind(key) - self.before.ordinals_behind(key)
        }


class _State:
    def __init__(self, objects, refused):
        self._kinds = defaultdict(list)
        for obj in objects:
            self._kinds[obj["kind"]].append(obj)
        self.pods = self._kinds["Pod"]
        self.active = {pod["metadata"]["uid"]: pod for pod in self.pods if _is_active(pod)}
        self.running = {uid: pod for uid, pod in self.active.items() if "nodeName" in pod["spec"]}
        self.pending = {uid: pod for uid, pod in self.active.items() if uid not in self.running}
        kinds = ("ReplicaSet", "Deployment", "StatefulSet", "DaemonSet", "Job")
        self.workloads = {workload_of(obj): obj for kind in kinds for obj in self._kinds[kind]}
        self.refused = Counter(
            {key: self._refused_pods(key) for key in refused if key in self.workloads}
        )
        self.stalled = {key for key in self.workloads if self._is_stalled(key)}
        self.failed_jobs = {workload_of(job) for job in self._kinds["Job"] if _fails(job)}

    def surges(self, key):
        strategy = self.workloads.get(key, {}).get("spec", {}).get("updateStrategy", {})
        return bool(strategy.get("rollingUpdate", {}).get("maxSurge"))

    def ordinals_behind(self, key):
        """Those for which a StatefulSet has yet to make a pod, or to remove one."""
        workload, pods = self.workloads[key], filter(_is_active, self._of("Pod", key))
        if workload["kind"] != "StatefulSet":
            return set()
        return set(map(_ordinal, pods)).symmetric_difference(_ordinals(workload))

    def _of(self, kind, key):
        return [obj for obj in self._kinds[kind] if workload_of(obj) == key]

    def _refused_pods(self, key):
        workload = self.workloads[key]
        kind, status = workload["kind"], workload["status"]
        if kind == "Job":
            missing = missing_pods(workload)
        elif kind == "DaemonSet":
            missing = status["desiredNumberScheduled"] - status["currentNumberScheduled"]
        elif kind == "StatefulSet":
            missing = len(self._missing_ordinals(key))
        else:
            sets = self._of("ReplicaSet", key)
            missing = sum(each["spec"]["replicas"] - each["status"]["replicas"] for each in sets)
            missing += workload["spec"]["replicas"] * lacks_replica_set(workload)
        return max(1, missing)

    def _missing_ordinals(self, key):
        return set(_ordinals(self.workloads[key])) - set(map(_ordinal, self._of("Pod", key)))

    def _is_stalled(self, key):
        """Whether pods that its spec no longer asks for stay, or it waits to make some."""
        workload, pods = self.workloads[key], self._of("Pod", key)
        kind, spec, status = workload["kind"], workload["spec"], workload["status"]
        if kind == "Deployment":
            old = [pod for pod in pods if _version(pod) != _version(spec["template"])]
            recreates = spec["strategy"]["type"] == "Recreate"
            return any(recreates or _is_active(pod) for pod in old)
        if kind == "DaemonSet" and spec["updateStrategy"]["type"] == "RollingUpdate":
            return any(
                _version(pod) != _version(spec["template"]) for pod in filter(_is_active, pods)
            )
        if kind == "Job":
            return bool(status.get("terminating")) and spec["podReplacementPolicy"] == "Failed"
        if kind != "StatefulSet":
            return False
        strategy = spec["updateStrategy"]
        ordinals = _ordinals(workload)
        to_update = ordinals[strategy.get("rollingUpdate", {}).get("partition", 0) :]
        outdated = strategy["type"] == "RollingUpdate" and any(
            pod["metadata"]["labels"]["controller-revision-hash"] != status["updateRevision"]
            for pod in pods
            if _ordinal(pod) in to_update
        )
        surplus = any(_ordinal(pod) not in ordinals for pod in filter(_is_active, pods))
        stuck = any(_ordinal(pod) in ordinals for pod in filter(is_terminating, pods))
        unmade = self._missing_ordinals(key) and key not in self.refused
        return bool(outdated or surplus or stuck or unmade)


def _is_active(pod):
    return not is_terminating(pod) and pod["status"]["phase"] not in ("Succeeded", "Failed")


def _is_ready(pod):
    """A simulated pod has the condition only if something held it up."""
    conditions = {each["type"]: each["status"] for each in pod["status"].get("conditions", ())}
    return conditions.get("Ready", str(pod["status"]["phase"] == "Running")) == "True"


def _ordinal(pod):
    return int(pod["metadata"]["name"].rpartition("-")[2])


def _ordinals(stateful_set):
    start = stateful_set["spec"].get("ordinals", {}).get("start", 0)
    return range(start, start + stateful_set["spec"]["replicas"])


def _version(pod):
    """Each template that a story gives a workload has an image of its own."""
    return pod["spec"]["containers"][0]["image"]


def _fails(job):
    """A Job with a failed index runs on, but can only end as failed."""
    conditions = {each["type"] for each in job["status"].get("conditions", ())}
    return bool(conditions & {"Failed", "FailureTarget"} or _failed_indexes(job))


def lacks_replica_set(deployment):
    conditions = deployment["status"].get("conditions", ())
    return any(each["reason"] == "ReplicaSetCreateError" for each in conditions)


def missing_pods(job):
    spec, status = job["spec"], job["status"]
    if status.get("conditions"):
        return 0
    succeeded, active = status.get("succeeded", 0), status.get("active", 0)
    wanted = 0 if succeeded else spec["parallelism"]
    if "completions" in spec:
        wanted = min(spec["parallelism"], spec["completions"] - succeeded - _failed_indexes(job))
    if spec["podReplacementPolicy"] == "Failed":
        active += status.get("terminating", 0)
    return max(0, wanted - active)


def _failed_indexes(job):
    ranges = (each.split("-") for each in job["status"].get("failedIndexes", "").split(",") if each)
    return sum(int(each[-1]) - int(each[0]) + 1 for each in ranges)
