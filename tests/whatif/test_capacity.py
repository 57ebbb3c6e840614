import pytest

import kubesched
from kubesched.questions import capacity
from tests.support.manifests import manifest, node, one_per_node, pod, pod_spec, workload
from tests.support.whatif import quota, running

NODES = [node("a", cpu=10), node("b", cpu=11)]
ONE_CPU = pod_spec(cpu=1)


@pytest.mark.parametrize(
    ("objects", "more", "stop"),
    [
        pytest.param([workload("Deployment", "web", ONE_CPU)], 20, "cpu", id="Deployment"),
        pytest.param([workload("StatefulSet", "web", ONE_CPU)], 20, "cpu", id="StatefulSet"),
        pytest.param([workload("Job", "web", ONE_CPU, completions=1)], 20, "cpu", id="Job"),
        pytest.param([pod("web", cpu=1)], 20, "cpu", id="Pod"),
        pytest.param([running("web", "a", cpu=1, owner="ReplicaSet/r")], 20, "cpu", id="owned"),
        pytest.param([pod("web", cpu=12)], 0, "cpu", id="already pending"),
        pytest.param(
            [workload("Deployment", "web", pod_spec(affinity=one_per_node("web")))],
            1,
            "app=web",
            id="its own anti-affinity",
        ),
        pytest.param([workload("Deployment", "web"), quota(pods=4)], 3, "quota", id="quota"),
        pytest.param([pod("web"), quota(pods=4)], 3, "quota", id="quota on copies"),
    ],
)
def test_how_many_more_fit_and_what_stops_the_next(cli, objects, more, stop):
    data = cli.json("capacity", NODES + objects, "web")
    assert (data["more"], data["bounded"]) == (more, False)
    assert stop in data["stoppedBy"]


def test_room_that_only_preemption_would_make_does_not_count(cli):
    web = workload("Deployment", "web", pod_spec(cpu=1, priorityClassName="urgent"))
    objects = [node("n"), manifest("PriorityClass", "urgent", value=9), running("low", "n", cpu=2)]
    assert cli.json("capacity", [*objects, web], "web")["more"] == 1


def test_the_search_is_bounded_and_comes_after_the_changes(cli):
    objects = [*NODES, workload("Deployment", "web", ONE_CPU)]
    assert cli.run("capacity", objects, "web", "--max=5").stdout.startswith("At least 5 more pods")
    assert cli.json("capacity", objects, "web", "--drain=b")["more"] == 9
    assert cli.json("capacity", objects, "web", "--add-nodes=a=1")["more"] == 30


@pytest.mark.parametrize(
    ("objects", "nodes", "left"),
    [
        pytest.param([], 0, 0, id="nothing pending"),
        pytest.param([workload("Deployment", "w", pod_spec(cpu=2), replicas=12)], 5, 0, id="plain"),
        pytest.param(
            [workload("StatefulSet", "w", pod_spec(cpu=2), replicas=12)], 5, 0, id="one by one"
        ),
        pytest.param(
            [
                workload("DaemonSet", "agent", ONE_CPU),
                workload("Deployment", "w", pod_spec(cpu=2), replicas=4),
            ],
            3,
            0,
            id="a DaemonSet takes its share",
        ),
        pytest.param([pod("a", cpu=3), pod("b", cpu=3), pod("c", cpu=5)], 1, 1, id="one too big"),
        pytest.param([pod("c", cpu=5)], 0, 1, id="the shape is no use"),
        pytest.param(
            [running("low", "n", cpu=4), running("high", "", cpu=4, priority=9)],
            1,
            0,
            id="no preemption",
        ),
    ],
)
def test_how_many_nodes_the_pending_pods_need(cli, objects, nodes, left):
    data = cli.json("capacity", [node("n"), *objects], "--nodes=n")
    assert (data["nodes"], data["bounded"]) == (nodes, False)
    assert sum(len(group["pods"]) for group in data["stillPending"]) == left


def test_a_shape_that_does_not_help_is_given_with_its_own_cause(cli):
    rule = {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"}
    rule["labelSelector"] = {"matchLabels": {"app": "web"}}
    web = workload("Deployment", "web", pod_spec(cpu=4, topologySpreadConstraints=[rule]))
    nodes = [node("a", labels={"zone": "a"}), node("b", cpu=1, labels={"zone": "b"})]
    data = cli.json("capacity", [*nodes, web], "--scale=web=2", "--nodes=a")
    assert data["nodes"] == 0
    assert [group["cause"] for group in data["stillPending"]] == ["maxSkew 1 for app=web over zone"]


@pytest.mark.parametrize(("big", "nodes", "trials"), [(5, 0, 3), (4, 17, 12)])
def test_the_search_stops_early_only_if_no_number_of_nodes_helps(big, nodes, trials, monkeypatch):
    """Small pods take a part of each of the first new nodes."""
    tried, try_nodes = [], capacity._CapacityTrial

    def counted(*arguments):
        tried.append(arguments)
        return try_nodes(*arguments)

    monkeypatch.setattr(capacity, "_CapacityTrial", counted)
    small = [pod(f"small-{number}", cpu="100m", priority=1) for number in range(16)]
    result = kubesched.load(node("n", cpu=2), small, pod("big", cpu=big)).capacity(nodes=node("s"))
    assert (result.count, result.to_dict()["bounded"]) == (nodes, False)
    assert len(tried) <= trials
    left = [group["pods"] for group in result.to_dict()["stillPending"]]
    assert left == ([] if nodes else [["default/big"]])


def test_the_count_of_nodes_is_bounded(cli):
    objects = [node("n"), workload("Deployment", "web", pod_spec(cpu=4), replicas=9)]
    said = cli.run("capacity", objects, "--nodes=n", "--max=3").stdout
    assert said.startswith("3 more nodes like n would leave 5 of the 8 pending pods.")
    assert "stopped at its bound" in said


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ([], "either a WORKLOAD or --nodes"),
        (["agent", "--nodes=n"], "either a WORKLOAD or --nodes"),
        (["agent"], "runs one pod on each node"),
        (["--nodes=n", "--max=99999"], "the limit is from 1 to 20,000"),
    ],
)
def test_a_question_that_has_no_answer_is_refused(cli, flags, said):
    assert said in cli.error("capacity", [node("n"), workload("DaemonSet", "agent")], *flags)


def test_a_new_workload_does_not_preempt_before_its_room_is_counted(cli):
    web = workload("Deployment", "web", pod_spec(cpu=1, priorityClassName="urgent"))
    objects = [node("n"), manifest("PriorityClass", "urgent", value=9), running("low", "n", cpu=4)]
    data = cli.json("capacity", [*objects, web], "web")
    assert (data["running"], data["more"]) == (0, 0)


@pytest.mark.parametrize(
    ("web", "message"),
    [
        (workload("Deployment", "web", pod_spec(nodeName="a")), "with no scheduler"),
        (workload("Job", "web", suspend=True), "makes no pods"),
        (
            workload("Job", "web")
            | {"status": {"conditions": [{"type": "Complete", "status": "True"}]}},
            "makes no pods",
        ),
    ],
)
def test_a_workload_that_cannot_be_measured_is_refused(cli, web, message):
    assert message in cli.error("capacity", [*NODES, web], "web")
