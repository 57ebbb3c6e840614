"""Advice in words, with the values to write and the commands to run."""

import json
import re
import shlex

from msgspec.structs import astuple

from kubesched.objects import format_amount, rough_amount
from kubesched.questions.explain.advice import Advice, WorkloadFindings, toleration_of
from kubesched.questions.explain.explanation import Explanation
from kubesched.questions.explain.moves import Fragmentation
from kubesched.report.explain_nodes import brief_causes
from kubesched.report.terminal import BAD, CAUTION, FAINT, GOOD, Page, some

ROOMY = 5
"""A page whose lists may be this long also has the parts that matter least."""

# What YAML reads as a string even with no quotes.
_BARE = re.compile(r"(?!(?i:y|n|yes|no|on|off|true|false|null)$)[A-Za-z][\w./-]*")


def in_brief(page: Page, explanation: Explanation) -> None:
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
        page.say(f"{start}: {brief_causes(nearest, 2 * page.width - len(start) - 20)}.", limit=3)


def in_full(page: Page, explanation: Explanation, most: int) -> None:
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
    if explanation.fragmentation and (most >= ROOMY or not shown):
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
        for taint in advice.taints:
            fields = (f"{key}: {_scalar(value)}" for key, value in toleration_of(taint).items())
            page.verbatim(" " * len(lead), (f"tolerations: [{{{', '.join(fields)}}}]", GOOD))
        if advice.uncordon:
            page.verbatim(" " * len(lead), (uncordon, GOOD))
        if owner and advice.max_unavailable:
            [(name, value)] = advice.strategy_patch(owner.kind)["spec"].items()
            flow = json.dumps(value).replace('"', "")
            page.verbatim(" " * len(lead), (f"{name}: {flow}", GOOD))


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


def _scalar(value: str) -> str:
    return value if _BARE.fullmatch(value) else json.dumps(value)
