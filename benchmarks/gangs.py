"""How the cost of placing a gang grows with its size, and the cost of one that does not fit.

python -m benchmarks.gangs [--runs N]
"""

import argparse
import statistics
import time

from benchmarks.offline import typed
from benchmarks.workloads import app_pod, nodes
from kubesched.manifests import Manifests
from kubesched.plugins.coscheduling import LABEL, Coscheduling, PodGroup
from kubesched.scheduler.collector import short_pauses
from kubesched.scheduler.config import load_config
from kubesched.simulate.simulation import Simulation

NODES = 2000
SIZES = 2000, 8000


def cpu_seconds(size, fits):
    """From the members' arrival until they are bound, or all have been told why not."""
    meta = {"name": "gang", "namespace": "default", "uid": "gang"}
    group = PodGroup.from_dict({"metadata": meta, "spec": {"minMember": size}})
    members = [app_pod(i, cpu=1 if fits or i else 17) for i in range(size)]
    for each in members:
        each["metadata"]["labels"][LABEL] = "gang"
    members = list(map(typed, members))
    with short_pauses(), Simulation(load_config(None, [Coscheduling])) as simulation:
        simulation.load(Manifests([group, *map(typed, nodes(NODES))]))
        simulation.run(0)
        started = time.process_time()
        for each in members:
            simulation.api.restore(each)
        simulation.run(0)
        elapsed = time.process_time() - started
        assert sum(each.placed for each in simulation.pod_outcomes()) == size * fits
    return elapsed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    runs = parser.parse_args().runs
    for fits, name in ((True, "fits"), (False, "one member fits nowhere")):
        pairs = [[cpu_seconds(size, fits) for size in SIZES] for _ in range(runs)]
        small, large = map(statistics.median, zip(*pairs, strict=True))
        ratios = sorted(second / first for first, second in pairs)
        print(
            f"{name}: {SIZES[0]} members {small:.2f} s, {SIZES[1]} members {large:.2f} s; "
            f"{statistics.median(ratios):.2f} times ({ratios[0]:.2f} to {ratios[-1]:.2f})"
        )


if __name__ == "__main__":
    main()
