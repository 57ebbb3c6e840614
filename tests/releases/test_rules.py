"""Each rule that differs between releases, on both sides of the release that changed it."""

import asyncio

import pytest

from kubesched import Features, InputError, Node, Plugin, Pod, Status
from kubesched.objects.features import RELEASES
from kubesched.objects.node import ZONE_LABEL
from kubesched.objects.storage import CSIDriver
from kubesched.scheduler.config import load_config
from kubesched.testing import Cluster, node, pod
from tests.support import volumes
from tests.support.volumes import DRIVER, capacity, claim, feasible, storage_class, user, volume

MIB = 2**20


def cluster_of(release, *objects, **options):
    return Cluster(*objects, emulated_version=release, **options).run()


def scores(cluster, probe, plugin):
    nodes = cluster.explain(probe)["nodes"]
    return {name: each["scores"].get(plugin) for name, each in nodes.items()}


def causes(cluster, probe, node_name):
    found = cluster.explain(probe)["nodes"][node_name]["causes"]
    return [(each["kind"], each["summary"]) for each in found]


def container(name, cpu=None, **fields):
    return {"name": name, "image": "app", "resources": {"requests": cpu and {"cpu": cpu}}, **fields}


NO_VICTIMS = "preemption: 0/1 nodes are available: 1 No preemption victims found for incoming pod."
NO_HELP = "preemption: 0/1 nodes are available: 1 Preemption is not helpful for scheduling."


@pytest.mark.parametrize(
    ("release", "suffix"),
    [
        ("1.32", NO_VICTIMS),
        ("1.33", NO_VICTIMS),
        ("1.34", f"no new claims to deallocate, {NO_HELP}"),
        ("1.36", f"no new claims to deallocate, {NO_HELP}"),
        ("1.37", NO_HELP),
    ],
)
def test_a_pod_that_is_larger_than_the_node(release, suffix):
    cluster = cluster_of(release, node("a"), pod("big", cpu=8))

    assert cluster.message("big") == f"0/1 nodes are available: 1 Insufficient cpu. {suffix}"


@pytest.mark.parametrize(
    ("release", "reasons"),
    [
        (
            "1.33",
            "1 node(s) had untolerated taint {gpu: }, 2 node(s) had untolerated taint {team: a}.",
        ),
        ("1.34", "3 node(s) had untolerated taint(s)."),
    ],
)
def test_the_taint_reason(release, reasons):
    taints = {"a": ["team=a", "gpu"], "b": ["team=a"], "c": ["soft:PreferNoSchedule", "gpu"]}
    cluster = cluster_of(release, *(node(name, taints=taints[name]) for name in taints), pod("p"))

    assert cluster.message("p").startswith(f"0/3 nodes are available: {reasons}")


@pytest.mark.parametrize(
    ("release", "name", "reason"),
    [
        ("1.32", "far", "node(s) had volume node affinity conflict"),
        ("1.33", "far", "node(s) didn't match PersistentVolume's node affinity"),
        ("1.33", "solo", "node has pod using PersistentVolumeClaim with the same name"),
        ("1.34", "solo", "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod"),
    ],
)
def test_volume_reasons(release, name, reason):
    cluster = cluster_of(
        release,
        node("a"),
        *volumes.bound("far", on="elsewhere"),
        *volumes.bound("solo", accessModes=["ReadWriteOncePod"]),
        user("holder", "solo", on="a"),
        user("p", name),
    )

    assert f"1 {reason}" in cluster.message("p")


@pytest.mark.parametrize(("release", "pending"), [("1.33", []), ("1.34", ["second"])])
def test_a_sidecar_holds_its_host_port(release, pending):
    ports = [{"containerPort": 80, "hostPort": 80}]
    spec = {"initContainers": [container("proxy", restartPolicy="Always", ports=ports)]}

    cluster = cluster_of(release, node("a"), pod("first", spec=spec), pod("second", spec=spec))

    assert cluster.pending() == pending


@pytest.mark.parametrize(("release", "fits"), [("1.33", ["a"]), ("1.34", []), ("1.37", [])])
def test_a_negative_namespace_selector_takes_in_what_it_excludes(release, fits):
    others = {"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["default"]}
    term = {
        "labelSelector": {},
        "namespaceSelector": {"matchExpressions": [others]},
        "topologyKey": "kubernetes.io/hostname",
    }
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    cluster = cluster_of(release, node("a"), pod("neighbour", on="a"))

    assert feasible(cluster, pod("p", spec={"affinity": affinity})) == fits


@pytest.mark.parametrize(
    ("release", "balance", "winner"),
    [("1.35", {"a": 90, "b": 84}, "a"), ("1.36", {"a": 70, "b": 79}, "b")],
)
def test_balance_is_of_the_result_or_of_the_change(release, balance, winner):
    cluster = cluster_of(
        release,
        *(node(name, cpu=8) for name in "ab"),
        pod("even", cpu=2, memory="4Gi", on="a"),
        pod("uneven", cpu=0, memory="8Gi", on="b"),
    )
    probe = pod("p", cpu=2, memory="1Gi")

    assert scores(cluster, probe, "NodeResourcesBalancedAllocation") == balance
    assert cluster.explain(probe)["node"] == winner


@pytest.mark.parametrize(
    ("release", "balance"),
    [("1.32", [75, 100]), ("1.33", [None, None]), ("1.36", [None, None])],
)
def test_balance_of_a_pod_that_asks_for_nothing(release, balance):
    cluster = cluster_of(release, node("a"), node("b"), pod("uneven", cpu=2, on="a"))

    assert [*scores(cluster, pod("p"), "NodeResourcesBalancedAllocation").values()] == balance


@pytest.mark.parametrize(("release", "score"), [("1.35", 0), ("1.36", 48), ("1.37", 24)])
def test_an_image_volume_draws_its_pod(release, score):
    images = [{"names": ["model:latest"], "sizeBytes": 1000 * MIB}]
    cluster = cluster_of(release, node("a", status={"images": images}), node("b"))

    probe = user("p", {"image": {"reference": "model"}})

    assert scores(cluster, probe, "ImageLocality") == {"a": score, "b": 0}


def sizes(allocated, actual, **fields):
    reported = {"allocatedResources": allocated and {"cpu": allocated}}
    return fields | reported | {"resources": actual and {"requests": {"cpu": actual}}}


INFEASIBLE = {
    "conditions": [{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}]
}
RESIZES = {
    "crossed": (
        {"containers": [container("x", "2"), container("y", "1")]},
        {"containerStatuses": [sizes("1", "1", name="x"), sizes("2", "2", name="y")]},
    ),
    "only allocated": (
        {"containers": [container("x", "1")]},
        {"containerStatuses": [sizes("3", None, name="x")]},
    ),
    "init container": (
        {"containers": [container("x", "1")], "initContainers": [container("i", "1")]},
        {"initContainerStatuses": [sizes("5", "5", name="i")]},
    ),
    "infeasible": (
        {"containers": [container("x", "6"), container("unreported", "2")]},
        {"containerStatuses": [sizes("1", "1", name="x")], **INFEASIBLE},
    ),
    "the pod's own totals": (
        {"containers": [container("x", "1")]},
        {"containerStatuses": [sizes("2", "2", name="x")], **sizes("3", "4")},
    ),
    "pod-level": ({"resources": {"requests": {"cpu": "1"}}}, sizes("3", "2")),
    "pod-level, infeasible": (
        {"resources": {"requests": {"cpu": "7"}}},
        sizes("3", "2") | INFEASIBLE,
    ),
}


@pytest.mark.parametrize(
    ("resize", "cpus"),
    [
        ("crossed", (3, 4, 3)),
        ("only allocated", (1, 1, 3)),
        ("init container", (1, 1, 5)),
        ("infeasible", (8, 3, 1)),
        ("the pod's own totals", (1, 2, 4)),
        ("pod-level", (1, 3, 3)),
        ("pod-level, infeasible", (7, 3, 3)),
    ],
)
def test_what_a_pod_holds_while_it_is_resized(resize, cpus):
    spec, status = RESIZES[resize]
    resized = pod("resized", on="a", spec=spec, status=status)

    def held(release):
        cluster = cluster_of(release, node("a", cpu=8), resized)
        [cause] = cluster.explain(pod("p", cpu=9))["nodes"]["a"]["causes"]
        return cause["values"]["requested"] / 1000

    assert (held("1.32"), held("1.36"), held("1.37")) == cpus


@pytest.mark.parametrize(
    ("operator", "limit", "value", "tolerated"),
    [
        ("Gt", "900", "950", True),
        ("Gt", "900", "900", False),
        ("Gt", "900", "1000", True),
        ("Lt", "900", "-5", True),
        ("Lt", "900", "900", False),
        ("Gt", "900", "0950", False),
        ("Gt", "+900", "950", False),
        ("Gt", "900", "950.5", False),
        ("Gt", "900", str(2**63), False),
        ("Lt", "900", "", False),
    ],
)
def test_tolerations_compare_numbers(operator, limit, value, tolerated):
    cluster = cluster_of("1.35", node("a", taints=[f"sla={value}"]))
    toleration = {"key": "sla", "operator": operator, "value": limit}

    assert bool(feasible(cluster, pod("p", spec={"tolerations": [toleration]}))) == tolerated


RESTART_ALL = [{"action": "RestartAllContainers", "exitCodes": {"operator": "In", "values": [1]}}]
MOUNTS = [{"name": "v", "mountPath": "/v", "bindMountOptions": ["noexec"]}]
NEEDS = {
    "RestartAllContainersOnContainerExits": {
        "initContainers": [container("i", restartPolicyRules=RESTART_ALL)]
    },
    "UserNamespacesHostNetworkSupport": {"hostNetwork": True, "hostUsers": False},
    "VolumeBindMountOptions": {"containers": [container("x", volumeMounts=MOUNTS)]},
}


@pytest.mark.parametrize("feature", NEEDS)
def test_a_pod_waits_until_a_node_declares_what_it_needs(feature):
    needy = pod("needy", spec=NEEDS[feature])
    cluster = cluster_of("1.36", node("a"), needy, pod("plain", spec={"hostUsers": False}))

    assert cluster.pending() == ["needy"]
    assert "1 node(s) didn't match Pod's required features." in cluster.message("needy")
    assert causes(cluster, "needy", "a") == [("node-feature", f"the kubelet lacks {feature}")]

    cluster.patch(Node, "a", {"status": {"declaredFeatures": ["Other", feature]}})

    assert cluster.run().pending() == []
    assert cluster_of("1.35", node("a"), needy).pending() == []


def required_driver():
    driver = volumes.csi_driver(tracks_capacity=False)
    return driver | {"spec": {"preventPodSchedulingIfMissing": True}}


@pytest.mark.parametrize(
    "mend",
    [
        pytest.param(lambda cluster: cluster.add(volumes.csi_node("a")), id="a CSINode comes"),
        pytest.param(lambda cluster: cluster.add(volumes.csi_node("b")), id="it gains the driver"),
        pytest.param(lambda cluster: cluster.delete(CSIDriver, DRIVER), id="the CSIDriver goes"),
        pytest.param(lambda cluster: cluster.add(volumes.csi_driver()), id="the field goes"),
    ],
)
def test_a_pod_waits_for_a_required_csi_driver(mend):
    others = volumes.csi_node("b", 0, driver="other.example.com")
    storage = required_driver(), others, *volumes.bound("data")
    cluster = cluster_of("1.37", node("a"), node("b"), *storage, user("p", "data"))

    assert f"2 {DRIVER} CSI driver is not installed on the node. " in cluster.message("p")
    assert "2 No preemption victims found" in cluster.message("p")
    assert causes(cluster, "p", "a") == [
        ("missing-driver", f"CSI driver {DRIVER} is not installed")
    ]

    mend(cluster)

    assert cluster.run().pending() == []


def zones():
    return [node(name, zone=name) for name in "abc"]


def test_most_free_storage_wins():
    cluster = cluster_of(
        "1.37",
        *zones(),
        storage_class("fast", DRIVER),
        volumes.csi_driver(),
        *(
            capacity(name, size, {ZONE_LABEL: name})
            for name, size in [("a", "100Gi"), ("b", "15Gi")]
        ),
        capacity("c", "40Gi", {ZONE_LABEL: "c"}),
        volume("ready-made", "40Gi", on="c", storageClassName="fast"),
        *(claim(name, "10Gi", storageClassName="fast") for name in ("one", "two")),
    )

    # Both against one capacity on a and b. On c, only the claim that gets the volume counts.
    assert scores(cluster, user("p", "one", "two"), "VolumeBinding") == {"a": 80, "b": 0, "c": 75}


def local_volumes():
    return (
        *zones()[:2],
        *(storage_class(name) for name in ("local", "other")),
        volume("a1", "10Gi", on="a"),
        volume("b1", "100Gi", on="b"),
        volume("shared", "20Gi", storageClassName="other"),
        claim("one"),
        claim("two", storageClassName="other"),
    )


@pytest.mark.parametrize(
    ("release", "gates", "shape", "expected"),
    [
        ("1.36", {}, None, {"a": None, "b": None}),
        ("1.37", {}, None, {"a": 63, "b": 85}),
        ("1.34", {"StorageCapacityScoring": True}, None, {"a": 63, "b": 85}),
        (
            "1.37",
            {},
            [{"utilization": 0, "score": 0}, {"utilization": 100, "score": 10}],
            {"a": 38, "b": 15},
        ),
    ],
)
def test_the_storage_score_is_the_rounded_mean_over_classes(release, gates, shape, expected):
    args = shape and {"VolumeBinding": {"shape": shape}}
    cluster = cluster_of(release, *local_volumes(), feature_gates=gates, args=args)

    assert scores(cluster, user("p", "one", "two"), "VolumeBinding") == expected


@pytest.mark.parametrize(
    ("release", "point", "message"),
    [("1.36", {"score": 1}, "needs the gate"), ("1.37", {"score": 11}, "must be from 0 to 10")],
)
def test_a_shape_that_cannot_be_used_is_refused(release, point, message):
    with pytest.raises(InputError, match=message):
        cluster_of(release, args={"VolumeBinding": {"shape": [point]}})


def test_the_default_profiles():
    profiles = {each: load_config(features=Features.of(each)).profiles[0] for each in RELEASES}
    filters = {release: profile.points["filter"] for release, profile in profiles.items()}

    assert filters["1.32"] == filters["1.33"] == filters["1.34"][:-1]
    assert filters["1.35"] == [*filters["1.33"], "DynamicResources"]
    assert filters["1.36"] == [*filters["1.35"], "NodeDeclaredFeatures"]
    assert filters["1.37"] == ["NodeName", "NodeUnschedulable", *filters["1.36"][2:]]
    assert profiles["1.35"].weights["DynamicResources"] == 2


@pytest.mark.parametrize(
    ("release", "suffix"),
    [
        ("1.36", ""),
        (
            "1.37",
            " preemption: found a potential placement for pod on node a, preempting 1 victims",
        ),
    ],
)
def test_the_message_of_a_successful_preemption(release, suffix):
    cluster = cluster_of(release, node("a"), pod("low", cpu=4, on="a"), pod("p", cpu=4, priority=9))

    [failure] = [each.note for each in cluster.events if each.reason == "FailedScheduling"]
    assert failure == f"0/1 nodes are available: 1 Insufficient cpu.{suffix}"


@pytest.mark.parametrize(
    ("release", "reasons"),
    [("1.32", ["Preempted", "FailedScheduling"]), ("1.33", ["FailedScheduling", "Preempted"])],
)
def test_victims_are_evicted_within_or_after_the_attempt(release, reasons):
    cluster = cluster_of(release, node("a"), pod("low", cpu=4, on="a"), pod("p", cpu=4, priority=9))

    assert [each.reason for each in cluster.events][:2] == reasons
    assert cluster.run_for(60).pods_on("a") == ["p"]
    assert cluster.attempts("p") == 2


class Slow(Plugin):
    """Takes 20 s in PreBind, and then fails if the pod's labels say so."""

    def pre_bind_pre_flight(self, state, pod, node_name):
        answers = {"skip": Status.skip(), "error": Status.error("no flight")}
        return answers.get(pod.labels.get("preflight"))

    async def pre_bind(self, state, pod, node_name):
        await asyncio.sleep(20)
        return Status.error("too slow") if "fails" in pod.labels else None


class Held(Plugin):
    def permit(self, state, pod, node_name):
        return Status.wait(20)


def nomination(cluster, name="p"):
    return cluster.get(Pod, name).status.nominated_node_name


@pytest.mark.parametrize("plugin", [Slow, Held])
@pytest.mark.parametrize(("release", "nominated"), [("1.34", ""), ("1.35", "a")])
def test_a_pod_that_waits_to_be_bound_is_nominated(release, nominated, plugin):
    cluster = cluster_of(release, node("a"), pod("p"), plugins=[plugin])

    assert (cluster.node_of("p"), nomination(cluster)) == (None, nominated)


def test_the_nomination_ends_with_the_binding_cycle():
    pods = pod("p"), pod("failing", labels={"fails": "yes"})
    cluster = cluster_of("1.35", node("a"), *pods, plugins=[Slow]).run_for(20.5)

    assert (cluster.node_of("p"), nomination(cluster)) == ("a", "")
    assert (cluster.node_of("failing"), nomination(cluster, "failing")) == (None, "")


def test_pre_flight_drops_pre_bind_or_fails_the_cycle():
    pods = (pod(name, labels={"preflight": name}) for name in ("skip", "error"))
    cluster = cluster_of("1.35", node("a"), *pods, plugins=[Slow])

    assert cluster.pending() == ["error"]
    assert cluster.message("error") == 'running PreBindPreFlight plugin "Slow": no flight'


@pytest.mark.parametrize(("source", "writes"), [({"emptyDir": {}}, 0), ("old", 0), ("new", 1)])
def test_only_an_unbound_claim_costs_a_nomination(source, writes):
    class Watching(Plugin):
        nominated = []

        def setup(self):
            self.handle.cluster.objects(Pod).subscribe(self.changed)

        def post_bind(self, state, pod, node_name):
            pass

        def changed(self, old, new):
            self.nominated += filter(None, [new.status.nominated_node_name])

    storage = storage_class(), volume("free"), claim("new"), *volumes.bound("old")
    cluster = cluster_of("1.35", node("a"), *storage, user("p", source), plugins=[Watching])

    assert cluster.run_for(5).node_of("p") == "a"
    assert Watching.nominated == ["a"] * writes


@pytest.mark.parametrize(("release", "left"), [("1.35", []), ("1.36", ["low"])])
def test_a_victim_in_pre_bind_is_deleted_or_only_sent_back(release, left):
    cluster = cluster_of(release, node("a"), pod("low", cpu=4), plugins=[Slow])

    cluster.add(pod("p", cpu=4, priority=9, labels={"preflight": "skip"}))

    assert cluster.run_for(5).pods_on("a") == ["p"]
    assert cluster.pending() == left
    notes = [each.note for each in cluster.events if each.regarding.name == "low"]
    assert ("preempted by DefaultPreemption" in notes) == bool(left)


@pytest.mark.parametrize(("release", "at_once"), [("1.32", None), ("1.33", "a")])
def test_an_idle_scheduler_cuts_a_backoff_short(release, at_once):
    cluster = cluster_of(release, node("small", cpu=1), pod("p", cpu=2))

    cluster.add(node("a"))

    assert cluster.run().node_of("p") == at_once
    assert cluster.run_for(3).node_of("p") == "a"


@pytest.mark.parametrize(("hints", "attempts"), [(True, 1), (False, 4)])
def test_without_hints_each_registered_event_costs_an_attempt(hints, attempts):
    gates = {"SchedulerQueueingHints": hints}
    cluster = cluster_of("1.33", node("a"), pod("p", cpu=8), feature_gates=gates)

    for name in "bcd":
        cluster.add(node(name))
        cluster.run_for(15)

    assert cluster.attempts("p") == attempts


@pytest.mark.parametrize(("release", "observed"), [("1.33", 0), ("1.34", 3)])
def test_the_condition_observes_the_generation(release, observed):
    big = pod("p", cpu=8).patched({"metadata": {"generation": 3}})

    condition = cluster_of(release, node("a"), big).get(Pod, "p").condition("PodScheduled")

    assert condition.observed_generation == observed
