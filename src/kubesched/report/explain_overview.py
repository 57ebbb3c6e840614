"""Many pods for a terminal: by cause, then by owner."""

import shlex
from collections import Counter

from kubesched.questions.explain.overview import CauseGroup
from kubesched.questions.explain.subjects import Selection
from kubesched.report.explain import ASSUMED
from kubesched.report.terminal import BAD, CAUTION, FAINT, GOOD, STRONG, Page, Span, counted, some

_OUTCOME_WORDS = {
    "unschedulable": "with no node that fits",
    "preempts": "fitting only by preemption",
    "gated": "gated",
    "unknown": "not to be judged",
    "error": "failing in a plugin",
    "unserved": "not tried by any scheduler",
    "nominated": "waiting for victims to leave",
    "under-way": "being scheduled",
    "fits": "fitting now",
}
_OWNERS = 4


def overview_page(groups: list[CauseGroup], *, height: int | None, assumed: bool) -> Page:
    """With no `height`, every group is shown."""
    most = len(groups) if height is None else min(len(groups), height)
    for shown in range(most, 0, -1):
        page = Page()
        by_cause(
            page, groups, shown, "as found on the node that comes nearest; each pod on its own"
        )
        page.gap()
        if assumed:
            page.say((ASSUMED, FAINT))
        command = f"kubesched explain {shlex.quote(groups[0].example)}"
        page.verbatim(("For detail and advice: ", FAINT), command)
        if height is None or len(page.lines) <= height:
            break
    return page


def remarks_page(selection: Selection) -> Page:
    """Remarks on the selection, which follow the explained pods."""
    page = Page()
    if not (selection.subjects or selection.refusals or selection.shortages):
        page.say(("No pod is waiting for a node.", GOOD))
    if selection.alike:
        page.say(f"The same goes for {counted(selection.alike - 1, 'more pod')} of that owner.")
    for refusal in selection.refusals:
        page.say(refusal)
    for kind, name, wanted, missing, reason in selection.shortages:
        why = f": {reason}" if reason else ". Look at its events."
        page.say(
            f"{kind} {name} ",
            (f"lacks {missing:,} of {counted(wanted, 'pod')}", BAD),
            f", which {'was' if missing == 1 else 'were'} never created{why}",
            limit=4,
        )
    if starting := selection.starting:
        page.say(f"Pending, but past the scheduler: {some(starting, 2)}.")
    return page


def by_cause(page: Page, groups: list[CauseGroup], shown: int, basis: str) -> None:
    sizes: Counter[str] = Counter()
    for group in groups:
        sizes[group.outcome] += group.size
    parts = [f"{sizes[each]:,} {words}" for each, words in _OUTCOME_WORDS.items() if sizes[each]]
    need = counted(sizes.total(), "pod needs", "pods need")
    page.say((f"{need} a node", STRONG), f": {some(parts, len(parts))}.")
    page.heading("By cause", (f", {basis}", FAINT))
    _groups(page, groups[:shown])
    if rest := groups[shown:]:
        pods = counted(sum(each.size for each in rest), "more pod")
        more = f"{pods} in {counted(len(rest), 'group')}: pass -n, or pipe to a pager"
        page.say((more, FAINT), indent=2)


def _groups(page: Page, groups: list[CauseGroup]) -> None:
    width = max(len(f"{group.size:,}") for group in groups)
    for group in groups:
        lead = f"{group.size:>{width},} {'pod ' if group.size == 1 else 'pods'}  "
        remark = group.remark and f" ({group.remark})"
        page.say(_cause(group), (remark, CAUTION), indent=2, lead=lead, limit=3)
        owners = [
            f"{owner} ({size:,})" if size > 1 and len(group.owners) > 1 else owner
            for owner, size in group.owners.most_common()
        ]
        lines = (some(owners, count) for count in range(_OWNERS, 0, -1))
        fitting = (line for line in lines if 2 + len(lead) + len(line) <= page.width)
        page.say((next(fitting, some(owners, 1)), FAINT), indent=2 + len(lead))
        if group.deadlocked:
            deadlocked = f"the rollout of {some(group.deadlocked, 2)} is deadlocked"
            page.say((deadlocked, CAUTION), indent=2 + len(lead))


def _cause(group: CauseGroup) -> Span:
    causes = "; ".join(group.causes)
    return {
        "fits": ("would fit now", GOOD),
        "preempts": ("would fit by evicting pods of lower priority", CAUTION),
        "gated": (causes, CAUTION),
        "unserved": (f"names the scheduler {causes}", BAD),
        "nominated": ("has preempted pods, and is nominated to their node", CAUTION),
        "under-way": ("waits for its turn, or is being bound", GOOD),
        "unknown": (f"unknown: {causes}", CAUTION),
    }.get(group.outcome, (causes, BAD))
