"""What a cluster would refuse, or leave to luck, does not pass the gate."""

import pytest

import kubesched
from kubesched.manifests.kinds import known_classes
from kubesched.manifests.redaction import Redactor
from tests.support.manifests import ZONE, dumped, manifest, node, pod, pod_spec, workload
from tests.support.operators import machine, resource, storage
from tests.support.whatif import running

REAL = dumped(node("n"))
REAL["status"] = REAL["status"] | {"nodeInfo": {"kubeletVersion": "v1.34.3"}}
SYSTEM = running("dns", "n", meta={"namespace": "kube-system"})


def answer(*files, **options):
    return kubesched.load(*files).simulate(fail_on_pending=True, **options).to_dict()


def entries(*files, **options):
    return [f"{each['what']}:{each['kind']}" for each in answer(*files, **options)["unchecked"]]


def test_a_field_that_may_be_from_a_later_version_is_unchecked():
    later = pod("p", workloadRef={"name": "a"})
    assert entries([node("n"), later]) == ["fields:Pod"]
    assert entries([node("n")], scenario={"events": [{"at": "1s", "apply": later}]}) == [
        "fields:Pod"
    ]
    assert entries([node("n"), pod("p", nodeSelector={"a": None})]) == ["fields:Pod"]


@pytest.mark.parametrize(
    ("spec", "default", "refused"),
    [
        ({"priority": 5}, False, True),
        ({"priority": 0}, False, False),
        ({"priority": 0}, True, True),
        ({"priority": 5}, True, False),
        ({"priority": 5, "priorityClassName": "five"}, False, False),
        ({}, True, False),
    ],
)
def test_a_priority_that_no_class_gives_is_unchecked_over_a_real_cluster(spec, default, refused):
    five = dumped(manifest("PriorityClass", "five", value=5, globalDefault=default))
    release = [workload("Deployment", "web", pod_spec(**spec))]
    assert entries([REAL, SYSTEM, five], release) == ["admission:PriorityClass"] * refused
    assert entries([node("n"), SYSTEM, five], release) == []


def job(**spec):
    return workload("Job", "j", pod_spec(cpu=3, restartPolicy="Never"), **spec)


def disk(**fields):
    return manifest("StorageClass", "disk", provisioner="csi", **fields)


def on_disruption(action, **more):
    rule = {"action": action, "onPodConditions": [{"type": "DisruptionTarget", **more}]}
    return job(podFailurePolicy={"rules": [rule]})


def indexed(rule, **spec):
    return job(completionMode="Indexed", completions=3, successPolicy={"rules": [rule]}, **spec)


@pytest.mark.parametrize(
    ("old", "new", "field"),
    [
        (disk(parameters={"type": "gp2"}), disk(parameters={"type": "gp3"}), "parameters"),
        (disk(parameters={"type": "gp2"}), disk(), "parameters"),
        (disk(), disk(parameters={"type": "gp3"}), "parameters"),
        (*(manifest("RuntimeClass", "r", handler=each) for each in "ab"), "handler"),
        (on_disruption("Ignore"), on_disruption("Count"), "spec.podFailurePolicy"),
        (on_disruption("Ignore"), job(), "spec.podFailurePolicy"),
        (indexed({"succeededCount": 1}), indexed({"succeededCount": 2}), "spec.successPolicy"),
    ],
)
@pytest.mark.parametrize("as_snapshot", [False, True])
def test_an_immutable_field_is_refused_over_a_dump_and_its_snapshot(old, new, field, as_snapshot):
    stored = dumped(old)
    if as_snapshot:
        stored = Redactor().redacted(known_classes()[old["kind"]].from_dict(stored))
    assert answer([node("n"), stored], [old])["refused"] == []
    (refusal,) = answer([node("n"), stored], [new])["refused"]
    assert refusal["reason"].startswith(field)


@pytest.mark.parametrize(("deadline", "failures"), [(60, {"stalled": 1}), (600, {})])
def test_a_job_fails_if_its_pod_starts_or_ends_after_the_deadline(deadline, failures):
    limited = job(activeDeadlineSeconds=deadline)
    freed = {"at": "2m", "delete": {"kind": "Pod", "name": "old", "namespace": "default"}}
    waits = answer([node("n"), running("old", "n", cpu=3), limited], scenario={"events": [freed]})
    runs = answer(
        [node("n")], scenario={"events": [{"at": "1h", "runFor": "2m", "apply": limited}]}
    )
    assert waits["failures"] == runs["failures"] == failures


@pytest.mark.parametrize("deadline", [None, 600])
def test_a_running_job_with_a_deadline_that_loses_its_pod_is_unchecked(deadline):
    started = {"status": {"startTime": "2025-01-01T00:00:00Z", "active": 1}}
    its_pod = running("j-a", "a", owner="Job/j", app="j", cpu=3, restartPolicy="Never")
    dump = [node("a"), node("b"), dumped(job(activeDeadlineSeconds=deadline)) | started, its_pod]
    assert entries(dump) == []
    assert ("unfinished:Job" in entries(dump, drain="a")) == bool(deadline)


def test_a_success_policy_is_unchecked_once_a_pod_succeeds():
    event = {"at": "0s", "apply": indexed({"succeededCount": 2})}
    assert entries([node("n")], scenario={"events": [event]}) == []
    assert entries([node("n")], scenario={"events": [event | {"runFor": "1m"}]}) == ["estimate:Job"]


def zones(*cpus):
    allowed = [{"matchLabelExpressions": [{"key": ZONE, "values": ["z0", "z1"]}]}]
    nodes = [node(f"z{i}", cpu=cpu, labels={ZONE: f"z{i}"}) for i, cpu in enumerate(cpus)]
    return [*nodes, disk(allowedTopologies=allowed)]


CLAIM = {
    "storageClassName": "disk",
    "accessModes": ["ReadWriteOnce"],
    "resources": {"requests": {"storage": "1Gi"}},
}


def with_claims(name, *claims):
    volumes = [{"name": each, "persistentVolumeClaim": {"claimName": each}} for each in claims]
    made = [manifest("PersistentVolumeClaim", each, spec=CLAIM) for each in claims]
    return [*made, pod(name, cpu=3, volumes=volumes)]


@pytest.mark.parametrize("other", "bcdefg")
def test_pods_that_luck_could_leave_pending_never_pass(other):
    two_pods = [*with_claims("p", "a"), *with_claims("q", other)]
    assert answer(zones(4, 4), two_pods)["failures"]
    assert answer(zones(8, 8), two_pods)["failures"] == {}
    assert answer(zones(8, 8), with_claims("p", "a", other))["failures"]


def test_a_stateful_set_takes_the_topologies_in_turn_and_so_needs_no_luck():
    claims = [{"metadata": {"name": name}, "spec": CLAIM} for name in ("data", "logs")]
    db = workload("StatefulSet", "db", pod_spec(cpu=3), replicas=2, volumeClaimTemplates=claims)
    assert answer(zones(4, 4), [db])["failures"] == {}


def test_an_edit_to_a_dump_in_a_rollout_is_unchecked():
    def dump(cpu):
        status = {"status": {"currentRevision": "r0", "updateRevision": "r1"}}
        db = dumped(workload("StatefulSet", "db", pod_spec(cpu=cpu), replicas=2)) | status
        labels = ({"app": "db", "controller-revision-hash": f"r{i}"} for i in range(2))
        pods = [
            running(f"db-{i}", "n", owner="StatefulSet/db", cpu=i + 1, meta={"labels": each})
            for i, each in enumerate(labels)
        ]
        return [node("n"), db, *pods]

    assert entries(dump(2)) == []
    assert entries(dump(1)) == entries(dump(8)) == ["admission:StatefulSet"]


def test_a_field_that_is_removed_from_a_bare_pod_is_unchecked():
    selector = {"nodeSelector": {"a": "b"}}
    dump = [node("n", labels={"a": "b"}), dumped(running("p", "n", **selector))]
    assert entries(dump, [pod("p", **selector)]) == []
    assert entries(dump, [pod("p")]) == ["admission:Pod"]


def test_a_bare_pod_over_a_snapshot_is_unchecked():
    whole = dumped(running("p", "n"))
    saved = Redactor().redacted(kubesched.Pod.from_dict(whole))
    assert entries([node("n"), saved], [pod("p")]) == ["fields:Pod"]
    assert entries([node("n"), saved, whole], [pod("p")]) == []


def test_a_virtual_machine_needs_a_node_with_kvm():
    guest = resource("kubevirt.io/v1", "VirtualMachineInstance", domain={"devices": {}})
    plain = node("n", labels={"kubevirt.io/schedulable": "true"})
    assert "devices.kubevirt.io/kvm" in answer([plain, guest])["pods"][0]["message"]
    assert answer([machine(), guest])["failures"] == {}


@pytest.mark.parametrize("budget", [False, True])
def test_draining_a_new_resource_whose_operator_makes_a_budget_is_unchecked(budget):
    cluster = resource("postgresql.cnpg.io/v1", "Cluster", instances=2, enablePDB=budget)
    objects = [machine("a"), machine("b"), storage(), cluster]
    assert entries(objects) == []
    assert entries(objects, drain="a") == ["budgets:Cluster"] * budget


@pytest.mark.parametrize("plugins", [[], [{"name": "backup"}]])
def test_an_estimate_that_leaves_out_what_a_resource_asks_for_is_unchecked(plugins):
    cluster = resource("postgresql.cnpg.io/v1", "Cluster", instances=1, plugins=plugins)
    assert entries([machine(), cluster]) == ["estimate:Cluster"] * len(plugins)


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({"domain": {"cpu": {"model": "host-passthrough"}}}, []),
        ({"domain": {"cpu": {"model": "Skylake"}}}, ["estimate:VirtualMachineInstance"]),
        (
            {"domain": {}, "volumes": [{"name": "root", "dataVolume": {"name": "root"}}]},
            ["estimate:VirtualMachineInstance"],
        ),
    ],
)
def test_what_a_launcher_would_also_need_is_unchecked(spec, expected):
    instance = resource("kubevirt.io/v1", "VirtualMachineInstance", **spec)
    assert entries([machine(), instance]) == expected


def test_the_shared_claims_of_a_job_set_are_unchecked():
    def job(name, *mounts):
        container = {"name": "main", "volumeMounts": [{"name": each} for each in mounts]}
        return {
            "name": name,
            "template": {"spec": {"template": {"spec": {"containers": [container]}}}},
        }

    claim = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}
    template = {"metadata": {"name": "data"}, "spec": claim}
    job_set = resource(
        "jobset.x-k8s.io/v1alpha2",
        "JobSet",
        volumeClaimPolicies=[{"templates": [template]}],
        replicatedJobs=[job("reads", "data"), job("plain")],
    )
    result = kubesched.load(machine(), storage(), job_set).simulate()

    assert len(result.pods) == 2
    assert ["volumeClaimPolicies" in each["detail"] for each in result.unchecked] == [True]
