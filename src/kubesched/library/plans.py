"""The results of `consolidate` and `size`."""

from dataclasses import dataclass
from typing import Any

from kubesched.library.results import _OutcomeResult
from kubesched.questions.plan.consolidate import Consolidation
from kubesched.questions.plan.search import FatalLoss
from kubesched.questions.plan.size import Sizing
from kubesched.report.plans import consolidation_summary, sizing_summary
from kubesched.report.summary import Summary
from kubesched.report.terminal import Page


@dataclass(eq=False, repr=False)
class _PlanResult(_OutcomeResult):
    """`pods` and `nodes` are as the first seed's replay left them."""

    _answer: Consolidation | Sizing
    _losses: list[FatalLoss]

    def _data(self) -> dict[str, Any]:
        return self._answer.to_json() | {
            "verdict": self._summary().verdicts[0].text,
            "verified": not self.unwaived,
            "cutShort": self._answer.search.cut_short,
            "fatalLosses": [{"by": each.by, "name": each.name} for each in self._losses],
            "failures": self.failures,
        }

    def _found(self) -> dict[str, int]:
        return self._outcome.failures() | {"cases": len(self._losses)}


@dataclass(eq=False, repr=False)
class ConsolidateResult(_PlanResult):
    _answer: Consolidation

    def _summary(self) -> Summary:
        return consolidation_summary(self._answer, not self.unwaived)

    def _appendix(self) -> Page:
        page = Page()
        for command in self._answer.commands:
            page.verbatim(command)
        return page


@dataclass(eq=False, repr=False)
class SizeResult(_PlanResult):
    _answer: Sizing

    def _found(self) -> dict[str, int]:
        return super()._found() | {"pending": len(self._outcome.pending)}

    def _summary(self) -> Summary:
        return sizing_summary(self._answer, not self.unwaived)
