"""One pod's explanation for a terminal: the answer first, then as much as fits the screen."""

from datetime import UTC, datetime

from kubesched.questions.explain.cluster_reports import Statement
from kubesched.questions.explain.explanation import Explanation
from kubesched.report import explain_advice, explain_nodes, explain_scores
from kubesched.report.explain_limits import SHRINKING, UNLIMITED, Limits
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
)

ASSUMED = "The default configuration is assumed. If yours differs, pass --config."


def explanation_page(
    explanation: Explanation,
    *,
    height: int,
    width: int | None = None,
    nodes: tuple[str, ...] = (),
    all_nodes: bool = False,
) -> Page:
    """`nodes` are shown in full, in place of the summary."""
    for limits in [UNLIMITED] if all_nodes else SHRINKING:
        page = Page(width)
        _answer(page, explanation, limits)
        _cluster_statements(page, explanation, limits)
        if nodes or all_nodes:
            _in_full(page, explanation, nodes)
        elif not _is_placed(explanation):
            _findings(page, explanation, limits)
        _notes(page, explanation, limits)
        if len(page.lines) <= height:
            break
    return page


def age(time: datetime) -> str:
    return span_of_time(datetime.now(UTC).timestamp() - time.timestamp())


def _is_starting(explanation: Explanation) -> bool:
    pod = explanation.subject.pod
    return explanation.exists and bool(pod.spec.node_name) and pod.status.phase == "Pending"


def _is_placed(explanation: Explanation) -> bool:
    """Whether it is held up by something that comes after the choice of a node."""
    return bool(_is_starting(explanation) or explanation.provisioning or explanation.missing_node)


def _answer(page: Page, explanation: Explanation, limits: Limits) -> None:
    subject, evaluation = explanation.subject, explanation.evaluation
    pod, workload = subject.pod, subject.workload
    who: list[Span] = [(pod.key, STRONG)]
    if workload is not None and workload.KIND.name == "DaemonSet":
        target = pod.required_nodes and pod.required_nodes.usable_terms[0].match_fields[0].values
        who = ["The pod of ", (f"DaemonSet {workload.key}", STRONG), f" for {some(target or ())}"]
    elif workload is not None and workload.KIND.name != "StatefulSet":
        who = ["A new pod of ", (f"{workload.KIND.name} {workload.key}", STRONG)]
    if explanation.missing_node:
        page.say(*who, " ", ("names a node that is not there", BAD), ".")
        page.say(explanation.missing_node)
        return
    if explanation.provisioning:
        page.say(*who, " ", (explanation.provisioning, CAUTION), ".")
        page.say("A scheduler has chosen that node. Look at the provisioner and the claim.")
        return
    if _is_starting(explanation):
        page.say(*who, " is Pending, but ", ("it has a node", GOOD), f": {pod.spec.node_name}.")
        page.say("The scheduler has done its part. Look at the kubelet, images and volumes.")
        return
    if found := explanation.unexplained:
        page.say(*who, " is Pending: ", (found.finding.rstrip("."), BAD), ".", limit=4)
        page.say(
            "That ",
            ("cannot be judged from here", CAUTION),
            f". Likely cause: {found.likely_cause}.",
        )
        page.verbatim("To settle it: ", (found.command, GOOD))
        return
    if pod.spec.node_name:
        page.say(*who, " ran on " if pod.finished else " is on ", (pod.spec.node_name, GOOD), ".")
        who = ["Re-evaluated on today's state, as if it had just arrived, it"]
    page.say(*who, " ", *_verdict(explanation))
    if evaluation.waits_for_victims:
        node = pod.status.nominated_node_name
        page.say(
            f"It has preempted pods on {node}, and ", ("waits for them to leave", CAUTION), "."
        )
    elif evaluation.outcome == "unschedulable":
        explain_advice.in_brief(page, explanation)
    elif evaluation.victim_pods:
        victims = [f"{each.key} (priority {each.priority})" for each in evaluation.victim_pods]
        page.say(f"With priority {pod.priority}, it would evict {some(victims, limits.groups)}.")
    elif evaluation.outcome == "gated" and pod.spec.scheduling_gates:
        page.say("No scheduler tries it until whoever set a gate removes it.")
    elif evaluation.outcome == "fits":
        explain_scores.in_brief(page, evaluation)


def _verdict(explanation: Explanation) -> list[Span]:
    evaluation, pod = explanation.evaluation, explanation.subject.pod
    waiting = explanation.exists and not pod.spec.node_name
    total, node = len(evaluation.nodes), evaluation.node or ""
    if evaluation.outcome == "fits":
        same = node == pod.spec.node_name
        verb = "would go there again" if same else "would go to "
        lead: list[Span] = [("fits now", GOOD), ": it "] if waiting else []
        return [*lead, verb, ("" if same else node, GOOD), "."]
    if evaluation.outcome == "preempts":
        return [("fits only by preemption", CAUTION), f", on {node}."]
    if evaluation.outcome == "gated":
        gates = [gate.name for gate in pod.spec.scheduling_gates]
        if not gates:
            return [("is held back", CAUTION), f" from the queue: {evaluation.message}."]
        return [("is gated", CAUTION), f" by {some(gates, len(gates))}."]
    if evaluation.outcome == "unknown":
        missing_data, rest = explanation.missing_data[:2], explanation.missing_data[2:]
        more = f" (and {counted(len(rest), 'more gap')})" if rest else ""
        return [("cannot be judged", CAUTION), f": {'; '.join(missing_data)}{more}."]
    if evaluation.outcome == "error":
        return [("makes a plugin fail", BAD), f": {evaluation.message}"]
    none = {0: "the cluster has no nodes", 1: "the only node cannot take it"}
    why = none.get(total, f"none of the {total:,} nodes can take it")
    return [("is Pending" if waiting else "would stay Pending", BAD), f": {why}."]


def _cluster_statements(page: Page, explanation: Explanation, limits: Limits) -> None:
    if not explanation.statements:
        return
    first = explanation.statements[0]
    since = ""
    if first.time and first.source == "PodScheduled":
        # A file may be of any age, so only a live cluster's times are given as ages.
        date = f"{first.time.astimezone(UTC):%Y-%m-%d %H:%M} UTC"
        since = f" (for {age(first.time)})" if explanation.live else f" (since {date})"
    page.heading("The cluster said", (since, FAINT))
    for statement in explanation.statements[: limits.statements]:
        page.say(*_quote(statement, explanation.live), indent=2, limit=limits.quote_lines)
    if explanation.disagreement and not explanation.provisioning:
        partial = "" if explanation.live else "the files lack something, "
        page.say(
            (f"kubesched disagrees: {explanation.disagreement}.", CAUTION),
            f" The cluster has changed since, {partial}or its scheduler has other rules.",
            indent=2,
        )


def _quote(statement: Statement, live: bool) -> list[Span]:
    message = " ".join(statement.message.split())
    if statement.source == "PodScheduled":
        return [message]
    when = f" ({age(statement.time)} ago)" if statement.time and live else ""
    return [(f"{statement.source}{when}: ", FAINT), message]


def _findings(page: Page, explanation: Explanation, limits: Limits) -> None:
    evaluation, own = explanation.evaluation, explanation.subject.pod.spec.node_name
    results = evaluation.nodes
    if evaluation.outcome == "fits":
        explain_scores.ranking(page, evaluation, own)
        if own in results and results[own].rejections:
            explain_nodes.refusal(page, evaluation, own)
        elif evaluation.rejected_nodes:
            explain_nodes.groups(page, "Nodes that refuse it", evaluation, limits)
    elif evaluation.outcome == "gated":
        if fitting := len(results) - len(evaluation.rejected_nodes):
            page.say(f"Once released, it would fit on {counted(fitting, 'node')} as things stand.")
        elif results:
            explain_nodes.groups(page, "Once released, it would meet", evaluation, limits)
    elif evaluation.outcome == "unknown":
        if any(each.cause_kinds != {"unknown"} for each in results.values()):
            explain_nodes.groups(page, "As far as can be seen", evaluation, limits)
    elif evaluation.rejected_nodes:
        explain_nodes.groups(page, "Why each node refuses it", evaluation, limits)
        explain_nodes.nearest(page, evaluation, limits)
        explain_advice.in_full(page, explanation, limits)


def _in_full(page: Page, explanation: Explanation, names: tuple[str, ...]) -> None:
    evaluation = explanation.evaluation
    if not names:
        explain_scores.ranking(page, evaluation, "")
        explain_nodes.every_node(page, evaluation)
        explain_advice.in_full(page, explanation, UNLIMITED)
    for name in names:
        if name in evaluation.nodes and evaluation.nodes[name].rejections:
            explain_nodes.refusal(page, evaluation, name)
        elif name in evaluation.nodes:
            explain_scores.why_not(page, evaluation, name)


def _notes(page: Page, explanation: Explanation, limits: Limits) -> None:
    evaluation, subject = explanation.evaluation, explanation.subject
    page.gap()
    for note in explanation.notes[: limits.notes]:
        page.say(note, lead=("Note: ", CAUTION))
    if evaluation.no_preemption and not evaluation.waits_for_victims:
        # An outside plugin may have ended its text with a full stop.
        page.say(f"Preemption cannot help: {evaluation.no_preemption.summary.rstrip('.')}.")
    if subject.replicas > 1 and evaluation.outcome == "fits":
        more = (
            f"This is the first of {subject.replicas:,} pods. `kubesched simulate` places them all."
        )
        page.say((more, FAINT))
    if explanation.assumes_defaults and not _is_placed(explanation) and evaluation.nodes:
        page.say((ASSUMED, FAINT))
    if not page.lines[-1]:
        page.lines.pop()
