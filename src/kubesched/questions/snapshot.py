"""Saves what scheduling needs from a live cluster, and nothing that is likely to be secret."""

from collections.abc import Callable, Iterable, Iterator
from typing import IO

import msgspec

from kubesched.apiclient.reader import ClusterReader, Forbidden, NotServed
from kubesched.manifests import to_yaml
from kubesched.manifests.kinds import WORKLOAD_KINDS, Json, known_classes
from kubesched.manifests.redaction import redact
from kubesched.objects import Kind, Object

# A snapshot without these would only mislead.
_ESSENTIAL = ("Node", "Pod")
_SECRET = Kind("v1", "Secret", "secrets")


def read_snapshot(
    reader: ClusterReader, watched: Iterable[type[Object]], warn: Callable[[str], None]
) -> Iterator[Json]:
    """Every object of the usual kinds and of those that plugins watch, kind by kind.

    Raises `ApiError` if nodes or pods cannot be listed.
    """
    kinds = {cls.KIND: cls for cls in (*watched, *known_classes().values())}
    if kinds.pop(_SECRET, None):
        warn("The snapshot has no secrets, though a plugin watches them. They are never saved.")
    # Pods are read just after their owners, so that the two agree as nearly as they can.
    for kind in sorted(kinds, key=lambda kind: (kind.name == "Pod", kind.name in WORKLOAD_KINDS)):
        try:
            for obj in reader.list_objects(kinds[kind]):
                raw = obj.raw
                redact(raw)
                yield raw
        except (Forbidden, NotServed) as error:
            if kind.name in _ESSENTIAL:
                raise
            if isinstance(error, Forbidden):
                warn(f"The snapshot has no {kind.plural}, because you may not list them.")
            else:
                warn(f"The snapshot has no {kind.plural}: {kind.api_version} is not served.")


def write_list(objects: Iterable[Json], file: IO[bytes], *, as_yaml: bool) -> int:
    """Write a List item by item, ending so that a cut-off copy is noticed. Returns the count."""
    count = 0
    file.write(b"apiVersion: v1\nitems:\n" if as_yaml else b'{"apiVersion":"v1","items":[')
    for count, raw in enumerate(objects, 1):
        if as_yaml:
            file.write(to_yaml([raw]).encode())
        else:
            file.write((b",\n" if count > 1 else b"\n") + msgspec.json.encode(raw))
    file.write(b"kind: List\n" if as_yaml else b'\n],"kind":"List"}\n')
    return count
