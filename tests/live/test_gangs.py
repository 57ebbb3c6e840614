"""Gangs on a real control plane, with the PodGroup's definition installed."""

from collections import Counter

from kubesched.plugins.coscheduling.gangs import LABEL, REQUIRED_TOPOLOGY, PodGroup
from kubesched.sandbox import wait_until
from tests.kit.test_live import enabling, install, wait_for_message
from tests.support.plane import node, placements, pod
from tests.support.proxy import Fault, FaultProxy
from tests.support.run import account_token, start_kubesched


def with_gangs():
    profile = enabling("Coscheduling")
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
