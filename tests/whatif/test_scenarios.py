import sys

import pytest

from benchmarks import openb
from kubesched import testing
from tests.support.manifests import node, pod, pod_spec, workload
from tests.support.whatif import placements, running

POD = {"kind": "Pod", "name": "p"}


def bound_at(cli, objects, *events, flags=()):
    data = cli.json("simulate", objects, cli.scenario(*events), "--trace", *flags)
    binds = (move for move in data["trace"] if move["cause"] == "Bound")
    return {move["pod"].removeprefix("default/"): move["time"] for move in binds}


def test_copies_arrive_in_turn_and_each_runs_from_when_it_gets_a_node(cli):
    event = {"at": "5s", "apply": pod("p", cpu=4), "count": 3, "every": "10s", "runFor": "1m"}
    assert bound_at(cli, [node("n")], event) == {"p-0": 5, "p-1": 65, "p-2": 125}
    assert bound_at(cli, [node("n")], event, flags=["--until=70s"]) == {"p-0": 5, "p-1": 65}


def test_a_jobs_pods_run_until_it_is_complete(cli):
    job = workload("Job", "work", pod_spec(restartPolicy="Never"), parallelism=2, completions=5)
    times = bound_at(cli, [node("n")], {"at": 0, "apply": job, "runFor": "1m"})
    assert sorted(times.values()) == [0, 0, 60, 60, 120]


def test_events_are_played_by_time_and_a_null_in_a_patch_removes(cli):
    uncordon = {"kind": "Node", "metadata": {"name": "n"}, "spec": {"unschedulable": None}}
    events = [{"at": "1m", "patch": uncordon}, {"at": "0s", "apply": node("n", unschedulable=True)}]
    assert bound_at(cli, [pod("p")], *events) == {"p": 60}


def test_a_deleted_pod_keeps_its_room_for_its_grace_period(cli):
    objects = [node("n"), running("p", "n", cpu=4), pod("next", cpu=4)]
    events = [{"at": at, "delete": POD} for at in ("1m", "10m")]
    assert bound_at(cli, objects, *events) == {"next": 90}


def test_a_workload_is_scaled_by_a_patch_and_nodes_are_drained(cli):
    grow = {"kind": "StatefulSet", "metadata": {"name": "db"}, "spec": {"replicas": 2}}
    events = [{"at": "1m", "apply": node("b")}, {"at": "2m", "drain": "a"}]
    flag = cli.scenario(*events, {"at": "5m", "patch": grow})
    data = cli.json("simulate", [node("a"), workload("StatefulSet", "db")], flag)
    assert placements(data) == {"db-0": "b", "db-1": "b"}
    assert data["drain"]["evicted"] == ["default/db-0"]


def test_a_drained_node_takes_pods_again_once_it_is_uncordoned(cli):
    events = [{"at": 0, "drain": "n"}, patch("Node", "n", spec={"unschedulable": False})]
    events.insert(1, {"at": 0, "apply": pod("p")})
    assert bound_at(cli, [node("n")], *events) == {"p": 1}


def patch(kind, name, **fields):
    return {"at": "1s", "patch": {"kind": kind, "metadata": {"name": name}, **fields}}


@pytest.mark.parametrize(
    ("event", "said"),
    [
        ({"delete": POD}, "events[0].at: is missing"),
        ({"at": 5, "delete": POD}, "events[0].at: '5' is not a duration"),
        ({"at": "9999h", "delete": POD}, "limit of a year"),
        ({"at": "1s"}, "events[0]: has nothing to do"),
        ({"at": "1s", "delete": POD, "drain": "n"}, "has delete and drain"),
        ({"at": "1s", "aply": {}}, "events[0].aply: unknown field. Did you mean apply?"),
        ({"at": "1s", "apply": {}}, "events[0].apply"),
        ({"at": "1s", "apply": pod("p", cpu="1 core")}, "events[0].apply: Pod"),
        ({"at": "1s", "apply": node("m"), "runFor": "1s"}, "only the pods of a Pod or a Job"),
        ({"at": "1s", "apply": pod("p"), "every": "1s"}, "events[0].every: needs count"),
        ({"at": "1s", "apply": pod("p"), "count": 0}, "events[0].count: is 0"),
        ({"at": "1s", "apply": pod("p"), "count": 10**9}, "limit of 500,000"),
        ({"at": "1s", "delete": POD, "count": 2}, "goes only with apply"),
        ({"at": "1s", "delete": {"kind": "pod", "name": "p"}}, "Did you mean Pod?"),
        ({"at": "1s", "delete": POD}, "events[0].delete: there is no Pod default/p at 1s"),
        ({"at": "1s", "patch": {"kind": "Node"}}, "does not say which object"),
        ({"at": "1s", "drain": "m"}, "events[0].drain: there is no node 'm'"),
        (patch("Node", "n", spec={"taints": 3}), "events[0].patch: Node n: spec.taints"),
        (patch("Node", "n", status={"conditions": [{}]}), "each its type"),
        (patch("Deployment", "web", spec={"replicas": 10**8}), "spec.replicas"),
    ],
)
def test_a_fault_is_named_by_file_and_place(cli, event, said):
    error = cli.error("simulate", [node("n"), workload("Deployment", "web")], cli.scenario(event))
    assert "scenario.json: " in error
    assert said in error


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("{apiVersion: kubesched/v2, kind: Scenario}", "'kubesched/v2' is not a version"),
        ("{kind: Scenario, events: []}", "Write kubesched/v1"),
        ("{apiVersion: v1, kind: Pod}", "kind: is 'Pod', not Scenario"),
        ("{apiVersion: kubesched/v1, kind: Scenario}", "events: there are none"),
        ("", "it holds 0 documents"),
    ],
)
def test_only_a_scenario_of_a_known_version_is_read(cli, text, said):
    path = cli.file("s.yaml", f"# A scenario.\n{text}\n")
    assert said in cli.error("simulate", [node("n")], "--scenario", path)


def test_a_scenario_among_the_manifests_is_not_passed_over_in_silence(cli):
    objects = [node("n"), {"apiVersion": "kubesched/v1", "kind": "Scenario", "events": []}]
    assert "Give it with --scenario" in cli.run("simulate", objects).stderr


def test_the_openb_benchmark_replays_arrival_and_end_times(cli, monkeypatch, capsys):
    cli.file(openb.NODES, "sn,cpu_milli,memory_mib,gpu,model\nn,8000,1024,1,T4\nm,8000,1024,0,\n")
    rows = ["name,cpu_milli,memory_mib,num_gpu,gpu_spec,creation_time,deletion_time"]
    rows += ["a,1000,64,1,T4|A10,0,100", "b,1000,64,1,,40,200", "c,1000,64,1,V100,0,50"]
    cli.file(openb.PODS, "\n".join(rows))
    monkeypatch.setattr(sys, "argv", ["openb", str(cli.folder)])
    openb.main()
    lines = {" ".join(line.split()) for line in capsys.readouterr().out.splitlines()}
    assert {"2 pods placed", "1 pods that ended with no node", "1m longest wait"} <= lines


@pytest.mark.parametrize(
    ("spec", "warning"),
    [
        ({"replica": 2}, "Did you mean replicas?"),
        ({"template": {"spec": pod_spec(image="app:2")}}, None),
        ({"replicas": 2, "template": {"spec": {"nodeSelector": {"a": None}}}}, None),
    ],
)
def test_a_patch_that_hardly_does_what_was_meant_gets_a_warning(cli, spec, warning):
    objects = [node("n"), workload("Deployment", "web", pod_spec(cpu=1))]
    said = cli.run("simulate", objects, cli.scenario(patch("Deployment", "web", spec=spec))).stderr
    assert warning in said if warning else not said


def test_a_deleted_namespace_takes_its_pods_along(cli):
    lab = {"namespace": "lab"}
    objects = [node("n"), running("p", "n", cpu=2, owner="ReplicaSet/absent", meta=lab)]
    objects.append(workload("Deployment", "web", pod_spec(cpu=2)))
    objects[-1]["metadata"] |= lab
    events = [{"at": "1s", "apply": pod("next", cpu=4)}]
    events.append({"at": "1m", "delete": {"kind": "Namespace", "name": "lab"}})
    assert bound_at(cli, objects, *events)["next"] == 90


def test_pods_that_found_no_nodes_are_tried_again_when_one_comes(cli):
    nodes = [testing.node(name).raw for name in ("first", "second")]
    scenario = cli.scenario({"at": "0s", "fail": "first"}, {"at": "1h", "apply": nodes[1]})

    data = cli.json(
        "simulate", [nodes[0], running("web", "first", owner="ReplicaSet/web")], scenario
    )

    assert [each["node"] for each in data["pods"]] == ["second"]
