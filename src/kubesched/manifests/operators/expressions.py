"""Fills in a rule's `$(...)` expressions, which are JMESPath, and merges its templates."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from functools import cache
from typing import Any

import jmespath
from jmespath.exceptions import JMESPathError
from jmespath.functions import Functions, signature

from kubesched.manifests.kinds import Json
from kubesched.objects import parse_quantity

_CONDITION = "$if"
_EMBEDDED = re.compile(r"\$\(((?:[^()]|\([^()]*\))*)\)")
_JVM_SIZE = re.compile(r"([0-9]{1,18})([kmgtp]?)(b?)")
_ANY: Any = {"types": []}
_TEXT: Any = {"types": ["string", "null"]}
_LIST: Any = {"types": ["array", "null"]}
_MAP: Any = {"types": ["object", "null"]}
_NUMBERS: Any = {"types": ["array-number"]}


class _Functions(Functions):
    @signature(_ANY, _ANY, _ANY)
    def _func_if(self, condition: Any, then: Any, otherwise: Any) -> Any:
        return then if condition else otherwise

    @signature(_NUMBERS)
    def _func_product(self, numbers: list[float]) -> float:
        return math.prod(numbers)

    @signature(_MAP)
    def _func_entries(self, mapping: Json | None) -> list[Json]:
        return [{"key": key, "value": value} for key, value in (mapping or {}).items()]

    @signature(_LIST)
    def _func_tally(self, texts: list[str] | None) -> Json:
        return dict(Counter(map(str, texts or ())))

    @signature(_LIST, _TEXT)
    def _func_named(self, items: list[Any] | None, name: str | None) -> list[Json]:
        return [each for each in items or () if name and _name(each) == name]

    @signature(_TEXT)
    def _func_lower(self, text: str | None) -> str | None:
        return text and text.lower()

    @signature(_ANY)
    def _func_quantity(self, text: Any) -> float | None:
        return None if text is None else parse_quantity(str(text)) / 10**9

    @signature(_ANY)
    def _func_jvm_mebibytes(self, text: Any) -> int | None:
        if text is None:
            return None
        if not (found := _JVM_SIZE.fullmatch(str(text).lower())):
            raise ValueError(f"{text!r} is not a size. Write one such as 512m or 2g")
        unit = found[2] or found[3] or "m"
        return (int(found[1]) << 10 * "bkmgtp".index(unit)) >> 20


_OPTIONS = jmespath.Options(custom_functions=_Functions())
_compile = cache(jmespath.compile)


def fill(value: Any, scope: Json) -> Any:
    """What comes to null is left out, and so is a map or a list that this leaves empty. Raises
    `ValueError`, which quotes the expression."""
    if isinstance(value, str):
        if (whole := _whole(value)) is not None:
            return _evaluate(whole, scope)
        pieces = _EMBEDDED.split(value)
        pieces[1::2] = (_evaluate(each, scope) for each in pieces[1::2])
        return None if None in pieces else "".join(map(str, pieces))
    if isinstance(value, list) and value:
        items = []
        for each in (fill(each, scope) for each in value):
            items += each if isinstance(each, list) else [each]
        return [each for each in items if each is not None] or None
    if isinstance(value, dict) and value:
        if not fill(value.get(_CONDITION, True), scope):
            return None
        pairs = ((fill(k, scope), fill(v, scope)) for k, v in value.items() if k != _CONDITION)
        return {str(k): v for k, v in pairs if k is not None and v is not None} or None
    return value


def syntax_faults(value: Any, path: str) -> Iterator[str]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from syntax_faults(key, path)
            yield from syntax_faults(item, f"{path}.{key}")
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from syntax_faults(item, f"{path}[{index}]")
    elif isinstance(value, str):
        whole = _whole(value)
        if whole is None and "$(" in _EMBEDDED.sub("", value):
            yield f"{path}: {value!r} lacks a `)`, or nests too deeply. Name the part under `let`."
        for text in _EMBEDDED.findall(value) if whole is None else [whole]:
            try:
                _compile(text)
            except JMESPathError:
                yield f"{path}: {text!r} is not JMESPath. Write a number as `1` and a text as 'a'."


def merge(base: Any, layer: Any, field: str = "") -> Any:
    """Maps merge and lists add up, but items of one name merge. A layer's first container with no
    name stands for the first one so far."""
    if isinstance(base, dict) and isinstance(layer, dict):
        return base | {key: merge(base.get(key), item, key) for key, item in layer.items()}
    if not (isinstance(base, list) and isinstance(layer, list)) or field in ("command", "args"):
        return layer
    merged, names = list(base), list(map(_name, base))
    for index, item in enumerate(layer):
        if _name(item) and _name(item) in names:
            at = names.index(_name(item))
            merged[at] = merge(merged[at], item)
        elif field == "containers" and base and not index and not _name(item):
            merged[0] = merge(merged[0], item)
        elif item not in base:
            merged.append(item)
    return merged


def _name(item: Any) -> Any:
    return item.get("name") if isinstance(item, dict) else None


def _whole(text: str) -> str | None:
    is_whole = text.startswith("$(") and text.endswith(")") and text.count("$(") == 1
    return text[2:-1] if is_whole else None


def _evaluate(text: str, scope: Json) -> Any:
    try:
        value = _compile(text).search(scope, _OPTIONS)
    except (ValueError, TypeError, OverflowError) as error:
        raise ValueError(f"$({text}): {str(error).rstrip('.')}") from error
    return int(value) if isinstance(value, float) and value.is_integer() else value
