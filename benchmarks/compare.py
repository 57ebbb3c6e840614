"""kubesched against kube-scheduler and the ceiling, in turns, each on a fresh control plane.

    python -m benchmarks.compare [--workload NAME]... [--pairs 3] [--size 5000]

Each run is logged to standard error as it ends. The tables follow on standard output.
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from benchmarks import measure
from benchmarks.measure import ceiling, kubesched, upstream
from benchmarks.planes import fresh_plane, prepare
from benchmarks.tables import print_header, print_row, spread
from benchmarks.workloads import WORKLOADS

ATTEMPTS = 3
WATCH_ENDED = "the watch did not last to the last bind"
VARIANTS = {
    "python-filter": (measure.python_filter, upstream),
    "verbose": (measure.verbose, kubesched),
    "deploy-log": (measure.deploy_log, kubesched),
}
"""kubesched with other settings on `basic`, and what it is set against. They share their runs."""


def sides(name):
    """The workload, our contestant, and the one that it is set against."""
    return ("basic", *VARIANTS[name]) if name in VARIANTS else (name, kubesched, upstream)


def run_once(prepared, workload, contestant):
    run = measure.steady_flow if workload.flow else measure.burst
    for _ in range(ATTEMPTS):
        with fresh_plane(prepared) as plane:
            result = run(plane, workload, contestant)
        if result.watch_lasted:
            break
        print(f"{contestant.__name__}: {WATCH_ENDED}", file=sys.stderr)
    return result


def run_workload(name, contestants, options, cache):
    """Returns the results of each contestant, in the order of the pairs."""
    workload, results = WORKLOADS[name](options.size), defaultdict(list)
    prepared = prepare(workload, cache)
    if not (workload.flow or options.no_ceiling):
        contestants = [ceiling, *contestants]
    for pair in range(options.pairs):
        # Whoever always went first would gain, or lose, by the machine's drift.
        for contestant in contestants[:: -1 if pair % 2 else 1]:
            if contestant is not upstream or pair < (options.upstream_pairs or options.pairs):
                started = time.monotonic()
                results[contestant].append(result := run_once(prepared, workload, contestant))
                took = time.monotonic() - started
                print(f"{name}, {contestant.__name__}, {took:.0f} s: {result}", file=sys.stderr)
    return results


def median(results, field):
    return statistics.median(getattr(each, field) for each in results)


def ratio(ours, theirs, field, form=".2f"):
    """Within each pair in which both ran."""
    pairs = zip(ours, theirs, strict=False)
    return spread((getattr(a, field) / getattr(b, field) for a, b in pairs), form)


def burst_cells(ours, theirs, at_most):
    def absolute(results):
        return (
            f"{median(results, 'pods_per_second'):,.0f}, "
            f"{median(results, 'cpu_per_pod') * 1000:.1f} ms, "
            f"{median(results, 'peak_memory') / 1e6:,.0f} MB"
        )

    ratios = [ratio(ours, theirs, f) for f in ("pods_per_second", "cpu_per_pod", "peak_memory")]
    share = ["", ""]
    if at_most:
        rate = median(at_most, "pods_per_second")
        share = [f"{rate:,.0f}", ratio(ours, at_most, "pods_per_second", ".0%")]
    return absolute(theirs), absolute(ours), *ratios, *share


def flow_cells(ours, theirs):
    def absolute(results):
        fields = "median_latency", "tail_latency", "cpu_per_pod_in_flow"
        text = ", ".join(f"{median(results, field) * 1000:,.1f} ms" for field in fields)
        unbound = max(each.unbound for each in results)
        return f"at least {text}; {unbound} pods not bound" if unbound else text

    ratios = [ratio(ours, theirs, field) for field in ("cpu_per_pod", "peak_memory")]
    return absolute(theirs), absolute(ours), *ratios


def print_tables(names, results):
    """`results` may lack workloads, if the run ended early."""
    rate, latency = "pods/s, CPU per pod, memory", "median, 99th percentile, CPU per pod"
    ratios = "Times the pods/s", "Times the CPU", "Times the memory"
    share = "Ceiling, pods/s", "Share of the ceiling"
    against_upstream = "Burst", f"kube-scheduler: {rate}", "kubesched", *ratios, *share
    against_basic = "Setting", f"`basic`: {rate}", "With the setting", *ratios, *share
    flows = "Flow", f"kube-scheduler: {latency}", "kubesched"
    flows += "Times the CPU, with start-up", "Times the memory"
    tables = defaultdict(list)
    for name in names:
        workload, ours, theirs = sides(name)
        if not (runs := results.get(workload)):
            continue
        lasted = all(each.watch_lasted for each in runs[ours] + runs[theirs] + runs[ceiling])
        label = f"`{name}`" if lasted else f"`{name}` ({WATCH_ENDED})"
        if isinstance(runs[ours][0], measure.SteadyFlow):
            tables[flows].append((label, *flow_cells(runs[ours], runs[theirs])))
        else:
            cells = burst_cells(runs[ours], runs[theirs], runs[ceiling])
            tables[against_upstream if theirs is upstream else against_basic].append(
                (label, *cells)
            )
    for header, rows in tables.items():
        print_header(*header)
        for row in rows:
            print_row(*row)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--workload", action="extend", nargs="+", choices=[*WORKLOADS, *VARIANTS])
    parser.add_argument("--pairs", type=int, default=3, help="with 0, it only fills --cache")
    parser.add_argument(
        "--upstream-pairs",
        type=int,
        help="run kube-scheduler, which takes most of the time, in only so many of the pairs",
    )
    parser.add_argument("--size", type=int, default=5000, help="the number of nodes and of pods")
    parser.add_argument("--no-ceiling", action="store_true")
    parser.add_argument("--cache", type=Path, help="a folder that keeps etcd's data between runs")
    options = parser.parse_args(arguments)
    names = options.workload or [*WORKLOADS, *VARIANTS]
    contestants, results = defaultdict(dict), {}
    for workload, *both in map(sides, names):
        contestants[workload] |= dict.fromkeys(both)
    with tempfile.TemporaryDirectory() as scratch:
        cache = options.cache or Path(scratch)
        cache.mkdir(parents=True, exist_ok=True)
        try:
            for workload, each in contestants.items():
                # kube-scheduler goes at one end, so that kubesched runs next to the ceiling.
                in_order = sorted(each, key=lambda contestant: contestant is upstream)
                results[workload] = run_workload(workload, in_order, options, cache)
        finally:
            print_tables(names, results)


if __name__ == "__main__":
    main()
