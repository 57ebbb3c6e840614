"""`kubesched explain` on dumps of clusters that are untidy, and on dumps that lack something."""

import pytest

from kubesched.testing import node, pod
from tests.explain.test_command import CLAIM, PENDING, REAL_NODE, RUNNING, ranked, stuck
from tests.support.manifests import dumped, manifest

ZONE = "topology.kubernetes.io/zone"
NONE = "0/1 nodes are available: "
NO_CPU = stuck(f"{NONE}1 Insufficient cpu.")
SYSTEM = pod("proxy", namespace="kube-system", on="a", status=RUNNING)
CLASS = manifest(
    "StorageClass", "disk", provisioner="csi.example", volumeBindingMode="WaitForFirstConsumer"
)


def claim(annotations=()):
    spec = {"storageClassName": "disk", "accessModes": ["ReadWriteOnce"]}
    meta = {"annotations": dict(annotations)}
    return dumped(manifest("PersistentVolumeClaim", "data", meta=meta, spec=spec))


def repelling(topology_key, **more):
    term = {"topologyKey": topology_key, "labelSelector": {"matchLabels": {"app": "x"}}, **more}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": [term]}
    return {"affinity": {"podAntiAffinity": required}}


def in_namespaces(labels):
    return repelling(ZONE, namespaceSelector={"matchLabels": labels})


ELSEWHERE = pod("far", on="gone", status=RUNNING)


@pytest.mark.parametrize(
    ("objects", "why"),
    [
        ([pod("p", status=NO_CPU), pod("q", namespace="x", status=NO_CPU)], "has a node"),
        ([SYSTEM, pod("p", spec=in_namespaces({"team": "a"}), status=NO_CPU)], "no Namespaces"),
        ([SYSTEM, ELSEWHERE, pod("p", spec=repelling(ZONE), status=NO_CPU)], "such as gone"),
        (
            [SYSTEM, ELSEWHERE.patched({"spec": repelling(ZONE)}), pod("p", status=NO_CPU)],
            "such as gone",
        ),
        ([SYSTEM, claim(), pod("p", spec=CLAIM, status=NO_CPU)], "files hold no StorageClass"),
        ([SYSTEM, CLASS, pod("p", spec=CLAIM, status=NO_CPU)], "the files hold no claims"),
    ],
)
def test_what_a_dump_lacks_makes_the_outcome_unknown(explain, objects, why):
    answer = explain.on(REAL_NODE, *objects).pod("p")

    assert answer["outcome"] == "unknown"
    assert why in answer["hidden"][0]


@pytest.mark.parametrize(
    ("objects", "outcome"),
    [
        ([ELSEWHERE, pod("p", status=NO_CPU)], "fits"),
        (
            [pod("p", spec=in_namespaces({"kubernetes.io/metadata.name": "a"}), status=NO_CPU)],
            "fits",
        ),
        (
            [
                CLASS,
                pod("p", spec=CLAIM, status=stuck(f'{NONE}persistentvolumeclaim "data" not found')),
            ],
            "unschedulable",
        ),
        (
            [CLASS, pod("p", spec=CLAIM, status=stuck("no nodes available to schedule pods"))],
            "unschedulable",
        ),
        (
            [
                claim(),
                pod(
                    "p", spec=CLAIM, status=stuck(f"{NONE}unbound immediate PersistentVolumeClaims")
                ),
            ],
            "unschedulable",
        ),
    ],
)
def test_what_cannot_matter_or_the_cluster_lacks_too_hides_nothing(explain, objects, outcome):
    assert explain.on(REAL_NODE, SYSTEM, *objects).pod("p")["outcome"] == outcome


@pytest.mark.parametrize(
    ("api_version", "keys"),
    [
        ("v1", ("involvedObject", "message", "reportingComponent")),
        ("events.k8s.io/v1", ("regarding", "note", "reportingController")),
    ],
)
def test_an_autoscaler_is_quoted_though_the_scheduler_spoke_later(explain, api_version, keys):
    def event(reporter, message, minute):
        fields = zip(keys, ({"kind": "Pod", "name": "p"}, message, reporter), strict=True)
        return dict(fields) | {
            "apiVersion": api_version,
            "kind": "Event",
            "metadata": {"name": reporter},
            "reason": "FailedScheduling",
            "eventTime": f"2026-01-01T00:0{minute}:00.000000Z",
        }

    events = event("karpenter", "over the limits", 1), event("default-scheduler", "no cpu", 2)

    said = explain.on(node("a"), pod("p", cpu=9, status=NO_CPU), *events).pod()["said"]

    assert [each["source"] for each in said] == ["PodScheduled", "karpenter"]
    assert said[1]["message"] == "over the limits"


def test_a_pod_that_waits_for_its_volume_is_not_said_to_fit(explain):
    held = pod("p", spec=CLAIM | {"schedulerName": "other"}, status=PENDING)
    objects = node("a"), CLASS, claim({"volume.kubernetes.io/selected-node": "a"}), held

    text = explain.on(*objects).text()

    assert text.startswith("default/p waits for csi.example to make the volume of data for a.")
    assert "fits" not in text
    assert "has not looked" not in text
    assert "a volume is still to be provisioned" in explain.on(*objects, pod("q")).text()


@pytest.mark.parametrize(("selected", "cpu"), [("a", 9), ("gone", 1)])
def test_the_provisioner_is_not_blamed_if_the_chosen_node_will_not_do(explain, selected, cpu):
    chosen = claim({"volume.kubernetes.io/selected-node": selected})

    text = explain.on(node("a"), CLASS, chosen, pod("p", cpu=cpu, spec=CLAIM, status=NO_CPU)).text()

    assert text.startswith("default/p is Pending: the only node cannot take it.")


def test_the_overview_keeps_apart_pods_of_which_the_cluster_knows_more(explain):
    foreign = pod("f", spec={"schedulerName": "volcano"}, status=PENDING)

    text = explain.on(node("a"), foreign, pod("s", status=NO_CPU), pod("p")).text()

    assert "would fit now (names the scheduler volcano) default/f" in text
    assert "would fit now (the cluster said: Insufficient cpu) default/s" in text
    assert "would fit now default/p" in text


def test_a_mistyped_namespace_gets_no_silent_all_clear(explain):
    result = explain.on(node("a"), pod("p", namespace="shop")).run("-n", "shpo")

    assert "nothing is in the namespace 'shpo'. Did you mean shop?" in result.stderr


def test_a_node_that_is_not_there_is_not_blamed_on_its_kubelet(explain):
    text = explain.on(node("a"), pod("p", on="w9", status=PENDING)).text("p")

    assert text.startswith("default/p names a node that is not there. The files have no node w9.")
    assert "kubelet" not in text


@pytest.mark.parametrize("allowed", [0, 1])
def test_a_preemption_that_breaks_a_budget_is_pointed_out(explain, allowed):
    status = {"disruptionsAllowed": allowed, "observedGeneration": 1}
    budget = dumped(manifest("PodDisruptionBudget", "b", spec={"selector": {}}, status=status))

    explain.on(node("a"), budget, ranked("low", 1, cpu=3, on="a"), ranked("p", 9, cpu=2))

    assert ("default/low breaks a PodDisruptionBudget" in explain.text()) == (not allowed)


@pytest.mark.parametrize(("cpu", "enough"), [(2, True), (3, False)])
def test_room_that_a_terminating_pod_holds_is_pointed_out(explain, cpu, enough):
    leaving = pod("old", cpu=2, on="a", status=RUNNING)
    leaving = leaving.patched({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}})

    explain.on(node("a", cpu=4), leaving, pod("stays", cpu=2, on="a"), pod("p", cpu=cpu))

    assert ("pods are gone, such as default/old" in explain.text()) == enough
