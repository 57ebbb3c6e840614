"""Why a pod is refused, as data. The text for people is made from it last."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from kubesched.objects import format_amount, rough_amount

_FORMATS = {"amount": format_amount, "rough": rough_amount}


class Cause:
    """`Cause(summary, detail)` is enough. With values, the texts are `str.format` templates:

        Cause("taint {taint} is not tolerated", kind="taint", taint=taint)

    The summary names the rule, and nodes with the same summaries are shown as one group. The
    detail has one node's own names and numbers. `heading` is the summary without what differs
    from pod to pod, for grouping pods. `kind` is a short word that programs can rely on.
    """

    def __init__(
        self,
        summary: str,
        detail: str = "",
        *,
        kind: str = "other",
        heading: str = "",
        **values: Any,
    ) -> None:
        self._summary, self._detail, self._heading = summary, detail, heading
        self.kind = str(kind)
        self.values = values
        self.plugin = ""
        """Filled in by the framework."""

    @cached_property
    def summary(self) -> str:
        return self._text(self._summary)

    @cached_property
    def detail(self) -> str:
        return self._text(self._detail)

    @property
    def heading(self) -> str:
        return self._text(self._heading) or self.summary

    def by(self, plugin: str) -> "Cause":
        cause = Cause.__new__(Cause)
        vars(cause).update(vars(self), plugin=plugin)
        return cause

    def with_summary(self, text: str) -> "Cause":
        """The same data under a text that is no template."""
        template = text.replace("{", "{{").replace("}", "}}") if self.values else text
        return Cause(template, kind=self.kind, **self.values)

    def to_json(self) -> dict[str, Any]:
        return {
            "summary": self.summary,
            "detail": self.detail,
            "plugin": self.plugin,
            "kind": self.kind,
            "values": {name: _plain(value) for name, value in self.values.items()},
        }

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Cause) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def __repr__(self) -> str:
        return f"Cause({self.summary!r}, {self.detail!r}, kind={self.kind!r})"

    @property
    def _identity(self) -> tuple[str, str, str]:
        return self.kind, self.summary, self.detail

    def _text(self, template: str) -> str:
        if not (self.values and template):
            return str(template)
        return template.format_map({name: self._shown(each) for name, each in self.values.items()})

    def _shown(self, value: object) -> object:
        if isinstance(value, list):
            return ", ".join(map(str, value))
        if type(value) is int and "resource" in self.values:
            return _Amount(self.values["resource"], value)
        return value


@dataclass(repr=False)
class _Amount:
    """Beside a value named `resource`, `{free:amount}` is a quantity and `{free:rough}` is one
    that is rounded for reading."""

    resource: str
    amount: int

    def __format__(self, spec: str) -> str:
        if spec in _FORMATS:
            return _FORMATS[spec](self.resource, self.amount)
        return format(self.amount, spec)


def _plain(value: object) -> object:
    if isinstance(value, list):
        return list(map(_plain, value))
    return value if value is None or type(value) in (bool, int, str) else str(value)
