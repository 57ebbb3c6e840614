"""Kubernetes' CEL functions for IP addresses, CIDR ranges, URLs and named formats.

A value is its canonical text as bytes, with no tag, so that `string(value)` is right too.
"""

import ipaddress
import re
from collections.abc import Callable
from datetime import date, datetime
from urllib.parse import SplitResult, parse_qs, quote, unquote, urlsplit

from kubesched import is_qualified_name

_PART = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_DATE = "[0-9]{4}-[0-9]{2}-[0-9]{2}"
_PATH_MARKS = "/$&+,:;=@"
_HOST = re.compile(r"(.*@)?(?P<host>\[?(?P<name>(?<=\[)[^]]*|[^][: \\^`{|}]*)]?(:(?P<port>\d*))?)")
_MALFORMED = re.compile(r"^ |[\x00-\x1f\x7f]|^[^?]*%(?![0-9A-Fa-f]{2})")


def succeeds(function: Callable[..., object]) -> Callable[..., bool]:
    def check(*arguments: object) -> bool:
        try:
            return function(*arguments) is not None
        except ValueError:
            return False

    return check


def _text(value: str | bytes) -> str:
    return value if isinstance(value, str) else value.decode()


def _address(value: str | bytes) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    address = ipaddress.ip_address(text := _text(value))
    if address.version == 6 and (address.scope_id or address.ipv4_mapped):
        raise ValueError(f"{text!r} has a zone or is an IPv4-mapped address, which is not allowed")
    return address


def _range(value: str | bytes) -> ipaddress.IPv4Interface | ipaddress.IPv6Interface:
    address, _, length = _text(value).partition("/")
    if not re.fullmatch("0|[1-9][0-9]*", length):
        raise ValueError(f"{_text(value)!r} is not a CIDR range, such as 10.0.0.0/8")
    return ipaddress.ip_interface(f"{_address(address)}/{length}")


def _is_link_local_multicast(value: bytes) -> bool:
    return re.fullmatch("e00000..|ff.2.{28}", _address(value).packed.hex()) is not None


def _is_global_unicast(value: bytes) -> bool:
    """Private addresses count as global here."""
    address = _address(value)
    local = address.is_unspecified or address.is_loopback or address.is_link_local
    return not (local or address.is_multicast or str(address) == "255.255.255.255")


def _contains_range(outer: bytes, inner: str | bytes) -> bool:
    network, other = _range(outer).network, _range(inner).network
    return other.network_address in network and other.prefixlen >= network.prefixlen


def _url(value: str | bytes) -> SplitResult:
    """It has to be absolute, or an absolute path."""
    parts = urlsplit(text := _text(value))
    absolute = parts.scheme or text.startswith("/") or text == "*"
    if _MALFORMED.search(text) or not (absolute and _HOST.fullmatch(parts.netloc)):
        raise ValueError(f"URL parse error during conversion from string: {text!r}")
    return parts


def _host_part(group: str) -> Callable[[bytes], str]:
    return lambda value: _HOST.sub(rf"\g<{group}>", _url(value).netloc, count=1)


def _escaped_path(value: bytes) -> str:
    """As it was written, if nothing in it needs escaping. A `mailto:` URL has none."""
    path = _url(value).path
    if quote(path, f"{_PATH_MARKS}!'()*[]%") != path:
        path = quote(unquote(path), _PATH_MARKS)
    return path if path.startswith(("/", "*")) else ""


def _validate(name: bytes, text: str) -> list[list[str]]:
    check = _FORMATS[name.decode()]
    valid = succeeds(check)(text) and check(text)
    return [] if valid else [[f"does not match the format {name.decode()}"]]


def _as_prefix(name: re.Pattern[str]) -> Callable[[str], object]:
    return lambda text: name.fullmatch(re.sub(r".-\Z", "a", text))


_NAMES = {
    "dns1123Label": re.compile(f"(?!.{{64}}){_PART}"),
    "dns1123Subdomain": re.compile(rf"(?!.{{254}}){_PART}(\.{_PART})*"),
    "dns1035Label": re.compile(f"(?!.{{64}})(?=[a-z]){_PART}"),
}
_FORMATS: dict[str, Callable[[str], object]] = {
    **{name: pattern.fullmatch for name, pattern in _NAMES.items()},
    **{f"{name}Prefix": _as_prefix(pattern) for name, pattern in _NAMES.items()},
    "qualifiedName": is_qualified_name,
    "labelValue": lambda text: not text or ("/" not in text and is_qualified_name(text)),
    "uri": _url,
    "uuid": re.compile("(?i)[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}").fullmatch,
    "byte": lambda text: not len(text) % 4 and re.fullmatch("[A-Za-z0-9+/]+={0,2}", text),
    "date": lambda text: re.fullmatch(_DATE, text) and date.fromisoformat(text),
    "datetime": lambda text: (
        re.fullmatch(rf"(?i){_DATE}T(\d\d:){{2}}\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)", text)
        and datetime.fromisoformat(text.upper())
    ),
}
FUNCTIONS: dict[str, Callable[..., object]] = {
    "ip(string)": lambda text: str(_address(text)).encode(),
    "isIP(string)": succeeds(_address),
    "ip.isCanonical(string)": lambda text: str(_address(text)) == text,
    "value.family()": lambda value: _address(value).version,
    "value.isUnspecified()": lambda value: _address(value).is_unspecified,
    "value.isLoopback()": lambda value: _address(value).is_loopback,
    "value.isLinkLocalUnicast()": lambda value: _address(value).is_link_local,
    "value.isLinkLocalMulticast()": _is_link_local_multicast,
    "value.isGlobalUnicast()": _is_global_unicast,
    "cidr(string)": lambda text: str(_range(text)).encode(),
    "isCIDR(string)": succeeds(_range),
    "value.ip()": lambda value: str(_range(value).ip).encode(),
    "value.masked()": lambda value: str(_range(value).network).encode(),
    "value.prefixLength()": lambda value: _range(value).network.prefixlen,
    "value.containsIP(value|string)": lambda outer, ip: _address(ip) in _range(outer).network,
    "value.containsCIDR(value|string)": _contains_range,
    "url(string)": lambda text: _url(text) and text.encode(),
    "isURL(string)": succeeds(_url),
    "value.getScheme()": lambda value: _url(value).scheme,
    "value.getHost()": _host_part("host"),
    "value.getHostname()": _host_part("name"),
    "value.getPort()": _host_part("port"),
    "value.getEscapedPath()": _escaped_path,
    "value.getQuery()": lambda value: parse_qs(_url(value).query, keep_blank_values=True),
    "value.validate(string)": _validate,
    "format.named(string)": lambda name: [name.encode()] * (name in _FORMATS),
    **{f"format.{name}()": name.encode for name in _FORMATS},
}
