"""Why that node: the best nodes against each plugin's score, and the plugins that decided."""

from kubesched.explain.results import Evaluation
from kubesched.explain.score_summary import ScoredNode, ScoreSummary
from kubesched.report.terminal import FAINT, GOOD, STRONG, Page, Span, counted, some

# The width of the plugin and mean columns. The nodes' names get the rest of a line.
_BESIDE_NAMES = 45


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


def why_not(page: Page, evaluation: Evaluation, name: str) -> None:
    """For a node that fits."""
    summary, node = evaluation.summary, _scored(evaluation, name)
    page.heading(f"Why {name}?" if name == evaluation.node else f"Why not {name}?")
    if summary is None or node is None:
        page.say("No filter refuses it.", indent=2)
        return
    leads = {plugin: lead for plugin, lead in summary.margins(node).items() if lead > 0}
    behind = summary.winner.total - node.total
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
