"""The fields in which generated pods and nodes differ, and the values that each may take."""

from collections.abc import Iterable
from random import Random
from typing import Any, NamedTuple, TypeVar

import msgspec

from kubesched.objects import Node, Object, Pod
from kubesched.objects.node import ZONE_LABEL

T = TypeVar("T", bound=Object)


class Field(NamedTuple):
    kind: type[Object]
    name: str
    path: tuple[str | int, ...]
    values: tuple[Any, ...]
    """None stands for leaving the field out."""
    mutable: bool = True
    """Whether the API server lets it change."""
    likely: tuple[str, ...] = ()
    """Those of the values that the plugin's code or the samples have."""

    def draw(self, random: Random) -> Any:
        likely = [each for each in self.likely if each in self.values]
        if None in self.values and random.random() < 0.2:
            return None
        return random.choice(likely if likely and random.random() < 0.5 else self.values)

    def of(self, obj: Object) -> Any:
        value: Any = obj.raw
        try:
            for step in self.path:
                value = value[step]
        except LookupError:
            return None
        return value

    def set(self, obj: T, value: Any) -> T:
        raw = obj.raw
        self.write(raw, value)
        return obj.from_dict(raw)

    def write(self, raw: Any, value: Any) -> None:
        for step in self.path[:-1]:
            raw = raw[step] if isinstance(step, int) else raw.setdefault(step, {})
        if value is None:
            raw.pop(self.path[-1], None)
        else:
            raw[self.path[-1]] = value

    def show(self, value: Any) -> str:
        if value is None:
            return f"no {self.name}"
        text = value if isinstance(value, str) else msgspec.json.encode(value).decode()
        return f"{self.name}={text}"


def keyed(kind: type[Object], part: str, key: str, values: Iterable[str]) -> Field:
    """`part` is labels or annotations."""
    return Field(kind, f"{part.removesuffix('s')} {key}", ("metadata", part, key), (None, *values))


def resource(name: str) -> list[Field]:
    wanted, offered = {
        "cpu": ((None, "100m", "1", "3"), ("2", "8", "64")),
        "memory": ((None, "128Mi", "1Gi", "4Gi"), ("4Gi", "16Gi", "256Gi")),
    }.get(name, ((None, "1", "2"), (None, "2", "8")))
    return [
        Field(Pod, name, (*_CONTAINER, "resources", "requests", name), wanted, mutable=False),
        Field(Node, name, ("status", "allocatable", name), offered),
    ]


def _spec(name: str, *values: Any, mutable: bool = False) -> Field:
    return Field(Pod, name, ("spec", *name.split(".")), (None, *values), mutable)


_CONTAINER = ("spec", "containers", 0)
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_TAINTS = "taints tolerations tolerates tolerated_by untolerated"
_SELECTORS = "node_selector nodeSelector node_affinity required_nodes selects"
_NEIGHBOURS = "pod_affinity pod_anti_affinity topology_spread_constraints"
_ZONES = ("zone-a", "zone-b")
_IMAGES = ("registry.example/app:1", "other.example/tool:latest")
_IN_ZONE = {"matchExpressions": [{"key": ZONE_LABEL, "operator": "In", "values": ["zone-b"]}]}
_NEEDS_ZONE = {_REQUIRED: {"nodeSelectorTerms": [_IN_ZONE]}}
_PREFERS_ZONE = {_PREFERRED: [{"weight": 50, "preference": _IN_ZONE}]}
_TERM = {"topologyKey": ZONE_LABEL, "labelSelector": {"matchLabels": {"app": "a"}}}
_NEAR = ({_REQUIRED: [_TERM]}, {_PREFERRED: [{"weight": 50, "podAffinityTerm": _TERM}]})
_SPREADS = [
    [_TERM | {"maxSkew": 1, "whenUnsatisfiable": rule}]
    for rule in ("DoNotSchedule", "ScheduleAnyway")
]
_TAINTED = [[{"key": "special", "effect": each}] for each in ("NoSchedule", "PreferNoSchedule")]
_OWNERS = [
    [{"apiVersion": version, "kind": kind, "name": "owner", "uid": kind, "controller": True}]
    for version, kind in (("example.com/v1", "Workload"), ("apps/v1", "DaemonSet"))
]
_OWNED = Field(Pod, "ownerReferences", ("metadata", "ownerReferences"), (None, *_OWNERS), False)
_CONDITIONS = [[{"type": "Ready", "status": status}] for status in ("True", "False")]
_HELD_IMAGES = [[{"names": [name], "sizeBytes": 2**29}] for name in _IMAGES]

# Each typed field, after the names in a plugin's code that go with it.
BY_WORDS: list[tuple[str, Field]] = [
    ("namespace", Field(Pod, "namespace", ("metadata", "namespace"), ("default", "other"), False)),
    ("priority pods_below", _spec("priority", 10, 1000)),
    ("priority_class_name priorityClassName", _spec("priorityClassName", "high")),
    ("preemption_policy preemptionPolicy", _spec("preemptionPolicy", "Never")),
    ("serviceAccountName", _spec("serviceAccountName", "a", "b")),
    ("runtimeClassName", _spec("runtimeClassName", "a", "b")),
    ("hostNetwork", _spec("hostNetwork", True)),
    ("scheduling_gates schedulingGates", _spec("schedulingGates", [{"name": "a"}], mutable=True)),
    (_TAINTS, _spec("tolerations", [{"operator": "Exists"}], mutable=True)),
    (_TAINTS, Field(Node, "taints", ("spec", "taints"), (None, *_TAINTED))),
    (_SELECTORS, _spec("nodeSelector", *({ZONE_LABEL: zone} for zone in _ZONES))),
    (_SELECTORS, _spec("affinity.nodeAffinity", _NEEDS_ZONE, _PREFERS_ZONE)),
    (f"{_SELECTORS} {_NEIGHBOURS}", keyed(Node, "labels", ZONE_LABEL, _ZONES)),
    (_NEIGHBOURS, keyed(Pod, "labels", "app", ("a", "b"))),
    ("pod_affinity", _spec("affinity.podAffinity", *_NEAR)),
    ("pod_anti_affinity", _spec("affinity.podAntiAffinity", *_NEAR)),
    ("topology_spread_constraints", _spec("topologySpreadConstraints", *_SPREADS)),
    ("ports", Field(Pod, "ports", (*_CONTAINER, "ports"), (None, [{"hostPort": 80}]), False)),
    ("image", Field(Pod, "image", (*_CONTAINER, "image"), _IMAGES)),
    ("images", Field(Node, "images", ("status", "images"), (None, *_HELD_IMAGES), False)),
    ("spec.unschedulable", Field(Node, "unschedulable", ("spec", "unschedulable"), (None, True))),
    ("conditions", Field(Node, "conditions", ("status", "conditions"), tuple(_CONDITIONS))),
    ("controller owner_references", _OWNED),
]
