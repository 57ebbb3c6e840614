"""The soak benchmark, small."""

import pytest

from benchmarks.soak import levels_off, not_empty, soak
from kubesched.sandbox import wait_until


def test_only_what_ages_out_is_left_when_pods_and_nodes_have_gone(plane):
    ages_out = {"cache_entries", "parsed_values"}

    scheduler, memory = soak(plane, pods=100, restarts=[0.5])

    assert memory[-1] < 2 * memory[0]
    wait_until(lambda: set(not_empty(scheduler)) <= ages_out, "the rest to empty", timeout=120)


@pytest.mark.parametrize(
    ("memory", "expected"),
    [
        pytest.param([70, 73, 74, 74, 74], True, id="warms up"),
        pytest.param([70, 71, 72, 74, 76], False, id="still grows at the end"),
        pytest.param([70, 70, 90, 90, 90], False, id="keeps what a restart took"),
    ],
)
def test_whether_memory_levels_off(memory, expected):
    assert levels_off(memory) is expected
