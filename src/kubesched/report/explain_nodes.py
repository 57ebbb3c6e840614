"""The nodes that refuse a pod: by cause, the nearest, one, or all."""

import sys
from typing import NamedTuple

from kubesched.explain.results import Evaluation, NodeResult, short_resource
from kubesched.framework.cause import Cause
from kubesched.objects import rough_amount
from kubesched.report.terminal import BAD, FAINT, GOOD, Page, Span, counted, some, text

_ABOUT_AS_NEAR = 1.5
# By a cause's kind: what joins its summary to its detail, in place of a colon.
_JOINERS = {"host-port": " ", "volume-in-use": " ", "node-affinity": ", but the node "}


class Limits(NamedTuple):
    """How much of each part of an explanation is shown."""

    groups: int
    causes: int
    """In one group."""
    nearest: int
    advice: int
    notes: int
    """And as many of the cluster's statements."""
    lines: int
    """Of one cause or statement."""


UNLIMITED = Limits(*[sys.maxsize] * len(Limits._fields))


def groups(page: Page, title: str, evaluation: Evaluation, limits: Limits) -> None:
    """The largest first, and those that PreFilter left out last. The nearest is always shown."""

    def order(names: list[str]) -> tuple[bool, int]:
        return evaluation.nodes[names[0]].left_out, -len(names)

    closest, *others = evaluation.groups
    ranked = [closest, *sorted(others, key=order)]
    shown, rest = sorted(ranked[: limits.groups], key=order), ranked[limits.groups :]
    page.heading(title)
    digits = len(f"{max(map(len, shown)):,}")
    for names in shown:
        lead = f"  {len(names):>{digits},} {'node ' if len(names) == 1 else 'nodes'}  "
        _group(page, lead, names, evaluation, limits)
    if rest:
        nodes = counted(sum(map(len, rest)), "more node")
        page.say((f"{nodes} in {counted(len(rest), 'group')}: see --all-nodes", FAINT), indent=2)


def nearest(page: Page, evaluation: Evaluation, limits: Limits) -> None:
    """Of those about as near as the nearest, one from each group before a second from any."""
    results = evaluation.nodes
    limit = results[evaluation.rejected_nodes[0]].distance + _ABOUT_AS_NEAR
    near = sorted(
        (rank, results[name].distance, name)
        for group in evaluation.groups
        for rank, name in enumerate(group[: limits.nearest])
        if results[name].usable
        if results[name].distance <= limit and (not rank or results[name].shortfall)
    )
    chosen = [name for _, name in sorted(each[1:] for each in near[: limits.nearest])]
    # With so few nodes or candidates, the list would only repeat what stands above it.
    if len(chosen) > 1 and len(results) > limits.nearest:
        page.heading("Nearest misses")
        space = page.width - max(map(len, chosen)) - 4
        page.table([(name, brief_causes(results[name], space)) for name in chosen], indent=2)


def brief_causes(result: NodeResult, space: int) -> str:
    """A node's causes in about so many characters, with what it lacks as a difference."""
    shortfall = result.shortfall or {}
    short = [f"{rough_amount(name, amount)} {name}" for name, amount in shortfall.items()]
    others = [each for each in result.all_causes if short_resource(each) not in shortfall]
    start = [f"{some(short)} short"] if short else []
    whole = "; ".join(start + _sentences(others))
    summaries = start + list(dict.fromkeys(each.summary for each in others))
    return whole if len(whole) <= space else "; ".join(summaries)


def refusal(page: Page, evaluation: Evaluation, name: str) -> None:
    page.heading(f"Why not {name}?")
    for plugin, causes in (evaluation.nodes[name].causes or {}).items():
        for sentence in _sentences(causes, details=20):
            page.say((sentence, BAD), (f" [{plugin}]", FAINT), indent=2, lead="- ")


def every_node(page: Page, evaluation: Evaluation) -> None:
    results = evaluation.nodes
    totals = {name: each.total for name, each in results.items() if not each.rejections}
    rows: list[tuple[Span, Span]] = [
        (name, text(("fits", GOOD), f", with {totals[name]} points" if totals[name] else ""))
        for name in sorted(totals, key=lambda name: (-totals[name], name))
    ]
    for name in evaluation.rejected_nodes:
        sentences = _sentences(results[name].all_causes)
        rows += (("" if at else name, (each, BAD)) for at, each in enumerate(sentences))
    if rows:
        page.heading("Every node", (", the best first", FAINT))
        page.table(rows, indent=2)


def _group(page: Page, lead: str, names: list[str], evaluation: Evaluation, limits: Limits) -> None:
    """The causes and numbers are those of the group's nearest node."""
    causes, indent = evaluation.nodes[names[0]].all_causes, len(lead)
    every = _sentences(causes, 2)
    lines = [text("and " * bool(at), (each, BAD)) for at, each in enumerate(every[: limits.causes])]
    more = f"and {counted(len(every) - len(lines), 'more cause')}, " * (len(every) > len(lines))
    if any(evaluation.nodes[name].all_causes != causes for name in names):
        start, names = f"{more}on {names[0]}; similar on ", names[1:]
    else:
        start = f"{more}on "
    place = start + some(names, space=page.width - indent - len(start))
    if indent + len(lines[-1]) + len(place) + 2 <= page.width:
        lines[-1] = text(lines[-1], (f", {place}", FAINT))
    else:
        lines.append(text((place, FAINT)))
    for at, line in enumerate(lines):
        page.say(line, lead=" " * indent if at else lead, limit=limits.lines)


def _sentences(causes: list[Cause], details: int = 3) -> list[str]:
    by_summary: dict[tuple[str, str], list[str]] = {}
    for cause in dict.fromkeys(causes):
        joiner = _JOINERS.get(cause.kind, ": ")
        by_summary.setdefault((cause.summary, joiner), []).extend(filter(None, [cause.detail]))
    return [
        f"{summary}{joiner}{some(each, details)}" if each else summary
        for (summary, joiner), each in by_summary.items()
    ]
