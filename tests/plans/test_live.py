"""A plan is read from a real control plane, and carried out there with the commands it prints."""

import pytest

import kubesched
from tests.stories import generator
from tests.stories.cluster import open_cluster
from tests.support.plans import ZONE, workload
from tests.support.whatif import budget


@pytest.mark.live
def test_kubectl_carries_out_a_plan_and_no_pod_stays_pending(binaries):
    zones = ({ZONE: zone, "pool": "shop"} for zone in "ababab")
    nodes = [generator.node(f"n{i}", labels, {"cpu": "4"}) for i, labels in enumerate(zones)]
    quick = {"pool": "shop", "terminationGracePeriodSeconds": 0}
    objects = [
        workload("web", 6, 700, spread=True, **quick),
        workload("api", 3, 900, apart=True, **quick),
        workload("db", 2, 1200, kind="StatefulSet", **quick),
        workload("logs", 0, 100, kind="DaemonSet", **quick),
        budget("web", "web", maxUnavailable=2),
    ]
    for each in objects:
        each["metadata"]["namespace"] = "shop"
    with open_cluster(binaries) as cluster, cluster.running():
        cluster.client.create(generator.manifest("Namespace", "shop"))
        cluster.client.create(generator.manifest("ServiceAccount", "default", "shop"))
        cluster.client.create_many([*nodes, *objects])
        cluster.settle(quiet_rounds=1)
        # The harness needs its own node.
        keep = "cluster-autoscaler.kubernetes.io/scale-down-disabled=true"
        cluster.plane.kubectl("annotate", "node", "probe", keep)

        plan = kubesched.connect(cluster.plane.kubeconfig).consolidate().to_dict()
        for command in plan["commands"]:
            cluster.plane.kubectl(*command.split()[1:])
        after, _ = cluster.settle(quiet_rounds=1)

    assert plan["verified"]
    assert len(plan["remove"]) >= 2
    pods = [each for each in after if each["kind"] == "Pod"]
    hosts = [p["spec"].get("nodeName") for p in pods if p["metadata"]["labels"]["app"] != "logs"]
    assert len(hosts) == 11
    assert set(hosts) <= {each["node"] for each in plan["kept"]}
