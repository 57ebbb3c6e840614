"""The CEL environment of device selectors, with the functions that Kubernetes adds to CEL.

The runtime has no custom types, so a quantity or a version is bytes: a tag, then a text that is
the same for equal values, which makes `==` right.
"""

import operator
import re
from collections.abc import Callable, Mapping
from functools import cache, reduce
from itertools import pairwise
from typing import Any

from cel_expr_python import cel

from kubesched import Quantity, parse_quantity
from kubesched.devices import Device, DeviceAttribute
from kubesched.plugins.dynamicresources.cel_formats import FUNCTIONS, succeeds

_ONE = parse_quantity(1)
_QUANTITY, _VERSION = b"quantity:", b"semver:"
_NUMBER = "0|[1-9][0-9]*"
_PRERELEASE = f"(?:{_NUMBER}|[0-9]*[A-Za-z-][0-9A-Za-z-]*)"
_SEMVER = re.compile(
    rf"(?P<significant>(?:(?:{_NUMBER})\.){{2}}(?:{_NUMBER})(?:-{_PRERELEASE}(?:\.{_PRERELEASE})*)?)"
    r"(?:\+[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*)?"
)
_EXTENSIONS = ("bindings", "lists", "optional", "sets", "strings", "two-var-comprehensions")


@cache
def environment(*variables: str) -> Any:
    overloads: dict[str, list[Any]] = {}
    for signature, function in (_FUNCTIONS | FUNCTIONS).items():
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


_FUNCTIONS: dict[str, Callable[..., object]] = {
    "value.compareTo(value)": _compare,
    "value.isGreaterThan(value)": lambda left, right: _compare(left, right) > 0,
    "value.isLessThan(value)": lambda left, right: _compare(left, right) < 0,
    "quantity(string)": _quantity,
    "isQuantity(string)": succeeds(_quantity),
    "sign(value)": lambda value: _compare(value, _quantity(0)),
    "value.asInteger()": _as_integer,
    "value.isInteger()": succeeds(_as_integer),
    "value.asApproximateFloat()": lambda value: _nanos(value) / _ONE,
    "value.add(value|int)": lambda left, right: _QUANTITY + b"%d" % (_nanos(left) + _nanos(right)),
    "value.sub(value|int)": lambda left, right: _QUANTITY + b"%d" % (_nanos(left) - _nanos(right)),
    "semver(string|string, bool)": _semver,
    "isSemver(string|string, bool)": succeeds(_semver),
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
}
"""By signature. A bar parts the argument lists of overloads."""
