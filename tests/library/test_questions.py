"""The library gives the commands' answers, and a cluster is a value."""

import asyncio
import gc
import json
import pickle
import shutil
import subprocess
import sys
import weakref

import pandas as pd
import pytest
from click.testing import CliRunner

import kubesched
from kubesched import Action, Hint, InputError, Kind, Object, Plugin, Status
from kubesched.cli import main
from kubesched.scheduler.host import PluginHost
from kubesched.testing import node, pod
from tests.support.docs import ROOT
from tests.support.manifests import pod_spec, workload
from tests.support.whatif import EXAMPLES, budget, running

SHOP = ROOT / "examples" / "shop"
BINPACK = EXAMPLES / "binpack.yaml"
LOSS = ROOT / "tests" / "library" / "lose-a-node.yaml"
PACKER = ROOT / "examples" / "plugins" / "gpu_packer.py"

QUESTIONS = {
    "simulate": ("simulate", (), {}, []),
    "drain": (
        "simulate",
        (),
        {"drain": "worker-1", "scale": {"web": 9}, "add_nodes": {"worker-2": 1}, "seed": 3},
        ["--drain=worker-1", "--scale=web=9", "--add-nodes=worker-2=1", "--seed=3"],
    ),
    "gate": (
        "simulate",
        (),
        {"drain": ["worker-1", "worker-2"], "fail_on_pending": True, "trace": True},
        ["--drain=worker-1", "--drain=worker-2", "--fail-on-pending", "--trace"],
    ),
    "scenario": (
        "simulate",
        (),
        {"scenario": LOSS, "until": "1h", "config": BINPACK},
        [f"--scenario={LOSS}", "--until=1h", f"--config={BINPACK}"],
    ),
    "explain all": ("explain", (), {}, []),
    "explain one": ("explain", ("shop/search",), {"plugin": PACKER}, [f"--plugin={PACKER}"]),
    "pods": ("capacity", ("web",), {"max": 20}, ["--max=20"]),
    "nodes": ("capacity", (), {"nodes": "worker-2"}, ["--nodes=worker-2"]),
    "compare": (
        "compare",
        (),
        {"config": BINPACK, "seeds": 2, "from_scratch": True},
        [f"--config={BINPACK}", "--seeds=2", "--from-scratch"],
    ),
}
EACH_QUESTION = pytest.mark.parametrize("name", QUESTIONS)


def ask(cluster, name):
    method, arguments, keywords, _ = QUESTIONS[name]
    return getattr(cluster, method)(*arguments, **keywords)


@EACH_QUESTION
def test_to_dict_is_the_commands_json(name):
    command, arguments, _, flags = QUESTIONS[name]
    printed = CliRunner().invoke(main, [command, "-f", str(SHOP), *arguments, *flags, "-o", "json"])

    assert ask(kubesched.load(SHOP), name).to_dict() == json.loads(printed.stdout)


def test_no_method_changes_the_cluster(tmp_path):
    cluster = kubesched.load(SHOP)

    def state():
        cluster.snapshot(tmp_path / "saved.json")
        objects = cluster._source.manifests(()).objects
        return (tmp_path / "saved.json").read_bytes(), [each.to_json() for each in objects]

    before = state()
    for name in QUESTIONS:
        assert ask(cluster, name) == ask(kubesched.load(SHOP), name)
        assert state() == before


def test_a_second_question_reads_no_file(tmp_path):
    folder = shutil.copytree(SHOP, tmp_path / "shop")
    cluster = kubesched.load(folder)
    first = cluster.simulate()
    shutil.rmtree(folder)

    assert cluster.simulate() == first


@EACH_QUESTION
def test_a_result_is_plain_data(name, monkeypatch):
    hosts, set_up = [], PluginHost.__post_init__

    def noted(self):
        hosts.append(weakref.ref(self))
        set_up(self)

    monkeypatch.setattr(PluginHost, "__post_init__", noted)
    result = ask(kubesched.load(SHOP), name)
    gc.collect()

    assert {host() for host in hosts} == {None}
    assert pickle.loads(pickle.dumps(result)) == result
    assert result.ok == (not result.failures)
    assert {"pod", "node"} <= set(pd.DataFrame(result.pods).columns)
    assert pd.DataFrame(result.nodes)["node"].nunique() >= 7
    assert repr(result).startswith(f"<{type(result).__name__}, ")


def test_nothing_is_printed_though_there_are_warnings():
    program = f"""
import kubesched
from kubesched.testing import pod
cluster = kubesched.load({str(SHOP)!r}, pod("p", spec={{"schedulerName": "other"}}))
results = cluster.simulate(), cluster.explain(), cluster.capacity("web")
results += (cluster.compare(config={str(BINPACK)!r}, seeds=1, jobs=2),)
assert all(each.warnings for each in results)
"""
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (ran.returncode, ran.stdout, ran.stderr) == (0, "", "")


def test_progress_is_shown_when_asked_for(capfd):
    kubesched.load(SHOP).simulate(progress=True)
    printed = capfd.readouterr()
    assert (printed.out, "simulating" in printed.err) == ("", True)


def test_questions_work_inside_a_running_event_loop():
    async def answers():
        return [ask(kubesched.load(SHOP), name) for name in QUESTIONS]

    assert asyncio.run(answers()) == [ask(kubesched.load(SHOP), name) for name in QUESTIONS]


def test_users_text_stays_text_in_a_notebook():
    class Rude(Plugin):
        def filter_node(self, state, pod, node):
            return Status.unresolvable("<script>alert(1)</script>")

    html = kubesched.load(node("a"), pod("p")).explain(plugin=Rude)._repr_html_()
    assert "&lt;script&gt;" in html
    assert "<script>" not in html


def test_objects_may_be_dicts_or_the_kits_and_a_new_pod_that_waits_fails():
    web = workload("Deployment", "web", pod_spec(cpu=1), replicas=2)
    result = kubesched.load([node("a", cpu=4), pod("large", cpu=5)], web).simulate()

    assert (result.pending, result.failures) == (["default/large"], {"pending": 1})
    assert [row["cpu_requested"] for row in result.nodes] == [2000]


def test_a_kind_that_only_a_plugin_reads_is_there_for_a_later_question():
    class Favourite(Object):
        KIND = Kind("example.com/v1", "Favourite", "favourites", namespaced=False)

    class Follow(Plugin):
        def events_to_register(self):
            return [Hint(Favourite, Action.ADD)]

        def score(self, state, pod, nodes):
            return 100 * nodes.named([each.name for each in self.handle.cluster.objects(Favourite)])

    favourite = {"apiVersion": "example.com/v1", "kind": "Favourite", "metadata": {"name": "b"}}
    cluster = kubesched.load(node("a", cpu=64), node("b"), pod("p", cpu=2), favourite)

    assert cluster.simulate().pods[0]["node"] == "a"
    assert cluster.simulate(plugin=Follow).pods[0]["node"] == "b"
    assert pickle.loads(pickle.dumps(cluster)).simulate(plugin=Follow).pods[0]["node"] == "b"


def test_the_next_question_starts_from_the_end_of_a_simulation():
    web = workload("Deployment", "web", pod_spec(cpu=1), replicas=1)
    scaled = kubesched.load(node("a", cpu=4), web).simulate(scale={"web": 5})

    assert scaled.explain(*scaled.pending).pods[0]["outcome"] == "unschedulable"
    again = scaled.cluster.simulate(add_nodes={"a": 1})
    assert [(row["pod"], row["node"]) for row in again.pods] == [(*scaled.pending, "a-new-1")]
    assert (again.ok, again.cluster.capacity("web").count) == (True, 3)


def test_a_blocked_drain_is_unchecked_in_the_next_question():
    guarded = running("db", "a", owner="StatefulSet/db"), budget("db", "db", minAvailable=1)
    drained = kubesched.load(node("a"), node("b"), guarded).simulate(drain="a")

    following = drained.cluster.simulate()
    unfinished = [each["objects"] for each in following.unchecked if each["what"] == "unfinished"]
    assert (unfinished, following.ok) == ([["default/db"]], False)


@pytest.mark.parametrize("name", ["end.json", "end.yaml"])
def test_a_snapshot_keeps_what_was_unchecked(name, tmp_path):
    guarded = running("db", "a", owner="StatefulSet/db"), budget("db", "db", minAvailable=1)
    no_rule = {"apiVersion": "x.example/v1", "kind": "Cache", "metadata": {"name": "c"}}
    given = kubesched.load(node("a"), node("b"), guarded, no_rule | {"spec": {"replicas": 3}})
    for cluster, whats in (
        (given, {"operator"}),
        (given.simulate(drain="a").cluster, {"operator", "unfinished"}),
    ):
        cluster.snapshot(tmp_path / name)
        listed = kubesched.load(tmp_path / name).simulate().unchecked
        assert listed == cluster.simulate().unchecked
        assert whats <= {each["what"] for each in listed}


@pytest.mark.parametrize(
    ("keywords", "said"),
    [
        ({"drain": "nowhere"}, "--drain"),
        ({"drain": 3}, "drain: give a string"),
        ({"scale": {"web": -1}}, "--scale: give a whole number from 0, not -1"),
        ({"scale": {3: 1}}, "scale: give a string"),
        ({"add_nodes": {"x" * 5000: 1}}, "neither a node of the input nor a file"),
        ({"report": True}, "--report: give the path"),
        ({"until": -1}, "from 0s"),
        ({"seed": "1"}, "--seed: give a whole number"),
        ({"until": "soon"}, "--until"),
        ({"plugin": 3}, "plugin: give a subclass"),
        ({"plugin": "missing.py"}, "missing.py"),
        ({"config": {"profiles": [{"plugin": {}}]}}, "config: profiles"),
        ({"scenario": "missing.yaml"}, "missing.yaml"),
    ],
)
def test_bad_input_raises(keywords, said):
    with pytest.raises(InputError, match=said):
        kubesched.load(SHOP).simulate(**keywords)


@pytest.mark.parametrize(
    ("method", "typed", "meant"),
    [
        ("simulate", "drian", "drain"),
        ("simulate", "untill", "until"),
        ("simulate", "scenaro", "scenario"),
        ("explain", "conifg", "config"),
        ("compare", "job", "jobs"),
    ],
)
def test_a_mistyped_keyword_is_refused(method, typed, meant):
    with pytest.raises(TypeError, match=f"Did you mean {meant}[?]"):
        getattr(kubesched.load(SHOP), method)(**{typed: "x"})


@pytest.mark.parametrize(
    ("ask", "said"),
    [
        (lambda cluster: kubesched.load([]), "nothing to load"),
        (lambda cluster: cluster.capacity(pod("p")), "workload: give its name"),
        (lambda cluster: cluster.explain(pod("p")), "explain: give a string"),
        (lambda cluster: cluster.snapshot("-", output="xml"), "json or yaml"),
    ],
)
def test_an_argument_of_the_wrong_type_is_bad_input(ask, said):
    with pytest.raises(InputError, match=said):
        ask(kubesched.load(SHOP))


def test_any_field_of_a_configuration_tells_it_from_several_by_name():
    result = kubesched.load(SHOP).compare(config={"podMaxBackoffSeconds": 3}, seeds=1)
    assert [run["configuration"] for run in result.runs] == ["default", "config 1"]


def test_a_scenario_applies_the_kits_objects():
    scenario = {"events": [{"at": "1s", "apply": pod("late", cpu="1")}]}
    [row] = kubesched.load(node("a", cpu="2")).simulate(scenario=scenario).pods
    assert (row["pod"], row["node"]) == ("default/late", "a")


@pytest.mark.parametrize("change", ["drain", "fail"])
def test_a_pod_that_the_changes_take_away_is_said_to_be_gone(change):
    owners = {"web-x": "ReplicaSet/web", "db-0": "StatefulSet/db", "bare": None}
    pods = [running(name, "a", owner=owner) for name, owner in owners.items()]
    cluster = kubesched.load(node("a"), node("b"), pods)
    for name, fix in (("web-x", "default/replicaset/web"), ("default/bare", "No owner")):
        with pytest.raises(InputError, match=f"gone after the changes.*{fix}"):
            cluster.explain(name, **{change: "a"})
    assert cluster.explain("db-0", **{change: "a"}).pods[0]["node"] == "b"


@pytest.mark.parametrize(
    ("cpu", "replicas", "listed"), [(1, 2, False), (3, 2, True), (1, 3, True), (1, 1, False)]
)
def test_explain_does_not_pass_a_release_whose_pods_are_yet_to_be_made(
    cpu, replicas, listed, tmp_path
):
    def web(cpu, replicas):
        return workload("Deployment", "web", pod_spec(cpu=cpu), replicas=replicas)

    kubesched.load(node("a"), web(1, 2)).simulate().cluster.snapshot(tmp_path / "saved.json")
    result = kubesched.load(tmp_path / "saved.json", web(cpu, replicas)).explain()

    assert [each["objects"] for each in result.unchecked] == [["Deployment default/web"]] * listed
    assert result.ok != listed
