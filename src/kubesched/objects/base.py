"""What all Kubernetes objects share.

An object holds, as typed fields, what scheduling reads. It also keeps the JSON that it
came from, so `raw` gives every other field and a write loses nothing.
"""

from datetime import datetime
from functools import cache
from typing import Annotated, Any, ClassVar, NamedTuple, Self

import msgspec
from msgspec.structs import force_setattr, replace

from kubesched.objects.omitted import (
    OMITTED_ANNOTATION,
    OMITTED_VALUE,
    PartialAnnotations,
    watched_raw,
)
from kubesched.objects.patch import merge_patch, without_nulls

Int32 = Annotated[int, msgspec.Meta(ge=-(2**31), lt=2**31)]
Time = Annotated[datetime, msgspec.Meta(tz=True)]
_decoder = cache(msgspec.json.Decoder)


def trimmed(encoded: bytes) -> bytes:
    """For JSON that is kept: what msgspec returns holds on to the spare room of its buffer."""
    return bytes(memoryview(encoded))


class Struct(msgspec.Struct, rename="camel", frozen=True, gc=False, omit_defaults=True):
    """A part of an object. Fields are snake_case here and camelCase in JSON; all need defaults."""


class Kind(NamedTuple):
    """How the API server names a kind of object."""

    api_version: str
    name: str
    plural: str
    namespaced: bool = True
    older_versions: tuple[str, ...] = ()
    """Other API versions that the same class can read, newest first."""

    @property
    def api_versions(self) -> tuple[str, ...]:
        return self.api_version, *self.older_versions

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]


class OwnerReference(Struct, frozen=True):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class ObjectMeta(Struct, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[OwnerReference, ...] = ()
    finalizers: tuple[str, ...] = ()

    @property
    def revision(self) -> int:
        return int(self.resource_version) if self.resource_version.isdecimal() else 0


class Condition(Struct, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    observed_generation: int = 0
    last_transition_time: datetime | None = None


class Object(Struct, frozen=True, eq=False):
    """One version of one object. Subclass it with a `KIND` to read any other kind."""

    KIND: ClassVar[Kind]

    metadata: ObjectMeta = ObjectMeta()
    _json: bytes = msgspec.field(default=b"{}", name="$json")

    @classmethod
    def from_json(cls, data: bytes | msgspec.Raw) -> Self:
        """Decode an object; raises `msgspec.DecodeError`, which names the field."""
        # A Raw is a view that would keep its whole list in memory.
        data = bytes(data)
        decoder = _decoder(cls)
        try:
            decoded: Self = decoder.decode(data)
        except msgspec.ValidationError:
            # To Kubernetes, a null field is an absent one.
            decoded = decoder.decode(msgspec.json.encode(without_nulls(msgspec.json.decode(data))))
        force_setattr(decoded, "_json", data)
        meta = decoded.metadata
        if meta.annotations and OMITTED_VALUE in meta.annotations.values():
            force_setattr(meta, "annotations", PartialAnnotations(meta.annotations))
        return decoded

    @classmethod
    def from_dict(cls, raw: dict[str, Any]) -> Self:
        return cls.from_json(trimmed(msgspec.json.encode(raw)))

    def to_json(self) -> bytes:
        return self._json

    @property
    def raw(self) -> dict[str, Any]:
        """A fresh copy of the whole object, with every field, under its JSON names."""
        raw: dict[str, Any] = msgspec.json.decode(self._json)
        raw["apiVersion"] = self.KIND.api_version
        raw["kind"] = self.KIND.name
        if mark := dict.get(self.metadata.annotations, OMITTED_ANNOTATION):
            return watched_raw(type(self), mark, raw)
        return raw

    def patched(self, patch: dict[str, Any]) -> Self:
        """Return a changed copy. Maps merge, None removes, conditions merge by type."""
        return self.from_dict(merge_patch(self.raw, patch))

    def _with_uid(self, uid: str) -> Self:
        """Unlike a patched copy, it goes on sharing its parts with other objects."""
        raw = self.raw
        raw["metadata"]["uid"] = uid
        metadata = replace(self.metadata, uid=uid)
        return replace(self, metadata=metadata, _json=trimmed(msgspec.json.encode(raw)))

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def namespace(self) -> str:
        return self.metadata.namespace

    @property
    def uid(self) -> str:
        return self.metadata.uid

    @property
    def labels(self) -> dict[str, str]:
        return self.metadata.labels

    @property
    def annotations(self) -> dict[str, str]:
        return self.metadata.annotations

    @property
    def key(self) -> str:
        """`namespace/name`, or the name alone for a kind that has no namespace."""
        meta = self.metadata
        return f"{meta.namespace}/{meta.name}" if self.KIND.namespaced else meta.name

    @property
    def terminating(self) -> bool:
        return self.metadata.deletion_timestamp is not None

    @property
    def controller(self) -> OwnerReference | None:
        for owner in self.metadata.owner_references:
            if owner.controller:
                return owner
        return None

    def __repr__(self) -> str:
        return f"<{self.KIND.name} {self.key}>"


@cache
def builtin_classes() -> dict[tuple[str, str], type[Object]]:
    """The classes of this package, by apiVersion and kind."""
    return {
        (api_version, cls.KIND.name): cls
        for cls in Object.__subclasses__()
        if cls.__module__.startswith(f"{__package__}.")
        for api_version in cls.KIND.api_versions
    }
