"""What the checks found."""

from dataclasses import dataclass
from functools import partial
from textwrap import fill
from typing import Literal, NamedTuple

_WIDTH = 96
_INDENT = " " * 12


class CheckResult(NamedTuple):
    outcome: Literal["passed", "failed", "untested", "n/a"]
    """`untested` if nothing brought the check into play; `n/a` if the plugin has no such part."""
    summary: str
    steps: tuple[str, ...] = ()
    """The sequence that exposes the mistake."""
    fix: str = ""


passed = partial(CheckResult, "passed")
untested = partial(CheckResult, "untested")
not_applicable = partial(CheckResult, "n/a")


class Mistake(Exception):
    """Ends a check."""

    def __init__(self, summary: str, *steps: str, fix: str = "") -> None:
        self.result = CheckResult("failed", summary, steps, fix)


@dataclass(frozen=True)
class Report:
    plugin: str
    results: dict[str, CheckResult]

    @property
    def failed(self) -> list[str]:
        return [check for check, result in self.results.items() if result.outcome == "failed"]

    @property
    def untested(self) -> list[str]:
        return [check for check, result in self.results.items() if result.outcome == "untested"]

    def __str__(self) -> str:
        lines = [self.plugin]
        for check, result in self.results.items():
            label = "FAILED" if result.outcome == "failed" else result.outcome
            lines.append(_hanging(f"  {label:<10}", f"{check}: {result.summary}"))
            lines += (_hanging(f"{_INDENT}{n}. ", step) for n, step in enumerate(result.steps, 1))
            if result.fix:
                lines.append(_hanging(f"{_INDENT}Fix: ", result.fix))
        return "\n".join(lines)


class CheckFailed(AssertionError):
    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report


def _hanging(lead: str, text: str) -> str:
    rest = " " * len(lead)
    return fill(text, _WIDTH, initial_indent=lead, subsequent_indent=rest, break_on_hyphens=False)
