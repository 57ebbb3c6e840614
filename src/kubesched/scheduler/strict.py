"""Converts a document to typed structs, and finds all its faults rather than the first."""

import difflib
from collections.abc import Iterator
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from kubesched.objects.patch import without_nulls

S = TypeVar("S", bound=msgspec.Struct)


def convert(raw: object, cls: type[S], path: str, faults: list[str]) -> S | None:
    """Adds to `faults`. Fields at fault get their defaults, so that checking can go on."""
    checked = _check(without_nulls(raw), inspect.type_info(cls), path, faults)
    if checked is msgspec.UNSET:
        return None
    try:
        return msgspec.convert(checked, cls)
    except msgspec.ValidationError as error:
        message, _, field = str(error).partition(" - at `$")
        if not any(known.startswith(path) for known in faults):
            faults.append(f"{path}{field.rstrip('`')}".lstrip(".") + f": {message}")
        return None


def suggestion(word: str, choices: list[str]) -> str:
    by_lower = {choice.lower(): choice for choice in choices}
    if close := difflib.get_close_matches(word.lower(), by_lower, n=1):
        return f"Did you mean {by_lower[close[0]]}?"
    return f"Choose from: {', '.join(sorted(choices))}." if choices else "Remove it."


def _check(value: Any, type: inspect.Type, path: str, faults: list[str]) -> Any:
    """The value without its faulty parts, or UNSET if it is itself at fault."""
    if isinstance(type, inspect.Metadata):
        return _check(value, type.type, path, faults)
    if isinstance(type, inspect.UnionType):
        options = [each for each in type.types if not isinstance(each, inspect.NoneType)]
        return _check(value, options[0], path, faults) if len(options) == 1 else value
    if isinstance(type, inspect.StructType) and isinstance(value, dict):
        return dict(_check_fields(value, type, path, faults))
    if isinstance(type, inspect.DictType) and isinstance(value, dict):
        checked = {at: _check(value[at], type.value_type, f"{path}.{at}", faults) for at in value}
        return {at: item for at, item in checked.items() if item is not msgspec.UNSET}
    if isinstance(type, inspect.CollectionType) and isinstance(value, list | tuple):
        items = (
            _check(item, type.item_type, f"{path}[{index}]", faults)
            for index, item in enumerate(value)
        )
        return [item for item in items if item is not msgspec.UNSET]
    if (wanted := _mismatch(value, type)) is not None:
        faults.append(f"{path or 'the document'}: must be {wanted}, not {value!r:.60}")
        return msgspec.UNSET
    return value


def _check_fields(
    value: dict[str, Any], type: inspect.StructType, path: str, faults: list[str]
) -> Iterator[tuple[str, Any]]:
    fields = {field.encode_name: field for field in type.fields}
    prefix = f"{path}." if path else ""
    for name, item in value.items():
        if name not in fields:
            faults.append(f"{prefix}{name}: unknown field. {suggestion(str(name), list(fields))}")
        elif (item := _check(item, fields[name].type, prefix + name, faults)) is not msgspec.UNSET:
            yield name, item
    faults += (
        f"{prefix}{name}: is required"
        for name, field in fields.items()
        if field.required and name not in value
    )


def _mismatch(value: object, type: inspect.Type) -> str | None:
    number = isinstance(value, int | float) and not isinstance(value, bool)
    match type:
        case inspect.StructType() | inspect.DictType():
            return "a mapping"
        case inspect.CollectionType():
            return "a list"
        case inspect.StrType() if not isinstance(value, str):
            return "a string"
        case inspect.BoolType() if not isinstance(value, bool):
            return "true or false"
        case inspect.IntType() if not (number and isinstance(value, int)):
            return "a whole number"
        case inspect.IntType() if isinstance(value, int) and not -(2**63) <= value < 2**63:
            return "a whole number that fits in 64 bits"
        case inspect.FloatType() if not number:
            return "a number"
        case inspect.LiteralType() if value not in type.values:
            return f"one of {', '.join(map(str, type.values))}"
    return None
