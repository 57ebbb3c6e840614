"""Finds the workloads and pods that a resource has already, so that none is counted twice."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from kubesched.manifests.admission import newest_first
from kubesched.manifests.identity import Identities
from kubesched.manifests.kinds import (
    SKIPPED_ORDINALS_ANNOTATION,
    WORKLOAD_KINDS,
    Json,
    as_workload,
    builtin_kind,
    known_classes,
)
from kubesched.manifests.operators.expressions import merge
from kubesched.manifests.operators.resources import CustomResource, ObjectId, Part
from kubesched.manifests.pod_templates import reference_to, unbound_template
from kubesched.manifests.revisions import REVISION_LABEL, TEMPLATE_HASH_LABEL, template_hash
from kubesched.objects import Object, Pod

_TOP_KINDS = ("Deployment", "StatefulSet", "Job")
_VERSION_KINDS = ("ReplicaSet", "ReplicationController")


class Found(NamedTuple):
    workload: Object | None
    pods: list[Pod]
    """Those that no workload of the input manages."""

    @property
    def running(self) -> list[Pod]:
        return [pod for pod in self.pods if not (pod.finished or pod.terminating)]

    @property
    def size(self) -> int:
        return as_workload(self.workload).size if self.workload else len(self.running)


class Inventory:
    def __init__(self, objects: Iterable[Object], resources: Iterable[CustomResource]) -> None:
        self.changes: dict[ObjectId, Object | None] = {}
        """What `take_over` did to the objects. None removes one."""
        self._objects: dict[ObjectId, Object] = {}
        self._owners: dict[ObjectId, ObjectId | None] = {}
        self._children: defaultdict[ObjectId | None, list[ObjectId]] = defaultdict(list)
        self._labelled: defaultdict[tuple[str, str, str], list[Object]] = defaultdict(list)
        self._labels: dict[Object, dict[str, str]] = {}
        self._claimed: set[Object] = set()
        self._found: dict[tuple[ObjectId, str, str], Found] = {}
        self._models: dict[tuple[ObjectId, object], Object] = {}
        self._identities = Identities("operators")
        resources = list(resources)
        makers = [each for each in resources if each.rule.pods]
        namespaces = {each.identity.namespace for each in makers}
        # Most clusters have CronJobs, whose pods need not be found.
        with_pods = {each.identity.namespace for each in makers if not each.rule.scheduled}
        for resource in resources:
            self._link(resource.identity, Object.from_dict({"metadata": resource.raw["metadata"]}))
        for obj in objects if namespaces else ():
            wanted = with_pods if isinstance(obj, Pod) else namespaces
            if obj.namespace in wanted and builtin_kind(obj) in ("Pod", *WORKLOAD_KINDS):
                self._objects[ObjectId.of(obj)] = obj
                self._link(ObjectId.of(obj), obj)
                if isinstance(obj, Pod) or (obj.controller and obj.KIND.name in _TOP_KINDS):
                    holder = obj if isinstance(obj, Pod) else as_workload(obj).spec.template
                    self._labels[obj] = holder.metadata.labels
                    for label in holder.metadata.labels.items():
                        self._labelled[obj.namespace, *label].append(obj)

    def is_made_by_another(self, resource: CustomResource) -> bool:
        return self._owners.get(resource.identity) in self._owners

    def made_by(self, resource: CustomResource) -> str | None:
        """An owner of pods that is of the kind which it makes, and is named after it at random."""
        group, _, namespace, name = resource.identity
        kind = resource.rule.makes
        pattern = re.compile(rf"{re.escape(name)}(-{re.escape(kind.lower())})?-\w{{5}}")
        owners = (each for each in self._children if each and each[:3] == (group, kind, namespace))
        return next((each.name for each in owners if pattern.fullmatch(each.name)), None)

    def has_strays(self, resource: CustomResource) -> bool:
        """Whether it has pods, or makers of pods, that no part has been found to have."""
        return any(
            obj.KIND.name in _VERSION_KINDS or (isinstance(obj, Pod) and not obj.finished)
            for obj in self._unclaimed_below(resource.identity)
        )

    def find(self, resource: CustomResource, part: Part) -> Found:
        key = resource.identity, part.manifest["kind"], part.name
        if key not in self._found:
            self._found[key] = found = self._search(resource, part)
            self._claimed.update([found.workload] if found.workload else found.pods)
            if found.workload and found.workload.metadata.resource_version and part.scaled_as:
                self._models.setdefault((resource.identity, part.scaled_as), found.workload)
        return self._found[key]

    def take_over(self, resource: CustomResource, part: Part) -> Object | None:
        """The part's workload, if anything of it exists. Pods that the operator manages itself
        are given to a workload that is made from one of them, as if the dump had held that."""
        found = self.find(resource, part)
        if found.workload:
            return found.workload
        for obj in self._unclaimed_below(resource.identity):
            if obj.KIND.name in _VERSION_KINDS:
                self.changes[ObjectId.of(obj)] = None
        if not found.running:
            return None
        workload = self._register(resource, part, _made_from_pods(part, found.running))
        owner, labels = reference_to(workload), {}
        if workload.KIND.name == "Deployment":
            labels[TEMPLATE_HASH_LABEL] = revision = template_hash(workload.raw["spec"]["template"])
            owner |= {"kind": "ReplicaSet", "name": f"{workload.name}-{revision}", "uid": ""}
        for pod in found.running:
            patch = {"metadata": {"ownerReferences": [owner], "labels": labels}}
            self.changes[ObjectId.of(pod)] = pod.patched(patch)
        self.changes[ObjectId.of(workload)] = workload
        if part.scaled_as:
            self._models.setdefault((resource.identity, part.scaled_as), workload)
        return workload

    def create(self, resource: CustomResource, part: Part) -> Object:
        """A workload for a part that has nothing yet, with the containers of a copy that has."""
        like = self._models.get((resource.identity, part.scaled_as))
        manifest = merge(part.manifest, {"spec": {"template": {"spec": {}}}})
        real = like.raw["spec"]["template"]["spec"] if like else {}
        lent = {key: real[key] for key in ("containers", "initContainers") if key in real}
        manifest["spec"]["template"]["spec"] |= lent
        return self._register(resource, part, manifest)

    def _register(self, resource: CustomResource, part: Part, manifest: Json) -> Object:
        workload = known_classes()[manifest["kind"]].from_dict(manifest)
        is_taken = ObjectId.of(workload) in self._objects
        name = _second_name(resource, workload.name) if is_taken else workload.name
        uid = self._identities.uid(workload.KIND.name, workload.namespace, name)
        workload = workload.patched({"metadata": {"name": name, "uid": uid}})
        self._objects[ObjectId.of(workload)] = workload
        self._found[resource.identity, part.manifest["kind"], part.name] = Found(workload, [])
        return workload

    def _link(self, identity: ObjectId, obj: Object) -> None:
        owner = None
        if reference := obj.controller:
            group = reference.api_version.rpartition("/")[0]
            owner = ObjectId(group, reference.kind, identity.namespace, reference.name)
        self._owners[identity] = owner
        self._children[owner].append(identity)

    def _search(self, resource: CustomResource, part: Part) -> Found:
        me, kind = resource.identity, part.cls.KIND
        for name in (part.name, _second_name(resource, part.name)):
            named = ObjectId(kind.group, kind.name, me.namespace, name)
            if named in self._objects and me in self._chain(named):
                return Found(self._objects[named], [])
        if resource.rule.scheduled:
            return Found(None, [])
        if labels := part.labels:
            buckets = (self._labelled[me.namespace, key, str(labels[key])] for key in labels)
            near = [obj for obj in min(buckets, key=len) if not self._is_foreign(obj, me)]
        else:
            labels = resource_labels(part)
            near = [obj for obj in self._unclaimed_below(me) if obj in self._labels]
        near = [obj for obj in near if labels.items() <= self._labels[obj].items()]
        near = [obj for obj in near if obj not in self._claimed]
        if workloads := [obj for obj in near if not isinstance(obj, Pod)]:
            # Of several revisions, the newest that has pods.
            workloads.sort(key=lambda obj: (not as_workload(obj).size, newest_first(obj)))
            return Found(workloads[0], [])
        pods = (obj for obj in near if isinstance(obj, Pod))
        return Found(None, [pod for pod in pods if not self._is_managed(pod)])

    def _is_managed(self, pod: Pod) -> bool:
        chain = self._chain(ObjectId.of(pod))[1:]
        return any(each.kind in _TOP_KINDS and each in self._objects for each in chain[:2])

    def _is_foreign(self, obj: Object, resource: ObjectId) -> bool:
        """Labels can be shared, so an owner that is known to be another outweighs them."""
        chain = self._chain(ObjectId.of(obj))
        known = len(chain) > 1 and (chain[-1] in self._owners or chain[-1][:2] == resource[:2])
        return known and resource not in chain

    def _chain(self, identity: ObjectId) -> list[ObjectId]:
        """From an object up through its controllers, of which the last may be absent."""
        chain = [identity]
        while (owner := self._owners.get(chain[-1])) and owner not in chain:
            chain.append(owner)
        return chain

    def _unclaimed_below(self, top: ObjectId) -> Iterator[Object]:
        waiting, seen = [top], {top}
        for owner in waiting:
            for child in self._children.get(owner, ()):
                obj = self._objects.get(child)
                if child not in seen and obj not in self._claimed:
                    seen.add(child)
                    waiting.append(child)
                    yield from [obj] if obj else []


def resource_labels(part: Part) -> dict[str, str]:
    """The labels of a part's template that its resource or its rule gave."""
    labels = part.manifest["spec"]["template"]["metadata"]["labels"]
    return {key: value for key, value in labels.items() if not key.startswith("kubesched.io/")}


def _second_name(resource: CustomResource, name: str) -> str:
    return f"{name}-{resource.rule.kind.lower()}"


def _made_from_pods(part: Part, pods: list[Pod]) -> Json:
    """The newest pod is the template, since it has what the operator and webhooks add."""
    template = unbound_template(min(pods, key=newest_first))
    own, pod = part.manifest["spec"]["template"], template["spec"]
    shared = set.intersection(*(set(each.labels.items()) for each in pods))
    labels = {k: v for k, v in sorted(shared) if k not in (TEMPLATE_HASH_LABEL, REVISION_LABEL)}
    template["metadata"]["labels"] = labels = labels or own["metadata"]["labels"]
    template["metadata"]["annotations"] |= own["metadata"]["annotations"]
    pod.pop("hostname", None)
    volumes = own["spec"].get("volumes", ())
    if fresh := {each["name"]: each for each in volumes if "ephemeral" in each}:
        pod["volumes"] = [fresh.get(each["name"], each) for each in pod.get("volumes", ())]
    manifest: Json = merge(part.manifest, {"metadata": {"resourceVersion": "1"}, "spec": {}})
    spec = manifest["spec"] = manifest["spec"] | {"template": template}
    if part.manifest["kind"] == "Job":
        spec["parallelism"] = len(pods)
        spec.pop("completionMode", None)
        return manifest
    spec |= {"replicas": len(pods), "selector": {"matchLabels": labels}}
    if part.manifest["kind"] == "StatefulSet":
        names = [each.name.rpartition("-") for each in pods]
        held = {int(last) for _, _, last in names if last.isdecimal() and len(last) < 6}
        if len(held) < len(pods) or len({first for first, _, _ in names}) > 1:
            # Pods that are not numbered can only be replaced one at a time, under new names.
            spec["strategy"] = {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}
            return manifest | {"kind": "Deployment"}
        manifest["metadata"]["name"] = names[0][0]
        if part.skipped_ordinals is None:
            gaps = (str(each) for each in range(min(held), max(held)) if each not in held)
            manifest["metadata"]["annotations"] = {SKIPPED_ORDINALS_ANNOTATION: ",".join(gaps)}
            spec["ordinals"] = {"start": min(held)}
    return manifest
