"""Repeats the experiment of the FGD paper (Weng et al., USENIX ATC 2023) on the openb trace.

    python -m benchmarks.fgd FOLDER [--policies NAME...] [--lists NAME...] [--seeds N...]

FOLDER is as for benchmarks.openb. Pods arrive in a shuffled order, are tried once and
never end, until they have asked for 130% of the GPUs. Every policy is the example plugin GpuShare
in the real scheduler. As it stands, that has GpuPacking's policy; the paper's are subclasses.
"""

import argparse
import random
import time
from collections import Counter
from pathlib import Path
from statistics import mean, stdev

import numpy as np

from benchmarks import openb
from examples.plugins.gpu_share import RESOURCE, WHOLE, GpuShare
from kubesched import MAX_SCORE, Node, Pod
from kubesched.framework import schema
from kubesched.manifests import Manifests
from kubesched.plugins.gpupacking import distinct_rows
from kubesched.scheduler.collector import short_pauses
from kubesched.scheduler.config import load_config
from kubesched.simulate.simulation import Simulation

LISTS = "default", "gpuspec33"
MARKS = 100, 130
BATCH = 100
"""How many pods wait at once. GpuPacking's mix can run that far ahead of the pod that it places."""


class Random(GpuShare):
    def score(self, state, pod, nodes):
        return 0

    def _pick_gpu(self, pod, rows, taken):
        # Among all GPUs with room, and one of the ways stands for all that are unused.
        free = self.free[rows[0]]
        weights = np.where(free[taken.argmax(1)] == WHOLE, (free == WHOLE).sum(), 1)
        return self.handle.random.choices(range(len(taken)), weights)[0]


class FirstOfTheBest(GpuShare):
    """The paper's simulator gives a tie to the first of its nodes, which it has shuffled."""

    def _scores(self, costs):
        return MAX_SCORE * (np.arange(len(costs)) == costs.argmin())


class BestFit(FirstOfTheBest):
    def score(self, state, pod, nodes):
        cpu, gpu = (nodes.free(name) - pod.requests.get(name, 0) for name in ("cpu", RESOURCE))
        return self._scores(-np.floor(MAX_SCORE * (1 - (cpu / 128_000 + gpu / 8000) / 2)))

    def _pick_gpu(self, pod, rows, taken):
        return self.free[rows, taken.argmax(1)].argmin()


def fgd_for(tasks):
    """FGD is told the commonest classes of the whole list, which cover 95% of its pods."""
    classes = Counter(
        (int(row["cpu_milli"]), int(row["num_gpu"]), int(row["gpu_milli"]), row["gpu_spec"])
        for row in tasks
    ).most_common()
    pods = np.array([count for _, count in classes])
    pods = pods[: np.searchsorted(pods.cumsum(), 0.95 * len(tasks)) + 1]
    cpus, counts, shares, specs = zip(*(each for each, _ in classes[: len(pods)]), strict=True)
    asks = sorted(set(zip(counts, shares, strict=True)) - {(0, 0)})
    ask_counts, ask_shares = np.array(asks).T
    levels = np.unique(cpus)
    # By what is free of a GPU, and by ask: how much of it such pods can use.
    free = np.arange(WHOLE + 1, dtype=np.int32)[:, None]
    usable_of = free * (free >= ask_shares)

    def popularity(nodes):
        """By node, by how many of the levels of CPU it has free, and by ask."""
        models = nodes.label(openb.MODEL)
        table = np.zeros((len(nodes), len(levels) + 1, len(asks)))
        for cpu, count, share, spec, number in zip(cpus, counts, shares, specs, pods, strict=True):
            if count:
                allowed = models.isin(spec.split("|")) if spec else slice(None)
                level = np.searchsorted(levels, cpu) + 1
                table[allowed, level:, asks.index((count, share))] += number / pods.sum()
        return table

    class FGD(FirstOfTheBest):
        def _costs_of(self, pod, rows, taken):
            nodes = self.cluster.nodes
            table, cpu = nodes.derive("popularity", popularity), nodes.free("cpu")[rows]
            models, gpus = nodes.label(openb.MODEL).codes[rows], self.free.take(rows, 0)
            firsts, alike = distinct_rows(np.column_stack((models, cpu, gpus, taken)))
            rows, cpu, gpus, taken = rows[firsts], cpu[firsts], gpus[firsts], taken[firsts]

            def fragments(gpus, cpu):
                usable = np.einsum("ijk->ik", usable_of.take(gpus, 0))
                weights = table[rows, np.searchsorted(levels, cpu, "right")]
                fitting = usable * (usable >= ask_counts * ask_shares)
                return gpus.sum(1) - np.einsum("ij,ij->i", weights, fitting)

            after = fragments(gpus - taken, cpu - pod.requests.get("cpu", 0))
            gain = (fragments(gpus, cpu) - after) / WHOLE
            return -np.floor(MAX_SCORE / (1 + np.exp(-gain)))[alike]

    return FGD


POLICIES = {
    "Random": lambda tasks: Random,
    "BestFit": lambda tasks: BestFit,
    "FGD": fgd_for,
    "GpuPacking": lambda tasks: GpuShare,
}


def demand(row):
    return int(row["num_gpu"]) * int(row["gpu_milli"])


def node(row):
    raw = openb.node(row | {"gpu": "0"})
    raw["status"]["allocatable"] |= {RESOURCE: str(WHOLE * int(row["gpu"])), "pods": "1001"}
    return Node.from_dict(raw)


def pod(row, name):
    raw = openb.pod(row | {"num_gpu": "0", "name": name})
    raw["metadata"]["namespace"] = "default"
    raw["spec"]["containers"][0]["resources"]["requests"][RESOURCE] = str(demand(row))
    return Pod.from_dict(raw)


def arrivals(tasks, capacity, chance):
    """The shuffled list, and then draws from it up to the last mark."""
    order, limit = chance.sample(tasks, len(tasks)), capacity * MARKS[-1] / 100
    asked = sum(map(demand, order))
    while (asked := asked + demand(row := chance.choice(tasks))) <= limit:
        order.append(row)
    return order


def run(plugin, machines, tasks, seed):
    """By mark: the percentage of GPU that is allocated while demand rounds to it."""
    chance = random.Random(seed)
    capacity = WHOLE * sum(int(row["gpu"]) for row in machines)
    names = "PrioritySort", "NodeAffinity", "NodeResourcesFit", plugin.name, "DefaultBinder"
    plugins = {
        "multiPoint": {"disabled": [{"name": "*"}], "enabled": [{"name": n} for n in names]},
        "preScore": {"disabled": [{"name": "*"}]},
        "score": {"disabled": [{"name": "*"}], "enabled": [{"name": plugin.name}]},
    }
    profile = {"plugins": plugins, "percentageOfNodesToScore": 100}
    document = {"apiVersion": schema.API_VERSION, "kind": schema.KIND, "profiles": [profile]}
    config = load_config(document, [plugin], source="the benchmark")
    nodes = chance.sample(machines, len(machines))
    order = arrivals(tasks, capacity, chance)
    asked, allocated, steps = 0, 0, {mark: [] for mark in MARKS}
    with short_pauses(), Simulation(config, seed=seed) as simulation:
        simulation.load(Manifests([]))
        for row in nodes:
            simulation.api.add(node(row))
        # No time passes and nothing leaves, so a pod that fails is not tried again.
        for number, row in enumerate(order):
            simulation.api.add(pod(row, f"pod-{number}"))
            if number % BATCH == 0:
                simulation.run(0)
        simulation.run(0)
        for number, row in enumerate(order):
            placed = simulation.api.find(Pod, f"pod-{number}", "default").spec.node_name
            asked += demand(row)
            allocated += demand(row) if placed else 0
            if (mark := round(100 * asked / capacity)) in steps:
                steps[mark].append(100 * allocated / capacity)
        assert all(each.attempts <= 1 for each in simulation.outcomes.by_uid.values())
    return [mean(steps[mark]) for mark in MARKS]


def spread(values):
    deviation = stdev(values) if len(values) > 1 else 0
    return f"{mean(values):.2f} (sd {deviation:.2f}, {min(values):.2f} to {max(values):.2f})"


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--policies", nargs="+", choices=POLICIES, default=list(POLICIES))
    parser.add_argument("--lists", nargs="+", choices=LISTS, default=LISTS)
    parser.add_argument("--seeds", nargs="+", type=int, default=range(42, 52))
    flags = parser.parse_args()
    machines = [row for row in openb.read_rows(flags.folder / openb.NODES) if int(row["gpu"])]
    listed = openb.read_rows(flags.folder / openb.PODS)
    for name in flags.lists:
        tasks = [row | {"gpu_spec": ""} for row in listed] if name == "default" else listed
        results = {}
        for policy in flags.policies:
            results[policy] = []
            for seed in flags.seeds:
                started = time.process_time()
                results[policy].append(run(POLICIES[policy](tasks), machines, tasks, seed))
                figures = " ".join(f"{each:.3f}" for each in results[policy][-1])
                seconds = time.process_time() - started
                print(f"{name} {policy} seed {seed}: {figures}, {seconds:.1f} s of CPU", flush=True)
        if {"FGD", "GpuPacking"} <= results.keys():
            results["GpuPacking less FGD"] = np.subtract(results["GpuPacking"], results["FGD"])
        for policy, runs in results.items():
            for mark, values in zip(MARKS, np.transpose(runs).tolist(), strict=True):
                print(f"{name} {policy} at {mark}%: {spread(values)}")


if __name__ == "__main__":
    main()
