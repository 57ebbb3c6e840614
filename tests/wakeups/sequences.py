"""Draws, replays and shrinks sequences."""

import json
import logging
from collections import Counter
from contextlib import contextmanager
from random import Random
from typing import NamedTuple

from tests.wakeups.oracle import Violation
from tests.wakeups.themes import THEMES
from tests.wakeups.world import Setup, World

_CHANGES = 10
_POINTS = "pre_filter", "pre_filter", "reserve", "permit", "permit", "pre_bind", "bind"


class Sequence(NamedTuple):
    setup: Setup
    steps: list

    def __str__(self):
        return "\n".join([repr(self.setup), *map(json.dumps, self.steps)])


class Run(NamedTuple):
    sequence: Sequence
    violation: Violation | None
    tally: Counter


def theme_of(seed):
    return THEMES[seed % len(THEMES)]


def draw(seed, prepare=None):
    """Makes up a sequence while it runs, so that each change can aim at what exists."""
    theme = theme_of(seed)(Random(seed))
    release = theme.releases[seed // len(THEMES) % len(theme.releases)]
    setup = theme.setup()._replace(release=release)
    return _run(setup, lambda world: _steps(theme, world), prepare)


def replay(sequence, prepare=None):
    return _run(sequence.setup, lambda world: sequence.steps, prepare)


def shrink(sequence, fails):
    """Drops steps, and then options, for as long as `fails(sequence)` holds."""
    steps, size = sequence.steps, max(1, len(sequence.steps) // 4)
    while size:
        before, end = len(steps), len(steps) - 1
        while end > 0:
            fewer = steps[: max(0, end - size)] + steps[end:]
            steps = fewer if fails(sequence._replace(steps=fewer)) else steps
            end -= size
        size = size // 2 or int(len(steps) < before)
    for index, step in enumerate(steps):
        for option in list(step[3]) if step[0] == "add" else ():
            rest = {name: value for name, value in steps[index][3].items() if name != option}
            plainer = [*steps[:index], [*step[:3], rest], *steps[index + 1 :]]
            steps = plainer if fails(sequence._replace(steps=plainer)) else steps
    return sequence._replace(steps=steps)


def report(seed, run):
    def fails(sequence):
        violation = replay(sequence).violation
        return violation is not None and violation.rule == run.violation.rule

    short = shrink(run.sequence, fails)
    return f"seed {seed}: {replay(short).violation or run.violation}\n{short}"


def _steps(theme, world):
    theme.api = world.api
    yield from theme.opening()
    hectic = theme.chance(0.5)
    if hectic and theme.chance(0.5):
        kinds = [kind.KIND.name for kind in world.scheduler.kinds if world.api.objects(kind)]
        yield ["lag", theme.pick(*kinds), theme.pick(0.3, 2)]
    for _ in range(_CHANGES):
        if not hectic or theme.chance(0.3):
            yield ["settle"]
        elif theme.chance(0.8):
            yield ["wait", theme.pick(0, 0.4, 1.5)]
        if hectic and theme.chance(0.4):
            outcome = theme.pick("pass", "pass", "reject", "error")
            yield ["inject", theme.pick(*_POINTS), outcome, theme.pick(0, 1, 4)]
        yield from theme.change()
    yield ["settle"]


def _run(setup, steps_for, prepare):
    taken, violation = [], None
    with _quiet(), World(setup) as world:
        if prepare is not None:
            prepare(world)
        try:
            for step in steps_for(world):
                taken.append(step)
                world.take(step)
        except Violation as caught:
            violation = caught
        pod_outcomes = world.outcomes.by_uid.values()
        tally = Counter(
            steps=len(taken),
            checks=taken.count(["settle"]),
            attempts=sum(each.attempts for each in pod_outcomes),
            woken=sum(each.attempts > 1 and each.node is not None for each in pod_outcomes),
            evictions=len(world.outcomes.evictions),
        )
    return Run(Sequence(setup, taken), violation, tally)


@contextmanager
def _quiet():
    """The failures that sequences stage are logged as errors."""
    logging.disable(logging.ERROR)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)
