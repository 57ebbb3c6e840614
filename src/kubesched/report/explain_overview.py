"""Many pods for a terminal: by cause, then by owner."""

import shlex
from collections import Counter

from kubesched.questions.explain.explanation import CauseGroup
from kubesched.questions.explain.subjects import Selection
from kubesched.report.explain import ASSUMED
from kubesched.report.terminal import BAD, CAUTION, FAINT, GOOD, STRONG, Page, counted, some

# For each outcome: its words in the headline, and those of a group, with their style.
_OUTCOMES = {
    "unschedulable": ("with no node that fits", "{}", BAD),
    "preempts": ("fitting only by preemption", "would fit by evicting other pods", CAUTION),
    "gated": ("gated", "{}", CAUTION),
    "unknown": ("not to be judged", "unknown: {}", CAUTION),
    "error": ("failing in a plugin", "{}", BAD),
    "unserved": ("not tried by any scheduler", "names the scheduler {}", BAD),
    "nominated": ("waiting for victims to leave", "has preempted pods, and is nominated", CAUTION),
    "under-way": ("being scheduled", "waits for its turn, or is being bound", GOOD),
    "fits": ("fitting now", "would fit now", GOOD),
}
_OWNERS = 4


def overview_page(groups: list[CauseGroup], *, height: int | None, assumed: bool) -> Page:
    """With no `height`, every group is shown."""
    most = len(groups) if height is None else min(len(groups), height)
    basis = "as found on the node that comes nearest; each pod on its own"
    for shown in range(most, 0, -1):
        page = Page()
        by_cause(page, groups, shown, basis)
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
        lacks = f"lacks {missing:,} of {counted(wanted, 'pod')}", BAD
        were = "was" if missing == 1 else "were"
        page.say(f"{kind} {name} ", lacks, f", which {were} never created{why}", limit=4)
    if starting := selection.starting:
        page.say(f"Pending, but past the scheduler: {some(starting, 2)}.")
    return page


def by_cause(page: Page, groups: list[CauseGroup], shown: int, basis: str) -> None:
    sizes: Counter[str] = Counter()
    for group in groups:
        sizes[group.outcome] += group.size
    parts = [f"{sizes[each]:,} {words}" for each, (words, *_) in _OUTCOMES.items() if sizes[each]]
    need = counted(sizes.total(), "pod needs", "pods need")
    page.say((f"{need} a node", STRONG), f": {some(parts, len(parts))}.")
    page.heading("By cause", (f", {basis}", FAINT))
    width = max(len(f"{group.size:,}") for group in groups[:shown])
    for group in groups[:shown]:
        lead = f"{group.size:>{width},} {'pod ' if group.size == 1 else 'pods'}  "
        remark = group.remark and f" ({group.remark})"
        _, words, style = _OUTCOMES[group.outcome]
        cause = words.format("; ".join(group.causes)), style
        page.say(cause, (remark, CAUTION), indent=2, lead=lead, limit=3)
        owners = [
            f"{owner} ({size:,})" if size > 1 and len(group.owners) > 1 else owner
            for owner, size in group.owners.most_common()
        ]
        listed = some(owners, _OWNERS, space=page.width - 2 - len(lead))
        page.say((listed, FAINT), indent=2 + len(lead))
    if rest := groups[shown:]:
        pods = counted(sum(each.size for each in rest), "more pod")
        more = f"{pods} in {counted(len(rest), 'group')}: pass -n, or pipe to a pager"
        page.say((more, FAINT), indent=2)
