"""The soak benchmark, small."""

from benchmarks.soak import not_empty, soak
from kubesched.sandbox import wait_until


def test_only_what_ages_out_is_left_when_pods_and_nodes_have_gone(plane):
    ages_out = {"cache_entries", "parsed_values"}

    scheduler, early, late = soak(plane, pods=100)

    assert late < 2 * early
    wait_until(lambda: set(not_empty(scheduler)) <= ages_out, "the rest to empty", timeout=120)
