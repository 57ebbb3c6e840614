"""What the real API server accepts, though Python cannot read it as it stands."""

import json
from contextlib import suppress

import pytest

from kubesched import testing
from kubesched.apiclient.resources import decode_with_repair
from kubesched.manifests import Manifests
from kubesched.objects import Pod
from kubesched.sandbox import wait_until
from kubesched.scheduler.config import load_config
from kubesched.simulate.simulation import Simulation
from tests.support.devices import DRIVER, claim, device_class, gpus, resource_slice, using
from tests.support.plane import node, placements, pod, scheduled_condition, wait_for_node
from tests.support.run import start_kubesched

CLAIMS = "/apis/resource.k8s.io/v1/namespaces/default/resourceclaims"


def nested(depth):
    return b'{"a":' + b"[" * depth + b"]" * depth + b"}"


@pytest.mark.parametrize(
    "parameters",
    [rb'{"note":"cut \ud83d"}', b'{"note":"caf\xe9"}', nested(600), nested(1500)],
    ids=["half a surrogate pair", "a stray byte", "deep", "too deep to skip"],
)
def test_an_odd_claim_stops_neither_watch_nor_list(plane, tmp_path, parameters, older_server):
    if older_server:
        pytest.skip("the server has no ResourceClaims")
    client = plane.client
    client.create_many([node("n1"), device_class(), resource_slice("n1", gpus(2))])
    scheduler = start_kubesched(plane)
    odd = claim("odd", config=[{"opaque": {"driver": DRIVER, "parameters": "@"}}])
    (tmp_path / "odd").write_bytes(json.dumps(odd).encode().replace(b'"@"', parameters))
    # The answer has the stray byte too.
    with suppress(UnicodeDecodeError):
        plane.kubectl("create", "--raw", CLAIMS, "-f", tmp_path / "odd")
    try:
        for name in ("watched", "listed"):
            client.create_many([claim(name), pod(name, **using(name))])
            assert wait_for_node(client, name) == "n1"
            assert "Cannot decode" not in scheduler.log()
            scheduler.kill()
            scheduler = start_kubesched(plane)
    finally:
        with suppress(UnicodeDecodeError):
            plane.kubectl("delete", "--raw", f"{CLAIMS}/odd")


@pytest.mark.parametrize("time", ["0000-02-29T00:00:00Z", "0000-01-01T00:00:00Z"])
def test_a_pod_with_a_time_before_year_one_still_takes_its_room(plane, time):
    client = plane.client
    client.create_many([node("n1", cpu=1), pod("old", cpu=1, nodeName="n1"), pod("new", cpu=1)])
    condition = {"type": "example.com/gate", "status": "True", "lastTransitionTime": time}
    client.patch_status("Pod", "old", {"conditions": [condition], "startTime": time})

    start_kubesched(plane)

    wait_until(lambda: scheduled_condition(client.get("Pod", "new")), "a decision")
    assert placements(client) == {"old": "n1"}


def test_a_repair_changes_nothing_else():
    text = rb'{"metadata":{"annotations":{"a":"\\ud83d \ud83d\ude00 \ude00 [[ \" ]"}}}'

    repaired = decode_with_repair(Pod.from_json, text)

    assert repaired.annotations == {"a": '\\ud83d \U0001f600 \ufffd [[ " ]'}


def test_a_list_does_not_delete_what_it_could_not_decode():
    with Simulation(load_config(None)) as simulation:
        bound = [testing.pod(name, on="n1") for name in ("unreadable", "gone")]
        simulation.load(Manifests([]))
        for each in (testing.node("n1"), *bound):
            simulation.api.add(each)
        simulation.run(0)

        simulation.scheduler.replace(Pod, [], {"default/unreadable"})
        simulation.run(1)

        pods = simulation.scheduler.cluster.node("n1").pods
        assert [each.name for each in pods] == ["unreadable"]
