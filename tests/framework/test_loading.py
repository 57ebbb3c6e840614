"""Plugins are found, checked and given their arguments at start-up."""

import textwrap
from datetime import timedelta
from fractions import Fraction

import numpy as np
import pytest

from kubesched import Plugin, PluginArgs, Status
from kubesched.objects import InputError
from kubesched.scheduler.config import load_config
from kubesched.scheduler.registry import load_plugins
from kubesched.testing import Cluster, node, pod
from tests.support.scripted import scripted

NEVER = {"preemptionPolicy": "Never"}
HEADER = "from kubesched import *\n"


def write(folder, source, name="mine.py"):
    path = folder / name
    path.write_text(HEADER + textwrap.dedent(source))
    return str(path)


@pytest.mark.parametrize(
    ("body", "advice"),
    [
        ("def filter_nod(self, state, pod, node): ...", "Did you mean filter_node(self, state"),
        ("def PreFilter(self, state, pod, nodes): ...", "Did you mean pre_filter("),
        ("def prebind(self, state, pod, node_name): ...", "Did you mean pre_bind("),
        ("def filter_node(self, pod, node): ...", "Write filter_node(self, state, pod, node)"),
        ("def score(self, pod, state, nodes): ...", "Write score(self, state, pod, nodes)"),
        ("def filter(self, state, pod, node): ...", "Write filter(self, state, pod, nodes)"),
        ("async def pre_enqueue(self, pod): ...", "pre_enqueue() cannot be async"),
        ("def add_pod(self, state, pod, other, node): ...", "of no use without remove_pod"),
        ("def __init__(self, args): ...", "__init__ must take no arguments"),
        ("pass", "implements no extension point"),
    ],
)
def test_a_mistake_in_a_class_is_caught_with_its_fix(tmp_path, body, advice):
    path = write(tmp_path, f"class Mine(Plugin):\n    {body}")
    with pytest.raises(InputError) as caught:
        load_config(None, load_plugins(path))
    assert f"{path}: plugin Mine: " in str(caught.value)
    assert advice in str(caught.value)


@pytest.mark.parametrize(
    ("source", "advice"),
    [
        ("def broken(:", "line 2: "),
        ("\n1 / 0", "line 3: ZeroDivisionError"),
        ("x = 1", "it defines no plugin"),
    ],
)
def test_a_file_that_cannot_be_loaded_is_named_with_the_line(tmp_path, source, advice):
    with pytest.raises(InputError, match=f"mine.py: {advice}"):
        load_plugins(write(tmp_path, source))


@pytest.mark.parametrize("source", ["missing.py", "no_such.module"])
def test_a_missing_plugin_source(source):
    with pytest.raises(InputError, match="there is no such"):
        load_plugins(source)


def test_a_name_that_is_taken_is_refused(tmp_path):
    path = write(tmp_path, "class NodeName(Plugin):\n    def pre_enqueue(self, pod): ...")
    with pytest.raises(InputError, match="another plugin has this name"):
        load_config(None, load_plugins(path))


def test_an_installed_plugin_is_found_by_its_entry_point(tmp_path, monkeypatch):
    source = """
        class Refuses(Plugin):
            def filter_node(self, state, pod, node):
                return Status.unresolvable("installed")
    """
    write(tmp_path, source, "installed_policy.py")
    info = tmp_path / "installed_policy-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: installed-policy\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[kubesched.plugins]\nRefuses = installed_policy:Refuses"
    )
    monkeypatch.syspath_prepend(tmp_path)

    config = {"profiles": [{"plugins": {"multiPoint": {"enabled": [{"name": "Refuses"}]}}}]}
    assert "1 installed" in Cluster(node("n"), pod("p"), config=config).run().message("p")
    assert [plugin.name for plugin in load_plugins("Refuses")] == ["Refuses"]


class Avoid(Plugin):
    class Args(PluginArgs):
        node_name: str
        max_tries: int = 1

    def filter_node(self, state, pod, node):
        return Status.unresolvable("avoided") if node.name == self.args.node_name else None


def test_each_profile_has_its_own_instance_and_arguments():
    profiles = [
        {
            "schedulerName": f"avoid-{name}",
            "plugins": {"filter": {"enabled": [{"name": "Avoid"}]}},
            "pluginConfig": [{"name": "Avoid", "args": {"nodeName": name}}],
        }
        for name in "ab"
    ]
    pods = [pod(name, spec={"schedulerName": f"avoid-{name}"}) for name in "abc"]
    cluster = Cluster(node("a"), node("b"), *pods, plugins=[Avoid], config={"profiles": profiles})
    assert [cluster.run().node_of(name) for name in "abc"] == ["b", "a", None]


@pytest.mark.parametrize(
    ("args", "fault"),
    [
        ({"nodeName": "a", "maxTrys": 2}, "args.maxTrys: unknown field. Did you mean maxTries?"),
        ({"nodeName": "a", "maxTries": "2"}, "args.maxTries: must be a whole number, not '2'"),
        ({}, "args.nodeName: is required"),
    ],
)
def test_a_wrong_argument_is_caught(args, fault):
    with pytest.raises(InputError) as caught:
        Cluster(plugins=[Avoid], args={"Avoid": args})
    assert f"profiles[0].pluginConfig[0].{fault}" in str(caught.value)


def test_a_queue_sort_plugin_takes_the_default_one_s_place():
    class ByName(Plugin):
        def queue_sort(self, pod, queued_at):
            return pod.name

    pods = pod("b", cpu=3), pod("a", cpu=3)
    assert Cluster(node("n"), *pods, plugins=[ByName]).run().pods_on("n") == ["a"]


@pytest.mark.parametrize("number", [int, float, np.int64, np.float32, Fraction, timedelta])
def test_a_queue_sort_key_may_be_any_kind_of_number(number):
    plugin = scripted("X", queue_sort=lambda self, pod, queued_at: [(number(pod.priority),)])
    pods = [pod(f"p{rank}", cpu=3, priority=rank, spec=NEVER) for rank in (100, 9, 20)]
    assert Cluster(node("n"), *pods, plugins=[plugin]).run().pods_on("n") == ["p9"]


def test_a_timeout_that_is_no_number_is_caught():
    plugin = type("Slow", (scripted("Base", pre_bind=None),), {"timeout": "5s"})
    with pytest.raises(InputError, match="timeout must be a number of seconds, not '5s'"):
        Cluster(plugins=[plugin])
