"""What a running kubesched recorded, for a terminal. The input is the JSON of its /debug routes."""

from datetime import datetime
from typing import Any

from kubesched.explain.score_summary import ScoreSummary
from kubesched.report import explain_scores
from kubesched.report.explain import age
from kubesched.report.terminal import (
    BAD,
    CAUTION,
    FAINT,
    GOOD,
    STRONG,
    Page,
    Span,
    counted,
    some,
    span_of_time,
    text,
)

Json = dict[str, Any]

_EARLIER = 5
_LATEST = 15
_PLACES = {
    "active": "is ready for its next attempt",
    "backoff": "is backing off",
    "error-backoff": "is backing off after an error",
    "unschedulable": "waits for a change that could help it",
    "gated": "is gated",
    "in-flight": "is being scheduled",
    "binding": "is being bound",
}


def recorded_page(record: Json, width: int | None = None) -> Page:
    page = Page(width)
    if record["pod"] is None:
        _everything(page, record)
        return page
    name, decisions, queued = (record["pod"], STRONG), record["decisions"], record["queue"]["pods"]
    if decisions:
        latest = decisions[0]
        page.say(name, " ", _outcome(latest), f", {_age(latest)}, at attempt {latest['attempt']}.")
    elif queued:
        page.say(name, " has no recorded attempt.")
    else:
        page.say(name, " is not in the scheduler's queue, nor among its latest decisions.")
        page.say("Leave out --scheduler to judge it on today's state.")
    for each in queued:
        left = each["backoffSeconds"]
        backoff = f", with {span_of_time(left)} of backoff left" if left else ""
        gate = f": {each['message']}" if each["place"] == "gated" and each["message"] else ""
        page.say(f"Now it {_PLACES.get(each['place'], each['place'])}{backoff}{gate}.")
    if decisions:
        _attempt(page, decisions[0])
    if earlier := decisions[1 : _EARLIER + 1]:
        page.heading("Earlier attempts")
        page.table([(_age(each), _with_reason(each)) for each in earlier], align=">", indent=2)
    return page


def _everything(page: Page, record: Json) -> None:
    page.say(("The queue holds ", STRONG), _pending(record["queue"]["pending"]), ".")
    if latest := record["decisions"][:_LATEST]:
        page.heading("Latest decisions")
        rows = [(_age(each), text(each["pod"], " ", _outcome(each))) for each in latest]
        page.table(rows, align=">", indent=2)


def _attempt(page: Page, decision: Json) -> None:
    if decision["message"]:
        page.heading("The scheduler said")
        page.say(decision["message"], indent=2, limit=5)
        page.gap()
    if decision["scores"]:
        summary = ScoreSummary.from_json(decision["scores"])
        explain_scores.deciders(page, summary, decision["nodes"])
        explain_scores.best_nodes(page, summary)
    elif decision["feasible"] == 1:
        page.say("That was the only node to consider, so nothing was scored.")
    if decision["rejections"]:
        page.heading("The first plugin to refuse each node")
        page.table(map(_rejection, decision["rejections"]), align=">", indent=2)
    queue = decision["queue"]
    page.heading("The queue at the time")
    page.say(
        f"The pod had waited {span_of_time(queue['waitedSeconds'])}, and was queued by "
        f"{queue['wokenBy']}. The queue held {_pending(queue['pending'])}.",
        indent=2,
    )


def _rejection(rejection: Json) -> tuple[Span, Span]:
    names = rejection["nodes"] + [""] * (rejection["count"] - len(rejection["nodes"]))
    where = f" [{rejection['plugin']}] on {some(names, len(rejection['nodes']))}"
    why = text((", ".join(rejection["reasons"]), BAD), (where, FAINT))
    return counted(rejection["count"], "node"), why


def _outcome(decision: Json) -> Span:
    outcome, node = decision["outcome"], decision["node"]
    if outcome == "bound":
        return f"was bound to {node}", GOOD
    if outcome in ("binding", "waiting"):
        step = "is being bound" if outcome == "binding" else "waits at Permit"
        return f"was given {node} and {step}", CAUTION
    if node:
        return f"was given {node}, but then {decision['failedPlugin'] or 'binding'} failed it", BAD
    if outcome == "preempts":
        victims = some(decision["victims"]) or "pods"
        return f"preempted {victims} on {decision['nominatedNode']}", CAUTION
    if outcome == "error":
        return f"met an error in {decision['failedPlugin'] or 'the scheduler'}", BAD
    return f"fit none of {counted(decision['nodes'], 'node')}", BAD


def _with_reason(decision: Json) -> Span:
    reasons = dict.fromkeys(why for each in decision["rejections"] for why in each["reasons"])
    why = some(list(reasons), 2) if reasons else decision["message"]
    return text(_outcome(decision), f": {why}" if why else "")


def _age(decision: Json) -> str:
    return f"{age(datetime.fromisoformat(decision['time']))} ago"


def _pending(counts: dict[str, int]) -> str:
    parts = [f"{count:,} {place}" for place, count in counts.items() if count]
    return f"{counted(sum(counts.values()), 'pod')} ({', '.join(parts)})" if parts else "no pods"
