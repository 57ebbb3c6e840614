"""One pod's explanation for a terminal: the answer first, then as much as fits the screen."""

import shlex
import sys
from datetime import UTC
from functools import partial

from msgspec.structs import astuple

from kubesched.manifests import to_yaml
from kubesched.objects import format_amount, rough_amount
from kubesched.questions.explain.advice import Advice, WorkloadFindings, toleration_of
from kubesched.questions.explain.explanation import Explanation
from kubesched.questions.explain.moves import Fragmentation
from kubesched.report import explain_nodes
from kubesched.report.terminal import BAD, CAUTION, FAINT, GOOD, STRONG, Page, Span, age, some

ASSUMED = "The default configuration is assumed. If yours differs, pass --config."
_MOST_ROWS = 8
_ROOMY = 5
"""A page whose lists may be this long also has the parts that matter least."""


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
            _advice_in_full(page, explanation, most)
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
            say((" is gated", CAUTION), f" by {_joined(gates)}.")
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
                _advice_in_brief(page, explanation)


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
        if most >= _ROOMY:
            explain_nodes.nearest(page, evaluation)
        _advice_in_full(page, explanation, most)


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


def _advice_in_brief(page: Page, explanation: Explanation) -> None:
    evaluation, owner = explanation.evaluation, explanation.workload
    if owner and owner.deadlocked:
        why = f": old pods of {owner.kind} {owner.name} are in its way until it is ready."
        fix = _joined(_other_steps(explanation.advice[0])), GOOD
        page.say(("Its rollout is deadlocked", BAD), why, " It would end if you ", fix, ".")
    elif owner and owner.unchanged and owner.unchanged.succeeds:
        page.say(f"The rollout of {owner.kind} {owner.name} ", ("makes room by itself", GOOD), ".")
    elif explanation.advice and not (advice := explanation.advice[0]).caveat:
        before, after = evaluation.pod.requests, advice.changed(evaluation.pod).requests
        steps = [
            f"{'lower ' * (not index)}its {resource} request from "
            f"{format_amount(resource, before[resource])} to "
            f"{format_amount(resource, after[resource])}"
            for index, resource in enumerate(dict.fromkeys(cut.resource for cut in advice.cuts))
        ]
        who = "This one pod" if owner else "It"
        if owner and advice.verified:
            who = f"All of {owner.kind} {owner.name}"
        page.say(f"{who} would fit if you ", (_joined(steps + _other_steps(advice)), GOOD), ".")
    elif (found := explanation.fragmentation) and found.moves:
        page.say("It would fit if you ", (f"move {_moves(found)}", GOOD), ".", limit=3)
    elif rejected_nodes := evaluation.rejected_nodes:
        nearest = evaluation.nodes[rejected_nodes[0]]
        causes = set(nearest.all_causes)
        alike = all(causes.issubset(evaluation.nodes[name].all_causes) for name in rejected_nodes)
        never = "" if nearest.usable else "None ever could, as it is. "
        start = "The cause" if alike else f"{never}The nearest is {rejected_nodes[0]}"
        space = 2 * page.width - len(start) - 20
        page.say(f"{start}: {explain_nodes.brief_causes(nearest, space)}.", limit=3)


def _advice_in_full(page: Page, explanation: Explanation, most: int) -> None:
    owner, shown = explanation.workload, explanation.advice[:most]
    verified = [each for each in shown if each.verified]
    if owner and verified:
        title = f"What would make all of {owner.kind} {owner.name} fit"
        page.heading(title, (" (each rollout simulated)", FAINT))
        _numbered(page, verified, owner)
        if owner.managed_by:
            page.say(f"Make the change in {owner.managed_by}, which manages it.", indent=2)
        elif owner.kind == "Job" and any(each.changes_template for each in verified):
            page.say("A Job's template cannot be changed: delete it, and make it again.", indent=2)
    if for_pod := shown[len(verified) :]:
        if owner:
            page.heading("What would make this one pod fit")
            why = f"Not verified for {owner.kind} {owner.name}: {owner.not_verified}."
            page.say((why, CAUTION), indent=2, limit=2)
        else:
            page.heading("What would make it fit", (" (each verified on its own)", FAINT))
        _numbered(page, for_pod, owner)
    if explanation.fragmentation and (most >= _ROOMY or not shown):
        _fragmentation(page, explanation.fragmentation)


def describe_advice(advice: Advice) -> str:
    steps = []
    for index, cut in enumerate(advice.cuts):
        whose = "the pod's own" if cut.container is None else f"container {cut.container}'s"
        what = "request and limit" if cut.resource.startswith("hugepages-") else "request"
        amounts = "from {from} to {to}".format_map(cut.to_json())
        steps.append(f"{'lower ' * (not index)}{whose} {cut.resource} {what} {amounts}")
    return _joined(steps + _other_steps(advice))


def _numbered(page: Page, listed: list[Advice], owner: WorkloadFindings | None) -> None:
    for number, advice in enumerate(listed, 1):
        lead, uncordon = f"  {number}. ", f"kubectl uncordon {shlex.quote(advice.uncordon)}"
        if advice.uncordon and advice.steps == 1:
            page.verbatim(lead, "Run: ", (uncordon, GOOD))
            continue
        landing = "" if advice.verified else f" (to land on {advice.node})"
        end = f". {advice.caveat}".rstrip()
        steps = describe_advice(advice)
        page.say(steps[0].upper(), steps[1:], (landing, FAINT), end, lead=lead)
        edits = [("tolerations", [toleration_of(taint)]) for taint in advice.taints]
        edits += advice.strategy_patch(owner.kind).get("spec", {}).items() if owner else ()
        lines = [f"{key}: {to_yaml(value, flow=True).strip()}" for key, value in edits]
        for line in lines + [uncordon] * bool(advice.uncordon):
            page.verbatim(" " * len(lead), (line, GOOD))


def _fragmentation(page: Page, found: Fragmentation) -> None:
    page.heading("There is enough room in all, but not on one node")
    for resource, *amounts in map(astuple, found.resources):
        wanted, free, most = (rough_amount(resource, each) for each in amounts)
        page.say(f"{resource}: it wants {wanted}; {free} free, at most {most} on a node.", indent=2)
    if found.moves:
        basis = " (the fewest moves found; verified for this pod): "
        steps = f"cordon {found.node}, delete what moves, and uncordon it once that runs again."
        page.say("Move ", (_moves(found), GOOD), basis, steps, indent=2)
    else:
        page.say(("No moves were found to make room.", FAINT), indent=2)


def _moves(found: Fragmentation) -> str:
    return _joined(["{pod} to {to}".format_map(each) for each in found.moves])


def _other_steps(advice: Advice) -> list[str]:
    steps = [f"tolerate {taint}" for taint in advice.taints]
    steps += [f"uncordon {advice.uncordon}"] * bool(advice.uncordon)
    steps += [f"set maxUnavailable: {advice.max_unavailable}"] * bool(advice.max_unavailable)
    return steps + [f"then delete {some(advice.delete, 2)}"] * bool(advice.delete)


def _joined(steps: list[str]) -> str:
    return some(steps, len(steps))
