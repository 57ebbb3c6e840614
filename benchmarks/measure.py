"""Runs one contestant on one workload, on a control plane of its own. Linux only."""

import os
import statistics
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path

from kubesched.framework.api import ApiError
from kubesched.manifests import read_documents
from kubesched.sandbox import wait_until
from kubesched.sandbox.processes import free_port
from tests.support.plane import scheduled_condition
from tests.support.run import DEPLOY, start_kubesched

HERE = Path(__file__).parent
NO_LIMIT = {"clientConnection": {"qps": -1}}
# An encoding that neither contestant asks for, so that neither gains from the server's cache of it.
METADATA_ONLY = "application/json;as=PartialObjectMetadata;v=v1;g=meta.k8s.io"
PATIENCE = 300
# How long after a flow's end its last pods are waited for. kube-scheduler can be a minute behind.
FLOW_PATIENCE = 5


@dataclass
class Burst:
    pods_per_second: float
    cpu_per_pod: float | None = None
    """Seconds of the whole process, start-up included, until its last event is written."""
    peak_memory: int | None = None
    watch_drops: int = 0
    watch_lasted: bool = True


@dataclass
class SteadyFlow:
    cpu_per_pod: float
    """Seconds of the whole process, start-up included, for each pod that arrived."""
    cpu_per_pod_in_flow: float
    peak_memory: int
    median_latency: float
    tail_latency: float
    """The 99th percentile."""
    unbound: int
    """Pods still pending at the end. With any, latencies and CPU are lower bounds."""
    watch_lasted: bool


def upstream(plane, workload):
    return plane.start_scheduler(NO_LIMIT)


def kubesched(plane, workload, flags=(), config=NO_LIMIT):
    return start_kubesched(plane, config, flags, kubeconfig=plane.kubeconfig, wait_for=None)


def python_filter(plane, workload):
    profile = {"plugins": {"multiPoint": {"enabled": [{"name": "ReservedPool"}]}}}
    flags = ["--plugin", HERE / "per_node_filter.py"]
    return kubesched(plane, workload, flags, NO_LIMIT | {"profiles": [profile]})


def verbose(plane, workload):
    """With score summaries in the log, and the endpoint, which brings the flight recorder."""
    return kubesched(plane, workload, ["--v=4", f"--secure-port={free_port()}"])


def deploy_log(plane, workload):
    """With the log's flags of deploy/. There is no recorder, so the log pays for its summaries."""
    spec = read_documents(DEPLOY / "deployment.yaml")[0]["spec"]["template"]["spec"]
    flags = [each for each in spec["containers"][0]["args"] if each.startswith(("--v=", "--log"))]
    assert flags, "deploy/ sets no log level"
    return kubesched(plane, workload, flags)


def ceiling(plane, workload):
    nodes = cycle(each["metadata"]["name"] for each in workload.existing("Node"))
    placements = plane.write_json("placements", [[*key(pod), next(nodes)] for pod in workload.pods])
    command = [sys.executable, "-m", "benchmarks.ceiling", plane.kubeconfig, placements]
    return plane.spawn("ceiling", command, cwd=HERE.parent)


def key(pod):
    return pod["metadata"]["namespace"], pod["metadata"]["name"]


class Binds(threading.Thread):
    """Notes when each of these pods is first seen with a node.

    The server drops a watch that falls behind, and a fresh server does so after some twenty events.
    The next watch replays what was missed, but late. So the last bind must be seen by a watch that
    was already open.
    """

    def __init__(self, client, pods):
        super().__init__(daemon=True)
        self._client = client
        self._awaited = set(map(key, pods))
        self._seen = self._opened_at = self._revision()
        self.times = {}
        self.drops = 0
        self.start()

    def _revision(self):
        page = self._client.request("GET", "/api/v1/namespaces?limit=1")
        return int(page["metadata"]["resourceVersion"])

    def run(self):
        query = {"fieldSelector": "spec.nodeName!=", "accept": METADATA_ONLY}
        with suppress(ApiError):
            while True:
                for _, pod in self._client.watch("Pod", resourceVersion=str(self._seen), **query):
                    self._seen = int(pod["metadata"]["resourceVersion"])
                    if key(pod) in self._awaited:
                        self.times.setdefault(key(pod), time.perf_counter())
                    if len(self.times) == len(self._awaited):
                        return
                self.drops += 1
                self._opened_at = self._revision()

    def all_seen(self):
        watching, missing = self.is_alive(), len(self._awaited) - len(self.times)
        if missing and not watching:
            raise RuntimeError(f"The benchmark's watch failed, {missing} binds before the last.")
        return not missing

    @property
    def lasted(self):
        """Whether the latest event was seen as it happened, and not in a replay."""
        return not self.drops or self._seen > self._opened_at


def usage(process):
    """CPU seconds so far, and the peak of resident memory in bytes."""
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    status = Path(f"/proc/{process.pid}/status").read_text()
    peak = int(status.partition("VmHWM:")[2].split()[0]) * 1024
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK"), peak


def wait_for(process, condition, what, timeout=PATIENCE):
    def holds():
        # The ceiling exits, with status 0, before the watch has shown its last binds.
        if process.poll():
            process.check_running()
        return condition()

    wait_until(holds, what, timeout=timeout, every=0.2)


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
    binds, count = Binds(plane.client, workload.pods), len(workload.pods)
    started = time.perf_counter()
    process = contestant(plane, workload)
    wait_for(process, binds.all_seen, "all pods to be bound")
    first, last = min(binds.times.values()), max(binds.times.values())
    if contestant is ceiling:
        return Burst(count / (last - first), watch_drops=binds.drops, watch_lasted=binds.lasted)
    events = wait_for_last_event(process, plane.client)
    if events < count:
        print(f"{process.name} wrote only {events} events for {count} pods", file=sys.stderr)
    cpu, peak = usage(process)
    # A preemptor's work starts long before its bind, so there the clock starts with the process.
    seconds = last - (started if workload.preempts else first)
    return Burst(count / seconds, cpu / count, peak, binds.drops, binds.lasted)


def wait_for_rejections(process, client):
    """The cheap checks come first, since listing the pods takes the CPU from the scheduler."""

    def rejected():
        pending = client.list("Pod", fieldSelector="spec.nodeName=")
        return all(map(scheduled_condition, pending))

    wait_for(process, lambda: client.list("Event", limit="1"), "the first rejection")
    wait_for_last_event(process, client)
    wait_for(process, rejected, "the pods that fit nowhere to be rejected")


def play(flow, client, binds):
    """Returns when each pod was created. A slow request does not put off the next."""
    created = {}

    def arrive(pod):
        created[key(pod)] = time.perf_counter()
        client.create(pod)

    def leave(pod):
        if key(pod) in binds.times:
            client.delete("Pod", *reversed(key(pod)))

    steps = [(at, getattr(client, method), *rest) for at, method, *rest in flow.changes]
    for at, pod in flow.arrivals:
        steps += (at, arrive, pod), (at + flow.lifetime, leave, pod)
    started, requests = time.perf_counter(), []
    with ThreadPoolExecutor(16) as pool:
        for at, *call in sorted(steps, key=lambda step: step[0]):
            time.sleep(max(0, started + at - time.perf_counter()))
            requests.append(pool.submit(*call))
    for each in requests:
        each.result()
    return created


def steady_flow(plane, workload, contestant):
    client, flow = plane.client, workload.flow
    process = contestant(plane, workload)
    wait_for_rejections(process, client)
    binds = Binds(client, [pod for _, pod in flow.arrivals])
    cpu_before, _ = usage(process)
    created = play(flow, client, binds)
    with suppress(TimeoutError):
        wait_for(process, binds.all_seen, "the last pods to be bound", FLOW_PATIENCE)
    bound, end, (cpu, peak) = dict(binds.times), time.perf_counter(), usage(process)
    waits = [bound.get(pod, end) - at for pod, at in created.items()]
    return SteadyFlow(
        cpu_per_pod=cpu / len(created),
        cpu_per_pod_in_flow=(cpu - cpu_before) / len(created),
        peak_memory=peak,
        median_latency=statistics.median(waits),
        tail_latency=statistics.quantiles(waits, n=100, method="inclusive")[98],
        unbound=len(created) - len(bound),
        watch_lasted=binds.lasted,
    )
