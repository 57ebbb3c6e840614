"""Extended resources that a DeviceClass serves, on the nodes where no device plugin does."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import numpy as np

from kubesched import ClusterView, IntArray, Nodes, Pod, fingerprint, parse_amount
from kubesched.devices import EXTENDED_CLAIM_ANNOTATION, DeviceClass, ResourceClaim
from kubesched.plugins.dynamicresources.inventory import DeviceInventory
from kubesched.plugins.dynamicresources.pools import DevicePool
from kubesched.plugins.dynamicresources.writes import UNSTORED_NAME, ClaimUse

_NEVER = datetime.fromtimestamp(0, UTC)


class ExtendedResources:
    def __init__(self, cluster: ClusterView) -> None:
        self.classes: dict[str, DeviceClass] = {}
        """By the name of the resource that each serves."""
        features = cluster.features
        self.enabled = features.extended_resources_from_devices and features.dynamic_resources
        if self.enabled:
            self._inventory = cluster.shared(DeviceInventory)
            self._store = cluster.objects(DeviceClass)
            self._store.subscribe(self._class_changed)

    def asked_by(self, pod: Pod) -> list[str]:
        """The resources that DynamicResources finds devices for, on nodes that offer none."""
        if not self.classes or self.classes.keys().isdisjoint(pod.requests):
            return []
        return sorted(each for each, n in pod.requests.items() if n and each in self.classes)

    def concerns(self, pod: Pod, old: object, new: object) -> bool:
        """A hint's function."""
        return bool(self.asked_by(pod))

    def amounts(self, resource: str, nodes: Nodes) -> tuple[IntArray, IntArray]:
        """Allocatable and requested, with devices where a node offers none."""
        inventory, listed = self._inventory, self.classes[resource].spec.selectors
        selectors = [inventory.selector(each.cel.expression) for each in listed if each.cel]

        def are_taken(pools: list[DevicePool]) -> list[bool]:
            return [
                each.id in inventory.usage
                for pool in pools
                for each in pool.devices
                if all(selector.matches(pool.id[0], each.device) is True for selector in selectors)
            ]

        devices = inventory.total((len, fingerprint(listed)), lambda pools: len(are_taken(pools)))
        taken = inventory.total((sum, fingerprint(listed)), lambda pools: sum(are_taken(pools)))
        offered = nodes.allocatable(resource)
        allocatable = np.where(offered, offered, nodes.take(devices))
        return allocatable, np.where(offered, nodes.requested(resource), nodes.take(taken))

    def claim_for(self, pod: Pod, resources: list[str]) -> ClaimUse | None:
        """None if no container asks for them."""
        requests: dict[str, dict[str, Any]] = {}
        mappings = []
        for resource in resources:
            for container, request, count in _requests(pod, resource):
                exactly = {"deviceClassName": self.classes[resource].name, "count": count}
                requests[request] = {"name": request, "exactly": exactly}
                mappings.append(
                    {"containerName": container, "resourceName": resource, "requestName": request}
                )
        owner = {"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid}
        metadata = {
            "name": UNSTORED_NAME,
            "namespace": pod.namespace,
            "uid": pod.uid,
            "generateName": f"{pod.name}-extended-resources-",
            "annotations": {EXTENDED_CLAIM_ANNOTATION: "true"},
            "ownerReferences": [owner | {"controller": True}],
        }
        spec = {"devices": {"requests": [requests[name] for name in sorted(requests)]}}
        claim = ResourceClaim.from_dict({"metadata": metadata, "spec": spec})
        return ClaimUse(claim, mappings=mappings) if mappings else None

    def _class_changed(self, old: DeviceClass | None, new: DeviceClass | None) -> None:
        # Of several classes with one resource, the newest wins, and then the lowest name.
        by_name = sorted(self._store, key=lambda each: each.name, reverse=True)
        oldest_first = sorted(by_name, key=lambda each: each.metadata.creation_timestamp or _NEVER)
        self.classes = {name: each for each in oldest_first for name in each.extended_resources}


def _requests(pod: Pod, resource: str) -> Iterator[tuple[str, str, int]]:
    """Container, request and its count. An ordinary init container uses the devices of the
    containers that start after it has ended, and all of them share one request for the rest."""
    lasting: list[tuple[str, int]] = []
    lacking: list[tuple[str, str, int]] = []
    containers = list(enumerate(pod.spec.init_containers + pod.spec.containers))
    for index, container in reversed(containers):
        asked = container.resources.requests
        if not (count := parse_amount(resource, asked.get(resource, 0))):
            continue
        request = f"container-{index}-request-{sorted(asked).index(resource)}"
        if index >= len(pod.spec.init_containers) or container.restart_policy == "Always":
            lasting.insert(0, (request, count))
            yield container.name, request, count
            continue
        for other, lent in lasting:
            if count > 0:
                yield container.name, other, lent
                count -= lent
        if count > 0:
            lacking.insert(0, (container.name, request, count))
    for name, _, _ in lacking:
        yield name, *max(lacking, key=lambda each: each[2])[1:]
