"""Finds the fields of an object that kubesched does not know: typos, or those of a later release.

A field is known if a typed class has it, or if the API server does.
"""

from collections.abc import Iterator
from difflib import get_close_matches
from functools import cache, lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec

from kubesched.framework import log
from kubesched.manifests.allow_list import Fields, typed
from kubesched.manifests.checks import path_text
from kubesched.manifests.kinds import (
    WORKLOAD_KINDS,
    Json,
    PodTemplate,
    Workload,
    builtin_kind,
    known_classes,
)
from kubesched.objects import Object

MAX_TYPOS = 20

API_FIELDS = Path(__file__).with_name("api_fields.json")
"""By type, the names of a real server's fields and of their types. A test holds it to one."""
# No typed class reads these volumes, but a new field of theirs may ask something of the node.
_OF_THE_NODE = ("EmptyDirVolumeSource", "HostPathVolumeSource")
# Where a scheduler may act on a field that a server has accepted.
_SCHEDULED_BY: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(WORKLOAD_KINDS, ("spec", "template", "spec")),
    **dict.fromkeys(("Pod", "Node", "PersistentVolumeClaim"), ("spec",)),
    **dict.fromkeys(("ResourceClaim", "ResourceClaimTemplate", "ResourceSlice"), ("spec",)),
}
_NOT_A_FIELD = "is not a field of Kubernetes 1.34 here."
_NO_VALUE = (
    "has no value. It is left out, as `kubectl apply` does; `kubectl create` and server-side "
    "apply make it 0 or empty. Give it a value, or remove it."
)

_Verdict = Literal["refused", "misplaced", "unknown", "empty"]


class UnknownField(NamedTuple):
    path: tuple[Any, ...]
    """Keys and indexes."""
    verdict: _Verdict
    """Unknown if a later version of Kubernetes may have added it."""
    problem: str

    @property
    def name(self) -> str:
        """The same for each item of a list."""
        return ".".join(step for step in self.path if isinstance(step, str))

    def __str__(self) -> str:
        return f"{path_text(self.path)}: {self.problem}"


def find_typos(kind: str, raw: Json, *, whole: bool = True) -> list[UnknownField]:
    """In an object of a built-in kind, or in a patch to one."""
    return list(islice(_search(_known(kind, whole=whole), raw, ()), MAX_TYPOS + 1))


def stored_typos(obj: Object) -> list[UnknownField]:
    """In a pod, node, claim, slice or workload from a server. Cheap where there are none."""
    if (kind := builtin_kind(obj)) not in _SCHEDULED_BY:
        return []
    try:
        _strict_decoder(kind).decode(obj.to_json())
    except msgspec.ValidationError:
        return find_typos(kind, obj.raw, whole=False)
    return []


def unknown_spec_fields(obj: Object) -> list[UnknownField]:
    """Those of `stored_typos` that a later scheduler may act on, such as a pod's native group."""
    spec = _SCHEDULED_BY.get(obj.KIND.name, ())
    found = stored_typos(obj)
    return [each for each in found if each.verdict != "empty" and each.path[: len(spec)] == spec]


def warn_of_unknown_fields(obj: Object, warned: set[tuple[str, str]]) -> None:
    """For an object of a live cluster. `warned` has the kinds and fields that were named before."""
    for each in unknown_spec_fields(obj):
        if (obj.KIND.name, each.name) not in warned:
            warned.add((obj.KIND.name, each.name))
            message = "A field is unknown to kubesched, and plays no part in its decisions"
            log.warning(message, kind=obj.KIND.name, field=each.name, example=obj.key)


def _search(known: Fields, value: Any, path: tuple[Any, ...]) -> Iterator[UnknownField]:
    if isinstance(value, list) and known is not True:
        for index, item in enumerate(value):
            yield from _search(known, item, (*path, index))
    elif isinstance(value, dict) and known is not True:
        for key, item in value.items():
            if (within := known.get(key, known.get("*"))) is not None:
                yield from _search(within, item, (*path, key))
            elif not key.startswith("$"):
                yield UnknownField((*path, key), *_judge(key[:64], tuple(known)))
    elif isinstance(value, dict) and path[-1] in ("requests", "limits", "nodeSelector"):
        empty = (key for key in value if value[key] is None)
        yield from (UnknownField((*path, key), "empty", _NO_VALUE) for key in empty)


@lru_cache(maxsize=256)
def _judge(key: str, known: tuple[str, ...]) -> tuple[_Verdict, str]:
    names = {name.lower(): name for name in known}
    near = get_close_matches(key.lower(), names, 1, 0.8)
    # New fields are often an old one's name with a word added.
    if near and len(key) - len(near[0]) < 3:
        return "refused", f"{_NOT_A_FIELD} Did you mean {names[near[0]]}?"
    if "matchLabels" in known or key in _placement_fields():
        return "misplaced", f"{_NOT_A_FIELD} Check its spelling and indentation."
    return "unknown", f"{_NOT_A_FIELD} It is ignored, in case a later version has it."


@cache
def _placement_fields() -> frozenset[str]:
    """The names that are known at some other level of a workload."""
    job: Any = _known("Job")
    pod = job["spec"]["template"]["spec"]
    levels = (job["spec"], job["metadata"], pod, pod["containers"], pod["resources"])
    specs = (_api_types()[f"{kind}Spec"] for kind in WORKLOAD_KINDS)
    return frozenset().union(*specs, *levels, pod["affinity"])


@cache
def _api_types() -> dict[str, dict[str, str]]:
    return msgspec.json.decode(API_FIELDS.read_bytes(), type=dict[str, dict[str, str]])


@cache
def _known(kind: str, *, whole: bool = True) -> Fields:
    """Unless `whole`, a block that no typed class reads may hold anything."""

    def combined(read: "Fields | None", type_name: str) -> Fields:
        served = _api_types().get(type_name, {})
        if not isinstance(read, dict) and not (served and (whole or type_name in _OF_THE_NODE)):
            return True
        read = read if isinstance(read, dict) else {}
        return {key: combined(read.get(key), served.get(key, "")) for key in {**served, **read}}

    is_workload = kind in WORKLOAD_KINDS
    cls = PodTemplate if kind == "Pod" else Workload if is_workload else known_classes()[kind]
    known: Any = combined(typed(cls, untyped=True), kind)
    if is_workload:
        # One class reads all workloads, but each kind's spec has only its own fields.
        spec = {name: known["spec"][name] for name in _api_types()[f"{kind}Spec"]}
        known |= {"spec": spec, "status": True}
    return {"apiVersion": True, "kind": True, "status": True, **known}


@cache
def _strict_decoder(kind: str) -> "msgspec.json.Decoder[Any]":
    def strict(known: Fields) -> Any:
        if known is True:
            return msgspec.Raw
        if "*" in known:
            return dict[str, strict(known["*"])] | None  # type: ignore[misc]
        return _strict_type(*((key, strict(within), None) for key, within in known.items()))

    return msgspec.json.Decoder(strict(_known(kind, whole=False)))


@cache
def _strict_type(*fields: tuple[str, Any, None]) -> Any:
    cls: Any = msgspec.defstruct("Known", fields, forbid_unknown_fields=True, gc=False)
    return cls | list[cls] | None
