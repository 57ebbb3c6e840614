"""kubesched repeats every recorded decision of kube-scheduler."""

import copy
from functools import partial
from pathlib import Path

import pytest

from kubesched.scheduler import cycle
from tests.support.conformance import differences, read_cases

CASES = read_cases(Path(__file__).parent / "corpus")


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_case(case):
    if found := differences(case):
        pytest.fail("\n".join(map(str, found)), pytrace=False)


@pytest.mark.parametrize(
    ("field", "falsify"),
    [
        ("outcome", lambda _: "gated"),
        ("feasible", lambda names: [*names, "other"]),
        ("scores", lambda scores: {name: row | {"Other": 1} for name, row in scores.items()}),
        ("totals", lambda totals: {name: total + 1 for name, total in totals.items()}),
        ("message", lambda text: text + " "),
        ("node", lambda _: "other"),
        ("victims", lambda names: names[1:]),
    ],
)
def test_a_falsified_recording_is_noticed(field, falsify):
    case, probe = next(
        (case, copy.deepcopy(probe))
        for case in CASES
        for probe in case["probes"]
        if field in probe["expect"]
    )
    probe["expect"][field] = falsify(probe["expect"][field])

    found = differences(case | {"probes": [probe]})

    assert [difference.field.split()[0] for difference in found] == [field]


def test_a_cycle_that_ignores_scores_is_noticed(monkeypatch):
    monkeypatch.setattr(cycle, "decide", partial(cycle.decide, pick=False))

    found = next(filter(None, map(differences, CASES)))

    assert {difference.field for difference in found} == {"cycle: node"}
