"""What kubesched reads of an object, which is all that a snapshot keeps of it.

The fields of the typed classes are found by themselves. Code that reads another field, through
`raw` or a view of its own, names it in `_UNTYPED`, and one that reads an annotation's value in
`_ANNOTATIONS` of redaction.py.
"""

from collections.abc import Iterable
from functools import cache, reduce
from typing import Any, Literal, TypeAlias

from msgspec import inspect

from kubesched.manifests.kinds import WORKLOAD_KINDS, Workload, known_classes
from kubesched.manifests.pod_security import READ_OF_A_CONTAINER, READ_OF_A_SPEC
from kubesched.objects import Object

Fields: TypeAlias = "dict[str, Fields] | Literal[True]"
"""True keeps a whole value. A dict keeps those fields of a map, or of each map in a list;
its `*` stands for all other keys."""

# By kind; `*` is every kind. A path keeps the whole value, but one that ends in `.*` only shows
# that it is there. What is named in a Pod's spec is kept in pod templates too.
_UNTYPED = {
    "*": "apiVersion kind metadata.generateName metadata.deletionGracePeriodSeconds",
    "Pod": """
        spec.restartPolicy spec.affinity spec.tolerations spec.topologySpreadConstraints
        status.containerStatuses.restartCount status.initContainerStatuses.restartCount
        status.containerStatuses.state.waiting.reason
        status.initContainerStatuses.state.waiting.reason
        status.containerStatuses.state.terminated.exitCode
        status.initContainerStatuses.state.terminated.exitCode""",
    "Workload": """
        spec.selector status.observedGeneration status.availableReplicas status.currentReplicas
        status.readyReplicas status.updatedReplicas status.currentNumberScheduled
        status.numberAvailable status.numberReady status.active status.terminating""",
    "Node": "spec.providerID spec.taints.timeAdded",
    "Service": "spec.type spec.allocateLoadBalancerNodePorts spec.ports.nodePort",
    "PodDisruptionBudget": """
        spec.minAvailable spec.maxUnavailable spec.unhealthyPodEvictionPolicy
        status.currentHealthy status.desiredHealthy status.expectedPods status.observedGeneration
        status.conditions.type status.conditions.status status.conditions.reason""",
    "PersistentVolume": "spec.persistentVolumeReclaimPolicy spec.fc.* spec.iscsi.* spec.rbd.*",
    "StorageClass": "reclaimPolicy",
    "CSIDriver": "spec.attachRequired",
    "CSINode": "spec.drivers.topologyKeys",
    "RuntimeClass": "handler scheduling.tolerations",
}


_type_info = cache(inspect.type_info)


def pruned(value: Any, fields: Fields) -> Any:
    """A copy with only these fields. It shares the values that are kept whole."""
    if fields is True:
        return value
    if isinstance(value, list):
        return [pruned(item, fields) for item in value if isinstance(item, dict | list)]
    others, kept = fields.get("*"), {}
    for key, item in value.items():
        within = fields.get(key, others)
        if within is True:
            kept[key] = item
        elif within is not None and isinstance(item, dict | list):
            kept[key] = pruned(item, within)
    return kept


def part(fields: Fields, path: Iterable[str]) -> "Fields | None":
    """What is kept at the path, if anything."""
    for key in path:
        if fields is True:
            break
        if (within := fields.get(key, fields.get("*"))) is None:
            return None
        fields = within
    return fields


def merged(*several: Fields) -> Fields:
    def both(first: Fields, second: Fields) -> Fields:
        if first is True or second is True:
            return True
        shared = {key: both(first[key], second[key]) for key in first if key in second}
        return first | second | shared

    return reduce(both, several, {})


def named(paths: str) -> Fields:
    """From dotted paths, with white space between them."""
    ends: dict[str, Fields] = {path: {} if path.endswith(".*") else True for path in paths.split()}
    return merged(*(_at(path.removesuffix(".*"), end) for path, end in ends.items()))


@cache
def fields_read(cls: type[Object]) -> Fields:
    kind = cls.KIND.name
    common = merged(typed(Object), named(_UNTYPED["*"]))
    known = known_classes().get(kind)
    if known is None or known.KIND != cls.KIND:
        # A plugin's class. With no field of its own, it can be read only through `raw`.
        if cls.__struct_fields__ == Object.__struct_fields__:
            return merged(common, {"*": True})
        return merged(common, typed(cls, untyped=True))
    read = [common, typed(known), named(_UNTYPED.get(kind, ""))]
    if cls is not known:
        read.append(typed(cls, untyped=True))
    if kind == "Pod":
        containers = dict.fromkeys(("containers", "initContainers"), named(READ_OF_A_CONTAINER))
        read.append({"spec": merged(named(READ_OF_A_SPEC), containers)})
    elif kind in WORKLOAD_KINDS:
        spec = part(fields_read(known_classes()["Pod"]), ["spec"]) or {}
        read += typed(Workload), named(_UNTYPED["Workload"]), _at("spec.template.spec", spec)
    return merged(*read)


def _at(path: str, fields: Fields) -> Fields:
    for key in reversed(path.split(".")):
        fields = {key: fields}
    return fields


def typed(cls: type, *, untyped: "Fields | None" = None) -> Fields:
    """`untyped` is what to keep where the class says `Any`; by default, only that it is there."""

    def within(info: inspect.Type, outer: tuple[type, ...]) -> Fields:
        match info:
            case inspect.StructType() if info.cls not in outer:
                return {
                    each.encode_name: within(each.type, (*outer, info.cls))
                    for each in info.fields
                    if not each.encode_name.startswith("$")
                }
            case inspect.DictType():
                values = within(info.value_type, outer)
                return True if values is True else {"*": values}
            case inspect.CollectionType():
                return within(info.item_type, outer)
            case inspect.UnionType():
                kinds = (each for each in info.types if not isinstance(each, inspect.NoneType))
                return merged(*(within(each, outer) for each in kinds))
            case inspect.AnyType():
                return untyped or {}
        return True

    return within(_type_info(cls), ())
