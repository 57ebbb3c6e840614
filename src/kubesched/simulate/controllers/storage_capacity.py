"""Keeps CSIStorageCapacity objects current as volumes are made and deleted, as a driver does."""

from collections import defaultdict
from collections.abc import Mapping

from kubesched.cluster.selectorindex import SelectorIndex
from kubesched.objects import compile_selector, parse_quantity
from kubesched.objects.quantity import NANO
from kubesched.objects.storage import CSIStorageCapacity
from kubesched.simulate.memory import MemoryApi


class StorageCapacities:
    def __init__(self, api: MemoryApi) -> None:
        self._api = api
        self._by_class: dict[str, SelectorIndex[CSIStorageCapacity]] = defaultdict(SelectorIndex)
        self._largest: dict[str, int] = {}
        """By UID, the `maximumVolumeSize` before any volume was made here."""
        for each in api.objects(CSIStorageCapacity):
            self._changed(None, each)
        api.subscribe(CSIStorageCapacity, self._changed)

    def has_room(self, storage_class: str, labels: Mapping[str, str], size: int) -> bool:
        """Where the driver reports nothing, nothing is known against it."""
        found = self._by_class[storage_class].matching(labels)
        return not found or any(_holds(each, size) for each in found)

    def take(self, storage_class: str, labels: Mapping[str, str], size: int) -> None:
        """A negative size gives room back."""
        found = self._by_class[storage_class].matching(labels)
        report = next((each for each in found if size < 0 or _holds(each, size)), None)
        if report is None or report.capacity is None:
            return
        left = max(0, parse_quantity(report.capacity) // NANO - size)
        fields = {"capacity": str(left)}
        if report.maximum_volume_size is not None:
            largest = self._largest.setdefault(report.uid, report.largest_volume or 0)
            fields["maximumVolumeSize"] = str(min(largest, left))
        self._api.change(report, fields)

    def _changed(self, old: CSIStorageCapacity | None, new: CSIStorageCapacity | None) -> None:
        if old is not None:
            self._by_class[old.storage_class_name].remove(old)
        if new is not None:
            self._by_class[new.storage_class_name].add(new, compile_selector(new.node_topology))


def _holds(report: CSIStorageCapacity, size: int) -> bool:
    return report.largest_volume is not None and report.largest_volume >= size
