"""What the operators and autoscalers do once the input has been applied."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

from kubesched.framework import unchecked
from kubesched.manifests.input_objects import InputObjects
from kubesched.manifests.kinds import Json, as_workload, known_classes, resized
from kubesched.manifests.operators.inventory import Inventory, resource_labels
from kubesched.manifests.operators.resources import Bounds, CustomResource, ObjectId, Part
from kubesched.manifests.parser import Parser
from kubesched.manifests.redaction import with_only, words_read
from kubesched.manifests.revisions import made_from, template_hash, template_of
from kubesched.objects import InputError, Node, Object, Pod
from kubesched.objects.omitted import OMITTED_ANNOTATION
from kubesched.objects.patch import merge_patch
from kubesched.objects.podspec import PodSpec
from kubesched.objects.quantity import parse_all
from kubesched.plugins.coscheduling import LABEL as GANG_LABEL
from kubesched.plugins.coscheduling import PodGroup

_SET_BY_SERVER = ("uid", "resourceVersion", "generation", "creationTimestamp")
# Admission works these out from the class, and refuses a pod whose own differ.
_FROM_CLASS = {
    "priorityClassName": ("priority", "preemptionPolicy"),
    "runtimeClassName": ("overhead",),
}


class Operators:
    """Works through the resources that a parser has collected."""

    def __init__(self, parser: Parser, given: InputObjects) -> None:
        self._parser, self._given = parser, given
        objects = list(given.objects.values()) if parser.resources else []
        self.inventory = Inventory(objects, parser.resources.values())
        self._others = {ObjectId.of(obj): obj for obj in objects if not isinstance(obj, Pod)}
        real = [obj for obj in objects if obj.metadata.resource_version]
        self._has_real_nodes = any(isinstance(obj, Node) for obj in real)
        self._real_pods = [obj for obj in real if isinstance(obj, Pod)]
        self._replaced = {ObjectId.of(obj): obj for obj in given.replaced.values()}
        self.bounds = autoscaler_bounds(parser.resources.values(), self.inventory)
        self.resources = [self._resolved(each) for each in parser.resources.values()]

    def apply(self) -> None:
        """Lay the workloads that are made or changed over the given objects."""
        given, workloads = self._given, []
        for resource in self.resources:
            if resource.rule.pods and not self.inventory.is_made_by_another(resource):
                try:
                    workloads += [(each, resource) for each in self._workloads(resource)]
                except InputError as error:
                    if not resource.dumped:
                        raise
                    self._parser.warnings.append(f"{error} Its pods are left as they are.")
        for (_, kind, namespace, name), obj in self.inventory.changes.items():
            if obj is None:
                given.remove((known_classes()[kind], namespace, name))
            else:
                given.objects[type(obj), namespace, name] = obj
        for workload, resource in workloads:
            given.from_rules.add(key := (type(workload), workload.namespace, workload.name))
            if resource.dumped:
                given.objects[key] = workload
            else:
                given.lay_over(key, workload, False, resource.place)

    def _resolved(self, resource: CustomResource) -> CustomResource:
        used: Json = {}
        used_before: Json = {}
        for name, wanted in resource.rule.uses.items():
            kind = resource.value(wanted.kind, resource.raw)
            called = resource.value(wanted.name, resource.raw)
            for namespace in ("", resource.identity.namespace):
                identity = ObjectId(wanted.group, str(kind), namespace, str(called))
                if other := self._parser.resources.get(identity):
                    used[name], used_before[name] = other.raw, (other.before or other).raw
                elif obj := self._others.get(identity):
                    used[name], used_before[name] = obj.raw, self._replaced.get(identity, obj).raw
        if resource.rule.makes and "status" not in resource.raw:
            used["made"] = used_before["made"] = self.inventory.made_by(resource)
        if resource.dumped and used != used_before:
            resource = replace(resource, dumped=False, before=resource)
        before = resource.before and replace(resource.before, used=used_before)
        bounds = self.bounds.get(resource.identity)
        return replace(resource, used=used, before=before, bounds=bounds)

    def _workloads(self, resource: CustomResource) -> Iterator[Object]:
        rule, inventory, before = resource.rule, self.inventory, resource.before
        reason = resource.value(rule.left_out)
        if reason or rule.scheduled:
            # A schedule that is suspended starts nothing, so nothing is missing.
            if not (reason and rule.scheduled):
                why, fix = ("it runs on a schedule", "To start it now, pass --cronjobs.")
                if reason:
                    why, fix = str(reason), "Change that, or give its pods as a built-in workload."
                self._parser.leave_unexpanded(rule.kind, resource.key, why, fix, resource.dumped)
            return
        parts = resource.parts()
        if resource.dumped:
            yield from self._top_up(resource, parts)
            return
        for part in parts:
            self._parser.parse(part.manifest, resource.in_file)
        earlier = {part.name: part for part in before.parts()} if before else {}
        revisions = _revisions(self._as_saved(resource).parts() if before else [])
        unchanged = {name for name, _ in revisions & _revisions(earlier.values())}
        kept = [(part.name, part.size) for part in parts if part.name in unchanged]
        is_same = kept == [(part.name, part.size) for part in earlier.values()]
        if before and before.value(rule.finished) and is_same:
            return
        new = []
        for part in parts:
            found = inventory.find(resource, part)
            if found.workload or found.running:
                was = earlier.get(part.name)
                yield from self._change(resource, part, was, part.name in unchanged)
            else:
                inventory.take_over(resource, part)
                new.append(inventory.create(resource, part))
        for name in sorted(earlier.keys() - {part.name for part in parts}):
            if workload := inventory.take_over(resource, earlier[name]):
                yield _as_manifest(resized(workload, 0))
        if new:
            self._note_estimates(resource, new)
            yield from self._as_gang(resource, new) if len(new) == len(parts) else new

    def _note_estimates(self, resource: CustomResource, new: list[Object]) -> None:
        rule, subjects = resource.rule, [str(resource)]
        if estimate := resource.value(rule.estimate):
            self._parser.warnings.append(f"the pods of {resource} are an estimate: {estimate}.")
        if lacks := resource.value(rule.lacks):
            fix = "Add what is missing with -f, or a rule that has it with --workload-rules."
            unchecked.add("estimate", f"New pods lack {lacks}.", fix, subjects, kind=rule.kind)
        # Nodes that were written by hand have no operator, whose settings could differ.
        names = (self._has_real_nodes and resource.value(rule.sized_by_settings)) or ()
        for spec in (as_workload(each).spec.template.spec for each in new if names):
            for name, _ in {each for each in _sizes(spec) if each[0] in names} - self._real_sizes:
                detail = (
                    f"The operator's settings size the container {name}, and no dumped pod shows "
                    "that they are the defaults."
                )
                fix = "Check them and waive this, or give a rule with --workload-rules."
                unchecked.add("estimate", detail, fix, subjects, kind=rule.kind)

    @cached_property
    def _real_sizes(self) -> set[tuple[str, object]]:
        return {size for pod in self._real_pods for size in _sizes(pod.spec)}

    def _as_saved(self, resource: CustomResource) -> CustomResource:
        """Without what a snapshot left out of its dumped version, so that the two compare."""
        before = resource.before
        if not before or OMITTED_ANNOTATION not in before.raw["metadata"].get("annotations", {}):
            return resource
        words = words_read(self._parser.rules, resource.rule.group)

        def saved(raw: Json, old: Json) -> Json:
            return raw | {"spec": with_only(words, raw.get("spec"), before=old.get("spec"))}

        names = resource.used.keys() & resource.rule.uses
        used = {name: saved(resource.used[name], before.used[name]) for name in names}
        return replace(resource, raw=saved(resource.raw, before.raw), used=resource.used | used)

    def _top_up(self, resource: CustomResource, parts: list[Part]) -> Iterator[Object]:
        """A dumped resource gets the pods that it lacks, unless its operator may be waiting."""
        inventory = self.inventory
        found = [inventory.find(resource, part) for part in parts]
        pods = [pod for each in found for pod in each.pods]
        if (
            resource.value(resource.rule.finished)
            or resource.raw["metadata"].get("deletionTimestamp")
            or inventory.has_strays(resource)
            or any(pod.finished or pod.terminating or not pod.spec.node_name for pod in pods)
            or any(each.workload for each in found)
        ):
            return
        for part, has in zip(parts, found, strict=True):
            if (size := _size(part, part, has.size)) > has.size:
                self._parser.parse(part.manifest, resource.in_file)
                if not (workload := inventory.take_over(resource, part)):
                    workload = inventory.create(resource, part)
                    self._note_estimates(resource, [workload])
                yield resized(workload, size)

    def _change(
        self, resource: CustomResource, part: Part, earlier: Part | None, is_same: bool
    ) -> Iterator[Object]:
        found = self.inventory.find(resource, part)
        model = Pod.from_dict(template_of(found.workload)) if found.workload else found.running[0]
        new = _template_for(model, part)
        old = _template_for(model, earlier) if earlier else {}
        if not earlier:
            # With no dumped version of the resource, only what runs can show a change.
            is_same = made_from(model, new | {"metadata": {"labels": resource_labels(part)}})
        size = _size(part, earlier, found.size)
        skipped = earlier.skipped_ordinals if earlier else None
        if is_same and size == found.size and (part.skipped_ordinals or "") == (skipped or ""):
            return
        workload = self.inventory.take_over(resource, part)
        assert workload is not None
        raw = resized(workload, size).raw
        if not is_same:
            real = template_of(workload)
            template = raw["spec"]["template"] = _with_changes(real, old, new)
            for name, fields in _FROM_CLASS.items():
                if template["spec"].get(name) != real["spec"].get(name):
                    template["spec"] = merge_patch(dict(template["spec"]), dict.fromkeys(fields))
        yield _as_manifest(workload.from_dict(raw))

    def _as_gang(self, resource: CustomResource, workloads: list[Object]) -> list[Object]:
        if not (gang := resource.value(resource.rule.gang)):
            return workloads
        everyone = sum(as_workload(each).size for each in workloads)
        name = f"{resource.identity.name}-{resource.rule.kind.lower()}"
        meta = {"name": name, "namespace": resource.identity.namespace}
        spec = {"minMember": everyone if gang is True else resource.count(gang)}
        self._parser.parse(PodGroup.from_dict({"metadata": meta, "spec": spec}).raw, resource.place)
        patch = {"spec": {"template": {"metadata": {"labels": {GANG_LABEL: name}}}}}
        return [each.patched(patch) for each in workloads]


def autoscaler_bounds(
    resources: Iterable[CustomResource], inventory: Inventory
) -> dict[ObjectId, Bounds]:
    """By what is scaled. An autoscaler that another resource made only repeats that one."""
    found = {}
    for resource in resources:
        rule = resource.rule.autoscaler
        if rule is None or inventory.is_made_by_another(resource):
            continue
        target, least = resource.value(rule.target), resource.count(rule.min) or 0
        most = resource.count(rule.max)
        if not (isinstance(target, dict) and target.get("name")) or least > (most or least):
            problem = "it names no workload, or its minimum is above its maximum."
            raise InputError(f"{resource.in_file}: {problem} Correct its spec.")
        kind = str(target.get("kind"))
        group = str(target.get("apiVersion", "")).rpartition("/")[0]
        if "." not in group and kind in known_classes():
            group = known_classes()[kind].KIND.group
        identity = ObjectId(group, kind, resource.identity.namespace, str(target["name"]))
        found[identity] = Bounds(least, most, rule.from_zero or not least)
    return found


def _size(part: Part, earlier: Part | None, running: int) -> int:
    """What runs stays, unless the resource says otherwise or an autoscaler's bounds do."""
    if part.bounds is None:
        return part.size if part.is_given else running
    if part.is_given and earlier and earlier.size != part.size:
        return part.size
    return part.bounds.choose(running if earlier else max(running, part.size))


def _sizes(spec: PodSpec) -> Iterator[tuple[str, object]]:
    for each in spec.containers + spec.init_containers:
        requests = parse_all(each.resources.limits | each.resources.requests)
        yield each.name, frozenset(requests.items())


def _revisions(parts: Iterable[Part]) -> set[tuple[str, str]]:
    return {(each.name, template_hash(each.manifest["spec"]["template"])) for each in parts}


def _template_for(model: Pod, part: Part) -> Json:
    """A rule need not know what its operator calls the main container."""
    template: Json = part.manifest["spec"]["template"]
    names = [each.name for each in model.spec.containers]
    own = template["spec"].get("containers")
    if not own or not names or own[0]["name"] in names:
        return template
    containers = [own[0] | {"name": names[0]}, *own[1:]]
    return template | {"spec": template["spec"] | {"containers": containers}}


def _with_changes(real: Any, old: Any, new: Any, field: str = "") -> Any:
    """`real`, changed as `old` was to make `new`. What only `real` has stays."""
    if old == new:
        return real
    are_maps = isinstance(real, dict) and isinstance(new or {}, dict)
    if are_maps and field not in ("resources", "affinity"):
        real, old, new = dict(real), old or {}, new or {}
        for key in old | new:
            real[key] = _with_changes(real.get(key), old.get(key), new.get(key), key)
        return {key: value for key, value in real.items() if value is not None}
    if real and field in ("containers", "initContainers", "volumes"):
        lists = real, old or (), new or ()
        real, old, new = ({each.get("name"): each for each in one} for one in lists)
        changed = _with_changes(real, old, new)
        return [each for name, each in changed.items() if name in new or name not in old]
    return new


def _as_manifest(workload: Object) -> Object:
    return workload.patched({"status": None, "metadata": dict.fromkeys(_SET_BY_SERVER)})
