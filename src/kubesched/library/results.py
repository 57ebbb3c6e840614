"""What the questions return. A result holds no scheduler, so it can be kept."""

import shutil
import sys
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from operator import or_
from typing import TYPE_CHECKING, Any

import msgspec

from kubesched.framework.unchecked import Unchecked
from kubesched.library import rows
from kubesched.library.compare import Run
from kubesched.library.options import Notices, collecting, flattened
from kubesched.library.rows import Row
from kubesched.library.sources import Asked, ParsedSource
from kubesched.manifests import Manifests
from kubesched.objects import Features
from kubesched.questions.capacity import NodeCapacity, PodCapacity
from kubesched.questions.comparison import Comparison
from kubesched.questions.end_state import as_dump
from kubesched.questions.explain.explanation import Explanations
from kubesched.questions.gate import Gate
from kubesched.questions.outcome import Outcome
from kubesched.questions.resilience import Resilience, harmful
from kubesched.report import simulation as pages
from kubesched.report.capacity import node_capacity_summary, pod_capacity_summary
from kubesched.report.comparison import comparison_summary
from kubesched.report.explain import explanation_page
from kubesched.report.explain_overview import overview_page, remarks_page
from kubesched.report.markdown import markdown
from kubesched.report.resilience import resilience_summary
from kubesched.report.summary import WARNING, Entry, Summary
from kubesched.report.summary_page import notices_page, summary_page
from kubesched.report.terminal import BAD, FAINT, Page, some
from kubesched.scheduler.config import Config
from kubesched.simulate.audit import MissedEvent
from kubesched.simulate.history import Move

if TYPE_CHECKING:
    from kubesched.library.cluster import LoadedCluster

# The same in a pipe and on a terminal, so that a result does not depend on where it is read.
_EXPLANATION_LINES = 44
_LEAST_TERMINAL_LINES = 23
_LONGEST_REPR = 200


@dataclass(eq=False, repr=False)
class Result(ABC):
    """`str()` gives the command's table, and a notebook shows it in colour."""

    _notices: Notices
    _gate: Gate
    _features: Features

    def __post_init__(self) -> None:
        self.warnings = list(dict.fromkeys(self._notices.warnings))
        self.unchecked = self._notices.found.entries
        """What bears on this answer, and could not be seen or is not modelled."""
        self.kubernetes_version = self._features.release
        """The release whose rules gave this answer."""

    @property
    def ok(self) -> bool:
        """Whether there are no `failures`."""
        return not self.failures

    @property
    def failures(self) -> dict[str, int]:
        """What `--fail-on-pending` would fail on, counted by key."""
        return self._gate.failures(self._found(), self.unchecked)

    @property
    def unwaived(self) -> list[Unchecked]:
        """Those of `unchecked` that `allow_unchecked` does not name."""
        return self._gate.unwaived(self.unchecked)

    @property
    def pending(self) -> list[str]:
        """The pods that get no node, as `namespace/name`."""
        return sorted({row["pod"] for row in self.pods if row["state"] == "pending"})

    @property
    @abstractmethod
    def pods(self) -> list[Row]: ...

    @property
    @abstractmethod
    def nodes(self) -> list[Row]: ...

    def to_dict(self) -> dict[str, Any]:
        """A fresh copy of what the command prints with `-o json`."""
        return msgspec.json.decode(self._encoded(), type=dict[str, Any])

    def _encoded(self) -> msgspec.Raw:
        data = self._data() | {
            "kubernetesVersion": self.kubernetes_version,
            "warnings": self.warnings,
            "unchecked": self.unchecked,
        }
        return msgspec.Raw(msgspec.json.encode(data))

    def to_markdown(self) -> str:
        """What the command prints with `-o markdown`: short enough for a comment on GitHub."""
        return markdown(self._whole_summary(), str(self._appendix()).splitlines())

    def print(self, *, warnings: bool = True, fixes: bool = True) -> None:
        """The command's table, in colour on a terminal, and cut to its height.

        The keywords leave out the warnings, and how to supply what was not checked.
        """
        on_terminal = max(shutil.get_terminal_size().lines - 1, _LEAST_TERMINAL_LINES)
        self._whole_page(on_terminal if sys.stdout.isatty() else None, warnings, fixes).print()

    def __str__(self) -> str:
        return str(self._whole_page(None))

    def __repr__(self) -> str:
        first = " ".join(each.text for each in self._summary().verdicts)
        cut = first if len(first) <= _LONGEST_REPR else f"{first[:_LONGEST_REPR]}..."
        return f"<{type(self).__name__}, {'ok' if self.ok else 'not ok'}: {cut}>"

    def _repr_html_(self) -> str:
        return self._whole_page(None).html()

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self.to_dict() == other.to_dict()

    def _whole_summary(self, warnings: bool = True, fixes: bool = True) -> Summary:
        summary = self._summary()
        summary.tried, summary.notices = self._notices.tried, []
        for each in self.unchecked:
            objects = f" It bears on {some(each['objects'], 2)}." if each["objects"] else ""
            text = f"{each['detail']}{objects} {each['fix'] * fixes}".rstrip()
            summary.notices.append(Entry(text, f"Not checked ({each['what']}):"))
        summary.notices += (Entry(each, WARNING) for each in self._other_warnings() if warnings)
        for verdict in summary.verdicts:
            if verdict.tone == "good" and self.unwaived:
                verdict.tone = "caution"
        return summary

    def _whole_page(self, height: int | None, warnings: bool = True, fixes: bool = True) -> Page:
        page = summary_page(self._whole_summary(warnings, fixes))
        page.extend(self._appendix())
        return page

    def _appendix(self) -> Page:
        """What follows the summary, laid out for a terminal."""
        return Page()

    def _other_warnings(self) -> list[str]:
        """Those that the table does not show in a place of their own."""
        return self.warnings

    @abstractmethod
    def _found(self) -> dict[str, int]:
        """What the question itself counts as wrong, for the gate."""

    @abstractmethod
    def _data(self) -> dict[str, Any]: ...

    @abstractmethod
    def _summary(self) -> Summary: ...


@dataclass(eq=False, repr=False)
class _OutcomeResult(Result):
    _outcome: Outcome

    @property
    def pods(self) -> list[Row]:
        """Each pod that needed a node."""
        return list(rows.simulated_pods(self._outcome))

    @property
    def nodes(self) -> list[Row]:
        """Each node at the end, with cpu in millicores and memory in bytes."""
        return list(rows.simulated_nodes(self._outcome))


@dataclass(eq=False, repr=False)
class SimulateResult(_OutcomeResult):
    _end: Manifests
    _config: Config
    _seed: int
    _namespace: str | None
    _shows_failures: bool
    _moves: list[Move] | None
    _missed: list[MissedEvent] | None

    @cached_property
    def cluster(self) -> "LoadedCluster":
        """The cluster at the end, to ask the next question of."""
        from kubesched.library.cluster import LoadedCluster

        stopped = any(each["what"] == "unfinished" for each in self._outcome.unchecked)
        # The next question lists the unexpanded anew, since it may start a CronJob.
        kept = (each for each in self.unchecked if each["what"] != "operator")
        carried = [*kept, *(() if stopped else self._outcome.unfinished)]
        return LoadedCluster(ParsedSource(as_dump(self._end, carried)), self._namespace)

    def explain(self, *names: str) -> "ExplainResult":
        """Explain pods in the end state, with the same configuration, plugins and seed."""
        with collecting() as notices:
            asked = Asked(flattened(names), self._namespace, self._namespace)
            answer = self.cluster._explain(self._config, self._seed, asked)
        notices.tried.extend(self._notices.tried)
        return ExplainResult(notices, self._gate, self._features, answer)

    def _other_warnings(self) -> list[str]:
        shown = {line for lines in pages.problems(self._outcome).values() for line in lines}
        return [each for each in self.warnings if each not in shown]

    def _found(self) -> dict[str, int]:
        return self._outcome.failures()

    def _data(self) -> dict[str, Any]:
        data = self._outcome.to_json() | {"verdict": pages.verdict(self._outcome).text}
        if self._shows_failures:
            data["failures"] = self.failures
        if self._moves is not None:
            data["trace"] = msgspec.to_builtins(self._moves)
        if self._missed is not None:
            data["missedEvents"] = msgspec.to_builtins(self._missed)
        return data

    def _summary(self) -> Summary:
        return pages.simulation_summary(self._outcome)

    def _appendix(self) -> Page:
        page = Page()
        if self._missed is not None:
            page.extend(pages.audit_page(self._missed))
        if self._moves is not None:
            page.extend(pages.trace_page(self._moves))
        return page


@dataclass(eq=False, repr=False)
class CapacityResult(_OutcomeResult):
    """`pods` and `nodes` are as the search left them."""

    _answer: PodCapacity | NodeCapacity

    @property
    def count(self) -> int:
        """How many more pods fit, or how many more nodes are needed."""
        return self._answer.more if isinstance(self._answer, PodCapacity) else self._answer.nodes

    def _found(self) -> dict[str, int]:
        """The search for pods ends with some pending on purpose, which fails if none fits."""
        if isinstance(self._answer, PodCapacity):
            return {"pending": int(not self._answer.more), **self._answer.other_failures}
        return {"pending": self._answer.left_count, **self._outcome.other_failures()}

    def _data(self) -> dict[str, Any]:
        return self._answer.to_json()

    def _summary(self) -> Summary:
        if isinstance(self._answer, PodCapacity):
            return pod_capacity_summary(self._answer)
        return node_capacity_summary(self._answer)


@dataclass(eq=False, repr=False)
class CompareResult(Result):
    """`pending`, `pods` and `nodes` are of each configuration's first seed."""

    _comparison: Comparison
    _runs: list[Run]

    @property
    def runs(self) -> list[Row]:
        """One for each configuration and seed, with a column for each figure."""
        comparison = self._comparison
        return [
            {"configuration": each.name, "seed": seed}
            | {figure.key: run.get(figure, 0) for figure in comparison.figures}
            for each in comparison.configurations
            for seed, run in zip(comparison.seeds, each.runs, strict=True)
        ]

    @property
    def pods(self) -> list[Row]:
        return [dict(row) for run in self._runs for row in run.pods]

    @property
    def nodes(self) -> list[Row]:
        return [dict(row) for run in self._runs for row in run.nodes]

    def _found(self) -> dict[str, int]:
        """For each key, the most of any run."""
        return dict(reduce(or_, (Counter(run.failures) for run in self._runs)))

    def _data(self) -> dict[str, Any]:
        verdict = " ".join(each.text for each in self._summary().verdicts)
        return self._comparison.to_json() | {"verdict": verdict}

    def _summary(self) -> Summary:
        return comparison_summary(self._comparison)


@dataclass(eq=False, repr=False)
class ResilienceResult(Result):
    _answer: Resilience
    _shows_failures: bool

    @property
    def pods(self) -> list[Row]:
        """One for each case, and each pod that it leaves pending, preempted, lost or blocked."""
        return [
            {"by": case.by, "name": case.name, "pod": pod, "state": state}
            for case in self._answer.cases
            for state in ("pending", "preempted", "lost", "blocked")
            for pod in getattr(case, state)
        ]

    @property
    def nodes(self) -> list[Row]:
        """One for each case, and each node that it loses."""
        return [
            {"by": case.by, "name": case.name, "node": node, "survives": case.survives}
            for case in self._answer.cases
            for node in case.nodes
        ]

    def _found(self) -> dict[str, int]:
        """If the changes leave no node, there is no case to count what they did."""
        failed = sum(len(group.cases) for group in self._answer.groups)
        return {"cases": failed} if self._answer.cases else harmful(self._answer.failures_before)

    def _data(self) -> dict[str, Any]:
        data: dict[str, Any] = msgspec.to_builtins(self._answer)
        data |= {"verified": not self.unwaived, "verdict": self._summary().verdicts[0].text}
        return data | {"failures": self.failures} if self._shows_failures else data

    def _summary(self) -> Summary:
        return resilience_summary(self._answer, not self.unwaived)


@dataclass(eq=False, repr=False)
class ExplainResult(Result):
    _answer: Explanations
    _shown_nodes: Sequence[str] = ()
    _all_nodes: bool = False
    _of_changes: dict[str, int] = field(default_factory=dict)
    """What the changes made go wrong that no pending pod shows."""
    _after_changes: bool = False

    @property
    def pending(self) -> list[str]:
        return [row["pod"] for row in self.pods if row["outcome"] != "fits"]

    @property
    def pods(self) -> list[Row]:
        return list(map(rows.explained_pod, self._answer.pods))

    @property
    def nodes(self) -> list[Row]:
        """One for each pod and node."""
        return [row for each in self._answer.pods for row in rows.explained_nodes(each)]

    def _found(self) -> dict[str, int]:
        answer = self._answer
        grouped = sum(group.size for group in answer.groups if group.outcome != "fits")
        pending = len(self.pending) if answer.pods else grouped
        short = sum(bool(each.reason) for each in answer.selection.shortages)
        refused = max(len(answer.selection.refusals) + short, self._of_changes.get("refused", 0))
        return self._of_changes | {"pending": pending, "refused": refused}

    def _data(self) -> dict[str, Any]:
        return {
            "pods": [each.to_json() for each in self._answer.pods],
            "refused": self._answer.selection.refusals,
            "short": [each._asdict() for each in self._answer.selection.shortages],
            **({"otherFailures": self._of_changes} if self._of_changes else {}),
            "kubernetesVersionOrigin": self._features.origin,
        }

    def _summary(self) -> Summary:
        first = self._page(None, 0).split()[0]
        return Summary([Entry(first, tone="bad" if any(self._found().values()) else "good")])

    def _appendix(self) -> Page:
        return self._page(None, 0).split()[1]

    def _whole_page(self, height: int | None, warnings: bool = True, fixes: bool = True) -> Page:
        summary = self._whole_summary(warnings, fixes)
        # With no change, the page's last line says all that was assumed.
        summary.tried = summary.tried if self._after_changes else ()
        notices = notices_page(summary)
        page = self._page(height, len(notices.lines))
        page.insert_under_first(notices)
        return page

    def _page(self, height: int | None, taken: int) -> Page:
        """`taken` lines of the height go to the notices."""
        answer, page, taken = self._answer, Page(), taken + 1
        shown = answer.pods[:1] if answer.selection.alike else answer.pods
        if answer.groups:
            room = height and height - taken
            page = overview_page(answer.groups, height=room, assumed=answer.assumes_defaults)
            shown = []
        for each in shown:
            nodes, every = tuple(self._shown_nodes), self._all_nodes
            lines = (height or _EXPLANATION_LINES) - taken
            page.extend(explanation_page(each, height=lines, nodes=nodes, all_nodes=every))
        page.extend(remarks_page(answer.selection))
        for sentence in pages.other_failures(self._of_changes):
            page.say((sentence, BAD))
        if answer.pods or answer.groups:
            release = f"{self.kubernetes_version}, {self._features.origin}"
            page.say((f"Decided as Kubernetes {release}.", FAINT))
        return page
