"""The summary of a simulation: what the change did comes first."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from kubesched.manifests.revisions import owner_name
from kubesched.objects import Object
from kubesched.questions.gate import FAILURES
from kubesched.questions.outcome import Outcome
from kubesched.questions.pending import PendingGroup, PendingWorkload
from kubesched.report.explain import describe_advice
from kubesched.report.explain_nodes import brief_causes
from kubesched.report.figures import amounts, duration, natural, percent
from kubesched.report.summary import Cell, Entry, Section, Summary, Table, count
from kubesched.report.terminal import BAD, FAINT, Page, counted, some, span_of_time
from kubesched.simulate.audit import MissedEvent
from kubesched.simulate.history import Move
from kubesched.simulate.scenario import Reference, ScenarioEvent
from kubesched.simulate.usage import Usage

_CAUSES_ALWAYS_SHOWN = 3
_CAUSE_LENGTH = 130


def describe_failures(failures: Mapping[str, int]) -> str:
    words = [f"{counted(n, FAILURES[kind][0])} {FAILURES[kind][1]}" for kind, n in failures.items()]
    return some(words, len(words))


def other_failures(failures: Mapping[str, int]) -> list[str]:
    """A sentence for the answer to another question, which does not show them."""
    said = f"That still leaves {describe_failures(failures)}; `kubesched simulate` tells more."
    return [said] if failures else []


def simulation_summary(outcome: Outcome) -> Summary:
    sections = [
        *pending_sections(outcome.groups, new=True),
        Section("Blocked", "by budget", list(_blocked(outcome))),
        *(Section(title, "", [*map(Entry, lines)]) for title, lines in problems(outcome).items()),
        _workloads(outcome),
        *pending_sections(outcome.groups, new=False),
        Section("Scenario", table=Table(["At", "Step"], "><", list(_steps(outcome))), least=3),
        _usage(outcome.usage),
    ]
    shown = [each for each in sections if each.entries or (each.table and each.table.rows)]
    remarks = " ".join(_remarks(outcome))
    return Summary([verdict(outcome)], [remarks] if remarks else [], shown)


def verdict(outcome: Outcome) -> Entry:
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
    others = {kind: counts[kind] for kind in FAILURES if counts.get(kind)}
    answer += f"; {describe_failures(others)}." if others else "."
    return Entry(answer, tone="bad" if pending or others or unknown else "good")


def _remarks(outcome: Outcome) -> list[str]:
    """What was done, and what else the verdict needs to be read rightly."""
    drain, sentences = outcome.drain, []
    if outcome.added:
        sentences.append(f"Added {counted(len(outcome.added), 'node')}.")
    if drain.nodes:
        evicted = counted(len(drain.evicted), "pod")
        sentences.append(f"Draining {some(sorted(drain.nodes, key=natural), 2)} evicted {evicted}.")
    if held := len(drain.held):
        sentences.append(f"{counted(held, 'node is', 'nodes are')} not drained yet.")
    if outcome.removed_nodes:
        sentences.append(f"Removed {some(sorted(outcome.removed_nodes, key=natural), 2)}.")
    if outcome.removed:
        sentences.append(f"{counted(len(outcome.removed), 'pod')} went with a node or for a taint.")
    if outcome.retired:
        sentences.append(f"Controllers retired {counted(len(outcome.retired), 'pod')}.")
    if old := len(outcome.pending) - len(outcome.newly_pending):
        sentences.append(f"The input already had {old:,} of the pending pods waiting.")
    if left := sum(each.deleted and each.node is None for each in outcome.pod_outcomes):
        sentences.append(f"{counted(left, 'pod')} went without ever getting a node.")
    if longest := max((each.waited for each in outcome.placed), default=0):
        sentences.append(f"The longest wait for a node was {duration(longest)}.")
    if outcome.stopped:
        sentences.append(f"Stopped at {span_of_time(outcome.seconds)}.")
    if longest := max(map(outcome.waited, outcome.pending), default=0):
        sentences.append(f"The oldest pending pod has waited {duration(longest)}.")
    return sentences


def problems(outcome: Outcome) -> dict[str, list[str]]:
    """By heading, a sentence for each thing that went wrong, pending and blocked pods aside."""
    victims = Counter(
        (owner_name(each.pod), owner_name(each.by) if each.by else "a plugin")
        for each in outcome.evictions
    )
    drained = {pod.uid for pod in outcome.drain.lost}
    return {
        "Preempted": [
            f"{victim}{f' ({number:,} pods)' if number > 1 else ''}, for {preemptor}"
            for (victim, preemptor), number in victims.most_common()
        ],
        "Lost": [
            f"{pod.key} on {pod.spec.node_name} has no owner to bring it back"
            + (f"; {reason}" if pod.uid not in drained else "")
            for pod, reason in outcome.lost
        ],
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


def pending_sections(groups: Sequence[PendingGroup], *, new: bool) -> list[Section]:
    """One section, or none."""
    entries = [_pending(group, str(at)) for at, group in enumerate(groups) if group.new == new]
    nearest = "by the cause on the node that comes nearest"
    titles = ("Pending", nearest) if new else ("Pending before", "in the input already")
    return [Section(*titles, entries, least=_CAUSES_ALWAYS_SHOWN if new else 1)] if entries else []


def _pending(group: PendingGroup, key: str) -> Entry:
    workloads = group.workloads
    many = len(workloads) > 1
    names = [f"{w.name} ({len(w.pods):,})" if many and w.pods[1:] else w.name for w in workloads]
    details = [some(names, space=66)]
    example = next((each for each in workloads if each.advice), workloads[0])
    node, obstacles, fix = _what_to_do(example)
    details += [f"Nearest{f' for {example.name}' * many} is {node}: {obstacles}."] * bool(node)
    details += [f"Fix: {fix}"] * bool(example.advice)
    rows = [
        [Cell(w.name, link=("workload", w.name)), count(len(w.pods)), *map(Cell, _what_to_do(w))]
        for w in workloads
    ]
    table = Table(["Workload", "Pods", "Nearest node", "Why not there", "Fix"], "<><<<", rows)
    lead = counted(len(group.pod_outcomes), "pod ", "pods")
    return Entry(group.cause, lead, "bad" if group.new else "", details, ("cause", key), table)


def _what_to_do(workload: PendingWorkload) -> tuple[str, str, str]:
    """The nearest node, what is in the way there, and a fix."""
    fix = "Ask `kubesched explain`." if workload.advice is None else "None was found."
    for advice in (workload.advice or [])[:1]:
        where = "there" if advice.node == advice.uncordon else f"on {advice.node}"
        fix = f"{describe_advice(advice)}, and a pod fits {where}. {advice.caveat}".rstrip()
    return workload.node or "", brief_causes(workload.nearest, _CAUSE_LENGTH), fix


def _blocked(outcome: Outcome) -> Iterator[Entry]:
    for budget, reason, pods in sorted(outcome.drain.blocked, key=lambda each: -len(each.pods)):
        held = sorted((f"{pod.key} on {pod.spec.node_name}" for pod in pods), key=natural)
        yield Entry(f"{budget} keeps {some(held)}: {reason}", link=("budget", budget))


def _workloads(outcome: Outcome) -> Section:
    nodes: dict[str, set[str]] = defaultdict(set)
    for each in outcome.placed:
        nodes[owner_name(each.pod)].add(each.node or "")
    rows = []
    in_order = sorted(outcome.workloads, key=lambda each: (each.rank, natural(each.workload)))
    for name, before, after, pending, blocked in in_order:
        on = nodes[name]
        where = some(sorted(on, key=natural)) if len(on) <= 2 else counted(len(on), "node")
        counts = count(before), count(after), count(pending, "bad"), count(blocked, "bad")
        rows.append([Cell(name, link=("workload", name)), *counts, Cell(where)])
    table = Table(
        ["Workload", "Before", "After", "Pending", "Blocked", "Placed on"], "<>>>><", rows
    )
    return Section("Workloads", "with the pods running before and after", table=table)


def _steps(outcome: Outcome) -> Iterator[list[Cell]]:
    """Those that were played, each at the time of its first copy."""
    copies: dict[str, list[ScenarioEvent]] = defaultdict(list)
    for event in outcome.events:
        copies[event.place].append(event)
    for first, *more in copies.values():
        what = Reference.to(first.subject) if isinstance(first.subject, Object) else first.subject
        repeats = f", and {len(more):,} more until {duration(more[-1].at)}" if more else ""
        yield [Cell(duration(first.at), first.at), Cell(f"{first.action} {what}{repeats}")]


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


def _usage(usage: Usage) -> Section:
    cordoned = len(usage.names) - int(usage.schedulable.sum())
    scope = f"on {counted(len(usage.names) - cordoned, 'node')}"
    scope += f" ({cordoned:,} more cordoned)" if cordoned else ""
    rows = []
    for resource in usage.requested:
        share, fullest = usage.share(resource), float(usage.shares(resource).max(initial=0))
        used = Cell(percent(share), share, bar=share)
        of_all = Cell(amounts(resource, *usage.totals(resource)), share)
        rows.append([Cell(resource), used, of_all, Cell(percent(fullest), fullest)])
    table = Table(["Resource", "Share", "Amount", "Fullest node"], "<<<>", rows)
    return Section("Requested", scope, table=table, least=len(rows))
