"""No sequence of changes leaves a pod waiting that could run, and every hint is needed for that."""

import pytest

from tests.wakeups import mutants
from tests.wakeups.sequences import draw, report
from tests.wakeups.themes import THEMES
from tests.wakeups.world import World

SEQUENCES_PER_THEME = 30


@pytest.mark.parametrize("theme", THEMES, ids=lambda theme: theme.__name__)
def test_once_all_is_at_rest_no_waiting_pod_fits_or_can_preempt(theme):
    woken = 0
    for nth in range(SEQUENCES_PER_THEME):
        seed = nth * len(THEMES) + THEMES.index(theme)
        run = draw(seed)
        assert run.violation is None, report(seed, run)
        woken += run.tally["woken"]
    assert woken, "no pod was ever blocked and then freed"


def test_each_default_hint_has_a_sequence_that_fails_without_it():
    recorded = mutants.load()
    untested = [
        name
        for name in mutants.default_hints()
        if name not in recorded or not mutants.needs_hint(recorded[name], name)
    ]
    assert not untested, "run: python -m tests.wakeups --mutants"


def test_a_failure_is_reported_as_a_short_sequence(monkeypatch):
    def report_no_deletion(world, old, new):
        if new is not None:
            world.scheduler.notify(new)

    monkeypatch.setattr(World, "_report", report_no_deletion)
    run = draw(0)
    assert run.violation is not None
    assert len(report(0, run).splitlines()) < len(run.sequence.steps) / 2
