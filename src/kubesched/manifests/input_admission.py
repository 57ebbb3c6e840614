"""Admits an input's new objects, as the API server and the kubelets would."""

from collections import Counter, defaultdict
from contextlib import suppress

import msgspec

from kubesched.manifests.admission import Admission, ObjectRefusal, Refused, note_unchecked
from kubesched.manifests.defaults import NAMESPACE_LABEL
from kubesched.manifests.input_objects import InputObjects, ObjectKey
from kubesched.manifests.kinds import Job, ResourceQuota, builtin_kind, json_of, usual_class
from kubesched.manifests.node_admission import refusal_by_node
from kubesched.manifests.overlay import is_recreated
from kubesched.manifests.parser import Parser, is_dumped
from kubesched.manifests.quota import CHARGED_KINDS, QuotaUsage, count_names, usage_of
from kubesched.objects import Namespace, Node, Object, Pod
from kubesched.objects.quantity import parse_all

_Counted = dict[str, dict[tuple[str, str], Object]]
"""By namespace, and then by kind and name."""

_POLICY_KINDS = ("LimitRange", "ResourceQuota")
# The control plane puts these into every namespace.
_IN_EVERY_NAMESPACE = (("ConfigMap", "kube-root-ca.crt"), ("ServiceAccount", "default"))


def admit_objects(given: InputObjects, admission: Admission) -> None:
    """Policies hold wherever they stand in the input, so what they apply to goes last."""
    waiting = []
    for key, obj in given.objects.items():
        if key in given.new and obj.KIND.namespaced and builtin_kind(obj):
            if key in given.replaced and not isinstance(obj, Pod):
                admission.observe(None, _updated_by(given, key))
            waiting.append((key, True))
        elif key not in given.new and not _lacks_defaults(obj):
            admission.observe(None, obj)
        elif isinstance(obj, Pod):
            waiting.append((key, False))
        else:
            given.objects[key] = admission.admit(key[0], json_of(obj), enforce=False)
            admission.observe(None, given.objects[key])
    waiting.sort(key=lambda each: (each[1], each[0][0].KIND.name not in _POLICY_KINDS))
    for key, enforce in waiting:
        try:
            obj = admission.admit(key[0], json_of(given.objects[key]), enforce=enforce)
            admission.observe(None, obj)
            given.objects[key] = obj
        except Refused as refused:
            given.refuse(key, str(refused), _updated_by(given, key))


def admit_to_nodes(given: InputObjects) -> None:
    """A new pod that names its node comes after the dumped ones, in the order of the input."""
    pods = [(key, obj) for key, obj in given.objects.items() if isinstance(obj, Pod)]
    pinned = [(key, pod) for key, pod in pods if key in given.new and pod.spec.node_name]
    nodes = {obj.name: obj for obj in given.objects.values() if isinstance(obj, Node)}
    if not pinned or not nodes:
        return
    on_node = defaultdict(list)
    for key, pod in pods:
        if key not in given.new:
            on_node[pod.spec.node_name].append(pod)
    for key, pod in pinned:
        name = pod.spec.node_name
        if reason := refusal_by_node(pod, nodes.get(name), on_node[name]):
            given.refuse(key, reason)
        else:
            on_node[name].append(pod)


def count_objects(given: InputObjects, parser: Parser) -> None:
    """Applies quotas to the kinds that no simulation holds, such as ConfigMaps. Only what the
    input shows is counted, so what is refused here a cluster refuses too."""
    quotas = [obj for obj in given.objects.values() if isinstance(obj, ResourceQuota)]
    if not quotas:
        return
    dumped, new = _counted_objects(parser, quotas)
    seen, added = defaultdict[str, Counter[str]](Counter), defaultdict[str, Counter[str]](Counter)
    usages = defaultdict(list)
    for quota in sorted(quotas, key=lambda each: each.name):
        usages[quota.namespace].append(QuotaUsage(quota, dumped[quota.namespace].values()))
    for namespace, own in usages.items():
        for obj in dumped[namespace].values():
            seen[namespace].update(usage_of(obj))
        for obj in (obj for key, obj in new[namespace].items() if key not in dumped[namespace]):
            if reason := next(filter(None, (each.refusal(obj) for each in own)), None):
                name = f"{namespace}/{obj.name}"
                given.refused.append(ObjectRefusal(obj.KIND.name, name, reason))
                continue
            added[namespace].update(usage_of(obj))
            for usage in own:
                usage.record(None, obj)
    for key, obj in given.objects.items():
        if key[1] in usages and obj.KIND.name not in CHARGED_KINDS:
            is_added = key in given.new and key not in given.replaced
            (added if is_added else seen)[key[1]].update(usage_of(obj))
    for quota in quotas:
        _note_undecided(quota, seen[quota.namespace], added[quota.namespace])


def _counted_objects(parser: Parser, quotas: list[ResourceQuota]) -> tuple[_Counted, _Counted]:
    """Of the skipped objects that a quota limits, those that were dumped and the others."""
    limited = {name for quota in quotas for name in quota.spec.hard}
    always = {key: usual_class("v1", key[0])() for key in _IN_EVERY_NAMESPACE}
    dumped: _Counted = defaultdict(lambda: dict(always))
    new: _Counted = defaultdict(dict)
    for index, each in enumerate(parser.undecoded):
        cls = usual_class(each.api_version, each.kind)
        if limited.intersection(count_names(cls.KIND)):
            with suppress(msgspec.DecodeError):
                obj = cls.from_json(each.entry.data)
                held = (dumped if is_dumped(obj) else new)[obj.namespace or parser.namespace]
                held[each.kind, obj.name or str(index)] = obj
    return dumped, new


def _note_undecided(quota: ResourceQuota, seen: Counter[str], added: Counter[str]) -> None:
    """Where a quota counts objects that the dump lacks, a manifest may or may not be new."""
    used = parse_all(quota.status.used)
    for name, hard in parse_all(quota.spec.hard).items():
        if added[name] and used.get(name, 0) > max(seen[name], hard - added[name]):
            detail = f"A quota on {name} refuses the manifests, unless they exist already."
            fix = "Add the namespace's objects of that kind to the dump."
            note_unchecked(quota, "admission", detail, fix)


def _updated_by(given: InputObjects, key: ObjectKey) -> Object | None:
    """The dumped object that a manifest changes in place, with the UID that it has here."""
    old, uid = given.replaced.get(key), given.objects[key].uid
    if old is None or key[0] is Pod or (key[0] is Job and is_recreated(old, given.objects[key])):
        return None
    return old if old.uid == uid else old.patched({"metadata": {"uid": uid}})


def _lacks_defaults(obj: Object) -> bool:
    """Whether an object that looks dumped was written by hand, so that no server defaulted it."""
    if isinstance(obj, Pod):
        return not (obj.metadata.resource_version or obj.spec.dns_policy)
    if isinstance(obj, Node):
        return not obj.status.allocatable
    if isinstance(obj, Namespace):
        return NAMESPACE_LABEL not in obj.labels
    return not obj.metadata.resource_version and builtin_kind(obj) != "PersistentVolumeClaim"
