"""--drain, --add-nodes and --scale."""

import pytest

from tests.support.manifests import dumped, manifest, node, one_per_node, pod, pod_spec, workload
from tests.support.whatif import budget, placements, running

ZONES = [node("a1", labels={"zone": "a", "x.io/gpu": "1"}), node("a2", labels={"zone": "a"})]
ZONES.append(node("b1", labels={"zone": "b"}))


def replicas(count, on, **spec):
    return [
        running(f"web-{index}", on, owner="ReplicaSet/web", app="web", **spec)
        for index in range(count)
    ]


@pytest.mark.parametrize(
    ("text", "nodes"),
    [
        ("a1", ["a1"]),
        ("b1, a1", ["a1", "b1"]),
        ("zone=a", ["a1", "a2"]),
        ("zone!=a", ["b1"]),
        ("zone in (a, b),!x.io/gpu", ["a2", "b1"]),
        ("zone notin (b),x.io/gpu", ["a1"]),
    ],
)
def test_nodes_are_drained_by_name_or_selector(cli, text, nodes):
    assert cli.json("simulate", ZONES, "--drain", text)["drain"]["nodes"] == nodes


def test_what_a_drain_leaves_pending_is_blamed_on_the_nodes_that_stay(cli):
    objects = [node("a"), node("b"), *replicas(1, "a", cpu=3), running("full", "b", cpu=4)]
    assert "1 pod   not enough cpu\n" in cli.run("simulate", objects, "--drain=a").stdout
    assert cli.json("capacity", objects, "full", "--drain=a")["stoppedBy"] == "not enough cpu"
    assert "cordoned\n" in cli.run("simulate", objects, "--drain=a,b").stdout


def test_a_node_that_is_kept_for_others_does_not_stand_in_for_a_drained_one(cli):
    kept = node("kept") | {"spec": {"taints": [{"key": "gpu", "effect": "NoSchedule"}]}}
    objects = [node("a"), node("b"), kept, running("full", "b", cpu=4)]
    objects += replicas(1, "a", cpu=3, affinity=one_per_node("full"))
    said = cli.run("simulate", objects, "--drain=a").stdout
    assert "not enough cpu; anti-affinity to app=full" in said


def test_a_drain_moves_owned_pods_loses_bare_ones_and_leaves_the_nodes_own(cli):
    mirror = {"annotations": {"kubernetes.io/config.mirror": "1"}}
    objects = [node("a"), node("b"), *replicas(1, "a"), running("bare", "a")]
    objects += [running("agent", "a", owner="DaemonSet/agent"), running("etcd", "a", meta=mirror)]
    objects.append(running("done", "a", status={"phase": "Succeeded"}))
    data = cli.json("simulate", objects, "--drain=a")
    assert data["drain"]["evicted"] == ["default/bare", "default/web-0"]
    assert data["drain"]["lost"] == ["default/bare"]
    assert list(placements(data).values()) == ["b"]


@pytest.mark.parametrize(
    ("spare_cpu", "budgets", "evicted", "blocked"),
    [
        pytest.param(4, [budget("one", "web", minAvailable=2)], 3, 0, id="one at a time"),
        pytest.param(1, [budget("one", "web", minAvailable=2)], 2, 1, id="a successor is pending"),
        pytest.param(4, [budget("one", "web", minAvailable=3)], 0, 3, id="none may go"),
        pytest.param(4, [budget("one", "other", minAvailable=3)], 3, 0, id="another's budget"),
        pytest.param(
            4, [budget(name, "web", minAvailable=1) for name in "ab"], 0, 3, id="two budgets"
        ),
    ],
)
def test_a_drain_goes_as_far_as_budgets_allow(cli, spare_cpu, budgets, evicted, blocked):
    objects = [node("a"), node("b", cpu=spare_cpu), *replicas(3, "a", cpu=1), *budgets]
    data = cli.json("simulate", objects, "--drain=a", "--fail-on-pending")
    assert len(data["drain"]["evicted"]) == evicted
    assert sum(len(each["pods"]) for each in data["drain"]["blocked"]) == blocked
    assert data["failures"].get("blocked", 0) == blocked


@pytest.mark.parametrize(("policy", "evicted"), [("AlwaysAllow", 1), ("IfHealthyBudget", 0)])
def test_an_unready_pod_is_evicted_as_the_budgets_policy_says(cli, policy, evicted):
    broken = dumped(budget("web", "web", minAvailable=1, unhealthyPodEvictionPolicy=policy))
    broken["status"] = {"disruptionsAllowed": 0, "currentHealthy": 0, "desiredHealthy": 1}
    unready = replicas(1, "a", status={"conditions": [{"type": "Ready", "status": "False"}]})
    data = cli.json("simulate", [node("a"), node("b"), broken, *unready], "--drain=a")
    assert len(data["drain"]["evicted"]) == evicted


def test_added_nodes_pay_for_their_daemon_sets_before_waiting_pods_take_the_room(cli):
    objects = [node("n"), workload("DaemonSet", "agent", pod_spec(cpu=1))]
    objects += [running("agent-1", "n", owner="DaemonSet/agent", app="agent", cpu=1)]
    objects += [running("whole", "", cpu=4), running("a", "", cpu=3), running("b", "", cpu=3)]
    data = cli.json("simulate", objects, "--add-nodes=n=1")
    assert [name for name, on in placements(data).items() if on is None] == ["whole"]
    assert data["utilisation"]["cpu"] == {"requested": 8000, "allocatable": 8000}


@pytest.mark.parametrize(
    "transient",
    ["node.kubernetes.io/not-ready", "readiness.k8s.io/gpu", "karpenter.sh/unregistered"],
)
def test_a_copy_is_a_fresh_node_with_its_own_hostname_and_its_pools_taints(transient, cli):
    taints = [{"key": key, "effect": "NoSchedule"} for key in ("pool", transient)]
    template = pod_spec(affinity=one_per_node("web"), tolerations=[{"key": "pool"}])
    objects = [node("n", unschedulable=True, taints=taints), pod("intolerant")]
    objects.append(workload("StatefulSet", "web", template, replicas=2))
    placed = placements(cli.json("simulate", objects, "--add-nodes=n=2"))
    assert placed.pop("intolerant") is None
    assert sorted(placed.values()) == ["n-new-1", "n-new-2"]


@pytest.mark.parametrize("key", ["CriticalAddonsOnly", "karpenter.sh/capacity-type", "startups"])
def test_a_copy_keeps_a_taint_that_is_not_known_to_be_transient(key, cli):
    objects = [node("n", taints=[{"key": key, "effect": "NoSchedule"}]), pod("intolerant")]
    assert placements(cli.json("simulate", objects, "--add-nodes=n=1")) == {"intolerant": None}


def test_a_copy_has_devices_of_its_own(cli):
    pool = {"name": "n", "generation": 1, "resourceSliceCount": 1}
    devices = {"driver": "gpu.example.com", "nodeName": "n", "pool": pool}
    wanted = {"devices": {"requests": [{"name": "gpu", "exactly": {"deviceClassName": "gpu"}}]}}
    template = pod_spec(resourceClaims=[{"name": "gpu", "resourceClaimTemplateName": "gpu"}])
    objects = [
        node("n"),
        manifest("ResourceSlice", "n-gpus", spec=devices | {"devices": [{"name": "gpu-0"}]}),
        manifest("DeviceClass", "gpu", spec={}),
        manifest("ResourceClaimTemplate", "gpu", spec={"spec": wanted}),
        workload("Deployment", "train", template, replicas=3),
    ]
    data = cli.json("simulate", objects, "--add-nodes=n=1")
    assert data["summary"] == {"scheduled": 2, "pending": 1}


def test_nodes_from_a_file_need_no_others(cli):
    shape = cli.file("shape.json", node("big", cpu=16))
    data = cli.json("simulate", [pod("p", cpu=10)], f"--add-nodes={shape}=1")
    assert placements(data) == {"p": "big-new-1"}


@pytest.mark.parametrize(
    ("kind", "size", "text", "placed"),
    [
        ("Deployment", {"replicas": 2}, "web=5", 5),
        ("Deployment", {"replicas": 2}, "deploy/web=+2", 4),
        ("StatefulSet", {"replicas": 2}, "default/sts/web=-1", 1),
        ("Job", {"completions": 1}, "default/web=3", 3),
    ],
)
def test_scaling(cli, kind, size, text, placed):
    data = cli.json("simulate", [node("n"), workload(kind, "web", **size)], "--scale", text)
    assert data["summary"] == {"scheduled": placed, "pending": 0}


@pytest.mark.parametrize(
    ("flag", "said"),
    [
        ("--drain=worker-2", "there is no node 'worker-2'. Did you mean worker-1?"),
        ("--drain=zone=c", "no node matches 'zone=c'"),
        ("--drain=zone in (a", "is not a selector"),
        ("--add-nodes=worker-1", "lacks its =NUMBER"),
        ("--add-nodes=absent=1", "neither a node of the input nor a file"),
        ("--add-nodes=worker-1=999999", "the limit is 20,000 nodes"),
        ("--scale=wbe=2", "Did you mean web?"),
        ("--scale=web=2", "could be default/deployment/web or default/job/web"),
        ("--scale=sts/web=2", "Did you mean default/deployment/web or default/job/web?"),
        ("--scale=agent=2", "a DaemonSet has no replicas"),
        ("--scale=deploy/web=-2", "that is -1 replicas"),
        ("--scale=deploy/web=999999999", "Ask for 0 to 500,000"),
        ("--until=99999h", "limit of a year"),
    ],
)
def test_a_bad_change_is_refused_with_its_fix(cli, flag, said):
    workloads = [("Deployment", "web"), ("Job", "web"), ("DaemonSet", "agent")]
    objects = [node("worker-1"), *(workload(*each) for each in workloads)]
    assert said in cli.error("simulate", objects, flag)
