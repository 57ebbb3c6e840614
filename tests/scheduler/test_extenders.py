"""Extenders, against one that this test serves on loopback."""

import base64
import ssl
import time
from functools import partial

import pytest

from kubesched.endpoint.tls import self_signed
from kubesched.framework.schema import API_VERSION, KIND
from kubesched.live.extender import ExtenderConnections
from kubesched.manifests import Manifests
from kubesched.scheduler.config import load_config
from kubesched.simulate.simulation import Simulation
from kubesched.testing import node, pod
from tests.support.extender import Extender, only, prefer
from tests.support.outcomes import as_json


def schedule(objects, *extenders, until=0, later=()):
    config = load_config({"apiVersion": API_VERSION, "kind": KIND, "extenders": list(extenders)})
    connections = ExtenderConnections()
    with Simulation(config, transport=connections) as simulation:
        simulation.load(Manifests([]))
        for each in (*(node(name) for name in "abc"), *objects):
            simulation.api.add(each)
        for each in later:
            simulation.api.later(1, partial(simulation.api.add, each))
        simulation.run(until)
        simulation.complete(connections.aclose())
        return as_json(simulation)


def outcome_with(*extenders, until=0, **fields):
    return schedule([pod("p", **fields)], *extenders, until=until)["pods"][0]


@pytest.mark.parametrize("cached", [False, True])
def test_an_extender_filters_and_scores(cached):
    with Extender(filter=only("b", "c"), prioritize=prefer("c")) as extender:
        assert outcome_with(extender.config(nodeCacheCapable=cached))["node"] == "c"
    verb, request = extender.requests[0]
    assert (verb, request["Pod"]["metadata"]["name"]) == ("filter", "p")
    assert (request["Nodes"] is None, request["NodeNames"] is None) == (cached, not cached)


def test_its_reasons_reach_the_message_whatever_the_case_of_its_keys():
    answer = {
        "nodenames": [],
        "failedNodes": {"a": "busy"},
        "FailedAndUnresolvableNodes": {"b": "wrong kind"},
    }
    with Extender(filter=lambda request: answer) as extender:
        message = outcome_with(extender.config(nodeCacheCapable=True))["message"]
    assert message.startswith("0/3 nodes are available: 1 busy, 1 wrong kind. ")
    assert "1 No preemption victims found for incoming pod, 2 Preemption is not helpful" in message


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ({"Error": "database down"}, "database down"),
        (500, "code 500"),
        (b"<html>", "is not valid"),
        pytest.param(b'{"x":' + b"[" * 2000 + b"]" * 2000 + b"}", "is not valid", id="deep"),
        ({"Nodes": {"items": [{"metadata": {"name": ["a"]}}]}}, "is not valid"),
        ({"NodeNames": ["z"]}, 'claims a filtered node "z"'),
    ],
)
def test_a_failure_fails_the_attempt_unless_the_extender_is_ignorable(answer, message):
    with Extender(filter=lambda request: answer) as extender:
        assert message in outcome_with(extender.config(nodeCacheCapable=True))["message"]
        assert outcome_with(extender.config(nodeCacheCapable=True, ignorable=True))["node"]


@pytest.mark.parametrize("answer", [500, b"<html>", {"NodeNames": ["z"]}, "down"])
def test_a_password_in_its_url_reaches_no_message_or_log(answer, caplog):
    with Extender(filter=lambda request: answer) as extender:
        config = extender.config(nodeCacheCapable=True)
        config["urlPrefix"] = config["urlPrefix"].replace("://", "://bob:s3cr3t@")
        message = "" if answer == "down" else outcome_with(config)["message"]
    message = message or outcome_with(config)["message"]

    assert "http://127.0.0.1" in message
    assert "s3cr3t" not in message + str([vars(record) for record in caplog.records])


def test_a_failure_to_score_is_survived():
    with Extender(prioritize=lambda request: 500) as extender:
        assert outcome_with(extender.config())["node"]


def test_an_extender_that_does_not_answer_times_out():
    with Extender(filter=lambda request: time.sleep(3)) as extender:
        result = outcome_with(extender.config(httpTimeout="100ms"), until=1)
    assert "no answer within 0.1 s" in result["message"]


def test_it_is_asked_only_about_pods_with_its_resources_which_fit_then_ignores():
    managed = [{"name": "a.io/fpga", "ignoredByScheduler": True}]
    pods = pod("plain"), pod("special", resources={"a.io/fpga": 1})
    with Extender(filter=only("b")) as extender:
        result = schedule(pods, extender.config(managedResources=managed))
    assert [request["Pod"]["metadata"]["name"] for _, request in extender.requests] == ["special"]
    assert result["pods"][1]["node"] == "b"


@pytest.mark.parametrize("cached", [False, True])
def test_it_narrows_the_candidates_for_preemption(cached):
    def only_c(request):
        offered = request["NodeNameToMetaVictims" if cached else "NodeNameToVictims"]["c"]["Pods"]
        uids = [{"UID": each["UID"] if cached else each["metadata"]["uid"]} for each in offered]
        return {"NodeNameToMetaVictims": {"c": {"Pods": uids}}}

    victims = [pod(f"on-{name}", cpu=4, priority=rank, on=name) for rank, name in enumerate("abc")]
    with Extender(preempt=only_c) as extender:
        objects = [*victims, pod("p", cpu=4, priority=9)]
        result = schedule(objects, extender.config(nodeCacheCapable=cached), until=1)
    assert result["preempted"] == [{"pod": "default/on-c", "by": "default/p", "node": "c"}]


def test_a_pod_whose_preemption_it_vetoed_is_tried_again_on_any_change():
    objects = [*(pod(f"on-{name}", cpu=4, on=name) for name in "abc"), pod("p", cpu=4, priority=9)]
    with Extender(preempt=lambda request: {}) as extender:
        result = schedule(objects, extender.config(), until=5, later=[pod("unrelated", on="a")])
    assert "no candidate node for preemption" in result["pods"][0]["message"]
    assert result["pods"][0]["attempts"] == 2


def test_a_simulation_never_lets_it_bind():
    with Extender(filter=only("a"), bind=lambda request: {}) as extender:
        assert outcome_with(extender.config())["node"] == "a"
    assert [verb for verb, _ in extender.requests] == ["filter"]


def test_tls_checks_the_server_and_shows_the_client_s_certificate(tmp_path):
    server, client = tmp_path / "extender.test", tmp_path / "scheduler"
    for path in (server, client):
        path.write_bytes(b"".join(self_signed(path.name)))
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=client)
    context.load_cert_chain(server)
    context.verify_mode = ssl.CERT_REQUIRED
    tls = {
        "caData": base64.b64encode(server.read_bytes()).decode(),
        "serverName": "extender.test",
        "certFile": str(client),
        "keyFile": str(client),
    }
    with Extender(context, filter=only("b")) as extender:
        assert outcome_with(extender.config(enableHTTPS=True, tlsConfig=tls))["node"] == "b"
        wrong = extender.config(enableHTTPS=True, tlsConfig=tls | {"serverName": "other.test"})
        assert "certificate verify failed" in outcome_with(wrong)["message"]
