"""Configurations side by side, for a terminal."""

from kubesched.questions.comparison import Comparison, ConfigRuns, Figure
from kubesched.report.terminal import FAINT, STRONG, Page, Span, counted, some, span_of_time

_HEADLINE_FIGURES = 3


def figure_text(figure: Figure, value: float) -> str:
    if figure.unit == "share":
        return f"{value:.1%}"
    if figure.unit == "seconds":
        return f"{value:.2g}s" if value < 10 else span_of_time(value)
    return f"{value:,.1f}".removesuffix(".0")


def range_text(figure: Figure, configuration: ConfigRuns) -> str:
    """Empty if the seeds agree."""
    _, least, most = (figure_text(figure, each) for each in configuration.spread(figure))
    return "" if least == most else f"{least.removesuffix('%')}-{most}"


def stands_out(comparison: Comparison, configuration: ConfigRuns, figure: Figure) -> bool:
    """A difference that neither the seeds nor the rounding explain."""
    pair = (configuration, comparison.configurations[0])
    ours, first = (figure_text(figure, each.spread(figure).mean) for each in pair)
    return ours != first and comparison.differs(configuration, figure)


def verdicts(comparison: Comparison) -> list[str]:
    first, *others = comparison.configurations
    sentences = []
    for other in others:
        changes = [
            f"{figure.label} {figure_text(figure, first.spread(figure).mean)} -> "
            f"{figure_text(figure, other.spread(figure).mean)}"
            for figure in comparison.figures
            if stands_out(comparison, other, figure)
        ]
        change = some(changes, _HEADLINE_FIGURES) or "no difference beyond that between seeds"
        sentences.append(f"From {first.name} to {other.name}: {change}.")
    return sentences


def method(comparison: Comparison) -> str:
    when = "averaged over the scenario" if comparison.over_time else "as the run ends"
    return (
        f"Means over {counted(len(comparison.seeds), 'seed')}, with the range where they differ; "
        f"* marks a range apart from the first column's. Nodes are {when}."
    )


def comparison_page(comparison: Comparison) -> Page:
    page = Page()
    for verdict in verdicts(comparison):
        page.say((verdict, STRONG))
    page.gap()
    rows: list[list[Span]] = []
    for figure in comparison.figures:
        rows.append([figure.label])
        for each in comparison.configurations:
            mean, between = figure_text(figure, each.spread(figure).mean), range_text(figure, each)
            marked = stands_out(comparison, each, figure)
            rows[-1].append((f"* {mean}", STRONG) if marked else mean)
            rows[-1].append((between and f"({between})", FAINT))
    header = ["", *(title for each in comparison.configurations for title in (each.name, ""))]
    # A last column on the right is never wrapped.
    page.table(rows, header=header, align="<" + "><" * (len(comparison.configurations) - 1) + ">>")
    page.gap()
    page.say((method(comparison), FAINT))
    return page
