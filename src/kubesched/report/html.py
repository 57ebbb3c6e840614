"""One HTML file that holds its own data, style and script, and may load nothing else.

Pods repeat the same few texts and lists, so the data gives their index in `strings`.
"""

import base64
import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from importlib.resources import files
from itertools import compress
from string import Template
from typing import Any

import msgspec

from kubesched.explain.score_summary import ScoreSummary
from kubesched.manifests.revisions import owner_name
from kubesched.objects import Pod
from kubesched.questions.outcome import Outcome
from kubesched.report.figures import amount, amounts, decimal, duration, natural, percent
from kubesched.report.summary import Cell, Summary
from kubesched.simulate.history import Depth, History, PodHistory
from kubesched.simulate.usage import Usage

Json = dict[str, Any]

_SCRIPTS = ("dom", "table", "summary", "charts", "nodes", "pictures", "pods", "panels", "page")
_CHART_POINTS = 600


def html_report(summary: Summary, runs: Sequence[Json] = (), pictures: Sequence[Json] = ()) -> str:
    """`runs` has the `run_data` of a simulation, or of each configuration with its own summary.

    A plan has no run, but one `picture` or more.
    """
    data = {"summary": summary, "runs": runs, "pictures": pictures}
    script = "\n".join(_asset(f"{name}.js") for name in _SCRIPTS)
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


def run_data(outcome: Outcome, history: History) -> Json:
    strings = _Strings({"": 0})
    depths = [d._replace(time=max(d.time - outcome.started_at, 0)) for d in history.depths]
    # Only as each moment ends: a pod that is placed in no time has not waited.
    by_time = _thinned(list({each.time: each for each in depths}.values()), 0)
    ticks = sorted({round(depths[-1].time * quarter / 4) for quarter in range(5)})
    return {
        "nodes": _nodes(outcome.usage, _node_states(outcome)),
        "budgets": outcome.budgets,
        "byTime": [(*each, duration(each[0])) for each in by_time],
        "byAttempt": [(*each, decimal(each[0])) for each in _thinned(depths, 1)],
        "ticks": [(at, duration(at)) for at in ticks],
        "pods": list(_pods(outcome, history, strings)),
        "strings": list(strings),
    }


def picture(title: str, before: Usage, after: Usage) -> Json:
    """The same nodes at two moments. The page tells which were added, and which are gone."""
    return {"title": title, "before": _nodes(before, {}), "after": _nodes(after, {})}


def _node_states(outcome: Outcome) -> dict[str, str]:
    usage, drain = outcome.usage, outcome.drain
    closed = set(compress(usage.names, ~usage.schedulable))
    states = {name: "added" for name in outcome.added if name not in closed}
    states |= dict.fromkeys(closed.intersection(drain.nodes), "drained")
    return states | dict.fromkeys(drain.held, "drain unfinished")


def _nodes(usage: Usage, states: dict[str, str]) -> Json:
    """By label and value, what those nodes hold. The label "" has each node by its name."""
    states = dict.fromkeys(compress(usage.names, ~usage.schedulable), "cordoned") | states

    def cell(resource: str, nodes: list[int]) -> Cell:
        used, whole = (
            sum(a[resource][nodes].tolist()) for a in (usage.requested, usage.allocatable)
        )
        text = f"{percent(share := used / (whole or 1))}, {amounts(resource, used, whole)}"
        return Cell(text, share, bar=share) if whole else Cell("none", -1, "faint")

    groups: dict[tuple[str, str], list[int]] = defaultdict(list)
    for at, (name, labels) in enumerate(zip(usage.names, usage.labels, strict=True)):
        for pair in (("", name), *labels.items()):
            groups[pair].append(at)
    rows = [(*pair, ns, [cell(r, ns) for r in usage.requested]) for pair, ns in groups.items()]
    return {"resources": list(usage.requested), "states": states, "groups": rows}


def _thinned(depths: list[Depth], axis: int) -> list[tuple[float, ...]]:
    """For each stretch of the axis: the deepest point and the last."""
    span = depths[-1][axis] or 1
    stretches: dict[int, list[Depth]] = {}
    for depth in depths:
        stretch = stretches.setdefault(int(depth[axis] / span * _CHART_POINTS), [depth, depth])
        stretch[:] = max(stretch[0], depth, key=lambda each: sum(each[2:])), depth
    return [(each[axis], *each[2:]) for pair in stretches.values() for each in dict.fromkeys(pair)]


def _pods(outcome: Outcome, history: History, strings: _Strings) -> Iterator[list[Any]]:
    """Each pod that was on a node or needed one. pods.js names the columns."""
    time = cache(lambda at: strings[duration(max(at - outcome.started_at, 0))])
    needed = {each.pod.uid: each for each in outcome.pod_outcomes}
    on_nodes, states = {pod.uid for pod in outcome.on_nodes}, _states(outcome)
    budgets = {pod.uid: each.budget for each in outcome.drain.blocked for pod in each.pods}
    groups = {u: (str(at), g.causes[u]) for at, g in enumerate(outcome.groups) for u in g.causes}
    for pod, state, message in sorted(states.values(), key=lambda each: natural(each[0].key)):
        result, past = needed.get(pod.uid), history.by_uid.get(pod.uid)
        node, cause = (result and result.node) or pod.spec.node_name, groups.get(pod.uid, ("", ""))
        texts = state, owner_name(pod), node, *cause, budgets.get(pod.uid, ""), message
        row: list[Any] = [pod.key, int(pod.uid in on_nodes)]
        row += [strings[text] for text in (*texts, *_described(pod))]
        if past or result:
            past = past or PodHistory()
            row.append([(time(at), strings[a], strings[b]) for at, a, b in past.entries])
        if result and past:
            wait = outcome.waited(result)
            waited = strings[duration(wait) if result.node or wait else ""]
            row += result.attempts, round(wait, 3), waited, time(result.arrived_at)
            row += past.refusals, past.scores and _scores(past.scores, strings)
        yield row


def _states(outcome: Outcome) -> dict[str, tuple[Pod, str, str]]:
    """By UID, each pod with its state and a message. A later line wins."""
    needed, drain = outcome.pod_outcomes, outcome.drain
    placed = {each.pod.uid for each in outcome.placed}
    states = [
        *((pod, "ended", "") for pod in outcome.running_before),
        *((each.pod, "ended" if each.node else "deleted", each.message or "") for each in needed),
        *((each.pod, "unknown", each.message or "") for each in needed if each.unknown),
        *((each.pod, "pending", each.message or "") for each in outcome.pending),
        *((pod, "placed" if pod.uid in placed else "running", "") for pod in outcome.on_nodes),
        *((pod, "retired", "") for pod in outcome.retired),
        *((pod, "evicted", "") for pod in drain.evicted),
        *((pod, "evicted", reason) for pod, reason in outcome.removed),
        *((pod, "lost", reason) for pod, reason in outcome.lost),
        *((pod, "never ready", reason) for pod, reason in outcome.unready),
        *((pod, "stuck", reason) for pod, reason in drain.stuck),
        *((pod, "blocked", each.reason) for each in drain.blocked for pod in each.pods),
        *((each.pod, "preempted", each.message) for each in outcome.evictions),
    ]
    return {each[0].uid: each for each in states}


def _described(pod: Pod) -> tuple[str, str, str]:
    """Of annotations only the keys, since a value may be a password."""
    requests = (f"{name} {amount(name, value)}" for name, value in pod.requests.items())
    labels = (f"{key}={value}" for key, value in pod.labels.items())
    return ", ".join(requests), "\n".join(labels), "\n".join(pod.annotations)


def _scores(summary: ScoreSummary, strings: _Strings) -> list[Any]:
    nodes = dict.fromkeys((*summary.best, *filter(None, [summary.runner_up])))
    means = *summary.means.values(), sum(summary.sums) / summary.feasible
    leads = ", ".join(f"{plugin} (+{lead})" for plugin, lead in summary.decided_by.items())
    best = [(strings[node.name], *node.scores, node.total) for node in nodes]
    texts = summary.plugins, tuple(map(decimal, means)), leads
    return [summary.feasible, summary.tied, best, *(strings[each] for each in texts)]
