"""The real controllers and scheduler on a control plane, and how to tell that they have finished.

No sleep can tell that on a loaded machine. So `settle` goes in rounds. A round makes every
controller that may be backing off try again, sends a Job through controller manager, scheduler and
kubelet and back, and waits until the work queues of both programs have been empty. The cluster has
settled when two rounds in a row changed nothing.
"""

import json
import re
import ssl
import tempfile
import time
import urllib.request
from collections import Counter
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from itertools import count
from pathlib import Path

from kubesched.sandbox import wait_until
from kubesched.sandbox.processes import free_port
from tests.stories import generator, stand_ins
from tests.stories.generator import manifest
from tests.stories.outcomes import lacks_replica_set, missing_pods, workload_of
from tests.support.client import in_parallel
from tests.support.control_plane import ControlPlane

_CONTROLLERS = (
    *("deployment", "replicaset", "statefulset", "daemonset", "job", "disruption"),
    *("resourcequota", "garbage-collector", "taint-eviction", "ephemeral-volume"),
    *("persistentvolume-binder", "persistentvolumeclaim-protection"),
)
_OWNERS = ("ReplicaSet", "StatefulSet", "DaemonSet", "Job")
_KINDS = (*_OWNERS, "Deployment", "Pod", "PersistentVolumeClaim")
_KINDS += ("PodDisruptionBudget", "ResourceQuota")
_AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [
        {
            "level": "Request",
            "verbs": ["create"],
            "resources": [
                {"resources": ["pods", "persistentvolumeclaims"]},
                {"group": "apps", "resources": ["replicasets"]},
            ],
        }
    ],
}
_TIMEOUT = 600


@contextmanager
def open_cluster(binaries=None):
    with tempfile.TemporaryDirectory() as folder:
        policy, log = Path(folder, "policy.json"), Path(folder, "audit.log")
        policy.write_text(json.dumps(_AUDIT_POLICY))
        flags = [f"--audit-policy-file={policy}", f"--audit-log-path={log}"]
        flags.append("--audit-log-maxsize=100000")
        with ControlPlane(
            binaries=binaries, apiserver_flags=flags, disabled_admission=["TaintNodesByCondition"]
        ) as plane:
            cluster = Cluster(plane, log)
            threads = (cluster.kubelet, stand_ins.Provisioner(plane.client))
            for thread in threads:
                thread.start()
            try:
                yield cluster
            finally:
                for thread in threads:
                    thread.stop()


class Cluster:
    def __init__(self, plane, audit_log):
        self.plane, self.client = plane, plane.client
        self.kubelet = stand_ins.Kubelet(plane.client)
        self._audit_log = audit_log
        self._rounds = count()
        self._tls = ssl.create_default_context(cafile=plane.certificate)

    @contextmanager
    def running(self):
        """Starts the controllers and the scheduler, and in the end removes them and all objects."""
        plane = self.plane
        self._ports = manager_port, scheduler_port = free_port(), free_port()
        serving = [
            "--bind-address=127.0.0.1",
            "--authorization-always-allow-paths=/metrics",
            f"--tls-cert-file={plane.certificate}",
            f"--tls-private-key-file={plane.key}",
        ]
        try:
            self.client.create_many(generator.shared_objects())
            self.client.create(generator.node("probe", {"story": "probe"}))
            self.client.create(manifest("ServiceAccount", "default"))
            manager = plane.start_controller_manager(
                [f"{name}-controller" for name in _CONTROLLERS],
                [*serving, f"--secure-port={manager_port}"],
            )
            scheduler = plane.start_scheduler(
                {"percentageOfNodesToScore": 100, "clientConnection": {"qps": -1}},
                [*serving, f"--secure-port={scheduler_port}"],
            )
            for process, port in zip((manager, scheduler), self._ports, strict=True):
                process.wait_for(partial(plane.answers, f"https://127.0.0.1:{port}", "/metrics"))
            yield
        finally:
            plane.wipe()
            self.kubelet.dead_nodes.clear()

    def settle(self, each_round=lambda: None, quiet_rounds=2):
        """Returns the workloads and pods, and the workloads that admission still refuses."""
        deadline, quiet, objects = time.monotonic() + _TIMEOUT, 0, self._read()
        while quiet < quiet_rounds:
            started, audited = time.time(), self._audit_log.stat().st_size
            each_round()
            if quiet:
                self._recount_quotas(objects)
            in_parallel(self._wake, filter(_may_be_backing_off, objects))
            self._send_probe()
            self._wait_for_queues()
            before, objects, refused = objects, self._read(), self._refused_since(audited)
            busy = [*_changed(before, objects), *_on_a_timer(objects, refused, started)]
            quiet = 0 if busy else quiet + 1
            if time.monotonic() > deadline:
                raise TimeoutError(f"After {_TIMEOUT} s, these have not settled: {busy}")
        return objects, refused

    def _read(self):
        lists = in_parallel(self.client.list, _KINDS)
        return [obj for each in lists for obj in each if obj["metadata"]["namespace"] != "default"]

    def _wake(self, obj):
        meta = obj["metadata"]
        patch = {"metadata": {"annotations": {"example.com/woken": str(time.time())}}}
        with stand_ins.unless_gone():
            self.client.patch(obj["kind"], meta["name"], patch, meta["namespace"])

    def _recount_quotas(self, objects):
        """As every five minutes: a pod may have outstayed its grace period, or been miscounted."""

        def recount(quota):
            name, namespace = quota["metadata"]["name"], quota["metadata"]["namespace"]

            def is_counted():
                now = self.client.get("ResourceQuota", name, namespace)
                return now["status"].get("hard") == now["spec"]["hard"]

            for limit in ("1", None):
                patch = {"spec": {"hard": {"count/secrets": limit}}}
                self.client.patch("ResourceQuota", name, patch, namespace)
                wait_until(is_counted, "a quota's status", timeout=_TIMEOUT)

        in_parallel(recount, [obj for obj in objects if obj["kind"] == "ResourceQuota"])

    def _send_probe(self):
        """Watches keep their order, so whoever has seen the probe's pod has seen all before it."""
        name = f"probe-{next(self._rounds)}"
        pod = {
            "containers": [{"name": "main", "image": "probe"}],
            "nodeSelector": {"story": "probe"},
            "restartPolicy": "Never",
        }
        self.client.create(manifest("Job", name, spec={"template": {"spec": pod}}))
        wait_until(
            lambda: self.client.get("Job", name)["status"].get("ready"),
            "the probe's pod to be ready",
            timeout=_TIMEOUT,
            every=0.1,
        )
        options = {"propagationPolicy": "Background"}
        self.client.request("DELETE", self.client.path("Job", name, "default"), options)

    def _wait_for_queues(self):
        """Each in its own time: with many refused workloads, some retry is always under way."""
        busy = self._busy_queues()

        def have_all_been_empty():
            if busy:
                busy.intersection_update(self._busy_queues())
            return not busy

        wait_until(have_all_been_empty, "the work queues to empty", timeout=_TIMEOUT, every=0.2)

    def _busy_queues(self):
        manager, scheduler = map(self._metrics, self._ports)
        work = Counter()
        series = r'^workqueue_(adds_total|work_duration_seconds_count)\{name="(.+?)"\} (.+)'
        for metric, queue, value in re.findall(series, manager, re.MULTILINE):
            work[queue] += float(value) if metric == "adds_total" else -float(value)
        series = r'^scheduler_(?:pending_pods|goroutines)\{\w+="(active|backoff|binding)"\} (.+)'
        for _, value in re.findall(series, scheduler, re.MULTILINE):
            work["scheduler"] += float(value)
        assert {"job", "scheduler"} <= work.keys(), "The metrics have other names now."
        return {queue for queue, left in work.items() if left > 0}

    def _metrics(self, port):
        handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=self._tls)
        url = f"https://127.0.0.1:{port}/metrics"
        with urllib.request.build_opener(*handlers).open(url, timeout=60) as response:
            return response.read().decode()

    def _refused_since(self, offset):
        with self._audit_log.open("rb") as log:
            log.seek(offset)
            *lines, _ = log.read().split(b"\n")
        # The offset may fall inside a line.
        events = (json.loads(line) for line in lines if line.startswith(b'{"kind":"Event"'))
        return {
            f"{event['objectRef']['namespace']}/{labels['app']}"
            for event in events
            if event["responseStatus"]["code"] in (403, 422)
            if "app" in (labels := event["requestObject"]["metadata"].get("labels", {}))
        }


def _may_be_backing_off(obj):
    kind, status = obj["kind"], obj["status"]
    if kind == "PersistentVolumeClaim":
        return status["phase"] == "Pending"
    if kind == "Pod":
        # It may wait for a claim to be made, or for a disk to be attached.
        volumes = obj["spec"].get("volumes", ())
        has_claim = any(each.keys() & {"ephemeral", "persistentVolumeClaim"} for each in volumes)
        return has_claim and status["phase"] == "Pending"
    if kind == "Deployment":
        return lacks_replica_set(obj)
    if kind == "ReplicaSet":
        return status["replicas"] != obj["spec"]["replicas"]
    return kind in _OWNERS


def _changed(before, after):
    def essence(objects):
        return {
            f"{obj['kind']} {obj['metadata']['namespace']}/{obj['metadata']['name']}": (
                obj["metadata"]["uid"],
                stand_ins.is_terminating(obj),
                obj["spec"],
                # Each try gives a Deployment a new generation, and a condition a new message.
                obj["status"] | {"observedGeneration": 0, "conditions": _conditions(obj)},
            )
            for obj in objects
        }

    old, new = essence(before), essence(after)
    return [key for key in old | new if old.get(key) != new.get(key)]


def _conditions(obj):
    return {each["type"]: each["status"] for each in obj["status"].get("conditions") or ()}


def _on_a_timer(objects, refused, now):
    """What will still change, though no queue shows it."""
    for obj in objects:
        meta = obj["metadata"]
        if obj["kind"] == "Pod" and stand_ins.is_terminating(obj):
            deleted = datetime.fromisoformat(meta["deletionTimestamp"]).timestamp()
            waits = now <= deleted + meta["deletionGracePeriodSeconds"]
        elif obj["kind"] == "Job":
            waits = missing_pods(obj) and workload_of(obj) not in refused
        elif obj["kind"] == "PersistentVolumeClaim":
            waits = stand_ins.awaits_provisioner(obj)
        else:
            waits = False
        if waits:
            yield f"{obj['kind']} {meta['namespace']}/{meta['name']}"
