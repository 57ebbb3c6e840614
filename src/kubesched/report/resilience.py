"""The summary of `resilience`, and its pictures."""

import re
from collections import defaultdict
from functools import partial

from kubesched.objects import Node
from kubesched.questions.cases import Case, Settled
from kubesched.questions.resilience import Loss, LossGroup, Resilience, Run, harm, losing
from kubesched.report.figures import natural
from kubesched.report.html import Json, picture
from kubesched.report.simulation import describe_failures
from kubesched.report.summary import Cell, Entry, Section, Summary, Table, count
from kubesched.report.terminal import counted, some
from kubesched.simulate.usage import Usage

_POOL_OR_ZONE = re.compile(r"(pool|nodegroup|instance-type|/zone)$", re.IGNORECASE)
_MOST_CAUSES = 3
_MOST_PICTURES = 8


def resilience_summary(answer: Resilience, verified: bool) -> Summary:
    verb, clauses = "fail" if answer.mode == "fail" else "be drained", []
    for by in dict.fromkeys(each.by for each in answer.losses):
        losses = [each for each in answer.losses if each.by == by]
        failed = sorted((each.name for each in losses if harm(each.result.failures)), key=natural)
        named = f" (not {some(failed, space=40)})" * (0 < len(failed) < len(losses))
        whole = counted(len(losses), _noun(by))
        clauses.append(f"{len(losses) - len(failed):,} of {whole} can {verb}{named}")
    text = "; ".join(clauses or ["No node is left"]) + ", as far as was checked" * (not verified)
    remarks = []
    if harm(before := answer.before.result.failures):
        remarks.append(
            f"Even with no node lost: {describe_failures(before)}. Each case counts that."
        )
    cure = "Cure, verified" if verified else "Cure, as far as was checked"
    groups = [_group(each, cure) for each in answer.groups]
    sections = [Section(f"Cannot {verb}", "by cause, the worst first", groups, least=3)] * bool(
        groups
    )
    sections += [_outages(answer, cure)] if answer.outages else []
    return Summary([Entry(f"{text}.", tone="bad" if groups else "good")], remarks, sections)


def _noun(by: str) -> str:
    return by.rpartition("/")[2]


def _title(loss: Loss) -> str:
    return f"{_noun(loss.by)} {loss.name}"


def _group(group: LossGroup, cure_word: str) -> Entry:
    worst, names = group.losses[0], [each.name for each in group.losses]
    failures = describe_failures(worst.result.failures)
    text = (
        some(names, space=50) + (f". Without {worst.name}" if names[1:] else "") + f": {failures}"
    )
    details = _causes(worst)
    if details[_MOST_CAUSES + 1 :]:
        details[_MOST_CAUSES:] = [f"and {len(details) - _MOST_CAUSES:,} more causes"]
    if cure := group.cure:
        add = [f"{counted(n, 'more node')} like {_described(node)}" for node, n in cure.add.items()]
        cured = [name for name, survives in cure.survived.items() if survives]
        if not cured:
            effect = f"{worst.name} still leaves {describe_failures(cure.left)}"
        else:
            effect = f"{some(cured, 2)} can go"
            effect += f", of {len(cure.survived):,} tried" * (len(cured) < len(names))
        lead = cure_word if cured else f"Partial {cure_word.lower()}"
        details.append(f"{lead}: with {some(add, len(add))}, {effect}.")
    elif worst.result.pending or worst.result.preempted:
        details.append("More nodes like those that there are did not help.")
    rows = [
        [*map(Cell, (each.name, describe_failures(each.result.failures), "; ".join(_causes(each))))]
        for each in group.losses
    ]
    table = Table([_noun(worst.by).capitalize(), "Leaves", "Why"], "<<<", rows)
    return Entry(text, counted(len(names), _noun(worst.by)), "bad", details, table=table)


def _causes(loss: Loss) -> list[str]:
    return [
        f"{some(names, 2, space=60)}: {detail}" if names else detail
        for _, detail, names in loss.causes
    ]


def _described(node: Node) -> str:
    values = dict.fromkeys(value for key, value in node.labels.items() if _POOL_OR_ZONE.search(key))
    return f"{node.name} ({', '.join(values)})" if values else node.name


def _outages(answer: Resilience, cure_word: str) -> Section:
    places: dict[tuple[int, str], list[str]] = defaultdict(list)
    for loss in answer.losses:
        for workload, pods in answer.outages.get((loss.by, loss.name), {}).items():
            places[pods, workload].append(_title(loss))
    rows = []
    for pods, workload in sorted(places, key=lambda each: (-each[0], natural(each[1]))):
        over = [_noun(by) for by, found in answer.spreads.items() if workload in found]
        cure = Cell(f"spread by {some(over)}" if over else "")
        rows.append([Cell(workload), count(pods), Cell(", ".join(places[pods, workload])), cure])
    notes = ["To spread, add the topologySpreadConstraint that -o json has under spreadCures."]
    table = Table(["Workload", "Pods", "All on", cure_word], "<><<", rows)
    subtitle = "workloads with no other running pod, which fails no case"
    return Section("Outages", subtitle, (), table, notes * any(answer.spreads.values()), least=3)


def loss_pictures(answer: Resilience, settled: Settled, run: Run) -> list[Json]:
    """Of the worst case of each group, or else of the largest loss."""
    largest = sorted(answer.losses, key=lambda each: len(each.nodes))[-1:]
    shown = [group.losses[0] for group in answer.groups[:_MOST_PICTURES]] or largest
    usages = run([partial(_usage_after, losing(answer.mode, each.nodes)) for each in shown])
    titles, before = (f"Without {_title(each)}" for each in shown), Usage(settled.simulation)
    return [picture(title, before, after) for title, after in zip(titles, usages, strict=True)]


def _usage_after(case: Case, copy: Settled) -> Usage:
    copy.change(case, brief=True)
    return Usage(copy.simulation)
