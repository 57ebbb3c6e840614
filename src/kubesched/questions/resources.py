"""What it means to name an operator's resource or a CronJob, and to try the autoscalers' ends."""

from dataclasses import replace
from functools import cached_property

from kubesched.framework import log, unchecked
from kubesched.manifests import Manifests
from kubesched.manifests.kinds import WORKLOAD_KINDS, as_workload, builtin_kind, resized
from kubesched.manifests.operators.applying import autoscaler_bounds
from kubesched.manifests.operators.inventory import Inventory
from kubesched.manifests.operators.resources import Bounds, CustomResource, ObjectId, Part, Replicas
from kubesched.manifests.parser import Parser
from kubesched.objects import InputError, Object, Pod
from kubesched.questions.explain.subjects import is_builtin_word

Sizes = dict[Object, int]
"""Workloads, which may not exist yet, and how many pods each is to have."""


class Resources:
    """Once the changes have been worked out, `manifests` is the input to make them to."""

    def __init__(self, manifests: Manifests) -> None:
        self._given = manifests
        self._scaled: dict[CustomResource, Replicas] = {}
        self._parser = Parser(namespace=manifests.namespace)

    @cached_property
    def _inventory(self) -> Inventory:
        return Inventory(self._given.objects, self._given.resources)

    @cached_property
    def bounds(self) -> dict[ObjectId, Bounds]:
        return autoscaler_bounds(self._given.resources, self._inventory)

    @property
    def manifests(self) -> Manifests:
        given = self._given
        if not self._scaled:
            return given
        changes = dict(self._inventory.changes)
        kept = [
            changes.pop(ObjectId.of(obj), obj) if builtin_kind(obj) else obj
            for obj in given.objects
        ]
        started = {(each.rule.kind, each.key) for each in self._scaled}
        return replace(
            given,
            objects=list(filter(None, [*kept, *changes.values()])),
            unexpanded=[each for each in given.unexpanded if each[:2] not in started],
            resources=[
                replace(each, scaled_to=to) if (to := self._scaled.get(each)) is not None else each
                for each in given.resources
            ],
        )

    def find(self, text: str, namespace: str | None, place: str) -> CustomResource | None:
        """`text` is [NAMESPACE/][KIND/]NAME. A built-in object of that name comes first."""
        *before, name = text.split("/")
        with_pods = (each for each in self._given.resources if each.rule.pods)
        named = [each for each in with_pods if each.identity.name == name]
        found = [each for each in named if _is_named(each, before, namespace)]
        # One set of a resource's pods can be named, though a dump has no workload for it.
        for each in () if named else self._given.resources:
            is_near = name.startswith(f"{each.identity.name}-") and self._runs(each)
            if is_near and any(part.name == name for part in each.parts()):
                self.sizes(each)
        if not found or self._names_builtin(before, name, found):
            return None
        if len(found) > 1:
            ids = (each.identity for each in found[:3])
            names = " or ".join(f"{ns}/{kind.lower()}.{group}/{name}" for group, kind, ns, _ in ids)
            raise InputError(f"{place}: {text!r} could be {names}. Write one of those.")
        if reason := found[0].value(found[0].rule.left_out):
            raise InputError(f"{place}: {found[0]} is not turned into pods: {reason}.")
        return found[0]

    def replicas(self, resource: CustomResource, place: str) -> int:
        """How many it has. Raises `InputError` unless that is one number, which can be changed."""
        parts = [part for part in resource.parts(1) if part.scaled_as]
        if not parts:
            raise InputError(f"{place}: {resource} has no replicas. Name another workload.")
        if len({part.scaled_as[1] for part in parts if part.scaled_as}) > 1:
            names = " or ".join(f"{part.cls.KIND.name.lower()}/{part.name}" for part in parts[:3])
            raise InputError(f"{place}: {resource} has several sets of pods. Name {names}.")
        if isinstance(scaled := self._scaled.get(resource), int):
            return scaled
        now = next((part for part in resource.parts() if part.scaled_as), None)
        if now is None:
            return 0
        has = self._inventory.find(resource, now)
        is_one_pod = len(parts) == 1 and [p.size for p in resource.parts(2) if p.scaled_as] == [2]
        return has.size if is_one_pod and (has.workload or has.pods) else now.replicas

    def sizes(
        self, resource: CustomResource, replicas: Replicas = None, first_copy: int = 0
    ) -> Sizes:
        """With no `replicas`, all its workloads as they are. With one, those that this sizes."""
        inventory, sizes = self._inventory, {}
        self._scaled[resource] = self._scaled.get(resource) if replicas is None else replicas
        if replicas is not None and not first_copy:
            now = (part for part in resource.parts() if _is_resized(part, replicas))
            sizes = {each: 0 for part in now if (each := inventory.take_over(resource, part))}
        for part in resource.parts(replicas, first_copy):
            has = inventory.find(resource, part)
            exists = has.workload is not None or bool(has.running)
            if exists and replicas is not None and not _is_resized(part, replicas):
                continue
            if (workload := inventory.take_over(resource, part)) is None:
                self._parser.parse(part.manifest, resource.in_file)
                workload = inventory.create(resource, part)
            sizes[workload] = as_workload(workload).size if replicas is None else part.size
        return sizes

    def autoscale(self, end: Replicas) -> Sizes:
        sizes: Sizes = {}
        bounds = dict(self.bounds)
        for obj in self._given.objects if bounds else ():
            if builtin_kind(obj) in WORKLOAD_KINDS and (own := bounds.pop(ObjectId.of(obj), None)):
                sizes[obj] = own.choose(as_workload(obj).size, end)
        for resource in filter(self._runs, self._given.resources):
            bounds.pop(resource.identity, None)
            ends = [part.bounds for part in resource.parts() if part.bounds]
            if ends or resource.bounds:
                sizes |= self.sizes(resource, end)
            if end == "max" and any(each.most is None for each in ends):
                detail = "These scale with no maximum, so they keep their replicas."
                fix = "Give each a maximum, or use --scale."
                unchecked.add("autoscaler", detail, fix, [str(resource)], kind=resource.rule.kind)
        for _, kind, namespace, name in bounds:
            detail = "An autoscaler names these, and the input lacks them or has no rule for them."
            fix = "Add their manifests with -f, or a rule with --workload-rules."
            unchecked.add("autoscaler", detail, fix, [f"{kind} {namespace}/{name}"], kind=kind)
        self._check_listed("HorizontalPodAutoscaler", "autoscaler")
        if not sizes:
            log.warning(f"--autoscale {end} changes nothing: no workload has an autoscaler.")
        return sizes

    def start_scheduled(self) -> Sizes:
        scheduled = [each for each in self._given.resources if each.rule.scheduled]
        self._check_listed("CronJob", "kinds")
        if not scheduled:
            log.warning("--cronjobs changes nothing: the input has no CronJob.")
        started = (each for each in scheduled if not each.value(each.rule.left_out))
        return {workload: size for each in started for workload, size in self.sizes(each).items()}

    def take_over_all_that_roll(self) -> None:
        """Give `manifests` a workload for each resource whose operator replaces pods itself."""
        for resource in filter(self._runs, self._given.resources):
            if any(pods.behaves_as != "Job" for pods in resource.rule.pods):
                self.sizes(resource)

    def _check_listed(self, kind: str, what: unchecked.What) -> None:
        given = self._given
        is_held = any(each.dumped and each.rule.kind == kind for each in given.resources)
        is_dump = any(isinstance(obj, Pod) and not given.is_new(obj) for obj in given.objects)
        if is_dump and not (is_held or given.listing.has(kind)):
            detail = f"The dump has no {kind}, and may have left them out."
            command = f"kubectl get {kind.lower()}s -A -o yaml"
            fix = f"Use `kubesched snapshot`, or add the output of `{command}` with -f."
            unchecked.add(what, detail, fix, kind=kind)

    def _runs(self, resource: CustomResource) -> bool:
        rule = resource.rule
        if not rule.pods or rule.scheduled or self._inventory.is_made_by_another(resource):
            return False
        return not (resource.value(rule.left_out) or resource.value(rule.finished))

    def _names_builtin(self, before: list[str], name: str, found: list[CustomResource]) -> bool:
        kind = before[-1] if before and found[0].rule.is_called(before[-1]) else ""
        if kind and not is_builtin_word(kind):
            return False
        owners = {each.rule.kind for each in found}
        return any(
            obj.name == name
            and obj.namespace == found[0].identity.namespace
            and builtin_kind(obj) in ((found[0].rule.kind,) if kind else ("Pod", *WORKLOAD_KINDS))
            and not (obj.controller and obj.controller.kind in owners)
            for obj in self._given.objects
        )


def for_explain(
    manifests: Manifests, names: list[str], namespace: str | None
) -> tuple[Manifests, list[str]]:
    """With the workloads of each resource that is named, and their names in place of its own."""
    resources, spelled = Resources(manifests), []
    workloads: Sizes = {}
    for text in names:
        resource = resources.find(text, namespace, "explain")
        own = resources.sizes(resource) if resource else {}
        workloads |= own
        spelled += [f"{each.namespace}/{each.KIND.name}/{each.name}" for each in own] or [text]
    manifests = resources.manifests
    held = {obj.uid for obj in manifests.objects} if workloads else set()
    new = [resized(each, size) for each, size in workloads.items() if each.uid not in held]
    if new:
        new_uids = manifests.new_uids | {each.uid for each in new}
        manifests = replace(manifests, objects=[*manifests.objects, *new], new_uids=new_uids)
    return manifests, spelled


def _is_named(resource: CustomResource, before: list[str], namespace: str | None) -> bool:
    if before and resource.rule.is_called(before[-1]):
        before = before[:-1]
    own = resource.identity.namespace
    return before == [own] if before else namespace in (None, own)


def _is_resized(part: Part, replicas: Replicas) -> bool:
    return part.scaled_as is not None if isinstance(replicas, int) else part.is_autoscaled
