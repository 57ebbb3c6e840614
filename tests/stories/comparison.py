"""Runs `kubesched simulate` on a recorded story, and lists where it differs from the cluster."""

import json
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import kubesched
from tests.stories.outcomes import RealOutcome, by_workload, count_pods, workload_named

# Where a tie between nodes bears on a count, the cluster took one of several ways.
_SEEDS = range(8)


class Difference(NamedTuple):
    what: str
    workload: str
    real: object
    simulated: object

    def __str__(self):
        return f"{self.what} {self.workload}: real {self.real}, simulated {self.simulated}"


def differences(recording, given=None):
    """None if some seed gives the real outcome; else those of the first seed.

    `given` is the recording with its input in another form."""
    real = RealOutcome(recording)
    tries = (list(_compare(real, simulate(given or recording, seed))) for seed in _SEEDS)
    first = next(tries)
    return first if first and all(tries) else []


def simulate(recording, seed=0):
    """The command's JSON, with the pods of the end state as `end`."""
    change = recording["change"]
    cluster = kubesched.load(recording["snapshot"], change["apply"])
    options = {name: change[name] for name in ("scale", "drain", "fail")}
    result = cluster.simulate(**options, seed=seed, fail_on_pending=True)
    with tempfile.TemporaryDirectory() as folder:
        result.cluster.snapshot(path := Path(folder, "end.json"))
        end = json.loads(path.read_text())["items"]
    return result.to_dict() | {"end": [obj for obj in end if obj["kind"] == "Pod"]}


def write_command(recording, folder):
    """Writes the input files, and returns the arguments of `kubesched`."""
    change, arguments = recording["change"], ["simulate", "--fail-on-pending"]
    for name, content in (("dump", recording["snapshot"]), ("release", change["apply"])):
        if content:
            (path := folder / f"{name}.json").write_text(json.dumps(content))
            arguments += ["-f", str(path)]
    arguments += [f"--scale={workload}={size}" for workload, size in change["scale"].items()]
    return arguments + [f"--{name}={node}" for name in ("drain", "fail") for node in change[name]]


def _compare(real, answer):
    counts = _counts(answer)
    for what, expected in real.counts.items():
        for key in sorted(expected | counts[what]):
            # No status says how many of a DaemonSet's surge pods are refused.
            measure = bool if what == "refused" and real.end.surges(key) else int
            if measure(expected[key]) != measure(counts[what][key]):
                yield Difference(what, key, expected[key], counts[what][key])
    yield from _compare_stalls(real, answer, counts["refused"])
    if not answer["failures"] and real.harms:
        yield Difference("false pass", "of the gate", real.harms, "passes")
    elif answer["failures"] and not real.harms:
        yield Difference("false alarm", "of the gate", "no harm", answer["failures"])


def _counts(answer):
    pods = [pod for pod in answer["pods"] if not pod.get("deleted")]
    pending = [pod["pod"] for pod in pods if not pod["node"]]
    drain = answer.get("drain", {})
    refused = Counter()
    for refusal in answer["refused"]:
        # A pod whose ephemeral claim is refused is counted as pending.
        if refusal["name"] not in pending:
            refused[workload_named(refusal["name"])] += refusal["count"]
    return {
        "placed": by_workload(pod["pod"] for pod in pods if pod["node"]),
        "pending": by_workload(pending),
        "evicted": by_workload(drain.get("evicted", ())),
        "blocked": by_workload(pod for each in drain.get("blocked", ()) for pod in each["pods"]),
        "lost": by_workload(each["pod"] for each in answer["lost"]),
        "refused": refused,
        **count_pods(answer["end"]),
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
