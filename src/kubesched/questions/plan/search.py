"""What the searches for a plan share: the seeds, the time limit, and the losses to survive."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from time import monotonic
from typing import NamedTuple

from kubesched.objects import InputError, Pod
from kubesched.questions.cases import Case, Settled
from kubesched.questions.outcome import Findings
from kubesched.questions.plan.model import Model
from kubesched.questions.resilience import Run, harm

_SEEDS = 3


class FatalLoss(NamedTuple):
    by: str
    name: str
    nodes: list[str]
    failures: dict[str, int]
    wanting: list[Pod]


class PlanSearch:
    run: Run
    """Does each piece of work on a copy of the simulation that the search starts from."""

    def __init__(self, seed: int, survive: Sequence[str], time_limit: float | None) -> None:
        if time_limit is not None and not time_limit > 0:
            raise InputError("--time-limit: give more than no time, such as 30s.")
        self.seeds, self.survive = range(seed, seed + _SEEDS), survive
        self.deadline, self.cut_short = monotonic() + (time_limit or math.inf), False
        self.show: Callable[[str], object] = str

    @property
    def seconds_left(self) -> float:
        return self.deadline - monotonic()

    def time_is_up(self) -> bool:
        """Ask only where there is more to do, since the answer then says that it was cut short."""
        self.cut_short |= self.seconds_left <= 0
        return self.cut_short

    def check_labels(self, model: Model) -> None:
        for by in self.survive:
            if by != "node" and not model.domains(by):
                fix = "Give node, or a label that the nodes have. For new nodes, give --zones."
                raise InputError(f"--survive: no node has the label {by!r:.100}. {fix}")


def wanting_room(findings: Findings) -> list[Pod]:
    """The pods that got no node, or got one only by preemption."""
    preemptors = {each.by.uid: each.by.on("") for each in findings.evictions if each.by}
    return list(({each.pod.uid: each.pod for each in findings.pending} | preemptors).values())


def fatal_losses(settled: Settled, survive: Sequence[str]) -> list[FatalLoss]:
    """Those that make things worse than they are."""
    before = harm(settled.findings().failures())
    cases = [(by, *each) for by in survive for each in settled.domains(by).items()]
    losses = settled.on_copies(partial(lose, *case) for case in cases)
    return [each for each in losses if harm(each.failures) > before]


def lose(by: str, name: str, nodes: list[str], copy: Settled) -> FatalLoss:
    earlier = {pod.uid for pod in wanting_room(copy.findings())}
    copy.change(Case(fail=nodes), brief=True)
    findings = copy.findings()
    wanting = [pod for pod in wanting_room(findings) if pod.uid not in earlier]
    return FatalLoss(by, name, nodes, findings.failures(), wanting)
