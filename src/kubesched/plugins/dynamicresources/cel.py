"""Evaluates a CEL device selector, once for each device that it can tell from the others."""

import re
from collections.abc import Hashable
from functools import cache, cached_property
from importlib.util import find_spec
from typing import Any

from kubesched import Cache, fingerprint
from kubesched.devices import Device
from kubesched.plugins.dynamicresources.pools import look_up

RUNTIME_ERROR = "CEL runtime error: "
NOT_INSTALLED = "device selectors need the package cel-expr-python, which is not installed"
HOW_TO_INSTALL = (
    "Run `pip install cel-expr-python`. If it has no wheel for this system, as on musl, run "
    "kubesched on Python 3.11 to 3.14 with glibc or macOS."
)
_MAX_ANSWERS = 50_000

# The CEL library gives no syntax tree, so the patterns below read the source.

# Upstream's `device.attributes[domain]` is empty for an unknown domain, though `in` does not
# find that domain. The runtime takes only plain maps, so lookups go to a padded copy.
_PADDED = "_device"
_STRING_OR_COMMENT = (
    r"""(?<!\w)[bB]?[rR][bB]?(?:"{3}[\s\S]*?"{3}|'{3}[\s\S]*?'{3}|"[^"]*"|'[^']*')"""
    r"""|"{3}(?:\\.|[^\\])*?"{3}|'{3}(?:\\.|[^\\])*?'{3}"""
    r"""|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|//[^\n]*"""
)
# Nor can a function of ours take or return an optional, so these calls get other beginnings and
# ends. `validate` and `format.named` return a list of at most one value.
_UNWRAP = ".map(_each, _each.hasValue(), _each.value()"
_CALLS = {
    **{start: (start, end) for start, end in zip("([{", ")]}", strict=True)},
    ".validate(": (".validate(", ").first()"),
    "format.named(": ("format.named(", ").first()"),
    "optional.unwrap(": ("(", f"){_UNWRAP})"),
    ".unwrapOpt(": (_UNWRAP, ")"),
    # The runtime compiles these two, but cannot run them.
    ".transformMapEntry(": (".transformList(", ")._merged()"),
    ".transformMap(": (".transformList(", ")._merged()"),
}
_TOKEN = re.compile(
    _STRING_OR_COMMENT
    + r"|(?<![\w.])(?P<device>device)(?=\s*\.\s*(?:attributes|capacity)\s*\[)"
    + f"|{'|'.join(map(re.escape, _CALLS))}|(?s:.)"
)
# Knowing what a selector reads lets devices share an answer. A miss only costs time.
_PLAIN_READ = re.compile(
    r"""device(?:\.driver\b|\.(attributes|capacity)\[["']([\w.-]+)["']\]"""
    r"""(?:\.\??(\w+)\b(?!\s*[(/])|\[["'](\w+)["']\]))"""
)
# The runtime's errors are only text.
_MISSING_KEY = re.compile(r'Key not found in map : "?(?P<key>.*?)"?\Z', re.DOTALL)


@cache
def is_installed() -> bool:
    return find_spec("cel_expr_python") is not None


class CelSelector:
    def __init__(self, expression: str) -> None:
        self._expression = expression
        self._reads = _plain_reads(expression)
        self._answers: Cache[Hashable, bool | str] = Cache(_MAX_ANSWERS)

    def matches(self, driver: str, device: Device) -> bool | str:
        """A string is an error."""
        # Most classes read only the driver.
        key = driver if self._reads == [] else self._cache_key(driver, device)
        return self._answers.get(key, lambda: self._ask(driver, device))

    def _cache_key(self, driver: str, device: Device) -> Hashable:
        """Most devices have a serial number, which few selectors read."""
        if self._reads is None:
            shared = device.allow_multiple_allocations
            return fingerprint((driver, device.attributes, device.capacity, shared))
        return driver, *[look_up(getattr(device, part), driver, name) for part, name in self._reads]

    def _ask(self, driver: str, device: Device) -> bool | str:
        if not is_installed():
            return f"{NOT_INSTALLED}. {HOW_TO_INSTALL}"
        from kubesched.plugins.dynamicresources.cel_library import variable

        if isinstance(self._program, str):
            return f"CEL compile error: compilation failed: {self._program}"
        try:
            return self._evaluate(variable(driver, device))
        except (RuntimeError, ValueError) as error:
            return RUNTIME_ERROR + _in_upstream_words(str(error))

    @cached_property
    def _program(self) -> Any:
        """Or the text of the error."""
        from kubesched.plugins.dynamicresources.cel_library import environment

        source, compile_ = _rewritten(self._expression), environment("device", _PADDED).compile
        try:
            return compile_(source)
        except RuntimeError as error:
            # Kubernetes lets an int be compared with a double; only this type checker does not.
            if any(f"overload for '_{each}_'" in str(error) for each in ("<", "<=", ">", ">=")):
                return compile_(source, disable_check=True)
            return _in_upstream_words(str(error)).replace(f"{_PADDED}.", "device.")

    def _evaluate(self, device: dict[str, Any]) -> bool:
        variables = {_PADDED: device, "device": device}
        while (result := self._program.eval(data=variables)).type().name() == "ERROR":
            missing = _MISSING_KEY.search(result.value())
            if not (missing and _pad(variables, missing["key"])):
                raise ValueError(result.value())
        if (kind := result.type().name().lower()) != "bool":
            raise ValueError(f"CEL result of type {kind} could not be converted to bool")
        return bool(result.value())


def _rewritten(expression: str) -> str:
    done, brackets = "", []
    for hit in _TOKEN.finditer(expression):
        token = _PADDED if hit["device"] else hit[0]
        if token in _CALLS:
            token, end = _CALLS[token]
            brackets.append((hit[0], end, [len(done + token)]))
        elif token == "," and brackets:
            brackets[-1][2].append(len(done) + 1)
        elif token in (")", "]", "}") and brackets and brackets[-1][1][0] == token:
            start, token, arguments = brackets.pop()
            if start == ".transformMap(" and len(arguments) > 2:
                key, last = done[arguments[0] : arguments[1] - 1], arguments[-1]
                done = f"{done[:last]}{{{key}: {done[last:]}}}"
        done += token
    return done


def _pad(variables: dict[str, Any], domain: str) -> bool:
    """Add a key that may be a domain. `device` itself needs it only if `cel.bind` hid a lookup."""
    for name, device in variables.items():
        if domain not in device["attributes"] or domain not in device["capacity"]:
            padded = {part: {domain: {}} | device[part] for part in ("attributes", "capacity")}
            variables[name] = device | padded
            return True
    return False


def _plain_reads(expression: str) -> list[tuple[str, str]] | None:
    """The attributes and capacities that it reads, or None unless it names each one outright."""
    reads = _PLAIN_READ.findall(expression)
    if len(reads) != len(re.findall(r"\bdevice\b", expression)):
        return None
    return [(part, f"{domain}/{field or key}") for part, domain, field, key in set(reads) if part]


def _in_upstream_words(error: str) -> str:
    if missing := _MISSING_KEY.search(error):
        return f"no such key: {missing['key']}"
    if "No matching overloads found" in error:
        return "no such overload"
    return re.sub(r"^[A-Z_]+: | \[[A-Z_]+\]$", "", error).replace("divide by", "division by")
