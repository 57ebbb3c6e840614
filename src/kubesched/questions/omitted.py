"""Makes an `unchecked` entry of what a plugin reads and a snapshot has left out."""

from collections.abc import Iterator
from contextlib import contextmanager

from kubesched.framework import unchecked
from kubesched.manifests.allow_list import fields_read, named, part
from kubesched.objects import Object, omitted


@contextmanager
def reporting_omitted_reads() -> Iterator[None]:
    token = omitted.listener.set(_Reporter())
    try:
        yield
    finally:
        omitted.listener.reset(token)


class _Reporter:
    def annotation(self, key: str) -> None:
        unchecked.add(
            "annotations",
            f"A plugin reads the annotation {key}, whose value the snapshot left out.",
            f"Take the snapshot with --keep-annotations {key}, or with a plugin that has the key "
            "in reads_annotations.",
        )

    def field(self, cls: type[Object], mark: str, path: tuple[str, ...]) -> None:
        kept = fields_read(cls), named(mark.partition(" ")[2])
        if all(part(fields, path) is None for fields in kept):
            name = ".".join((cls.KIND.name, *path))
            detail = f"A plugin reads {name}, which the snapshot does not keep."
            fix = f"Add {name} to the plugin's reads_fields, and take the snapshot with the plugin."
            unchecked.add("fields", detail, fix, kind=cls.KIND.name)
