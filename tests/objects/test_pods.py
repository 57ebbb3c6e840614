from datetime import UTC, datetime

import pytest

from kubesched import Pod
from kubesched.testing import pod


def container(cpu, name="c", **fields):
    return {"name": name, "resources": {"requests": {"cpu": cpu}}, **fields}


def sidecar(cpu):
    return container(cpu, restartPolicy="Always")


@pytest.mark.parametrize(
    ("spec", "millicores"),
    [
        pytest.param({"containers": [container("1"), container("2")]}, 3000, id="containers add"),
        pytest.param(
            {"containers": [container("1500u"), container("1500u")]}, 3, id="rounded once"
        ),
        pytest.param({"initContainers": [container("4")]}, 4000, id="a larger init container"),
        pytest.param({"initContainers": [sidecar("2")]}, 3000, id="a sidecar adds"),
        pytest.param(
            {"initContainers": [sidecar("2"), container("3")]}, 5000, id="init after a sidecar"
        ),
        pytest.param(
            {"initContainers": [container("4"), sidecar("2")]}, 4000, id="init before a sidecar"
        ),
        pytest.param(
            {"resources": {"requests": {"cpu": "6"}}, "overhead": {"cpu": "250m"}},
            6250,
            id="pod level replaces, overhead adds",
        ),
    ],
)
def test_what_a_pod_requests(spec, millicores):
    assert pod("p", cpu=1, spec=spec).requests["cpu"] == millicores


@pytest.mark.parametrize(
    ("wanted", "reason", "held"),
    [("1", "Deferred", 2000), ("8", "Deferred", 8000), ("8", "Infeasible", 2000)],
)
def test_a_pod_that_is_being_resized_holds_the_larger_size(wanted, reason, held):
    status = {
        "containerStatuses": [container("2", name="main")],
        "conditions": [{"type": "PodResizePending", "status": "True", "reason": reason}],
    }
    assert pod("p", cpu=wanted, status=status).totals.held["cpu"] == held


def test_only_an_absent_request_gets_a_stand_in_for_scoring():
    assert pod("p", cpu=0).totals.wanted_for_score == {"cpu": 0, "memory": 200 * 2**20}


def test_fields_that_scheduling_does_not_read_survive_a_patch():
    changed = pod("p", spec={"hostAliases": [{"ip": "::1"}]}).patched({"spec": {"priority": 3}})
    assert (changed.priority, changed.raw["spec"]["hostAliases"]) == (3, [{"ip": "::1"}])


def test_a_null_field_is_an_absent_one():
    decoded = Pod.from_dict({"metadata": {"name": "p", "labels": None}, "spec": None})
    assert (decoded.labels, decoded.spec.containers) == ({}, ())


@pytest.mark.parametrize(
    "conditions",
    [
        [],
        [
            {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "no"},
            {"type": "Other", "status": "True", "lastProbeTime": "2025-01-01T00:00:00Z"},
        ],
    ],
)
def test_a_started_pod_reads_the_same_typed_and_as_json(conditions):
    status = {"conditions": conditions, "nominatedNodeName": "b", "qosClass": "BestEffort"}
    pending = Pod.from_dict({"metadata": {"name": "p", "resourceVersion": "1"}, "status": status})
    started = pending._started_on("a", datetime(2025, 1, 2, 3, 4, 5, tzinfo=UTC), "2")
    read_back = Pod.from_json(started.to_json())
    for part in ("metadata", "spec", "status", "raw"):
        assert getattr(read_back, part) == getattr(started, part)
    assert started.raw["status"] == {
        "phase": "Running",
        "startTime": "2025-01-02T03:04:05Z",
        "qosClass": "BestEffort",
        "conditions": [{"type": "PodScheduled", "status": "True"}, *conditions[1:]],
    }
    assert started.unbound().status == Pod().status
