"""The HTTPS endpoint of `kubesched run`, on a real control plane."""

import base64
import json
import socket
import subprocess
import sys
from contextlib import ExitStack

import pytest

from kubesched import Plugin, PluginArgs
from kubesched.apiclient import kubeconfig
from kubesched.cli import run_setup
from kubesched.endpoint.configz import configz
from kubesched.endpoint.server import MAX_CONNECTIONS
from kubesched.sandbox import wait_until
from kubesched.scheduler.config import load_config
from tests.support.endpoint import serve
from tests.support.plane import node, pod, scheduled_condition, wait_for_node
from tests.support.proxy import Fault
from tests.support.run import start_kubesched, wait_for_log

HEADER = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}


def token_of(plane, name, *paths):
    """A new ServiceAccount that may get these paths."""
    named = {"metadata": {"name": name, "namespace": "default"}}
    plane.client.create({"apiVersion": "v1", "kind": "ServiceAccount"} | named)
    if paths:
        plane.kubectl(
            "create", "clusterrole", name, "--verb=get", *(f"--non-resource-url={p}" for p in paths)
        )
        account = f"--serviceaccount=default:{name}"
        plane.kubectl("create", "clusterrolebinding", name, f"--clusterrole={name}", account)
    return plane.service_account_token(name, "default")


def test_refusals_are_those_of_the_real_scheduler(plane):
    nobody = token_of(plane, "nobody")
    flag = "--authorization-always-allow-paths=/healthz,/readyz,/livez,/open/*"
    ours, theirs = serve(plane, flag), serve(plane, flag, upstream=True)
    guarded = ["/metrics", "/metrics/slis", "/configz", "/debug/decisions", "/debug/queue"]
    others = ["/healthz", "/livez", "/readyz", "/livez/ping", "/healthz/", "/open/x", "/a<b>&%22"]
    requests = [
        *((path, {"token": token}) for path in guarded + others for token in (None, "no", nobody)),
        ("/metrics", {"header": "Basic eDp5"}),
        ("/metrics", {"header": "Bearer "}),
        ("/metrics", {"header": f"bearer {nobody} more"}),
        ("/metrics", {"header": "Bearer \xff"}),
        ("/metrics", {"method": "POST"}),
        ("/nowhere", {"token": plane.token}),
        ("/livez/ping", {"token": plane.token}),
    ]

    for path, how in requests:
        assert ours.get(path, **how) == theirs.get(path, **how), (path, how)
    assert {ours.get(path).status for path in guarded} == {403}
    assert {ours.get(path, "no").status for path in guarded} == {401}
    assert {ours.get(path, plane.token).status for path in guarded} == {200}
    slis = ours.get("/metrics/slis", plane.token).text
    assert 'kubernetes_healthcheck{name="ping",type="livez"} 1' in slis


def test_it_tells_a_reader_what_happened(plane):
    reader = token_of(plane, "reader", "/metrics", "/debug/*")
    lease = {"leaderElection": {"resourceName": "kubesched"}}
    served = serve(plane, "--v=4", "--logging-format=json", config=lease)
    plane.client.create_many([node("small", cpu=2), node("large", cpu=8)])
    wait_until(lambda: 'type="nodes"} 2' in served.get("/metrics", reader).text, "the nodes")
    plane.client.create_many([pod("cart", cpu=1), pod("huge", cpu=64)])
    wait_until(lambda: scheduled_condition(plane.client.get("Pod", "huge")), "a refusal")
    wait_for_log(served.process, "Successfully bound")

    [cart] = served.get("/debug/decisions?pod=default/cart", reader).json()["decisions"]
    queue = served.get("/debug/queue?pod=default/huge&limit=5", reader).json()
    lines = [json.loads(line) for line in served.process.log().splitlines()]

    assert (cart["outcome"], cart["node"]) == ("bound", "large")
    assert queue["pods"][0]["rejectedBy"] == ["NodeResourcesFit"]
    [line] = [each for each in lines if each["msg"] == "Chose the best node"]
    assert line["decidedBy"] == cart["scores"]["decidedBy"] != {}
    assert "leader_election_master_status{" in served.get("/metrics", reader).text
    assert served.get("/configz", reader).status == 403
    names = "pod=cart", "victim=cart", "workload=a/b", "node=", "pdo=a/b"
    for query in (*names, "limit=-1", "limit=1001", "limit=%D9%A1"):
        assert served.get(f"/debug/decisions?{query}", reader).json()["reason"] == "BadRequest"
    assert served.get("/metrics", f"{reader}\x01").status == 400
    assert reader[-40:] not in served.process.log()


def test_reviews_are_cached_and_a_failed_one_lets_nobody_in(plane, proxy):
    reader = token_of(plane, "reader", "/metrics", "/configz")
    ttls = [
        "authentication-token-webhook-cache-ttl=1h",
        "authorization-webhook-cache-authorized-ttl=1h",
    ]
    ttls.append("authorization-webhook-cache-unauthorized-ttl=1ms")
    served = serve(plane, *(f"--{each}" for each in ttls), reviews_at=proxy.url)
    wait_until(lambda: served.get("/metrics", reader).status == 200, "the role to count")
    assert served.get("/debug/queue", reader).status == 403
    asked = len(proxy.seen(method="POST"))

    proxy.inject(Fault.ERROR, method="POST", times=100)

    assert served.get("/metrics", reader).status == 200
    assert served.get("/livez").text == "ok"
    assert len(proxy.seen(method="POST")) == asked
    assert served.get("/configz", reader).status == 500
    assert served.get("/debug/queue", reader).status == 500
    assert served.get("/metrics", plane.token).status == 401
    proxy.heal()
    assert served.get("/configz", reader).status == 200


BLOCKER = """
import os, time
from kubesched import Plugin

class Blocker(Plugin):
    def pre_filter(self, state, pod, nodes):
        while not os.path.exists({release!r}):
            time.sleep(0.05)
"""


def test_it_answers_while_a_plugin_blocks_and_clients_idle(plane, tmp_path):
    release, plugin = tmp_path / "release", tmp_path / "blocker.py"
    plugin.write_text(BLOCKER.format(release=str(release)))
    config = {"profiles": [{"plugins": {"preFilter": {"enabled": [{"name": "Blocker"}]}}}]}
    served = serve(plane, f"--plugin={plugin}", "--hung-after=1s", config=config)
    plane.client.create(node("a"))
    plane.client.create(pod("cart"))

    wait_until(lambda: "Blocker" in served.get("/livez/scheduler-loop", plane.token).text, "a hang")

    failed = "[+]ping ok\n[-]scheduler-loop failed: reason withheld\nlivez check failed\n"
    assert served.get("/livez")[::2] == (500, failed)
    assert served.get("/livez?exclude=scheduler-loop").text == "ok"
    assert served.get("/readyz").status == 500
    assert served.get("/debug/queue", plane.token).json()["pods"][0]["place"] == "in-flight"
    with ExitStack() as stack:
        idle = [
            stack.enter_context(socket.create_connection(("127.0.0.1", served.port), timeout=8))
            for _ in range(MAX_CONNECTIONS + 1)
        ]
        assert served.get("/metrics", plane.token).status == 200
        assert idle[0].recv(1) == b""
    release.touch()
    wait_for_node(plane.client, "cart")
    passed = "[+]ping ok\n[+]scheduler-loop ok\nlivez check passed\n"
    wait_until(lambda: served.get("/livez?verbose").text == passed, "recovery")
    served.process.terminate()
    assert served.process.wait(60) == 0
    assert "traceback" not in served.process.log().lower()


def test_with_nobody_to_ask_only_the_open_paths_answer(plane):
    served = serve(plane, "--authorization-always-allow-paths=/readyz,/metrics", reviews_at=False)

    assert served.get("/metrics", "any").status == 200
    assert "system:anonymous" in served.get("/configz", plane.token).json()["message"]
    assert served.get("/livez").status == 403
    second = start_kubesched(plane, flags=[f"--secure-port={served.port}"], wait_for=None)
    assert second.wait(60) == 2
    assert f"cannot listen on port {served.port} of 127.0.0.1" in second.log()


def test_with_no_flag_tokens_go_to_the_pods_account_and_never_to_a_default_kubeconfig(
    plane, tmp_path, monkeypatch
):
    flags = {"authentication_kubeconfig": None}
    monkeypatch.setenv("KUBECONFIG", str(plane.kubeconfig))
    assert run_setup._review_client(flags, "authentication") is None

    (tmp_path / "token").write_text("of-the-pod")
    (tmp_path / "ca.crt").write_bytes(plane.certificate.read_bytes())
    monkeypatch.setattr(kubeconfig, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(plane.port))

    identity = run_setup._review_client(flags, "authentication").credentials.identity
    assert identity.headers == b"Authorization: Bearer of-the-pod\r\n"


def test_with_no_port_nothing_heavy_is_imported(plane):
    process = start_kubesched(plane, env=plane.environment() | {"PYTHONPROFILEIMPORTTIME": "1"})

    imported = {line.rpartition("|")[2].strip() for line in process.log().splitlines()}

    assert "numpy" in imported
    assert not imported & {"aiohttp", "cryptography", "prometheus_client"}


@pytest.mark.parametrize(
    ("flag", "complaint"),
    [
        ("--authorization-always-allow-paths=/a*/b", "only a trailing * is allowed"),
        ("--bind-address=localhost", "does not appear to be an IPv4 or IPv6 address"),
    ],
)
def test_bad_flags_are_refused(flag, complaint):
    command = [sys.executable, "-m", "kubesched", "run", "--secure-port=0", flag]

    result = subprocess.run(command, capture_output=True, text=True)

    assert (result.returncode, complaint in result.stderr) == (2, True)


def test_configz_is_the_whole_configuration_without_its_secrets():
    class Billing(Plugin):
        class Args(PluginArgs, frozen=True):
            api_key: str = "s3cret"

        def pre_filter(self, state, pod, nodes):
            return None

    key = base64.b64encode(b"s3cret").decode()
    extender = {
        "urlPrefix": "https://me:s3cret@127.0.0.1/x?k=s3cret",
        "tlsConfig": {"keyData": key},
    }
    profile = {"plugins": {"multiPoint": {"enabled": [{"name": "Billing"}]}}}
    config = load_config(HEADER | {"profiles": [profile], "extenders": [extender]}, [Billing])

    shown = configz(config)["componentconfig"]

    assert "s3cret" not in json.dumps(shown)
    assert key not in json.dumps(shown)
    args = {each["name"]: each["args"] for each in shown["profiles"][0]["pluginConfig"]}
    assert args["Billing"] == {"apiKey": "REDACTED"}
    assert args["DefaultPreemption"]["minCandidateNodesAbsolute"] == 100
    assert {"name": "TaintToleration", "weight": 3} in shown["profiles"][0]["plugins"]["score"][
        "enabled"
    ]
    again = load_config(json.loads(json.dumps(shown)) | {"extenders": []}, [Billing])
    assert configz(again)["componentconfig"]["profiles"] == shown["profiles"]
