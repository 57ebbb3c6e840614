"""Small things that several plugins need."""

from kubesched import Pod


def is_own_update(pod: Pod, old: Pod, new: Pod) -> bool:
    """A hint for changes that matter only to the pod that changed."""
    return new.uid == pod.uid
