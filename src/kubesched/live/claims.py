"""Changes a ResourceClaim that the API server will not take back as JSON.

The server keeps a claim's opaque driver parameters as the bytes that their author sent, and
compares those bytes to see that the claim's immutable parts are unchanged. In JSON it serves
them respaced and escaped, so even an untouched copy can be refused. Protobuf carries them as
they are, and needs no schema to replace a few fields.
"""

from collections.abc import Iterable, Iterator

from kubesched.apiclient.client import Client
from kubesched.apiclient.resources import decode_one, object_path
from kubesched.framework.api import ApiError
from kubesched.objects.devices import Consumer, ResourceClaim

_PROTOBUF = "application/vnd.kubernetes.protobuf"
_MAGIC = b"k8s\x00"
_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}

# Field numbers: of the envelope, of a claim, of its metadata and of its status.
_OBJECT = 2
_METADATA, _STATUS = 1, 3
_RESOURCE_VERSION, _FINALIZERS = 6, 14
_RESERVED_FOR = 2


def is_spurious(error: ApiError) -> bool:
    """Whether the refusal of a claim's update may be due only to how JSON spells it."""
    return error.code == 422 and "field is immutable" in str(error)


async def put_as_protobuf(
    client: Client, claim: ResourceClaim, path: str, refusal: ApiError
) -> bytes:
    """Write finalizers and reservations; any other change stays refused. The answer is JSON."""
    source = object_path(claim.KIND, claim.name, claim.namespace)
    current = decode_one(ResourceClaim, await client.request("GET", source))
    if current.metadata.resource_version != claim.metadata.resource_version:
        raise ApiError(409, f"ResourceClaim {claim.key} has been modified")
    if _without_use(current) != _without_use(claim):
        raise refusal
    envelope = (await client.request("GET", source, accept=_PROTOBUF)).removeprefix(_MAGIC)
    stored = _get(envelope, _OBJECT)
    version = claim.metadata.resource_version.encode()
    metadata = _set(_get(stored, _METADATA), _RESOURCE_VERSION, [version])
    metadata = _set(metadata, _FINALIZERS, map(str.encode, claim.metadata.finalizers))
    status = _set(_get(stored, _STATUS), _RESERVED_FOR, map(_consumer, claim.status.reserved_for))
    changed = _set(_set(stored, _METADATA, [metadata]), _STATUS, [status])
    body = _MAGIC + _set(envelope, _OBJECT, [changed])
    return await client.request("PUT", path, body, content_type=_PROTOBUF)


def _without_use(claim: ResourceClaim) -> object:
    raw = claim.raw
    raw["metadata"].pop("finalizers", None)
    raw.setdefault("status", {}).pop("reservedFor", None)
    return raw


def _consumer(consumer: Consumer) -> bytes:
    fields = {1: consumer.api_group, 3: consumer.resource, 4: consumer.name, 5: consumer.uid}
    return b"".join(_field(number, text.encode()) for number, text in fields.items())


def _get(message: bytes, number: int) -> bytes:
    return b"".join(value for each, value, _ in _fields(message) if each == number)


def _set(message: bytes, number: int, values: Iterable[bytes]) -> bytes:
    others = [whole for each, _, whole in _fields(message) if each != number]
    return b"".join(others + [_field(number, value) for value in values])


def _field(number: int, value: bytes) -> bytes:
    return _varint(number << 3 | _DELIMITED) + _varint(len(value)) + value


def _fields(message: bytes) -> Iterator[tuple[int, bytes, bytes]]:
    """Each field's number, its value and its whole encoding."""
    end = 0
    while end < len(message):
        start = end
        tag, at = _read_varint(message, start)
        if tag & 7 == _VARINT:
            _, end = _read_varint(message, at)
        elif tag & 7 == _DELIMITED:
            size, at = _read_varint(message, at)
            end = at + size
        else:
            end = at + _FIXED_SIZES[tag & 7]
        yield tag >> 3, message[at:end], message[start:end]


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _read_varint(data: bytes, at: int) -> tuple[int, int]:
    if data[at] < 128:
        return data[at], at + 1
    high, end = _read_varint(data, at + 1)
    return high << 7 | data[at] & 127, end
