"""`run`, `snapshot` and `explain` on each API server that can be had, with the roles of deploy/.

`pytest tests/live --kubernetes-version=1.32` runs all of the live tests on another release.
"""

import pytest

import kubesched
from kubesched.sandbox import wait_until
from kubesched.sandbox.binaries import VERSIONS
from tests.support import volumes
from tests.support.plane import node, pod, scheduled_condition, wait_for_node
from tests.support.run import account_token, start_kubesched, wait_for_right


def message_for(plane, name):
    return wait_until(lambda: scheduled_condition(plane.client.get("Pod", name)), name)["message"]


@pytest.mark.parametrize("release", VERSIONS)
def test_the_server_decides_the_release(make_plane, release, tmp_path):
    plane = make_plane(release)
    tainted = node("tainted", taints=[{"key": "team", "value": "a", "effect": "NoSchedule"}])
    urgent = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "value": 9}
    plane.client.create_many([node("a"), tainted, urgent | {"metadata": {"name": "urgent"}}])
    plane.client.create(pod("theirs", cpu=8))
    upstream = plane.start_scheduler()
    expected = message_for(plane, "theirs")
    upstream.stop()

    scheduler = start_kubesched(plane)
    plane.client.create_many([pod("ours", cpu=8), pod("low", cpu=4)])

    assert message_for(plane, "ours") == expected
    assert wait_for_node(plane.client, "low") == "a"
    plane.client.create(pod("high", cpu=4, priorityClassName="urgent"))
    assert wait_for_node(plane.client, "high") == "a"
    assert f'version="{release}"' in scheduler.log()
    assert "A permission is missing" not in scheduler.log()
    assert "A field is unknown" not in scheduler.log()

    cluster = kubesched.connect(plane.kubeconfig)
    assert f"Decided as Kubernetes {release}, the API server's" in str(cluster.explain("ours"))
    cluster.snapshot(tmp_path / "snapshot.json")
    [offline] = kubesched.load(tmp_path / "snapshot.json").explain("ours").to_dict()["pods"]
    assert offline["message"] == expected


def test_a_pod_that_waits_for_its_volume_is_nominated_and_the_roles_suffice(plane):
    storage = volumes.storage_class("local", volumes.DRIVER), volumes.claim("data")
    plane.client.create_many([node("a"), *storage])
    scheduler = start_kubesched(plane, flags=["--emulated-version=1.37"])

    plane.client.create(pod("p", volumes=volumes.volumes("data")))

    status = wait_until(
        lambda: (
            (status := plane.client.get("Pod", "p")["status"]).get("nominatedNodeName") and status
        ),
        "the nomination",
    )
    assert status["nominatedNodeName"] == "a"
    assert "A permission is missing" not in scheduler.log()
    wait_for_right(plane, verb="watch", group="resource.k8s.io", resource="devicetaintrules")


@pytest.mark.parametrize(("release", "warned"), [("1.35", False), ("1.36", True)])
def test_the_right_to_bind_claims_is_asked_for_where_it_is_needed(plane, release, warned):
    account_token(plane)
    rules = plane.client.get("ClusterRole", "kubesched")["rules"]
    kept = [rule for rule in rules if rule["resources"] != ["resourceclaims/binding"]]
    plane.client.patch("ClusterRole", "kubesched", {"rules": kept})
    claims = {"group": "resource.k8s.io", "resource": "resourceclaims"}
    wait_for_right(plane, False, verb="update", subresource="binding", **claims)

    scheduler = start_kubesched(plane, flags=[f"--emulated-version={release}"])

    assert ("update resourceclaims.resource.k8s.io/binding" in scheduler.log()) == warned
