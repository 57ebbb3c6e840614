"""The CEL environment of device selectors, with the functions that Kubernetes adds to CEL."""

import operator
from collections.abc import Callable, Iterator
from functools import cache, reduce
from itertools import pairwise
from typing import Any

from cel_expr_python import cel

from kubesched import parse_quantity
from kubesched.plugins.dynamicresources import cel_formats as formats
from kubesched.plugins.dynamicresources import cel_network as network
from kubesched.plugins.dynamicresources import cel_values as values

_ONE = parse_quantity(1)
_EXTENSIONS = ("bindings", "lists", "optional", "sets", "strings", "two-var-comprehensions")
_TYPES = {
    "any": cel.Type.DYN,
    "bool": cel.Type.BOOL,
    "int": cel.Type.INT,
    "list": cel.Type.LIST,
    "string": cel.Type.STRING,
    "value": cel.Type.BYTES,
}


@cache
def environment(*variables: str) -> Any:
    overloads: dict[str, list[Any]] = {}
    for signature, function in _functions():
        head, _, arguments = signature.removesuffix(")").partition("(")
        receiver, _, name = head.rpartition(".")
        if receiver not in _TYPES:
            receiver, name = "", head
        parameters = [_TYPES[each] for each in (receiver, *arguments.split(", ")) if each]
        overloads.setdefault(name, []).append(
            cel.Overload(signature, cel.Type.DYN, parameters, bool(receiver), function)
        )
    declarations = [cel.FunctionDecl(name, each) for name, each in overloads.items()]
    return cel.NewEnv(
        config=_config(*_EXTENSIONS),
        variables=dict.fromkeys(variables, cel.Type.Map(cel.Type.STRING, cel.Type.DYN)),
        extensions=[cel.CelExtension("kubernetes", declarations)],
    )


def _config(*extensions: str) -> Any:
    return cel.NewEnvConfigFromYaml(
        "extensions:\n" + "".join(f"- name: {name}\n" for name in extensions)
    )


def _functions() -> Iterator[tuple[str, Callable[..., object]]]:
    """A `value` is a quantity, a version, an IP address, a CIDR range, a URL or a format."""
    yield "value.compareTo(value)", values.compare
    yield "value.isGreaterThan(value)", lambda left, right: values.compare(left, right) > 0
    yield "value.isLessThan(value)", lambda left, right: values.compare(left, right) < 0

    yield "quantity(string)", values.quantity
    yield "isQuantity(string)", _succeeds(values.quantity)
    yield "sign(value)", lambda value: values.sign(values.nanos(value))
    yield "value.asInteger()", _as_integer
    yield "value.isInteger()", _succeeds(_as_integer)
    yield "value.asApproximateFloat()", lambda value: values.nanos(value) / _ONE
    for operand in ("value", "int"):
        yield f"value.add({operand})", lambda left, right: _add(left, right, 1)
        yield f"value.sub({operand})", lambda left, right: _add(left, right, -1)

    for arguments in ("string", "string, bool"):
        yield f"semver({arguments})", values.semver
        yield f"isSemver({arguments})", _succeeds(values.semver)
    yield "value.major()", lambda value: values.release(value)[0]
    yield "value.minor()", lambda value: values.release(value)[1]
    yield "value.patch()", lambda value: values.release(value)[2]

    yield "ip(string)", network.ip
    yield "isIP(string)", _succeeds(network.ip)
    yield "ip.isCanonical(string)", lambda text: network.ip(text) == text.encode()
    yield "cidr(string)", network.cidr
    yield "isCIDR(string)", _succeeds(network.cidr)
    yield from network.methods()
    yield from formats.functions(_succeeds)

    yield "list.isSorted()", lambda items: all(left <= right for left, right in pairwise(items))
    yield "list.sum()", lambda items: reduce(operator.add, items) if items else 0
    yield "list.min()", lambda items: min(_not_empty(items, "min"))
    yield "list.max()", lambda items: max(_not_empty(items, "max"))
    yield "list.indexOf(any)", lambda items, item: min(_places(items, item), default=-1)
    yield "list.lastIndexOf(any)", lambda items, item: max(_places(items, item), default=-1)
    yield "list._merged()", _merged

    yield "string.find(string)", lambda text, pattern: "".join(_find_all(text, pattern, 1))
    yield "string.findAll(string)", _find_all
    yield "string.findAll(string, int)", _find_all


def _succeeds(function: Callable[..., object]) -> Callable[..., bool]:
    def check(*arguments: object) -> bool:
        try:
            function(*arguments)
        except ValueError:
            return False
        return True

    return check


def _as_integer(value: bytes) -> int:
    whole, fraction = divmod(values.nanos(value), _ONE)
    if fraction or not -(2**63) <= whole < 2**63:
        raise ValueError("cannot convert value to integer")
    return whole


def _add(left: bytes, right: bytes | int, sign: int) -> bytes:
    change = right * _ONE if isinstance(right, int) else values.nanos(right)
    return values.from_nanos(values.nanos(left) + sign * change)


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
