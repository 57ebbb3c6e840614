"""Runs one contestant on one workload, on a control plane of its own. Linux only."""

import os
import shutil
import statistics
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from benchmarks.workloads import app_pod
from kubesched.apiclient.client import NoAnswer
from kubesched.sandbox import wait_until
from tests.support.control_plane import ControlPlane
from tests.support.run import start_kubesched

NO_LIMIT = {"clientConnection": {"qps": -1}}
# An encoding that neither contestant asks for, so that neither gains from the server's cache of it.
METADATA_ONLY = "application/json;as=PartialObjectMetadata;v=v1;g=meta.k8s.io"
PATIENCE = 600
TRICKLE_PODS, TRICKLE_PER_SECOND, TRICKLE_ALIVE = 200, 10, 20


@dataclass
class Result:
    pods_per_second: float
    cpu_per_pod: float
    """Seconds of the whole process, start-up included, until its last event is written."""
    peak_memory: int
    latencies: tuple[float, float] | None = None
    """Median and 99th percentile."""


def upstream(plane, workload):
    return plane.start_scheduler(NO_LIMIT)


def kubesched(plane, workload, flags=()):
    config = dict(NO_LIMIT)
    if workload.plugin:
        flags = [*flags, "--plugin", Path(workload.plugin).resolve()]
        enabled = {"multiPoint": {"enabled": [{"name": "ReservedPool"}]}}
        config["profiles"] = [{"plugins": enabled}]
    return start_kubesched(plane, config, flags, kubeconfig=plane.kubeconfig, wait_for=None)


def ceiling(plane, workload):
    command = [sys.executable, "-m", "benchmarks.ceiling", str(plane.kubeconfig)]
    return plane.spawn("ceiling", command, env={"PYTHONPATH": os.getcwd()})


@contextmanager
def prepared(workload):
    """Creates the objects once. Gives a function that starts a new plane on a copy of them."""
    with tempfile.TemporaryDirectory() as folder:
        original = Path(folder, "original")
        with ControlPlane(etcd_data=original) as plane:
            for batch in (*workload.setting, workload.pods):
                plane.client.create_many(batch)

        @contextmanager
        def fresh_plane():
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                copy = shutil.copytree(original, Path(scratch, "etcd"))
                with ControlPlane(etcd_data=copy) as plane:
                    yield plane

        yield fresh_plane


class Binds(threading.Thread):
    """Notes when each pod is first seen with a node."""

    def __init__(self, client):
        super().__init__(daemon=True)
        self._client = client
        self._version = client.request("GET", "/api/v1/pods?limit=1")["metadata"]["resourceVersion"]
        self.times = {}
        self.start()

    def run(self):
        query = {"fieldSelector": "spec.nodeName!=", "accept": METADATA_ONLY}
        # The server hangs up on a watch that falls behind. It ends for good when the plane stops.
        with suppress(NoAnswer):
            while True:
                for change, pod in self._client.watch(
                    "Pod", resourceVersion=self._version, **query
                ):
                    self._version = pod["metadata"]["resourceVersion"]
                    if change == "ADDED":
                        self.times[pod["metadata"]["name"]] = time.perf_counter()


def usage(process):
    """CPU seconds so far, and the peak of resident memory in bytes."""
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    status = Path(f"/proc/{process.pid}/status").read_text()
    peak = int(status.partition("VmHWM:")[2].split()[0]) * 1024
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK"), peak


def wait_for(process, condition, what):
    def holds():
        process.check_running()
        return condition()

    wait_until(holds, what, timeout=PATIENCE, every=0.2)


def wait_for_last_event(process, client):
    """Until the number of events has stood still for a second, since some may be dropped."""
    history = []

    def still():
        page = client.request("GET", "/api/v1/events?limit=1")
        history.append(page["metadata"].get("remainingItemCount", 0))
        return len(history) > 5 and history[-1] == history[-6]

    wait_for(process, still, "the last event")
    return history[-1] + 1


def burst(plane, workload, contestant):
    binds, count = Binds(plane.client), len(workload.pods)
    started = time.perf_counter()
    process = contestant(plane, workload)
    wait_for(process, lambda: len(binds.times) >= count, "all pods to be bound")
    events = wait_for_last_event(process, plane.client)
    if events < count:
        print(f"  ({process.name} wrote only {events} events for {count} pods)")
    cpu, peak = usage(process)
    # A preemptor's work starts long before its bind, so there the clock starts with the process.
    first = started if workload.preempts else min(binds.times.values())
    last = max(binds.times.values())
    return Result(count / (last - first), cpu / count, peak)


def trickle(plane, workload, contestant):
    client, binds = plane.client, Binds(plane.client)
    process = contestant(plane, workload)
    last = workload.pods[-1]["metadata"]["name"]
    wait_for(process, lambda: client.get("Pod", last)["status"].get("conditions"), "rejections")
    wait_for_last_event(process, client)
    cpu_before, _ = usage(process)
    created, started = {}, time.perf_counter()
    for index in range(TRICKLE_PODS):
        time.sleep(max(0, started + index / TRICKLE_PER_SECOND - time.perf_counter()))
        created[f"visitor-{index}"] = time.perf_counter()
        client.create(app_pod(index, prefix="visitor"))
        if (leaving := f"visitor-{index - TRICKLE_ALIVE}") in binds.times:
            client.delete("Pod", leaving)
    wait_for(process, lambda: len(binds.times) >= TRICKLE_PODS, "the visitors to be bound")
    cpu, peak = usage(process)
    waits = [binds.times[name] - at for name, at in created.items()]
    latencies = statistics.median(waits), statistics.quantiles(waits, n=100)[98]
    rate = TRICKLE_PODS / (max(binds.times.values()) - started)
    return Result(rate, (cpu - cpu_before) / TRICKLE_PODS, peak, latencies)
