"""The metrics that only `run` has: which build it is, and how long pods have waited."""

import asyncio
import re
from datetime import UTC, datetime, timedelta

from kubesched import Plugin, Status, testing
from kubesched.cluster import ClusterState
from kubesched.endpoint.configz import build_info
from kubesched.endpoint.metrics import add_waiting_ages
from kubesched.framework.api import DryApi
from kubesched.questions.configuration import read_config
from kubesched.scheduler import Scheduler

PRICES = """
from kubesched import Plugin, PluginArgs

class Prices(Plugin):
    class Args(PluginArgs):
        password: str = "first"

    def score_node(self, state, pod, node):
        return 1
"""


def test_the_hash_follows_a_plugins_code_and_arguments(tmp_path):
    def info(folder, source=PRICES, password="first"):
        (tmp_path / folder).mkdir()
        (plugin := tmp_path / folder / "prices.py").write_text(source)
        (config := tmp_path / folder / "config.yaml").write_text(
            "apiVersion: kubescheduler.config.k8s.io/v1\n"
            "kind: KubeSchedulerConfiguration\n"
            "profiles:\n"
            "- plugins: {multiPoint: {enabled: [{name: Prices}]}}\n"
            f"  pluginConfig: [{{name: Prices, args: {{password: {password}}}}}]\n"
        )
        return build_info(read_config(str(config), [str(plugin)]))

    first, same = info("a"), info("b")
    others = info("c", PRICES.replace("return 1", "return 2")), info("d", password="second")

    assert first == same
    assert (first["profiles"], first["release"]) == ("default-scheduler", "1.34")
    assert "Prices" in first["plugins"].split(",")
    assert len({each["config_hash"] for each in (first, *others)}) == 3


def test_a_new_leader_knows_how_long_pods_have_waited():
    class Holder(Plugin):
        def permit(self, state, pod, node_name):
            return Status.wait(600)

    def aged(name, hours, **spec):
        created = (datetime.now(UTC) - timedelta(hours=hours)).isoformat()
        metadata = {"uid": name, "creationTimestamp": created}
        spec = {"schedulerName": "default-scheduler"} | spec
        return testing.pod(name).patched({"metadata": metadata, "spec": spec})

    def hours(scheduler):
        found = re.findall(
            r'oldest_(\w+)_pod_age\w+{\w+="(.*)"} (.*)', scheduler.metrics.exposition()
        )
        return {(kind, name): int(float(seconds) // 3600) for kind, name, seconds in found}

    async def main():
        config = read_config(None, [Holder], profile_name="default-scheduler")
        scheduler = Scheduler(config, DryApi(ClusterState()))
        add_waiting_ages(scheduler)
        gated = aged("gated", 9, schedulingGates=[{"name": "example.com/later"}])
        for each in (testing.node("a"), aged("held", 2), aged("typo", 5, schedulerName="x"), gated):
            scheduler.notify(each)
        await scheduler.catch_up()
        before = hours(scheduler)
        running = asyncio.create_task(scheduler.run())
        while not scheduler.waiting:
            await asyncio.sleep(0)
        at_permit = hours(scheduler)
        running.cancel()
        return before, at_permit

    before, at_permit = asyncio.run(main())

    ours = "default-scheduler"
    assert before == {("pending", ours): 2, ("untried", ours): 2, ("untried", "x"): 5}
    assert at_permit == before | {("untried", ours): 0}
