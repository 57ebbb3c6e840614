"""Nodes that are tainted, unreachable, deleted or failed."""

import pytest

from tests.support.manifests import dumped, node, pod_spec, workload
from tests.support.whatif import NO_BUDGETS, budget, placements, running

NODES = [node("a"), node("b")]
GATE = "--fail-on-pending"
UNREACHABLE = [
    {"key": "node.kubernetes.io/unreachable", "effect": each}
    for each in ("NoSchedule", "NoExecute")
]
REPAIR = {"key": "repair", "effect": "NoExecute"}
WEB = running("web", "a", owner="ReplicaSet/web")


def patch(at="1s", **fields):
    return {"at": at, "patch": {"kind": "Node", "metadata": {"name": "a"}, **fields}}


def taint(*taints, at="1s"):
    return patch(at, spec={"taints": taints})


def ready(status, at="1s"):
    return patch(at, status={"conditions": [{"type": "Ready", "status": status}]})


def tolerating(*seconds):
    return [{"key": "repair", "operator": "Exists", "tolerationSeconds": each} for each in seconds]


def removed(cli, objects, *flags):
    return [each["pod"] for each in cli.json("simulate", objects, *flags)["removed"]]


@pytest.mark.parametrize(
    ("tolerations", "seconds"),
    [([], 0), (tolerating(-5), 0), (tolerating(60), 60), (tolerating(60, 10), 60)],
)
@pytest.mark.parametrize("how", ["patched", "applied", "dumped"])
def test_a_taint_evicts_once_it_is_no_longer_tolerated(how, tolerations, seconds, cli):
    tainted = node("a", taints=[REPAIR])
    objects = [*NODES, running("p", "a", tolerations=tolerations)]
    events = {"patched": taint(REPAIR, at="0s"), "applied": {"at": "0s", "apply": tainted}}
    flags = [cli.scenario(events[how])] if how in events else []
    objects[0] = objects[0] if flags else dumped(tainted)
    assert removed(cli, objects, *flags, f"--until={seconds}s") == ["default/p"]
    assert not seconds or removed(cli, objects, *flags, f"--until={seconds - 1}s") == []
    assert cli.json("simulate", objects, *flags, GATE)["failures"] == {"lost": 1}


def test_an_eviction_that_is_too_far_off_to_play_does_not_pass_the_gate(cli):
    objects = [*NODES, running("p", "a", tolerations=tolerating(8 * 24 * 3600))]
    answer = cli.json("simulate", objects, cli.scenario(taint(REPAIR)), GATE)
    assert [(e["what"], e["objects"]) for e in answer["unchecked"]] == [
        ("unfinished", ["Pod default/p"])
    ]
    assert answer["failures"] == {"unchecked": 1}


def test_a_dumped_taint_counts_from_when_it_was_added(cli):
    tainted = dumped(node("a", taints=[REPAIR | {"timeAdded": "2024-12-31T23:59:10Z"}]))
    objects = [tainted, running("p", "a", tolerations=tolerating(60))]
    assert [removed(cli, objects, f"--until={n}s") for n in (9, 10)] == [[], ["default/p"]]


def test_a_pod_stays_if_it_tolerates_for_ever_or_the_taint_goes_in_time(cli):
    pods = [running(f"p{n}", "a", tolerations=tolerating(n)) for n in (None, 60)]
    assert removed(cli, [*NODES, *pods], cli.scenario(taint(REPAIR), taint(at="50s"))) == []


@pytest.mark.parametrize("seconds", [0, 60])
def test_pods_that_keep_returning_to_a_taint_end_the_run_and_fail_the_gate(seconds, cli):
    web = workload("Deployment", "web", pod_spec(tolerations=tolerating(seconds)))
    data = cli.json("simulate", [node("a", taints=[REPAIR]), web], GATE)
    assert data["failures"] == {"unready": 1}
    assert "repair:NoExecute" in data["unready"][0]["reason"]


@pytest.mark.parametrize("event", [taint(*UNREACHABLE), ready("Unknown")])
def test_a_replica_leaves_an_unreachable_node_after_five_minutes(event, cli):
    objects, scenario = [*NODES, WEB], cli.scenario(event)
    assert removed(cli, objects, scenario, "--until=300s") == []
    data = cli.json("simulate", objects, scenario, GATE)
    assert (list(placements(data).values()), data["failures"]) == (["b"], {})


@pytest.mark.parametrize("owner", [[], [workload("StatefulSet", "db")]], ids=["absent", "given"])
def test_a_stateful_pod_is_replaced_only_once_its_node_is_known_to_be_down(owner, cli):
    objects = [*NODES, running("db-0", "a", owner="StatefulSet/db", app="db"), *owner]
    data = cli.json("simulate", objects, cli.scenario(ready("Unknown")), GATE)
    assert (data["pods"], data["failures"]) == ([], {"stalled": 1})
    assert "node a is unreachable" in data["stalled"][0]["reason"]
    out_of_service = {"key": "node.kubernetes.io/out-of-service", "effect": "NoExecute"}
    for cure in (
        ready("True", "1h"),
        taint(*UNREACHABLE, out_of_service, at="1h"),
        {"at": "1h", "fail": "a"},
    ):
        data = cli.json("simulate", objects, cli.scenario(ready("Unknown"), cure), GATE)
        assert (list(placements(data)), data["failures"]) == (["db-0"], {})


def test_pods_are_ready_again_when_their_node_returns(cli):
    stays = running("p", "a", tolerations=[{"operator": "Exists"}])
    daemon = running("logs", "a", owner="DaemonSet/logs", tolerations=[{"operator": "Exists"}])
    objects = [*NODES, stays, daemon]
    data = cli.json("simulate", objects, cli.scenario(ready("Unknown")), GATE)
    assert data["unready"] == [
        {"pod": "default/p", "node": "a", "reason": "its node is unreachable"}
    ]
    scenario = cli.scenario(ready("Unknown"), ready("True", "1h"))
    assert cli.json("simulate", objects, scenario, GATE)["failures"] == {}
    dump = [dumped(node("a", taints=UNREACHABLE)), stays]
    assert cli.json("simulate", dump, GATE)["failures"] == {}


def test_a_drain_of_an_unreachable_node_hangs(cli):
    objects = [dumped(node("a", taints=UNREACHABLE)), node("b"), WEB, NO_BUDGETS]
    data = cli.json("simulate", objects, "--drain=a", GATE)
    assert data["failures"] == {"stuck": 1}
    assert data["drain"]["stuck"][0]["reason"] == "node a is unreachable"
    assert (
        "default/web on a: node a is unreachable"
        in cli.run("simulate", objects, "--drain=a").stdout
    )


@pytest.mark.parametrize(("finalizers", "failures"), [([], {}), (["example.com/x"], {"stuck": 1})])
def test_a_drain_waits_for_a_pod_that_was_terminating(finalizers, failures, cli):
    meta = {"deletionTimestamp": "2024-01-01T00:00:00Z", "finalizers": finalizers}
    objects = [*NODES, running("p", "a", meta=meta)]
    assert cli.json("simulate", objects, "--drain=a", GATE)["failures"] == failures


def test_recreate_waits_for_ever_for_a_pod_on_an_unreachable_node(cli):
    objects = [node("a"), workload("Deployment", "web", strategy={"type": "Recreate"})]
    flags = "--rollout=web", cli.scenario(ready("Unknown")), GATE
    [stall] = cli.json("simulate", objects, *flags)["stalled"]
    assert "never finishes terminating" in stall["reason"]


@pytest.mark.parametrize("how", ["option", "fail", "delete"])
def test_a_node_that_goes_takes_its_pods_and_asks_no_budget(how, cli):
    static = running("static", "a", meta={"annotations": {"kubernetes.io/config.mirror": "x"}})
    objects = [*NODES, WEB, running("debug", "a"), static, budget("web", "web", minAvailable=1)]
    event = {"fail": "a"} if how == "fail" else {"delete": {"kind": "Node", "name": "a"}}
    flag = "--fail=a" if how == "option" else cli.scenario({"at": "1s"} | event)
    data = cli.json("simulate", objects, flag, GATE)
    assert (list(placements(data).values()), data["failures"]) == (["b"], {"lost": 1})
    assert data["lost"] == [{"pod": "default/debug", "node": "a", "reason": "its node is gone"}]
    assert data["removedNodes"] == ["a"]
    report = cli.folder / "report.html"
    assert "default/debug on a" in cli.run("simulate", objects, flag, f"--report={report}").stdout


def test_a_pod_that_a_dump_has_stuck_goes_when_its_node_returns(cli):
    meta = {"deletionTimestamp": "2024-01-01T00:00:00Z"}
    stuck = running("db-0", "a", owner="StatefulSet/db", app="db", meta=meta)
    objects = [dumped(node("a", taints=UNREACHABLE)), dumped(workload("StatefulSet", "db")), stuck]
    data = cli.json("simulate", objects, GATE)
    assert ([each["new"] for each in data["stalled"]], data["failures"]) == ([False], {})
    assert placements(cli.json("simulate", objects, cli.scenario(taint(at="1h")))) == {"db-0": "a"}


@pytest.mark.parametrize(
    ("bad", "field"),
    [
        (running("p", "a", tolerations=tolerating("soon")), "tolerationSeconds"),
        (node("c", taints=[REPAIR | {"timeAdded": "today"}]), "timeAdded"),
        (budget("b", "web", minAvailable=1) | {"status": {"expectedPods": "2"}}, "expectedPods"),
    ],
)
def test_a_malformed_field_that_only_controllers_read_is_named(bad, field, cli):
    assert field in cli.error("simulate", [*NODES, bad], cli.scenario(taint(REPAIR)))
