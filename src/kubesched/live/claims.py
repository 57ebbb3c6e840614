"""Changes a ResourceClaim that the API server will not take back as JSON.

The server keeps a claim's opaque driver parameters as the bytes that their author sent, and
compares those bytes to see that the claim's immutable parts are unchanged. In JSON it serves
them respaced and escaped, so even an untouched copy can be refused. Protobuf carries them as
they are, and keeps every field that the partial schema here does not name.
"""

from functools import cache
from typing import Any

from kubesched.apiclient.client import Client
from kubesched.apiclient.resources import decode_one, object_path
from kubesched.framework.api import ApiError
from kubesched.objects.devices import ResourceClaim

_PROTOBUF = "application/vnd.kubernetes.protobuf"
_MAGIC = b"k8s\x00"
# For each message, its fields' numbers and types.
_SCHEMA = {
    "Envelope": {"claim": (2, "Claim")},
    "Claim": {"metadata": (1, "Metadata"), "status": (3, "Status")},
    "Metadata": {"resource_version": (6, "string"), "finalizers": (14, "string")},
    "Status": {"reserved_for": (2, "Consumer")},
    "Consumer": {
        "api_group": (1, "string"),
        "resource": (3, "string"),
        "name": (4, "string"),
        "uid": (5, "string"),
    },
}
_REPEATED = "finalizers", "reserved_for"


async def put_as_protobuf(
    client: Client, claim: ResourceClaim, path: str, refusal: ApiError
) -> bytes:
    """Write finalizers and reservations; any other change stays refused. The answer is JSON."""
    source = object_path(claim.KIND, claim.name, claim.namespace)
    current = decode_one(ResourceClaim, await client.request("GET", source))
    if current.metadata.resource_version != claim.metadata.resource_version:
        raise ApiError(409, f"ResourceClaim {claim.key} has been modified")
    if _without_finalizers_and_reservations(current) != _without_finalizers_and_reservations(claim):
        raise refusal
    stored = await client.request("GET", source, accept=_PROTOBUF)
    envelope = _envelope_class().FromString(stored.removeprefix(_MAGIC))
    metadata, status = envelope.claim.metadata, envelope.claim.status
    metadata.resource_version = claim.metadata.resource_version
    metadata.finalizers[:] = claim.metadata.finalizers
    del status.reserved_for[:]
    for consumer in claim.status.reserved_for:
        status.reserved_for.add(**{name: getattr(consumer, name) for name in _SCHEMA["Consumer"]})
    body = _MAGIC + envelope.SerializeToString()
    return await client.request("PUT", path, body, content_type=_PROTOBUF)


def _without_finalizers_and_reservations(claim: ResourceClaim) -> object:
    raw = claim.raw
    raw["metadata"].pop("finalizers", None)
    raw.setdefault("status", {}).pop("reservedFor", None)
    return raw


@cache
def _envelope_class() -> Any:
    # Imported late, since few clusters have such a claim.
    from google.protobuf import descriptor_pb2, message_factory

    file = descriptor_pb2.FileDescriptorProto(name="claim.proto")
    for message, fields in _SCHEMA.items():
        add_field = file.message_type.add(name=message).field.add
        for name, (number, kind) in fields.items():
            label = "LABEL_REPEATED" if name in _REPEATED else "LABEL_OPTIONAL"
            of_type = {"type": "TYPE_STRING"} if kind == "string" else {"type_name": kind}
            add_field(name=name, number=number, label=label, **of_type)
    return message_factory.GetMessages([file])["Envelope"]
