"""Whether an answer passes: the one rule behind `ok` and `--fail-on-pending`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from kubesched.framework.unchecked import Unchecked


@dataclass(frozen=True)
class Gate:
    allow_unexpanded: bool = False
    allow_unchecked: Sequence[str] = ()

    def failures(self, found: Mapping[str, int], unchecked: Sequence[Unchecked]) -> dict[str, int]:
        """What fails, counted by key. `found` is what the question itself counts as wrong."""
        standing = sum(each["what"] not in self.allow_unchecked for each in unchecked)
        counts = {**found, "unchecked": standing}
        if self.allow_unexpanded:
            counts.pop("unexpanded", None)
        return {key: count for key, count in counts.items() if count}
