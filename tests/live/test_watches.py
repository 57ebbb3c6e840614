"""Watches that heal, against the real API server."""

import asyncio
import threading
import time
from contextlib import ExitStack, suppress
from functools import cache, partial

import pytest

import kubesched
from kubesched.apiclient import resources, watch
from kubesched.apiclient.client import Client
from kubesched.apiclient.credentials import Credentials
from kubesched.apiclient.kubeconfig import find_target
from kubesched.apiclient.resources import ClusterReader
from kubesched.framework.api import ApiError
from kubesched.live.api import MAX_TRIES, LiveApi
from kubesched.manifests import typos
from kubesched.objects import Kind, Object, Pod, Struct
from kubesched.sandbox import wait_until
from tests.support.plane import pod
from tests.support.proxy import Fault


class Spec(Struct, frozen=True):
    size: int = 0


class Widget(Object, frozen=True):
    KIND = Kind("example.com/v1", "Widget", "widgets")
    spec: Spec = Spec()


WIDGETS = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "widgets.example.com"},
    "spec": {
        "group": "example.com",
        "scope": "Namespaced",
        "names": {"kind": "Widget", "plural": "widgets"},
        "versions": [
            {
                "name": "v1",
                "served": True,
                "storage": True,
                "subresources": {"status": {}},
                "schema": {
                    "openAPIV3Schema": {
                        "type": "object",
                        "x-kubernetes-preserve-unknown-fields": True,
                    }
                },
            }
        ],
    },
}


class Mirror:
    """A sink that a watch fills from a thread of its own."""

    def __init__(self, kubeconfig, cls):
        self.objects = {}
        self.lists = 0
        self._kubeconfig, self._cls = kubeconfig, cls
        self._synced = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._run()), daemon=True)

    def notify(self, obj, deleted=False):
        if deleted:
            self.objects.pop(obj.name, None)
        else:
            self.objects[obj.name] = obj

    def replace(self, cls, objects, unreadable=()):
        self.objects, self.unreadable = {obj.name: obj for obj in objects}, set(unreadable)
        self.lists += 1

    def wait_for(self, *names):
        wait_until(lambda: set(self.objects.copy()) == set(names), f"exactly {names}")

    def catch_up(self):
        asyncio.run_coroutine_threadsafe(
            self._watches.catch_up(time.monotonic()), self._loop
        ).result(60)

    def __enter__(self):
        self._thread.start()
        assert self._synced.wait(60)
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._task.cancel)
        self._thread.join()

    async def _run(self):
        self._loop, self._task = asyncio.get_running_loop(), asyncio.current_task()
        credentials = Credentials(partial(find_target, self._kubeconfig))
        with suppress(asyncio.CancelledError):
            async with Client(credentials) as client, asyncio.TaskGroup() as group:
                self._watches = watch.Watches(client, [self._cls], self, group)
                self.forbidden = await self._watches.first_sync()
                self._synced.set()
                await asyncio.Event().wait()


@pytest.fixture
def mirror(proxy):
    with ExitStack() as stack:
        yield lambda cls=Pod: stack.enter_context(Mirror(proxy.kubeconfig, cls))


def test_a_list_comes_in_pages_and_changes_follow(plane, proxy, mirror, monkeypatch):
    monkeypatch.setattr(resources, "PAGE_SIZE", 2)
    plane.client.create_many([pod(name) for name in "abcde"])

    pods = mirror()
    assert set(pods.objects) == set("abcde")
    assert len(proxy.seen(path="/pods", watch=False)) == 3
    assert "managedFields" not in pods.objects["a"].raw["metadata"]

    plane.client.delete("Pod", "a")
    plane.client.patch_status("Pod", "b", {"phase": "Succeeded"})
    plane.client.create(pod("f"))
    pods.wait_for(*"cdef")


def test_an_object_larger_than_a_chunk_arrives_whole(plane, mirror):
    pods = mirror()
    big = pod("big")
    big["metadata"]["annotations"] = {"text": "é\n" * 80_000}
    plane.client.create(big)

    pods.wait_for("big")
    assert pods.objects["big"].annotations == big["metadata"]["annotations"]


def test_a_cut_watch_resumes_without_a_list(plane, proxy, mirror):
    plane.client.create(pod("old"))
    pods = mirror()

    proxy.inject(Fault.ERROR, watch=True, times=1)
    proxy.inject(Fault.RESET, watch=True, times=1)
    assert proxy.cut_watches("/pods") == 1
    plane.client.delete("Pod", "old")
    plane.client.create(pod("new"))

    pods.wait_for("new")
    assert pods.lists == 1


def test_a_stray_404_does_not_empty_the_cache(plane, proxy, mirror):
    plane.client.create(pod("old"))
    pods = mirror()

    proxy.inject(Fault.ERROR, status=404, times=2)
    proxy.cut_watches()
    plane.client.create(pod("new"))

    pods.wait_for("old", "new")
    assert pods.lists == 1


def test_a_silent_connection_is_noticed(plane, proxy, mirror, monkeypatch):
    monkeypatch.setattr(watch, "POD_AND_NODE_SILENCE_SECONDS", 2)
    pods = mirror()

    wait_until(lambda: proxy.silence_watches("/pods"), "a watch to silence")
    plane.client.create(pod("new"))

    pods.wait_for("new")
    assert pods.lists == 1
    assert all(int(each.query["timeoutSeconds"]) >= 300 for each in proxy.seen(watch=True))


def test_catching_up_does_not_trust_a_watch_that_lags(plane, proxy, mirror):
    pods = mirror()
    proxy.silence_watches("/pods")
    plane.client.create(pod("new"))

    pods.catch_up()

    assert set(pods.objects) == {"new"}


def test_a_kind_that_appears_later_is_picked_up_and_a_bad_object_is_skipped(
    plane, mirror, monkeypatch, caplog
):
    def widget(name, size):
        metadata = {"name": name}
        return {"apiVersion": "example.com/v1", "kind": "Widget", "metadata": metadata} | {
            "spec": {"size": size}
        }

    monkeypatch.setattr(watch, "NOT_SERVED_RETRY_SECONDS", 0.1)
    widgets = mirror(Widget)
    assert not widgets.forbidden

    plane.client.create(WIDGETS)
    wait_until(lambda: widgets.lists == 2, "widgets to be listed")
    wait_until(lambda: "widgets" in plane.kubectl("api-resources", "--api-group=example.com"))
    plane.client.create(widget("bad", "large"))
    plane.client.create(widget("good", 3))

    widgets.wait_for("good")
    assert widgets.objects["good"].spec.size == 3
    assert caplog.text.count("does not serve this kind") == 1
    [report] = [record for record in caplog.records if "Cannot decode" in record.message]
    assert report.fields["object"] == "default/bad"
    assert "spec.size" in report.fields["err"]
    widgets.catch_up()
    assert widgets.unreadable == {"default/bad"}


def test_a_custom_resources_status_is_patched_through_a_few_conflicts(plane, proxy, with_client):
    plane.client.create(WIDGETS)
    wait_until(lambda: "widgets" in plane.kubectl("api-resources", "--api-group=example.com"))
    new = {"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "w"}}
    widget = Widget.from_dict(plane.client.create(new))

    def patch(client):
        return LiveApi(client).patch_status(widget, {"phase": "Running"})

    proxy.inject(Fault.ERROR, method="PUT", status=409, times=2 * MAX_TRIES - 1)

    with pytest.raises(ApiError) as raised:
        with_client(proxy.kubeconfig, patch)
    assert (raised.value.code, len(proxy.seen(method="PUT"))) == (409, MAX_TRIES)
    assert with_client(proxy.kubeconfig, patch).raw["status"] == {"phase": "Running"}


def test_the_newest_version_that_is_served_is_watched(plane, proxy, mirror):
    class Budget(Object, frozen=True):
        KIND = Kind(
            "policy/v3",
            "PodDisruptionBudget",
            "poddisruptionbudgets",
            older_versions=("policy/v2", "policy/v1", "policy/v1beta1"),
        )

    budgets = mirror(Budget)
    head = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget"}
    plane.client.create(head | {"metadata": {"name": "web", "namespace": "default"}})

    budgets.wait_for("web")
    assert proxy.seen(path="v1beta1") == []
    with ClusterReader(plane.kubeconfig) as reader:
        assert [each.name for each in reader.list_objects(Budget)] == ["web"]
        assert reader.get(Budget, "web").name == "web"


def test_an_unknown_field_is_warned_of_once(plane, mirror, monkeypatch, caplog):
    # No server that can be had stores a field that is new to kubesched, so it forgets two.
    for field in ("subdomain", "hostname"):
        monkeypatch.delitem(typos._api_types()["PodSpec"], field)
    for cached in ("_known", "_strict_decoder"):
        monkeypatch.setattr(typos, cached, cache(getattr(typos, cached).__wrapped__))
    plane.client.create_many([pod(name, subdomain="shop") for name in "ab"])

    pods = mirror()
    plane.client.create_many([pod(name, subdomain="shop", hostname=name) for name in "cd"])
    pods.wait_for(*"abcd")

    warned = [each.fields["field"] for each in caplog.records if "unknown" in each.message]
    assert warned == ["spec.subdomain", "spec.hostname"]
    explained = kubesched.connect(plane.kubeconfig, lazy=True).explain("a")
    assert sum("field: spec.subdomain" in each for each in explained.warnings) == 1
