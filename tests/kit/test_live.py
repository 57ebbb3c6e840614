"""Plugins and custom resources on a real control plane."""

import json
import re
import signal
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from kubesched.plugins.coscheduling import PodGroup
from kubesched.sandbox import ApiError, wait_until
from tests.kit import faulty
from tests.manifests.test_real_cluster import kubesched
from tests.sandbox.test_command import sandbox  # noqa: F401
from tests.support.docs import ROOT, blocks
from tests.support.endpoint import serve
from tests.support.plane import node, pod, scheduled_condition, wait_for_node
from tests.support.run import grant, start_kubesched, wait_for_log

FAIL_ON_DEMAND = ROOT / "examples" / "plugins" / "fail_on_demand.py"
BYSTANDERS = """
from kubesched import Plugin, log

class Early(Plugin):
    def reserve(self, state, pod, node_name):
        log.info("Reserve", plugin=self.name, pod=pod.key)

    def unreserve(self, state, pod, node_name):
        log.info("Unreserve", plugin=self.name, pod=pod.key)

class Late(Early):
    pass
"""
NOSY = """
from kubesched import Kind, Object, Plugin

class Secret(Object, frozen=True):
    KIND = Kind("v1", "Secret", "secrets")

class Nosy(Plugin):
    def setup(self):
        self.secrets = self.handle.cluster.objects(Secret)

    def score_node(self, state, pod, node):
        return len(self.secrets)
"""


def enabling(*names, profile="default-scheduler", **args):
    plugins = {"multiPoint": {"enabled": [{"name": name} for name in names]}}
    given = [{"name": name, "args": each} for name, each in args.items()]
    return {"schedulerName": profile, "plugins": plugins, "pluginConfig": given}


def install(plane, kind):
    """Returns a function that creates objects of the kind."""
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version = {"name": kind.api_version.split("/")[1], "served": True, "storage": True}
    plane.client.create(
        {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {
                "name": f"{kind.plural}.{kind.group}",
                "annotations": {"api-approved.kubernetes.io": "unapproved, for a test"},
            },
            "spec": {
                "group": kind.group,
                "scope": "Namespaced" if kind.namespaced else "Cluster",
                "names": {"kind": kind.name, "plural": kind.plural},
                "versions": [version | {"schema": {"openAPIV3Schema": schema}}],
            },
        }
    )
    path = f"/apis/{kind.api_version}{'/namespaces/default' * kind.namespaced}/{kind.plural}"

    def is_served():
        try:
            return plane.client.request("GET", path)
        except ApiError:
            return False

    wait_until(is_served, f"{kind.name} to be served")
    head = {"apiVersion": kind.api_version, "kind": kind.name}
    return lambda name, **spec: plane.client.request(
        "POST", path, head | {"metadata": {"name": name}, "spec": spec}
    )


def wait_for_message(plane, name, text):
    def says_so():
        condition = scheduled_condition(plane.client.get("Pod", name)) or {}
        return text in condition.get("message", "")

    wait_until(says_so, f"{name} to say {text!r}")


def test_failing_at_reserve_costs_more_than_failing_at_filter(plane, tmp_path):
    (tmp_path / "bystanders.py").write_text(BYSTANDERS)
    names = "Early", "FailOnDemand", "Late"
    profiles = [
        enabling(*names, profile="filter", FailOnDemand={"rejectEverything": True}),
        enabling(*names, profile="reserve", FailOnDemand={"failReserveOnNode": "big"}),
    ]
    plane.client.create_many([node("big", cpu=64), node("small", cpu=2)])
    flags = f"--plugin={FAIL_ON_DEMAND}", f"--plugin={tmp_path / 'bystanders.py'}"
    served = serve(plane, *flags, config={"profiles": profiles})

    def count(name, **labels):
        families = text_string_to_metric_families(served.get("/metrics", plane.token).text)
        return sum(
            sample.value
            for family in families
            for sample in family.samples
            if sample.name == f"scheduler_{name}" and labels.items() <= sample.labels.items()
        )

    def runs(profile, *points):
        name = "framework_extension_point_duration_seconds_count"
        return [count(name, profile=profile, extension_point=point) for point in points]

    plane.client.create(pod("rejected", cpu=1, schedulerName="filter"))
    plane.client.create(pod("unlucky", cpu=1, schedulerName="reserve"))
    wait_for_message(plane, "rejected", "2 node(s) were rejected on demand")
    wait_for_message(plane, "unlucky", 'running Reserve plugin "FailOnDemand": failed on demand')
    # Nothing in the cluster changes, so only the backoff can bring it back.
    wait_until(lambda: runs("reserve", "Unreserve")[0] >= 3, "three attempts")
    plane.client.delete("Pod", "unlucky")
    wait_until(lambda: count("pending_pods") == 1, "the pod to leave the queue")

    later = "Permit", "PreBind", "Bind"
    assert runs("filter", "Filter", "PostFilter") == [1, 1]
    assert runs("filter", "PreScore", "Score", "Reserve", "Unreserve", *later) == [0] * 7
    attempts = int(count("schedule_attempts_total", profile="reserve", result="error"))
    assert runs("reserve", "Filter", "Score", "Reserve", "Unreserve") == [attempts] * 4
    assert runs("reserve", "PostFilter", *later) == [0] * 4
    assert count("queue_incoming_pods_total", event="BackoffComplete") >= attempts - 1 >= 2
    calls = re.findall(r'"(Reserve|Unreserve)" plugin="(\w+)"', served.process.log())
    each_time = [("Reserve", name) for name in names[:2]] + [("Unreserve", n) for n in names[::-1]]
    assert calls == each_time * attempts


def test_a_plugin_hears_of_a_kind_that_is_installed_after_it_starts(plane, tmp_path):
    (tmp_path / "impatient.py").write_text(
        "from kubesched.apiclient import watch\n"
        "watch.NOT_SERVED_RETRY_SECONDS = 1\n" + Path(faulty.__file__).read_text()
    )
    grant(plane, "example.com", "gates", "list", "watch")
    config = {"profiles": [enabling("Gatekeeper")]}
    scheduler = start_kubesched(plane, config, [f"--plugin={tmp_path / 'impatient.py'}"])
    wait_for_log(scheduler, "does not serve this kind")
    plane.client.create_many([node("n1"), pod("web")])
    wait_for_message(plane, "web", "the gate is shut")
    install(plane, faulty.Gate.KIND)("main", open=True)
    assert wait_for_node(plane.client, "web") == "n1"

    plane.client.patch("Gate", "main", {"spec": {"open": False}})
    # Kinds are watched apart, so the first pods may get through before the news does.
    names = (f"late-{n}" for n in range(1000))

    def one_is_held():
        name = plane.client.create(pod(next(names), cpu=0))["metadata"]["name"]
        condition = wait_until(lambda: scheduled_condition(plane.client.get("Pod", name)), name)
        return condition["status"] == "False" and name

    held = wait_until(one_is_held, "the gate to shut")
    plane.client.patch("Gate", "main", {"spec": {"open": True}})
    assert wait_for_node(plane.client, held) == "n1"


def test_the_manuals_first_plugin_places_a_deployment_in_the_sandbox(sandbox, tmp_path):  # noqa: F811
    page = blocks(ROOT / "docs" / "plugins.md")
    for _, title, text in page:
        if title:
            (tmp_path / title).write_text(text)
    (script,) = [text for language, _, text in page if language == "sh"]
    with sandbox("--plugin", str(tmp_path / "same_disk.py"), stop=signal.SIGTERM) as terminal:
        terminal.run(f"cd '{tmp_path}'\n{script}")
        assert list(terminal.running().values()) == ["node-2"] * 3


def test_a_snapshot_saves_the_kinds_that_plugins_watch_but_no_secrets(plane, tmp_path):
    install(plane, PodGroup.KIND)("train", minMember=3)
    plane.kubectl("create", "secret", "generic", "password", "--from-literal=key=hunter2")
    (tmp_path / "nosy.py").write_text(NOSY)

    def kinds(*flags):
        done = kubesched("snapshot", "--kubeconfig", plane.kubeconfig, *flags)
        return {each["kind"] for each in json.loads(done.stdout)["items"]}, done.stderr

    usual, _ = kinds()
    more, said = kinds("--plugin", "Coscheduling", "--plugin", tmp_path / "nosy.py")
    assert more - usual == {"PodGroup"}
    assert "no secrets, though a plugin watches them" in said
