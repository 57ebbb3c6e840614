"""`resilience`: its cases are those of `simulate`, and its cures hold."""

import json
import os
import random
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import psutil
import pytest

import kubesched
from benchmarks.busy_cluster import BusyCluster
from kubesched import Plugin, Status, log
from kubesched.sandbox import wait_until
from tests.support import reports
from tests.support.manifests import ZONE, node, one_per_node, pod, pod_spec, workload
from tests.support.whatif import EXAMPLES, NO_BUDGETS, budget, quota, running

EXAMPLE = EXAMPLES.parent / "plans" / "cluster.yaml"


def zoned(*names, cpu=4, **labels):
    return [node(name, cpu=cpu, labels={ZONE: name[0], **labels}) for name in names]


def deployment(name, replicas, cpu=1, **spec):
    return workload("Deployment", name, pod_spec(cpu=cpu, **spec), replicas=replicas)


@pytest.fixture(scope="module")
def single_threaded():
    """A process that can fork. This one may have the test runner's threads."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        yield pool


def _counting_forks(objects, options):
    forks = []
    os.register_at_fork(after_in_parent=lambda: forks.append(None))
    return kubesched.load(objects).resilience(**options).to_dict(), len(forks)


@pytest.fixture
def forked(single_threaded):
    def ask(objects, **options):
        data, forks = single_threaded.submit(_counting_forks, objects, options).result()
        assert forks > len(data["cases"])
        return data

    return ask


def replayed(objects, **options):
    with ThreadPoolExecutor(1) as thread:
        data, forks = thread.submit(_counting_forks, objects, {"jobs": 1, **options}).result()
    assert forks == 0
    return data


def random_cluster(seed):
    """Manifests beside a dump, nearly full, so that every kind of failure comes up."""
    chance = random.Random(seed)
    names = [f"{'abc'[n % 3]}{n}" for n in range(chance.randint(3, 5))]
    objects = [NO_BUDGETS, *zoned(*names, cpu=6)]
    for index in range(6):
        app, on = f"old-{index % 3}", chance.choice([*names, ""])
        owner = chance.choice([f"ReplicaSet/{app}"] * 4 + [None])
        fields = {"cpu": 1 if on else chance.choice([1, 5, 9]), "priority": chance.randint(-2, 1)}
        objects.append(running(f"old-{index}", on, owner=owner, app=app, **fields))
    for index in range(3):
        app, kind = f"app-{index}", chance.choice(["Deployment", "StatefulSet"])
        rules = [{}, {"affinity": one_per_node(app)}, reports._spread(app)]
        spec = pod_spec(cpu=chance.choice([1, 2]), **chance.choice(rules))
        objects.append(workload(kind, app, spec, replicas=chance.randint(1, 3)))
        objects += [budget(app, app, minAvailable=2)] * (chance.random() < 0.6)
    return objects


def as_simulated(cluster, case, mode, seed):
    result = cluster.simulate(settle=True, seed=seed, **{mode: ",".join(case["nodes"])})
    outcome, data = result._outcome, result.to_dict()
    blocked = [pod for each in data.get("drain", {}).get("blocked", ()) for pod in each["pods"]]
    return case | {
        "survives": result.ok,
        "failures": result.failures,
        "pending": [each.pod.key for each in outcome.newly_pending],
        "preempted": [each.pod.key for each in outcome.newly_preempted],
        "lost": [each["pod"] for each in data["lost"]],
        "blocked": sorted(blocked),
    }


def test_each_case_is_that_of_simulate_whether_forked_or_replayed(forked):
    seen = set()
    for seed in range(6):
        objects, mode = random_cluster(seed), ("fail", "drain")[seed % 2]
        cluster, data = kubesched.load(objects), forked(objects, mode=mode, seed=seed)
        assert data["cases"] == [as_simulated(cluster, case, mode, seed) for case in data["cases"]]
        if seed < 2:
            assert replayed(objects, mode=mode, seed=seed) == data
        seen.update(key for case in data["cases"] for key in case["failures"] or ["none"])
    assert seen >= {"none", "pending", "preempted", "lost", "blocked"}


@pytest.mark.parametrize("mode", ["fail", "drain"])
def test_so_it_is_on_a_busy_dump_with_volumes_budgets_and_stuck_pods(mode, forked):
    objects = BusyCluster(6, seed=1).objects
    cluster, cases = kubesched.load(objects), forked(objects, mode=mode, by=ZONE)["cases"]
    assert cases == [as_simulated(cluster, case, mode, 0) for case in cases]


def test_the_verdict_leads_and_a_cure_holds_when_it_is_asked_for(cli):
    objects = [*zoned("a1", "a2", "b1", "c1"), deployment("web", 6, cpu=2)]
    data = cli.json("resilience", objects, "--fail-on-risk")

    assert data["verdict"] == "4 of 4 nodes can fail; 2 of 3 zones can fail (not a)."
    assert (data["summary"], data["failures"]) == ({"cases": 7, "failed": 1}, {"cases": 1})
    [cause] = data["cases"][4]["causes"]
    assert (cause["kind"], cause["workloads"]) == ("resources", ["default/deployment/web"])
    [added] = data["groups"][0]["cure"]["add"]
    assert added == {"count": 1, "like": "b1", "pool": [], "zone": "b"}
    cured = cli.json("resilience", objects, "--add-nodes=b1=1")["cases"]
    assert [(each["nodes"], each["survives"]) for each in cured[5:7]] == [
        (["a1", "a2"], True),
        (["b1", "b1-new-1"], True),
    ]


def test_a_cure_has_the_fewest_nodes_and_is_tried_on_the_rest_of_its_group(forked):
    names = [f"{zone}{n}" for zone in "ab" for n in range(6)]
    data = forked([*zoned(*names), deployment("web", 11, cpu=3)], by=ZONE)
    [group] = data["groups"]
    [worst, other], cure = group["cases"], group["cure"]
    assert [(each["count"], each["zone"]) for each in cure["add"]] == [(5, other)]
    assert cure["failures"] == {worst: {}, other: {"pending": 5}}


def test_a_pool_that_only_the_lost_zone_has_is_started_in_another(forked):
    gpus = deployment("model", 1, nodeSelector={"pool": "gpu"})
    data = forked([*zoned("a1", pool="gpu"), *zoned("b1", pool="web"), gpus], by=ZONE)
    assert data["groups"][0]["cure"] == {
        "add": [{"count": 1, "like": "a1", "pool": ["gpu"], "zone": "b"}],
        "failures": {"a": {}},
    }


def test_each_cause_is_named_and_what_no_node_cures_is_left(forked):
    data = forked([each for each in reports.objects() if each["kind"] != "Deployment"], by=ZONE)
    drained = forked(
        [*zoned("a1", "b1"), deployment("db", 1), budget("db", "db", minAvailable=1)], mode="drain"
    )
    causes = {each["kind"]: each["workloads"] for each in data["cases"][0]["causes"]}
    assert causes["volume-zone"] == ["default/replicaset/disk-x", "default/replicaset/disk-y"]
    assert data["failuresBefore"] == {"pending": 1}
    for group in drained["groups"]:
        [case] = (each for each in drained["cases"] if each["name"] in group["cases"])
        assert (group["cure"], [each["kind"] for each in case["causes"]]) == (None, ["budget"])
    assert len(drained["groups"]) == 2


def test_a_refused_replacement_fails_a_case(cli):
    objects = [*zoned("a1", "b1"), running("web", "a1", owner="ReplicaSet/web"), quota(pods=0)]
    case = cli.json("resilience", objects, "--by=node")["cases"][0]
    assert (case["failures"], case["causes"][0]["kind"]) == ({"refused": 1}, "refused")


def test_a_dumps_pending_pods_do_not_count_and_a_new_one_is_pointed_out(cli):
    objects = [
        *zoned("a1", "b1"),
        running("stuck", "", cpu=9),
        running("x", "a1", owner="ReplicaSet/x"),
    ]
    assert cli.json("resilience", objects, "--fail-on-risk")["summary"]["failed"] == 0
    table = cli.run("resilience", [*objects, pod("new", cpu=9)]).stdout
    assert "Even with no node lost: 1 pod left pending." in table


def test_a_spread_is_offered_only_where_it_ends_the_outage(cli):
    near_a = {
        "weight": 100,
        "preference": {"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["a"]}]},
    }
    prefers = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [near_a]}}
    cart = deployment("cart", 2, cpu="10m", affinity=prefers)
    pinned = deployment("pinned", 2, cpu="10m", nodeSelector={ZONE: "a"})
    nodes = zoned("a1", "a2", "b1")
    data = cli.json("resilience", [*nodes, cart, pinned, deployment("wide", 3)], f"--by={ZONE}")

    assert data["cases"][0]["outages"] == ["default/deployment/cart", "default/deployment/pinned"]
    constraint, none = (each["cure"] for each in data["outages"])
    assert none is None
    cart["spec"]["template"]["spec"]["topologySpreadConstraints"] = [constraint]
    assert cli.json("resilience", [*nodes, cart], f"--by={ZONE}")["outages"] == []


def test_what_was_not_checked_is_listed_once_and_nothing_passes_until_it_is_waived(cli):
    web = running("web", "a1", owner="ReplicaSet/web")
    rule = {"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "night"}}
    rule["spec"] = {
        "schedule": "0 0 * * *",
        "jobTemplate": {"spec": {"template": {"spec": pod_spec(restartPolicy="Never")}}},
    }
    objects, flags = (
        [*zoned("a1", "b1"), web, rule],
        ["--mode=drain", "--by=node", "--fail-on-risk"],
    )
    data = cli.json("resilience", objects, *flags)

    assert [each["what"] for each in data["unchecked"]] == ["budgets", "operator"]
    assert [[each["what"] for each in case["unchecked"]] for case in data["cases"]] == [
        ["budgets"],
        [],
    ]
    assert [case["survives"] for case in data["cases"]] == [False, False]
    assert (data["verified"], data["verdict"]) == (
        False,
        "2 of 2 nodes can be drained, as far as was checked.",
    )
    waivers = "--allow-unchecked=budgets", "--allow-unchecked=operator"
    assert cli.json("resilience", objects, *flags, *waivers)["failures"] == {}


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--by=zone"], "--by: no node has the label 'zone'."),
        (["--jobs=0"], "--jobs: the limit is from 1"),
        (["--context=prod"], "not both"),
        (["--report=/no/such/folder/report.html"], "there is no folder"),
    ],
)
def test_bad_options(flags, said, cli):
    assert said in cli.error("resilience", zoned("a1"), *flags)


def test_the_only_node_and_no_node_at_all(cli):
    objects = [node("only"), deployment("web", 1)]
    assert cli.json("resilience", objects)["verdict"] == "0 of 1 node can fail."
    gone = cli.json("resilience", objects, "--fail=only", "--fail-on-risk")
    assert (gone["verdict"], gone["failures"]) == ("No node is left.", {"pending": 1})


class KeepsOff(Plugin):
    """It tells only of the pods that a case makes."""

    def filter_node(self, state, pod, node):
        if pod.name == "web":
            return None
        log.warning("a replacement was seen.")
        return Status.unresolvable("kept off") if node.name == "b1" else None


class HoldsAThread(KeepsOff):
    def start(self):
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._stop.wait)
        self._thread.start()

    def stop(self):
        self._stop.set()
        self._thread.join()


class HoldsASocket(KeepsOff):
    def start(self):
        self._socket = socket.socket(socket.AF_UNIX)

    def stop(self):
        self._socket.close()


@pytest.mark.parametrize("plugin", [KeepsOff, HoldsAThread, HoldsASocket])
def test_a_plugin_decides_and_warns_alike_in_a_fork_or_a_replay(plugin, single_threaded):
    objects = [*zoned("a1", "b1"), running("web", "a1", owner="ReplicaSet/web")]
    options = {"plugin": plugin, "by": "node"}
    data, forks = single_threaded.submit(_counting_forks, objects, options).result()
    assert bool(forks) == (plugin is KeepsOff)
    assert [case["failures"] for case in data["cases"]] == [{"pending": 1}, {}]
    assert data["warnings"].count("a replacement was seen.") == 1


def test_an_executor_gives_the_same_answer_and_report(single_threaded, tmp_path):
    cluster, here, there = kubesched.load(EXAMPLE), tmp_path / "here.html", tmp_path / "there.html"
    result = cluster.resilience(by=ZONE, executor=single_threaded, report=there)
    assert result == cluster.resilience(by=ZONE, jobs=1, report=here)
    assert here.read_bytes() == there.read_bytes()
    assert result.nodes[0] == {"by": ZONE, "name": "a", "node": "node-a1", "survives": False}
    assert {row["name"] for row in result.pods} == {"a", "c"}


def test_a_process_with_threads_sends_much_work_to_workers(monkeypatch):
    cluster = kubesched.load(zoned("a1", "b1"), deployment("web", 5))
    expected = cluster.resilience(by="node", jobs=1)
    monkeypatch.setattr("kubesched.library.parallel._OBJECTS_WORTH_WORKERS", 0)
    monkeypatch.setattr("kubesched.library.parallel.core_count", lambda: 1)
    monkeypatch.delattr("kubesched.questions.cases.Settled._replayed")
    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(cluster.resilience, by="node").result() == expected


STOPS = """
import os, pathlib, time
from kubesched import Plugin

class Stops(Plugin):
    def filter_node(self, state, pod, node):
        pathlib.Path({folder!r}, f"{{os.getpid()}}.pid").touch()
        {action}
"""


@pytest.mark.parametrize(
    ("action", "said"),
    [("os._exit(9)", "error: a worker failed"), ("time.sleep(250)", "Aborted")],
    ids=["a fork dies", "Ctrl-C"],
)
def test_an_interrupted_run_leaves_no_process(action, said, tmp_path):
    pods = [running(name, name, owner="ReplicaSet/web") for name in ("a1", "b1")]
    (tmp_path / "in.json").write_text(json.dumps([*zoned("a1", "b1"), *pods]))
    (tmp_path / "stops.py").write_text(STOPS.format(folder=str(tmp_path), action=action))
    flags = "-f", "in.json", "--plugin=stops.py", "--jobs=2"
    with subprocess.Popen(
        [sys.executable, "-m", "kubesched", "resilience", *flags],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        text=True,
        # A test run in the background would pass on that it ignores Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        if "sleep" in action:
            wait_until(lambda: len(list(tmp_path.glob("*.pid"))) == 2, "both forks")
            process.send_signal(signal.SIGINT)
        errors = process.communicate()[1]

    assert (process.returncode, said in errors, "Traceback" in errors) == (1, True, False)
    assert not any(psutil.pid_exists(int(each.stem)) for each in tmp_path.glob("*.pid"))
