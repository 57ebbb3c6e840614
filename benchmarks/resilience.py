"""What `resilience` costs for all nodes and zones of a busy cluster.

    python -m benchmarks.resilience --release PATH [--nodes N]... [--mode fail|drain]

PATH is a checkout of the last release, with its `.venv`. A "plain run" is the CPU time of that
release's `simulate` on the same cluster. The targets are 30 plain runs at 300 nodes, and 180 s at
1,000 nodes on 2 cores.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.busy import cpu_seconds
from benchmarks.busy_cluster import BusyCluster, dump


def measure(release, nodes, mode):
    with tempfile.TemporaryDirectory() as folder:
        cluster = Path(folder, "cluster.json")
        cluster.write_text(dump(BusyCluster(nodes).objects))
        plain = cpu_seconds(release / ".venv/bin/python", ["simulate", "-f", cluster])
        started = time.monotonic()
        cpu = cpu_seconds(sys.executable, ["resilience", "-f", cluster, "--mode", mode])
        took = time.monotonic() - started
    return f"{nodes:,} nodes: {took:.0f} s; {cpu:.0f} s of CPU, or {cpu / plain:.1f} plain runs"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--release", type=Path, required=True)
    parser.add_argument("--nodes", type=int, action="append", help="default: 300 and 1,000")
    parser.add_argument("--mode", choices=["fail", "drain"], default="fail")
    options = parser.parse_args()
    for nodes in options.nodes or (300, 1000):
        print(measure(options.release, nodes, options.mode), flush=True)


if __name__ == "__main__":
    main()
