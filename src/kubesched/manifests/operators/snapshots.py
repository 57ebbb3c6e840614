"""What a snapshot keeps of a resource: the fields that rules name, and its pod templates."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

import msgspec

from kubesched.manifests.allow_list import Fields, fields_read, part
from kubesched.manifests.kinds import Job
from kubesched.manifests.operators.rules import WorkloadRules
from kubesched.manifests.revisions import template_hash
from kubesched.objects import Kind, Object, StatefulSet

# Their keys are the user's own, and pods keep them too.
_WHOLE = (
    *("labels", "selector", "nodeSelector", "requests", "limits"),
    *("affinity", "tolerations", "topologySpreadConstraints"),
)
_WORD = re.compile(r'"([\w./-]+)"|(\w+)')


@cache
def class_of(kind: Kind) -> type[Object]:
    return type(kind.name, (Object,), {"KIND": kind}, frozen=True)


def words_read(rules: WorkloadRules, group: str) -> set[str]:
    """The names in the expressions of a group's rules and of those that use the group."""
    words = set(_keys(part(fields_read(Job), ["spec"]) or {}))
    words.update(_keys(part(fields_read(StatefulSet), ["spec"]) or {}))
    for rule in rules.by_kind.values():
        if group in (rule.group, *(each.group for each in rule.uses.values())):
            words.update(rule.keeps, _words(msgspec.to_builtins(rule)))
    return words


def annotations_read(rules: WorkloadRules) -> set[str]:
    every = list(rules.by_kind.values())
    return {word for word in _words(msgspec.to_builtins(every)) if "/" in word}


def with_only(words: set[str], value: Any, also: "Fields | None" = None, before: Any = None) -> Any:
    """Templates stay whole, since a snapshot prunes those as it does any. One that is the same as
    its counterpart in `before`, a snapshot's copy, gives way to that. `also` is kept too."""
    if isinstance(value, list):
        others = [*(before if isinstance(before, list) else ()), *[None] * len(value)]
        return [
            with_only(words, each, also, other) for each, other in zip(value, others, strict=False)
        ]
    if also is True or not isinstance(value, dict):
        return value
    if _is_template(value):
        return before if _is_template(before) and _hash(before) == _hash(value) else value
    kept, before = {}, before if isinstance(before, dict) else {}
    for key, item in value.items():
        within = part(also, [key]) if also else None
        if key in words or within is not None:
            kept[key] = item if key in _WHOLE else with_only(words, item, within, before.get(key))
    return kept


def _is_template(value: Any) -> bool:
    spec = value.get("spec") if isinstance(value, dict) else None
    return isinstance(spec, dict) and isinstance(spec.get("containers"), list)


def _hash(template: Any) -> str:
    meta = {"labels": {}, "annotations": {}} | template.get("metadata", {})
    return template_hash({"metadata": meta, "spec": template["spec"]})


def _keys(fields: Fields) -> Iterator[str]:
    for key, within in () if fields is True else fields.items():
        yield key
        yield from _keys(within)


def _words(value: Any) -> Iterator[str]:
    if isinstance(value, str) and "$(" in value:
        yield from (quoted or plain for quoted, plain in _WORD.findall(value))
    elif isinstance(value, dict | list | tuple):
        for each in (*value, *value.values()) if isinstance(value, dict) else value:
            yield from _words(each)
