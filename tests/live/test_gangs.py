"""Gangs and quotas on a real control plane, with their definitions installed."""

from collections import Counter

import kubesched
from kubesched.plugins.capacityscheduling import ElasticQuota
from kubesched.plugins.coscheduling import (
    ANNOTATION,
    LABEL,
    REQUIRED_TOPOLOGY,
    PodGroup,
    VolcanoPodGroup,
)
from kubesched.sandbox import wait_until
from tests.kit.test_capacity_scheduling import quota
from tests.kit.test_live import enabling, install, wait_for_message
from tests.support.plane import node, placements, pod
from tests.support.proxy import Fault, FaultProxy
from tests.support.run import account_token, start_kubesched


def with_gangs(*more, **args):
    profile = enabling("Coscheduling")
    profile["plugins"]["multiPoint"]["enabled"] += [{"name": name} for name in more]
    profile["pluginConfig"] = [{"name": "Coscheduling", "args": args}]
    profile["plugins"]["multiPoint"]["disabled"] = [{"name": "PrioritySort"}]
    return {"profiles": [profile]}


def members(gang, count, **annotations):
    pods = [pod(f"{gang}-{n}", cpu=1, labels={LABEL: gang}) for n in range(count)]
    for each in pods:
        each["metadata"]["annotations"] = annotations
    return pods


def wait_for_placed(plane, count):
    return wait_until(lambda: len(on := placements(plane.client)) >= count and on, f"{count} binds")


def test_gangs_take_the_tightest_rack_in_turn(plane):
    create_group = install(plane, PodGroup.KIND)
    racks = {"large": 4, "tight": 3, "small": 2}
    plane.client.create_many(
        [node(f"{r}-{n}", cpu=1, labels={"rack": r}) for r in racks for n in range(racks[r])]
    )
    start_kubesched(plane, with_gangs())

    def arrives(gang):
        create_group(gang, minMember=3)
        plane.client.create_many(members(gang, 3, **{REQUIRED_TOPOLOGY: "rack"}))

    def racks_used(count):
        on = wait_for_placed(plane, count)
        return Counter((name[0], on[name].partition("-")[0]) for name in on)

    arrives("a")
    assert racks_used(3) == {("a", "tight"): 3}
    arrives("b")
    wait_for_placed(plane, 6)
    arrives("c")
    wait_for_message(plane, "c-0", "2 of 3 members fit; rack small comes nearest")
    for n in range(3):
        plane.client.delete("Pod", f"a-{n}")
    assert racks_used(6) == {("b", "large"): 3, ("c", "tight"): 3}


def test_a_gang_completes_after_its_leader_is_killed_while_binding_it(plane):
    install(plane, PodGroup.KIND)("gang", minMember=4)
    plane.client.create_many([node(f"n{n}", cpu=1) for n in range(4)] + members("gang", 4))
    with FaultProxy(plane, token=account_token(plane)) as proxy:
        proxy.inject(Fault.SILENCE, method="POST", path="gang-[23]/binding")
        leader = start_kubesched(plane, with_gangs(), server=proxy.url)
        assert sorted(wait_for_placed(plane, 2)) == ["gang-0", "gang-1"]
        leader.kill()
    # These come first in the successor's list, and would take the gang's room.
    plane.client.create_many([pod(f"early-{n}", cpu=1) for n in range(2)])
    start_kubesched(plane, with_gangs())
    assert sorted(wait_for_placed(plane, 4)) == [f"gang-{n}" for n in range(4)]


def test_a_team_takes_its_share_back_and_the_gang_that_borrowed_it_goes_whole(plane, tmp_path):
    install(plane, PodGroup.KIND)("gang", minMember=3)
    install(plane, ElasticQuota.KIND)("share", min={"cpu": 2})
    plane.client.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "owners"}})
    path = f"/apis/{ElasticQuota.KIND.api_version}/namespaces/owners/elasticquotas"
    plane.client.request("POST", path, quota("owners", 2).raw)
    borrowers = members("gang", 3)
    owners = [pod(f"owner-{n}", cpu=1) for n in range(2)]
    for each in borrowers:
        each["spec"]["terminationGracePeriodSeconds"] = 0
    for each in owners:
        each["metadata"]["namespace"] = "owners"
    plane.client.create_many([node("n", cpu=8), *borrowers])
    start_kubesched(plane, with_gangs("CapacityScheduling"))
    wait_for_placed(plane, 3)
    plane.client.create_many([pod("greedy", cpu=2)])
    wait_for_message(plane, "greedy", "over its guarantee of 2 cpu, and nobody has any to lend")
    plane.client.delete("Pod", "greedy")

    def names_on_nodes():
        pods = plane.client.request("GET", "/api/v1/pods")["items"]
        return [each["metadata"]["name"] for each in pods if each["spec"].get("nodeName")]

    plane.client.create_many(owners)
    wait_until(lambda: names_on_nodes() == ["owner-0", "owner-1"], "the share to be taken back")

    file = tmp_path / "snapshot.json"
    kubesched.connect(kubeconfig=plane.kubeconfig).snapshot(file)
    cluster = kubesched.load(file, {"apiVersion": "v1", "kind": "Pod"} | pod("late", cpu=3))
    assert [each["kind"] for each in cluster.simulate().unchecked] == ["ElasticQuota"]
    assert len(cluster.simulate(plugin="CapacityScheduling").pending) == 1


def test_a_volcano_group_is_enqueued_and_runs_whole(plane):
    create_group = install(plane, VolcanoPodGroup.KIND)
    for name in ("train", "foreign"):
        create_group(name, minMember=2, queue="research")
    path = f"/apis/{VolcanoPodGroup.KIND.api_version}/namespaces/default/podgroups"
    pods = [pod(name, cpu=1) for name in ("train-0", "train-1", "foreign-0")]
    for each in pods:
        each["metadata"]["annotations"] = {ANNOTATION: each["metadata"]["name"][:-2]}
    foreign = pods.pop()
    foreign["spec"]["schedulerName"] = "volcano"
    plane.client.create_many([node("n0", cpu=1), foreign])

    def wait_for_phase(phase):
        def has_it():
            group = plane.client.request("GET", f"{path}/train")
            return group.get("status", {}).get("phase") == phase and group

        return wait_until(has_it, phase)

    start_kubesched(plane, with_gangs(enqueueVolcanoGroups=True))
    wait_for_phase("Inqueue")
    plane.client.create_many(pods)
    wait_for_message(plane, "train-0", "1 of 2 members fit")
    plane.client.create_many([node("n1", cpu=1)])
    assert sorted(wait_for_placed(plane, 2)) == ["train-0", "train-1"]
    # With no status subresource, each write is a generation.
    assert wait_for_phase("Running")["metadata"]["generation"] == 3
    assert "status" not in plane.client.request("GET", f"{path}/foreign")
    events = plane.client.request("GET", "/api/v1/events?fieldSelector=reason=FieldsIgnored")
    assert {each["message"] for each in events["items"]} == {"These fields have no effect: queue"}
