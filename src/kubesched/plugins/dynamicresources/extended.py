"""Extended resources that a DeviceClass serves, on the nodes where no device plugin does."""

from collections.abc import Iterable, Iterator
from typing import Any, Self

import numpy as np

from kubesched import ClusterView, Handle, IntArray, Nodes, Pod, fingerprint, parse_amount
from kubesched.devices import EXTENDED_CLAIM_ANNOTATION, DeviceClass, ResourceClaim
from kubesched.plugins.dynamicresources.cel import CelSelectors
from kubesched.plugins.dynamicresources.inventory import DeviceInventory
from kubesched.plugins.dynamicresources.pools import DevicePool

UNSTORED_NAME = "<extended-resources>"
"""What the claim is called until PreBind creates it."""


class ExtendedResources:
    _inventory: DeviceInventory

    def __init__(self, cluster: ClusterView) -> None:
        self.classes: dict[str, DeviceClass] = {}
        """By the name of the resource that each serves."""
        self._selectors = cluster.shared(CelSelectors)
        self._store = cluster.objects(DeviceClass)
        self._store.subscribe(self._class_changed)

    @classmethod
    def of(cls, handle: Handle) -> Self | None:
        """None in a release without them."""
        features = handle.features
        if not (features.extended_resources_from_devices and features.dynamic_resources):
            return None
        resources = handle.cluster.shared(cls)
        resources._inventory = DeviceInventory.of(handle)
        return resources

    def asked_by(self, pod: Pod) -> list[str]:
        served = self.classes
        return sorted(r for r, n in pod.requests.items() if n and r in served) if served else []

    def concerns(self, pod: Pod, old: object, new: object) -> bool:
        """A hint's function."""
        return bool(self.asked_by(pod))

    def amounts(self, names: Iterable[str], nodes: Nodes) -> dict[str, tuple[IntArray, IntArray]]:
        """Allocatable and requested of each resource, with devices where a node offers none."""
        amounts = {}
        for name in names:
            offered, (devices, allocated) = nodes.allocatable(name), self._counts(name)
            amounts[name] = (
                np.where(offered, offered, nodes.take(devices)),
                np.where(offered, nodes.requested(name), nodes.take(allocated)),
            )
        return amounts

    def _counts(self, resource: str) -> tuple[IntArray, IntArray]:
        """By row: how many devices serve the resource, and how many of them are allocated."""
        inventory, listed = self._inventory, self.classes[resource].spec.selectors
        selectors = [self._selectors.get(each.cel.expression) for each in listed if each.cel]

        def allocated(pools: list[DevicePool]) -> list[bool]:
            return [
                each.id in inventory.usage
                for pool in pools
                for each in pool.devices
                if all(selector.matches(pool.id[0], each.device) is True for selector in selectors)
            ]

        return (
            inventory.total((len, fingerprint(listed)), lambda pools: len(allocated(pools))),
            inventory.total((sum, fingerprint(listed)), lambda pools: sum(allocated(pools))),
        )

    def claim_for(
        self, pod: Pod, resources: list[str]
    ) -> tuple[ResourceClaim, list[dict[str, str]]]:
        """With the mappings from containers to its requests, for the pod's status."""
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
        return ResourceClaim.from_dict({"metadata": metadata, "spec": spec}), mappings

    def _class_changed(self, old: DeviceClass | None, new: DeviceClass | None) -> None:
        # Of several classes with one resource, the newest wins, and then the lowest name.
        by_name = sorted(self._store, key=lambda each: each.name, reverse=True)
        oldest_first = sorted(by_name, key=_created)
        self.classes = {name: each for each in oldest_first for name in each.extended_resources}


def _created(device_class: DeviceClass) -> float:
    created = device_class.metadata.creation_timestamp
    return created.timestamp() if created else 0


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
