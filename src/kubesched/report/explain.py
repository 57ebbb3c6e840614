"""One pod's explanation for a terminal: the answer first, then as much as fits the screen."""

import sys
from datetime import UTC
from functools import partial

from kubesched.questions.explain.explanation import Explanation
from kubesched.report import explain_advice, explain_nodes
from kubesched.report.terminal import BAD, CAUTION, FAINT, GOOD, STRONG, Page, Span, age, some

ASSUMED = "The default configuration is assumed. If yours differs, pass --config."
_MOST_ROWS = 8


def explanation_page(
    explanation: Explanation, *, height: int, nodes: tuple[str, ...] = (), all_nodes: bool = False
) -> Page:
    """`nodes` are shown in full, in place of the summary."""
    # `most` bounds the entries of each list, and the lines of each entry.
    for most in [sys.maxsize] if all_nodes else range(_MOST_ROWS, 0, -1):
        page = Page()
        _answer(page, explanation, most)
        _cluster_statements(page, explanation, most)
        if all_nodes:
            explain_nodes.ranking(page, explanation.evaluation, "")
            explain_nodes.every_node(page, explanation.evaluation)
            explain_advice.in_full(page, explanation, most)
        elif nodes:
            for name in (each for each in nodes if each in explanation.evaluation.nodes):
                explain_nodes.one_node(page, explanation.evaluation, name)
        elif not _held_up(explanation):
            _findings(page, explanation, most)
        _notes(page, explanation, most)
        if len(page.lines) <= height:
            break
    return page


def _held_up(explanation: Explanation) -> tuple[Span, str] | None:
    """What holds the pod up after the choice of a node, if anything, and what to look at."""
    pod = explanation.subject.pod
    if explanation.missing_node:
        return ("names a node that is not there", BAD), explanation.missing_node
    if explanation.provisioning:
        hint = "A scheduler has chosen that node. Look at the provisioner and the claim."
        return (explanation.provisioning, CAUTION), hint
    if explanation.exists and pod.spec.node_name and pod.status.phase == "Pending":
        hint = "The scheduler has done its part. Look at the kubelet, images and volumes."
        return (f"is Pending, but it has a node: {pod.spec.node_name}", CAUTION), hint
    return None


def _answer(page: Page, explanation: Explanation, most: int) -> None:
    pod, workload = explanation.subject.pod, explanation.subject.workload
    who: list[Span] = [(pod.key, STRONG)]
    if workload is not None and workload.KIND.name == "DaemonSet":
        target = pod.required_nodes and pod.required_nodes.usable_terms[0].match_fields[0].values
        who = ["The pod of ", (f"DaemonSet {workload.key}", STRONG), f" for {some(target or ())}"]
    elif workload is not None and workload.KIND.name != "StatefulSet":
        who = ["A new pod of ", (f"{workload.KIND.name} {workload.key}", STRONG)]
    if held := _held_up(explanation):
        page.say(*who, " ", held[0], ".")
        page.say(held[1])
    elif found := explanation.unexplained:
        page.say(*who, " is Pending: ", (found.finding.rstrip("."), BAD), ".", limit=4)
        cause = f" Likely cause: {found.likely_cause}."
        page.say(("That cannot be judged from here.", CAUTION), cause)
        page.verbatim("To settle it: ", (found.command, GOOD))
    elif pod.spec.node_name:
        page.say(*who, " ran on " if pod.finished else " is on ", (pod.spec.node_name, GOOD), ".")
        again = "Re-evaluated on today's state, as if it had just arrived, it"
        _verdict(page, [again], explanation, most)
    else:
        _verdict(page, who, explanation, most)


def _verdict(page: Page, who: list[Span], explanation: Explanation, most: int) -> None:
    evaluation, pod, say = explanation.evaluation, explanation.subject.pod, partial(page.say, *who)
    waiting = explanation.exists and not pod.spec.node_name
    total, node, nominated = len(evaluation.nodes), evaluation.node, pod.status.nominated_node_name
    match evaluation.outcome:
        case "fits":
            where = "there again" if node == pod.spec.node_name else f"to {node}"
            say(" fits now: it" if waiting else "", " would go ", (where, GOOD), ".")
            if node == nominated:
                page.say("It is nominated to that node, so scores do not count.")
            elif evaluation.summary is not None:
                explain_nodes.deciders(page, evaluation.summary, total)
        case "preempts":
            say((" fits only by preemption", CAUTION), f", on {node}.")
            victims = [f"{each.key} (priority {each.priority})" for each in evaluation.victim_pods]
            if evicted := some(victims, most):
                page.say(f"With priority {pod.priority}, it would evict {evicted}.")
        case "gated" if gates := [gate.name for gate in pod.spec.scheduling_gates]:
            say((" is gated", CAUTION), f" by {some(gates, len(gates))}.")
            page.say("No scheduler tries it until whoever set a gate removes it.")
        case "gated":
            say((" is held back", CAUTION), f" from the queue: {evaluation.message}.")
        case "unknown":
            gaps = "; ".join(explanation.missing_data)
            say((" cannot be judged", CAUTION), f": {gaps}.", limit=6)
        case "error":
            say((" makes a plugin fail", BAD), f": {evaluation.message}")
        case "unschedulable":
            none = {0: "the cluster has no nodes", 1: "the only node cannot take it"}
            why = none.get(total, f"none of the {total:,} nodes can take it")
            say((" is Pending" if waiting else " would stay Pending", BAD), f": {why}.")
            if evaluation.waits_for_victims:
                page.say(f"It has preempted pods on {nominated}, and waits for them to leave.")
            else:
                explain_advice.in_brief(page, explanation)


def _cluster_statements(page: Page, explanation: Explanation, most: int) -> None:
    if not explanation.statements:
        return
    first = explanation.statements[0]
    since = ""
    if first.time and first.source == "PodScheduled":
        # A file may be of any age, so only a live cluster's times are given as ages.
        date = f"{first.time.astimezone(UTC):%Y-%m-%d %H:%M} UTC"
        since = f" (for {age(first.time)})" if explanation.live else f" (since {date})"
    page.heading("The cluster said", (since, FAINT))
    for source, message, time in explanation.statements[:most]:
        when = f" ({age(time)} ago)" if time and explanation.live else ""
        who = "" if source == "PodScheduled" else f"{source}{when}: "
        page.say((who, FAINT), " ".join(message.split()), indent=2, limit=most)
    if explanation.disagreement and not explanation.provisioning:
        lack = "" if explanation.live else "the files lack something, "
        why = f" The cluster has changed since, {lack}or its scheduler has other rules."
        page.say((f"kubesched disagrees: {explanation.disagreement}.", CAUTION), why, indent=2)


def _findings(page: Page, explanation: Explanation, most: int) -> None:
    evaluation, own = explanation.evaluation, explanation.subject.pod.spec.node_name
    results = evaluation.nodes
    if evaluation.outcome == "fits":
        explain_nodes.ranking(page, evaluation, own)
        if own in results and results[own].rejections:
            explain_nodes.one_node(page, evaluation, own)
        elif evaluation.rejected_nodes:
            explain_nodes.groups(page, "Nodes that refuse it", evaluation, most)
    elif evaluation.outcome == "gated":
        if fitting := len(results) - len(evaluation.rejected_nodes):
            page.say(f"Once released, it would fit on {fitting:,} of the nodes as things stand.")
        elif results:
            explain_nodes.groups(page, "Once released, it would meet", evaluation, most)
    elif evaluation.outcome == "unknown":
        if any(each.cause_kinds != {"unknown"} for each in results.values()):
            explain_nodes.groups(page, "As far as can be seen", evaluation, most)
    elif evaluation.rejected_nodes:
        explain_nodes.groups(page, "Why each node refuses it", evaluation, most)
        if most >= explain_advice.ROOMY:
            explain_nodes.nearest(page, evaluation)
        explain_advice.in_full(page, explanation, most)


def _notes(page: Page, explanation: Explanation, most: int) -> None:
    evaluation, subject = explanation.evaluation, explanation.subject
    page.gap()
    for note in explanation.notes[:most]:
        page.say(note, lead=("Note: ", CAUTION))
    if evaluation.no_preemption and not evaluation.waits_for_victims:
        # An outside plugin may have ended its text with a full stop.
        page.say(f"Preemption cannot help: {evaluation.no_preemption.summary.rstrip('.')}.")
    if subject.replicas > 1 and evaluation.outcome == "fits":
        first = f"This is the first of {subject.replicas:,} pods."
        page.say((f"{first} `kubesched simulate` places them all.", FAINT))
    if explanation.assumes_defaults and not _held_up(explanation) and evaluation.nodes:
        page.say((ASSUMED, FAINT))
    if not page.lines[-1]:
        page.lines.pop()
