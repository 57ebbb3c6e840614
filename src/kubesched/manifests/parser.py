"""Turns one manifest into a checked, typed object, and records those that it cannot."""

import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from difflib import get_close_matches
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from kubesched.framework import unchecked
from kubesched.manifests.admission import ObjectRefusal, Refusal, note_unchecked
from kubesched.manifests.checks import Fault, check, check_no_break_spaces, converted
from kubesched.manifests.documents import DocumentEntry, decode
from kubesched.manifests.identity import encode_suffix
from kubesched.manifests.interning import share_parts
from kubesched.manifests.kinds import WORKLOAD_KINDS, Job, Json, as_map, builtin_kind, known_classes
from kubesched.manifests.operators.resources import CustomResource, ObjectId
from kubesched.manifests.operators.rules import WorkloadRule, WorkloadRules
from kubesched.manifests.raw_values import NO_BREAK_SPACE
from kubesched.manifests.sources import kustomize_error
from kubesched.manifests.typos import MAX_TYPOS, find_typos, stored_typos, unknown_spec_fields
from kubesched.objects import InputError, Kind, Object, Pod
from kubesched.objects.patch import without_nulls

_STATUS_OF_A_SERVER = ("phase", "observedGeneration", "expectedPods", "disruptionsAllowed")
# These have no pod template, but an operator installs workloads for them.
_INSTALLERS = {
    ("helm.toolkit.fluxcd.io", "HelmRelease"),
    ("kustomize.toolkit.fluxcd.io", "Kustomization"),
    ("argoproj.io", "Application"),
    ("argoproj.io", "ApplicationSet"),
    ("argoproj.io", "Workflow"),
    ("argoproj.io", "CronWorkflow"),
    ("helm.cattle.io", "HelmChart"),
}
# These two only spare most objects a second decoding; what matches is then parsed.
_TEMPLATE_MARK = re.compile(
    rb'"containers":\[\{|"(?:podTemplate|workloadRef|requests|limits)":\{'
    rb'|"(?:\w*[rR]eplica(?:s|Count)|instances|numNodes|size)":[0-9]'
)
_WHOLE_FLOAT = re.compile(rb'":[0-9]+\.0+[,}]')
_COUNT_FIELD = re.compile(r"\w*[rR]eplica(s|Count)|instances|numNodes")
_NO_NAME = "is missing. Add it, or check that the file is not cut off."
_NAME = re.compile(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?")
_NAMESPACE = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
_BAD_NAMESPACE = "is not a valid name. Use up to 63 lower-case letters, digits and '-'."


class Unexpanded(NamedTuple):
    """A workload whose pods are missing from the simulation."""

    kind: str
    name: str
    """`namespace/name`."""
    reason: str
    new: bool
    """False if it came from a dump, which then holds the pods that it had."""
    fix: str

    def __str__(self) -> str:
        return f"{self.kind} {self.name} is not turned into pods: {self.reason}. {self.fix}"


class Undecoded(NamedTuple):
    """An object of a kind that nobody has asked for. Such kinds can be most of a dump."""

    api_version: str
    kind: str
    compressed: bytes
    line: int
    place: str

    @property
    def entry(self) -> DocumentEntry:
        data = zlib.decompress(self.compressed)
        return DocumentEntry(self.api_version, self.kind, data, self.line)

    def read_as(self, cls: type[Object]) -> Any:
        """None if it is not valid, which loading has not checked."""
        with suppress(msgspec.DecodeError):
            return cls.from_json(zlib.decompress(self.compressed))


class Parser:
    """`kinds` are more classes to read, such as custom resources that plugins watch."""

    def __init__(
        self,
        *,
        namespace: str = "default",
        kinds: Iterable[type[Object]] = (),
        rules: WorkloadRules | None = None,
    ) -> None:
        self.warnings: list[str] = []
        self.undecoded: list[Undecoded] = []
        """The skipped objects, in case a plugin asks for their kind."""
        self.unexpanded: dict[tuple[str, str], Unexpanded] = {}
        self.rules = rules or WorkloadRules()
        self.resources: dict[ObjectId, CustomResource] = {}
        """The skipped objects that a rule covers."""
        self.namespace = namespace
        self._classes = {
            (api_version, cls.KIND.name): cls
            for cls in (*kinds, *known_classes().values())
            for api_version in cls.KIND.api_versions
        }
        self._typos = 0
        self._new_jobs: set[str] = set()
        self._refusals: list[Refusal] = []
        self._latest_pods: dict[str, Pod] = {}

    def parse(self, raw: Json, place: str) -> Object | None:
        """The object, not admitted yet, or None for a kind that does not matter.

        Raises `InputError`, whose message starts with `place`.
        """
        api_version, kind = str(raw.get("apiVersion") or ""), str(raw.get("kind") or "")
        entry = DocumentEntry(api_version, kind, msgspec.json.encode(raw), 0)
        parsed = self.parse_entry(entry, place)
        return parsed[0] if parsed else None

    def parse_entry(self, entry: DocumentEntry, place: str) -> tuple[Object, bool] | None:
        """The object, and whether a server has seen it."""
        cls = self._classes.get((entry.api_version, entry.kind))
        try:
            if not entry.data.isascii() and NO_BREAK_SPACE.encode() in entry.data:
                raw = decode(entry.data, place)
                if cls is None:  # Of a kind that is skipped, only what says which it is matters.
                    raw |= dict.fromkeys(raw.keys() - {"apiVersion", "kind"})
                if not (_metadata(raw).get("resourceVersion") and _metadata(raw).get("uid")):
                    check_no_break_spaces(raw)
            if cls is None:
                self._skip(entry, place)
                return None
            obj = self._decode(cls, entry, place)
            kind, dumped = builtin_kind(obj), is_dumped(obj)
            if not (dumped and isinstance(obj, Pod) and share_parts(obj, self._latest_pods)):
                check(obj, kind, dumped=dumped)
        except Fault as fault:
            raise InputError(f"{place}: {self._describe(entry, place)}: {fault}") from fault
        if kind:
            self._note_typos(obj, kind, dumped, place)
        elif cls.KIND.name not in known_classes():
            self._note_workload(entry, place)
        if isinstance(obj, Job) and not (dumped and obj.key in self._new_jobs):
            self._note_job(obj, dumped)
        return obj, dumped

    def _decode(self, cls: type[Object], entry: DocumentEntry, place: str) -> Object:
        data = entry.data
        if cls is not Pod and _WHOLE_FLOAT.search(data):
            data = msgspec.json.encode(decode(data, place))
        try:
            obj = cls.from_json(data)
        except msgspec.DecodeError:
            obj = converted(cls, decode(data, place))
        meta = obj.metadata
        if meta.name and bool(meta.namespace) == cls.KIND.namespaced:
            return obj
        raw = obj.raw
        metadata = raw["metadata"] = _metadata(raw)
        prefix = metadata.get("generateName")
        if not meta.name and not (prefix and isinstance(prefix, str)):
            raise Fault(_NO_NAME, "metadata.name")
        if cls.KIND.namespaced:
            metadata["namespace"] = meta.namespace or self.namespace
        else:
            metadata.pop("namespace", None)
        return cls.from_dict(raw)

    def take_refusals(self) -> list[Refusal]:
        """Of the objects parsed since the last call, those that `kubectl apply` would refuse."""
        taken, self._refusals = self._refusals, []
        return taken

    def _note_typos(self, obj: Object, kind: str, dumped: bool, place: str) -> None:
        if not dumped:
            typos = find_typos(kind, obj.raw)
            refused = [each for each in typos if each.verdict in ("refused", "misplaced")]
            unknown = [each for each in typos if each not in refused]
            for typo in unknown[: max(0, MAX_TYPOS - self._typos)]:
                self.warnings.append(f"{place}: {kind} {obj.key}: {typo}")
            self._typos += len(unknown)
            faults = [*map(str, refused), *_name_faults(obj)]
        elif (kind in WORKLOAD_KINDS and obj.controller) or not (typos := stored_typos(obj)):
            return
        else:
            # A server that knows the field has accepted it, unless it is plainly a slip in an edit.
            edited = typos if kind in WORKLOAD_KINDS else []
            refused = [each for each in edited if each.verdict == "refused"]
            unknown = [each for each in unknown_spec_fields(obj) if each not in refused]
            faults = list(map(str, refused))
        if faults:
            self._refusals.append(ObjectRefusal(kind, obj.key, f"{place}: {' '.join(faults)}"))
        for typo in unknown:
            detail = f"kubesched does not know {typo.name}, and a later Kubernetes may act on it."
            if typo.verdict == "empty":
                detail = f"{typo.name} has no value, which kubectl and Helm take in different ways."
            fix = "Remove the field, or waive this if it has no bearing on placement."
            note_unchecked(obj, "fields", detail, fix)

    def _note_job(self, job: Job, dumped: bool) -> None:
        if not dumped:
            self._new_jobs.add(job.key)
        self.unexpanded.pop(("Job", job.key), None)
        if job.spec.is_managed_elsewhere:
            reason, field = f"{job.spec.managed_by} manages it", "managedBy"
        elif job.spec.suspend:
            reason, field = "it is suspended", "suspend"
        else:
            return
        self.leave_unexpanded("Job", job.key, reason, f"To try it, remove spec.{field}.", dumped)

    def _skip(self, entry: DocumentEntry, place: str) -> None:
        keys = [] if entry.kind else list(decode(entry.data, place))
        # Helm prints these ahead of the manifests of a chart from an OCI registry.
        if keys == ["Pulled", "Digest"]:
            return
        if keys[:1] == ["NAME"]:
            raise InputError(
                f"{place}: is a report of `helm install` or `helm upgrade`, not only manifests. "
                "Give the output of `helm template RELEASE CHART`."
            )
        if not entry.kind or not entry.api_version:
            line = f"line {entry.line}: " if entry.line else ""
            raise InputError(
                f"{place}: {line}the object has no {'apiVersion' if entry.kind else 'kind'}. "
                "Add it, or check that this is a manifest and is not cut off."
            )
        if entry.api_version.startswith("kustomize.config.k8s.io/"):
            raise kustomize_error(place)
        compressed = zlib.compress(entry.data, 1)
        self.undecoded.append(Undecoded(*entry[:2], compressed, entry.line, place))
        if rule := self.rules.find(entry.api_version, entry.kind):
            if not rule.ignore:
                self._add_resource(rule, entry, place)
            return
        group = entry.api_version.rpartition("/")[0]
        meant = _nearest_kind(entry.kind[:64])
        if meant and ("." not in group or group == meant.group):
            subject = self._describe(entry, place)
            self.warnings.append(
                f"{place}: {subject}: is left out, because it is not written as "
                f"`apiVersion: {meant.api_version}`, `kind: {meant.name}`."
            )
            # What holds a pod's template is listed as unexpanded.
            if meant.name not in WORKLOAD_KINDS:
                detail = f"Objects written as {entry.kind} of {entry.api_version} are left out."
                fix = f"Write them as {meant.name} of {meant.api_version}."
                unchecked.add("kinds", detail, fix, [subject], kind=meant.name)
        self._note_workload(entry, place)

    def _add_resource(self, rule: WorkloadRule, entry: DocumentEntry, place: str) -> None:
        raw = without_nulls(decode(entry.data, place))
        raw |= {"apiVersion": entry.api_version, "kind": entry.kind, "metadata": _metadata(raw)}
        meta = raw["metadata"]
        meta["namespace"] = (meta.get("namespace") or self.namespace) if rule.namespaced else ""
        if "name" not in meta and isinstance(meta.get("generateName"), str):
            meta["name"] = meta["generateName"] + encode_suffix(len(self.resources), 5)
        if not converted(Object, {"metadata": meta}).name:
            raise Fault(_NO_NAME, "metadata.name")
        resource = CustomResource(rule, raw, place, was_stored(meta))
        old = self.resources.get(resource.identity)
        if old and resource.dumped and not old.dumped:
            # A manifest lies over the dump, though it came first.
            old, resource, raw, meta = resource, old, old.raw, old.raw["metadata"]
        if before := old and (old if old.dumped else old.before):
            version = before.raw["metadata"].get("generation", 0)
            is_later = meta.get("generation", 0) > version
            if not (resource.dumped and (is_later or before.raw.get("spec") == raw.get("spec"))):
                raw["status"] = before.raw.get("status")
                resource = replace(resource, dumped=False, before=before)
        self.resources[resource.identity] = resource

    def _note_workload(self, entry: DocumentEntry, place: str) -> None:
        group = entry.api_version.rpartition("/")[0]
        installs = (group, entry.kind) in _INSTALLERS
        # Kubernetes' own kinds that make pods all have groups with no dot.
        if not installs and (group.endswith(".k8s.io") or not _TEMPLATE_MARK.search(entry.data)):
            return
        raw = decode(entry.data, place)
        spec = raw.get("spec")
        if installs:
            reason = "what it installs or runs is not in the input"
            fix = "Add those manifests with -f."
        elif "." not in group and _describes_pods(spec, counts=False):
            reason = f"kubesched has no controller for {entry.kind} of {entry.api_version}"
            fix = "Check its apiVersion."
        elif "." in group and (_describes_pods(spec) or type(as_map(spec).get("size")) is int):
            reason = f"no rule covers {entry.kind} of {group}"
            fix = "Add one with --workload-rules."
        else:
            return
        meta = _metadata(raw)
        self.leave_unexpanded(entry.kind, self._key(meta, True), reason, fix, was_stored(meta))

    def leave_unexpanded(self, kind: str, key: str, reason: str, fix: str, dumped: bool) -> None:
        if not (dumped and (kind, key) in self.unexpanded):
            self.unexpanded[kind, key] = Unexpanded(kind, key, reason, not dumped, fix)

    def _describe(self, entry: DocumentEntry, place: str) -> str:
        meta = _metadata(decode(entry.data, place))
        if not meta.get("name") and not meta.get("generateName"):
            return f"the {entry.kind} on line {entry.line}" if entry.line else entry.kind
        cls = self._classes.get((entry.api_version, entry.kind))
        namespaced = cls.KIND.namespaced if cls else "namespace" in meta
        return f"{entry.kind} {self._key(meta, namespaced)}"

    def _key(self, meta: Json, namespaced: bool) -> str:
        name = str(meta.get("name") or meta.get("generateName") or "")
        return f"{meta.get('namespace') or self.namespace}/{name}" if namespaced else name


def check_namespace(name: str) -> None:
    if not _NAMESPACE.fullmatch(name):
        raise InputError(f"the namespace {name!r:.80} {_BAD_NAMESPACE}")


@lru_cache(maxsize=1024)
def _nearest_kind(name: str) -> Kind | None:
    kinds = {known.lower(): cls.KIND for known, cls in known_classes().items()}
    return next((kinds[each] for each in get_close_matches(name.lower(), kinds, 1, 0.85)), None)


def _name_faults(obj: Object) -> Iterator[str]:
    if obj.name and obj.KIND.name != "CSIDriver" and not _NAME.fullmatch(obj.name):
        yield "metadata.name: is not a valid name. Use lower-case letters, digits, '-' and '.'."
    if obj.namespace and not _NAMESPACE.fullmatch(obj.namespace):
        yield f"metadata.namespace: {_BAD_NAMESPACE}"


def is_dumped(obj: Object) -> bool:
    """Whether a server has seen the object, even if the dump was scrubbed of some signs of it."""
    meta = obj.metadata
    if meta.resource_version:
        return True
    if isinstance(obj, Pod):
        return bool(obj.status.phase or (meta.uid and meta.creation_timestamp))
    if meta.uid or meta.creation_timestamp or meta.generation:
        return True
    return any(map(as_map(obj.raw.get("status")).get, _STATUS_OF_A_SERVER))


def _metadata(raw: Json) -> Json:
    return as_map(raw.get("metadata"))


def was_stored(meta: Json) -> bool:
    return any(meta.get(field) for field in ("uid", "resourceVersion", "creationTimestamp"))


def _describes_pods(value: Any, *, counts: bool = True) -> bool:
    """Whether it holds a pod's template, or with `counts`, resources or a number of replicas."""
    if not isinstance(value, dict):
        return isinstance(value, list) and any(_describes_pods(v, counts=counts) for v in value)
    containers = value["containers"] if isinstance(value.get("containers"), list) else ()
    return (
        any(as_map(each).keys() & {"image", "resources"} for each in containers)
        or (counts and any(map(_is_pod_field, value, value.values())))
        or _describes_pods(list(value.values()), counts=counts)
    )


def _is_pod_field(key: str, value: Any) -> bool:
    if not isinstance(value, dict):
        return type(value) is int and value > 0 and bool(_COUNT_FIELD.fullmatch(key))
    if key != "resources":
        return bool(value) and key in ("podTemplate", "workloadRef")
    return any(as_map(value.get(side)).keys() - {"storage"} for side in ("requests", "limits"))
