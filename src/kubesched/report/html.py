"""One HTML file that holds its own data, style and script, and may load nothing else."""

import base64
import hashlib
from collections.abc import Sequence
from importlib.resources import files
from string import Template
from typing import Any

import msgspec

from kubesched.framework.unchecked import Unchecked
from kubesched.questions.comparison import Comparison
from kubesched.questions.outcome import Outcome
from kubesched.report.html_data import comparison_data, run_data
from kubesched.report.notices import describe_unchecked
from kubesched.simulate.history import History

_SCRIPTS = ("dom.js", "charts.js", "nodes.js", "pods.js", "page.js")


def simulation_report(
    outcome: Outcome, history: History, unchecked: Sequence[Unchecked], warnings: Sequence[str]
) -> str:
    return _page({"runs": [run_data(outcome, history, "")]}, unchecked, warnings)


def comparison_report(
    comparison: Comparison,
    runs: Sequence[dict[str, Any]],
    unchecked: Sequence[Unchecked],
    warnings: Sequence[str],
) -> str:
    """`runs` has `run_data` for each configuration."""
    return _page({"comparison": comparison_data(comparison), "runs": runs}, unchecked, warnings)


def _page(data: dict[str, Any], unchecked: Sequence[Unchecked], warnings: Sequence[str]) -> str:
    data |= {"unchecked": list(map(describe_unchecked, unchecked)), "warnings": warnings}
    script = "\n".join(map(_asset, _SCRIPTS))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    # With no "<" in the data, nothing in it can end its element or open a comment.
    text = msgspec.json.encode(data).decode().replace("<", "\\u003c")
    return Template(_asset("page.html")).substitute(
        digest=digest, style=_asset("page.css"), data=text, script=script
    )


def _asset(name: str) -> str:
    return (files("kubesched.report") / "assets" / name).read_text(encoding="utf-8")
