"""Saves what scheduling needs from a live cluster, and nothing else."""

import gzip
import os
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, cast

import msgspec

from kubesched.apiclient.resources import ClusterReader, Forbidden, NotServed
from kubesched.framework import log
from kubesched.manifests import to_yaml
from kubesched.manifests.kinds import WORKLOAD_KINDS, ControllerRevision, class_of, known_classes
from kubesched.manifests.loader import LISTING_KEY, Listing
from kubesched.manifests.operators.rules import WorkloadRules
from kubesched.manifests.redaction import Redactor
from kubesched.objects import InputError, Kind, Object
from kubesched.plugins.capacityscheduling import ElasticQuota
from kubesched.plugins.coscheduling import VolcanoPodGroup
from kubesched.questions.sidecars import MARKS
from kubesched.scheduler.config import Config

# A snapshot without these would only mislead.
_ESSENTIAL = ("Node", "Pod")
_SECRET = Kind("v1", "Secret", "secrets")


def list_everything(
    reader: ClusterReader, watched: Iterable[type[Object]], listing: Listing, rules: WorkloadRules
) -> Iterator[Object]:
    """Every object of the usual kinds and of those that plugins watch, kind by kind.

    Each kind goes into `listing` in its turn. Raises `ApiError` if nodes or pods cannot be listed.
    """
    # Quotas are saved with their plugin off too, so that an answer can say that it ignores them.
    classes: list[type[Object]] = [ElasticQuota, *watched, ControllerRevision]
    kinds = {cls.KIND: cls for cls in (*classes, *known_classes().values())}
    yield from _list_resources(reader, rules, set(kinds), listing)
    # Pods are read just after their owners, so that the two agree as nearly as they can.
    for kind in sorted(kinds, key=lambda kind: (kind.name == "Pod", kind.name in WORKLOAD_KINDS)):
        try:
            yield from reader.list_objects(kinds[kind])
        except (Forbidden, NotServed) as error:
            if kind.name in _ESSENTIAL:
                raise
            if isinstance(error, Forbidden):
                log.warning(f"The snapshot has no {kind.plural}, because you may not list them.")
                listing.forbidden.add(kind.name)
                continue
            # A kind that is still changing versions is off in most clusters.
            if not kind.older_versions and kind not in (ElasticQuota.KIND, VolcanoPodGroup.KIND):
                log.warning(f"The snapshot has no {kind.plural}: {kind.api_version} is not served.")
        listing.listed.add(kind.name)


def _list_resources(
    reader: ClusterReader, rules: WorkloadRules, watched: set[Kind], listing: Listing
) -> Iterator[Object]:
    """Most operators are not installed, so a kind that is not served is no news."""
    forbidden = []
    for rule in rules.saved:
        try:
            for kind in rule.kinds if watched.isdisjoint(rule.kinds) else ():
                with suppress(NotServed):
                    yield from reader.list_objects(class_of(kind))
                    break
        except Forbidden:
            forbidden.append(rule.kinds[0].plural)
        else:
            listing.listed |= {rule.kind} - known_classes().keys()
    if forbidden:
        log.warning(f"The snapshot has no {', '.join(forbidden)}, because you may not list them.")


def save_snapshot(
    objects: Iterable[Object], redactor: Redactor, listing: Listing, file: str, *, as_yaml: bool
) -> int:
    """To a path, or for `-` to standard output. Returns how many objects were saved.

    The List is written item by item, and ends so that a cut-off copy is noticed.
    """
    count, encode = 0, msgspec.json.encode
    with _opened(file) as stream:
        stream.write(b"apiVersion: v1\nitems:\n" if as_yaml else b'{"apiVersion":"v1","items":[')
        for count, raw in enumerate(map(redactor.redacted, objects), 1):
            separator = b",\n" if count > 1 else b"\n"
            stream.write(to_yaml([raw]).encode() if as_yaml else separator + encode(raw))
        # Only now is the listing whole.
        end = {LISTING_KEY: listing.to_json(), "kind": "List"}
        stream.write(to_yaml(end).encode() if as_yaml else b"\n],%b\n" % encode(end)[1:])
    return count


def without_secrets(watched: Iterable[type[Object]]) -> list[type[Object]]:
    kinds = list(watched)
    if any(cls.KIND == _SECRET for cls in kinds):
        log.warning(
            "The snapshot has no secrets, though a plugin watches them. They are never saved."
        )
    return [cls for cls in kinds if cls.KIND != _SECRET]


def redactor_for(
    config: Config, kinds: Iterable[type[Object]], annotations: Iterable[str], rules: WorkloadRules
) -> Redactor:
    """Keeps these annotations' values too, and what the profiles' plugins declare."""
    plugins = [plugin for profile in config.profiles for plugin, _ in profile.plugins.values()]
    read = [each for plugin in plugins for each in plugin.reads_annotations]
    fields = [each for plugin in plugins for each in plugin.reads_fields]
    return Redactor(kinds, [*MARKS, *annotations, *read], fields, rules)


@contextmanager
def _opened(file: str) -> Iterator[IO[bytes]]:
    """An earlier snapshot is replaced only by a whole one."""
    if file == "-":
        yield sys.stdout.buffer
        return
    path = Path(file)
    try:
        if path.exists() and not path.is_file():
            with path.open("wb") as device:
                yield device
            return
        with tempfile.TemporaryDirectory(dir=path.resolve().parent, prefix=".snapshot-") as folder:
            partial = Path(folder, path.name)
            with (gzip.open if path.suffix == ".gz" else open)(partial, "wb") as stream:
                yield cast(IO[bytes], stream)
            os.replace(partial, path.resolve())
    except OSError as error:
        raise InputError(f"{file}: cannot be written: {error.strerror}. Check the path.") from error
