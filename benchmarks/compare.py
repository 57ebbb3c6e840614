"""kubesched against kube-scheduler, in turns, each on a fresh control plane.

python -m benchmarks.compare [--workload NAME]... [--pairs 3] [--size 5000]
"""

import argparse
import statistics

from benchmarks import measure
from benchmarks.offline import seconds_per_pod
from benchmarks.workloads import RULES, WORKLOADS
from kubesched.manifests import read_documents
from kubesched.sandbox.processes import free_port
from kubesched.scheduler.collector import short_pauses
from tests.support.run import DEPLOY


def spread(values, digits=2):
    """The median, with the lowest and the highest."""
    values = sorted(values)
    text = f"{statistics.median(values):.{digits}f}"
    return text if len(values) == 1 else f"{text} ({values[0]:.{digits}f}-{values[-1]:.{digits}f})"


def describe(label, results):
    line = (
        f"  {label:16}{spread([each.pods_per_second for each in results], 0):>16} pods/s"
        f"{spread([each.cpu_per_pod * 1000 for each in results]):>22} ms CPU per pod"
        f"{spread([each.peak_memory / 1e6 for each in results], 0):>15} MB"
    )
    if results[0].latencies:
        median, tail = ([each.latencies[i] * 1000 for each in results] for i in (0, 1))
        line += f"   latency {spread(median, 0)} ms, 99th percentile {spread(tail, 0)} ms"
    print(line)


def compare(label, ours, theirs):
    ratios = [
        spread([getattr(a, name) / getattr(b, name) for a, b in zip(ours, theirs, strict=True)])
        for name in ("pods_per_second", "cpu_per_pod", "peak_memory")
    ]
    print(f"  {label}: pods/s x{ratios[0]}, CPU x{ratios[1]}, memory x{ratios[2]}", flush=True)


def verbose(plane, workload):
    """With score summaries in the log, and the endpoint, which brings the flight recorder."""
    return measure.kubesched(plane, workload, ["--v=4", f"--secure-port={free_port()}"])


def with_deploy_log(plane, workload):
    """With the log's flags of deploy/. There is no recorder, so the log pays for its summaries."""
    spec = read_documents(DEPLOY / "deployment.yaml")[0]["spec"]["template"]["spec"]
    flags = [each for each in spec["containers"][0]["args"] if each.startswith(("--v=", "--log"))]
    assert flags, "deploy/ sets no log level"
    return measure.kubesched(plane, workload, flags)


def run_workload(name, size, pairs):
    workload = WORKLOADS[name](size)
    run = measure.trickle if name == "trickle" else measure.burst
    contestants = {"kube-scheduler": measure.upstream, "kubesched": measure.kubesched}
    if name == "basic":
        contestants["no deciding"] = measure.ceiling
    elif name == "verbose":
        contestants = {"kubesched": measure.kubesched, "kubesched --v=4": verbose}
    elif name == "deploy-log":
        contestants = {"kubesched": measure.kubesched, "deploy/'s log": with_deploy_log}
    results = {label: [] for label in contestants}
    simulated = []
    print(f"{name}: {len(workload.pods):,} pods", flush=True)
    with measure.prepared(workload) as fresh_plane:
        for pair in range(pairs):
            # Whoever always went first would gain, or lose, by the machine's drift.
            for label, contestant in list(contestants.items())[:: -1 if pair % 2 else 1]:
                with fresh_plane() as plane:
                    results[label].append(run(plane, workload, contestant))
            if name in RULES:
                with short_pauses():
                    simulated.append(1 / seconds_per_pod(RULES[name], size, size))
    for label, each in results.items():
        describe(label, each)
    first, second, *_ = results
    compare(f"{second} against {first}", results[second], results[first])
    if simulated:
        runs = zip(simulated, results["kube-scheduler"], strict=True)
        times = spread([rate / theirs.pods_per_second for rate, theirs in runs], 1)
        print(f"  simulate: {spread(simulated, 0)} pods/s, x{times} of kube-scheduler", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workload", action="append", choices=WORKLOADS)
    parser.add_argument("--pairs", type=int, default=3)
    parser.add_argument("--size", type=int, default=5000, help="the number of nodes and of pods")
    options = parser.parse_args()
    for name in options.workload or WORKLOADS:
        run_workload(name, options.size, options.pairs)


if __name__ == "__main__":
    main()
