"""Advice names the value to write, and is sound as well as true."""

import pytest

from kubesched.testing import node, pod


def container(name, cpu, **more):
    return {"name": name, "image": "app", "resources": {"requests": {"cpu": cpu}}, **more}


def lowered(advice):
    return {each["container"]: each["to"] for each in advice["requests"]}


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        pytest.param({"containers": [container("app", "5")]}, {"app": "4"}, id="one container"),
        pytest.param(
            {"containers": [container("log", "1"), container("app", "3500m")]},
            {"app": "3"},
            id="the one that loses the least share",
        ),
        pytest.param(
            {"containers": [container("a", "4"), container("b", "4")]},
            {"a": "2", "b": "2"},
            id="both, when neither is enough",
        ),
        pytest.param(
            {"containers": [container("app", "1")], "initContainers": [container("setup", "6")]},
            {"setup": "4"},
            id="an init container",
        ),
        pytest.param(
            {"containers": [container("app", "5")], "initContainers": [container("setup", "6")]},
            {"app": "4", "setup": "4"},
            id="two peaks",
        ),
        pytest.param(
            {
                "containers": [container("app", "1")],
                "initContainers": [
                    container("proxy", "1", restartPolicy="Always"),
                    container("setup", "3500m"),
                ],
            },
            {"setup": "3"},
            id="an init container beside a sidecar",
        ),
        pytest.param(
            {"containers": [container("app", "4")], "overhead": {"cpu": "250m"}},
            {"app": "3750m"},
            id="overhead",
        ),
        pytest.param(
            {"containers": [container("app", "1")], "resources": {"requests": {"cpu": "6"}}},
            {None: "4"},
            id="pod level",
        ),
        pytest.param(
            {"containers": [container("app", "5")], "resources": {"requests": {"cpu": "6"}}},
            {None: "4", "app": "4"},
            id="pod level, which may not fall below its containers",
        ),
    ],
)
def test_which_request_to_lower(explain, spec, expected):
    answer = explain.on(node("a", cpu=4), pod("p", spec=spec, status={"phase": "Pending"})).pod()

    assert list(map(lowered, answer["advice"])) == [expected]


def test_memory_is_rounded_down_to_mebibytes(explain):
    explain.on(node("a", memory="3796007Ki"), pod("p", memory="4Gi"))

    assert "container main's memory request from 4Gi to 3707Mi" in explain.text()


@pytest.mark.parametrize(
    "key",
    [
        "node.kubernetes.io/not-ready",
        "node.kubernetes.io/disk-pressure",
        "node.kubernetes.io/unschedulable",
        "node-role.kubernetes.io/control-plane",
        "node.cloudprovider.kubernetes.io/uninitialized",
        "ToBeDeletedByClusterAutoscaler",
        "karpenter.sh/disrupted",
        "node.cilium.io/agent-not-ready",
        "example.com/state=draining",
        "UpdateInProgress",
    ],
)
def test_a_lifecycle_taint_is_never_to_be_tolerated(explain, key):
    answer = explain.on(node("a", taints=[key]), pod("p")).pod()

    assert (answer["outcome"], answer["advice"]) == ("unschedulable", [])


@pytest.mark.parametrize(
    "objects",
    [
        pytest.param(
            [node("a", resources={"nvidia.com/gpu": 1}), pod("p", resources={"nvidia.com/gpu": 2})],
            id="fewer GPUs",
        ),
        pytest.param(
            [node("a", cpu=4), pod("full", cpu=4, on="a"), pod("p", cpu=1)], id="a request of zero"
        ),
        pytest.param(
            [
                node("a", cpu=4),
                pod("p", cpu=6),
                {
                    "apiVersion": "v1",
                    "kind": "LimitRange",
                    "metadata": {"name": "floor"},
                    "spec": {"limits": [{"type": "Container", "min": {"cpu": "5"}}]},
                },
            ],
            id="less than the namespace allows",
        ),
    ],
)
def test_what_is_not_advised(explain, objects):
    answer = explain.on(*objects).pod("p")

    assert (answer["outcome"], answer["advice"]) == ("unschedulable", [])


CORDONED = {"unschedulable": True}
CONTROL_PLANE = {"node-role.kubernetes.io/control-plane": ""}
WINDOWS = {"kubernetes.io/os": "windows"}


@pytest.mark.parametrize(
    "closed",
    [
        node("a", taints=["os=windows"], labels=WINDOWS),
        node("a", taints=["dedicated=master"], labels=CONTROL_PLANE),
        node("a", spec=CORDONED, labels=CONTROL_PLANE),
        node("a", taints=["serverless"], labels={"eks.amazonaws.com/compute-type": "fargate"}),
        node("a", spec=CORDONED).patched(
            {"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}
        ),
    ],
    ids=["windows", "tainted control plane", "cordoned control plane", "fargate", "deleted"],
)
def test_a_node_that_is_not_for_the_pod_is_not_advised(explain, closed):
    answer = explain.on(closed, node("b", taints=["pool"]), pod("p")).pod()

    assert [each["node"] for each in answer["advice"]] == ["b"]


@pytest.mark.parametrize(
    "objects",
    [
        [
            node("a", spec=CORDONED, labels=CONTROL_PLANE),
            node("b", cpu=1, labels=CONTROL_PLANE),
            pod("full", cpu=1, on="b"),
            pod("p", cpu=1),
        ],
        [node("a", taints=["dedicated=startup-team"]), pod("p")],
        [node("a", cpu=4, labels=WINDOWS), pod("p", cpu=5)],
        [node("a", taints=["os=windows"], labels=WINDOWS), pod("p", node_selector=WINDOWS)],
        [node("a", taints=["x"], labels=WINDOWS), pod("p", spec={"os": {"name": "windows"}})],
    ],
    ids=["no workers", "a team's", "open to it", "selected", "named"],
)
def test_unless_the_pod_belongs_there(explain, objects):
    assert [each["node"] for each in explain.on(*objects).pod()["advice"]] == ["a"]


@pytest.mark.parametrize(
    ("taint", "caveat"),
    [
        ("nvidia.com/gpu", "uses no GPU"),
        ("kubernetes.io/arch=arm64", "run on arm64"),
        ("maintenance", "about to go down"),
    ],
)
def test_a_doubtful_toleration_comes_after_a_deep_cut(explain, taint, caveat):
    explain.on(node("a", cpu=16, taints=[taint]), node("b", cpu=3), pod("p", cpu=10))

    cut, toleration = explain.pod()["advice"]

    assert (cut["node"], cut["caveat"], toleration["node"]) == ("b", None, "a")
    assert caveat in toleration["caveat"]


def test_a_cordon_and_its_taint_are_one_cause_with_one_cure(explain):
    cordoned = node("a", taints=["node.kubernetes.io/unschedulable"], spec={"unschedulable": True})

    answer = explain.on(cordoned, pod("p")).pod()

    assert answer["nodes"]["a"]["causes"] == [
        {
            "summary": "cordoned",
            "detail": "",
            "plugin": "NodeUnschedulable",
            "kind": "cordon",
            "values": {},
        }
    ]
    uncordon = {"requests": [], "tolerations": [], "uncordon": "a", "node": "a", "caveat": None}
    for_pod = {"maxUnavailable": None, "delete": [], "verifiedFor": "pod", "rollout": None}
    assert answer["advice"] == [uncordon | for_pod]


def test_changes_are_combined_when_none_is_enough(explain):
    explain.on(node("a", cpu=4, taints=["spot=true"]), pod("p", cpu=5))

    text = explain.text()

    assert "if you lower its cpu request from 5 to 4 and tolerate spot=true:NoSchedule." in text
    assert 'tolerations: [{key: spot, value: "true", effect: NoSchedule}]' in text


def test_a_drastic_cut_comes_last_and_with_a_warning(explain):
    explain.on(node("tiny", cpu=1), node("pool", cpu=16, taints=["pool"]), pod("p", cpu=8))

    assert [each["node"] for each in explain.pod()["advice"]] == ["pool", "tiny"]
    assert "from 8 to 1 (to land on tiny). Check that it can run on so little." in explain.text()


def test_room_that_is_promised_to_a_nominee_is_not_advised(explain):
    nominee = pod("first", cpu=3, status={"phase": "Pending", "nominatedNodeName": "a"})

    answer = explain.on(node("a", cpu=4), nominee, pod("p", cpu=2)).pod("p")

    short, promised = answer["nodes"]["a"]["causes"]
    assert (short["summary"], short["detail"]) == ("not enough cpu (wants 2)", "1 free of 4")
    assert (short["plugin"], short["kind"]) == ("NodeResourcesFit", "resources")
    assert short["values"].items() >= {"resource": "cpu", "wanted": 2000, "free": 1000}.items()
    assert promised["summary"] == "the node is promised to a nominated pod"
    assert (promised["detail"], promised["values"]) == (
        "default/first",
        {"pods": ["default/first"]},
    )
    assert list(map(lowered, answer["advice"])) == [{"main": "1"}]


@pytest.mark.parametrize(
    ("objects", "note"),
    [
        ([node("a"), pod("p", memory="256m")], "memory: 256m, which is 0.256 bytes. Was 256Mi"),
        ([node("a"), pod("p", memory="512")], "memory: 512, which is in bytes. Was 512Mi meant?"),
        ([node("a"), pod("p", cpu="500")], "cpu: 500, which is 500 whole CPUs. Was 500m meant?"),
        ([node("a"), pod("p", memory="64Gi")], "even if empty: the most memory on one is 16Gi."),
        (
            [
                node("a", labels={"cloud.google.com/gke-accelerator": "nvidia-l4"}),
                pod("p", resources={"nvidia.com/gpu": 1}),
            ],
            "a looks like a GPU node but advertises no nvidia.com/gpu yet.",
        ),
        (
            [
                node("a", resources={"nvidia.com/gpu": 1}),
                pod("p", resources={"nvidia.com/gpus": 1}),
            ],
            "No node offers nvidia.com/gpus. Was nvidia.com/gpu meant?",
        ),
        (
            [node("a", labels={"disktype": "ssd"}), pod("p", node_selector={"disk-type": "ssd"})],
            "No node has the label disk-type. Was disktype meant?",
        ),
        (
            [node("a", labels={"disk": "ssd"}), pod("p", node_selector={"disk": "SSD"})],
            "No node has disk=SSD. They have ssd.",
        ),
        (
            [node("a", taints=["team=ml"]), pod("p", spec={"tolerations": [{"key": "team"}]})],
            "It tolerates team, but not with the value of team=ml:NoSchedule.",
        ),
    ],
)
def test_likely_mistakes(explain, objects, note):
    assert note in explain.on(*objects).text()
