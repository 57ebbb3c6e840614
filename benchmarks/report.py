"""What the HTML report of a drain adds to the run, and how soon it opens and filters.

python -m benchmarks.report REPORT [-f DUMP] [--drain NODES]

With no dump, it measures a report that is there already. All times are CPU time.
"""

import argparse
import shutil
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

from playwright.sync_api import sync_playwright

import kubesched
from kubesched.library import cluster, options
from kubesched.questions import outcome
from kubesched.simulate.history import History

RECORDING = ("decided", "binding_ended", "moved", "_pod_changed")
PARTS = {
    "recording": [(History, name) for name in RECORDING],
    "writing": [
        (kubesched.Result, "_whole_summary"),
        (cluster, "run_data"),
        (cluster, "html_report"),
        (options, "_write"),
    ],
    "advice": [(outcome, "add_advice")],
}
SEARCHES = ("Pod, workload, node or cause", "Name or state", "Find a node, workload or budget")
DRAWN = "new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"


def measure_run(dump, drain, report):
    """The report's parts are timed within one run, which takes minutes."""
    spent = Counter()

    def timed(part, function):
        def call(*arguments):
            started = time.process_time()
            result = function(*arguments)
            spent[part] += time.process_time() - started
            return result

        return call

    started = time.process_time()
    with ExitStack() as stack:
        for part, places in PARTS.items():
            for owner, name in places:
                stack.enter_context(patch.object(owner, name, timed(part, getattr(owner, name))))
        result = kubesched.load(dump).simulate(drain=drain, report=report)
    added = spent["recording"] + spent["writing"]
    run = time.process_time() - started - added
    print(f"{len(result.nodes):,} nodes: {result!r}")
    print(f"run {run:.1f} s, of which advice {spent['advice']:.1f} s")
    print(
        f"report {added:.1f} s, of which recording {spent['recording']:.1f} s: +{added / run:.0%}"
    )


def measure_page(report):
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        session = page.context.new_cdp_session(page)
        session.send("Performance.enable", {"timeDomain": "threadTicks"})

        def busy():
            page.evaluate(DRAWN)
            metrics = session.send("Performance.getMetrics")["metrics"]
            return next(each["value"] for each in metrics if each["name"] == "TaskDuration")

        page.goto(report.resolve().as_uri(), timeout=0)
        print(f"{report.stat().st_size / 1e6:.0f} MB open in {busy():.2f} s")
        for label in SEARCHES:
            field, times = page.get_by_label(label).element_handle(), []
            for text in ("e", "web", "web-13", "general-10", ""):
                before = busy()
                field.evaluate(
                    "(it, text) => { it.value = text; it.dispatchEvent(new Event('input')) }", text
                )
                times.append(busy() - before)
            print(f"{label}: filters in at most {max(times) * 1000:.0f} ms")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", type=Path)
    parser.add_argument("-f", dest="dump")
    parser.add_argument("--drain", default="topology.kubernetes.io/zone=eu-1a")
    arguments = parser.parse_args()
    if arguments.dump:
        measure_run(arguments.dump, arguments.drain, arguments.report)
    measure_page(arguments.report)


if __name__ == "__main__":
    main()
