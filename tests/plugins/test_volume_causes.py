"""What the volume plugins tell people about a node that they refuse."""

import asyncio

import pytest

from kubesched import Cause
from kubesched.explain.evaluator import Evaluator
from kubesched.explain.results import Detail
from kubesched.objects.node import ZONE_LABEL
from kubesched.objects.storage import SELECTED_NODE_ANNOTATION
from kubesched.scheduler.config import load_config
from kubesched.testing import node
from tests.support.objects import parse_object
from tests.support.volumes import (
    DRIVER,
    bound,
    capacity,
    claim,
    csi_driver,
    csi_node,
    reference,
    storage_class,
    user,
    volume,
)

WEST = {ZONE_LABEL: ["west"]}
IN_EAST = f"node has {ZONE_LABEL}=east"
FAST = storage_class("fast", DRIVER)
NEW = claim("data", storageClassName="fast")
STATIC = [storage_class(), claim("data")]
NO_VOLUME = "no free volume for claim data (5Gi, class local)"


def causes(objects, *sources):
    evaluator = Evaluator(load_config(None))
    typed = [parse_object(each) if isinstance(each, dict) else each for each in objects]
    everything = [node("a", zone="east"), *typed, user("db", *sources)]
    *others, probe = (each.patched({"metadata": {"uid": each.key}}) for each in everything)
    evaluator.load(others)
    return asyncio.run(evaluator.evaluate(probe, Detail.CAUSES)).nodes["a"].all_causes


@pytest.mark.parametrize(
    ("objects", "kind", "summary", "detail"),
    [
        ([], "missing-claim", 'persistentvolumeclaim "data" not found', ""),
        (
            [NEW],
            "unbound-claim",
            "claim data is not bound: its storage class fast does not exist",
            "",
        ),
        (
            [NEW, storage_class("fast", DRIVER, waits=False)],
            "unbound-claim",
            f"claim data is not bound: waiting for {DRIVER} to provision it",
            "",
        ),
        (
            [claim("data", bound_to="pv")],
            "missing-volume",
            "volume pv of claim data does not exist",
            "",
        ),
        (
            bound("data", where=WEST),
            "volume-affinity",
            f"volume pv-data of claim data needs {ZONE_LABEL}=west",
            IN_EAST,
        ),
        (
            bound("data", labels={ZONE_LABEL: "west"}),
            "volume-zone",
            "volume pv-data of claim data is in zone west",
            IN_EAST,
        ),
        (
            [*STATIC, volume("pv", on="b")],
            "no-volume",
            NO_VOLUME,
            "none of this class is free here",
        ),
        ([*STATIC, volume("pv", "1Gi")], "no-volume", NO_VOLUME, "the largest here, pv, has 1Gi"),
        (
            [*STATIC, volume("pv", volumeMode="Block")],
            "no-volume",
            NO_VOLUME,
            "1 free here, but with other modes, attributes or labels",
        ),
        (
            [*STATIC, volume("pv", where=WEST, claimRef=reference("data"))],
            "no-volume",
            NO_VOLUME,
            f"pv is set aside for it, and needs {ZONE_LABEL}=west",
        ),
        (
            [NEW, storage_class("fast", DRIVER, allowed=WEST)],
            "storage-topology",
            f"claim data (5Gi, class fast) can be provisioned only for {ZONE_LABEL}=west",
            IN_EAST,
        ),
        (
            [NEW, FAST, csi_driver(), capacity("c", "2Gi", {})],
            "storage-capacity",
            "not enough storage to provision claim data (5Gi, class fast)",
            "room for 2Gi",
        ),
        (
            [
                FAST,
                claim(
                    "data",
                    storageClassName="fast",
                    metadata={"annotations": {SELECTED_NODE_ANNOTATION: "b"}},
                ),
            ],
            "selected-node",
            "claim data is being provisioned for node b",
            "",
        ),
        (
            [
                *bound("data", accessModes=["ReadWriteOncePod"]),
                node("b"),
                user("p", "data", on="b"),
            ],
            "volume-in-use",
            "claim data is ReadWriteOncePod and in use",
            "by default/p on b",
        ),
        (
            [*bound("data"), *bound("other"), csi_node("a", 1), user("p", "other", on="a")],
            "volume-limit",
            f"too many volumes of {DRIVER}",
            "1 of 1 attached, needs 1 more",
        ),
    ],
)
def test_one_fault_gives_one_cause(objects, kind, summary, detail):
    assert causes(objects, "data") == [Cause(summary, detail, kind=kind)]


def test_a_disk_names_its_holder():
    disk = {"gcePersistentDisk": {"pdName": "logs"}}
    assert causes([user("p", disk, on="a")], disk) == [
        Cause("GCE disk logs is in use", "by default/p", kind="volume-in-use")
    ]


def test_a_cause_has_its_values_and_a_name_with_braces_stays_text():
    objects = [storage_class(), claim("{size}"), volume("pv", "1Gi")]
    [cause] = causes(objects, "{size}")
    assert cause.summary == "no free volume for claim {size} (5Gi, class local)"
    assert (cause.values["size"], cause.values["largest"]) == (5 * 2**30, 2**30)
