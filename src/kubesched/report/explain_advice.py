"""Advice in words, with the values to write and the commands to run."""

import json
import re
import shlex
from collections.abc import Iterator

from kubesched.objects import format_amount
from kubesched.questions.explain.advice import Advice, toleration_of
from kubesched.questions.explain.explanation import Explanation
from kubesched.questions.explain.shrinking import Cut
from kubesched.report.explain_limits import Limits
from kubesched.report.explain_nodes import brief_causes
from kubesched.report.terminal import FAINT, GOOD, Page, some

# What YAML reads as a string even with no quotes.
_BARE = re.compile(r"(?!(?i:y|n|yes|no|on|off|true|false|null)$)[A-Za-z][\w./-]*")


def in_brief(page: Page, explanation: Explanation) -> None:
    evaluation = explanation.evaluation
    if explanation.advice and not explanation.advice[0].caveat:
        advice = explanation.advice[0]
        before, after = evaluation.pod.requests, advice.changed(evaluation.pod).requests
        steps = [
            f"{'lower ' * (not index)}its {resource} request from "
            f"{format_amount(resource, before[resource])} to "
            f"{format_amount(resource, after[resource])}"
            for index, resource in enumerate(dict.fromkeys(cut.resource for cut in advice.cuts))
        ]
        page.say("It would fit if you ", (_joined(steps + _other_steps(advice)), GOOD), ".")
    elif rejected_nodes := evaluation.rejected_nodes:
        nearest = evaluation.nodes[rejected_nodes[0]]
        causes = set(nearest.all_causes)
        alike = all(causes.issubset(evaluation.nodes[name].all_causes) for name in rejected_nodes)
        start = "The cause" if alike else f"The nearest is {rejected_nodes[0]}"
        page.say(f"{start}: {brief_causes(nearest, 2 * page.width - len(start) - 20)}.", limit=3)


def in_full(page: Page, explanation: Explanation, limits: Limits) -> None:
    if not explanation.advice:
        return
    page.heading("What would make it fit", (" (each verified on its own)", FAINT))
    for number, advice in enumerate(explanation.advice[: limits.advice], 1):
        lead, uncordon = f"  {number}. ", f"kubectl uncordon {shlex.quote(advice.uncordon)}"
        if advice.uncordon and advice.steps == 1:
            page.verbatim(lead, "Run: ", (uncordon, GOOD))
            continue
        sentence = _joined([*_lowerings(advice.cuts), *_other_steps(advice)])
        caveat = advice.caveat and f" {advice.caveat}"
        landing = f" (to land on {advice.node})"
        # The node is worth a line of its own only when there are lines to spare.
        if not limits.nearest and len(lead + sentence + landing) >= page.width:
            landing = ""
        page.say(sentence[0].upper(), sentence[1:], (landing, FAINT), ".", caveat, lead=lead)
        for taint in advice.taints:
            fields = (f"{key}: {_scalar(value)}" for key, value in toleration_of(taint).items())
            page.verbatim(" " * len(lead), (f"tolerations: [{{{', '.join(fields)}}}]", GOOD))
        if advice.uncordon:
            page.verbatim(" " * len(lead), (uncordon, GOOD))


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
    return steps + [f"uncordon {advice.uncordon}"] * bool(advice.uncordon)


def _joined(steps: list[str]) -> str:
    return some(steps, len(steps))


def _scalar(value: str) -> str:
    return value if _BARE.fullmatch(value) else json.dumps(value)
