"""A write interface that changes nothing, since a PostFilter plugin may evict."""

from typing import Any, TypeVar

from kubesched.cluster import ClusterView
from kubesched.framework.api import ApiError, Event
from kubesched.objects import Object, Pod

T = TypeVar("T", bound=Object)


class RecordingApi:
    def __init__(self, cluster: ClusterView) -> None:
        self._cluster = cluster
        self.deleted: list[Object] = []

    async def bind(self, pod: Pod, node_name: str) -> None:
        """Binding comes after all that is explained."""

    async def binding_outcome(self, pod: Pod, node_name: str) -> bool:
        return False

    async def get(self, kind: type[T], name: str, namespace: str = "") -> T:
        found = self._cluster.objects(kind).get(name, namespace)
        if found is None:
            raise ApiError(404, f'{kind.KIND.plural} "{name}" not found')
        return found

    async def create(self, obj: T) -> T:
        return obj

    async def patch(self, obj: T, merge_patch: dict[str, Any]) -> T:
        return obj.patched(merge_patch)

    async def patch_status(self, target: T, status: dict[str, Any]) -> T:
        return target.patched({"status": status})

    async def update(self, changed: T, *, subresource: str = "") -> T:
        return changed

    async def delete(self, target: Object) -> None:
        self.deleted.append(target)

    def record_event(self, event: Event) -> None:
        """Nothing has happened."""
