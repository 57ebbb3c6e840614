"""The summary of `resilience`, and its pictures."""

from collections import defaultdict
from functools import partial

from kubesched.questions.cases import Case, Settled
from kubesched.questions.resilience import (
    Loss,
    NodeCure,
    Outage,
    Resilience,
    Run,
    harm,
    harmful,
    losing,
    wants_room,
)
from kubesched.report.figures import natural
from kubesched.report.html import Json, picture
from kubesched.report.simulation import describe_failures
from kubesched.report.summary import Cell, Entry, Section, Summary, Table, count
from kubesched.report.terminal import counted, some
from kubesched.simulate.usage import Usage

_STATUS = {True: "verified", False: "not verified"}
_MOST_CAUSES = 3
_MOST_PICTURES = 8


def resilience_summary(answer: Resilience, verified: bool) -> Summary:
    verb, clauses = "fail" if answer.mode == "fail" else "be drained", []
    for by in dict.fromkeys(each.by for each in answer.cases):
        losses = [each for each in answer.cases if each.by == by]
        failed = sorted((each.name for each in losses if harm(each.failures)), key=natural)
        named = f" (not {some(failed, space=40)})" * (0 < len(failed) < len(losses))
        whole = counted(len(losses), _noun(by))
        clauses.append(f"{len(losses) - len(failed):,} of {whole} can {verb}{named}")
    text = "; ".join(clauses or ["No node is left"]) + ", as far as was checked" * (not verified)
    groups = [
        _group(losses, group.cure, verified)
        for group, losses in zip(answer.groups, _members(answer), strict=True)
    ]
    sections = [Section(f"Cannot {verb}", "by cause", groups, least=3)] if groups else []
    sections += [_outages(answer.outages, verified)] if answer.outages else []
    before = _leaves(answer.failures_before)
    remarks = [f"Even with no node lost: {before}. Each case counts that."] if before else []
    return Summary(
        [Entry(f"{text}.", tone="bad" if groups or before else "good")], remarks, sections
    )


def _members(answer: Resilience) -> list[list[Loss]]:
    by_name = {(each.by, each.name): each for each in answer.cases}
    return [[by_name[group.by, name] for name in group.cases] for group in answer.groups]


def _noun(by: str) -> str:
    return by.rpartition("/")[2]


def _leaves(failures: dict[str, int]) -> str:
    return describe_failures(harmful(failures))


def _group(losses: list[Loss], cure: NodeCure | None, verified: bool) -> Entry:
    worst, names, details = losses[0], [each.name for each in losses], _causes(losses[0])
    text = some(names, space=50) + f". Without {worst.name}" * (len(names) > 1)
    if len(details) > _MOST_CAUSES + 1:
        details[_MOST_CAUSES:] = [f"and {len(details) - _MOST_CAUSES:,} more causes"]
    if cure:
        details += _cure(cure, names, verified)
    elif wants_room(worst):
        details.append("No cure was found among more nodes like those that are left.")
    rows = [[*map(Cell, (e.name, _leaves(e.failures), "; ".join(_causes(e))))] for e in losses]
    table = Table([_noun(worst.by).capitalize(), "Leaves", "Why"], "<<<", rows)
    lead = counted(len(names), _noun(worst.by))
    return Entry(f"{text}: {_leaves(worst.failures)}", lead, "bad", details, table=table)


def _causes(loss: Loss) -> list[str]:
    whose = (some(each.workloads, 2, space=60) for each in loss.causes)
    return [f"{w}: {c.detail}" if w else c.detail for w, c in zip(whose, loss.causes, strict=True)]


def _cure(cure: NodeCure, names: list[str], verified: bool) -> list[str]:
    added = []
    for each in cure.add:
        pool = f" ({', '.join(each.pool)})" if each.pool else ""
        zone = f" in zone {each.zone}" if each.zone else ""
        added.append(f"{counted(each.count, 'more node')} like {each.like}{pool}{zone}")
    status = _STATUS[verified and all(each == harmful(each) for each in cure.failures.values())]
    text = f"{status}: {some(added, len(added))}."
    if not (cured := [name for name, each in cure.failures.items() if not harm(each)]):
        return [f"Partial cure, {text}", f"That still leaves {_leaves(cure.failures[names[0]])}."]
    others = some([name for name in cure.failures if name not in cured], 2)
    reach = f"It cures {some(cured, 2)}{others and f', but not {others}'}."
    return [f"Cure, {text}"] + [reach] * (len(cured) < len(names))


def _outages(outages: list[Outage], verified: bool) -> Section:
    by_workload = defaultdict(list)
    for each in sorted(outages, key=lambda each: (-each.pods, natural(each.workload))):
        by_workload[each.workload].append(each)
    rows = []
    for workload, own in by_workload.items():
        places = ", ".join(f"{_noun(each.by)} {each.name}" for each in own)
        over = some([_noun(each.by) for each in own if each.cure])
        cure = Cell(over and f"spread by {over}")
        rows.append([Cell(workload), count(own[0].pods), Cell(places), cure])
    table = Table(["Workload", "Pods", "All on", "Cure"], "<><<", rows)
    note = f"Each spread is {_STATUS[verified]}; `-o json` has its constraint, under outages."
    notes = [note] if any(each.cure for each in outages) else []
    return Section("Outages", "where a loss leaves no running pod", (), table, notes, least=3)


def loss_pictures(answer: Resilience, settled: Settled, run: Run) -> list[Json]:
    """Of the worst case of each group, or else of the largest loss."""
    largest = sorted(answer.cases, key=lambda each: len(each.nodes))[-1:]
    shown = [losses[0] for losses in _members(answer)[:_MOST_PICTURES]] or largest
    usages = run([partial(_usage_after, losing(answer.mode, each.nodes)) for each in shown])
    titles, before = (f"Without {_noun(e.by)} {e.name}" for e in shown), Usage(settled.simulation)
    return [picture(title, before, after) for title, after in zip(titles, usages, strict=True)]


def _usage_after(case: Case, copy: Settled) -> Usage:
    copy.change(case, brief=True)
    return Usage(copy.simulation)
