"""Advice at the level of workloads: rollouts, deadlocks, pods never made, and moves."""

import json

import pytest

import kubesched
from kubesched.questions.explain import workload_advice
from kubesched.testing import node, pod

GPU = "nvidia.com/gpu"
HOST = "kubernetes.io/hostname"
APART = {
    "podAntiAffinity": {
        "requiredDuringSchedulingIgnoredDuringExecution": [
            {"topologyKey": HOST, "labelSelector": {"matchLabels": {"app": "web"}}}
        ]
    }
}


def template(cpu="1", image="app:v1", app="web", gpus=0, **spec):
    resources = {"requests": {"cpu": cpu}} | ({"limits": {GPU: gpus}} if gpus else {})
    containers = [{"name": "c", "image": image, "resources": resources}]
    return {"metadata": {"labels": {"app": app}}, "spec": {"containers": containers, **spec}}


def workload(made, replicas, kind="Deployment", dumped=True, **spec):
    spec |= {"selector": {"matchLabels": made["metadata"]["labels"]}, "template": made}
    spec |= {} if kind == "DaemonSet" else {"replicas": replicas}
    head = {"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": "web"}, "spec": spec}
    head["metadata"] |= {"namespace": "default"} | ({"resourceVersion": "1"} if dumped else {})
    return head | ({"status": {"replicas": replicas}} if dumped else {})


def owned_by(kind, name):
    return [{"apiVersion": "apps/v1", "kind": kind, "name": name, "controller": True}]


def replica(name, made, on=None, version="abc", kind="ReplicaSet", **metadata):
    app = made["metadata"]["labels"]["app"]
    is_set = kind == "ReplicaSet"
    labels = {"app": app, "pod-template-hash" if is_set else "controller-revision-hash": version}
    metadata["namespace"] = "default"
    owners = owned_by(kind, f"{app}-{version}" if is_set else app)
    running = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "labels": labels, "ownerReferences": owners, **metadata},
        "spec": made["spec"] | ({"nodeName": on} if on else {}),
        "status": running if on else {"phase": "Pending"},
    }


def replica_set(made, replicas, version, **status):
    labels = made["metadata"]["labels"] | {"pod-template-hash": version}
    raw = workload(made | {"metadata": {"labels": labels}}, replicas, "ReplicaSet")
    raw["metadata"] |= {"name": f"web-{version}", "ownerReferences": owned_by("Deployment", "web")}
    raw["status"] |= status
    return raw


def six_large_replicas():
    made = template("5")
    pending = [replica(f"web-{n}", made) for n in range(2, 7)]
    return [node("n1", cpu=8), workload(made, 6), replica("web-1", made, "n1"), *pending]


def followed(objects, advice, **spec):
    """What `simulate` makes of the dump, with the advice written into a manifest."""
    changed = workload(template(advice["requests"][0]["to"]), 6, dumped=False, **spec)
    if advice["maxUnavailable"]:
        update = {"maxUnavailable": advice["maxUnavailable"]}
        changed["spec"]["strategy"] = {"rollingUpdate": update}
    return kubesched.load(*objects, changed).simulate().to_dict()


def test_advice_that_only_places_one_pod_gives_way_to_advice_for_all(explain):
    objects = six_large_replicas()

    answer = explain.on(*objects).pod("web-2")

    bad = followed(objects, {"requests": [{"to": "3"}], "maxUnavailable": None})
    assert bad["summary"]["pending"] == 6
    assert bad["stalled"]
    offered = [(each["requests"][0]["to"], each["maxUnavailable"]) for each in answer["advice"]]
    assert offered == [("1333m", 4), ("500m", None)]
    for advice in answer["advice"]:
        good = followed(objects, advice)
        assert (advice["verifiedFor"], advice["rollout"]["ready"]) == ("workload", 6)
        assert (good["summary"]["pending"], good["stalled"]) == (0, [])
    text = explain.text("web-2")
    assert "from 5 to 3" not in text
    assert "would fit if" not in text


def test_advice_that_holds_for_the_workload_is_the_headline(explain):
    made = template("3")
    explain.on(
        node("a", cpu=4),
        node("b", cpu=4).patched({"spec": {"unschedulable": True}}),
        workload(made, 2),
        replica("web-1", made, "a"),
        replica("web-2", made),
    )

    assert "All of Deployment default/web would fit if you uncordon b." in explain.text("web-2")


def test_one_more_replica_is_what_is_verified_for_a_workload_with_no_pending_pod(explain):
    made = template("3")
    explain.on(node("a", cpu=4), workload(made, 1), replica("web-1", made, "a"))

    answer = explain.pod("deployment/web")

    assert {each["rollout"]["replicas"] for each in answer["advice"]} == {2}


def test_a_stateful_sets_pending_pod_has_to_be_deleted(explain):
    made = template("5")
    waiting = replica("web-0", made, kind="StatefulSet")
    explain.on(node("a", cpu=4), workload(made, 1, "StatefulSet"), waiting)

    [advice] = explain.pod("web-0")["advice"]

    assert (advice["delete"], advice["verifiedFor"]) == (["default/web-0"], "workload")
    assert "from 5 to 4 and then delete default/web-0" in explain.text("web-0")


def with_sidecar():
    made = template("5")
    made["spec"]["containers"].append({"name": "proxy", "resources": {"requests": {"cpu": "1m"}}})
    return made


@pytest.mark.parametrize(
    ("objects", "reason"),
    [
        ([replica("p", template("5"))], "the files lack it"),
        ([replica("p", template("5"), kind="Shard")], "the controller of a Shard is not simulated"),
        (
            [replica("p", template("5")), workload(template("6"), 1)],
            "the pod differs from its present template",
        ),
        (
            [replica("p", template("5", nodeSelector={HOST: "a"})), workload(template("5"), 1)],
            "the pod differs from its present template",
        ),
        (
            [replica("p", template("5", image="app:v0")), workload(template("5"), 1)],
            "the pod differs from its present template",
        ),
        (
            [replica("p", with_sidecar()), workload(template("5"), 1)],
            "its template lacks the container proxy",
        ),
    ],
)
def test_advice_that_cannot_be_simulated_is_only_for_the_pod(explain, objects, reason):
    answer, text = explain.on(node("a", cpu=4), *objects).pod("p"), explain.text("p")

    assert [each["verifiedFor"] for each in answer["advice"]] == ["pod"]
    assert answer["owner"]["notVerified"] == reason
    assert "This one pod would fit" in text
    assert "Not verified for" in text
    assert "each verified" not in text


def test_simulations_are_bounded(explain, monkeypatch):
    monkeypatch.setattr(workload_advice, "_MOST_WORK", 10)

    answer = explain.on(*six_large_replicas()).pod("web-2")

    assert [each["verifiedFor"] for each in answer["advice"]] == ["pod"]
    assert "limit" in answer["owner"]["notVerified"]


OLD, NEW = template(affinity=APART), template(image="app:v2", affinity=APART)


def one_on_each_node():
    return [
        *(node(name, cpu=4) for name in "abc"),
        replica_set(OLD, 3, "old"),
        *(replica(f"web-{name}", OLD, name, "old") for name in "abc"),
    ]


def test_a_deadlocked_rollout_is_called_that(explain):
    rollout = workload(NEW, 3), replica_set(NEW, 1, "new"), replica("surge", NEW, version="new")
    explain.on(*one_on_each_node(), *rollout)

    answer, text = explain.pod("surge"), explain.text("surge")

    assert answer["owner"]["deadlocked"]
    [fix] = answer["advice"]
    assert (fix["maxUnavailable"], fix["verifiedFor"]) == (1, "workload")
    assert "Its rollout is deadlocked" in text
    assert "strategy: {rollingUpdate: {maxUnavailable: 1}}" in text


@pytest.mark.parametrize(
    ("made", "spec", "deadlocked", "words"),
    [
        pytest.param(NEW, {}, True, "Its rollout is deadlocked", id="surge first"),
        pytest.param(
            NEW,
            {"strategy": {"rollingUpdate": {"maxUnavailable": 1}}},
            False,
            "makes room by itself",
            id="an old pod may go first",
        ),
        pytest.param(
            template(affinity=APART, nodeSelector={"pool": "none"}),
            {},
            False,
            "none of the 3 nodes",
            id="stalled for another reason",
        ),
    ],
)
def test_a_release_over_a_dump(explain, made, spec, deadlocked, words):
    explain.on(*one_on_each_node(), workload(OLD, 3), workload(made, 3, dumped=False, **spec))

    assert explain.pod("deployment/web")["owner"]["deadlocked"] is deadlocked
    assert words in explain.text("deployment/web")


def test_a_daemon_set_that_surges_into_its_own_room(explain):
    old, new = template("3"), template("3", image="app:v2")
    surging = {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}
    explain.on(
        node("a", cpu=4),
        workload(old, 1, "DaemonSet", updateStrategy=surging),
        replica("web-a", old, "a", kind="DaemonSet"),
        workload(new, 1, "DaemonSet", dumped=False, updateStrategy=surging),
    )
    stalled = kubesched.load(explain._file).simulate().cluster

    [answer] = stalled.explain().to_dict()["pods"]

    assert answer["owner"]["deadlocked"]
    assert answer["advice"][0]["delete"] == [answer["pod"]]


def quota(pods):
    spec = {"hard": {"pods": pods}}
    return {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "few"}, "spec": spec}


FAILURE = {"type": "ReplicaFailure", "status": "True", "message": "a webhook denied the request"}
RESTRICTED = {
    "apiVersion": "v1",
    "kind": "Namespace",
    "metadata": {"name": "default", "labels": {"pod-security.kubernetes.io/enforce": "restricted"}},
}


@pytest.mark.parametrize(
    ("more", "reason"),
    [
        pytest.param(quota(1), "exceeded quota", id="a quota"),
        pytest.param(RESTRICTED, "PodSecurity", id="Pod Security"),
        pytest.param(
            replica_set(template(), 3, "abc", conditions=[FAILURE]),
            "a webhook denied",
            id="what only the cluster knows",
        ),
    ],
)
def test_pods_that_were_never_created(explain, more, reason):
    made = template()
    explain.on(node("a", cpu=8), workload(made, 3), replica("web-1", made, "a"), more)

    [short] = json.loads(explain.run("-o", "json").stdout)["short"]

    assert reason in short.pop("reason")
    assert short == {"kind": "Deployment", "name": "default/web", "wanted": 3, "missing": 2}
    assert explain.text().startswith("Deployment default/web lacks 2 of 3 pods")
    assert explain.text("-n", "other").startswith("No pod is waiting for a node.")


def test_a_full_quota_is_no_shortage(explain):
    made = template()
    explain.on(node("a", cpu=8), workload(made, 1), replica("web-1", made, "a"), quota(1))

    assert explain.text().startswith("No pod is waiting for a node.")


def gpu_cluster(*placed, wanted=4, nodes=("g1", "g2")):
    machines = [node(name, cpu=32).raw for name in nodes]
    for each in machines:
        each["status"]["allocatable"][GPU] = "4"
    pods = [replica(name, template(app=name, gpus=gpus), on) for name, gpus, on in placed]
    return [*machines, *pods, replica("big", template(app="big", gpus=wanted))]


def test_gpus_that_are_split_among_nodes(explain):
    explain.on(*gpu_cluster(("s1", 1, "g1"), ("s2", 1, "g2")))

    assert explain.pod("big")["fragmentation"] == {
        "resources": [{"resource": GPU, "wanted": 4, "free": 6, "most": 3}],
        "node": "g1",
        "moves": [{"pod": "default/s1", "to": "g2"}],
    }
    assert "it wants 4; 6 free, at most 3 on a node. Move default/s1 to g2" in explain.text("big")


def test_the_fewest_moves_need_not_be_on_the_nearest_node(explain):
    placed = ("a", 1, "g1"), ("b", 1, "g1"), ("c", 2, "g2"), ("d", 3, "g3")
    explain.on(*gpu_cluster(*placed, nodes=("g1", "g2", "g3")))

    assert explain.pod("big")["fragmentation"]["moves"] == [{"pod": "default/c", "to": "g1"}]


def test_several_moves_share_the_room_that_is_left(explain):
    placed = ("a", 1, "g1"), ("b", 1, "g1"), ("c", 3, "g2"), ("d", 3, "g3")
    explain.on(*gpu_cluster(*placed, nodes=("g1", "g2", "g3")))

    moves = explain.pod("big")["fragmentation"]["moves"]

    assert [each["pod"] for each in moves] == ["default/a", "default/b"]
    assert {each["to"] for each in moves} == {"g2", "g3"}


@pytest.mark.parametrize("obstacle", ["no owner", "selector", "annotation", "budget"])
def test_a_pod_that_may_not_move_stays(explain, obstacle):
    objects = gpu_cluster(("s1", 1, "g1"), ("s2", 1, "g2"))
    s1 = objects[2]
    if obstacle == "no owner":
        del s1["metadata"]["ownerReferences"]
    elif obstacle == "selector":
        s1["spec"]["nodeSelector"] = {HOST: "g1"}
    elif obstacle == "annotation":
        s1["metadata"]["annotations"] = {"karpenter.sh/do-not-disrupt": "true"}
    else:
        spec = {"selector": {"matchLabels": {"app": "s1"}}, "minAvailable": 1}
        budget = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "spec": spec}
        objects.append(budget | {"metadata": {"name": "s1"}})

    found = explain.on(*objects).pod("big")["fragmentation"]

    assert found["moves"] == [{"pod": "default/s2", "to": "g1"}]


@pytest.mark.parametrize(("gpus", "wanted"), [(3, 4), (1, 5)], ids=["too few", "no node so large"])
def test_a_real_lack_is_not_fragmentation(explain, gpus, wanted):
    explain.on(*gpu_cluster(("s1", gpus, "g1"), ("s2", gpus, "g2"), wanted=wanted))

    assert explain.pod("big")["fragmentation"] is None


def test_the_nearest_miss_is_a_node_that_the_pod_could_use(explain):
    nodes = node("small", cpu="3900m"), node("tiny", cpu="3800m"), node("large", cpu=8)
    explain.on(*nodes, pod("tenant", cpu=8, on="large"), pod("p", cpu=4))

    answer = explain.pod("p")

    assert answer["nearest"] == "large"
    assert answer["advice"][0]["requests"][0]["to"] == "3900m"
    assert explain.on(*nodes[:2], pod("p", cpu=4)).pod("p")["nearest"] is None


@pytest.mark.parametrize("name", ["web-1", "deployment/web"])
def test_a_name_in_another_namespace_is_suggested(explain, name):
    explain.on(*six_large_replicas())

    assert f"Did you mean default/{name}?" in explain.run(name, "-n", "shop", status=2).stderr


def test_advice_is_verified_with_no_step_of_an_outside_plugin_from_reserve_on():
    calls = []

    def note(self, state, pod, node_name):
        calls.append(pod.name)

    steps = ("reserve", "unreserve", "permit", "pre_bind", "post_bind")
    licence = type("Licence", (kubesched.Plugin,), dict.fromkeys((*steps, "bind"), note))
    plugins = {
        "multiPoint": {"enabled": [{"name": "Licence"}], "disabled": [{"name": "DefaultBinder"}]}
    }
    options = {"plugin": licence, "config": {"profiles": [{"plugins": plugins}]}}
    cluster = kubesched.load(*six_large_replicas())

    [answer] = cluster.explain("web-2", **options).to_dict()["pods"]

    assert (calls, answer["advice"][0]["verifiedFor"]) == ([], "workload")
    assert "without Reserve and Permit of Licence" in answer["notes"][-1]


def test_on_a_large_cluster_a_cut_that_cannot_be_enough_is_not_simulated(explain, monkeypatch):
    whole = explain.on(*six_large_replicas()).pod("web-2")
    monkeypatch.setattr(workload_advice, "_COSTLY_WORK", 0)
    simulated, run = set(), workload_advice._Rollouts.run

    def recording(self, workload, advice, **more):
        simulated.update(cut.after for cut in advice.cuts)
        return run(self, workload, advice, **more)

    monkeypatch.setattr(workload_advice._Rollouts, "run", recording)

    answer = explain.pod("web-2")

    assert answer["advice"] == whole["advice"]
    assert 1333 in simulated
    assert 3000 not in simulated


def test_on_a_large_cluster_one_verified_fix_is_enough(explain, monkeypatch):
    nodes = node("a", cpu=4), node("b", cpu=8, taints=["team:NoSchedule"])
    explain.on(*nodes, workload(template("5"), 1), replica("web-1", template("5")))

    def verified_for():
        return [each["verifiedFor"] for each in explain.pod("web-1")["advice"]]

    assert verified_for() == ["workload", "workload"]
    monkeypatch.setattr(workload_advice, "_COSTLY_WORK", 0)
    assert verified_for() == ["workload", "pod"]
