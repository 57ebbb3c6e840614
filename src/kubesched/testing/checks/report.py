"""What the checks found."""

import textwrap
from dataclasses import dataclass
from typing import Literal, NamedTuple

Outcome = Literal["passed", "failed", "untested", "n/a"]

_WIDTH = 96
_INDENT = " " * 12


class CheckResult(NamedTuple):
    outcome: Outcome
    """`untested` if nothing brought the check into play; `n/a` if the plugin has no such part."""
    summary: str
    steps: tuple[str, ...] = ()
    """The sequence that exposes the mistake."""
    fix: str = ""


@dataclass(frozen=True)
class Report:
    plugin: str
    results: dict[str, CheckResult]

    @property
    def failed(self) -> list[str]:
        return self._with("failed")

    @property
    def untested(self) -> list[str]:
        return self._with("untested")

    def __str__(self) -> str:
        lines = [self.plugin]
        for check, result in self.results.items():
            label = "FAILED" if result.outcome == "failed" else result.outcome
            lines.append(_hanging(f"  {label:<10}", f"{check}: {result.summary}"))
            lines += (_hanging(f"{_INDENT}{n}. ", step) for n, step in enumerate(result.steps, 1))
            if result.fix:
                lines.append(_hanging(f"{_INDENT}Fix: ", result.fix))
        return "\n".join(lines)

    def _with(self, outcome: Outcome) -> list[str]:
        return [check for check, result in self.results.items() if result.outcome == outcome]


class CheckFailed(AssertionError):
    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report


def _hanging(lead: str, text: str) -> str:
    rest = " " * len(lead)
    return textwrap.fill(
        text, _WIDTH, initial_indent=lead, subsequent_indent=rest, break_on_hyphens=False
    )
