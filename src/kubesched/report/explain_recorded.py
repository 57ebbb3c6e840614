"""What a running kubesched recorded, for a terminal. The input is the JSON of its /debug routes."""

from collections import Counter
from datetime import datetime

from kubesched.explain.score_summary import ScoreSummary
from kubesched.manifests.kinds import Json
from kubesched.questions.explain.explanation import CauseGroup
from kubesched.report import explain_nodes
from kubesched.report.explain_overview import by_cause
from kubesched.report.terminal import (
    BAD,
    CAUTION,
    FAINT,
    GOOD,
    STRONG,
    Page,
    Span,
    age,
    counted,
    some,
    span_of_time,
    text,
)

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


def recorded_page(record: Json) -> Page:
    page, replica, decisions = Page(), record["replica"], record["decisions"]
    subject = " on ".join(filter(None, (record["pod"] or record["workload"], record["node"])))
    if replica["standby"]:
        _standby(page, replica)
    elif record["node"]:
        _latest(page, decisions, f", of {record['total']:,} recorded for {subject}")
    elif record["pod"]:
        _pod(page, record)
    else:
        _many(page, record)
    if not page.lines:
        time = datetime.fromisoformat(replica["recordedSince"])
        since = f"{time:%Y-%m-%d %H:%M:%S} UTC ({age(time)} ago)"
        page.say("No record of ", (subject, STRONG), f" since {since}.")
        page.say(
            "This replica's records go back no further. With --v=1, each replica's log has its "
            "binds and preemptions. Leave out --scheduler to judge a pod on today's state."
        )
    return page


def _standby(page: Page, replica: Json) -> None:
    page.say("This replica ", ("is a standby", CAUTION), ": it decides and records nothing.")
    if replica["leader"]:
        # An identity is the host's name, which is the pod's, and a random suffix.
        host = replica["leader"].partition("_")[0]
        page.say("The leader is ", (host, STRONG), f" ({replica['leader']}). Ask that one.")
    else:
        page.say("It does not know who leads. See: kubectl get leases -n kube-system")
    if replica["unready"]:
        page.say(("It is not ready to take over", BAD), f": {replica['unready']}")


def _pod(page: Page, record: Json) -> None:
    name, decisions, queue = (record["pod"], STRONG), record["decisions"], record["queue"]
    for each in record["preemptedBy"][:1]:
        _preempted(page, record["pod"], each)
    if decisions:
        latest = decisions[0]
        page.say(name, " ", _outcome(latest), f", {_age(latest)}, at attempt {latest['attempt']}.")
    elif queue["pods"]:
        page.say(name, " has no recorded attempt.")
    elif queue["causes"]:
        [scheduler] = queue["causes"][0]["reasons"]
        names = (f"names the scheduler {scheduler}", BAD)
        page.say(name, " ", names, f", and none has tried it; {_serves(record)}.")
    for each in queue["pods"]:
        left = each["backoffSeconds"]
        backoff = f", with {span_of_time(left)} of backoff left" if left else ""
        gate = f": {each['message']}" if each["place"] == "gated" and each["message"] else ""
        page.say(f"Now it {_PLACES.get(each['place'], each['place'])}{backoff}{gate}.")
    if decisions:
        _attempt(page, decisions[0])
    if earlier := decisions[1 : _EARLIER + 1]:
        page.heading("Earlier attempts")
        page.table([(_age(each), _with_reason(each)) for each in earlier], align=">", indent=2)


def _preempted(page: Page, victim: str, decision: Json) -> None:
    node, others = decision["nominatedNode"] or "its node", len(decision["victims"]) - 1
    by = f"was preempted by {decision['pod']}", BAD
    page.say((victim, STRONG), " ", by, f", {_age(decision)}.")
    page.say(
        f"That pod, of priority {decision['priority']}, fit none of "
        f"{counted(decision['nodes'], 'node')}. This one, of priority "
        f"{decision['victimPriorities'][victim]}, was in its way on {node}",
        f" with {counted(others, 'other')}" if others else "",
        f" ({', '.join(decision['obstacles'])}).",
    )
    page.gap()


def _many(page: Page, record: Json) -> None:
    groups = [
        CauseGroup(
            each["outcome"],
            tuple(each["reasons"]),
            _serves(record) if each["outcome"] == "unserved" else ", ".join(each["rejectedBy"]),
            each["example"],
            Counter(each["workloads"]),
        )
        for each in record["queue"]["causes"]
    ]
    if groups:
        by_cause(page, groups, len(groups), "as the scheduler last found")
        page.say((f"For one pod's attempts, add its name, such as {groups[0].example}.", FAINT))
    elif not record["workload"]:
        page.say(("The queue holds no pods.", GOOD))
    elif record["decisions"]:
        page.say((record["workload"], STRONG), " has no pod in the queue.")
    # The failures of pods that still wait are in the groups.
    failed = ("unschedulable", "error") if groups else ()
    _latest(page, [each for each in record["decisions"] if each["outcome"] not in failed])


def _latest(page: Page, decisions: list[Json], basis: str = "") -> None:
    if decisions:
        page.heading("Latest decisions", (basis, FAINT))
        rows = [(_age(e), text(e["pod"], " ", _with_reason(e))) for e in decisions[:_LATEST]]
        page.table(rows, align=">", indent=2)


def _serves(record: Json) -> str:
    return f"this one serves {some(record['replica']['profiles'])}"


def _attempt(page: Page, decision: Json) -> None:
    if decision["message"]:
        page.heading("The scheduler said")
        page.say(decision["message"], indent=2, limit=5)
        page.gap()
    if decision["scores"]:
        summary = ScoreSummary.from_json(decision["scores"])
        explain_nodes.deciders(page, summary, decision["nodes"])
        explain_nodes.best_nodes(page, summary)
    elif decision["feasible"] == 1:
        page.say("That was the only node to consider, so nothing was scored.")
    if decision["rejections"]:
        page.heading("The first plugin to refuse each node")
        page.table(map(_rejection, decision["rejections"]), align=">", indent=2)
    queue, counts = decision["queue"], decision["queue"]["pending"]
    places = ", ".join(f"{count:,} {place}" for place, count in counts.items() if count)
    held = f"{counted(sum(counts.values()), 'pod')} ({places})" if places else "no pods"
    waited = f"waited {span_of_time(queue['waitedSeconds'])}, and was queued by {queue['wokenBy']}"
    page.heading("The queue at the time")
    page.say(f"The pod had {waited}. The queue held {held}.", indent=2)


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
    why = some(decision["obstacles"] or list(reasons), 2) or decision["message"]
    if scores := not why and decision["scores"]:
        why = f"decided by {next(iter(scores['decidedBy']), 'chance')}"
    return text(_outcome(decision), f": {why}" if why else "")


def _age(decision: Json) -> str:
    return f"{age(datetime.fromisoformat(decision['time']))} ago"
