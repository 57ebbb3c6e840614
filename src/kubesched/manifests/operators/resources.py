"""An object that a rule covers, and the built-in workloads that stand for its pods."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import Any, Literal, NamedTuple

from kubesched.manifests import limits
from kubesched.manifests.kinds import SKIPPED_ORDINALS_ANNOTATION, Json, known_classes
from kubesched.manifests.operators.expressions import fill, merge
from kubesched.manifests.operators.rules import PodSetRule, WorkloadRule
from kubesched.manifests.revisions import RESOURCE_ANNOTATION
from kubesched.objects import InputError, Object

Replicas = int | Literal["min", "max"] | None
"""None is what the resource itself asks for."""

# For a template with no label, since a selector needs one.
_PART_LABEL = "kubesched.io/workload"


class ObjectId(NamedTuple):
    group: str
    kind: str
    namespace: str
    name: str

    @classmethod
    def of(cls, obj: Object) -> "ObjectId":
        return cls(obj.KIND.group, obj.KIND.name, obj.namespace, obj.name)


class Bounds(NamedTuple):
    least: int
    most: int | None
    from_zero: bool = True
    """A HorizontalPodAutoscaler leaves a workload with no replicas alone."""

    def choose(self, given: int, end: Replicas = None) -> int:
        if not (given or self.from_zero):
            return 0
        if end == "min":
            return self.least
        if self.most is None:
            return max(given, self.least)
        return self.most if end == "max" else min(max(given, self.least), self.most)


class Part(NamedTuple):
    """One workload of a resource."""

    manifest: Json
    size: int
    labels: dict[str, str]
    """What its pods are known by in a dump."""
    replicas: int
    scaled_as: tuple[int, int] | None
    """The indexes of its pod set and its item; None if its replicas are fixed."""
    is_given: bool
    """Whether the resource gives its replicas."""
    is_autoscaled: bool
    bounds: Bounds | None
    """In pods, where its size follows the autoscaler."""

    @property
    def name(self) -> str:
        return str(self.manifest["metadata"]["name"])

    @property
    def skipped_ordinals(self) -> str | None:
        """None if its rule does not say."""
        annotations: dict[str, str] = self.manifest["metadata"].get("annotations", {})
        return annotations.get(SKIPPED_ORDINALS_ANNOTATION)

    @property
    def cls(self) -> type[Object]:
        return known_classes()[self.manifest["kind"]]


@dataclass(frozen=True, eq=False)
class CustomResource:
    rule: WorkloadRule
    raw: Json
    place: str
    dumped: bool
    before: "CustomResource | None" = None
    """The dumped version that this one changes."""
    used: Json = field(default_factory=dict)
    bounds: Bounds | None = None
    """Those of an autoscaler that names it."""
    scaled_to: Replicas = None
    """What an earlier simulation scaled it to."""

    @cached_property
    def identity(self) -> ObjectId:
        meta, rule = self.raw["metadata"], self.rule
        return ObjectId(rule.group, rule.kind, meta.get("namespace", ""), meta["name"])

    @property
    def key(self) -> str:
        return f"{self.identity.namespace}/{self.identity.name}"

    @property
    def qualified_name(self) -> str:
        return f"{self.identity.namespace}/{self.rule.kind.lower()}/{self.identity.name}"

    def __str__(self) -> str:
        return f"{self.rule.kind} {self.key}"

    @property
    def in_file(self) -> str:
        """How an error about it starts."""
        return f"{self.place}: {self}"

    def value(self, expression: Any, scope: Json | None = None) -> Any:
        try:
            return fill(expression, self._scope if scope is None else scope)
        except ValueError as error:
            raise InputError(f"{self.in_file}: {error}. Correct that field.") from error

    def count(self, expression: Any, scope: Json | None = None, most: int = 2**31) -> int | None:
        value = self.value(expression, scope)
        if value is not None and (type(value) is not int or not 0 <= value <= most):
            fix = f"Give a whole number from 0 to {most:,}."
            raise InputError(f"{self.in_file}: {expression} is {value!r:.40}. {fix}")
        return value

    def parts(self, replicas: Replicas = None, first_copy: int = 0) -> list[Part]:
        """`first_copy` leaves out the earlier replicas, where each is a workload of its own."""
        parts: list[Part] = []
        asked = self.scaled_to if replicas is None else replicas
        for number, pods in enumerate(self.rule.pods):
            items = [None] if pods.for_each is None else self.value(pods.for_each) or []
            for index, item in enumerate(items if isinstance(items, list) else [items]):
                scope = self._let(pods.let, self._scope | {"item": item, "index": index})
                if self.value(pods.when, scope):
                    scaled_as = None if self.value(pods.fixed, scope) else (number, index)
                    parts += self._parts(pods, scope, scaled_as, asked, first_copy)
        return parts

    @cached_property
    def _scope(self) -> Json:
        return self._let(self.rule.let, self.raw | self.used)

    def _let(self, names: Json, scope: Json) -> Json:
        for name, expression in names.items():
            scope[name] = self.value(expression, scope)
        return scope

    def _parts(
        self,
        pods: PodSetRule,
        scope: Json,
        scaled_as: tuple[int, int] | None,
        asked: Replicas,
        first_copy: int,
    ) -> Iterator[Part]:
        def count(expression: Any, replicas: int, default: int) -> int:
            value = self.count(expression, scope | {"replicas": replicas}, limits.MAX_REPLICAS)
            return default if value is None else value

        given = self.count(pods.replicas, scope, limits.MAX_REPLICAS)
        replicas, bounds = 1 if given is None else given, self.bounds if scaled_as else None
        if own := self._map(pods.autoscale, scope):
            most = self.count(own.get("max"))
            # Some operators write "no limit" as the largest number.
            unlimited = most is None or most > limits.MAX_REPLICAS
            bounds = Bounds(self.count(own.get("min")) or 0, None if unlimited else most)
        if isinstance(asked, int) and scaled_as:
            replicas = asked
        elif bounds:
            replicas = bounds.choose(replicas, asked)
        is_autoscaled = bounds is not None
        if bounds and pods.size is not None:
            least, most = (each and count(pods.size, each, each) for each in bounds[:2])
            bounds = None if pods.copies else bounds._replace(least=least or 0, most=most)
        size, copies = count(pods.size, replicas, replicas), count(pods.copies, replicas, 1)
        if copies > limits.MAX_COPIES:
            raise InputError(
                f"{self.in_file}: {copies:,} workloads are more than the limit of "
                f"{limits.MAX_COPIES:,} for one resource. Ask for fewer."
            )
        for copy in range(first_copy if copies == replicas and pods.size else 0, copies):
            inner = scope | {"replicas": replicas, "copy": copy}
            labels = self._map(pods.labels, inner)
            manifest = self._manifest(pods, inner, labels, size)
            is_given = given is not None or pods.size is not None or not scaled_as
            yield Part(manifest, size, labels, replicas, scaled_as, is_given, is_autoscaled, bounds)

    def _manifest(self, pods: PodSetRule, scope: Json, labels: Json, size: int) -> Json:
        name = str(self.value(pods.name, scope) or self.identity.name)
        own = {"labels": labels, "annotations": {RESOURCE_ANNOTATION: self.qualified_name}}
        template = merge(self._map(pods.template, scope), {"metadata": own})
        pod = template.get("spec")
        containers = pod.get("containers") if isinstance(pod, dict) else None
        if isinstance(containers, list):
            pod["containers"] = [
                merge({"name": f"container-{index}"}, each) for index, each in enumerate(containers)
            ]
        meta = {key: template["metadata"][key] for key in own}
        meta["labels"] = meta["labels"] or {_PART_LABEL: name}
        spec = self._map(pods.spec, scope) | {"template": {"metadata": meta, "spec": pod or {}}}
        if pods.behaves_as == "Job":
            spec["parallelism"] = size
        else:
            spec["replicas"] = size
            spec["selector"] = {"matchLabels": labels or meta["labels"]}
        owner = {key: self.raw[key] for key in ("apiVersion", "kind")}
        owner |= {"name": self.identity.name, "controller": True}
        owner["uid"] = self.raw["metadata"].get("uid", "")
        meta = {"name": name, "namespace": self.identity.namespace, "ownerReferences": [owner]}
        if pods.skipped_ordinals is not None:
            skipped = ",".join(map(str, self.value([pods.skipped_ordinals], scope) or ()))
            meta["annotations"] = {SKIPPED_ORDINALS_ANNOTATION: skipped}
        api_version = known_classes()[pods.behaves_as].KIND.api_version
        return {"apiVersion": api_version, "kind": pods.behaves_as, "metadata": meta, "spec": spec}

    def _map(self, expression: Any, scope: Json) -> Json:
        """One map, or a list of them merged in order."""
        layers = self.value([expression], scope) or []
        layers = [each for layer in layers for each in (layer if type(layer) is list else [layer])]
        for layer in layers:
            if not isinstance(layer, dict):
                problem = f"{layer!r:.40} stands where its rule needs a map."
                raise InputError(f"{self.in_file}: {problem} Correct that field.")
        return reduce(merge, layers, {})
