"""Runs `kubesched simulate` on a recorded story, and lists where it differs from the cluster."""

import json
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from click.testing import CliRunner

from kubesched.cli import main
from tests.stories.outcomes import RealOutcome, by_workload, workload_named

# Where a tie between nodes bears on a count, the cluster took one of several ways.
_SEEDS = range(8)


class Difference(NamedTuple):
    what: str
    workload: str
    real: object
    simulated: object

    def __str__(self):
        return f"{self.what} {self.workload}: real {self.real}, simulated {self.simulated}"


def differences(recording):
    """None if some seed gives the real outcome; else those of the first seed."""
    real = RealOutcome(recording)
    tries = (list(_compare(real, simulate(recording, seed))) for seed in _SEEDS)
    first = next(tries)
    return first if first and all(tries) else []


def simulate(recording, seed=0):
    with tempfile.TemporaryDirectory() as folder:
        arguments = [*write_command(recording, Path(folder)), f"--seed={seed}", "--output=json"]
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code in (0, 1), result.stderr
    return json.loads(result.stdout) | {"passes": result.exit_code == 0}


def write_command(recording, folder):
    """Writes the input files, and returns the arguments of `kubesched`."""

    def file(name, content):
        (folder / name).write_text(json.dumps(content))
        return str(folder / name)

    change = recording["change"]
    arguments = ["simulate", "--fail-on-pending", "-f", file("dump.json", recording["snapshot"])]
    if change["apply"]:
        arguments += ["-f", file("release.json", change["apply"])]
    arguments += [f"--scale={workload}={size}" for workload, size in change["scale"].items()]
    arguments += [f"--drain={node}" for node in change["drain"]]
    if change["fail"]:
        events = [{"at": "0s", "delete": {"kind": "Node", "name": node}} for node in change["fail"]]
        scenario = {"apiVersion": "kubesched/v1", "kind": "Scenario", "events": events}
        arguments += ["--scenario", file("scenario.json", scenario)]
    return arguments


def _compare(real, answer):
    counts = _counts(answer)
    for what, expected in real.counts.items():
        for key in sorted(expected | counts[what]):
            # What a dump was being refused already need not be tried again.
            is_old = (
                what == "refused"
                and counts[what][key] <= expected[key] <= real.refused_already[key]
            )
            if expected[key] != counts[what][key] and not is_old:
                yield Difference(what, key, expected[key], counts[what][key])
    yield from _compare_stalls(real, answer, counts["refused"])
    if answer["passes"] and real.harms:
        yield Difference("false pass", "of the gate", real.harms, "passes")
    elif not answer["passes"] and not real.harms:
        yield Difference("false alarm", "of the gate", "no harm", answer["failures"])


def _counts(answer):
    pods = [pod for pod in answer["pods"] if not pod.get("deleted")]
    drain = answer.get("drain", {})
    refused = Counter()
    for refusal in answer["refused"]:
        if refusal["kind"] != "PersistentVolumeClaim" or refusal["name"].endswith("/data"):
            refused[workload_named(refusal["name"])] += refusal["count"]
    return {
        "placed": by_workload(pod["pod"] for pod in pods if pod["node"]),
        "pending": by_workload(pod["pod"] for pod in pods if not pod["node"]),
        "evicted": by_workload(drain.get("evicted", ())),
        "blocked": by_workload(pod for each in drain.get("blocked", ()) for pod in each["pods"]),
        "lost": by_workload(drain.get("lost", ())),
        "refused": refused,
    }


def _compare_stalls(real, answer, refused):
    """Failed Jobs are listed too. A stall need not be, if it is old or a refusal shows it."""
    listed = {workload_named(each["name"]) for each in answer["stalled"]}
    before, end = real.before, real.end
    for key in sorted(listed - end.stalled - end.failed_jobs):
        yield Difference("stalled", key, False, True)
    for key in sorted(end.stalled - (before.stalled - real.changed) - listed - refused.keys()):
        yield Difference("stalled", key, True, False)
    for key in sorted(end.failed_jobs - before.failed_jobs - listed):
        yield Difference("failed Job", key, True, False)
