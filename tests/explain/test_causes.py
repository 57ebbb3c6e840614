"""Causes are read by kind and values, whoever gave them and however they are worded."""

import pytest

from kubesched.testing import node, pod

PLUGIN = """
import numpy as np
from kubesched import Cause, Plugin, PostFilterResult, Status

CAUSE = {cause}

class Outside(Plugin):
    def filter(self, state, pod, nodes):
        refused = np.array([bool({refuses}) for node in nodes])
        return Status.unschedulable("refused").because(CAUSE).where(refused)

    def explain_node(self, state, pod, node):
        yield CAUSE

    def post_filter(self, state, pod, diagnosis):
        return PostFilterResult(Status.unschedulable("no way").because(CAUSE))
"""


def outside_plugin(folder, cause, refuses="True"):
    path = folder / "outside.py"
    path.write_text(PLUGIN.format(cause=cause, refuses=refuses))
    return "--plugin", path


def avoiding(app):
    term = {"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": "kubernetes.io/hostname"}
    return {
        "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    }


@pytest.mark.parametrize(
    "cause",
    [
        'Cause("odd", kind="resources")',
        'Cause("odd", kind="resources", resource=["cpu"])',
        'Cause("odd", kind="resources", resource=np.arange(2))',
        'Cause("odd", kind="resources", resource="cpu", free=None)',
        'Cause("odd", kind="taint", taint=np.arange(2))',
        'Cause("odd", kind="cordon")',
        'Cause("odd", kind="pod-anti-affinity", selector={})',
        'Cause("odd", kind=["taint"])',
        'Cause("{absent}", kind="taint", taint=1)',
        'Cause("odd", heading="{absent}", taint=1)',
    ],
)
def test_odd_causes_from_an_outside_plugin_give_no_advice_and_no_crash(explain, tmp_path, cause):
    flags = outside_plugin(tmp_path, cause)
    cordoned = node("b", spec={"unschedulable": True})
    explain.on(node("a"), cordoned, pod("p", cpu="1"), pod("q", cpu="100"))

    assert [(each["outcome"], each["advice"]) for each in explain.pods(*flags)] == [
        ("unschedulable", [])
    ] * 2
    assert "2 with no node that fits" in explain.text(*flags)
    assert "none of the 2 nodes can take it" in explain.text("p", *flags)


def test_advice_covers_an_outside_plugin_that_gives_a_known_kind(explain, tmp_path):
    cause = 'Cause("kept for a team", kind="taint")'
    flags = outside_plugin(tmp_path, cause, refuses="pod.untolerated(node.spec.taints)")
    explain.on(node("a", cpu="2", taints=["team=ml"]), pod("p", cpu="3"))

    [advice] = explain.pod(*flags)["advice"]

    assert [each["key"] for each in advice["tolerations"]] == ["team"]
    assert [each["to"] for each in advice["requests"]] == ["2"]


def test_a_detail_is_joined_by_its_kind_and_not_by_its_first_word(explain, tmp_path):
    flags = outside_plugin(tmp_path, 'Cause("the team is over quota", "has 3 of 2")')

    assert "the team is over quota: has 3 of 2" in explain.on(node("a"), pod("p")).text(*flags)


@pytest.mark.parametrize(("other_avoider", "count"), [(False, 1), (True, 2)])
def test_replicas_that_avoid_each_other_are_one_cause(explain, other_avoider, count):
    web = {"labels": {"app": "web"}, "spec": avoiding("web")}
    others = [pod("db", on="a", spec=avoiding("web"))] * other_avoider
    explain.on(node("a"), pod("web-0", on="a", **web), pod("web-1", **web), *others)

    causes = explain.pod()["nodes"]["a"]["causes"]

    assert [each["kind"] for each in causes] == ["pod-anti-affinity"] * count
    assert causes[0]["summary"].startswith("anti-affinity to app=web")


def test_the_node_of_a_daemon_pod_comes_first_however_much_is_wrong_with_it(explain):
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["own"]}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    daemon = pod("agent", cpu="2", spec={"affinity": {"nodeAffinity": required}})
    own = node("own", cpu="1", taints=["node.kubernetes.io/not-ready"])

    text = explain.on(own, *(node(f"other-{n}") for n in range(4)), daemon).text()

    assert "The nearest is own" in text
    assert "Why each node refuses it 1 node taint node.kubernetes.io/not-ready" in text
    assert "Nearest misses" not in text


@pytest.mark.parametrize(("staying", "noted"), [("2", True), ("3", False)])
def test_terminating_pods_are_named_only_if_the_pod_fits_without_them(explain, staying, noted):
    deleted = {"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}
    leaving = [pod(f"old-{n}", cpu="1", on="a").patched(deleted) for n in range(3)]
    stays = pod("stays", cpu=staying, on="a").patched({"status": {"phase": "Running"}})
    explain.on(node("a", cpu="4"), *leaving, stays, pod("p", cpu="2"))

    assert ("once its terminating pods are gone" in explain.text()) == noted
