"""The summary of configurations side by side."""

from kubesched.questions.comparison import Comparison, ConfigRuns, Figure
from kubesched.report.figures import decimal, duration
from kubesched.report.summary import Cell, Entry, Section, Summary, Table, Tone
from kubesched.report.terminal import counted, some

_GAINS_NAMED = 3
_TONES: dict[str, Tone] = {"worse": "bad", "better": "good", "differs": ""}


def figure_text(figure: Figure, value: float) -> str:
    if figure.unit == "share":
        return f"{value:.1%}"
    return duration(value) if figure.unit == "seconds" else decimal(value)


def comparison_summary(comparison: Comparison) -> Summary:
    runs, figures = comparison.configurations, comparison.figures
    rows = [[Cell(f.label), *(_cell(comparison, each, f) for each in runs)] for f in figures]
    when = "averaged over the scenario" if comparison.over_time else "as the run ends"
    notes = [
        "A figure is marked if its range over the seeds lies apart from the first column's.",
        f"Nodes are {when}.",
        *dict.fromkeys(figure.meaning for figure in figures if figure.meaning),
    ]
    table = Table(["Figure", *(each.name for each in runs)], "<" + ">" * len(runs), rows)
    subtitle = f"as the mean and range of {counted(len(comparison.seeds), 'seed')}"
    section = Section("Side by side", subtitle, table=table, notes=notes, least=len(rows))
    return Summary([_verdict(comparison, each) for each in runs[1:]], sections=[section])


def _mean(runs: ConfigRuns, figure: Figure) -> str:
    return figure_text(figure, runs.spread(figure).mean)


def _change(comparison: Comparison, runs: ConfigRuns, figure: Figure) -> str:
    """Nothing, if the seeds or the rounding explain the difference."""
    same = _mean(runs, figure) == _mean(comparison.configurations[0], figure)
    return "" if same else comparison.change(runs, figure)


def _verdict(comparison: Comparison, runs: ConfigRuns) -> Entry:
    """The losses come first, and every one is named."""
    first = comparison.configurations[0]
    found: dict[str, list[str]] = {change: [] for change in _TONES}
    for figure in comparison.figures:
        if change := _change(comparison, runs, figure):
            found[change].append(f"{figure.label} {_mean(first, figure)} -> {_mean(runs, figure)}")
    worse, better = found["worse"], found["better"]
    clauses = [
        f"{change} in {some(each, len(each) if each is worse else _GAINS_NAMED)}"
        for change, each in found.items()
        if each and (change != "differs" or not (worse or better))
    ]
    said = "; ".join(clauses) or "no difference beyond that between seeds"
    tone: Tone = "caution" if worse and better else "bad" if worse else "good" if better else ""
    return Entry(f"From {first.name} to {runs.name}: {said}.", tone=tone)


def _cell(comparison: Comparison, runs: ConfigRuns, figure: Figure) -> Cell:
    spread, change = runs.spread(figure), _change(comparison, runs, figure)
    mean, least, most = (figure_text(figure, each) for each in spread)
    between = "" if least == most else f" ({least.removesuffix('%')}-{most})"
    return Cell(f"{change and f'{change}: '}{mean}{between}", spread.mean, _TONES.get(change, ""))
