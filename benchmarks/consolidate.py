"""What `consolidate` saves on a busy cluster, beside draining one node at a time.

    python -m benchmarks.consolidate [--nodes 60] [--seeds 5] [--no-baseline]

The baseline tries each node once, the emptiest first, and drains it for good if the gate of
`simulate --drain` passes. It runs without the pods that are pending from the start, which no
drain helps: retrying them would take most of its time, and they can only stand in its way.
"""

import argparse
import os
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import kubesched
from benchmarks.busy_cluster import BusyCluster
from kubesched.manifests import load
from kubesched.questions.cases import Baseline, Case
from kubesched.questions.gate import Gate
from kubesched.questions.question import Question
from kubesched.scheduler.config import load_config


def one_at_a_time(size, seed):
    """The CPUs that are kept."""
    sys.setrecursionlimit(20 * size + 1000)
    objects = BusyCluster(size, seed).objects
    pods = [each for each in objects if each["kind"] == "Pod"]
    running = [each for each in pods if "nodeName" in each["spec"]]
    owners = [each["metadata"]["ownerReferences"][0]["name"] for each in running]
    others = [each for each in objects if each["kind"] != "Pod"]
    for each in others:
        if (name := each["metadata"]["name"]).startswith("stuck") and "replicas" in each["spec"]:
            each["spec"]["replicas"] = owners.count(f"{name.removesuffix('-first')}-first")
    with Baseline(Question(load(others + running)), load_config(), 0, Gate()).settled() as settled:
        nodes = list(settled.simulation.scheduler.cluster.nodes)
        nodes.sort(key=lambda node: node.requested("cpu") / node.allocatable("cpu"))
        return kept_of([(node.name, node.allocatable("cpu") / 1000) for node in nodes], settled)


def kept_of(nodes, settled):
    """A copy in which a drain has passed goes on with the rest, so that no drain is run twice."""

    def drained(at, copy):
        failed = copy.judge(Case(drain=[nodes[at][0]])).failures
        return None if failed else kept_of(nodes[at + 1 :], copy)

    for at in range(len(nodes)):
        if (rest := settled.on_copy(partial(drained, at))) is not None:
            return rest + sum(cpus for _, cpus in nodes[:at])
    return sum(cpus for _, cpus in nodes)


def measure(size, seed):
    """The CPUs before and after."""
    objects = BusyCluster(size, seed).objects
    started, cpu = time.monotonic(), sum(os.times()[:4])
    result = kubesched.load(objects).consolidate()
    took = f"{time.monotonic() - started:.0f} s, {sum(os.times()[:4]) - cpu:.0f} s of CPU"
    assert result.ok, result
    summary = result.to_dict()["summary"]
    before, after, bound = (summary[key] for key in ("costBefore", "costAfter", "lowerBound"))
    line = f"keeps {after:,.0f} of {before:,.0f} CPUs, {after / bound - 1:.1%} over the bound"
    print(f"{size:,} nodes, seed {seed}: {line} ({took})", flush=True)
    return before, after


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=60)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--no-baseline", action="store_true")
    options = parser.parse_args()
    plans = [measure(options.nodes, seed) for seed in range(options.seeds)]
    if not options.no_baseline:
        with ProcessPoolExecutor() as pool:
            kept = list(pool.map(partial(one_at_a_time, options.nodes), range(options.seeds)))
        print("One at a time keeps", ", ".join(f"{each:,.0f}" for each in kept))
        gains = [
            (all_ - ours) / (all_ - k) - 1 for (all_, ours), k in zip(plans, kept, strict=True)
        ]
        print(f"The plans save {statistics.mean(gains):.0%} more, and at least {min(gains):.0%}.")


if __name__ == "__main__":
    main()
