"""Keeps CSIStorageCapacity objects current as volumes are made and deleted, as a driver does."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from kubesched.objects import compile_selector, parse_quantity
from kubesched.objects.quantity import NANO
from kubesched.objects.storage import CSIStorageCapacity
from kubesched.simulate.memory import MemoryApi

_Labels = tuple[str, ...]


class StorageCapacities:
    def __init__(self, api: MemoryApi) -> None:
        self._api = api
        self._index: defaultdict[
            str, dict[_Labels, dict[tuple[str | None, ...], dict[str, CSIStorageCapacity]]]
        ] = defaultdict(dict)
        """By class, the keys and then the values of `matchLabels`, and UID."""
        self._largest: dict[str, int] = {}
        """By UID, the `maximumVolumeSize` before any volume was made here."""
        for each in api.objects(CSIStorageCapacity):
            self._changed(None, each)
        api.subscribe(CSIStorageCapacity, self._changed)

    def has_room(self, storage_class: str, labels: Mapping[str, str], size: int) -> bool:
        """Where the driver reports nothing, nothing is known against it."""
        found = list(self._at(storage_class, labels))
        return not found or any(_holds(each, size) for each in found)

    def take(self, storage_class: str, labels: Mapping[str, str], size: int) -> None:
        if found := next((c for c in self._at(storage_class, labels) if _holds(c, size)), None):
            self._add(found, -size)

    def give_back(self, storage_class: str, labels: Mapping[str, str], size: int) -> None:
        if found := next(self._at(storage_class, labels), None):
            self._add(found, size)

    def _add(self, report: CSIStorageCapacity, size: int) -> None:
        if report.capacity is None:
            return
        left = max(0, parse_quantity(report.capacity) // NANO + size)
        fields = {"capacity": str(left)}
        if report.maximum_volume_size is not None:
            largest = self._largest.setdefault(report.uid, report.largest_volume or 0)
            fields["maximumVolumeSize"] = str(min(largest, left))
        self._api.change(report, fields)

    def _at(self, storage_class: str, labels: Mapping[str, str]) -> Iterator[CSIStorageCapacity]:
        for keys, by_values in self._index[storage_class].items():
            for each in by_values.get(tuple(map(labels.get, keys)), {}).values():
                if compile_selector(each.node_topology).matches(labels):
                    yield each

    def _changed(self, old: CSIStorageCapacity | None, new: CSIStorageCapacity | None) -> None:
        if old is not None:
            self._bucket(old).pop(old.uid, None)
        if new is not None:
            self._bucket(new)[new.uid] = new

    def _bucket(self, report: CSIStorageCapacity) -> dict[str, CSIStorageCapacity]:
        labels = report.node_topology.match_labels if report.node_topology else {}
        by_values = self._index[report.storage_class_name].setdefault(tuple(labels), {})
        return by_values.setdefault(tuple(labels.values()), {})


def _holds(report: CSIStorageCapacity, size: int) -> bool:
    return report.largest_volume is not None and report.largest_volume >= size
