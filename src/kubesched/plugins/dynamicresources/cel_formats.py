"""Kubernetes' CEL functions for URLs and for named formats. Each value is its text, as bytes."""

import re
from collections.abc import Callable, Iterator
from datetime import date, datetime
from urllib.parse import SplitResult, parse_qs, quote, unquote, urlsplit

from kubesched import is_qualified_name

_PART = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_DATE = "[0-9]{4}-[0-9]{2}-[0-9]{2}"
_PATH_MARKS = "/$&+,:;=@"
_HOST = re.compile(r"(.*@)?(?P<host>\[?(?P<name>(?<=\[)[^]]*|[^][: \\^`{|}]*)]?(:(?P<port>\d*))?)")
_MALFORMED = re.compile(r"^ |[\x00-\x1f\x7f]|^[^?]*%(?![0-9A-Fa-f]{2})")


def _url(value: str | bytes) -> SplitResult:
    """It has to be absolute, or an absolute path."""
    text = value if isinstance(value, str) else value.decode()
    parts = urlsplit(text)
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


def _name(pattern: str, longest: int) -> Callable[[str], object]:
    return lambda text: len(text) <= longest and re.fullmatch(pattern, text)


def _as_prefix(check: Callable[[str], object]) -> Callable[[str], object]:
    return lambda text: check(re.sub(r".-\Z", "a", text))


_NAMES = {
    "dns1123Label": _name(_PART, 63),
    "dns1123Subdomain": _name(rf"{_PART}(\.{_PART})*", 253),
    "dns1035Label": _name(f"(?=[a-z]){_PART}", 63),
}
_FORMATS: dict[str, Callable[[str], object]] = {
    **_NAMES,
    **{f"{name}Prefix": _as_prefix(check) for name, check in _NAMES.items()},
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


def functions(
    succeeds: Callable[[Callable[..., object]], Callable[..., bool]],
) -> Iterator[tuple[str, Callable[..., object]]]:
    yield "url(string)", lambda text: _url(text) and text.encode()
    yield "isURL(string)", succeeds(_url)
    yield "value.getScheme()", lambda value: _url(value).scheme
    yield "value.getHost()", _host_part("host")
    yield "value.getHostname()", _host_part("name")
    yield "value.getPort()", _host_part("port")
    yield "value.getEscapedPath()", _escaped_path
    yield "value.getQuery()", lambda value: parse_qs(_url(value).query, keep_blank_values=True)

    def validate(name: bytes, text: str) -> list[list[str]]:
        check = _FORMATS[name.decode()]
        valid = succeeds(check)(text) and check(text)
        return [] if valid else [[f"does not match the format {name.decode()}"]]

    yield "value.validate(string)", validate
    yield "format.named(string)", lambda name: [name.encode()] * (name in _FORMATS)
    yield from ((f"format.{name}()", name.encode) for name in _FORMATS)
