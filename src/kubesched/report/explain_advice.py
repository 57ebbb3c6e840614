"""Advice in words, with the values to write and the commands to run."""

import json
import re
import shlex
from collections.abc import Iterator

from kubesched.objects import format_amount, rough_amount
from kubesched.questions.explain.advice import Advice, Rollout, WorkloadFindings, toleration_of
from kubesched.questions.explain.explanation import Explanation
from kubesched.questions.explain.moves import Fragmentation
from kubesched.questions.explain.shrinking import Cut
from kubesched.report.explain_limits import Limits
from kubesched.report.explain_nodes import brief_causes
from kubesched.report.terminal import BAD, CAUTION, FAINT, GOOD, Page, counted, some

# What YAML reads as a string even with no quotes.
_BARE = re.compile(r"(?!(?i:y|n|yes|no|on|off|true|false|null)$)[A-Za-z][\w./-]*")


def in_brief(page: Page, explanation: Explanation) -> None:
    evaluation, owner = explanation.evaluation, explanation.workload
    if owner and owner.deadlocked:
        page.say(
            ("Its rollout is deadlocked", BAD),
            f": old pods of {owner.kind} {owner.name} are in its way, and go only once it is "
            "ready. It would end if you ",
            (_joined(_other_steps(explanation.advice[0])), GOOD),
            ".",
        )
    elif owner and owner.unchanged and owner.unchanged.succeeds:
        page.say(f"The rollout of {owner.kind} {owner.name} ", ("makes room by itself", GOOD), ".")
    elif advice := explanation.fix:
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


def in_full(page: Page, explanation: Explanation, limits: Limits) -> None:
    owner, shown = explanation.workload, explanation.advice[: limits.advice]
    verified = [each for each in shown if each.verified]
    if owner and verified:
        title = f"What would make all of {owner.kind} {owner.name} fit"
        page.heading(title, (" (each rollout simulated)", FAINT))
        _numbered(page, verified, owner, limits)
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
        _numbered(page, for_pod, owner, limits)
    if owner and owner.insufficient and not owner.deadlocked:
        page.heading("Enough for this pod, but not for its workload")
        for advice in owner.insufficient[: max(1, limits.advice - len(shown))]:
            assert advice.rollout is not None
            page.say(f"{_sentence(advice)}: {_failure(advice.rollout)}.", lead="  - ", limit=3)
    if explanation.fragmentation and (limits.moves or not shown):
        _fragmentation(page, explanation.fragmentation)


def _numbered(
    page: Page, listed: list[Advice], owner: WorkloadFindings | None, limits: Limits
) -> None:
    for number, advice in enumerate(listed, 1):
        lead, uncordon = f"  {number}. ", f"kubectl uncordon {shlex.quote(advice.uncordon)}"
        if advice.uncordon and advice.steps == 1:
            page.verbatim(lead, "Run: ", (uncordon, GOOD))
            continue
        sentence = _sentence(advice)
        caveat = advice.caveat and f" {advice.caveat}"
        landing = "" if advice.verified else f" (to land on {advice.node})"
        # The node is worth a line of its own only when there are lines to spare.
        if not limits.nearest and len(lead + sentence + landing) >= page.width:
            landing = ""
        page.say(sentence, (landing, FAINT), ".", caveat, lead=lead)
        for taint in advice.taints:
            fields = (f"{key}: {_scalar(value)}" for key, value in toleration_of(taint).items())
            page.verbatim(" " * len(lead), (f"tolerations: [{{{', '.join(fields)}}}]", GOOD))
        if advice.uncordon:
            page.verbatim(" " * len(lead), (uncordon, GOOD))
        if owner and advice.max_unavailable:
            [(name, value)] = advice.strategy_patch(owner.kind)["spec"].items()
            flow = json.dumps(value).replace('"', "")
            page.verbatim(" " * len(lead), (f"{name}: {flow}", GOOD))


def _sentence(advice: Advice) -> str:
    sentence = _joined([*_lowerings(advice.cuts), *_other_steps(advice)])
    return sentence[0].upper() + sentence[1:]


def _failure(rollout: Rollout) -> str:
    problems = (
        rollout.pending and f"{counted(rollout.pending, 'pod')} would be pending",
        rollout.stalled and "the rollout would stall",
        rollout.preempted and f"{counted(rollout.preempted, 'pod')} would be preempted",
        rollout.refused and f"pods would be refused ({rollout.refused})",
    )
    return _joined([each for each in problems if each] or ["no pod would be ready"])


def _fragmentation(page: Page, found: Fragmentation) -> None:
    page.heading("There is enough room in all, but not on one node")
    for resource, *amounts in found.resources:
        wanted, free, most = (rough_amount(resource, each) for each in amounts)
        page.say(f"{resource}: it wants {wanted}; {free} free, at most {most} on a node.", indent=2)
    if not found.moves:
        outcome = (
            "No pods that may be moved would" if found.exhaustive else "No moves were found to"
        )
        page.say((f"{outcome} make room.", FAINT), indent=2)
        return
    fewest = "the fewest moves" if found.exhaustive else "the fewest moves found"
    page.say(
        "Move ",
        (_moves(found), GOOD),
        f" ({fewest}; verified for this pod): cordon {found.node}, delete what moves, and uncordon "
        "it once that runs again.",
        indent=2,
    )


def _moves(found: Fragmentation) -> str:
    return _joined([f"{pod.key} to {node}" for pod, node in found.moves])


def _lowerings(cuts: tuple[Cut, ...]) -> Iterator[str]:
    for index, cut in enumerate(cuts):
        whose = "the pod's own" if cut.container is None else f"container {cut.container}'s"
        if index and cuts[index - 1].container == cut.container:
            whose = "its"
        what = "request and limit" if cut.resource.startswith("hugepages-") else "request"
        before, after = (format_amount(cut.resource, each) for each in (cut.before, cut.after))
        yield f"{'lower ' * (not index)}{whose} {cut.resource} {what} from {before} to {after}"


def _other_steps(advice: Advice) -> list[str]:
    steps = [f"tolerate {taint}" for taint in advice.taints]
    steps += [f"uncordon {advice.uncordon}"] * bool(advice.uncordon)
    steps += [f"set maxUnavailable: {advice.max_unavailable}"] * bool(advice.max_unavailable)
    return steps + [f"then delete {some(advice.delete, 2)}"] * bool(advice.delete)


def _joined(steps: list[str]) -> str:
    return some(steps, len(steps))


def _scalar(value: str) -> str:
    return value if _BARE.fullmatch(value) else json.dumps(value)
