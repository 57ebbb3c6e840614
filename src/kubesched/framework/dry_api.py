"""A write interface that changes nothing, and answers as if each request had succeeded."""

from typing import Any

from kubesched.cluster import ClusterView
from kubesched.framework.api import ApiError, Event, O
from kubesched.objects import Object, Pod


class DryApi:
    def __init__(self, cluster: ClusterView) -> None:
        self._cluster = cluster

    async def bind(self, pod: Pod, node_name: str) -> None:
        pass

    async def binding_outcome(self, pod: Pod, node_name: str) -> bool:
        return False

    async def get(self, kind: type[O], name: str, namespace: str = "") -> O:
        found = self._cluster.objects(kind).get(name, namespace)
        if found is None:
            raise ApiError(404, f'{kind.KIND.plural} "{name}" not found')
        return found

    async def create(self, obj: O) -> O:
        return obj

    async def patch(self, obj: O, merge_patch: dict[str, Any]) -> O:
        return obj.patched(merge_patch)

    async def patch_status(self, target: O, status: dict[str, Any]) -> O:
        return target.patched({"status": status})

    async def update(self, changed: O, *, subresource: str = "") -> O:
        return changed

    async def delete(self, target: Object) -> None:
        pass

    def record_event(self, event: Event) -> None:
        pass
