"""`helm template` prints every hook, though an install or an upgrade runs only some."""

import msgspec

from kubesched.manifests.documents import DocumentEntry
from kubesched.objects import Object

_ANNOTATION = "helm.sh/hook"
_RUN_BY_A_RELEASE = {"pre-install", "post-install", "pre-upgrade", "post-upgrade", "crd-install"}


def unrun_hook(entry: DocumentEntry) -> str | None:
    """The object's kind, name and hooks, if it is new and no release would create it."""
    if _ANNOTATION.encode() not in entry.data:
        return None
    try:
        meta = Object.from_json(entry.data).metadata
    except msgspec.DecodeError:
        return None
    hooks = meta.annotations.get(_ANNOTATION)
    if not hooks or meta.resource_version or meta.uid or meta.creation_timestamp:
        return None
    if _RUN_BY_A_RELEASE.intersection(hook.strip().lower() for hook in hooks.split(",")):
        return None
    return f"{entry.kind} {meta.name} ({_ANNOTATION}: {hooks})"
