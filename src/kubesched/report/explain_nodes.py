"""The nodes that refuse a pod: by cause, the nearest, one, or all."""

from collections import defaultdict

from kubesched.explain.evaluation import Evaluation, NodeResult
from kubesched.framework.status import Cause
from kubesched.objects import format_amount
from kubesched.report.explain_room import Room
from kubesched.report.terminal import BAD, FAINT, GOOD, Page, Span, counted, some, text


def groups(page: Page, title: str, evaluation: Evaluation, room: Room) -> None:
    """The largest first. That of the nearest miss is always among those shown."""
    every = _grouped(evaluation)
    shown = [every[0], *sorted(every[1:], key=len, reverse=True)]
    shown, rest = sorted(shown[: room.groups], key=len, reverse=True), shown[room.groups :]
    page.heading(title)
    counts = [
        counted(len(names), "node").replace(" node", " node ", len(names) == 1) for names in shown
    ]
    width = max(map(len, counts))
    for count, names in zip(counts, shown, strict=True):
        summaries = evaluation.nodes[names[0]].summaries
        lead, blank = f"{count:>{width}}  ", " " * (width + 2)
        for index, summary in enumerate(summaries[: room.causes]):
            hidden = len(summaries) - room.causes if index == room.causes - 1 else 0
            more = (f" (and {hidden} more)" if hidden > 0 else "", FAINT)
            page.say(
                "and " * bool(index), (summary, BAD), more, indent=2, lead=blank if index else lead
            )
        listed = _listed(evaluation, names, room.names, page.width - width - 4)
        page.say((listed, FAINT), indent=2, lead=blank, limit=2)
    if rest:
        nodes = counted(sum(map(len, rest)), "more node")
        page.say((f"{nodes} in {counted(len(rest), 'group')}: see --all-nodes", FAINT), indent=2)


def nearest(page: Page, evaluation: Evaluation, room: Room) -> None:
    """Of those about as near as the nearest, one from each group before a second from any."""
    every, results = _grouped(evaluation), evaluation.nodes
    if not room.nearest or len(results) <= room.nearest:
        return
    if len(every) == 1 and not results[every[0][0]].shortfall:
        return
    limit = results[every[0][0]].distance + 1.5
    near = sorted(
        (rank, results[name].distance, name)
        for names in every
        for rank, name in enumerate(names[: room.nearest])
        if results[name].distance <= limit
    )
    chosen = sorted(each[1:] for each in near[: room.nearest])
    page.heading("Nearest misses")
    page.table([(name, lacks(results[name])) for _, name in chosen], indent=2)


def lacks(result: NodeResult) -> str:
    """A node's causes in a few words, with what it lacks as a difference."""
    short = [
        f"{format_amount(resource, amount)} {resource}"
        for resource, amount in (result.shortfall or {}).items()
    ]
    fit = (result.causes or {}).get("NodeResourcesFit", [])
    counted_out = {each for each in fit if "(wants " in each.summary} if short else set()
    others = [each for each in result.all_causes if each not in counted_out]
    return "; ".join([f"{some(short)} short"] * bool(short) + _sentences(others))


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


def _listed(evaluation: Evaluation, names: list[str], most: int, width: int) -> str:
    """As many of the nodes, each with its own numbers, as fit on a line; at least one."""

    def described(name: str) -> str:
        details = dict.fromkeys(each.detail for each in evaluation.nodes[name].all_causes)
        shown = "; ".join(filter(None, details))
        return f"{name} ({shown})" if shown else name

    first = [*map(described, names[:most]), *names[most:]]
    lines = (some(first, count) for count in range(min(most, len(names)), 0, -1))
    return next((line for line in lines if len(line) <= width), some(first, 1))


def _sentences(causes: list[Cause], details: int = 3) -> list[str]:
    by_summary: dict[str, list[str]] = {}
    for summary, detail in dict.fromkeys(causes):
        by_summary.setdefault(summary, []).extend(filter(None, [detail]))
    return [
        f"{summary}: {some(each, details)}" if each else summary
        for summary, each in by_summary.items()
    ]
