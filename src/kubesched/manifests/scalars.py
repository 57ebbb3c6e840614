"""What unquoted YAML text means to kubectl, which is neither YAML 1.1 nor 1.2."""

import math
import re
from functools import lru_cache

Scalar = str | int | float | bool | None

_WORDS: dict[str, Scalar] = {
    spelling: value
    for value, words in ((True, "y yes on true"), (False, "n no off false"), (None, "null ~"))
    for word in words.split()
    for spelling in (word, word.capitalize(), word.upper())
}
_WORDS[""] = None
_INTEGER = re.compile(
    r"[-+]?(?:0[xX][0-9a-fA-F]{1,16}|0[bB][01]{1,64}|0[oO][0-7]{1,22}|(0[0-7]{1,22})|[0-9]{1,20})"
)
_FLOAT = re.compile(r"[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?")


def resolve(text: str) -> Scalar:
    if text in _WORDS:
        return _WORDS[text]
    return _number(text) if text[0] in "0123456789+-." else text


@lru_cache(maxsize=4096)
def _number(text: str) -> Scalar:
    digits = text.replace("_", "")
    if found := _INTEGER.fullmatch(digits):
        integer = int(digits, 8 if found[1] else 10 if digits.lstrip("+-").isdigit() else 0)
        if -(2**63) <= integer < 2**64:
            return integer
    if _FLOAT.fullmatch(digits) and math.isfinite(number := float(digits)):
        # On its way through JSON, 1e3 becomes the integer 1000.
        return int(number) if number.is_integer() and abs(number) < 2**63 else number
    return text


def as_key(value: Scalar) -> str:
    """JSON has only strings for keys."""
    if isinstance(value, bool):
        return "true" if value else "false"
    return "null" if value is None else str(value)
