"""No scenario makes pods without end."""

import pytest

from kubesched.manifests import limits
from tests.support.manifests import node, workload

ENDLESS_JOB = workload("Job", "j", completions=2**31 - 1)


def patch(kind, name, **spec):
    return {"at": "1s", "patch": {"kind": kind, "metadata": {"name": name}, "spec": spec}}


@pytest.mark.parametrize(
    "events",
    [
        [{"at": "0s", "count": 1000, "apply": workload("Deployment", "d", replicas=400_000)}],
        [{"at": "0s", "count": 1000, "apply": workload("DaemonSet", "d")}],
        [patch("Deployment", "web", replicas=2**31 - 1)],
        [patch("Deployment", "web", replicas=500_000)],
        [{"at": "0s", "runFor": "1s", "apply": ENDLESS_JOB}],
        [{"at": "0s", "runFor": "24h", "apply": workload("Job", "j", completions=400)}],
        [
            {"at": "0s", "runFor": "5s", "apply": workload("Job", "j", completions=2)},
            patch("Job", "j", completions=2**31 - 1),
        ],
    ],
)
def test_a_scenario_that_asks_for_too_much_is_refused(events, cli):
    objects = [
        *(node(f"n{n}") for n in range(501)),
        workload("Deployment", "web"),
        workload("Job", "other"),
    ]
    assert "limit of" in cli.error("simulate", objects, cli.scenario(*events))


def test_the_pods_of_rollouts_count_too(cli, monkeypatch):
    monkeypatch.setattr(limits, "MAX_REPLICAS", 25)
    objects = [node("a"), workload("StatefulSet", "db", replicas=10)]
    rollouts = [
        patch("StatefulSet", "db", template={"metadata": {"labels": {"v": str(n)}}})
        | {"at": f"{n}h"}
        for n in (1, 2)
    ]
    assert cli.json("simulate", objects, cli.scenario(rollouts[0]))["summary"]["scheduled"] == 20
    message = cli.error("simulate", objects, cli.scenario(*rollouts))
    assert "StatefulSet default/db: brings the pods that the simulation makes past" in message
