"""What the nodes make of a pod: the causes of those that refuse it, and the others' scores."""

from itertools import chain, zip_longest

from kubesched.explain.results import Evaluation, NodeResult, short_resource
from kubesched.explain.score_summary import ScoredNode, ScoreSummary
from kubesched.framework.cause import Cause
from kubesched.objects import rough_amount
from kubesched.report.terminal import BAD, FAINT, GOOD, STRONG, Page, Span, counted, some, text

_NEAREST = 3
# By a cause's kind: what joins its summary to its detail, in place of a colon.
_JOINERS = {"host-port": " ", "volume-in-use": " ", "node-affinity": ", but the node "}
# The width of the plugin and mean columns. The nodes' names get the rest of a line.
_BESIDE_NAMES = 45


def groups(page: Page, title: str, evaluation: Evaluation, most: int) -> None:
    """The largest first, and those that PreFilter left out last. The nearest is always shown."""

    def order(names: list[str]) -> tuple[bool, int]:
        return evaluation.nodes[names[0]].left_out, -len(names)

    closest, *others = evaluation.groups
    ranked = [closest, *sorted(others, key=order)]
    shown, rest = sorted(ranked[:most], key=order), ranked[most:]
    page.heading(title)
    digits = len(f"{max(map(len, shown)):,}")
    for names in shown:
        lead = f"  {len(names):>{digits},} {'node ' if len(names) == 1 else 'nodes'}  "
        _group(page, lead, names, evaluation, most)
    if rest:
        nodes = counted(sum(map(len, rest)), "more node")
        page.say((f"{nodes} in {counted(len(rest), 'group')}: see --all-nodes", FAINT), indent=2)


def nearest(page: Page, evaluation: Evaluation) -> None:
    """One from each group before a second from any."""
    results = evaluation.nodes
    in_turn = chain.from_iterable(zip_longest(*(each[:_NEAREST] for each in evaluation.groups)))
    usable = [name for name in in_turn if name and results[name].usable]
    chosen = sorted(usable[:_NEAREST], key=lambda name: results[name].distance)
    # With so few nodes or candidates, the list would only repeat what stands above it.
    if len(chosen) > 1 and len(results) > _NEAREST:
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


def _group(page: Page, lead: str, names: list[str], evaluation: Evaluation, most: int) -> None:
    """The causes and numbers are those of the group's nearest node."""
    causes, indent = evaluation.nodes[names[0]].all_causes, len(lead)
    every = _sentences(causes, 2)
    lines = [text("and " * bool(at), (each, BAD)) for at, each in enumerate(every[:most])]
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
        page.say(line, lead=" " * indent if at else lead, limit=most)


def _sentences(causes: list[Cause], details: int = 3) -> list[str]:
    by_summary: dict[tuple[str, str], list[str]] = {}
    for cause in dict.fromkeys(causes):
        joiner = _JOINERS.get(cause.kind, ": ")
        by_summary.setdefault((cause.summary, joiner), []).extend(filter(None, [cause.detail]))
    return [
        f"{summary}{joiner}{some(each, details)}" if each else summary
        for (summary, joiner), each in by_summary.items()
    ]


def deciders(page: Page, summary: ScoreSummary, node_count: int) -> None:
    if summary.feasible == 1:
        only = f"It is the only one of {node_count:,} nodes that fits."
        page.say(only if node_count > 1 else "That is the only node.")
        return
    spans: list[Span] = [f"{summary.feasible:,} of {node_count:,} nodes fit."]
    chance = "chance decides", STRONG
    if summary.runner_up is None:
        page.say(*spans, " All have the same total, so ", chance, ".")
        return
    if summary.tied > 1:
        spans += [f" {summary.tied:,} tie for best, so ", chance, " among them."]
    leads = [f"{plugin} (+{lead})" for plugin, lead in summary.decided_by.items()]
    whom = "them" if summary.tied > 1 else summary.winner.name
    page.say(*spans, " ", (some(leads), STRONG), f" put {whom} ahead of {summary.runner_up.name}.")


def ranking(page: Page, evaluation: Evaluation, own: str) -> None:
    """`own` is the node that the pod really has, if any."""
    if evaluation.summary is not None and evaluation.summary.feasible > 1:
        best_nodes(page, evaluation.summary, _scored(evaluation, own))


def best_nodes(page: Page, summary: ScoreSummary, own: ScoredNode | None = None) -> None:
    # Among many ties, the runner-up is more useful than a third tied node.
    ranked = filter(None, [*summary.best[:2], summary.runner_up, *summary.best])
    nodes = list(dict.fromkeys(ranked))[:3]
    basis = f", weighted; the mean is over the {summary.feasible:,} that fit"
    page.heading("Scores", (basis, FAINT))
    _table(page, summary, [*filter(None, dict.fromkeys([*nodes, own]))], summary.decided_by)


def one_node(page: Page, evaluation: Evaluation, name: str) -> None:
    summary, node = evaluation.summary, _scored(evaluation, name)
    page.heading(f"Why {name}?" if name == evaluation.node else f"Why not {name}?")
    if causes := evaluation.nodes[name].causes:
        for plugin, own in causes.items():
            for sentence in _sentences(own, details=20):
                page.say((sentence, BAD), (f" [{plugin}]", FAINT), indent=2, lead="- ")
        return
    if summary is None or node is None:
        page.say("No filter refuses it.", indent=2)
        return
    leads, behind = summary.leads_over(node), summary.winner.total - node.total
    if behind:
        rank = 1 + sum(each.total > node.total for each in evaluation.nodes.values() if each.scores)
        losses = some([f"{lead} on {plugin}" for plugin, lead in leads.items()])
        page.say(
            f"It fits, but ranks {rank:,} of {summary.feasible:,}, "
            f"{counted(behind, 'point')} behind {summary.winner.name}. It loses {losses}.",
            indent=2,
        )
    elif summary.tied > 1:
        page.say("It ties for best, so it could just as well be picked.", indent=2)
    else:
        page.say("It has the highest total.", indent=2)
    rival = summary.runner_up if node == summary.winner else node
    page.gap()
    decided = summary.decided_by if node == summary.winner else leads if behind else {}
    _table(page, summary, [summary.winner, *([rival] if rival else [])], decided)


def _scored(evaluation: Evaluation, name: str) -> ScoredNode | None:
    result = evaluation.nodes.get(name)
    if result is None or result.scores is None:
        return None
    return ScoredNode(name, result.total, tuple(result.scores.values()))


def _table(
    page: Page, summary: ScoreSummary, nodes: list[ScoredNode], decided: dict[str, int]
) -> None:
    """Plugins that decided come first and are starred, so that it shows with no colour too."""
    names = [node.name for node in nodes]
    lettered = sum(len(name) + 2 for name in names) > page.width - _BESIDE_NAMES
    titles = list("ABCD"[: len(names)]) if lettered else names
    means, scores = summary.means, [summary.scores_of(node) for node in nodes]

    def row(plugin: str) -> list[Span]:
        alike = all(each[plugin] == means[plugin] for each in scores)
        style = GOOD if plugin in decided else FAINT if alike else ""
        cells = [f"{plugin} *" if plugin in decided else plugin]
        cells += [*(str(each[plugin]) for each in scores), f"{means[plugin]:.1f}"]
        return [(cell, style) for cell in cells]

    rows = [row(plugin) for plugin in dict.fromkeys([*decided, *summary.plugins])]
    totals = ["total", *(str(node.total) for node in nodes), f"{sum(means.values()):.1f}"]
    rows.append([(cell, STRONG) for cell in totals])
    header = ["* decided" if decided else "", *titles, "mean"]
    page.table(rows, header=header, align="<" + ">" * (len(nodes) + 1), indent=2)
    for title, name in zip(titles, names, strict=True) if lettered else ():
        page.say(name, indent=2, lead=(f"{title}: ", FAINT))
