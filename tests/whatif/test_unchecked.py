"""An answer lists what bears on it and could not be checked, and a complete input lists nothing."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import kubesched
from kubesched.manifests.kinds import known_classes
from tests.kit.test_capacity_scheduling import quota
from tests.support.manifests import ZONE, dumped, manifest, node, pod, pod_spec, workload
from tests.support.whatif import NO_BUDGETS, budget, running

NODES = [node("a", labels={ZONE: "a"}), node("b", labels={ZONE: "b"})]
REAL = [
    dumped(each) | {"status": each["status"] | {"nodeInfo": {"kubeletVersion": "v1.34.3"}}}
    for each in NODES
]
WEB = workload("Deployment", "web")
OLD = running("old", "a", owner="ReplicaSet/old")
SYSTEM = running("dns", "b", meta={"namespace": "kube-system"})
CLASS = manifest(
    "StorageClass",
    "disk",
    meta={"annotations": {"storageclass.kubernetes.io/is-default-class": "true"}},
    provisioner="csi.example",
    volumeBindingMode="WaitForFirstConsumer",
)
CLAIM_SPEC = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
DB = workload(
    "StatefulSet", "db", volumeClaimTemplates=[{"metadata": {"name": "d"}, "spec": CLAIM_SPEC}]
)
USES_CLAIM = {"volumes": [{"name": "d", "persistentVolumeClaim": {"claimName": "d-db-0"}}]}
DB_POD = running("db-0", "a", owner="StatefulSet/db", app="db", **USES_CLAIM)


def snapshot(*objects, forbidden=()):
    listing = {"listed": sorted(set(known_classes()) - set(forbidden)), "forbidden": forbidden}
    return {"apiVersion": "v1", "items": objects, "kubesched": listing, "kind": "List"}


def config(**profile):
    kind = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
    return kind | {"profiles": [profile]}


def custom(kind, name, **spec):
    return {"apiVersion": "x.example/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def namespace(**meta):
    return manifest("Namespace", "default", meta=meta)


def web(spec=None, labels=(), annotations=()):
    raw = workload("Deployment", "web", spec)
    meta = {"labels": {"app": "web", **dict(labels)}, "annotations": dict(annotations)}
    raw["spec"]["template"]["metadata"] = meta
    return raw


def job(queue=None, **spec):
    raw = workload("Job", "train", pod_spec(restartPolicy="Never"), **spec)
    raw["metadata"]["labels"] = {"kueue.x-k8s.io/queue-name": queue} if queue else {}
    return raw


def autoscaler(target="web", **spec):
    reference = {"kind": "Deployment", "name": target}
    return custom("VerticalPodAutoscaler", "v", targetRef=reference, **spec)


def running_web(*containers, **meta):
    meta["labels"] = {"app": "web", "pod-template-hash": "x"}
    raw = running("web-x-1", "a", owner="ReplicaSet/web-x", meta=meta)
    raw["spec"]["containers"] += [{"name": name, "image": "proxy:1"} for name in containers]
    return raw


def whats(result):
    return [each["what"] for each in result.unchecked]


def simulate(*objects, **options):
    return kubesched.load(*objects).simulate(**options)


ISTIO = namespace(labels={"istio-injection": "enabled"})
LINKERD = namespace(annotations={"linkerd.io/inject": "enabled"})
GANG = {"scheduling.x-k8s.io/pod-group": "g"}
MORE_WEB = workload("Deployment", "web", pod_spec(image="app:2"), replicas=2)
WITH_PROXY = pod_spec() | {"initContainers": [{"name": "istio-proxy", "image": "proxy:1"}]}
LIMITED = running("old", "a", meta={"annotations": {"kubernetes.io/limit-ranger": "set cpu"}})
SPREAD = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"}
FAR = [*REAL, SYSTEM, running("far", "gone")]

BEARS_ON_WEB = {
    "nodes without pods": ("pods", [*REAL, WEB]),
    "one namespace": ("pods", [*REAL, OLD, WEB]),
    "pods on absent nodes": ("nodes", [*FAR, web(pod_spec(topologySpreadConstraints=[SPREAD]))]),
    "a dump without claims": ("volumes", [*NODES, OLD, CLASS, web(pod_spec(**USES_CLAIM))]),
    "a dump without devices": (
        "devices",
        [*NODES, OLD, web(pod_spec(resourceClaims=[{"name": "g", "resourceClaimName": "g"}]))],
    ),
    "a dump without its LimitRange": ("admission", [*NODES, LIMITED, WEB]),
    "forbidden quotas": ("admission", [snapshot(*REAL, forbidden=["ResourceQuota"]), WEB]),
    "one page": (
        "kinds",
        [*NODES, {"kind": "PodList", "metadata": {"continue": "x"}, "items": []}, WEB],
    ),
    "Kueue": ("queue", [*NODES, web(labels={"kueue.x-k8s.io/queue-name": "q"})]),
    "another scheduler": ("scheduler", [*NODES, web(pod_spec(schedulerName="volcano"))]),
    "an elastic quota": ("queue", [*NODES, web(), quota("default", 1).raw]),
    "a gang": ("gang", [*NODES, web(labels=GANG)]),
    "Istio": ("webhooks", [*NODES, ISTIO, WEB]),
    "Istio's revision": ("webhooks", [*NODES, namespace(labels={"istio.io/rev": "a"}), WEB]),
    "Istio for a pod": ("webhooks", [*NODES, web(labels={"sidecar.istio.io/inject": "true"})]),
    "Istio in running pods": ("webhooks", [*NODES, running_web("istio-proxy"), MORE_WEB]),
    "Linkerd": ("webhooks", [*NODES, LINKERD, WEB]),
    "Dapr": ("webhooks", [*NODES, web(annotations={"dapr.io/enabled": "true"})]),
    "an autoscaler": ("autoscaler", [*NODES, autoscaler(), WEB]),
    "resized pods": (
        "autoscaler",
        [*NODES, running_web(annotations={"vpaUpdates": "cpu"}), MORE_WEB],
    ),
    "the wrong namespace": ("namespace", [*NODES, running_web(namespace="shop"), WEB]),
}


@pytest.mark.parametrize(("what", "objects"), BEARS_ON_WEB.values(), ids=BEARS_ON_WEB)
def test_every_question_lists_the_same_entry(what, objects):
    cluster = kubesched.load(objects)
    simulated = cluster.simulate()
    others = [
        cluster.explain("default/deployment/web"),
        cluster.capacity("default/deployment/web", max=2),
        cluster.compare(config=config(), seeds=1),
    ]

    assert (whats(simulated), simulated.failures) == ([what], {"unchecked": 1})
    assert [each.to_dict()["unchecked"] for each in others] == [simulated.unchecked] * 3
    for result in (simulated, *others):
        assert f"Not checked ({what}): " in str(result).partition("\n\n")[0]
    waived = cluster.simulate(allow_unchecked=what)
    assert (waived.ok, waived.unchecked) == (True, simulated.unchecked)


COMPLETE = {
    "plain manifests": [*NODES, WEB],
    "a snapshot with no pods": [snapshot(*REAL), WEB],
    "a snapshot of one namespace": [snapshot(*REAL, OLD), WEB],
    "a dump of all namespaces": [*REAL, OLD, SYSTEM, WEB],
    "absent nodes that cannot matter": [*FAR, WEB],
    "forbidden volumes that no pod uses": [snapshot(*REAL, forbidden=["PersistentVolume"]), WEB],
    "another pod's absent claim": [*NODES, DB_POD, WEB],
    "a new set's own claims": [*NODES, OLD, CLASS, DB],
    "a running pod of another scheduler": [*NODES, running("v", "a", schedulerName="x"), WEB],
    "kubesched's own name": [*NODES, web(pod_spec(schedulerName="kubesched"))],
    "Istio, opted out": [*NODES, ISTIO, web(labels={"sidecar.istio.io/inject": "false"})],
    "Istio, on the host's network": [*NODES, ISTIO, web(pod_spec(hostNetwork=True))],
    "Istio, injected by hand": [*NODES, ISTIO, web(WITH_PROXY)],
    "Istio, off for the namespace": [
        *NODES,
        namespace(labels={"istio-injection": "disabled"}),
        web(labels={"sidecar.istio.io/inject": "true"}),
    ],
    "Linkerd, opted out": [*NODES, LINKERD, web(annotations={"linkerd.io/inject": "disabled"})],
    "an autoscaler that is off": [*NODES, autoscaler(updatePolicy={"updateMode": "Off"}), WEB],
    "an autoscaler that is off for each container": [
        *NODES,
        autoscaler(resourcePolicy={"containerPolicies": [{"containerName": "*", "mode": "Off"}]}),
        WEB,
    ],
    "another workload's autoscaler": [*NODES, autoscaler("other"), WEB],
    "the workload in both namespaces": [
        *NODES,
        running_web(namespace="shop"),
        running_web(),
        MORE_WEB,
    ],
}


@pytest.mark.parametrize("objects", COMPLETE.values(), ids=COMPLETE)
def test_a_complete_input_has_no_entry(objects):
    cluster = kubesched.load(objects)
    result = cluster.simulate()

    assert any(each["state"] == "placed" for each in result.pods)
    assert (result.unchecked, result.ok) == ([], True)
    # Only a simulation scales a running workload.
    expected = ["unfinished"] if MORE_WEB in objects else []
    assert [each["what"] for each in cluster.explain().unchecked] == expected


def test_scheduling_from_scratch_does_not_make_a_dump_partial():
    cluster = kubesched.load(REAL, OLD, SYSTEM)
    assert cluster.compare(config=config(), seeds=1, from_scratch=True).unchecked == []


@pytest.mark.parametrize(("mark", "expected"), [("enabled", ["webhooks"]), ("disabled", [])])
def test_a_snapshot_keeps_the_marks_of_injection(tmp_path, mark, expected):
    marked = namespace(annotations={"linkerd.io/inject": mark})
    kubesched.load(NODES, marked).snapshot(tmp_path / "saved.json")
    assert whats(simulate(tmp_path / "saved.json", WEB)) == expected


def test_workers_see_the_autoscalers():
    cluster = kubesched.load(NODES, autoscaler(), WEB)
    with ThreadPoolExecutor(1) as pool:
        assert whats(cluster.compare(config=config(), seeds=1, executor=pool)) == ["autoscaler"]


def test_a_chosen_namespace_is_not_questioned():
    objects = BEARS_ON_WEB["the wrong namespace"][1]
    assert "-n shop" in simulate(objects).unchecked[0]["fix"]
    assert kubesched.load(objects, namespace="default").simulate().unchecked == []


PRIORITY = dumped(manifest("PriorityClass", "system-node-critical", value=2000001000))
EARLY_SNAPSHOT = {"apiVersion": "v1", "items": [*NODES, OLD, PRIORITY], "kind": "List"}


@pytest.mark.parametrize(
    ("objects", "expected"),
    [
        pytest.param([*NODES, OLD], ["budgets"], id="a dump without budgets"),
        pytest.param([EARLY_SNAPSHOT | {"metadata": {}}], ["budgets"], id="kubectl's list"),
        pytest.param(
            [snapshot(*NODES, OLD, forbidden=["PodDisruptionBudget"])], ["budgets"], id="forbidden"
        ),
        pytest.param([snapshot(*NODES, OLD)], [], id="a snapshot"),
        pytest.param([EARLY_SNAPSHOT], [], id="a snapshot with no listing"),
        pytest.param([*NODES, OLD, budget("b", "x", minAvailable=1)], [], id="one budget"),
        pytest.param([*NODES, OLD, NO_BUDGETS], [], id="an empty list of them"),
        pytest.param([*NODES, workload("Deployment", "web", replicas=2)], [], id="manifests"),
    ],
)
def test_a_drain_needs_to_see_budgets(objects, expected):
    result = simulate(objects, drain="a")
    assert result.to_dict()["drain"]["evicted"]
    assert whats(result) == expected


@pytest.mark.parametrize(("app", "expected"), [("other", ["budgets"]), ("old", [])])
def test_a_releases_budget_speaks_only_for_its_own_pods(cli, app, expected):
    dump = cli.file("dump.json", [*NODES, OLD])
    assert whats(simulate(dump, budget("b", app, minAvailable=0), drain="a")) == expected


def test_budgets_bear_only_on_evictions():
    full = [node("a"), running("old", "a", cpu=4)]
    urgent = [manifest("PriorityClass", "high", value=9), pod("p", cpu=1, priorityClassName="high")]
    cluster = kubesched.load(full, urgent)

    assert whats(cluster.simulate()) == whats(cluster.explain("p")) == ["budgets"]
    assert whats(simulate(NODES, OLD, drain="b")) == whats(simulate(NODES, OLD, fail="a")) == []


def test_a_claim_that_the_dump_lacks_is_not_made_anew():
    result = simulate(NODES, dumped(DB), DB_POD, CLASS, fail="a")

    [entry] = result.unchecked
    assert (entry["what"], entry["objects"]) == ("volumes", ["StatefulSet default/db"])
    assert [(each["state"], each["node"]) for each in result.pods] == [("unknown", None)]
    assert (result.pending, result.failures) == ([], {"unchecked": 1})
    assert result.explain("db-0").pods[0]["outcome"] == "unknown"


@pytest.mark.parametrize("cluster", [NODES, snapshot(*REAL, OLD)], ids=["manifests", "snapshot"])
def test_a_claim_that_is_known_to_be_absent_leaves_its_pod_pending(cluster):
    result = simulate(cluster, pod("p", **USES_CLAIM))
    assert (result.pending, result.unchecked) == (["default/p"], [])


def test_added_nodes_need_the_daemon_sets():
    agent = running("agent", "a", owner="DaemonSet/agent")
    assert whats(simulate(NODES, agent, add_nodes={"a": 1})) == ["kinds"]
    assert whats(simulate(NODES, agent)) == []
    known = dumped(workload("DaemonSet", "agent"))
    assert whats(simulate(NODES, agent, known, add_nodes={"a": 1})) == []


def test_a_node_given_beside_a_dump_runs_the_dumps_daemon_sets_first():
    agent = running("agent", "a", owner="DaemonSet/agent", app="agent", cpu=1)
    known = dumped(workload("DaemonSet", "agent", pod_spec(cpu=1)))
    new, whole = node("new", cpu=4), pod("whole", cpu=4)
    assert simulate(REAL[0], agent, known, new, whole).pending == ["default/whole"]
    assert "kinds" in whats(simulate(REAL[0], agent, new, whole))
    assert "kinds" not in whats(simulate(REAL[0], agent, whole))


@pytest.mark.parametrize(
    ("objects", "expected"),
    [
        ([job("q")], ["queue"]),
        ([job("q", suspend=True)], ["operator", "queue"]),
        ([job(), custom("LocalQueue", "default")], ["queue"]),
        ([job(), custom("LocalQueue", "other")], []),
    ],
)
def test_jobs_under_kueue(objects, expected):
    assert whats(simulate(NODES, objects)) == expected


def test_a_profile_answers_for_its_scheduler_and_gangs():
    gangs = config(
        schedulerName="x",
        plugins={
            "multiPoint": {
                "enabled": [{"name": "Coscheduling"}],
                "disabled": [{"name": "PrioritySort"}],
            }
        },
    )
    member = web(pod_spec(schedulerName="x"), labels=GANG)
    group = custom("PodGroup", "g", minMember=1) | {"apiVersion": "scheduling.x-k8s.io/v1alpha1"}

    assert simulate(NODES, member, group, config=gangs).ok
    assert whats(simulate(snapshot(*REAL), member, config=gangs)) == ["kinds"]


def test_a_foreign_pod_that_goes_on_waiting_is_no_entry():
    assert simulate(NODES, running("p", None, cpu=99, schedulerName="volcano")).unchecked == []


@pytest.mark.parametrize("change", [{"drain": "a"}, {"rollout": "db"}])
def test_until_may_stop_work_halfway(change):
    cluster = kubesched.load(NODES, workload("StatefulSet", "db", replicas=2))
    assert whats(cluster.simulate(until=10, **change)) == ["unfinished"]
    assert cluster.simulate(until="1h", **change).unchecked == []


def test_an_end_state_knows_as_much_as_its_input(tmp_path):
    by_hand = simulate(NODES, workload("Deployment", "web", replicas=2)).cluster
    by_hand.snapshot(tmp_path / "saved.yaml")

    assert whats(by_hand.simulate(drain="a")) == []
    assert whats(simulate(tmp_path / "saved.yaml", drain="a")) == []
    assert whats(simulate(NODES, OLD).cluster.simulate(drain="a")) == ["budgets"]


def test_the_gate_says_how_to_supply_what_is_missing(cli):
    objects, gate = [*NODES, ISTIO, WEB], "--fail-on-pending"
    failed = cli.run("simulate", objects, gate)

    assert failed.exit_code == 1
    assert "istio-proxy. To pass without it: --allow-unchecked webhooks" in failed.stderr
    for waiver, status in [("webhooks:Istio", 0), ("webhooks:Linkerd", 1), ("budgets", 1)]:
        assert cli.run("simulate", objects, gate, "--allow-unchecked", waiver).exit_code == status
    assert "one of admission, " in cli.error("simulate", objects, "--allow-unchecked=budget")


def test_notices_stand_under_the_first_line_as_text(tmp_path):
    marked = web(pod_spec(schedulerName="<b>x"))
    result = simulate(NODES, marked, report=tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()

    assert str(result).splitlines()[1].startswith("Not checked (scheduler): Pods name")
    assert "\nWarning: 1 workload(s) name the scheduler '<b>x'" in str(result)
    assert "&lt;b&gt;x" in result._repr_html_()
    assert "<b>x" not in page + result._repr_html_()
    assert '"notices":[{"text":"Pods name the scheduler' in page


def test_one_terminal_gets_nothing_twice(cli):
    file = cli.file("input.json", [*NODES, web(pod_spec(schedulerName="volcano"))])
    command = [sys.executable, "-m", "kubesched", "simulate", "-f", file, "--fail-on-pending"]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    text = " ".join(done.stdout.split())

    assert text.count("profile stands in") == text.count("Give a --config") == 1


def test_a_damaged_listing_is_refused():
    with pytest.raises(kubesched.InputError, match="Save the snapshot again"):
        kubesched.load(snapshot() | {"kubesched": {"listed": 1}})


@pytest.mark.parametrize(
    ("command", "option"),
    [
        ("capacity", "--nodes"),
        ("explain", "--config"),
        ("simulate", "--config"),
        ("simulate", "--scenario"),
        ("simulate", "--metrics"),
        ("compare", "--report"),
    ],
)
def test_a_second_value_is_refused_where_it_would_drop_the_first(cli, command, option):
    assert f"{option} takes one value" in cli.error(command, NODES, option, "a", option, "b")


def test_a_volcano_gang_is_unchecked_unless_all_that_it_asks_is_honoured():
    member = web()
    member["spec"]["template"]["metadata"]["annotations"] = {"scheduling.k8s.io/group-name": "g"}
    head = {"apiVersion": "scheduling.volcano.sh/v1beta1"}
    plain, queued = (custom("PodGroup", "g", queue=name) | head for name in ("default", "ml"))
    assert whats(simulate(NODES, member, plain)) == ["gang"]
    assert simulate(NODES, member, plain, plugin="Coscheduling").ok
    (entry,) = simulate(NODES, member, queued, plugin="Coscheduling").unchecked
    assert (entry["kind"], "queue" in entry["detail"]) == ("Volcano", True)
