"""Configurations side by side, for a terminal."""

from typing import Any

from kubesched.questions.comparison import Comparison, ConfigRuns, Figure
from kubesched.report.terminal import FAINT, STRONG, Page, Span, counted, some, span_of_time

_HEADLINE_FIGURES = 3


def figure_text(figure: Figure, value: float) -> str:
    if figure.unit == "share":
        return f"{value:.1%}"
    if figure.unit == "seconds":
        return f"{value:.2g}s" if value < 10 else span_of_time(value)
    return f"{value:,.1f}".removesuffix(".0")


def comparison_data(comparison: Comparison) -> dict[str, Any]:
    """What the terminal and the HTML report both show."""
    runs, figures = comparison.configurations, comparison.figures
    cells = [[_cell(comparison, each, figure) for each in runs] for figure in figures]
    verdicts = []
    for column, other in enumerate(runs[1:], 1):
        changes = [
            f"{figure.label} {row[0]['text']} -> {row[column]['text']}"
            for figure, row in zip(figures, cells, strict=True)
            if row[column]["standsOut"]
        ]
        change = some(changes, _HEADLINE_FIGURES) or "no difference beyond that between seeds"
        verdicts.append(f"From {runs[0].name} to {other.name}: {change}.")
    when = "averaged over the scenario" if comparison.over_time else "as the run ends"
    method = (
        f"Means over {counted(len(comparison.seeds), 'seed')}, with the range where they differ; "
        f"* marks a range apart from the first column's. Nodes are {when}."
    )
    rows = [
        {"label": figure.label, "unit": figure.unit, "cells": row}
        for figure, row in zip(figures, cells, strict=True)
    ]
    return {"verdicts": verdicts, "method": method, "seed": comparison.seeds[0], "rows": rows}


def _cell(comparison: Comparison, runs: ConfigRuns, figure: Figure) -> dict[str, Any]:
    mean, least, most = (figure_text(figure, each) for each in runs.spread(figure))
    first = figure_text(figure, comparison.configurations[0].spread(figure).mean)
    return {
        "text": mean,
        "range": "" if least == most else f"{least.removesuffix('%')}-{most}",
        # A difference that neither the seeds nor the rounding explain.
        "standsOut": mean != first and comparison.differs(runs, figure),
        "spread": runs.spread(figure),
    }


def comparison_page(comparison: Comparison) -> Page:
    page, data = Page(), comparison_data(comparison)
    for verdict in data["verdicts"]:
        page.say((verdict, STRONG))
    page.gap()
    rows: list[list[Span]] = []
    for row in data["rows"]:
        rows.append([row["label"]])
        for cell in row["cells"]:
            rows[-1].append((f"* {cell['text']}", STRONG) if cell["standsOut"] else cell["text"])
            rows[-1].append((cell["range"] and f"({cell['range']})", FAINT))
    header = ["", *(title for each in comparison.configurations for title in (each.name, ""))]
    # A last column on the right is never wrapped.
    page.table(rows, header=header, align="<" + "><" * (len(comparison.configurations) - 1) + ">>")
    page.gap()
    page.say((data["method"], FAINT))
    return page
