"""The format of `WorkloadRules`, and the rules that are in force."""

from collections.abc import Iterable
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Literal

import msgspec

from kubesched.manifests.documents import convert_document, faults_error, read_documents
from kubesched.manifests.kinds import Json, known_classes, usual_plural
from kubesched.manifests.operators.expressions import syntax_faults
from kubesched.objects import Kind, Struct

KIND = "WorkloadRules"
SHIPPED = Path(__file__).with_name("rules.yaml")


class PodSetRule(Struct, frozen=True):
    """Pods that are alike. docs/workloads.md explains each field; `Any` takes expressions."""

    template: Any
    behaves_as: Literal["Deployment", "StatefulSet", "Job"] = "Deployment"
    name: str = "$(metadata.name)"
    for_each: Any = None
    let: Json = {}
    when: Any = True
    replicas: Any = None
    autoscale: Any = None
    fixed: Any = False
    copies: Any = None
    size: Any = None
    labels: Any = None
    spec: Any = None
    skipped_ordinals: Any = None


class UsedObject(Struct, frozen=True):
    group: str
    kind: str
    name: str


class AutoscalerRule(Struct, frozen=True):
    target: Any
    min: Any
    max: Any
    from_zero: bool = False


class WorkloadRule(Struct, frozen=True):
    group: str
    kind: str
    versions: tuple[str, ...] = ("v1",)
    plural: str = ""
    short_names: tuple[str, ...] = ()
    namespaced: bool = True
    ignore: bool = False
    keeps: tuple[str, ...] = ()
    makes: str = ""
    uses: dict[str, UsedObject] = {}
    let: Json = {}
    pods: tuple[PodSetRule, ...] = ()
    autoscaler: AutoscalerRule | None = None
    gang: Any = None
    scheduled: bool = False
    finished: Any = False
    left_out: Any = None
    estimate: Any = None
    lacks: Any = None
    sized_by_settings: Any = None
    makes_budgets: Any = False

    @property
    def kinds(self) -> list[Kind]:
        """As a server may serve it, the preferred version first."""
        plural = self.plural or usual_plural(self.kind)
        api_versions = (f"{self.group}/{each}" for each in self.versions)
        return [Kind(each, self.kind, plural, self.namespaced) for each in api_versions]

    def is_called(self, word: str) -> bool:
        """As kubectl spells a kind: `raycluster`, `rayclusters.ray.io`, or a short name."""
        name, _, group = word.lower().partition(".")
        names = (self.kind.lower(), *(kind.plural for kind in self.kinds), *self.short_names)
        return name in names and group in ("", self.group)


class _RulesDocument(Struct, frozen=True):
    api_version: str
    kind: str
    rules: tuple[WorkloadRule, ...]
    anchors: Any = None
    """Never read: a place for YAML anchors."""


class WorkloadRules:
    """Those that ship, which are read when first needed, under the user's."""

    def __init__(self, documents: Iterable[tuple[Json, str]] = ()) -> None:
        """Each document comes with what messages call it. Raises `InputError`."""
        self._given = [rule for document in documents for rule in parse_rules(*document)]

    @cached_property
    def by_kind(self) -> dict[tuple[str, str], WorkloadRule]:
        return {(rule.group, rule.kind): rule for rule in (*_shipped(), *self._given)}

    @property
    def saved(self) -> list[WorkloadRule]:
        """Those whose objects a snapshot saves."""
        return [rule for rule in self.by_kind.values() if not rule.ignore]

    def find(self, api_version: str, kind: str) -> WorkloadRule | None:
        group = api_version.rpartition("/")[0]
        return self.by_kind.get((group, kind)) if group else None


def parse_rules(raw: Json, source: str) -> tuple[WorkloadRule, ...]:
    rules = convert_document(raw, KIND, _RulesDocument, source).rules
    faults: list[str] = []
    for index, rule in enumerate(rules):
        path = f"rules[{index}]"
        faults += syntax_faults(msgspec.json.decode(msgspec.json.encode(rule)), path)
        if not rule.group or "/" in rule.group:
            faults.append(f"{path}.group: write the part of the apiVersion before its `/`.")
        elif (known := known_classes().get(rule.kind)) and known.KIND.group == rule.group:
            faults.append(f"{path}: {rule.kind} is built in. Remove the rule.")
        if not rule.versions:
            faults.append(f"{path}.versions: there are none. Name one, such as v1.")
    if faults:
        raise faults_error(source, faults)
    return rules


@cache
def _shipped() -> tuple[WorkloadRule, ...]:
    """A test checks these as `parse_rules` does, which would slow every start."""
    return msgspec.convert(read_documents(SHIPPED)[0], _RulesDocument).rules
