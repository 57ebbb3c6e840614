"""Claims that wait for their first consumer, on the real control plane."""

from kubesched.objects.node import HOSTNAME_LABEL
from kubesched.objects.storage import SELECTED_NODE_ANNOTATION
from kubesched.sandbox import wait_until
from tests.support.plane import node, placements, pod, scheduled_condition, wait_for_node
from tests.support.run import start_kubesched
from tests.support.volumes import DRIVER, claim, reference, storage_class, volume, volumes


def test_static_and_dynamic_claims_are_bound_before_their_pods(plane):
    client = plane.client
    plane.start_controller_manager(["persistentvolume-binder-controller"])
    client.create_many([node(name, labels={HOSTNAME_LABEL: name}) for name in "ab"])
    client.create_many([storage_class(), storage_class("fast", DRIVER)])
    client.create_many([volume("on-a", on="a"), volume("on-b", on="b"), *map(claim, "xyz")])
    client.create(claim("new", storageClassName="fast"))
    wait_until(
        lambda: (
            {each["status"]["phase"] for each in client.list("PersistentVolume")} == {"Available"}
        ),
        "the controller to offer the volumes",
        timeout=120,
    )
    start_kubesched(plane)

    client.create_many([pod(name, volumes=volumes(name)) for name in "xyz"])
    wait_until(lambda: sum(map(bool, placements(client).values())) == 2, "two pods to be bound")
    placed = {name: where for name, where in placements(client).items() if where}
    assert sorted(placed.values()) == ["a", "b"]
    for name, where in placed.items():
        assert client.get("PersistentVolumeClaim", name)["spec"]["volumeName"] == f"on-{where}"
    (third,) = set("xyz") - set(placed)
    condition = wait_until(lambda: scheduled_condition(client.get("Pod", third)), "a condition")
    assert "didn't find available persistent volumes to bind" in condition["message"]
    client.create(volume("late", on="b"))
    assert wait_for_node(client, third) == "b"

    def selected_node():
        metadata = client.get("PersistentVolumeClaim", "new")["metadata"]
        return metadata.get("annotations", {}).get(SELECTED_NODE_ANNOTATION)

    client.create(pod("dynamic", volumes=volumes("new")))
    selected = wait_until(selected_node, "the claim's node to be selected")
    assert not placements(client).get("dynamic")
    owner = reference("new") | {
        "uid": client.get("PersistentVolumeClaim", "new")["metadata"]["uid"]
    }
    client.create(volume("made", on=selected, storageClassName="fast", claimRef=owner))
    assert wait_for_node(client, "dynamic") == selected
