"""What a decision costs in the simulator as the cluster grows, and how soon commands start.

python -m benchmarks.offline [--workload NAME]... [--quick]
"""

import argparse
import gc
import statistics
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from benchmarks.workloads import APPS, RULES, app_pod, nodes
from kubesched.manifests import Manifests
from kubesched.scheduler.collector import short_pauses
from kubesched.scheduler.config import load_config
from kubesched.simulate.simulation import Simulation
from tests.support.objects import parse_object

NODES = 5000
PODS = 5000
RUNNING, RUNNING_APPS = 150_000, 3000


def typed(raw):
    raw["metadata"]["uid"] = f"{raw['kind']}-{raw['metadata']['name']}"
    return parse_object(raw)


def seconds_per_pod(rule, node_count=NODES, pods=PODS, running=0, apps=APPS):
    """From a pod's arrival to its binding, with the nodes and running pods already loaded."""
    setting = [typed(each) for each in nodes(node_count)]
    for i in range(running):
        # Each app's pods are on different nodes, so that they keep their own rules.
        on = f"node-{(i + i // apps) % node_count}"
        fields = rule(i, apps) | {"cpu": "100m", "nodeName": on}
        setting.append(typed(app_pod(i, apps, prefix="running", **fields)))
    pending = [typed(app_pod(i, apps, **rule(i, apps))) for i in range(pods)]
    with Simulation(load_config()) as simulation:
        simulation.load(Manifests(setting))
        simulation.run()
        started = time.perf_counter()
        for each in pending:
            simulation.api.restore(each)
        simulation.run()
        elapsed = time.perf_counter() - started
        assert sum(each.placed for each in simulation.pod_outcomes()) == pods
    return elapsed / pods


@contextmanager
def pauses():
    """Collects the length of each garbage collection."""
    lengths, started = [], [0.0]

    def note(phase, info):
        if phase == "start":
            started[0] = time.perf_counter()
        else:
            lengths.append(time.perf_counter() - started[0])

    gc.callbacks.insert(0, note)
    try:
        yield lengths
    finally:
        gc.callbacks.remove(note)


def start_up(*arguments):
    command = [Path(sys.executable).with_name("kubesched"), *arguments]
    times = []
    for _ in range(7):
        started = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True)
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workload", action="append", choices=RULES)
    parser.add_argument("--quick", action="store_true", help="only 5,000 empty nodes")
    options = parser.parse_args()
    print(f"{'µs per pod':20}{'empty':>8}{'full':>16}{'50,000 nodes':>16}{'longest GC':>13}")
    for name in options.workload or RULES:
        rule = RULES[name]
        with short_pauses(), pauses() as lengths:
            empty = seconds_per_pod(rule)
            row = f"{name:20}{empty * 1e6:8.0f}"
            if not options.quick:
                full = seconds_per_pod(rule, running=RUNNING, apps=RUNNING_APPS)
                large = seconds_per_pod(rule, node_count=10 * NODES, pods=PODS // 5)
                row += "".join(
                    f"{each * 1e6:9.0f} ({each / empty:3.1f}x)" for each in (full, large)
                )
        print(f"{row}{max(lengths, default=0) * 1000:10.0f} ms", flush=True)
        gc.collect()
    if not options.quick:
        print(f"kubesched --help: {start_up('--help'):.2f} s")
        print(f"kubesched explain on the demo: {start_up('explain', '-f', 'examples/shop'):.2f} s")


if __name__ == "__main__":
    main()
