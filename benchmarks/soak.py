"""Whether `kubesched run` leaks, as pods with ever new labels and selectors come and go.

    python -m benchmarks.soak [--pods 50000]

Starts a control plane on loopback. Passes if every queue and cache ends up empty, and memory
is within 10% of its level after the first fifth of the pods. Memory takes some 10,000 pods to
level off, so a short run can fail without a leak.
"""

import argparse
import json
import signal
import subprocess
import sys
import time

from kubesched.sandbox import wait_until
from tests.support.client import in_parallel
from tests.support.control_plane import ControlPlane
from tests.support.plane import node, pod, scheduled_condition
from tests.support.run import start_kubesched

NODES = 100
WAVES_AT_LEAST = 5
LARGEST_WAVE = 500
APP_SIZE = 5
ZONE = "topology.kubernetes.io/zone"
HOST = "kubernetes.io/hostname"
ALLOWED_GROWTH = 0.10


def churning_pod(index):
    """Each app has a label key and value of its own, and one of the kinds of rule that use them."""
    app = index // APP_SIZE
    labels = {"app": f"app-{app}", f"key-{app}": "yes", "pod": str(index)}
    own = {"labelSelector": {"matchLabels": {f"key-{app}": "yes"}}}
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    preferred = "preferredDuringSchedulingIgnoredDuringExecution"
    spread = own | {"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    nearby = {"weight": 1, "podAffinityTerm": own | {"topologyKey": HOST}}
    not_labelled = {"matchExpressions": [{"key": f"key-{app}", "operator": "DoesNotExist"}]}
    rules = [
        {"topologySpreadConstraints": [spread]},
        {"affinity": {"podAntiAffinity": {required: [own | {"topologyKey": HOST}]}}},
        {"affinity": {"podAffinity": {preferred: [nearby]}}},
        {"affinity": {"nodeAffinity": {required: {"nodeSelectorTerms": [not_labelled]}}}},
        {"tolerations": [{"key": f"key-{app}", "operator": "Exists"}]},
    ]
    fits_nowhere = {"nodeSelector": {f"key-{app}": "yes"}}
    rule = fits_nowhere if app % 20 == 19 else rules[app % len(rules)]
    made = pod(f"pod-{index}", cpu="10m", labels=labels, **rule)
    container = made["spec"]["containers"][0]
    container["image"] = f"app:{app}"
    container["resources"]["requests"]["memory"] = f"{1024 + index}Ki"
    return made


def run_wave(plane, indexes):
    """A node with a new name, label and taint also comes and goes with each wave."""
    client, visitor = plane.client, f"visitor-{indexes[0]}"
    taint = {"key": visitor, "effect": "PreferNoSchedule"}
    client.create(node(visitor, labels={visitor: "yes", ZONE: "zone-0"}, taints=[taint]))
    client.create_many(map(churning_pod, indexes))
    wait_until(
        lambda: all(map(scheduled_condition, client.list("Pod", fieldSelector="spec.nodeName="))),
        "the wave to be decided",
        timeout=600,
    )
    in_parallel(lambda index: client.delete("Pod", f"pod-{index}"), indexes)
    client.delete("Node", visitor)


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


def soak(plane, pods):
    """Returns the scheduler, and its memory after a fifth of the pods and after all of them."""
    nodes = [node(f"node-{i}", labels={ZONE: f"zone-{i % 3}"}) for i in range(NODES)]
    plane.client.create_many(nodes)
    scheduler = start_kubesched(plane, flags=["--logging-format=json"])
    wave = min(LARGEST_WAVE, pods // WAVES_AT_LEAST)
    early = None
    for start in range(0, pods, wave):
        done = min(start + wave, pods)
        run_wave(plane, range(start, done))
        scheduler.check_running()
        if early is None and done >= pods / 5:
            early = megabytes(scheduler)
        print(f"{done:,} pods: {megabytes(scheduler):.1f} MB", file=sys.stderr)
    late = megabytes(scheduler)
    in_parallel(lambda each: plane.client.delete("Node", each["metadata"]["name"]), nodes)
    return scheduler, early, late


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
        scheduler, early, late = soak(plane, options.pods)
        deadline = time.monotonic() + options.settle
        while (left := not_empty(scheduler)) and time.monotonic() < deadline:
            time.sleep(5)
    growth = late / early - 1
    print(f"Memory: {early:.1f} MB after a fifth, {late:.1f} MB at the end ({growth:+.1%})")
    print(f"Left in queues and caches: {left or 'nothing'}")
    return int(bool(left) or growth > ALLOWED_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
