"""Recorded decisions of 1.32.3, of 1.33.4, and of 1.34.3 with the gate of 1.37's storage score.

tests/conformance/README.md has the format.
"""

from pathlib import Path

import pytest

from tests.support.conformance import differences, read_cases

CASES = read_cases(Path(__file__).parent / "corpus")


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['release']}-{case['name']}")
def test_case(case):
    if found := differences(case):
        pytest.fail("\n".join(map(str, found)), pytrace=False)


@pytest.mark.parametrize("release", ["1.32", "1.33", "1.34"])
def test_the_defaults_would_decide_otherwise(release):
    cases = (case for case in CASES if case["release"] == release)

    assert any(differences(case | {"release": "1.34", "gates": {}}) for case in cases)
