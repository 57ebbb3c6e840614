"""Kubernetes' CEL functions for IP addresses and CIDR ranges.

A value is its canonical text as bytes, with no tag, so that `string(value)` is right too.
"""

import re
from collections.abc import Callable, Iterator
from ipaddress import (
    IPv4Address,
    IPv4Interface,
    IPv6Address,
    IPv6Interface,
    ip_address,
    ip_interface,
)

_BROADCAST = IPv4Address("255.255.255.255")


def ip(text: str) -> bytes:
    return str(_address(text)).encode()


def cidr(text: str) -> bytes:
    return str(_range(text)).encode()


def methods() -> Iterator[tuple[str, Callable[..., object]]]:
    yield "value.family()", lambda value: _address(value).version
    yield "value.isUnspecified()", lambda value: _address(value).is_unspecified
    yield "value.isLoopback()", lambda value: _address(value).is_loopback
    yield "value.isLinkLocalUnicast()", lambda value: _address(value).is_link_local
    yield "value.isLinkLocalMulticast()", _is_link_local_multicast
    yield "value.isGlobalUnicast()", _is_global_unicast
    yield "value.ip()", lambda value: str(_range(value).ip).encode()
    yield "value.masked()", lambda value: str(_range(value).network).encode()
    yield "value.prefixLength()", lambda value: _range(value).network.prefixlen
    for operand in ("value", "string"):
        yield f"value.containsIP({operand})", _contains_address
        yield f"value.containsCIDR({operand})", _contains_range


def _address(value: str | bytes) -> IPv4Address | IPv6Address:
    text = value if isinstance(value, str) else value.decode()
    address = ip_address(text)
    if isinstance(address, IPv6Address) and (address.scope_id or address.ipv4_mapped):
        raise ValueError(f"{text!r} has a zone or is an IPv4-mapped address, which is not allowed")
    return address


def _range(value: str | bytes) -> IPv4Interface | IPv6Interface:
    text = value if isinstance(value, str) else value.decode()
    address, _, length = text.partition("/")
    if not re.fullmatch("0|[1-9][0-9]*", length):
        raise ValueError(f"{text!r} is not a CIDR range, such as 10.0.0.0/8")
    return ip_interface(f"{_address(address)}/{length}")


def _is_link_local_multicast(value: bytes) -> bool:
    packed = _address(value).packed
    if len(packed) == 4:
        return packed[:3] == bytes([224, 0, 0])
    return packed[0] == 0xFF and packed[1] & 0x0F == 2


def _is_global_unicast(value: bytes) -> bool:
    """Private addresses count as global here."""
    address = _address(value)
    local = address.is_unspecified or address.is_loopback or address.is_link_local
    return not (local or address.is_multicast or address == _BROADCAST)


def _contains_address(outer: bytes, inner: str | bytes) -> bool:
    return _address(inner) in _range(outer).network


def _contains_range(outer: bytes, inner: str | bytes) -> bool:
    network, other = _range(outer).network, _range(inner).network
    return other.network_address in network and other.prefixlen >= network.prefixlen
