"""Safe writes, against the real API server behind a fault proxy."""

import asyncio
import json
from contextlib import aclosing

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from kubesched.apiclient.client import RateLimiter
from kubesched.framework.api import ApiError, Event
from kubesched.framework.schema import ExtenderSection
from kubesched.live import api as live_api
from kubesched.live import events
from kubesched.live.api import LiveApi
from kubesched.live.extender import ExtenderConnections
from kubesched.objects import Pod
from tests.support.plane import placements, pod
from tests.support.proxy import Fault


@pytest.fixture
def cart(plane):
    return Pod.from_dict(plane.client.create(pod("cart")))


@pytest.fixture
def call(proxy, with_client):
    return lambda action, **limits: with_client(
        proxy.kubeconfig, lambda client: action(LiveApi(client)), **limits
    )


def code_of(call, action):
    with pytest.raises(ApiError) as raised:
        call(action)
    return raised.value.code


def failure(about, note="no room"):
    return Event(about, "Warning", "FailedScheduling", "Scheduling", note, "kubesched")


@pytest.mark.parametrize(
    "fault", [Fault.LOSE_REPLY, Fault.RESET, Fault.SILENCE, Fault.HOLD_REPLY, Fault.STALL]
)
def test_a_bind_without_an_answer_ends_with_the_pod_bound(
    plane, proxy, call, cart, fault, monkeypatch
):
    monkeypatch.setattr(live_api, "FIRST_BIND_SECONDS", 0.5)
    rule = proxy.inject(fault, path="/binding", times=1, seconds=2)

    call(lambda api: api.bind(cart, "n1"))

    assert rule.hits == 1
    assert placements(plane.client) == {"cart": "n1"}


def test_a_bind_is_not_called_failed_while_an_earlier_try_may_land(
    plane, proxy, call, cart, monkeypatch
):
    monkeypatch.setattr(live_api, "FIRST_BIND_SECONDS", 0.3)
    proxy.inject(Fault.STALL, path="/binding", times=1, seconds=1.5)
    proxy.inject(Fault.ERROR, path="/binding")

    call(lambda api: api.bind(cart, "n1"))

    assert placements(plane.client) == {"cart": "n1"}


def test_a_stray_404_does_not_end_a_bind(plane, proxy, call, cart):
    proxy.inject(Fault.LOSE_REPLY, path="/binding", times=1)
    stray = proxy.inject(Fault.ERROR, method="GET", path="/pods/cart$", times=1, status=404)

    call(lambda api: api.bind(cart, "n1"))

    assert (stray.hits, placements(plane.client)) == (1, {"cart": "n1"})


def test_an_unanswered_bind_ends_when_the_pod_is_gone(plane, proxy, call, cart):
    plane.client.delete("Pod", "cart")
    proxy.inject(Fault.LOSE_REPLY, path="/binding")

    assert code_of(call, lambda api: api.bind(cart, "n1")) == 404


def test_a_bind_that_the_server_keeps_failing_fails(plane, proxy, call, cart):
    proxy.inject(Fault.ERROR, path="/binding")

    assert code_of(call, lambda api: api.bind(cart, "n1")) == 500
    assert placements(plane.client) == {}


def test_a_lost_refusal_is_found_out(proxy, call, cart):
    call(lambda api: api.bind(cart, "other"))
    proxy.inject(Fault.LOSE_REPLY, path="/binding")

    assert code_of(call, lambda api: api.bind(cart, "n1")) == 409
    assert call(lambda api: api.binding_outcome(cart, "other"))
    assert not call(lambda api: api.binding_outcome(cart, "n1"))


def test_no_write_reaches_a_new_pod_of_the_same_name(plane, call, cart):
    plane.client.delete("Pod", "cart")
    successor = plane.client.create(pod("cart"))

    assert code_of(call, lambda api: api.bind(cart, "n1")) == 409
    assert code_of(call, lambda api: api.patch_status(cart, {"nominatedNodeName": "n1"})) == 409
    assert code_of(call, lambda api: api.delete(cart)) == 409
    assert plane.client.get("Pod", "cart") == successor


def test_status_patches_merge_and_survive_faults(plane, proxy, call, cart):
    plane.client.patch_status("Pod", "cart", {"conditions": [{"type": "Other", "status": "True"}]})
    proxy.inject(Fault.ERROR, method="PATCH", times=1)
    proxy.inject(Fault.RESET, method="PATCH", times=1)
    status = {"conditions": [{"type": "PodScheduled", "status": "False"}]}

    patched = call(lambda api: api.patch_status(cart, status))

    assert {each.type for each in patched.status.conditions} == {"Other", "PodScheduled"}


def test_an_update_loses_nothing_and_needs_the_latest_version(plane, call, cart):
    before = call(lambda api: api.get(Pod, "cart", "default"))
    changed = before.patched({"metadata": {"labels": {"a": "b"}}})

    assert call(lambda api: api.update(changed)).labels == {"a": "b"}
    assert plane.client.get("Pod", "cart")["spec"] == cart.raw["spec"]
    assert code_of(call, lambda api: api.update(changed)) == 409


def test_retry_after_is_honoured(proxy, call, cart):
    proxy.inject(Fault.THROTTLE, path="/binding", times=1, seconds=2)

    call(lambda api: api.bind(cart, "n1"))

    refused, accepted = proxy.seen(path="/binding")
    assert accepted.time - refused.time >= 2


def test_the_lease_is_checked_after_the_connection_is_made(plane, proxy, with_client, cart):
    async def scenario(client):
        binding = asyncio.create_task(LiveApi(client).bind(cart, "n1"))
        # One turn of the loop starts the bind, and is too few to connect.
        await asyncio.sleep(0)
        client.may_write = lambda: False
        with pytest.raises(ApiError, match="lease has not been renewed"):
            await binding

    with_client(proxy.kubeconfig, scenario)

    assert proxy.writes() == []


def test_other_writes_wait_for_the_lease(proxy, with_client, cart):
    async def scenario(client):
        client.may_write = lambda: False
        writing = asyncio.create_task(LiveApi(client).patch_status(cart, {"message": "hello"}))
        await asyncio.wait([writing], timeout=0.5)
        assert proxy.writes() == []
        client.may_write = lambda: True
        await writing

    with_client(proxy.kubeconfig, scenario)

    assert [write.status for write in proxy.writes()] == [200]


def test_a_write_that_was_frozen_just_after_the_lease_check_does_not_leave(
    plane, with_client, cart
):
    async def scenario(client):
        def passes_and_then_freezes():
            if client._about_to_write is not None:
                client.may_write = lambda: False
                client.abort_write_without_lease()
            return True

        client.may_write = passes_and_then_freezes
        binding = asyncio.create_task(LiveApi(client).bind(cart, "n1"))
        await asyncio.wait([binding], timeout=1)
        assert (client.may_write(), placements(plane.client)) == (False, {})
        client.may_write = lambda: True
        await binding

    with_client(plane.kubeconfig, scenario)

    assert placements(plane.client) == {cart.name: "n1"}


def test_a_write_that_fails_to_leave_is_forgotten(plane, with_client, cart, monkeypatch):
    def broken(*_):
        raise BrokenPipeError

    async def scenario(client):
        monkeypatch.setattr(client._pool, "take_idle", lambda tls: connection)
        connection = await client._pool.connect(client.credentials.identity.tls, 60)
        connection.send = broken
        with pytest.raises(ApiError, match="no answer"):
            await LiveApi(client).update(cart)
        assert client._about_to_write is None

    with_client(plane.kubeconfig, scenario)


def test_an_extenders_bind_needs_the_lease(plane, with_client):
    posted = []

    async def record(request):
        posted.append(request.path.lstrip("/"))
        return web.Response()

    async def scenario(client):
        connections = ExtenderConnections(client.require_lease)
        async with RawTestServer(record) as extender, aclosing(connections):
            post = connections(
                ExtenderSection(url_prefix=str(extender.make_url("")), bind_verb="bind")
            )
            client.may_write = lambda: False
            with pytest.raises(ApiError, match="lease has not been renewed"):
                await post("bind", b"")
            await post("filter", b"")
            client.may_write = lambda: True
            await post("bind", b"")

    with_client(plane.kubeconfig, scenario)

    assert posted == ["filter", "bind"]


def test_binds_go_ahead_of_events_within_the_rate_limit(plane, proxy, call):
    pods = [
        Pod.from_dict(raw) for raw in plane.client.create_many([pod(f"p{i}") for i in range(5)])
    ]

    async def scenario(api):
        binds = asyncio.gather(*(api.bind(each, "n1") for each in pods))
        for each in pods:
            api.record_event(failure(each))
        await binds
        bound_before_any_event = not proxy.seen(path="/events")
        await api.events.flush(60)
        return bound_before_any_event

    assert call(scenario, qps=50, burst=1)
    assert len(proxy.seen(path="/events")) == 5


def test_the_limiter_keeps_its_rate_and_serves_background_requests_last():
    async def scenario():
        limiter, loop, served = RateLimiter(qps=200, burst=5), asyncio.get_running_loop(), []

        async def request(background):
            await limiter.acquire(background=background)
            served.append(background)

        started = loop.time()
        await asyncio.gather(*map(request, [True] * 15 + [False] * 10))
        return served, loop.time() - started

    served, seconds = asyncio.run(scenario())

    assert served == [True] * 5 + [False] * 10 + [True] * 10
    assert seconds >= 20 / 200


def test_repeats_fold_into_a_series(plane, proxy, with_client, cart):
    now = 1_700_000_000.0

    async def scenario(client):
        nonlocal now
        recorder = events.EventRecorder(client, busy=lambda: False, clock=lambda: now)
        for attempt in range(7):
            recorder.record(failure(cart, f"attempt {attempt}"))
            recorder.sweep()
            await recorder.flush(60)
        assert [write.method for write in proxy.writes()] == ["POST", "PATCH"]
        assert json.loads(proxy.writes()[1].body)["series"]["count"] == 2

        now += events.IDLE_SECONDS
        recorder.sweep()
        await recorder.flush(60)
        assert recorder.sizes() == {"queued_events": 0, "event_series": 0}

    with_client(proxy.kubeconfig, scenario)

    [event] = plane.client.list("Event.events.k8s.io", "default")
    assert (event["note"], event["series"]["count"]) == ("attempt 0", 7)
    assert event["reportingController"] == "kubesched"
    assert event["regarding"]["uid"] == cart.uid


@pytest.mark.parametrize("now_there", ["itself", "nothing", "a namesake", "a later version"])
def test_a_series_ends_with_its_pod_and_loses_no_count(plane, with_client, cart, now_there):
    found = {
        "itself": cart,
        "nothing": None,
        "a namesake": cart.patched({"metadata": {"uid": "another"}}),
        "a later version": cart.patched({"metadata": {"resourceVersion": "999999999"}}),
    }[now_there]
    goes_on = found is cart

    async def scenario(client):
        recorder = events.EventRecorder(client, busy=lambda: False)
        recorder.find_pod = lambda *key: {("cart", "default"): found}[key]
        for _ in range(5):
            recorder.record(failure(cart))
            await recorder.flush(60)
        recorder.sweep()
        await recorder.flush(60)
        assert recorder.sizes()["event_series"] == int(goes_on)

    with_client(plane.kubeconfig, scenario)

    [event] = plane.client.list("Event.events.k8s.io", "default")
    assert event["series"]["count"] == (2 if goes_on else 5)


def test_a_series_that_ends_during_a_write_loses_no_count(plane, with_client, cart):
    async def scenario(client):
        recorder = events.EventRecorder(client, busy=lambda: False)
        recorder.find_pod = lambda *key: None
        recorder.record(failure(cart))
        await recorder.flush(60)
        recorder.record(failure(cart))
        while recorder.sizes()["queued_events"]:
            await asyncio.sleep(0)
        recorder.record(failure(cart))
        recorder.sweep()
        await recorder.flush(60)

    with_client(plane.kubeconfig, scenario)

    [event] = plane.client.list("Event.events.k8s.io", "default")
    assert event["series"]["count"] == 3


def test_an_event_survives_a_long_name_a_long_note_and_a_lost_reply(plane, proxy, call):
    about = Pod.from_dict(plane.client.create(pod("p" * 253)))
    proxy.inject(Fault.LOSE_REPLY, path="/events", times=1)

    async def scenario(api):
        api.record_event(failure(about, "a" + "é" * 1000))
        await api.events.flush(60)

    call(scenario)

    [event] = plane.client.list("Event.events.k8s.io", "default")
    assert event["note"] == "a" + "é" * 509 + " ..."


def test_events_take_bounded_memory_when_they_cannot_be_written(call, monkeypatch):
    monkeypatch.setattr(events, "MAX_QUEUED", 10)
    monkeypatch.setattr(events, "MAX_REMEMBERED", 20)

    async def scenario(api):
        for index in range(100):
            api.record_event(failure(Pod.from_dict(pod(f"p{index}"))))
        sizes = api.events.sizes()
        await api.events.flush(60)
        return sizes

    assert call(scenario) == {"queued_events": 10, "event_series": 20}
