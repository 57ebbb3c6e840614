"""The nodes that refuse a pod: by cause, the nearest, one, or all."""

from collections import defaultdict

from kubesched.explain.evaluation import Evaluation, NodeResult
from kubesched.framework.status import Cause
from kubesched.objects import format_amount
from kubesched.report.explain_room import Room
from kubesched.report.terminal import BAD, FAINT, GOOD, Page, Span, counted, some, text

_ABOUT_AS_NEAR = 1.5
# What joins a summary to a detail that starts with this word.
_LINKS = {"by": " ", "has": ", but the node "}


def groups(page: Page, title: str, evaluation: Evaluation, room: Room) -> None:
    """The largest first. That of the nearest miss is always among those shown."""
    every = _grouped(evaluation)
    ranked = [every[0], *sorted(every[1:], key=len, reverse=True)]
    shown, rest = sorted(ranked[: room.groups], key=len, reverse=True), ranked[room.groups :]
    page.heading(title)
    digits = len(f"{len(shown[0]):,}")
    for names in shown:
        lead = f"  {len(names):>{digits},} {'node ' if len(names) == 1 else 'nodes'}  "
        _group(page, lead, names, evaluation, room)
    if rest:
        nodes = counted(sum(map(len, rest)), "more node")
        page.say((f"{nodes} in {counted(len(rest), 'group')}: see --all-nodes", FAINT), indent=2)


def nearest(page: Page, evaluation: Evaluation, room: Room) -> None:
    """Of those about as near as the nearest, one from each group before a second from any."""
    every, results = _grouped(evaluation), evaluation.nodes
    limit = results[every[0][0]].distance + _ABOUT_AS_NEAR
    near = sorted(
        (rank, results[name].distance, name)
        for names in every
        for rank, name in enumerate(names[: room.nearest])
        if results[name].distance <= limit and (not rank or results[name].shortfall)
    )
    chosen = [name for _, name in sorted(each[1:] for each in near[: room.nearest])]
    # With so few nodes or candidates, the list would only repeat what stands above it.
    if len(chosen) > 1 and len(results) > room.nearest:
        page.heading("Nearest misses")
        space = page.width - max(map(len, chosen)) - 4
        page.table([(name, lacks(results[name], space)) for name in chosen], indent=2)


def lacks(result: NodeResult, space: int) -> str:
    """A node's causes in about so many characters, with what it lacks as a difference."""
    short = [
        f"{format_amount(resource, amount)} {resource}"
        for resource, amount in (result.shortfall or {}).items()
    ]
    fit = (result.causes or {}).get("NodeResourcesFit", []) if short else []
    others = [each for each in result.all_causes if not (each in fit and "(wants " in each.summary)]
    start = [f"{some(short)} short"] if short else []
    whole = "; ".join(start + _sentences(others))
    if len(whole) <= space:
        return whole
    first, *rest = start + list(dict.fromkeys(each.summary for each in others))
    brief = "; ".join([first, *rest])
    return brief if len(brief) <= space or not rest else f"{first}, and {len(rest)} more"


def refusal(page: Page, evaluation: Evaluation, name: str) -> None:
    page.heading(f"Why not {name}?")
    for plugin, causes in (evaluation.nodes[name].causes or {}).items():
        for sentence in _sentences(causes, details=20):
            page.say((sentence, BAD), (f" [{plugin}]", FAINT), indent=2, lead="- ")


def every_node(page: Page, evaluation: Evaluation) -> None:
    results = evaluation.nodes
    totals = {
        name: sum((each.scores or {}).values())
        for name, each in results.items()
        if not each.rejections
    }
    rows: list[tuple[Span, Span]] = [
        (name, text(("fits", GOOD), f", with {total} points" if results[name].scores else ""))
        for name, total in sorted(totals.items(), key=lambda each: (-each[1], each[0]))
    ]
    for name in evaluation.misses:
        sentences = _sentences(results[name].all_causes)
        rows += (("" if at else name, (each, BAD)) for at, each in enumerate(sentences))
    if rows:
        page.heading("Every node", (", the best first", FAINT))
        page.table(rows, indent=2)


def _grouped(evaluation: Evaluation) -> list[list[str]]:
    """Groups and their members are in the order of nearness."""
    by_causes = defaultdict(list)
    for name in evaluation.misses:
        by_causes[frozenset(evaluation.nodes[name].summaries)].append(name)
    return list(by_causes.values())


def _group(page: Page, lead: str, names: list[str], evaluation: Evaluation, room: Room) -> None:
    """The names and numbers are those of the group's nearest node."""
    causes, indent = evaluation.nodes[names[0]].all_causes, len(lead)
    sentences = _sentences(causes, 2)
    for index, sentence in enumerate(sentences[: room.causes]):
        first = " " * indent if index else lead
        page.say("and " * bool(index), (sentence, BAD), lead=first, limit=room.cause_lines)
    start, others = "", names
    if len(sentences) > room.causes:
        start = f"and {counted(len(sentences) - room.causes, 'more cause')}, "
    if any(evaluation.nodes[name].all_causes != causes for name in names[1:]):
        start, others = f"{start}on {names[0]}; likewise ", names[1:]
    else:
        start += "on "
    lines = [start + some(others, count) for count in range(room.names, 0, -1)]
    if others is not names:
        lines.append(f"{start}{len(others):,} more")
    fitting = (line for line in lines if indent + len(line) <= page.width)
    page.say((next(fitting, lines[-1]), FAINT), indent=indent)


def _sentences(causes: list[Cause], details: int = 3) -> list[str]:
    by_summary: dict[str, list[str]] = {}
    for summary, detail in dict.fromkeys(causes):
        by_summary.setdefault(summary, []).extend(filter(None, [detail]))
    return [
        f"{summary}{_LINKS.get(each[0].partition(' ')[0], ': ')}{some(each, details)}"
        if each
        else summary
        for summary, each in by_summary.items()
    ]
