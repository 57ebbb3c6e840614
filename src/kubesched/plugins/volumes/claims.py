"""Which claims a pod uses, and what can be wrong with one on any node."""

from typing import Any

from kubesched import Action, Cause, ClusterView, Hint, Pod
from kubesched.storage import PersistentVolume, PersistentVolumeClaim, StorageClass, Volume


def claim_name(pod: Pod, volume: Volume) -> str:
    """Empty for a volume that is no claim."""
    if volume.persistent_volume_claim is not None:
        return volume.persistent_volume_claim.claim_name
    return "" if volume.ephemeral is None else f"{pod.metadata.name}-{volume.name}"


def claim_volumes(pod: Pod) -> list[Volume]:
    """The volumes that are claims, generic ephemeral ones included."""
    return [each for each in pod.spec.volumes if each.persistent_volume_claim or each.ephemeral]


def claim_names(pod: Pod) -> list[str]:
    return [name for each in pod.spec.volumes if (name := claim_name(pod, each))]


OWN_CLAIM_WRITTEN = Hint(
    PersistentVolumeClaim, Action.ADD | Action.UPDATE, same_namespace=True, names=claim_names
)


def claim_keys(pod: Pod) -> list[str]:
    return [f"{pod.metadata.namespace}/{name}" for name in claim_names(pod)]


def named_claims(pod: Pod) -> list[str]:
    """The names that the pod spells out, which leaves out generic ephemeral volumes."""
    return [
        source.claim_name for each in pod.spec.volumes if (source := each.persistent_volume_claim)
    ]


def claims_key(pod: Pod, volumes: list[Volume]) -> object:
    """A sharing key for a plugin that reads these volumes."""
    if not volumes:
        return None
    # An ephemeral volume's claim is named after its pod, and must be owned by it.
    return pod.uid if any(each.ephemeral for each in volumes) else (pod.namespace, volumes)


def ownership_fault(pod: Pod, volume: Volume, claim: PersistentVolumeClaim) -> Cause | None:
    """A claim that merely has the name of an ephemeral volume is somebody else's."""
    if volume.ephemeral is None or ((owner := claim.controller) and owner.uid == pod.uid):
        return None
    summary = "PVC {claim} was not created for pod {pod} (pod is not owner)"
    return Cause(summary, kind="foreign-claim", claim=claim.key, pod=pod.key)


def missing_claim(name: str) -> Cause:
    return Cause('persistentvolumeclaim "{claim}" not found', kind="missing-claim", claim=name)


def unbound_claim(cluster: ClusterView, claim: PersistentVolumeClaim) -> Cause:
    """For a claim that the volume controller must bind before its pod can be placed."""
    storage_class = cluster.objects(StorageClass).get(claim.storage_class)
    if volume := claim.spec.volume_name:
        missing = cluster.objects(PersistentVolume).get(volume) is None
        why = "its volume {volume} " + ("does not exist" if missing else "has not been given to it")
    elif not claim.storage_class:
        why = "it has no storage class, and no volume has been given to it"
    elif storage_class is None:
        why = "its storage class {storage_class} does not exist"
    elif storage_class.is_static:
        why = "class {storage_class} cannot provision, and no volume has been given to it"
    else:
        why = "waiting for {provisioner} to provision it"
    return Cause(
        "claim {claim} is not bound: " + why,
        kind="unbound-claim",
        claim=claim.name,
        volume=volume,
        storage_class=claim.storage_class,
        provisioner=storage_class.provisioner if storage_class else "",
    )


def missing_volume(claim: PersistentVolumeClaim) -> Cause:
    return volume_fault(claim, "missing-volume", "does not exist")


def volume_fault(
    claim: PersistentVolumeClaim, kind: str, predicate: str, detail: str = "", **values: Any
) -> Cause:
    values |= {"claim": claim.name, "volume": claim.spec.volume_name}
    return Cause("volume {volume} of claim {claim} " + predicate, detail, kind=kind, **values)
