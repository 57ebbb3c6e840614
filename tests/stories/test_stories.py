"""Recorded stories and a few live ones; `python -m tests.stories` is the long run."""

from pathlib import Path

import pytest

from kubesched.questions.outcome import Outcome
from kubesched.simulate.controllers import deployments
from kubesched.simulate.controllers.owned_pods import count_of
from tests.stories.cluster import open_cluster
from tests.stories.comparison import differences
from tests.stories.generator import generate
from tests.stories.outcomes import RealOutcome
from tests.stories.recorder import read_recordings, record

RECORDINGS = read_recordings(Path(__file__).parent / "corpus")
# These have no quota and no Job, whose controllers can race or wait for seconds.
LIVE = ("release-3-9", "drain-3-4", "scale-3-0", "scale-3-3")


def _check(recording):
    if found := differences(recording):
        pytest.fail("\n".join(f"{recording['name']}: {each}" for each in found), pytrace=False)


@pytest.mark.parametrize("recording", RECORDINGS, ids=lambda recording: recording["name"])
def test_the_simulation_repeats_a_recorded_story(recording):
    _check(recording)


def test_the_simulation_ends_as_a_real_control_plane_does(binaries):
    with open_cluster(binaries) as cluster:
        recordings = record(cluster, [generate(name) for name in LIVE])

    assert any(RealOutcome(recording).harms for recording in recordings)
    for recording in recordings:
        _check(recording)


def test_a_name_always_gives_the_same_story():
    assert generate("drain-3-1") == generate("drain-3-1") != generate("drain-3-2")


def test_the_corpus_has_every_kind_of_harm_and_stories_with_none():
    harms = {harm for each in RECORDINGS for harm in RealOutcome(each).harms or ["none"]}

    assert harms == {
        *("none", "pending", "lost", "blocked", "refused", "stalled"),
        *("failed Job", "never starts", "drain hangs"),
    }


def test_a_rollout_that_surges_by_one_pod_too_many_is_noticed(monkeypatch):
    def too_many(*arguments, round_up):
        return count_of(*arguments, round_up=round_up) + round_up

    monkeypatch.setattr(deployments, "count_of", too_many)
    releases = (each for each in RECORDINGS if each["name"].startswith("release"))

    assert any(map(differences, releases))


def test_a_gate_that_passes_a_blocked_drain_is_noticed(monkeypatch):
    failures = Outcome.failures

    def without_blocked(outcome):
        return {key: count for key, count in failures(outcome).items() if key != "blocked"}

    monkeypatch.setattr(Outcome, "failures", without_blocked)
    recording = next(each for each in RECORDINGS if RealOutcome(each).harms == ["blocked"])

    assert [each.what for each in differences(recording)] == ["false pass"]
