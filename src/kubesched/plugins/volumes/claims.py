"""Which claims a pod uses."""

from kubesched import Cause, Pod
from kubesched.storage import PersistentVolumeClaim, Volume


def claim_name(pod: Pod, volume: Volume) -> str | None:
    if volume.persistent_volume_claim is not None:
        return volume.persistent_volume_claim.claim_name
    return None if volume.ephemeral is None else f"{pod.metadata.name}-{volume.name}"


def claim_volumes(pod: Pod) -> list[Volume]:
    """The volumes that are claims, generic ephemeral ones included."""
    return [each for each in pod.spec.volumes if each.persistent_volume_claim or each.ephemeral]


def claim_keys(pod: Pod) -> list[str]:
    return [f"{pod.metadata.namespace}/{claim_name(pod, each)}" for each in claim_volumes(pod)]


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


def is_own_claim(
    pod: Pod, old: PersistentVolumeClaim | None, new: PersistentVolumeClaim | None
) -> bool:
    claim = new or old
    return claim is not None and claim.key in claim_keys(pod)


def ownership_fault(pod: Pod, volume: Volume, claim: PersistentVolumeClaim) -> Cause | None:
    """A claim that merely has the name of an ephemeral volume is somebody else's."""
    if volume.ephemeral is None or ((owner := claim.controller) and owner.uid == pod.uid):
        return None
    summary = "PVC {claim} was not created for pod {pod} (pod is not owner)"
    return Cause(summary, kind="foreign-claim", claim=claim.key, pod=pod.key)
