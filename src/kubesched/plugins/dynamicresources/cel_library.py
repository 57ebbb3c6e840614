"""The CEL environment of device selectors, with the functions that Kubernetes adds to CEL.

The runtime has no custom types, so a quantity or a version is bytes: a tag, then a text that is
the same for equal values, which makes `==` right. An IP address, a CIDR range, a URL or a format
is its canonical text as bytes, with no tag, so that `string(value)` is right too.
"""

import ipaddress
import operator
import re
from collections.abc import Callable, Mapping
from datetime import date, datetime
from functools import cache, reduce
from itertools import pairwise
from typing import Any
from urllib.parse import SplitResult, parse_qs, quote, unquote, urlsplit

from cel_expr_python import cel

from kubesched import Quantity, is_qualified_name, parse_quantity
from kubesched.devices import Device, DeviceAttribute

_ONE = parse_quantity(1)
_QUANTITY, _VERSION = b"quantity:", b"semver:"
_NUMBER = "0|[1-9][0-9]*"
_PRERELEASE = f"(?:{_NUMBER}|[0-9]*[A-Za-z-][0-9A-Za-z-]*)"
_SEMVER = re.compile(
    rf"(?P<significant>(?:(?:{_NUMBER})\.){{2}}(?:{_NUMBER})(?:-{_PRERELEASE}(?:\.{_PRERELEASE})*)?)"
    r"(?:\+[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*)?"
)
_EXTENSIONS = ("bindings", "lists", "optional", "sets", "strings", "two-var-comprehensions")
_PART = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_DATE = "[0-9]{4}-[0-9]{2}-[0-9]{2}"
_PATH_MARKS = "/$&+,:;=@"
_HOST = re.compile(r"(.*@)?(?P<host>\[?(?P<name>(?<=\[)[^]]*|[^][: \\^`{|}]*)]?(:(?P<port>\d*))?)")
_MALFORMED = re.compile(r"^ |[\x00-\x1f\x7f]|^[^?]*%(?![0-9A-Fa-f]{2})")


@cache
def environment(*variables: str) -> Any:
    overloads: dict[str, list[Any]] = {}
    for signature, function in _FUNCTIONS.items():
        head, _, alternatives = signature.removesuffix(")").partition("(")
        receiver, _, name = head.rpartition(".")
        if receiver not in ("value", "list", "string"):
            receiver, name = "", head
        for arguments in alternatives.split("|"):
            types = [_type(each) for each in (receiver, *arguments.split(", ")) if each]
            overloads.setdefault(name, []).append(
                cel.Overload(f"{head}({arguments})", cel.Type.DYN, types, bool(receiver), function)
            )
    declarations = [cel.FunctionDecl(name, each) for name, each in overloads.items()]
    return cel.NewEnv(
        config=_config(*_EXTENSIONS),
        variables=dict.fromkeys(variables, cel.Type.Map(cel.Type.STRING, cel.Type.DYN)),
        extensions=[cel.CelExtension("kubernetes", declarations)],
    )


def variable(driver: str, device: Device) -> dict[str, Any]:
    """What a selector sees as `device`."""
    attributes = {name: _attribute(name, each) for name, each in device.attributes.items()}
    capacity = {name: _quantity(each.value) for name, each in device.capacity.items()}
    return {
        "driver": driver,
        "allowMultipleAllocations": device.allow_multiple_allocations,
        "attributes": _by_domain(driver, attributes),
        "capacity": _by_domain(driver, capacity),
    }


def _attribute(name: str, attribute: DeviceAttribute) -> object:
    if attribute.version is not None:
        return _semver(attribute.version)
    for value in (attribute.integer, attribute.boolean, attribute.string):
        if value is not None:
            return value
    raise ValueError(f"attribute {name}: unsupported attribute value")


def _by_domain(driver: str, entries: Mapping[str, object]) -> dict[str, dict[str, object]]:
    domains: dict[str, dict[str, object]] = {}
    for qualified_name, value in entries.items():
        domain, _, name = qualified_name.rpartition("/")
        domains.setdefault(domain or driver, {})[name] = value
    return domains


def _type(name: str) -> Any:
    """A `value` is a quantity, a version, an IP address, a CIDR range, a URL or a format."""
    return cel.Type.BYTES if name == "value" else getattr(cel.Type, name.upper())


def _config(*extensions: str) -> Any:
    listed = "".join(f"- name: {name}\n" for name in extensions)
    return cel.NewEnvConfigFromYaml(f"extensions:\n{listed}")


def _untagged(value: bytes, tag: bytes) -> str:
    if not value.startswith(tag):
        raise ValueError("no such overload")
    return value[len(tag) :].decode()


def _quantity(text: Quantity) -> bytes:
    return _QUANTITY + b"%d" % parse_quantity(text)


def _nanos(value: bytes | int) -> int:
    return value * _ONE if isinstance(value, int) else int(_untagged(value, _QUANTITY))


def _as_integer(value: bytes) -> int:
    whole, fraction = divmod(_nanos(value), _ONE)
    if fraction or not -(2**63) <= whole < 2**63:
        raise ValueError("cannot convert value to integer")
    return whole


def _semver(text: str, normalize: bool = False) -> bytes:
    parts = [re.sub("^0+(?=[0-9])", "", part) for part in text.removeprefix("v").split(".", 2)]
    match = _SEMVER.fullmatch(".".join([*parts, "0", "0"][:3]) if normalize else text)
    if match is None:
        raise ValueError(f"{text!r} is not a semantic version, such as 1.2.3")
    return _VERSION + match["significant"].encode()


def _precedence(version: bytes) -> tuple[object, ...]:
    """Major, minor and patch, and then what orders prereleases."""
    release, _, prerelease = _untagged(version, _VERSION).partition("-")
    parts = [(0, int(part)) if part.isdigit() else (1, part) for part in prerelease.split(".")]
    return *map(int, release.split(".")), not prerelease, parts


def _compare(left: bytes, right: bytes) -> int:
    """-1, 0 or 1, for two quantities or two versions."""
    key: Callable[[bytes], Any] = _nanos if left.startswith(_QUANTITY) else _precedence
    return int(key(left) > key(right)) - int(key(left) < key(right))


def _not_empty(items: list[Any], function: str) -> list[Any]:
    if not items:
        raise ValueError(f"{function} called on empty list")
    return items


def _merged(maps: list[dict[object, object]]) -> dict[object, object]:
    merged = {key: value for each in maps for key, value in each.items()}
    if len(merged) < sum(map(len, maps)):
        raise ValueError("insert failed: a key already exists")
    return merged


def _places(items: list[object], item: object) -> list[int]:
    return [index for index, each in enumerate(items) if each == item]


def _find_all(text: str, pattern: str, limit: int = -1) -> list[str]:
    marked = _match_marker().eval(data={"text": text, "pattern": pattern})
    if marked.type() == cel.Type.ERROR:
        raise ValueError(f"Illegal regex: {pattern}")
    found: list[str] = marked.value().split("\x01")[1::2]
    return found if limit < 0 else found[:limit]


@cache
def _match_marker() -> Any:
    """The runtime's RE2 has Go's syntax, and unlike `re` it cannot take exponential time."""
    strings = dict.fromkeys(("text", "pattern"), cel.Type.STRING)
    marker = cel.NewEnv(config=_config("optional", "regex"), variables=strings)
    return marker.compile(r'regex.replace(text, pattern, "\x01\\0\x01")')


def _succeeds(function: Callable[..., object]) -> Callable[..., bool]:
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
    valid = _succeeds(check)(text) and check(text)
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
_FUNCTIONS: dict[str, Callable[..., object]] = {
    "value.compareTo(value)": _compare,
    "value.isGreaterThan(value)": lambda left, right: _compare(left, right) > 0,
    "value.isLessThan(value)": lambda left, right: _compare(left, right) < 0,
    "quantity(string)": _quantity,
    "isQuantity(string)": _succeeds(_quantity),
    "sign(value)": lambda value: _compare(value, _quantity(0)),
    "value.asInteger()": _as_integer,
    "value.isInteger()": _succeeds(_as_integer),
    "value.asApproximateFloat()": lambda value: _nanos(value) / _ONE,
    "value.add(value|int)": lambda left, right: _QUANTITY + b"%d" % (_nanos(left) + _nanos(right)),
    "value.sub(value|int)": lambda left, right: _QUANTITY + b"%d" % (_nanos(left) - _nanos(right)),
    "semver(string|string, bool)": _semver,
    "isSemver(string|string, bool)": _succeeds(_semver),
    "value.major()": lambda value: _precedence(value)[0],
    "value.minor()": lambda value: _precedence(value)[1],
    "value.patch()": lambda value: _precedence(value)[2],
    "list.isSorted()": lambda items: all(left <= right for left, right in pairwise(items)),
    "list.sum()": lambda items: reduce(operator.add, items) if items else 0,
    "list.min()": lambda items: min(_not_empty(items, "min")),
    "list.max()": lambda items: max(_not_empty(items, "max")),
    "list.indexOf(dyn)": lambda items, item: min(_places(items, item), default=-1),
    "list.lastIndexOf(dyn)": lambda items, item: max(_places(items, item), default=-1),
    "list._merged()": _merged,
    "string.find(string)": lambda text, pattern: "".join(_find_all(text, pattern, 1)),
    "string.findAll(string|string, int)": _find_all,
    "ip(string)": lambda text: str(_address(text)).encode(),
    "isIP(string)": _succeeds(_address),
    "ip.isCanonical(string)": lambda text: str(_address(text)) == text,
    "value.family()": lambda value: _address(value).version,
    "value.isUnspecified()": lambda value: _address(value).is_unspecified,
    "value.isLoopback()": lambda value: _address(value).is_loopback,
    "value.isLinkLocalUnicast()": lambda value: _address(value).is_link_local,
    "value.isLinkLocalMulticast()": _is_link_local_multicast,
    "value.isGlobalUnicast()": _is_global_unicast,
    "cidr(string)": lambda text: str(_range(text)).encode(),
    "isCIDR(string)": _succeeds(_range),
    "value.ip()": lambda value: str(_range(value).ip).encode(),
    "value.masked()": lambda value: str(_range(value).network).encode(),
    "value.prefixLength()": lambda value: _range(value).network.prefixlen,
    "value.containsIP(value|string)": lambda outer, ip: _address(ip) in _range(outer).network,
    "value.containsCIDR(value|string)": _contains_range,
    "url(string)": lambda text: _url(text) and text.encode(),
    "isURL(string)": _succeeds(_url),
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
"""By signature. A bar parts the argument lists of overloads."""
