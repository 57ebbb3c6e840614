"""The objects of an input while it is loaded: what was dumped, and what lies over it."""

from typing import NamedTuple

from kubesched.manifests.admission import ObjectRefusal, Refusal, Refused
from kubesched.manifests.immutable import (
    is_recreated,
)
from kubesched.manifests.kinds import (
    WORKLOAD_KINDS,
    builtin_kind,
)
from kubesched.manifests.overlay import is_edited_copy, lay_over
from kubesched.manifests.revisions import owner_of
from kubesched.manifests.sources import Source
from kubesched.objects import Object, Pod, ReplicaSet

ObjectKey = tuple[type[Object], str, str]
ROLLING_KINDS = ("Deployment", "StatefulSet", "DaemonSet")


class GivenVersion(NamedTuple):
    obj: Object
    dumped: bool
    source: Source


class InputObjects:
    def __init__(self) -> None:
        self.objects: dict[ObjectKey, Object] = {}
        self.new: set[ObjectKey] = set()
        self.replaced: dict[ObjectKey, Object] = {}
        self.workload_sources: dict[ObjectKey, Source] = {}
        self._versions: dict[ObjectKey, list[GivenVersion]] = {}
        """Of the objects that are given more than once."""
        self.from_rules: set[ObjectKey] = set()
        """Workloads that only stand for an operator's, and so may differ from the real ones."""
        self.refused: list[Refusal] = []

    def add(self, key: ObjectKey, obj: Object, dumped: bool, source: Source) -> None:
        if key not in self.objects:
            self.put(key, GivenVersion(obj, dumped, source))
        elif key in self._versions:
            self._versions[key].append(GivenVersion(obj, dumped, source))
        else:
            first = (
                self.objects[key],
                key not in self.new,
                self.workload_sources.get(key, source),
            )
            self._versions[key] = [GivenVersion(*first), GivenVersion(obj, dumped, source)]

    def put(self, key: ObjectKey, version: GivenVersion) -> None:
        self.objects[key] = version.obj
        (self.new.discard if version.dumped else self.new.add)(key)
        if builtin_kind(version.obj) in WORKLOAD_KINDS:
            self.workload_sources[key] = version.source

    def lay_over_dumps(self, dumps: set[Source]) -> None:
        """Manifests and edited copies lie over what was dumped, wherever they stand."""
        for key, versions in self._versions.items():
            latest = max(each.obj.metadata.generation for each in versions)
            first, *later = sorted(
                versions,
                key=lambda each: (
                    not each.dumped,
                    key in self.workload_sources
                    and each.source not in dumps
                    and each.obj.metadata.generation in (0, latest),
                ),
            )
            self.put(key, first)
            for version in later:
                self.lay_over(key, *version)

    def lay_over(self, key: ObjectKey, obj: Object, dumped: bool, source: Source) -> None:
        old = self.objects[key]
        stored = self.replaced.get(key) if key in self.new else old
        if dumped and stored is not None and is_edited_copy(stored, obj):
            obj, dumped = obj.patched({"status": None}), False
        if stored is not None and not dumped:
            try:
                if (merged := lay_over(old, obj, validate=key not in self.from_rules)) is None:
                    return
            except Refused as refused:
                self.refused.append(ObjectRefusal(obj.KIND.name, obj.key, str(refused)))
                return
            if is_recreated(old, obj) and key[0].KIND.name in ROLLING_KINDS:
                self._delete_dependents(old)
                stored = None
            obj = obj.from_dict(merged)
            dumped = isinstance(obj, Pod) and bool(obj.metadata.resource_version)
        if stored is not None:
            self.replaced[key] = stored
        self.put(key, GivenVersion(obj, dumped, source))

    def _delete_dependents(self, workload: Object) -> None:
        for key, obj in list(self.objects.items()):
            dependent = key[1] == workload.namespace and isinstance(obj, Pod | ReplicaSet)
            if dependent and owner_of(obj) == (workload.KIND.name, workload.name):
                del self.objects[key]
                self.workload_sources.pop(key, None)
