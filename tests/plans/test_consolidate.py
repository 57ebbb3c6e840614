import pickle
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

import kubesched
from kubesched.questions.plan import search
from tests.support.plans import HOST, ZONE, node, running, workload
from tests.support.whatif import budget

AUTOSCALER = "cluster-autoscaler.kubernetes.io"
SCRATCH = [{"name": "scratch", "emptyDir": {}}]
TYPE = "node.kubernetes.io/instance-type"


def plan_for(*objects, **options):
    return kubesched.load(*objects).consolidate(**options).to_dict()


def reasons(plan):
    return {each["node"]: each["reason"] for each in plan["kept"]}


def quarter_full(number):
    nodes = [node(f"n{i}", zone="ab"[i % 2]) for i in range(number)]
    return nodes + [running(f"web-{i}", f"n{i}", app="web") for i in range(number)]


@pytest.mark.parametrize(
    ("of_pod", "of_node", "reason"),
    [
        ({}, {}, None),
        ({"owned": False}, {}, "no-owner"),
        ({"app": "guarded"}, {}, "budget"),
        ({"annotations": {f"{AUTOSCALER}/safe-to-evict": "false"}}, {}, "annotation"),
        ({"annotations": {"karpenter.sh/do-not-disrupt": "true"}}, {}, "annotation"),
        ({}, {"annotations": {f"{AUTOSCALER}/scale-down-disabled": "true"}}, "annotation"),
        ({}, {"labels": {"node-role.kubernetes.io/control-plane": ""}}, "control-plane"),
        ({"volumes": SCRATCH}, {}, "local-data"),
        ({"volumes": [{"name": "logs", "hostPath": {"path": "/var"}}]}, {}, "local-data"),
        ({"volumes": [{"name": "fast", "emptyDir": {"medium": "Memory"}}]}, {}, None),
        ({"volumes": SCRATCH, "annotations": {f"{AUTOSCALER}/safe-to-evict": "true"}}, {}, None),
        (
            {
                "volumes": SCRATCH,
                "annotations": {f"{AUTOSCALER}/safe-to-evict-local-volumes": "a, scratch"},
            },
            {},
            None,
        ),
        ({"nodeSelector": {HOST: "asked"}}, {}, "no-room"),
        ({"tolerations": [{"operator": "Exists"}]}, {}, "no-room"),
    ],
)
def test_what_keeps_a_node_in_the_input_and_in_its_snapshot(of_pod, of_node, reason, tmp_path):
    cluster = kubesched.load(
        [node("asked", **of_node), running("p", "asked", **of_pod)],
        [node("other"), running("bare", "other", owned=False)],
        budget("all", "guarded", minAvailable=1),
    )
    cluster.snapshot(file := tmp_path / "snapshot.json")

    for plan in (cluster.consolidate().to_dict(), plan_for(file)):
        assert reasons(plan).get("asked") == reason
        if reason and of_pod:
            assert plan["kept"][0]["pods"] == ["default/p"]
            assert "default/p" in plan["kept"][0]["detail"]


def test_the_plan_replays_as_a_scenario_and_prints_its_commands(cli):
    objects, file = quarter_full(6), cli.folder / "plan.yaml"

    plan = cli.json("consolidate", objects, "--plan", file)
    replay = cli.json("simulate", objects, "--scenario", file, "--fail-on-pending")

    assert plan["verified"]
    assert [plan["summary"][key] for key in ("costBefore", "costAfter", "lowerBound")] == [24, 8, 8]
    assert set(reasons(plan).values()) == {"needed"}
    assert replay["drain"]["nodes"] == sorted(plan["remove"])
    assert sorted(e["node"] for e in replay["pods"]) == sorted(e["to"] for e in plan["moves"])
    cordon, *drains = cli.run("consolidate", objects).stdout.splitlines()[-5:]
    assert cordon.split() == ["kubectl", "cordon", *plan["remove"]]
    assert [line.split()[-1] for line in drains] == plan["remove"]


def test_a_plan_that_removes_nothing_replays_too(cli):
    objects, file = quarter_full(1), cli.folder / "plan.yaml"

    assert reasons(cli.json("consolidate", objects, "--plan", file)) == {"n0": "no-room"}
    assert cli.json("simulate", objects, "--scenario", file)["pods"] == []


def test_changes_come_first_in_the_plan_and_in_its_replay(cli):
    objects = [*(node(f"n{i}") for i in range(4)), workload("web", 12, 1000)]
    file, change = cli.folder / "plan.yaml", "--scale=web=4"

    plan = cli.json("consolidate", objects, change, "--plan", file)
    replay = cli.json("simulate", objects, change, "--settle", "--scenario", file)

    assert plan["summary"]["nodesAfter"] == 1
    assert replay["drain"]["evicted"] == sorted(each["pod"] for each in plan["moves"])


def test_the_dearest_node_goes_and_among_equals_the_one_with_fewer_pods():
    nodes = [node(name, labels={TYPE: name}) for name in ("a", "b")]
    pods = [running("one", "a", 2000), *(running(f"s{i}", "b", 500, app="s") for i in range(3))]
    prices = [{"name": n, "cpu": 4, "memory": "16Gi", "price": p} for n, p in (("a", 1), ("b", 3))]

    by_cpus, by_price = plan_for(nodes, pods), plan_for(nodes, pods, node_types={"types": prices})

    assert by_cpus["moves"] == [{"pod": "default/one", "from": "a", "to": "b", "outage": True}]
    assert (by_price["remove"], by_price["summary"]["costAfter"]) == (["b"], 1)
    with pytest.raises(kubesched.InputError, match="no node has a type's name"):
        plan_for(quarter_full(2), node_types={"types": prices})


def test_a_replica_with_a_twin_elsewhere_is_no_outage():
    assert [each["outage"] for each in plan_for(quarter_full(2))["moves"]] == [False]


def test_room_that_only_preemption_would_make_is_not_used():
    objects = [node("a"), node("b"), running("low", "a", 3000, owned=False)]

    assert reasons(plan_for(objects, running("high", "b", 2000, priority=10)))["b"] == "no-room"


def test_what_only_a_simulation_shows_keeps_a_node():
    class RefusesToBind(kubesched.Plugin):
        def pre_bind(self, state, pod, node_name):
            return kubesched.Status.error("no") if pod.labels["app"] == "odd" else None

    objects = [*map(node, "abc"), running("bare", "a", owned=False)]
    plan = plan_for(objects, running("odd", "b"), running("web", "c"), plugin=RefusesToBind)

    assert (plan["remove"], reasons(plan)["b"]) == (["c"], "replay")


def test_the_bound_has_only_the_rules_that_the_profile_enforces():
    objects = [*map(node, "abc"), *(running(n, n, 3000, app="web", apart=True) for n in "abc")]
    disabled = {"disabled": [{"name": "NodeResourcesFit"}, {"name": "InterPodAffinity"}]}

    strict = plan_for(objects)["summary"]
    lax = plan_for(objects, config={"profiles": [{"plugins": {"multiPoint": disabled}}]})["summary"]

    assert (strict["lowerBound"], strict["costAfter"]) == (12, 12)
    assert (lax["lowerBound"], lax["costAfter"]) == (4, 4)


@pytest.mark.parametrize(("by", "left"), [("node", 3), (ZONE, 4)])
def test_a_plan_keeps_room_to_survive(by, left):
    objects = quarter_full(7)

    plan = plan_for(objects, survive=by)

    assert (plan["summary"]["nodesAfter"], plan["fatalLosses"]) == (left, [])
    after = kubesched.load(objects).simulate(fail=",".join(plan["remove"])).cluster
    assert after.resilience(by=by).ok


def test_a_loss_that_is_fatal_already_is_reported_and_gets_no_worse():
    plan = plan_for(quarter_full(5), running("bare", "n0", owned=False), survive="node")

    assert plan["summary"]["nodesAfter"] == 3
    assert (plan["fatalLosses"], plan["failures"]) == ([{"by": "node", "name": "n0"}], {"cases": 1})


def test_it_says_what_packing_would_save():
    """Spread evenly, the small pods leave no node with room for the large one."""
    objects = [*map(node, "abc"), *(running(f"bare-{n}", n, 2000, owned=False) for n in "ab")]
    small = [running(f"s{i}", "c", 1000, app="s", priority=1) for i in range(2)]

    summary = plan_for(objects, small, running("large", "c", 2000))["summary"]

    assert (summary["lowerBound"], summary["costAfter"], summary["costIfPacked"]) == (8, 12, 8)


def test_no_plan_is_verified_while_something_is_unchecked():
    job = {"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "nightly"}}
    job["spec"] = {"schedule": "0 0 * * *", "jobTemplate": {"spec": workload("j", 1, 100)["spec"]}}
    cluster = kubesched.load(quarter_full(2), job)

    assert not cluster.consolidate().to_dict()["verified"]
    assert "Not verified" in str(cluster.consolidate())
    assert cluster.consolidate(allow_unchecked="operator").to_dict()["verified"]


def test_a_time_limit_gives_the_best_verified_plan_so_far(monkeypatch):
    cluster, removed = kubesched.load(quarter_full(16)), []
    for ticks in (1, 12, 10_000):
        monkeypatch.setattr(search, "monotonic", count().__next__)
        plan = cluster.consolidate(time_limit=ticks).to_dict()
        removed.append((len(plan["remove"]), plan["cutShort"], plan["failures"]))

    assert removed == [(0, True, {}), (2, True, {}), (12, False, {})]


def test_forks_and_replays_on_an_executor_give_the_same_plan():
    cluster = kubesched.load(quarter_full(5))
    forked = cluster.consolidate(seed=3, survive=ZONE)

    with ThreadPoolExecutor(1) as pool:
        assert cluster.consolidate(seed=3, survive=ZONE, executor=pool) == forked
    assert pickle.loads(pickle.dumps(forked)) == forked


@pytest.mark.parametrize(
    ("flag", "message"),
    [("--survive=rack", "no node has the label 'rack'"), ("--time-limit=0s", "more than no time")],
)
def test_bad_options(cli, flag, message):
    assert message in cli.error("consolidate", quarter_full(2), flag)


def test_a_cluster_with_no_pods_or_with_no_node_left(cli):
    assert plan_for(node("a"), node("b"))["remove"] == ["a", "b"]
    assert "no node is left" in cli.error("consolidate", [node("a")], "--fail=a")
