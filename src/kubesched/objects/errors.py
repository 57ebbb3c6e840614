"""The error for input that the user can fix, and how any message is made fit to read."""

import re

# These move the cursor, reorder or hide text, or cannot be written.
_UNSAFE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\xa0\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)
# Longer than any namespace/name.
_LONG_WORD = re.compile(r"(?<!\S)\S{321,}")
_KEPT_OF_A_WORD = 160
_MAX_LINE = 800
_MAX_MESSAGE = 6000


class InputError(Exception):
    """Bad input. The message names the file, the object, the field and the fix."""

    def __str__(self) -> str:
        return readable(super().__str__())


def readable(message: str) -> str:
    """Escapes users' text, and cuts it in the middle: the place comes first, and the fix last."""
    escaped = _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), message)
    lines = _LONG_WORD.sub(lambda word: _cut(word[0], _KEPT_OF_A_WORD), escaped).split("\n")
    return _cut("\n".join(_cut(line, _MAX_LINE) for line in lines), _MAX_MESSAGE)


def _cut(text: str, limit: int) -> str:
    kept = (limit - len("...")) // 2
    return text if len(text) <= limit else f"{text[:kept]}...{text[-kept:]}"
