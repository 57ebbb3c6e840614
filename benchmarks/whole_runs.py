"""Whole runs of `simulate` against the last release, in turns, by CPU time.

    python -m benchmarks.whole_runs --release PATH [--case NAME]... [--nodes 5000] [--pairs 3]

PATH is a checkout of the last release, with its `.venv`. Each of the five main workloads has four
pods for every node. `loading` is a plain run on the cluster of `benchmarks.busy_cluster`.
"""

import argparse
import compileall
import os
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import msgspec

import kubesched
from benchmarks.busy_cluster import BusyCluster, dump
from benchmarks.tables import print_header, print_row, spread
from benchmarks.workloads import APPS, RULES, app_pod, nodes

PODS_PER_NODE = 4
CASES = [*RULES, "loading"]


class Summary(msgspec.Struct):
    scheduled: int
    pending: int


class Output(msgspec.Struct):
    summary: Summary


class Run(msgspec.Struct):
    cpu: float
    peak_memory: int
    summary: Summary


def write_input(path, case, size):
    if case == "loading":
        objects = BusyCluster(size).objects
    else:
        pods = (app_pod(i, **RULES[case](i, APPS)) for i in range(PODS_PER_NODE * size))
        objects = [*nodes(size), *pods]
    path.write_text(dump(objects))


def simulate(python, path):
    command = [python, "-m", "kubesched", "simulate", "-f", path, "-o", "json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    summary = msgspec.json.decode(output, type=Output).summary
    return Run(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024, summary)


def measure(case, release, size, pairs):
    """Returns the release's runs, and ours."""
    theirs, ours = [], []
    sides = [(release / ".venv/bin/python", theirs), (sys.executable, ours)]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "input.json")
        # A child's peak memory starts at that of its parent, which therefore must stay small.
        with ProcessPoolExecutor(1) as pool:
            pool.submit(write_input, path, case, size).result()
        for pair in range(pairs):
            for python, runs in sides[:: -1 if pair % 2 else 1]:
                runs.append(simulate(python, path))
    summaries = [each.summary for each in theirs + ours]
    if any(each != summaries[0] or (each.pending and case in RULES) for each in summaries):
        raise SystemExit(f"{case}: the runs did not all do the whole work: {summaries}")
    return theirs, ours


def cells(case, theirs, ours):
    def absolute(runs):
        cpu = statistics.median(each.cpu for each in runs)
        memory = statistics.median(each.peak_memory for each in runs)
        rate = f", {runs[0].summary.scheduled / cpu:,.0f} pods/s" if case in RULES else ""
        return f"{cpu:.1f} s, {memory / 1e6:,.0f} MB{rate}"

    pairs = list(zip(theirs, ours, strict=True))
    return (
        absolute(theirs),
        absolute(ours),
        spread(old.cpu / new.cpu for old, new in pairs),
        spread(new.peak_memory / old.peak_memory for old, new in pairs),
    )


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--release", type=Path, required=True)
    parser.add_argument("--case", action="extend", nargs="+", choices=CASES)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--pairs", type=int, default=3)
    options = parser.parse_args(arguments)
    # Where Python may not write bytecode, each run would otherwise pay for compiling.
    compileall.compile_dir(Path(kubesched.__file__).parent, quiet=1)
    print_header("Run", "Last release: CPU, memory", "Now", "Times as fast", "Times the memory")
    for case in options.case or CASES:
        runs = measure(case, options.release, options.nodes, options.pairs)
        print_row(f"`{case}`", *cells(case, *runs))


if __name__ == "__main__":
    main()
