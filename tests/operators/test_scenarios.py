"""Custom resources that a scenario applies."""

import pytest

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


def play(*events, given=()):
    return simulate(machine(cpu=1000), *given, scenario={"events": list(events)})


@pytest.mark.parametrize("given", [ray_cluster(), dumped(ray_cluster()), TRAINING, CRON_JOB])
def test_a_resource_that_makes_pods_fails_the_gate(given):
    assert play({"at": "0s", "count": 2, "apply": given}).failures == {"unexpanded": 1}


def test_a_change_to_a_resource_fails_the_gate():
    again = {"at": "1m", "apply": ray_cluster(workers=3)}
    assert play(again, given=[ray_cluster()]).failures == {"unexpanded": 1}


def test_an_autoscaler_is_unchecked():
    target = {"kind": "Deployment", "name": "web"}
    autoscaler = resource("autoscaling/v2", "HorizontalPodAutoscaler", scaleTargetRef=target)
    assert play({"at": "0s", "apply": autoscaler}).failures == {"unchecked": 1}
