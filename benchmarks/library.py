"""What a second core gains for `compare`, and what a loaded cluster saves a second question.

    python -m benchmarks.library [DUMP] [--runs 3]

Without DUMP it uses the dump of `benchmarks.load`, with 300 nodes. The medians are printed.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import kubesched
from benchmarks.load import write_dump

BINPACK = Path(__file__).parents[1] / "examples" / "whatif" / "binpack.yaml"


def timed(function, *arguments, **keywords):
    started = time.perf_counter()
    result = function(*arguments, **keywords)
    return time.perf_counter() - started, result


def measure(dump):
    command = [sys.executable, "-m", "kubesched", "compare", "-f", dump, f"--config={BINPACK}"]
    command += ["--from-scratch", "--seeds=4", "--output=json"]
    (one, serial), (two, parallel) = (
        timed(subprocess.run, [*command, f"--jobs={jobs}"], capture_output=True, check=True)
        for jobs in (1, 2)
    )
    assert serial.stdout == parallel.stdout
    loading, cluster = timed(kubesched.load, dump)
    return {
        "compare --jobs 1, seconds": one,
        "compare --jobs 2, seconds": two,
        "times as fast": one / two,
        "load, seconds": loading,
        "first simulate, seconds": timed(cluster.simulate)[0],
        "second simulate, seconds": timed(cluster.simulate)[0],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dump", nargs="?", type=Path)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if (dump := options.dump) is None:
            write_dump(dump := Path(folder, "dump.json"), 300)
        runs = [measure(dump) for _ in range(options.runs)]
    for name in runs[0]:
        print(f"{name:28}{statistics.median(run[name] for run in runs):8.2f}")


if __name__ == "__main__":
    main()
