"""The read-only view of a cluster."""

import pytest

from kubesched.apiclient.resources import ClusterReader, Forbidden, NotServed
from kubesched.objects import Kind, Node, Object, Pod
from tests.support.plane import node, pod


def test_lists_and_gets_without_writing(plane, proxy):
    plane.client.create_many(
        [node("n1"), pod("a", nodeName="n1"), pod("b"), pod("c", namespace="kube-public")]
    )

    with ClusterReader(proxy.kubeconfig) as reader:
        assert [each.name for each in reader.list_objects(Pod)] == ["a", "b", "c"]
        pending = reader.list_objects(Pod, namespace="default", field_selector="spec.nodeName=")
        assert [each.name for each in pending] == ["b"]
        assert [each.raw["kind"] for each in reader.list_objects(Node)] == ["Node"]
        assert reader.get(Pod, "a").spec.node_name == "n1"
        assert reader.get(Node, "n1").name == "n1"
        assert reader.get(Pod, "c") is None
        assert reader.get(Pod, "a?b") is None

    assert not proxy.writes()


def gadget(api_version):
    class Gadget(Object):
        KIND = Kind(api_version, "Gadget", "gadgets")

    return Gadget


def test_forbidden_is_told_from_not_served(plane):
    kubeconfig = plane.write_kubeconfig(token=plane.service_account_token("nobody"))

    with ClusterReader(kubeconfig) as reader:
        with pytest.raises(Forbidden, match='cannot list resource "nodes"'):
            reader.list_objects(Node)
        with pytest.raises(Forbidden):
            reader.get(Pod, "a")
        with pytest.raises(NotServed):
            reader.list_objects(gadget("example.org/v1"))
        with pytest.raises(NotServed):
            reader.list_objects(gadget("apps/v1"))
