"""A pod whose JSON is rewritten only when it is read equals one that was rewritten at once."""

import pickle
import random
from datetime import UTC, datetime

import msgspec
import pytest

from kubesched import Object, Pod
from kubesched.framework.hints import only_status_changed
from kubesched.testing import pod

NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)


def random_patch(chance, version):
    condition = {
        "type": chance.choice(["PodScheduled", "Ready", "PodResizePending"]),
        "status": chance.choice(["True", "False"]),
        "reason": chance.choice(["Infeasible", None]),
        "untyped": chance.choice(["kept", None]),
    }
    resized = [{"name": "main", "resources": {"requests": {"cpu": "3"}}}]
    patch = chance.choice(
        [
            {},
            {"status": None},
            {"status": {"conditions": [condition]}},
            {"status": {"nominatedNodeName": chance.choice(["n", None]), "podIP": "10.0.0.1"}},
            {"status": {"containerStatuses": chance.choice([resized, [None], None])}},
            {"metadata": {"deletionTimestamp": chance.choice([NOON, None])}},
            {"metadata": {"labels": {"version": version}}},
        ]
    )
    return patch | {"metadata": patch.get("metadata", {}) | {"resourceVersion": version}}


def seen(each):
    return each.raw, each.metadata, each.spec, each.status, each.totals.held


@pytest.mark.parametrize("seed", range(30))
def test_any_sequence_of_writes_gives_the_same_pod(seed):
    chance = random.Random(seed)
    quick = plain = pod("p", cpu=1)
    for version in map(str, range(1, 25)):
        if chance.random() < 0.1:
            quick = quick._started_on("n", NOON, version)
            plain = Pod.from_json(plain._started_on("n", NOON, version).to_json())
        else:
            patch, before = random_patch(chance, version), (quick, plain)
            quick, plain = quick.patched(patch), Object.patched(plain, patch)
            assert only_status_changed(before[0], quick) == only_status_changed(before[1], plain)
        assert seen(quick) == seen(plain) == seen(pickle.loads(pickle.dumps(quick)))
        assert msgspec.json.decode(quick.to_json()) == plain.raw


def test_a_patch_that_changes_later_does_not_change_the_pod():
    patch = {"metadata": {"resourceVersion": "2"}, "status": {"podIP": "10.0.0.1"}}
    changed = pod("p").patched(patch)
    patch["status"]["podIP"] = "10.0.0.2"
    assert changed.raw["status"]["podIP"] == "10.0.0.1"


def test_an_input_cannot_bring_patches_of_its_own():
    with pytest.raises(msgspec.ValidationError):
        Pod.from_dict({"$patches": ["e30="]})
