"""The one interface through which the core changes a cluster."""

from typing import Any, Literal, NamedTuple, Protocol, TypeVar

from kubesched.cluster import ClusterView
from kubesched.objects import Object, Pod

O = TypeVar("O", bound=Object)  # noqa: E741


class ApiError(Exception):
    """A request failed. `code` is the HTTP status, or 0 when no answer came."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code

    @staticmethod
    def replaced(obj: Object) -> "ApiError":
        return ApiError(409, f"{obj.KIND.name} {obj.key} was replaced by another of the same name")


class Event(NamedTuple):
    regarding: Object
    type: Literal["Normal", "Warning"]
    reason: str
    action: str
    note: str
    controller: str
    """The profile's name."""
    related: Object | None = None


class Api(Protocol):
    """Every method raises `ApiError` on failure. What a write changes comes back by the watch.

    The code is 404 if the object is gone, 409 if another has taken its name, and 422 if the
    change is not allowed.
    """

    async def bind(self, pod: Pod, node_name: str) -> None:
        """Return or raise only once the outcome is known, so that the room stays reserved."""

    async def binding_outcome(self, pod: Pod, node_name: str) -> bool:
        """Whether the pod is on that node, after someone else's bind request gave no answer."""

    async def get(self, kind: type[O], name: str, namespace: str = "") -> O:
        """Read from the server, not from the cache."""

    async def create(self, obj: O) -> O:
        """Fails with 409 if the name is taken. `metadata.generateName` may stand for a name."""

    async def patch(self, obj: O, merge_patch: dict[str, Any]) -> O:
        """Apply a JSON merge patch, if the object still has its UID. The status is left alone."""

    async def patch_status(self, target: O, status: dict[str, Any]) -> O:
        """Merge fields into the status (conditions by type), if the object still has its UID."""

    async def update(self, changed: O, *, subresource: str = "") -> O:
        """Replace an object. Fails with 409 if its resourceVersion is out of date."""

    async def delete(self, target: Object) -> None:
        """Delete with the default grace period, if the object still has its UID."""

    def record_event(self, event: Event) -> None:
        """Returns at once, and never fails."""


class DryApi:
    """Changes nothing, and answers as if each request had succeeded."""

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
