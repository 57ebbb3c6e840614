"""A short seeded run of the differential test; `python -m tests.differential` is the long one."""

import pytest

from kubesched.sandbox.binaries import find_binaries
from tests.differential.generator import FAMILIES, GATED_FAMILY, generate
from tests.differential.generator.gated_devices import GATES
from tests.differential.recorder import recording
from tests.differential.shrink import shrink
from tests.support.conformance import differences


@pytest.fixture(scope="module")
def record(binaries):
    with recording(binaries) as record:
        yield record


@pytest.mark.parametrize("name", [f"{family}-0-{i}" for family in FAMILIES for i in range(3)])
def test_kubesched_decides_as_kube_scheduler_does(record, name):
    if found := differences(record(generate(name))):
        hint = f"To shrink it: python -m tests.differential --case {name}"
        pytest.fail("\n".join([*map(str, found), hint]), pytrace=False)


def test_the_device_features_behind_gates_decide_as_in_kube_scheduler():
    # The number of a case picks its feature.
    cases = [generate(f"{GATED_FAMILY}-0-{i}", gates=GATES) for i in range(len(GATES))]
    with recording(find_binaries("1.34"), GATES) as record:
        found = [f"{case['name']} {each}" for case in cases for each in differences(record(case))]
    assert not found, "\n".join(found)


def test_a_name_always_gives_the_same_case():
    assert generate("mixed-3-1") == generate("mixed-3-1") != generate("mixed-3-2")


def test_shrinking_keeps_only_what_the_difference_needs():
    def has_the_node_with_its_labels(case):
        nodes = [obj["metadata"] for obj in case["objects"] if obj["kind"] == "Node"]
        return any(node["name"] == "node-001" and "labels" in node for node in nodes)

    small = shrink(generate("mixed-0-0"), "probe-03", has_the_node_with_its_labels, seconds=300)

    [node], [probe] = small["objects"], small["probes"]
    assert (node["metadata"]["name"], node["status"]) == ("node-001", {})
    assert probe["pod"]["metadata"]["name"] == "probe-03"
    assert sorted(probe["pod"]["spec"]) == ["containers", "priority"]


@pytest.mark.parametrize(("family", "field"), [("volumes", "volumes"), ("dra", "devices")])
def test_a_different_pick_is_noticed(record, family, field):
    cases = (record(generate(f"{family}-0-{i}")) for i in range(20))
    case, probe = next(
        (case, probe)
        for case in cases
        for probe in case["probes"]
        if field in probe["expect"].get("picks", {})
    )
    probe["expect"]["picks"][field] = ["another"]

    assert [found.field for found in differences(case | {"probes": [probe]})] == [field]
