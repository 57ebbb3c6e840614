"""How near `size` comes to its lower bound, and to the best single type.

    python -m benchmarks.size [--case NAME]... [--nodes N] [--seeds N]

`pools` and `plain` size the workloads of a busy cluster of so many nodes, from nothing. In
`plain`, pods select no pool and want no GPU, so that one type can hold them all. `autoscaler` is
cluster-autoscaler's own benchmark, on which perfect packing needs 2,595 nodes.
"""

import argparse
import time

import kubesched
from benchmarks.busy_cluster import GPU, POOLS, ZONES, BusyCluster, pod_spec, workload

# Made up, by the hour: for a core, a GiB and a GPU.
PRICES = (0.03, 0.004, 2)
KEPT = ("Namespace", "PriorityClass", "StorageClass", "CSIDriver", "DaemonSet", "Deployment")


def node_type(pool):
    _, cores, gib, gpus = POOLS[pool]
    price = sum(each * amount for each, amount in zip(PRICES, (cores, gib, gpus), strict=True))
    gpu = {"resources": {GPU: gpus}, "taints": [{"key": GPU, "effect": "NoSchedule"}]}
    shape = {"name": pool, "cpu": cores, "memory": f"{gib}Gi", "volumes": 25}
    return shape | {"price": round(price, 4), "labels": {"pool": pool}} | (gpu if gpus else {})


def as_written(manifest):
    for key in ("uid", "creationTimestamp"):
        del manifest["metadata"][key]
    return manifest


def workloads(nodes, seed, plain):
    """Without the stuck ones, which no node of the busy cluster's can hold."""
    for each in BusyCluster(nodes, seed).objects:
        left_out = ("stuck", "model") if plain else "stuck"
        if each["kind"] in (*KEPT, "StatefulSet"):
            if plain and "template" in each.get("spec", {}):
                each["spec"]["template"]["spec"].pop("nodeSelector", None)
            if not each["metadata"]["name"].startswith(left_out):
                yield as_written(each)


def sized(cluster, types, **options):
    started = time.monotonic()
    result = cluster.size(node_types={"types": types}, **options)
    return result, result.to_dict()["summary"], time.monotonic() - started


def busy(name, nodes, seed):
    cluster = kubesched.load(list(workloads(nodes, seed, name == "plain")))
    types, options = list(map(node_type, POOLS)), {"zones": ZONES, "provider": "gke"}
    result, summary, seconds = sized(cluster, types, **options)
    assert result.ok, result
    cost, bound = summary["cost"], summary["lowerBound"]
    line = f"{summary['nodes']} nodes cost {cost:.2f}, {cost / bound - 1:.1%} over the bound"
    if name == "plain":
        singles = (sized(cluster, [each], **options) for each in types if "taints" not in each)
        best = min(summary["cost"] for result, summary, _ in singles if result.ok)
        line += f"; the best single type costs {best:.2f}"
    print(f"{name}, {nodes} nodes' pods, seed {seed}: {line} ({seconds:.0f} s)", flush=True)


def autoscaler():
    pods = [
        workload("ReplicaSet", name, "default", pod_spec(cpu, 1, ""), {"app": name}, replicas=count)
        for name, cpu, count in (("small", 50, 50_000), ("large", 95, 1000))
    ]
    types = [{"name": "node", "cpu": 1, "memory": "5000Mi", "pods": 100, "price": 1}]
    result, _, seconds = sized(kubesched.load(list(map(as_written, pods))), types)
    print(f"autoscaler ({seconds:.0f} s):\n{result}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", action="append", choices=["pools", "plain", "autoscaler"])
    parser.add_argument("--nodes", type=int, default=60)
    parser.add_argument("--seeds", type=int, default=1)
    options = parser.parse_args()
    for name in options.case or ["pools", "plain", "autoscaler"]:
        if name == "autoscaler":
            autoscaler()
        for seed in range(options.seeds) if name != "autoscaler" else ():
            busy(name, options.nodes, seed)


if __name__ == "__main__":
    main()
