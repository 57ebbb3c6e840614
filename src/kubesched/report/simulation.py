"""A simulation for a terminal: the answer first, and one screen however large the cluster."""

from collections import Counter
from collections.abc import Mapping, Sequence

from kubesched.manifests.revisions import owner_name
from kubesched.objects import rough_amount
from kubesched.questions.outcome import Outcome
from kubesched.questions.pending import PendingGroup
from kubesched.report.terminal import BAD, FAINT, GOOD, STRONG, Page, counted, some, span_of_time
from kubesched.simulate.audit import MissedEvent
from kubesched.simulate.history import Move
from kubesched.simulate.usage import Usage

_FAILURES = {
    "pending": ("pod", "left pending"),
    "preempted": ("pod", "preempted"),
    "lost": ("pod", "lost"),
    "blocked": ("eviction", "blocked by a budget"),
    "stuck": ("pod", "stuck terminating"),
    "unready": ("pod", "never ready"),
    "stalled": ("workload", "stalled"),
    "refused": ("object", "refused"),
    "unexpanded": ("workload", "not turned into pods"),
    "unchecked": ("thing", "not checked"),
}
_MOST_ROWS = 8
_BAR = 20


def describe_failures(failures: Mapping[str, int]) -> str:
    words = [
        f"{counted(n, _FAILURES[kind][0])} {_FAILURES[kind][1]}" for kind, n in failures.items()
    ]
    return some(words, len(words))


def add_other_failures(page: Page, failures: Mapping[str, int]) -> None:
    """For the page of another question, which does not show them."""
    if failures:
        said = f"That still leaves {describe_failures(failures)}"
        page.say((said, BAD), "; `kubesched simulate` tells more.")


def headline(outcome: Outcome) -> tuple[str, bool]:
    """The answer in one sentence, and whether it is good news."""
    placed, pending = len(outcome.placed), len(outcome.pending)
    if pending:
        verb = "stays" if pending == 1 else "stay"
        answer = f"{counted(pending, 'pod')} {verb} pending; {placed:,} placed"
    elif placed:
        answer = f"{counted(placed, 'pod')} placed; none pending"
    else:
        answer = "No pod was placed, and none is pending"
    if unknown := sum(each.unknown for each in outcome.pod_outcomes):
        answer += f"; {counted(unknown, 'pod')} cannot be judged"
    counts = outcome.failures() | {"pending": 0, "preempted": len(outcome.evictions)}
    others = {kind: counts[kind] for kind in _FAILURES if counts.get(kind)}
    answer += f"; {describe_failures(others)}." if others else "."
    return answer, not (pending or others or unknown)


def remarks(outcome: Outcome) -> list[str]:
    """What was done, and what else the headline needs to be read rightly."""
    drain, sentences = outcome.drain, []
    if outcome.added:
        sentences.append(f"Added {counted(len(outcome.added), 'node')}.")
    if drain.nodes:
        evicted = counted(len(drain.evicted), "pod")
        sentences.append(f"Draining {some(sorted(drain.nodes), 2)} evicted {evicted}.")
    if outcome.removed_nodes:
        sentences.append(f"Removed {some(sorted(outcome.removed_nodes), 2)}.")
    if outcome.removed:
        sentences.append(f"{counted(len(outcome.removed), 'pod')} went with a node or for a taint.")
    if outcome.retired:
        sentences.append(f"Controllers retired {counted(len(outcome.retired), 'pod')}.")
    if old := len(outcome.pending) - len(outcome.newly_pending):
        sentences.append(f"The input already had {old:,} of the pending pods waiting.")
    if left := sum(each.deleted and each.node is None for each in outcome.pod_outcomes):
        sentences.append(f"{counted(left, 'pod')} went without ever getting a node.")
    if longest := max((each.waited for each in outcome.placed), default=0):
        sentences.append(f"The longest wait for a node was {span_of_time(max(longest, 1))}.")
    if outcome.stopped:
        sentences.append(f"Stopped at {span_of_time(outcome.seconds)}.")
    return sentences


def problems(outcome: Outcome) -> dict[str, list[str]]:
    """By heading, a sentence for each thing that went wrong, pending pods aside."""
    victims = Counter(
        (owner_name(each.pod), owner_name(each.by) if each.by else "a plugin")
        for each in outcome.evictions
    )
    drained = {pod.uid for pod in outcome.drain.lost}
    sections = {
        "Preempted": [
            f"{victim}{f' ({number:,} pods)' if number > 1 else ''}, for {preemptor}"
            for (victim, preemptor), number in victims.most_common()
        ],
        "Lost": [
            f"{pod.key} on {pod.spec.node_name} has no owner to bring it back"
            + (f"; {reason}" if pod.uid not in drained else "")
            for pod, reason in outcome.lost
        ],
        "Blocked": [str(each) for each in outcome.drain.blocked],
        "Stuck terminating, so the drain never ends": [str(each) for each in outcome.drain.stuck],
        "Never ready": [str(each) for each in outcome.unready],
        "Stalled": [
            f"{each}{'' if each.new else ' (as in the input)'}" for each in outcome.stalled
        ],
        "Refused": [str(each) for each in outcome.refused],
        "Data lost from emptyDir volumes": [
            f"{pod.key} on {pod.spec.node_name}: {some(names)}"
            for pod, names in outcome.drain.empty_dirs
        ],
        "Marked for autoscalers not to evict": [str(each) for each in outcome.drain.protected],
    }
    return {title: lines for title, lines in sections.items() if lines}


def simulation_page(outcome: Outcome, *, height: int, width: int | None = None) -> Page:
    """Lists are cut until the page is no higher than `height`, or can be cut no more."""
    answer, good = headline(outcome)
    sentences, found = " ".join(remarks(outcome)), problems(outcome)
    placements = _placements(outcome)
    for rows in range(_MOST_ROWS, 0, -1):
        page = Page(width)
        page.say((answer, f"{STRONG} {GOOD if good else BAD}"))
        if sentences:
            page.say(sentences)
        add_groups(page, outcome.groups, rows)
        for title, lines in found.items():
            page.heading(title)
            for line in lines[:rows]:
                page.say(line, indent=2, limit=4)
            _more(page, len(lines) - rows)
        if placements and (rows > 1 or not (found or outcome.groups)):
            page.heading("Placed")
            page.table(placements[:rows], align="><", indent=2)
            _more(page, len(placements) - rows)
        _add_usage(page, outcome.usage)
        if len(page.lines) <= height:
            break
    return page


def add_groups(page: Page, groups: Sequence[PendingGroup], rows: int = _MOST_ROWS) -> None:
    if not groups:
        return
    page.heading("Pending", (", by the cause on the node that comes nearest", FAINT))
    width = len(f"{len(groups[0].pod_outcomes):,}")
    for group in groups[:rows]:
        size, owners = len(group.pod_outcomes), group.owners
        lead = f"{size:>{width},} {'pod ' if size == 1 else 'pods'}  "
        page.say((group.cause, BAD), indent=2, lead=lead, limit=3)
        names = [f"{name} ({n:,})" if n > 1 and len(owners) > 1 else name for name, n in owners]
        page.say((some(names), FAINT), indent=2 + len(lead), limit=2)
    _more(page, len(groups) - rows)


def trace_page(moves: Sequence[Move]) -> Page:
    page = Page()
    page.heading("Trace")
    width = max((len(move.pod) for move in moves), default=0)
    for move in moves:
        why = f"{move.cause} ({', '.join(move.rejected_by)})" if move.rejected_by else move.cause
        step = f"{move.before} -> {move.after}"
        page.verbatim(f"{move.time:>9.3f}s  {move.pod:<{width}}  {step:<26}  ", (why, FAINT))
    return page


def audit_page(missed: Sequence[MissedEvent]) -> Page:
    page = Page()
    page.heading("Hint audit")
    for each in missed:
        page.say((str(each), BAD), indent=2)
    if not missed:
        page.say("No hint skipped an event that would have let a pod fit.", indent=2)
    return page


def _more(page: Page, left: int) -> None:
    if left > 0:
        page.say((f"and {left:,} more; see --report or -o json", FAINT), indent=2)


def _placements(outcome: Outcome) -> list[tuple[str, str, str]]:
    nodes: dict[str, Counter[str]] = {}
    many = sum(each.pod.controller is None for each in outcome.placed) > _MOST_ROWS
    for each in outcome.placed:
        owner = "with no owner" if many and not each.pod.controller else owner_name(each.pod)
        nodes.setdefault(owner, Counter())[each.node or ""] += 1
    rows = []
    for owner, on in sorted(nodes.items(), key=lambda each: -each[1].total()):
        where = some(sorted(on)) if len(on) <= 3 else counted(len(on), "node")
        rows.append((counted(on.total(), "pod ", "pods"), owner, f"on {where}"))
    return rows


def _add_usage(page: Page, usage: Usage) -> None:
    cordoned = len(usage.names) - int(usage.schedulable.sum())
    scope = f", on {counted(len(usage.names) - cordoned, 'node')}"
    scope += f" ({cordoned:,} more cordoned)" if cordoned else ""
    page.heading("Requested", (scope, FAINT))
    rows = []
    for resource in usage.requested:
        requested, allocatable = (rough_amount(resource, each) for each in usage.totals(resource))
        share, fullest = usage.share(resource), usage.shares(resource).max(initial=0)
        bar = ("#" * min(round(share * _BAR), _BAR)).ljust(_BAR, ".")
        amounts = f"{requested} of {allocatable}"
        rows.append((resource, bar, f"{share:.0%}", amounts, (f"fullest {fullest:.0%}", FAINT)))
    page.table(rows, align="<<><<", indent=2)
