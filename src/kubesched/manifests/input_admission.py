"""Admits an input's new objects, as the API server and the kubelets would."""

from collections import defaultdict

from kubesched.manifests.admission import Admission, ObjectRefusal, Refused
from kubesched.manifests.defaults import NAMESPACE_LABEL
from kubesched.manifests.immutable import (
    is_recreated,
)
from kubesched.manifests.input_objects import InputObjects, ObjectKey
from kubesched.manifests.kinds import (
    Job,
    ResourceQuota,
    builtin_kind,
    extra_spec,
    json_of,
)
from kubesched.manifests.node_admission import refusal_by_node
from kubesched.manifests.object_counts import ObjectCounts
from kubesched.manifests.parser import Parser
from kubesched.objects import Namespace, Node, Object, Pod

_POLICY_KINDS = ("LimitRange", "ResourceQuota")


def admit_objects(given: InputObjects, admission: Admission) -> None:
    """Policies hold wherever they stand in the input, so what they apply to goes last."""
    waiting = []
    for key, obj in given.objects.items():
        if key in given.new and obj.KIND.namespaced and builtin_kind(obj):
            if key in given.replaced and not isinstance(obj, Pod):
                admission.observe(None, _updated_by(given, key))
            waiting.append((key, True))
            continue
        if key in given.new or _lacks_defaults(obj):
            if isinstance(obj, Pod):
                waiting.append((key, False))
                continue
            obj = given.objects[key] = admission.admit(key[0], json_of(obj), enforce=False)
        admission.observe(None, obj)
    waiting.sort(key=lambda each: (each[1], each[0][0].KIND.name not in _POLICY_KINDS))
    for key, enforce in waiting:
        obj = given.objects[key]
        try:
            given.objects[key] = admission.admit(key[0], json_of(obj), enforce=enforce)
        except Refused as refused:
            given.refused.append(ObjectRefusal(obj.KIND.name, obj.key, str(refused)))
            given.new.remove(key)
            if old := _updated_by(given, key):
                given.objects[key] = old
                del given.replaced[key]
            else:
                del given.objects[key]
        else:
            admission.observe(None, given.objects[key])


def admit_to_nodes(given: InputObjects) -> None:
    """A new pod that names its node comes after the dumped ones, in the order of the input."""
    pods = [(key, obj) for key, obj in given.objects.items() if isinstance(obj, Pod)]
    pinned = [(key, pod) for key, pod in pods if pod.spec.node_name and key in given.new]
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
            given.refused.append(ObjectRefusal("Pod", pod.key, reason))
            given.new.remove(key)
            del given.objects[key]
        else:
            on_node[name].append(pod)


def count_objects(given: InputObjects, parser: Parser) -> None:
    quotas = [obj for obj in given.objects.values() if isinstance(obj, ResourceQuota)]
    if not quotas:
        return
    counts = ObjectCounts(quotas)
    given.refused += counts.refusals(parser.undecoded, parser.namespace)
    created = given.new - given.replaced.keys()
    counts.note_undecided(
        (obj for key, obj in given.objects.items() if key not in created),
        (given.objects[key] for key in created),
    )


def _updated_by(given: InputObjects, key: ObjectKey) -> Object | None:
    """The dumped object that a manifest changes in place, with the UID that it has here."""
    old, uid = given.replaced.get(key), given.objects[key].uid
    if old is None or key[0] is Pod or (key[0] is Job and is_recreated(old, given.objects[key])):
        return None
    return old if old.uid == uid else old.patched({"metadata": {"uid": uid}})


def _lacks_defaults(obj: Object) -> bool:
    """Whether an object that looks dumped was written by hand, so that no server defaulted it."""
    if isinstance(obj, Pod):
        return not obj.metadata.resource_version and extra_spec(obj).dns_policy is None
    if isinstance(obj, Node):
        return not obj.status.allocatable
    if isinstance(obj, Namespace):
        return NAMESPACE_LABEL not in obj.labels
    return not obj.metadata.resource_version and builtin_kind(obj) != "PersistentVolumeClaim"
