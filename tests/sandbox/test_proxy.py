"""Each fault of the proxy does what the tests that rely on it assume."""

import http.client
import queue
import ssl
import threading
import time
from contextlib import closing, suppress
from urllib.parse import urlsplit

import pytest

from kubesched.sandbox import ApiError, wait_until
from tests.support.client import BlockingClient
from tests.support.plane import node, pod, wait_for_node
from tests.support.proxy import Fault


@pytest.fixture
def client(plane, proxy):
    with closing(
        BlockingClient(urlsplit(proxy.url).port, plane.certificate, plane.token)
    ) as client:
        yield client


@pytest.mark.parametrize(
    ("fault", "code", "lands"),
    [
        (Fault.THROTTLE, 429, False),
        (Fault.ERROR, 500, False),
        (Fault.RESET, 0, False),
        (Fault.LOSE_REPLY, 0, True),
    ],
)
def test_a_fault_hits_only_as_often_as_asked(plane, proxy, client, fault, code, lands):
    proxy.inject(fault, method="POST", path="/nodes", times=1)

    with pytest.raises(ApiError) as raised:
        client.create(node("hit"))
    client.create(node("spared"))

    assert raised.value.code == code
    assert bool(plane.client.find("Node", "hit")) == lands
    assert [write.fault for write in proxy.writes()] == [fault, None]


@pytest.mark.parametrize("fault", [Fault.STALL, Fault.HOLD_REPLY])
def test_a_delayed_write_is_answered_late(proxy, client, fault):
    proxy.inject(fault, method="POST", seconds=0.3)
    client.create(node("late"))
    assert time.monotonic() - proxy.writes()[0].time >= 0.3


def test_throttling_says_when_to_retry_and_silence_says_nothing(plane, proxy):
    proxy.inject(Fault.THROTTLE, times=1, seconds=7)
    proxy.inject(Fault.SILENCE)
    tls = ssl.create_default_context(cafile=plane.certificate)
    with closing(http.client.HTTPSConnection(urlsplit(proxy.url).netloc, context=tls)) as raw:
        raw.request("GET", "/version")
        response = raw.getresponse()
        response.read()
        assert (response.status, response.getheader("Retry-After")) == (429, "7")

        raw.request("GET", "/version")
        raw.sock.settimeout(0.3)
        with pytest.raises(TimeoutError):
            raw.getresponse()


def test_a_watch_streams_until_it_is_silenced_and_ends_when_it_is_cut(plane, proxy, client):
    names = queue.Queue()

    def follow():
        with suppress(ApiError):
            for _, item in client.watch("Node"):
                names.put(item["metadata"]["name"])
        names.put("(end)")

    threading.Thread(target=follow, daemon=True).start()
    plane.client.create(node("heard"))
    assert names.get(timeout=60) == "heard"

    assert proxy.silence_watches("/nodes") == 1
    plane.client.create(node("unheard"))
    with pytest.raises(queue.Empty):
        names.get(timeout=0.3)

    assert proxy.cut_watches() == 1
    assert names.get(timeout=60) == "(end)"


def test_the_real_scheduler_works_through_it(plane, proxy):
    plane.client.create_many([node("n1"), pod("web")])
    plane.start_scheduler(kubeconfig=proxy.kubeconfig)

    assert wait_for_node(plane.client, "web") == "n1"
    wait_until(lambda: [bind.status for bind in proxy.seen(path="/binding")] == [201])
