"""One HTML file that holds its own data, style and script, and may load nothing else.

Pods and nodes repeat the same few texts and lists, so the data gives their index in `strings`.
"""

import base64
import hashlib
from collections.abc import Iterator, Sequence
from importlib.resources import files
from string import Template
from typing import Any

import msgspec

from kubesched.explain.score_summary import ScoreSummary
from kubesched.framework.unchecked import Unchecked
from kubesched.manifests.revisions import owner_name
from kubesched.objects import Pod, rough_amount
from kubesched.objects.quantity import is_counted_in_bytes
from kubesched.questions.comparison import Comparison
from kubesched.questions.outcome import Outcome
from kubesched.report.comparison import comparison_data
from kubesched.report.notices import describe_unchecked
from kubesched.report.simulation import headline, problems, remarks
from kubesched.simulate.history import Depth, History, PodHistory
from kubesched.simulate.pod_outcomes import PodOutcome

_SCRIPTS = ("dom.js", "charts.js", "nodes.js", "pods.js", "page.js")
Json = dict[str, Any]

_CHART_POINTS = 600


def html_report(
    runs: Sequence[Json],
    unchecked: Sequence[Unchecked],
    warnings: Sequence[str],
    comparison: Comparison | None = None,
) -> str:
    """`runs` has the `run_data` of a simulation, or of each configuration that is compared."""
    data: Json = {"runs": runs, "comparison": comparison and comparison_data(comparison)}
    data |= {"unchecked": list(map(describe_unchecked, unchecked)), "warnings": warnings}
    script = "\n".join(map(_asset, _SCRIPTS))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    # With no "<" in the data, nothing in it can end its element or open a comment.
    text = msgspec.json.encode(data).decode().replace("<", "\\u003c")
    return Template(_asset("page.html")).substitute(
        digest=digest, style=_asset("page.css"), data=text, script=script
    )


def _asset(name: str) -> str:
    return (files("kubesched.report") / "assets" / name).read_text(encoding="utf-8")


class _Strings(dict[str | tuple[str, ...], int]):
    def __missing__(self, text: str | tuple[str, ...]) -> int:
        self[text] = len(self)
        return self[text]


def run_data(outcome: Outcome, history: History, name: str) -> Json:
    strings, depths = _Strings({"": 0}), history.depths
    answer, good = headline(outcome)
    return {
        "name": name,
        "answer": answer,
        "good": good,
        "remarks": " ".join(remarks(outcome)),
        "inputs": outcome.inputs,
        "problems": problems(outcome),
        "causes": [
            {"cause": group.cause, "pods": len(group.pod_outcomes), "owners": group.owners}
            for group in outcome.groups
        ],
        "nodes": _nodes(outcome),
        # Only as each moment ends: a pod that is placed in no time has not waited.
        "depthByTime": _thinned(list({each.time: each for each in depths}.values()), 0),
        "depthByAttempt": _thinned(depths, 1),
        "pods": list(_pods(outcome, history, strings)),
        "strings": list(strings),
    }


def _nodes(outcome: Outcome) -> Json:
    usage, added = outcome.usage, set(outcome.added)
    notes = [
        "drained" if name in outcome.drain.nodes else "added" if name in added else ""
        for name in usage.names
    ]
    return {
        "names": usage.names,
        "open": usage.schedulable.tolist(),
        "notes": notes,
        "resources": [
            {
                "name": resource,
                "bytes": is_counted_in_bytes(resource),
                "totals": usage.totals(resource),
                "requested": requested.tolist(),
                "allocatable": usage.allocatable[resource].tolist(),
            }
            for resource, requested in usage.requested.items()
        ],
    }


def _thinned(depths: list[Depth], axis: int) -> list[tuple[float, ...]]:
    """For each stretch of the axis: the deepest point and the last."""
    span = depths[-1][axis] or 1
    stretches: dict[int, list[Depth]] = {}
    for depth in depths:
        stretch = stretches.setdefault(int(depth[axis] / span * _CHART_POINTS), [depth, depth])
        stretch[:] = max(stretch[0], depth, key=lambda each: sum(each[2:])), depth
    return [(each[axis], *each[2:]) for pair in stretches.values() for each in dict.fromkeys(pair)]


def _pods(outcome: Outcome, history: History, strings: _Strings) -> Iterator[list[Any]]:
    """Those that needed a node, and those that were taken off one. pods.js names the columns."""
    causes = {each.pod.uid: group.cause for group in outcome.groups for each in group.pod_outcomes}
    removals = [
        *((pod, "retired", "") for pod in outcome.retired),
        *((pod, "drained", "") for pod in outcome.drain.evicted),
        *((pod, "drained", reason) for pod, reason in outcome.removed),
        *((pod, "lost", reason) for pod, reason in outcome.lost),
        *((pod, "placed", f"never ready: {reason}") for pod, reason in outcome.unready),
        *((each.pod, "preempted", each.message) for each in outcome.evictions),
    ]
    removed = {each[0].uid: each for each in removals}
    known = {each.pod.uid for each in outcome.pod_outcomes}
    were_running = [
        PodOutcome(pod, 0, pod.spec.node_name)
        for pod, _, _ in removed.values()
        if pod.uid not in known
    ]
    for pod_outcome in (*outcome.pod_outcomes, *were_running):
        pod, pod_history = pod_outcome.pod, history.by_uid.get(pod_outcome.pod.uid) or PodHistory()
        state = "pending" if pod_outcome.pending else "placed" if pod_outcome.node else "deleted"
        state = "unknown" if pod_outcome.unknown else state
        _, state, message = removed.get(pod.uid, (pod, state, pod_outcome.message or ""))
        owner = owner_name(pod) if pod.controller else ""
        node, cause = pod_outcome.node or "", causes.get(pod.uid, "")
        texts = state, owner, node, cause, message, *_described(pod)
        yield [
            pod.key,
            *(strings[text] for text in texts),
            pod_outcome.attempts,
            round(pod_outcome.waited, 3),
            pod_outcome.arrived_at if pod.uid in known else None,
            pod_history.length - len(pod_history.entries),
            [(time, strings[what], strings[detail]) for time, what, detail in pod_history.entries],
            pod_history.scores and _scores(pod_history.scores, strings),
        ]


def _described(pod: Pod) -> tuple[str, str, str]:
    """Of annotations only the keys, since a value may be a password."""
    requests = (f"{name} {rough_amount(name, amount)}" for name, amount in pod.requests.items())
    labels = (f"{key}={value}" for key, value in pod.labels.items())
    return ", ".join(requests), "\n".join(labels), "\n".join(pod.annotations)


def _scores(summary: ScoreSummary, strings: _Strings) -> list[Any]:
    nodes = dict.fromkeys((*summary.best, *filter(None, [summary.runner_up])))
    return [
        strings[summary.plugins],
        summary.feasible,
        summary.tied,
        strings[", ".join(f"{plugin} (+{lead})" for plugin, lead in summary.decided_by.items())],
        list(summary.means.values()),
        [(strings[node.name], *node.scores) for node in nodes],
    ]
