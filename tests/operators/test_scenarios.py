"""Custom resources that a scenario applies."""

import pytest

import kubesched
from tests.support.manifests import dumped
from tests.support.operators import machine, ray_cluster, resource, simulate, template

TRAINING = resource(
    "kubeflow.org/v1",
    "PyTorchJob",
    pytorchReplicaSpecs={"Worker": {"replicas": 2, "template": template(2)}},
)
CRON_JOB = resource(
    "batch/v1", "CronJob", schedule="@daily", jobTemplate={"spec": {"template": template()}}
)


def play(*events, given=(), cpu=1000):
    return simulate(machine(cpu=cpu), *given, scenario={"events": list(events)})


@pytest.mark.parametrize("given", [ray_cluster(), dumped(ray_cluster()), TRAINING])
def test_a_new_resource_makes_the_pods_that_it_would_as_a_file(given):
    def pods(result):
        return [(row["workload"], row["state"]) for row in result.pods]

    result = play({"at": "1m", "apply": given}, cpu=3)
    assert pods(result) == pods(simulate(machine(cpu=3), given))
    assert result.failures == {"pending": 1}


def test_copies_have_their_own_names_and_end_after_their_time():
    result = play({"at": "0s", "count": 3, "every": "1m", "runFor": "5m", "apply": TRAINING}, cpu=4)
    waits = {row["workload"]: row["waited"] // 60 for row in result.pods}
    assert waits == {f"default/pytorchjob/x-{n}": 4 * n for n in range(3)}
    assert (len(result.pods), result.ok) == (6, True)


def test_a_resource_with_no_job_cannot_end():
    with pytest.raises(kubesched.InputError, match=r"events\[0\].runFor"):
        play({"at": "0s", "runFor": "5m", "apply": ray_cluster()})


def test_a_fault_in_a_resource_names_its_event():
    with pytest.raises(kubesched.InputError, match=r"events\[0\].apply"):
        play({"at": "0s", "apply": ray_cluster(cpu="much")})


def test_what_a_scenario_cannot_play_fails_the_gate():
    again = {"at": "1m", "apply": ray_cluster(workers=3)}
    assert play(again, given=[ray_cluster()]).failures == {"unexpanded": 1}
    assert play({"at": "0s", "apply": ray_cluster()}, again).failures == {"unexpanded": 1}
    assert play({"at": "0s", "apply": CRON_JOB}).failures == {"unexpanded": 1}
    target = {"kind": "Deployment", "name": "web"}
    autoscaler = resource("autoscaling/v2", "HorizontalPodAutoscaler", scaleTargetRef=target)
    assert play({"at": "0s", "apply": autoscaler}).failures == {"unchecked": 1}
