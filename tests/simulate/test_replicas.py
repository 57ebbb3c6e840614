"""Replicas that are copied from the first equal those that each go through admission."""

import pytest

import kubesched
from kubesched import Pod
from kubesched.manifests.admission import Admission
from kubesched.testing import node


def in_shop(api_version, kind, spec):
    metadata = {"name": "web", "namespace": "shop"}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}


def made(most_pods):
    spread = {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "ScheduleAnyway"}
    spread |= {"labelSelector": {}, "matchLabelKeys": ["app"]}
    spec = {"containers": [{"name": "c", "image": "c"}], "topologySpreadConstraints": [spread]}
    template = {"metadata": {"labels": {"app": "web"}}, "spec": spec}
    workload = {"replicas": 6, "selector": {"matchLabels": {"app": "web"}}, "template": template}
    defaults = {"type": "Container", "default": {"cpu": "1"}}
    result = kubesched.load(
        node("n", cpu=3),
        in_shop("apps/v1", "Deployment", workload),
        in_shop("v1", "LimitRange", {"limits": [defaults]}),
        in_shop("v1", "ResourceQuota", {"hard": {"pods": most_pods}}),
    ).simulate()
    pods = [each.pod for each in result._outcome.pod_outcomes]
    return [(p.raw, p.metadata, p.spec, p.requests) for p in pods], result.to_dict()


@pytest.mark.parametrize(("most_pods", "count"), [("10", 6), ("4", 4)])
def test_they_get_the_same_defaults_and_meet_the_same_quota(most_pods, count, monkeypatch):
    def admit_anew(self, first, raw):
        raw["metadata"] |= {"name": "", "uid": ""}
        return self.admit(Pod, raw)

    copied = made(most_pods)
    monkeypatch.setattr(Admission, "admit_copy", admit_anew)
    assert copied == made(most_pods)
    assert len({raw["metadata"]["uid"] for raw, *_ in copied[0]}) == count
