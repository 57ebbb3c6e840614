import kubesched
from tests.support.plane import node, pod


def test_a_live_cluster_is_a_value_and_is_only_read(plane, proxy, tmp_path):
    for each in (node("a"), node("b"), pod("fits", cpu=1), pod("large", cpu=500)):
        plane.client.create(each)
    cluster = kubesched.connect(proxy.kubeconfig)
    plane.client.create(pod("later"))

    result = cluster.simulate()
    assert [(row["pod"], row["state"]) for row in result.pods] == [
        ("default/fits", "placed"),
        ("default/large", "pending"),
    ]
    assert cluster.explain().pending == ["default/large"]
    cluster.snapshot(tmp_path / "saved.json")
    assert kubesched.load(tmp_path / "saved.json").simulate() == result
    assert {request.method for request in proxy.requests} == {"GET"}
