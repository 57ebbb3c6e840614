"""Lets the replicas in a dump share their equal parts, which saves a third of its memory."""

from msgspec.structs import force_setattr

from kubesched.objects import Pod, Struct

_METADATA = ("namespace", "labels", "annotations", "owner_references")
_SPEC = (
    "scheduler_name",
    "preemption_policy",
    "dns_policy",
    "containers",
    "init_containers",
    "node_selector",
    "affinity",
    "tolerations",
    "topology_spread_constraints",
)
_STATUS = ("phase", "container_statuses", "init_container_statuses")


def share_parts(pod: Pod, first_replicas: dict[str, Pod]) -> bool:
    """Whether the pod has just the quantities of one that came before."""
    owners = pod.metadata.owner_references
    first = first_replicas.setdefault(owners[0].name, pod) if owners else pod
    if first is pod:
        return False
    spec, status = pod.spec, pod.status
    _share(pod.metadata, first.metadata, _METADATA)
    _share(spec, first.spec, _SPEC)
    _share(status, first.status, _STATUS)
    return (
        spec.containers is first.spec.containers
        and spec.init_containers is first.spec.init_containers
        and spec.resources == first.spec.resources
        and spec.overhead == first.spec.overhead
        and status.container_statuses is first.status.container_statuses
        and status.init_container_statuses is first.status.init_container_statuses
    )


def _share(part: Struct, other: Struct, fields: tuple[str, ...]) -> None:
    for field in fields:
        if getattr(part, field) == (value := getattr(other, field)):
            force_setattr(part, field, value)
