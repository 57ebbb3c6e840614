"""What a busy cluster costs, in CPU time: one that is half full, and has pods that fit nowhere.

    python -m benchmarks.busy --release PATH [--case NAME]... [--nodes N]

PATH is a checkout of the last release, with its `.venv`. A "plain run" is that release's
`simulate` on the same cluster with no change.
"""

import argparse
import json
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from benchmarks.busy_cluster import ZONE, ZONES, BusyCluster, dump, node, obj, pod_spec, workload
from benchmarks.offline import typed
from kubesched.manifests import Manifests
from kubesched.scheduler.collector import short_pauses
from kubesched.scheduler.config import load_config
from kubesched.simulate.simulation import Simulation

DRAIN = ["--drain", f"{ZONE}={ZONES[0]}"]


def _file(path, content):
    path.write_text(json.dumps(content))
    return str(path)


def _deployment(folder, replicas, spec):
    new = workload("Deployment", "new", "team-0", spec, {"app": "new"}, replicas=replicas)
    del new["metadata"]["uid"], new["metadata"]["creationTimestamp"]
    return ["simulate", "-f", _file(folder / "new.json", new)]


def drain(folder, nodes):
    return ["simulate", *DRAIN]


def idle_week(folder, nodes):
    patch = {"kind": "Node", "metadata": {"name": "node-0", "labels": {"seen": "yes"}}}
    events = [{"at": "168h", "patch": patch}]
    scenario = {"apiVersion": "kubesched/v1", "kind": "Scenario", "events": events}
    return ["simulate", "--scenario", _file(folder / "week.json", scenario)]


def twins(folder, nodes):
    return _deployment(folder, 200 * nodes, pod_spec(100, 128, "batch"))


def preemption(folder, nodes):
    return _deployment(folder, 2 * nodes, pod_spec(6000, 4096, "critical"))


def capacity(folder, nodes, pool="spare"):
    """Evicted pods use the new nodes, but those left pending need the drained zone or a pool."""
    shape = node("shape", "general", ZONES[1])
    shape["metadata"]["labels"]["pool"] = pool
    return ["capacity", *DRAIN, "--nodes", _file(folder / "shape.json", shape)]


# The command's arguments, the number of nodes, and the target in plain runs.
COMMANDS = {
    "drain": (drain, 1000, 2.5),
    "idle-week": (idle_week, 100, 1.5),
    "twins": (twins, 100, 6),
    "preemption": (preemption, 300, 4),
    "capacity": (capacity, 100, 5),
    "capacity-few": (partial(capacity, pool="general"), 100, None),
}


def cpu_seconds(python, arguments):
    """The CPU seconds that the command took."""

    def used():
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    before, command = used(), [python, "-m", "kubesched", *arguments, "-o", "json"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return used() - before


def in_plain_runs(name, release, nodes):
    arguments, usual, target = COMMANDS[name]
    nodes = nodes or usual
    with tempfile.TemporaryDirectory() as folder:
        cluster = Path(folder, "cluster.json")
        cluster.write_text(dump(BusyCluster(nodes).objects))
        plain = cpu_seconds(release / ".venv/bin/python", ["simulate", "-f", cluster])
        took = cpu_seconds(sys.executable, [*arguments(Path(folder), nodes), "-f", cluster])
    result = f"{nodes:,} nodes: {took:.1f} s, or {took / plain:.1f} plain runs"
    return f"{result} (target: {target})" if target else result


def _pod(name, **more):
    spec = pod_spec(100, 128, priority="", **more)
    return typed(obj("v1", "Pod", name, "default", {"app": "app"}, spec=spec))


def _nodes(count):
    return [typed(node(f"node-{i}", "large", ZONES[i % 3])) for i in range(count)]


def _cpu_to_settle(simulation, reports, deleted=False):
    """The core alone gets the reports, as from a watch."""
    started = time.process_time()
    for each in reports:
        simulation.scheduler.notify(each, deleted)
    simulation.complete(simulation.scheduler.between_cycles(simulation.scheduler.drain))
    return time.process_time() - started


def gated(nodes):
    """A running pod is deleted while 5,000 have a scheduling gate."""
    running = [_pod(f"running-{i}", nodeName="node-0") for i in range(50)]
    waiting = [_pod(f"gated-{i}", schedulingGates=[{"name": "quota"}]) for i in range(5000)]
    with Simulation(load_config(), timing=True) as simulation:
        simulation.load(Manifests([*_nodes(nodes or 100), *running, *waiting]))
        simulation.run()
        took = statistics.median(_cpu_to_settle(simulation, [pod], True) for pod in running)
    return f"{took * 1000:.2f} ms for a deletion (target: 2)"


def node_updates(nodes):
    """Before each pod, one node changes an annotation and another sends a heartbeat."""
    setting = _nodes(nodes or 20_000)
    spread = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"}
    spread["labelSelector"] = {"matchLabels": {"app": "app"}}
    rules = {"nodeSelector": {"pool": "large"}, "topologySpreadConstraints": [spread]}
    quiet, busy = [], []
    with Simulation(load_config(), timing=True) as simulation:
        simulation.load(Manifests(setting))
        simulation.run()
        for i in range(400):
            if is_busy := i // 20 % 2:
                beat = {"type": "Ready", "status": "True", "lastHeartbeatTime": f"{i}"}
                note = {"resourceVersion": str(10**6 + i), "annotations": {"checked": str(i)}}
                updates = [
                    setting[i % len(setting)].patched({"metadata": note}),
                    setting[-1].patched({"status": {"conditions": [beat]}}),
                ]
            else:
                updates = []
            applying, pod = _cpu_to_settle(simulation, updates), _pod(f"pod-{i}", **rules)
            started = time.process_time()
            simulation.api.restore(pod)
            simulation.run()
            (busy if is_busy else quiet).append((time.process_time() - started, applying))
        assert all(each.placed for each in simulation.pod_outcomes())
    (pod, idle), (disturbed, updating) = (
        map(statistics.median, zip(*times, strict=True)) for times in (quiet, busy)
    )
    return (
        f"{len(setting):,} nodes: {disturbed / pod:.2f} times the CPU per pod (target: 1.2), "
        f"and {(updating - idle) / 2 * 1000:.2f} ms to take in an update"
    )


IN_PROCESS = {"gated": gated, "node-updates": node_updates}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--release", type=Path, help="needed for all but " + ", ".join(IN_PROCESS))
    parser.add_argument("--case", action="append", choices=[*COMMANDS, *IN_PROCESS])
    parser.add_argument("--nodes", type=int, help="in place of each case's own number")
    options = parser.parse_args()
    names = options.case or [*COMMANDS, *IN_PROCESS]
    if options.release is None and COMMANDS.keys() & names:
        parser.error("give --release, a checkout of the last release with its .venv")
    for name in names:
        if name in COMMANDS:
            result = in_plain_runs(name, options.release, options.nodes)
        else:
            with short_pauses():
                result = IN_PROCESS[name](options.nodes)
        print(f"{name:14}{result}", flush=True)


if __name__ == "__main__":
    main()
