"""Claims from PreEnqueue to PreBind and back: no device is given twice, and no pod is forgotten."""

import asyncio

import pytest

from kubesched import ApiError, Node, Plugin, Pod, Status
from kubesched.manifests.kinds import ResourceClaimTemplate
from kubesched.objects.devices import ResourceClaim, ResourceSlice
from kubesched.simulate.memory import MemoryApi
from kubesched.testing import Cluster, node, pod
from tests.support.devices import (
    API,
    allocation_on,
    claim,
    device,
    device_class,
    devices_in,
    gpus,
    resource_slice,
    using,
    wanted,
)

FINALIZER = "resource.kubernetes.io/delete-protection"
TEMPLATE = {
    "apiVersion": API,
    "kind": "ResourceClaimTemplate",
    "metadata": {"name": "t"},
    "spec": {"spec": claim("")["spec"]},
}
FROM_TEMPLATE = {"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "t"}]}
# Longer than any backoff here, and far shorter than the flush.
SOON = 15


class HoldSlow(Plugin):
    def permit(self, state, pod, node_name):
        return Status.wait(60) if pod.name == "slow" else None


def one_gpu(*objects, **options):
    return Cluster(node("n"), device_class(), resource_slice("n", gpus(1)), *objects, **options)


def user(name, **options):
    """A claim and a pod of the same name."""
    return claim(name), pod(name, spec=using(name), **options)


def status_of(cluster, name):
    return cluster.get(ResourceClaim, name).status


def intercept_status_writes(monkeypatch, handle):
    """`handle(write, claim, number)` stands between the plugin and the server."""
    update, seen = MemoryApi.update, []

    async def intercepted(api, changed, *, subresource=""):
        if not subresource:
            return await update(api, changed)
        seen.append(changed)
        return await handle(lambda: update(api, changed, subresource="status"), changed, len(seen))

    monkeypatch.setattr(MemoryApi, "update", intercepted)


def test_pre_bind_protects_allocates_and_reserves():
    cluster = one_gpu(*user("a")).run()

    written = cluster.get(ResourceClaim, "a")
    assert written.metadata.finalizers == (FINALIZER,)
    assert written.raw["status"] == allocation_on("n", "gpu-0") | {
        "reservedFor": [{"resource": "pods", "name": "a", "uid": cluster.get(Pod, "a").uid}]
    }


def test_pods_that_share_a_claim_follow_it():
    cluster = one_gpu(node("other"), resource_slice("other", gpus(1)), claim("c"))
    cluster.add(*(pod(f"p{index}", spec=using("c")) for index in range(12)))
    cluster.run_for(seconds=SOON)

    assert sorted(len(cluster.pods_on(name)) for name in ("n", "other")) == [0, 12]
    assert len(status_of(cluster, "c").reserved_for) == 12


def test_a_pod_is_gated_until_its_generated_claim_is_named_and_its_own():
    cluster = one_gpu(claim("made"), pod("p", spec=FROM_TEMPLATE)).run()
    assert cluster.message("p") == 'pod "default/p": ResourceClaim not created yet'

    named = {"resourceClaimStatuses": [{"name": "gpu", "resourceClaimName": "made"}]}
    cluster.patch(Pod, "p", {"status": named})
    assert cluster.run().message("p").endswith("default/p (pod is not owner)")

    owner = {"kind": "Pod", "name": "p", "uid": cluster.get(Pod, "p").uid, "controller": True}
    cluster.patch(ResourceClaim, "made", {"metadata": {"ownerReferences": [owner]}})
    assert cluster.run().node_of("p") == "n"


def test_a_template_gives_each_pod_its_own_device_until_the_pod_goes():
    template = ResourceClaimTemplate.from_dict(TEMPLATE)
    cluster = one_gpu(template, pod("a", spec=FROM_TEMPLATE)).run()
    cluster.add(pod("b", spec=FROM_TEMPLATE))
    assert cluster.run().pending() == ["b"]

    cluster.delete(Pod, "a")
    assert cluster.run_for(seconds=SOON).node_of("b") == "n"


HELD = claim("held", status=allocation_on("n", "gpu-0", users=["someone"]))
RACK = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "rack", "operator": "Exists"}]}]}


@pytest.mark.parametrize(
    ("before", "change"),
    [
        pytest.param([], lambda c: c.add(claim("c")), id="own claim is created"),
        pytest.param(
            [claim("c", wanted(of="tpu"))], lambda c: c.add(device_class("tpu")), id="new class"
        ),
        pytest.param(
            [claim("c"), device_class("gpu", "false")],
            lambda c: c.add(device_class()),
            id="class is widened",
        ),
        pytest.param(
            [claim("c"), HELD], lambda c: c.delete(ResourceClaim, "held"), id="holder is deleted"
        ),
        pytest.param(
            [claim("c"), HELD],
            lambda c: c.patch(ResourceClaim, "held", {"status": None}),
            id="holder is deallocated",
        ),
        pytest.param(
            [claim("c"), HELD], lambda c: c.add(resource_slice("n", gpus(2))), id="slice grows"
        ),
        pytest.param(
            [claim("c", wanted("All")), HELD, resource_slice("n", [device("x")], pool="extra")],
            lambda c: c.delete(ResourceSlice, "n"),
            id="slice with the taken device goes",
        ),
        pytest.param(
            [claim("c"), HELD, resource_slice("m", gpus(1))],
            lambda c: c.add(node("m")),
            id="node arrives after its slice",
        ),
        pytest.param(
            [claim("c"), HELD, resource_slice(None, gpus(1), pool="rack", nodeSelector=RACK)],
            lambda c: c.patch(Node, "n", {"metadata": {"labels": {"rack": "1"}}}),
            id="node comes within reach",
        ),
    ],
)
def test_wake_up(before, change):
    cluster = one_gpu(*before, pod("p", spec=using("c"))).run_for(seconds=SOON)
    assert cluster.pending() == ["p"]

    change(cluster)

    assert cluster.run_for(seconds=SOON).pending() == []


def test_a_device_that_is_being_bound_is_not_given_to_another_profile():
    permit = {"permit": {"enabled": [{"name": "HoldSlow"}]}}
    profiles = [{"schedulerName": "default-scheduler", "plugins": permit}, {"schedulerName": "b"}]
    cluster = one_gpu(*user("slow"), plugins=[HoldSlow], config={"profiles": profiles}).run()
    cluster.add(claim("b"), pod("b", spec=using("b") | {"schedulerName": "b"}))
    cluster.add(pod("sharer", spec=using("slow")))
    cluster.run_for(seconds=SOON)

    assert "cannot allocate all claims" in cluster.message("b")
    assert "default/slow is in the process of being allocated" in cluster.message("sharer")


@pytest.mark.parametrize("gone", [[Pod], [ResourceClaim], [ResourceClaim, Pod]])
def test_devices_of_a_bind_that_never_happens_go_to_a_waiting_pod(gone):
    cluster = one_gpu(*user("slow"), plugins=[HoldSlow]).run()
    cluster.add(*user("b"))
    assert cluster.run_for(seconds=SOON).node_of("b") is None

    for kind in gone:
        cluster.delete(kind, "slow")

    assert cluster.run_for(seconds=SOON).node_of("b") == "n"


def test_a_conflict_is_retried_and_keeps_the_other_change(monkeypatch):
    async def meddle(write, changed, number):
        if number == 1:
            cluster.patch(ResourceClaim, "a", {"metadata": {"labels": {"team": "x"}}})
        return await write()

    intercept_status_writes(monkeypatch, meddle)
    cluster = one_gpu(*user("a"))

    assert cluster.run().node_of("a") == "n"
    assert cluster.attempts("a") == 1
    assert cluster.get(ResourceClaim, "a").labels == {"team": "x"}


@pytest.mark.parametrize("allocated", [True, False])
def test_a_pod_is_not_bound_if_its_claim_has_moved_meanwhile(monkeypatch, allocated):
    async def move(write, changed, number):
        if number == 1:
            cluster.patch(ResourceClaim, "a", {"status": allocation_on("m", "gpu-0")})
        return await write()

    intercept_status_writes(monkeypatch, move)
    before = allocation_on("n", "gpu-0") if allocated else None
    cluster = one_gpu(node("m"), claim("a", status=before), pod("a", spec=using("a")))

    assert "got allocated elsewhere in the meantime" in cluster.run().message("a")
    assert cluster.run_for(seconds=SOON).node_of("a") == "m"


@pytest.mark.parametrize("ending", ["no answer", "pod is deleted"])
def test_a_write_that_lands_late_keeps_its_device(monkeypatch, ending):
    async def delay(write, changed, number):
        if changed.name != "a" or cluster.now > 40:
            return await write()
        if number == 1:
            asyncio.get_running_loop().call_later(30, lambda: asyncio.ensure_future(write()))
            await asyncio.sleep(5)
        raise ApiError(0, "no answer")

    intercept_status_writes(monkeypatch, delay)
    cluster = one_gpu(*user("a"))
    cluster.run().add(*user("b"))
    if ending == "pod is deleted":
        cluster.delete(Pod, "a")
    cluster.run_for(seconds=90)

    assert devices_in(cluster.get(ResourceClaim, "a").raw) == ["r0 n/gpu-0"]
    assert status_of(cluster, "b").allocation is None
    assert cluster.pods_on("n") == (["a"] if ending == "no answer" else [])

    cluster.delete(ResourceClaim, "a")
    assert cluster.run_for(seconds=SOON).node_of("b") == "n"


def test_a_write_that_is_refused_frees_its_device(monkeypatch):
    async def refuse(write, changed, number):
        if changed.name == "a":
            await asyncio.sleep(1)
            raise ApiError(422, "invalid")
        return await write()

    intercept_status_writes(monkeypatch, refuse)
    cluster = one_gpu(*user("a"), *user("b"))

    assert cluster.run_for(seconds=SOON).pods_on("n") == ["b"]


def test_a_failed_bind_withdraws_the_reservation_and_the_next_try_makes_it_again():
    class FailOnce(Plugin):
        failed = False

        def pre_bind(self, state, pod, node_name):
            failed, self.failed = self.failed, True
            return None if failed else Status.error("not now")

    cluster = one_gpu(*user("a"), plugins=[FailOnce]).run()
    assert status_of(cluster, "a").allocation is not None
    assert status_of(cluster, "a").reserved_for == ()

    assert cluster.run_for(seconds=SOON).node_of("a") == "n"
    assert len(status_of(cluster, "a").reserved_for) == 1


def tied_to_a_small_node(users=()):
    tied = claim("c", status=allocation_on("small", "gpu-0", users=users))
    return one_gpu(node("small", cpu=1), tied, pod("p", cpu=2, spec=using("c")))


@pytest.mark.parametrize(("users", "ends_on"), [([], "n"), (["someone"], None)])
def test_a_claim_on_the_wrong_node_is_deallocated_unless_it_is_in_use(users, ends_on):
    cluster = tied_to_a_small_node(users).run_for(seconds=SOON)

    outcome = "deallocation of ResourceClaim completed" if ends_on else "still not schedulable"
    assert outcome in cluster.events[0].note
    assert cluster.node_of("p") == ends_on


def test_a_claim_is_deallocated_once_its_other_user_has_left():
    cluster = tied_to_a_small_node(["someone"]).run_for(seconds=SOON)
    cluster.patch(ResourceClaim, "c", {"status": {"reservedFor": None}})
    assert cluster.run_for(seconds=SOON).node_of("p") == "n"


def test_a_deallocation_that_fails_is_tried_again(monkeypatch):
    async def fail_once(write, changed, number):
        if number == 1:
            raise ApiError(500, "etcd is unwell")
        return await write()

    intercept_status_writes(monkeypatch, fail_once)
    assert tied_to_a_small_node().run_for(seconds=SOON).node_of("p") == "n"
