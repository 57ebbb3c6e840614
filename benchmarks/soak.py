"""Whether `kubesched run` leaks, as pods with ever new labels and selectors come and go.

    python -m benchmarks.soak [--pods 50000]

Starts a control plane on loopback. With each wave of pods, nodes are replaced and pods preempt.
Other pods stay pending from start to end, and the API server restarts twice. It passes if every
queue and cache ends up empty, and memory levels off. That takes some 10,000 pods, so a short run
can fail without a leak.
"""

import argparse
import json
import signal
import statistics
import subprocess
import sys
import time

from benchmarks.tables import print_header, print_row
from benchmarks.workloads import PREFERRED, REQUIRED, made
from kubesched.sandbox import wait_until
from tests.support.client import in_parallel
from tests.support.control_plane import ControlPlane
from tests.support.plane import node, pod, scheduled_condition
from tests.support.run import start_kubesched

NODES = 100
NODES_REPLACED = 5
PREEMPTORS = 5
STUCK_PODS = 50
WAVES_AT_LEAST = 5
LARGEST_WAVE = 500
APP_SIZE = 5
ZONE = "topology.kubernetes.io/zone"
HOST = "kubernetes.io/hostname"
ALLOWED_GROWTH = 0.10
"""From the end of the first fifth of the waves to the end of the last."""
ALLOWED_LATE_GROWTH = 0.02
"""From the fourth fifth to the last, by their medians."""


def churning_pod(index):
    """Each app has a label key and value of its own, and one of the kinds of rule that use them."""
    app = index // APP_SIZE
    labels = {"app": f"app-{app}", f"key-{app}": "yes", "pod": str(index)}
    own = {"labelSelector": {"matchLabels": {f"key-{app}": "yes"}}}
    spread = own | {"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    nearby = {"weight": 1, "podAffinityTerm": own | {"topologyKey": HOST}}
    not_labelled = {"matchExpressions": [{"key": f"key-{app}", "operator": "DoesNotExist"}]}
    rules = [
        {"topologySpreadConstraints": [spread]},
        {"affinity": {"podAntiAffinity": {REQUIRED: [own | {"topologyKey": HOST}]}}},
        {"affinity": {"podAffinity": {PREFERRED: [nearby]}}},
        {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [not_labelled]}}}},
        {"tolerations": [{"key": f"key-{app}", "operator": "Exists"}]},
    ]
    fits_nowhere = {"nodeSelector": {f"key-{app}": "yes"}}
    rule = fits_nowhere if app % 20 == 19 else rules[app % len(rules)]
    result = pod(f"pod-{index}", cpu="10m", labels=labels, **rule)
    container = result["spec"]["containers"][0]
    container["image"] = f"app:{app}"
    container["resources"]["requests"]["memory"] = f"{1024 + index}Ki"
    return result


def stuck_pod(index):
    """Some are gated, and the others are woken by every node or pod that comes or goes."""
    absent = {"labelSelector": {"matchLabels": {"app": "absent"}}, "topologyKey": HOST}
    obstacles = [
        {"cpu": 1000 + index, "priorityClassName": "high"},
        {"nodeSelector": {"pool": f"retired-{index}"}},
        {"affinity": {"podAffinity": {REQUIRED: [absent]}}},
        {"schedulingGates": [{"name": "quota"}]},
    ]
    return pod(f"stuck-{index}", **obstacles[index % len(obstacles)])


def ordinary_node(index):
    return node(f"node-{index}", labels={ZONE: f"zone-{index % 3}", f"batch-{index}": "yes"})


def preempt(client, name):
    """A node with a new label and taint is filled, and each preemptor then evicts one pod."""
    taint = {"key": name, "effect": "NoSchedule"}
    there = {"nodeSelector": {name: "yes"}, "tolerations": [{"key": name, "operator": "Exists"}]}
    client.create(node(name, cpu=PREEMPTORS, labels={name: "yes"}, taints=[taint]))
    numbers, own = range(PREEMPTORS), {"cpu": 1, "labels": {"wave": name}, **there}

    def running():
        pods = client.list(
            "Pod", labelSelector=f"wave={name}", fieldSelector=f"spec.nodeName={name}"
        )
        return {each["metadata"]["name"] for each in pods}

    for role, priority in ("victim", ""), ("preemptor", "high"):
        names = {f"{name}-{role}-{i}" for i in numbers}
        client.create_many(pod(each, priorityClassName=priority, **own) for each in names)
        wait_until(lambda names=names: running() == names, f"each {role} to be bound", timeout=600)
    in_parallel(lambda each: client.delete("Pod", each), names)
    client.delete("Node", name)


def run_wave(client, number, indexes):
    """The oldest nodes are replaced while pods are still on them."""

    def decided():
        return all(map(scheduled_condition, client.list("Pod", fieldSelector="spec.nodeName=")))

    client.create_many(map(churning_pod, indexes))
    preempt(client, f"contested-{number}")
    wait_until(decided, "the wave to be decided", timeout=600)
    for index in range(number * NODES_REPLACED, (number + 1) * NODES_REPLACED):
        client.delete("Node", f"node-{index}")
        client.create(ordinary_node(NODES + index))
    in_parallel(lambda index: client.delete("Pod", f"pod-{index}"), indexes)


def restart_apiserver(plane):
    """With etcd's history gone, the scheduler must list everything again."""
    plane.kill_apiserver()
    plane.compact()
    plane.start_apiserver()


def megabytes(process):
    kilobytes = subprocess.check_output(["ps", "-o", "rss=", "-p", str(process.pid)])
    return int(kilobytes) / 1024


def not_empty(scheduler):
    """The queues and caches that still hold something, as SIGUSR2 logs them."""

    def reports():
        return [line for line in scheduler.log().splitlines() if "Sizes of queues" in line]

    before = len(reports())
    scheduler.send_signal(signal.SIGUSR2)
    sizes = json.loads(wait_until(lambda: reports()[before:], "the sizes in the log")[0])
    return {
        name: size
        for name, size in sizes.items()
        if name not in ("ts", "v") and isinstance(size, int) and size
    }


def soak(plane, pods, restarts=(0.1, 0.5)):
    """Returns the scheduler and its memory after each wave. `restarts` are shares of the waves."""
    client = plane.client
    client.create(made("scheduling.k8s.io/v1", "PriorityClass", "high", value=100))
    client.create_many(map(ordinary_node, range(NODES)))
    scheduler = start_kubesched(plane, flags=["--logging-format=json"])
    client.create_many(map(stuck_pod, range(STUCK_PODS)))
    size, memory = min(LARGEST_WAVE, pods // WAVES_AT_LEAST), []
    waves = [range(start, min(start + size, pods)) for start in range(0, pods, size)]
    for number, indexes in enumerate(waves):
        if number in (round(share * len(waves)) for share in restarts):
            restart_apiserver(plane)
        run_wave(client, number, indexes)
        scheduler.check_running()
        memory.append(megabytes(scheduler))
        print(f"{indexes.stop:,} pods: {memory[-1]:.1f} MB", file=sys.stderr)
    assert len(client.list("Pod", fieldSelector="spec.nodeName=")) == STUCK_PODS
    for kind in "Pod", "Node":
        client.request("DELETE", client.path(kind, namespace="default"))
    return scheduler, memory


def fifths(memory):
    return [memory[i * len(memory) // 5 : (i + 1) * len(memory) // 5] for i in range(5)]


def levels_off(memory):
    first, _, _, fourth, last = fifths(memory)
    growth = last[-1] / first[-1] - 1
    late_growth = statistics.median(last) / statistics.median(fourth) - 1
    return growth <= ALLOWED_GROWTH and late_growth <= ALLOWED_LATE_GROWTH


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--pods", type=int, default=50_000)
    parser.add_argument(
        "--settle",
        type=float,
        default=420,
        help="seconds to wait for caches to age out, which takes up to four minutes",
    )
    options = parser.parse_args(arguments)
    if options.pods < WAVES_AT_LEAST:
        parser.error(f"--pods must be at least {WAVES_AT_LEAST}")
    with ControlPlane() as plane:
        scheduler, memory = soak(plane, options.pods)
        deadline = time.monotonic() + options.settle
        while (left := not_empty(scheduler)) and time.monotonic() < deadline:
            time.sleep(5)
    levels = ", ".join(f"{part[-1]:.1f}" for part in fifths(memory))
    is_level = levels_off(memory)
    print_header("Pods", "MB after each fifth", "Memory levels off", "Left in queues and caches")
    print_row(f"{options.pods:,}", levels, "yes" if is_level else "no", str(left or "nothing"))
    return int(bool(left) or not is_level)


if __name__ == "__main__":
    sys.exit(main())
