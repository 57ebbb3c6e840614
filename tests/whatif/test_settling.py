"""Changes to a cluster that has settled first, in the same run or in an earlier one."""

import random
from collections import Counter

import pytest

import kubesched
from kubesched.manifests.revisions import owner_of
from kubesched.objects import Pod
from kubesched.simulate.readiness import is_active, is_ready
from tests.support.manifests import node, one_per_node, pod, pod_spec, workload
from tests.support.whatif import budget, placements, running

NODES = [node(name) for name in "abc"]
GATE = "--fail-on-pending"
SPREAD = workload("Deployment", "web", pod_spec(affinity=one_per_node("web")), replicas=3)


def test_a_drain_on_manifests_alone_meets_their_pods(cli):
    objects = [*NODES, SPREAD, budget("web", "web", minAvailable=3)]
    assert cli.json("simulate", objects, "--drain=a", GATE)["failures"] == {"blocked": 1}


@pytest.mark.parametrize(
    "action", [{"drain": "a"}, {"fail": "a"}, {"delete": {"kind": "Node", "name": "a"}}]
)
def test_so_does_a_scenario_that_starts_by_taking_a_node_away(action, cli):
    scenario = cli.scenario({"at": "0s", **action})
    assert cli.json("simulate", [node("a"), pod("p")], scenario, GATE)["failures"] == {"lost": 1}


@pytest.mark.parametrize(
    ("change", "failures"),
    [
        ({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}, ["lost"]),
        ({"spec": {"taints": [{"key": "k", "effect": "NoExecute"}]}}, ["lost"]),
        ({"spec": {"taints": [{"key": "k", "effect": "NoSchedule"}]}}, ["pending"]),
        ({"spec": {"unschedulable": True}}, ["pending"]),
    ],
)
def test_a_first_patch_meets_the_pods_if_it_would_evict_them(change, failures, cli):
    scenario = cli.scenario(
        {"at": "0s", "patch": {"kind": "Node", "metadata": {"name": "a"}} | change}
    )
    assert list(cli.json("simulate", [node("a"), pod("p")], scenario, GATE)["failures"]) == failures


def test_a_first_patch_of_a_template_rolls_out(cli):
    change = {"spec": {"template": {"metadata": {"labels": {"v": "2"}}}}}
    patch = {"kind": "Deployment", "metadata": {"name": "web"}} | change
    data = cli.json("simulate", [*NODES, SPREAD], cli.scenario({"at": "0s", "patch": patch}), GATE)
    assert data["failures"] == {"pending": 1, "stalled": 1}


def test_beside_running_pods_only_the_option_settles(cli):
    objects = [node("a"), node("b", cpu=1), running("old", "b"), pod("new", cpu=2)]
    assert cli.json("simulate", objects, "--fail=a", GATE)["failures"] == {"pending": 1}
    assert cli.json("simulate", objects, "--fail=a", "--settle", GATE)["failures"] == {"lost": 1}


def test_a_pod_that_settling_leaves_pending_fails_the_gate_unless_the_change_places_it(cli):
    objects = [node("a"), pod("one", cpu=3), pod("two", cpu=3)]
    assert cli.json("simulate", objects, "--settle", GATE)["failures"] == {"pending": 1}
    assert cli.json("simulate", objects, "--settle", "--add-nodes=a=1", GATE)["failures"] == {}


def test_times_count_from_the_end_of_settling(cli):
    objects = [*NODES, workload("StatefulSet", "db", replicas=3, minReadySeconds=100)]
    scenario = cli.scenario({"at": "10s", "apply": pod("late")})
    for until, pods in (("9s", 3), ("10s", 4)):
        assert (
            len(placements(cli.json("simulate", objects, scenario, "--settle", f"--until={until}")))
            == pods
        )


@pytest.mark.parametrize("name", ["web", "all"])
def test_the_next_rollout_of_a_first_install_stalls(name, cli):
    assert cli.json("simulate", [*NODES, SPREAD], GATE)["failures"] == {}
    data = cli.json("simulate", [*NODES, SPREAD], f"--rollout={name}", GATE)
    assert data["failures"] == {"pending": 1, "stalled": 1}


def test_each_rollout_replaces_every_pod_again():
    quick = pod_spec(terminationGracePeriodSeconds=0)
    kinds = ("Deployment", "StatefulSet", "DaemonSet")
    cluster = kubesched.load([node("a"), *(workload(each, each.lower(), quick) for each in kinds)])
    cluster = cluster.simulate().cluster
    for _ in range(3):
        result = cluster.simulate(rollout="all")
        assert (len(result.pods), result.failures) == (3, {})
        cluster = result.cluster


@pytest.mark.parametrize(
    ("given", "name", "message"),
    [
        (workload("Job", "j"), "j", "a Job does not roll out"),
        (workload("Job", "j"), "all", "has no Deployment"),
        (workload("Deployment", "web", paused=True), "web", "it is paused"),
        (SPREAD, "wbe", "there is no workload"),
    ],
)
def test_what_cannot_roll_out_is_refused(given, name, message, cli):
    assert message in cli.error("simulate", [*NODES, given], f"--rollout={name}")


@pytest.mark.parametrize(
    ("rules", "options"),
    [
        ([budget("web", "web", minAvailable=3)], {"drain": "a"}),
        ([], {"drain": "a", "until": 10}),
        ([], {"rollout": "web"}),
        ([], {"scale": {"web": 1}, "settle": True, "until": 10}),
    ],
)
def test_unfinished_work_is_carried_to_the_next_question(rules, options):
    after = kubesched.load([*NODES, SPREAD, *rules]).simulate(**options).cluster.simulate()
    assert [each["what"] for each in after.unchecked] == ["unfinished"]


def random_release(generator):
    """Each workload has a pool of its own, and a pod for each node, so chance decides no count."""
    objects = []
    for name in ("web", "db", "logs"):
        kind = {"web": "Deployment", "db": "StatefulSet", "logs": "DaemonSet"}[name]
        size = generator.randint(2, 4)
        objects += (node(f"{name}-{n}", labels={"pool": name}) for n in range(size))
        template = pod_spec(cpu=3, nodeSelector={"pool": name})
        spec = {"minReadySeconds": generator.choice([0, 20])}
        if kind != "DaemonSet":
            spec["replicas"] = generator.randint(1, size + 1)
            rule = generator.choice([{"minAvailable": "50%"}, {"maxUnavailable": 1}, {}])
            objects += [budget(name, name, **rule)] * bool(rule)
        if kind == "Deployment":
            bounds = {"maxSurge": generator.randint(0, 1), "maxUnavailable": 1}
            spec["strategy"] = generator.choice(
                [{"type": "Recreate"}, {"rollingUpdate": bounds}, {}]
            )
        if kind == "StatefulSet":
            spec["podManagementPolicy"] = generator.choice(["OrderedReady", "Parallel"])
            spec["updateStrategy"] = {"rollingUpdate": {"partition": generator.randint(0, 1)}}
        objects.append(workload(kind, name, template, **spec))
    return objects


def random_change(generator):
    name = generator.choice(["web", "db"])
    return generator.choice(
        [
            {"drain": f"pool={name}"},
            {"fail": f"pool={name}"},
            {"scale": {name: generator.randint(0, 5)}},
            {"rollout": generator.choice([name, "all"])},
            {"add_nodes": {f"{name}-0": 1}},
        ]
    )


def end_of(result):
    objects = result.cluster._source.manifests(()).objects
    pods = [each for each in objects if isinstance(each, Pod) and is_active(each)]
    assert len({each.uid for each in objects}) == len(objects)
    data = result.to_dict()
    blocked = [(b["budget"], len(b["pods"])) for b in data.get("drain", {}).get("blocked", ())]
    stalled = [(each["name"], each["reason"]) for each in data["stalled"]]
    return Counter((owner_of(each), is_ready(each)) for each in pods), blocked, stalled


@pytest.mark.parametrize("seed", range(25))
def test_asking_the_end_state_gives_what_settling_gives(seed):
    generator = random.Random(seed)
    cluster, change = kubesched.load(random_release(generator)), random_change(generator)
    in_one_run = cluster.simulate(settle=True, **change)
    in_two_runs = cluster.simulate().cluster.simulate(**change)
    assert end_of(in_two_runs) == end_of(in_one_run)
    for result in (in_one_run, in_two_runs):
        again = result.cluster.simulate()
        assert [each["pod"] for each in again.pods] == again.pending == result.pending
        assert set(again.failures) <= {"unchecked"}
        assert end_of(again)[::2] == end_of(result)[::2]


def test_added_nodes_take_no_pods_from_a_node_before_it_is_drained():
    cluster = kubesched.load(node("a"), pod("p"))
    for seed in range(4):
        assert cluster.simulate(drain="a", add_nodes="a=3", seed=seed).failures == {"lost": 1}


@pytest.mark.parametrize("change", [{"rollout": "web"}, {"scale": "web=4"}], ids=str)
def test_a_namespace_narrows_the_name_of_a_workload(change):
    def web(namespace):
        return SPREAD | {"metadata": {"name": "web", "namespace": namespace}}

    both = kubesched.load(NODES, web("default"), web("shop"))
    with pytest.raises(kubesched.InputError, match="could be"):
        both.simulate(**change)
    with pytest.raises(kubesched.InputError, match="Did you mean shop/deployment/web"):
        kubesched.load(NODES, web("shop"), namespace="other").simulate(**change)
    narrowed = kubesched.load(NODES, web("default"), web("shop"), namespace="shop")
    for result in (narrowed.simulate(**change), both.explain(namespace="shop", **change)):
        assert [name[:8] for name in result.pending] == ["shop/web"]


@pytest.mark.parametrize(("name", "said"), [("db", "OnDelete"), ("all", "that can roll out")])
def test_a_restart_that_would_replace_no_pod_is_refused(name, said):
    db = workload("StatefulSet", "db", updateStrategy={"type": "OnDelete"})
    with pytest.raises(kubesched.InputError, match=said):
        kubesched.load(NODES, db).simulate(rollout=name)


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        ("Deployment", {"rollout": "app"}),
        ("DaemonSet", {"rollout": "app"}),
        ("StatefulSet", {"rollout": "app"}),
        ("StatefulSet", {"scale": "app=5", "settle": True}),
    ],
)
def test_a_workload_that_is_stopped_between_two_pods_is_unfinished_and_not_stalled(kind, change):
    size = {} if kind == "DaemonSet" else {"replicas": 3}
    cluster = kubesched.load(NODES, workload(kind, "app", minReadySeconds=100, **size))
    stopped = cluster.simulate(until="50s", **change)
    assert stopped.failures == {"unchecked": 1}
    assert stopped.unchecked[0]["objects"] == [f"{kind} default/app"]
    assert cluster.simulate(until="1h", **change).ok


@pytest.mark.parametrize("change", ["drain", "fail"])
def test_a_terminating_pod_of_a_stateful_set_that_the_dump_lacks_comes_back(change):
    going = {"deletionTimestamp": "2025-01-01T00:00:00Z", "deletionGracePeriodSeconds": 30}
    db = running("db-0", "a", owner="StatefulSet/db", meta=going, cpu=2)
    cluster = kubesched.load(node("a"), node("b", cpu=1), db)
    assert cluster.simulate().ok
    assert cluster.simulate(**{change: "a"}).pending == ["default/db-0"]


def test_every_question_says_what_else_its_changes_made_go_wrong():
    web = workload("Deployment", "web", pod_spec(cpu=1))
    cluster = kubesched.load(NODES, web, running("bare", "a"))
    for result in (cluster.capacity("web", fail="a"), cluster.explain(fail="a")):
        assert result.failures == result.to_dict()["otherFailures"] == {"lost": 1}
        assert "1 pod lost" in str(result)
