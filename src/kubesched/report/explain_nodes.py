"""The nodes that refuse a pod: by cause, the nearest, one, or all."""

from kubesched.explain.results import Evaluation, NodeGroup, NodeResult, short_resource
from kubesched.framework.cause import Cause
from kubesched.objects import rough_amount
from kubesched.report.explain_limits import Limits
from kubesched.report.terminal import BAD, FAINT, GOOD, Page, Span, counted, some, text

_ABOUT_AS_NEAR = 1.5
# By a cause's kind: what joins its summary to its detail, in place of a colon.
_JOINERS = {"host-port": " ", "volume-in-use": " ", "node-affinity": ", but the node "}


def groups(page: Page, title: str, evaluation: Evaluation, limits: Limits) -> None:
    """The largest first, and those that PreFilter left out last. The nearest is always shown."""

    def order(group: NodeGroup) -> tuple[bool, int]:
        return evaluation.nodes[group.names[0]].left_out, -_size(group)

    closest, *others = evaluation.groups
    ranked = [closest, *sorted(others, key=order)]
    shown, rest = sorted(ranked[: limits.groups], key=order), ranked[limits.groups :]
    page.heading(title)
    digits = len(f"{max(map(_size, shown)):,}")
    for group in shown:
        lead = f"  {_size(group):>{digits},} {'node ' if _size(group) == 1 else 'nodes'}  "
        _group(page, lead, group, evaluation, limits)
    if rest:
        nodes = counted(sum(map(_size, rest)), "more node")
        page.say((f"{nodes} in {counted(len(rest), 'group')}: see --all-nodes", FAINT), indent=2)


def nearest(page: Page, evaluation: Evaluation, limits: Limits) -> None:
    """Of those about as near as the nearest, one from each group before a second from any."""
    results = evaluation.nodes
    limit = results[evaluation.rejected_nodes[0]].distance + _ABOUT_AS_NEAR
    near = sorted(
        (rank, results[name].distance, name)
        for group in evaluation.groups
        for rank, name in enumerate(group.names[: limits.nearest])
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
    if len(whole) <= space:
        return whole
    first, *rest = start + list(dict.fromkeys(each.summary for each in others))
    brief = "; ".join([first, *rest])
    return (
        brief
        if len(brief) <= space or not rest
        else f"{first} (and {counted(len(rest), 'more cause')})"
    )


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
    for name in evaluation.rejected_nodes:
        sentences = _sentences(results[name].all_causes)
        rows += (("" if at else name, (each, BAD)) for at, each in enumerate(sentences))
    if rows:
        page.heading("Every node", (", the best first", FAINT))
        page.table(rows, indent=2)


def _size(group: NodeGroup) -> int:
    return len(group.names)


def _group(page: Page, lead: str, group: NodeGroup, evaluation: Evaluation, limits: Limits) -> None:
    """The names and numbers are those of the group's nearest node."""
    every, indent = _sentences(evaluation.nodes[group.names[0]].all_causes, 2), len(lead)
    lines = [text("and " * bool(at), (each, BAD)) for at, each in enumerate(every[: limits.causes])]
    more = f"and {counted(len(every) - len(lines), 'more cause')}, " * (len(every) > len(lines))
    places = [f"{more}{each}" for each in _places(group)]
    if indent + len(lines[-1]) + len(places[0]) + 2 <= page.width:
        lines[-1] = text(lines[-1], (f", {places[0]}", FAINT))
    else:
        fitting = (each for each in places if indent + len(each) <= page.width)
        lines.append(text((next(fitting, places[-1]), FAINT)))
    for at, line in enumerate(lines):
        page.say(line, lead=" " * indent if at else lead, limit=limits.cause_lines)


def _places(group: NodeGroup) -> list[str]:
    """Ways to name the nodes, the longest first."""
    if group.alike:
        return [f"on {some(group.names, count)}" for count in (3, 2, 1)]
    first, *others = group.names
    listed = [*(some(others, count) for count in (2, 1)), f"{len(others):,} more"]
    return [f"on {first}; similar on {each}" for each in listed]


def _sentences(causes: list[Cause], details: int = 3) -> list[str]:
    by_summary: dict[tuple[str, str], list[str]] = {}
    for cause in dict.fromkeys(causes):
        joiner = _JOINERS.get(cause.kind, ": ")
        by_summary.setdefault((cause.summary, joiner), []).extend(filter(None, [cause.detail]))
    return [
        f"{summary}{joiner}{some(each, details)}" if each else summary
        for (summary, joiner), each in by_summary.items()
    ]
