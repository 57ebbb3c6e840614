"""What a release does to a dump, however the two are given and whatever the dump leaves out."""

import itertools

import pytest

import kubesched
from tests.support.manifests import dumped, manifest, node, one_per_node, pod, pod_spec, workload
from tests.support.whatif import running

ROLLING = ("Deployment", "StatefulSet", "DaemonSet")
TOLERANT = [{"key": "dedicated", "operator": "Exists"}]
PORT = [{"containerPort": 80, "hostPort": 80}]


def answer(*files, **options):
    return kubesched.load(*files).simulate(fail_on_pending=True, **options).to_dict()


def failures(*files, **options):
    return answer(*files, allow_unchecked=["admission", "pods"], **options)["failures"]


def unsure(result):
    return [each["objects"] for each in result["unchecked"] if each["kind"] in ROLLING]


def pod_of(kind, **spec):
    owner, label = f"{kind}/web", "controller-revision-hash"
    if kind == "Deployment":
        owner, label = "ReplicaSet/web-abc", "pod-template-hash"
    meta = {"labels": {"app": "web", label: "abc"}}
    return dumped(running("web-0", "n", owner=owner, meta=meta, **spec))


def revision_of(kind, template, number=1):
    owner = {"apiVersion": "apps/v1", "kind": kind, "name": "web", "controller": True}
    return {
        "apiVersion": "apps/v1",
        "kind": "ControllerRevision",
        "metadata": {"name": f"web-{number}", "namespace": "default", "ownerReferences": [owner]},
        "revision": number,
        "data": {"spec": {"template": workload(kind, "web", template)["spec"]["template"]}},
    }


@pytest.mark.parametrize("kind", ROLLING)
@pytest.mark.parametrize("exported", [False, True])
def test_a_release_lies_over_the_dump_in_any_order(cli, kind, exported):
    release = workload(kind, "web", pod_spec(cpu=8))
    parts = (
        [node("n"), dumped(workload(kind, "web", pod_spec(cpu=1))), pod_of(kind, cpu=1)],
        [dumped(release) if exported else release],
    )
    for first, second in itertools.permutations(parts):
        later = cli.file("later.json", second)
        assert cli.json("simulate", first, "-f", later)["summary"]["pending"] == 1


@pytest.mark.parametrize("kind", ROLLING)
@pytest.mark.parametrize("field", [{"ports": PORT}, {"args": ["--old"]}])
def test_a_release_that_only_removes_a_field_rolls_out(kind, field):
    spec = {"containers": [pod_spec()["containers"][0] | field]}
    dump = [node("n"), pod_of(kind, **spec)]
    same, less = (answer(dump, [workload(kind, "web", pod_spec(**each))]) for each in (spec, {}))
    assert (len(same["pods"]), len(less["pods"])) == (0, 1)
    assert unsure(same) == unsure(less) == []


@pytest.mark.parametrize("kind", ROLLING)
@pytest.mark.parametrize(
    "field",
    [{"tolerations": TOLERANT}, {"nodeSelector": {"a": "b"}}, {"affinity": one_per_node("web")}],
)
def test_a_placement_rule_that_a_webhook_may_have_added_rolls_out_and_is_unchecked(kind, field):
    dump = [node("n", labels={"a": "b"}), pod_of(kind, **field)]
    same, less = (answer(dump, [workload(kind, "web", pod_spec(**each))]) for each in (field, {}))
    assert (len(same["pods"]), len(less["pods"])) == (0, 1)
    assert (unsure(same), unsure(less)) == ([], [[f"{kind} default/web"]])


def test_a_removed_field_that_admission_could_have_added_is_unchecked():
    dump, release = [node("n"), pod_of("Deployment", cpu=1)], [workload("Deployment", "web")]
    result = answer(dump, release)
    assert (result["pods"], unsure(result)) == ([], [["Deployment default/web"]])

    limits = {"limits": [{"type": "Container", "defaultRequest": {"cpu": 1}}]}
    result = answer([*dump, dumped(manifest("LimitRange", "l", spec=limits))], release)
    assert (result["pods"], unsure(result)) == ([], [])


@pytest.mark.parametrize("kind", ["StatefulSet", "DaemonSet"])
def test_a_template_that_was_edited_in_the_dump_rolls_out(kind):
    def dump(cpu, *revisions):
        # A webhook has doubled the pod's request.
        return [
            node("n"),
            dumped(workload(kind, "web", pod_spec(cpu=cpu))),
            pod_of(kind, cpu=2),
            *revisions,
        ]

    revisions = revision_of(kind, pod_spec(cpu=1), 2), revision_of(kind, pod_spec(cpu=8), 1)
    unedited, edited, unknown = map(answer, (dump(1, *revisions), dump(8, *revisions), dump(8)))
    assert (unedited["pods"], unedited["failures"]) == ([], {})
    assert edited["failures"]["pending"] == 1
    assert (unknown["pods"], unsure(unknown)) == ([], [[f"{kind} default/web"]])


def test_a_mistyped_object_fails_the_gate_and_is_not_applied():
    mistyped = pod("p", nodeselector={"disk": "ssd"})
    in_scenario = {"events": [{"at": "1s", "apply": mistyped}]}
    for result in answer([node("n"), mistyped]), answer([node("n")], scenario=in_scenario):
        assert (result["failures"], result["pods"]) == ({"refused": 1}, [])
        assert "spec.nodeselector" in result["refused"][0]["reason"]
    assert failures([node("n"), pod("p", workloadRef={"name": "a"})]) == {"unchecked": 1}


def job(image, annotations=()):
    made = workload("Job", "migrate", pod_spec(image=image))
    made["metadata"]["annotations"] = dict(annotations)
    return made


@pytest.mark.parametrize(
    ("release", "refused", "pods"),
    [
        (job("app:1"), 0, 0),
        (job("app:2"), 1, 0),
        (job("app:1", {"helm.sh/hook": "pre-upgrade"}), 0, 1),
        (job("app:2", {"helm.sh/hook": "pre-upgrade"}), 0, 1),
        (
            job(
                "app:2",
                {"helm.sh/hook": "pre-upgrade", "helm.sh/hook-delete-policy": "hook-failed"},
            ),
            1,
            0,
        ),
        (job("app:2", {"argocd.argoproj.io/hook": "PreSync"}), 0, 1),
        (job("app:2", {"argocd.argoproj.io/sync-options": "Force=true,Replace=true"}), 0, 1),
        (job("app:2", {"kustomize.toolkit.fluxcd.io/force": "enabled"}), 0, 1),
    ],
)
@pytest.mark.parametrize("with_job", [True, False])
def test_a_job_is_made_again_only_if_its_tool_deletes_it_first(release, refused, pods, with_job):
    done = running(
        "migrate-a", "n", owner="Job/migrate", app="migrate", status={"phase": "Succeeded"}
    )
    complete = {"status": {"succeeded": 1, "conditions": [{"type": "Complete", "status": "True"}]}}
    result = answer([node("n"), done, *[dumped(job("app:1")) | complete] * with_job], [release])
    assert (len(result["refused"]), len(result["pods"])) == (refused, pods)


def test_a_workload_that_is_deleted_first_needs_no_room_for_a_surge():
    dump = [
        node("n"),
        dumped(workload("Deployment", "web", pod_spec(cpu=3))),
        pod_of("Deployment", cpu=3),
    ]
    release = workload("Deployment", "web", pod_spec(cpu=3))
    release["spec"]["selector"]["matchLabels"]["tier"] = "front"
    assert failures(dump, [release]) == {"refused": 1}
    for action in "apply", "patch":
        assert failures(dump, scenario={"events": [{"at": "1s", action: release}]}) == {
            "refused": 1
        }
    release["metadata"]["annotations"] = {"argocd.argoproj.io/sync-options": "Replace=true"}
    assert failures(dump, [release]) == {}


def with_port(raw):
    raw["spec"]["containers"][0]["ports"] = PORT
    return raw


def under(condition):
    made = node("n")
    made["status"]["conditions"] = [{"type": condition, "status": "True"}]
    return made


@pytest.mark.parametrize(
    ("host", "spec", "reason"),
    [
        (node("n"), pod_spec(cpu=3), None),
        (node("n"), pod_spec(cpu=4), "no room for it (cpu)"),
        (node("n"), pod_spec(resources={"limits": {"example.com/unlisted": 1}}), None),
        (node("n"), pod_spec(nodeSelector={"disk": "ssd"}), "does not match"),
        (node("n"), with_port(pod("p"))["spec"], "host port 80/TCP"),
        (node("n", taints=[{"key": "a", "effect": "NoExecute"}]), pod_spec(), "taint a:NoExecute"),
        (node("n", taints=[{"key": "a", "effect": "NoSchedule"}]), pod_spec(), None),
        (node("n", unschedulable=True), pod_spec(), None),
        (
            node("n", labels={"kubernetes.io/os": "linux"}),
            pod_spec(os={"name": "windows"}),
            "runs linux",
        ),
        (under("DiskPressure"), pod_spec(cpu=1), "DiskPressure"),
        (under("DiskPressure"), pod_spec(priorityClassName="system-node-critical"), None),
        (under("MemoryPressure"), pod_spec(), "MemoryPressure"),
        (under("MemoryPressure"), pod_spec(cpu=1), None),
    ],
)
@pytest.mark.parametrize("kind", ["Pod", "Deployment"])
def test_a_pod_that_names_its_node_gets_the_kubelets_admission(host, spec, reason, kind):
    spec = spec | {"nodeName": "n"}
    pinned = manifest("Pod", "p", spec=spec) if kind == "Pod" else workload(kind, "p", spec)
    neighbour = with_port(running("old", "n", cpu=1, tolerations=[{"operator": "Exists"}]))
    refused = answer([host, neighbour, pinned])["refused"]
    assert [reason in each["reason"] for each in refused] == [True] * bool(reason)


def test_a_refused_pod_takes_no_room():
    pinned = pod_spec(cpu=3, nodeName="n")
    pods = [manifest("Pod", name, spec=pinned) for name in "ab"]
    for given in pods, [workload("Deployment", "web", pinned, replicas=2)]:
        assert failures([node("n"), *given, pod("small", cpu=1)]) == {"refused": 1}
    assert failures([node("n"), pod("p", nodeName="absent")]) == {"refused": 1}


def test_a_controller_tries_again_when_the_node_has_room():
    objects = [node("n"), running("old", "n", cpu=3, meta={"namespace": "lab"})]
    objects.append(workload("Deployment", "web", pod_spec(cpu=3, nodeName="n")))
    gone = {"at": "1s", "delete": {"kind": "Pod", "name": "old", "namespace": "lab"}}
    assert failures(objects) == {"refused": 1}
    assert failures(objects, scenario={"events": [gone]}) == {}


def test_a_patch_of_the_image_keeps_the_requests():
    patch = {"kind": "Deployment", "metadata": {"name": "web"}}
    patch["spec"] = {"template": {"spec": {"containers": [{"name": "app", "image": "app:2"}]}}}
    objects = [node("n"), workload("Deployment", "web", pod_spec(cpu=3))]
    scenario = {"events": [{"at": "1s", "patch": patch}]}
    assert failures(objects, scenario=scenario) == {"pending": 1, "stalled": 1}


def test_a_release_that_suspends_or_resumes_a_job_does_so_in_any_order():
    for suspend in True, False:
        parts = (
            [dumped(workload("Job", "j", suspend=not suspend))],
            [workload("Job", "j", suspend=suspend)],
        )
        for order in itertools.permutations(parts):
            assert len(answer([node("n")], *order)["unexpanded"]) == suspend


def test_a_budget_of_an_old_api_version_is_unchecked():
    old = manifest("PodDisruptionBudget", "b") | {"apiVersion": "policy/v1beta1"}
    assert failures([node("n"), old]) == {"unchecked": 1}
