"""Names and UIDs that look like the API server's, and are the same on every run."""

from collections import Counter
from collections.abc import Iterator
from hashlib import blake2b

_LETTERS = "bcdfghjklmnpqrstvwxz2456789"
_SUFFIX_LENGTH = 5
_MAX_PREFIX = 63 - _SUFFIX_LENGTH
# Shares no factor with the number of suffixes, so stepping by it meets each of them once.
_STRIDE = 8_868_113


def digest(text: str, size: int = 8) -> int:
    return int.from_bytes(blake2b(text.encode(), digest_size=size).digest())


def encode_suffix(number: int, length: int) -> str:
    suffix = ""
    for _ in range(length):
        number, digit = divmod(number, len(_LETTERS))
        suffix += _LETTERS[digit]
    return suffix


class Identities:
    def __init__(self, salt: str) -> None:
        self._salt = salt
        self._uses: Counter[str] = Counter()

    def uid(self, kind: str, namespace: str, name: str) -> str:
        """Differs each time that a name is used again."""
        key = f"{self._salt}/{kind}/{namespace}/{name}"
        self._uses[key] += 1
        text = f"{digest(f'{key}/{self._uses[key]}', 16):032x}"
        return f"{text[:8]}-{text[8:12]}-{text[12:16]}-{text[16:20]}-{text[20:]}"

    def names(self, namespace: str, prefix: str) -> Iterator[str]:
        """For a `generateName`, with no end. The caller takes the first that is free."""
        prefix = prefix[:_MAX_PREFIX]
        key = f"{namespace}/{prefix}"
        start = digest(key)
        while True:
            self._uses[key] += 1
            yield prefix + encode_suffix(start + self._uses[key] * _STRIDE, _SUFFIX_LENGTH)
