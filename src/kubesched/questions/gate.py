"""Whether an answer passes: the one rule behind `ok` and `--fail-on-pending`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import get_args

from kubesched.framework.unchecked import Unchecked, What
from kubesched.objects import InputError

FAILURES = {
    "pending": ("pod", "left pending"),
    "preempted": ("pod", "preempted"),
    "lost": ("pod", "lost"),
    "blocked": ("eviction", "blocked by a budget"),
    "stuck": ("pod", "stuck terminating"),
    "unready": ("pod", "never ready"),
    "stalled": ("workload", "stalled"),
    "refused": ("object", "refused"),
    "unexpanded": ("workload", "not turned into pods"),
    "cases": ("case", "not survived"),
    "unchecked": ("thing", "not checked"),
}


@dataclass(frozen=True)
class Gate:
    allow_unexpanded: bool = False
    allow_unchecked: Sequence[str] = ()

    def __post_init__(self) -> None:
        known = get_args(What)
        for waiver in self.allow_unchecked:
            if (what := waiver.partition(":")[0]) not in known:
                raise InputError(
                    f"--allow-unchecked: there is no entry called {what!r:.60}. "
                    f"Write WHAT or WHAT:KIND, where WHAT is one of {', '.join(known)}."
                )

    def unwaived(self, unchecked: Sequence[Unchecked]) -> list[Unchecked]:
        waivers = {waiver.lower() for waiver in self.allow_unchecked}
        waivers |= {"operator"} if self.allow_unexpanded else set()
        return [
            each
            for each in unchecked
            if waivers.isdisjoint((each["what"], f"{each['what']}:{each['kind'].lower()}"))
        ]

    def failures(self, found: Mapping[str, int], unchecked: Sequence[Unchecked]) -> dict[str, int]:
        """What fails, counted by key. `found` is what the question itself counts as wrong."""
        standing = self.unwaived(unchecked)
        # These had a key of their own before there was `unchecked`, and scripts read it.
        unexpanded = [each for each in standing if each["what"] == "operator"]
        counts = {
            **found,
            "unexpanded": sum(len(each["objects"]) for each in unexpanded),
            "unchecked": len(standing) - len(unexpanded),
        }
        return {key: count for key, count in counts.items() if count}
