"""Asks the real kube-scheduler about each probe of a case.

The cluster is loaded first, with the probes held back by a scheduling gate, since claims must
name their owner's UID. A new kube-scheduler then starts behind a proxy that lets no write through,
so every probe meets the same cluster. One probe at a time is released, observed and deleted. The
answer is read from the writes that the scheduler tried and from its log.
"""

import copy
import json
import re
from contextlib import contextmanager
from functools import partial

from kubesched.sandbox import wait_until
from tests.differential.generator.gated_devices import RULES_API
from tests.support.client import in_parallel
from tests.support.conformance import features_of
from tests.support.conformance_picks import devices_of
from tests.support.control_plane import NEEDS_CONTROLLERS, ControlPlane
from tests.support.plane import pod as plain_pod
from tests.support.proxy import Fault, FaultProxy

_HOLD = [{"name": "example.com/recorder"}]
# Without these, a pod can state its own priority and overhead, and comes back with less added.
_UNWANTED_ADMISSION = ("Priority", "RuntimeClass", "DefaultTolerationSeconds")
# An object is created after those whose UID it may hold.
_WAVES = {"Namespace": 0, "Pod": 1, "PersistentVolume": 3}
_LOGGING = (
    "schedule_one=10,scheduling_queue=4,preemption=2,default_binder=3,"
    "assume_cache=4,dynamicresources=5"
)
_GATED = "Status after running PreEnqueue plugin"
_SETTINGS = {
    "percentageOfNodesToScore": 100,  # as kubesched does by default
    "parallelism": 1,
    "podInitialBackoffSeconds": 3600,
    "podMaxBackoffSeconds": 3600,
    "clientConnection": {"qps": -1, "contentType": "application/json"},
}


@contextmanager
def recording(binaries, gates=None):
    """Starts a control plane, and yields a function from a generated case to a recorded one."""
    disabled = (*NEEDS_CONTROLLERS, *_UNWANTED_ADMISSION)
    alpha = [RULES_API] if gates and gates.get("DRADeviceTaints") else []
    with ControlPlane(
        binaries=binaries, disabled_admission=disabled, feature_gates=gates, runtime_config=alpha
    ) as plane:
        yield lambda draft: _record(plane, draft)


def _record(plane, draft):
    try:
        objects, pods = _load(plane.client, draft)
        with FaultProxy(plane) as proxy:
            session = _Session(plane, proxy, draft, objects)
            probes = [
                session.ask(pod, probe["pod"])
                for pod, probe in zip(pods, draft["probes"], strict=True)
            ]
            session.scheduler.stop()
    finally:
        plane.wipe()
    return draft | {"objects": objects, "probes": probes}


def _load(client, draft):
    """Returns the objects and the held probes as the server has them."""
    wanted = draft["objects"] + [_held(probe["pod"]) for probe in draft["probes"]]
    stored, uids = {}, {}
    for wave in range(max(_WAVES.values()) + 1):
        batch = {i: obj for i, obj in enumerate(wanted) if _WAVES.get(obj["kind"], 2) == wave}
        created = in_parallel(partial(_create, client, uids), batch.values())
        stored |= zip(batch, created, strict=True)
        uids |= {wanted[i]["metadata"]["uid"]: stored[i]["metadata"]["uid"] for i in batch}
    ordered = [stored[i] for i in range(len(wanted))]
    split = len(draft["objects"])
    return [_tidy(client.get("Namespace", "default")), *ordered[:split]], ordered[split:]


def _held(pod):
    pod = copy.deepcopy(pod)
    pod["spec"].setdefault("schedulingGates", _HOLD)
    # Set only on release, or the other probes would meet this one as a nominee.
    pod["status"].pop("nominatedNodeName", None)
    return pod


def _create(client, uids, obj):
    obj = json.loads(re.sub(r'uid-of-[^"]+', lambda old: uids.get(old[0], old[0]), json.dumps(obj)))
    del obj["metadata"]["uid"]
    is_deleted = obj["metadata"].pop("deletionTimestamp", None)
    created = client.create(obj, status=obj["kind"] != "Node")
    if is_deleted:
        client.delete(*_address(obj), grace=3600)
        created = client.get(*_address(obj))
    return _tidy(created)


def _tidy(obj):
    obj["metadata"].pop("managedFields", None)
    return obj


def _address(obj):
    return obj["kind"], obj["metadata"]["name"], obj["metadata"].get("namespace", "default")


class _Session:
    """One kube-scheduler on one cluster."""

    def __init__(self, plane, proxy, draft, objects):
        config, self._features = draft["config"], features_of(draft)
        self._client, self._proxy, self._objects = plane.client, proxy, objects
        # Evictions, deallocations and status seem to succeed. All that would bind a pod fails,
        # which makes the scheduler forget it and release what it had reserved.
        proxy.inject(Fault.PRETEND, method="POST|PUT|PATCH", path="/status$|/events")
        proxy.inject(Fault.PRETEND, method="DELETE")
        proxy.inject(Fault.ERROR, method="POST|PUT|PATCH", status=403)
        self.scheduler = plane.start_scheduler(
            (config or {}) | _SETTINGS, [f"--vmodule={_LOGGING}"], kubeconfig=proxy.kubeconfig
        )
        self._wait_for_sync()

    def _wait_for_sync(self):
        """Has one pod attempted, and notes which plugin gates each probe from then on.

        PreEnqueue plugins run in random order, so another may have got in before our gate. It
        will then not be asked again on release.
        """
        self._release(self._client.create(plain_pod("warm-up", schedulingGates=_HOLD)), None)
        self._client.delete("Pod", "warm-up")
        self._log_start = 0
        self._gated_by = {e["pod"]: e["plugin"] for message, e in self._log() if message == _GATED}

    def ask(self, pod, wanted):
        kind, name, namespace = _address(pod)
        expect = {"outcome": "gated"}
        if pod["spec"]["schedulingGates"] == _HOLD:
            if self._gated_by[f"{namespace}/{name}"] == "SchedulingGates":
                pod, expect = self._release(pod, wanted["status"].get("nominatedNodeName"))
            else:
                del pod["spec"]["schedulingGates"], pod["status"]["conditions"]
        elif f"{namespace}/{name}" not in self._gated_by:
            raise AssertionError(f"kube-scheduler did not gate {name}")
        self._client.delete(kind, name, namespace)
        return {"pod": pod, "expect": expect}

    def _release(self, pod, nominated_node):
        kind, name, namespace = _address(pod)
        self._key = f"{namespace}/{name}"
        self._status_path = f"{self._client.path(kind, name, namespace)}/status"
        self._first_request = len(self._proxy.requests)
        self._log_start = self.scheduler.log_path.stat().st_size
        if nominated_node:
            self._client.patch_status(kind, name, {"nominatedNodeName": nominated_node}, namespace)
        pod = _tidy(self._client.patch(kind, name, {"spec": {"schedulingGates": None}}, namespace))
        del pod["status"]["conditions"]
        return pod, wait_until(lambda: self._answer(pod), f"an answer for {name}", every=0.004)

    def _answer(self, pod):
        """Returns None until the attempt has ended."""
        self.scheduler.check_running()
        writes = [r for r in self._proxy.requests[self._first_request :] if r.method != "GET"]
        # A nomination may be set or cleared by a write of its own.
        own = (r for r in writes if r.path == self._status_path and b'"conditions"' in r.body)
        failure = next(own, None)
        log = self._log()
        if failure is None:
            gates = {entry["plugin"] for entry in self._about(log, _GATED)} - {"SchedulingGates"}
            return {"outcome": "gated"} if gates else None
        condition = json.loads(failure.body)["status"]["conditions"][0]
        if condition["message"].endswith("injected fault"):
            binding = self._about(log, "Attempting to bind pod to node")
            return self._fit(pod, (binding or self._about(log, "Plugin failed"))[0]["node"], log)
        if condition["reason"] == "SchedulerError":
            return {"outcome": "error", "message": condition["message"]}
        expect = {"outcome": "unschedulable", "feasible": [], "message": condition["message"]}
        if target := self._about(log, "the target node for the preemption is determined"):
            finished = self._about(log, "Async Preemption finished completely")
            if self._features.async_preemption and not finished:
                return None
            deleted = [
                r for r in self._proxy.requests[self._first_request :] if r.method == "DELETE"
            ]
            victims = sorted("/".join(r.path.split("/")[-3::2]) for r in deleted)
            expect |= {"outcome": "preempts", "node": target[0]["node"], "victims": victims}
        return expect

    def _fit(self, pod, node, log):
        expect = {"outcome": "fits"}
        totals = self._about(log, "Calculated node's final score for pod")
        if totals:
            expect["totals"] = {entry["node"]: int(entry["score"]) for entry in totals}
            expect["feasible"] = sorted(expect["totals"])
            expect["scores"] = {name: {} for name in expect["totals"]}
            for entry in self._about(log, "Plugin scored node for pod"):
                expect["scores"][entry["node"]][entry["plugin"]] = int(entry["score"])
        elif node == pod["status"].get("nominatedNodeName"):
            expect["node"] = node  # Upstream looked at no other node.
        else:
            expect["feasible"] = [node]
        if picks := self._picks(node, log):
            expect["picks"] = {"node": node, **picks}
        return expect

    def _picks(self, node, log):
        picks = {}
        assumed = [entry for message, entry in log if message == "Assumed object"]
        if volumes := [e["cacheKey"] for e in assumed if e["description"] == "v1.PersistentVolume"]:
            picks["volumes"] = sorted(volumes)
        allocations = [
            e for message, e in log if message == "Reserved resource in allocation result"
        ]
        if allocations and self._has_one_slice_per_driver(node):
            picks["devices"] = {
                entry["claim"]: devices_of(json.loads(entry["allocation"])) for entry in allocations
            }
        return picks

    def _has_one_slice_per_driver(self, node):
        """Upstream tries the slices of a node in random order, those with conditions last."""
        slices = [obj["spec"] for obj in self._objects if obj["kind"] == "ResourceSlice"]
        drivers = [
            (spec["driver"], "bindingConditions" in spec["devices"][0])
            for spec in slices
            if spec.get("nodeName", node) == node
        ]
        return len(drivers) == len(set(drivers))

    def _about(self, log, wanted):
        return [
            entry
            for message, entry in log
            if message == wanted and self._key in (entry.get("pod"), entry.get("preemptor"))
        ]

    def _log(self):
        """Parses what has been logged since the probe's release into (message, fields)."""
        with self.scheduler.log_path.open("rb") as file:
            file.seek(self._log_start)
            text = file.read().decode(errors="replace")
        return [
            (
                message,
                {key: quoted or block or bare for key, quoted, block, bare in _FIELD.findall(rest)},
            )
            for message, rest in _ENTRY.findall(text)
        ]


# klog's text format. A value of several lines stands indented between `<` and `>`.
_ENTRY = re.compile(r'^[IE]\d{4} [^\]]*\] "([^"]*)"(.*(?:\n[\t ].*)*)\n', re.MULTILINE)
_FIELD = re.compile(r' (\w+)=(?:"((?:[^"\\]|\\.)*)"|<\n((?:\t.*\n)*) >|(\S+))')
