"""A replica whose plugin raises on every pod stays unready, and one odd pod keeps none down."""

import asyncio
import re
from uuid import uuid4

import pytest

from kubesched import Plugin, Pod, Status, testing
from kubesched.explain.evaluator import Evaluator
from kubesched.live.plugin_check import find_broken_plugin
from kubesched.questions.configuration import read_config
from kubesched.sandbox.processes import free_port
from tests.support.endpoint import Served
from tests.support.plane import node, pod, wait_for_node
from tests.support.run import spawn_kubesched, start_kubesched, wait_for_log

BROKEN = """
from kubesched import Plugin

class Teams(Plugin):
    def pre_filter(self, state, pod, nodes):
        pod.labels["team"]
"""


def raising_at(method, raises=lambda pod: "team" not in pod.labels, **more):
    def answer(pod):
        if raises(pod):
            raise KeyError("team")
        return 0 if method == "score_node" else None

    methods = {
        "pre_enqueue": lambda self, pod: answer(pod),
        "pre_filter": lambda self, state, pod, nodes: answer(pod),
        "filter_node": lambda self, state, pod, node: answer(pod),
        "score_node": lambda self, state, pod, node: answer(pod),
    }
    return type("Teams", (Plugin,), {method: methods[method], **more})


def check(plugin, *pods):
    async def main():
        host = Evaluator(read_config(None, [plugin], profile_name="default-scheduler"))
        host.load([testing.node("a", labels={"disk": "ssd"}), testing.node("b"), *pods])
        before = [(each, host.cluster.placed(each)) for each in host.cluster.objects(Pod)]
        fault = await find_broken_plugin(host)
        assert [(each, host.cluster.placed(each)) for each in host.cluster.objects(Pod)] == before
        await host.stop()
        return fault

    return asyncio.run(main())


def pods(count, name="p", **fields):
    made = [pod(f"{name}{index}", **fields) for index in range(count)]
    return [Pod.from_dict(each).patched({"metadata": {"uid": str(uuid4())}}) for each in made]


@pytest.mark.parametrize("method", ["pre_enqueue", "pre_filter", "filter_node", "score_node"])
def test_a_plugin_that_raises_on_all_pods_is_named(method):
    for sample in (pods(1), pods(30), pods(3, nodeName="a")):
        assert re.match(
            r"plugin Teams \(\w+\) raises .*KeyError", check(raising_at(method), *sample)
        )
    assert check(raising_at(method), *pods(5), *pods(1, "good", labels={"team": "a"})) is None
    assert check(raising_at(method)) is None


def test_pods_that_never_reach_the_plugin_do_not_vouch_for_it():
    huge, pinned = pods(3, "huge", cpu="1000"), pods(3, "pinned", nodeSelector={"disk": "ssd"})

    assert "Teams (Score)" in check(raising_at("score_node"), *huge, *pinned, *pods(2))
    assert "Teams (Filter)" in check(raising_at("filter_node"), *huge, *pods(2))
    assert check(raising_at("score_node"), *huge, *pinned) is None


def test_one_odd_pod_keeps_nobody_down_even_if_it_is_the_only_one():
    assert check(raising_at("pre_filter", lambda pod: pod.name == "p0"), *pods(1)) is None


def test_a_plugin_that_reports_an_outage_or_waits_for_its_task_is_not_broken():
    class Remote(Plugin):
        def pre_filter(self, state, pod, nodes):
            return Status.error("the price service is down")

    loading = raising_at("pre_filter", setup=lambda self: self.handle.spawn(asyncio.sleep(0)))

    assert check(Remote, *pods(3)) is None
    assert check(loading, *pods(3)) is None


def test_a_broken_replica_leaves_the_lease_alone_until_its_plugin_works(plane, proxy, tmp_path):
    (tmp_path / "teams.py").write_text(BROKEN)
    waiting = [pod(f"p{index}", schedulerName="kubesched") for index in range(10)]
    plane.client.create_many([node("n1"), *waiting])
    flags = [f"--kubeconfig={proxy.kubeconfig}", f"--plugin={tmp_path}/teams.py"]
    port = free_port()
    replica = spawn_kubesched(
        plane, *flags, f"--secure-port={port}", "--authorization-always-allow-paths=/*"
    )
    served = Served(replica, port)

    wait_for_log(replica, "Staying unready")
    assert "plugin Teams (PreFilter) raises" in served.get("/readyz/sched-handler-sync").text
    assert (served.get("/readyz").status, served.get("/livez").status) == (500, 200)
    assert proxy.seen(path="/leases|/events|/status|/binding") == []
    [hashed] = re.findall(r'"Starting kubesched" .*Teams.* (config_hash="\w+")', replica.log())
    assert f"kubesched_build_info{{{hashed}" in served.get("/metrics").text

    plane.client.patch("Pod", "p7", {"metadata": {"labels": {"team": "shop"}}}, "default")

    assert wait_for_node(plane.client, "p7") == "n1"
    replica.terminate()
    assert replica.wait(60) == 0
    assert replica.log().count("Traceback") == 1
    assert re.search(r'"Plugin raised an exception" .* repeats=\d+', replica.log())


def test_a_replica_with_no_cache_until_it_leads_gives_the_lease_back(plane, tmp_path):
    (tmp_path / "teams.py").write_text(BROKEN)
    plane.client.create_many([node("n1"), pod("cart")])
    config = {
        "delayCacheUntilActive": True,
        "leaderElection": {"resourceName": "kubesched"},
        "profiles": [{"plugins": {"multiPoint": {"enabled": [{"name": "Teams"}]}}}],
    }

    replica = start_kubesched(plane, config, [f"--plugin={tmp_path}/teams.py"], wait_for=None)

    assert replica.wait(60) == 1
    assert "Released lease" in replica.log()
    assert "plugin Teams (PreFilter) raises" in replica.log().splitlines()[-1]
