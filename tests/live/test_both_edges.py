"""The same writes end the same way on the real API server and on the one in memory."""

import asyncio

import pytest

from kubesched.framework.api import ApiError
from kubesched.live.api import LiveApi
from kubesched.objects import Node, Pod
from kubesched.scheduler.config import load_config
from kubesched.simulate.simulation import Simulation
from tests.support.plane import node, pod

LABEL = {"metadata": {"labels": {"a": "b"}}}
NOMINATION = {"nominatedNodeName": "n1"}
TOLERATION = {"key": "a", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 5}
ZONE, RACK = ({"key": key, "operator": "Exists"} for key in ("zone", "rack"))
WRITES = {
    "patch": lambda api, cart: api.patch(cart, LABEL),
    "update": lambda api, cart: api.update(cart.patched(LABEL)),
    "update status": lambda api, cart: api.update(cart, subresource="status"),
    "patch_status": lambda api, cart: api.patch_status(cart, NOMINATION),
    "bind": lambda api, cart: api.bind(cart, "n1"),
    "delete": lambda api, cart: api.delete(cart),
}


@pytest.fixture(params=["live", "offline"])
def run(request, with_client):
    """Runs `await scenario(api)` on one of the two edges."""
    if request.param == "live":
        kubeconfig = request.getfixturevalue("plane").kubeconfig
        yield lambda scenario: with_client(kubeconfig, lambda client: scenario(LiveApi(client)))
    else:
        with Simulation(load_config(None)) as simulation:
            yield lambda scenario: asyncio.run(scenario(simulation.api))


def new_pod(name="cart", **spec):
    return Pod.from_dict(pod(name, schedulerName="nobody", **spec))


async def code_of(write):
    try:
        await write
    except ApiError as error:
        return error.code
    return 200


def requiring(*terms):
    required = {"nodeSelectorTerms": [{"matchExpressions": list(term)} for term in terms]}
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}


@pytest.mark.parametrize("write", WRITES)
def test_a_write_to_an_object_that_is_stale_gone_or_replaced(run, write, older_server):
    async def scenario(api):
        cart = await api.create(new_pod())
        await api.patch(cart, {"metadata": {"annotations": {"newer": "yes"}}})
        stale = await code_of(WRITES[write](api, cart))
        await code_of(api.delete(cart))
        gone = await code_of(WRITES[write](api, cart))
        assert await code_of(api.get(Pod, "cart", "default")) == 404
        assert not await api.binding_outcome(cart, "n1")
        successor = await api.create(new_pod())
        replaced = await code_of(WRITES[write](api, cart))
        assert (await api.get(Pod, "cart", "default")).raw == successor.raw
        return stale, gone, replaced

    stale, gone, replaced = run(scenario)

    assert (stale, replaced) == (409 if "update" in write else 200, 409)
    # An older server checks an update's UID before it notices that there is no object.
    assert gone == 404 or (older_server and "update" in write and gone == 409)


def test_create(run):
    async def scenario(api):
        given = {"uid": "mine", "resourceVersion": "7", "namespace": None}
        cart = await api.create(new_pod().patched({"metadata": given, "status": NOMINATION}))
        assert (cart.key, cart.status.phase) == ("default/cart", "Pending")
        assert cart.uid not in ("", "mine")
        assert not cart.status.nominated_node_name
        assert await code_of(api.create(new_pod())) == 409
        assert await code_of(api.create(new_pod(""))) == 422
        unnamed = new_pod("").patched({"metadata": {"generateName": "web-"}})
        names = {(await api.create(unnamed)).name for _ in range(2)}
        assert [(name[:4], len(name)) for name in names] == [("web-", 9)] * 2
        assert (await api.create(Node.from_dict(node("n1")))).raw["status"]["capacity"][
            "cpu"
        ] == "4"

    run(scenario)


def test_patch(run):
    async def scenario(api):
        old = await api.create(new_pod(labels={"kept": "1", "dropped": "1"}))
        await api.patch(old, {"metadata": {"labels": {"dropped": None}, "finalizers": ["a.io/a"]}})
        cart = await api.patch(old, {"metadata": {"labels": {"a": "b"}, "finalizers": []}})
        assert (cart.labels, cart.metadata.finalizers) == ({"kept": "1", "a": "b"}, ())
        assert (await api.patch(old, LABEL)).metadata == cart.metadata
        refused = [{"resourceVersion": old.metadata.resource_version}, {"name": "x"}, {"labels": 1}]
        return [await code_of(api.patch(old, {"metadata": each})) for each in refused]

    assert run(scenario) == [409, 400, 422]


def test_the_status_and_the_rest_are_written_apart(run):
    async def scenario(api):
        cart = await api.create(new_pod())
        cart = await api.patch(cart, LABEL | {"status": NOMINATION})
        cart = await api.update(cart.patched({"status": NOMINATION}))
        assert (cart.labels, cart.status.nominated_node_name) == ({"a": "b"}, "")
        both = cart.patched({"spec": {"nodeName": "n1"}, "status": NOMINATION})
        cart = await api.update(both, subresource="status")
        assert (cart.spec.node_name, cart.status.nominated_node_name) == ("", "n1")
        for kind in "AB":
            cart = await api.patch_status(cart, {"conditions": [{"type": kind, "status": "True"}]})
        assert {each.type for each in cart.status.conditions} == {"A", "B"}

    run(scenario)


@pytest.mark.parametrize("verb", ["patch", "update"])
def test_changes_to_a_pods_spec(run, verb):
    container = new_pod().raw["spec"]["containers"][0]
    gated = {"schedulingGates": [{"name": "a"}], "nodeSelector": {"a": "b"}}
    gated["affinity"] = requiring([ZONE])
    tolerant = {"tolerations": [TOLERATION]}
    cases = [
        ({}, {"nodeName": "n1"}, 422),
        ({"nodeName": "n1"}, {"nodeName": None}, 422),
        ({}, {"schedulerName": "other"}, 422),
        ({}, {"nodeSelector": {"a": "b"}}, 422),
        ({}, {"nodeSelector": {}}, 200),
        ({}, {"affinity": requiring([ZONE])}, 422),
        ({}, {"containers": [container | {"image": "other"}]}, 200),
        ({}, {"containers": [container | {"resources": {"requests": {"cpu": "2"}}}]}, 422),
        ({}, {"activeDeadlineSeconds": 9}, 200),
        ({"activeDeadlineSeconds": 5}, {"activeDeadlineSeconds": 9}, 422),
        (tolerant, {"tolerations": [TOLERATION, TOLERATION | {"key": "b"}]}, 200),
        (tolerant, {"tolerations": [TOLERATION | {"tolerationSeconds": 9}]}, 200),
        (tolerant, {"tolerations": []}, 422),
        (gated, {"schedulingGates": None}, 200),
        (gated, {"schedulingGates": [{"name": "b"}]}, 422),
        (gated, {"nodeSelector": {"c": "d"}}, 200),
        (gated, {"nodeSelector": {"a": "c"}}, 422),
        (gated, {"affinity": requiring([ZONE, RACK])}, 200),
        (gated, {"affinity": requiring([RACK])}, 422),
        (gated, {"affinity": requiring([ZONE], [RACK])}, 422),
    ]

    async def scenario(api):
        for index, (spec, change, expected) in enumerate(cases):
            old, patch = await api.create(new_pod(f"p{index}", **spec)), {"spec": change}
            write = api.patch(old, patch) if verb == "patch" else api.update(old.patched(patch))
            assert (change, await code_of(write)) == (change, expected)

    run(scenario)
