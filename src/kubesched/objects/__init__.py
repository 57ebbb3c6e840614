"""Typed Kubernetes objects, quantities and selectors."""

from kubesched.objects import devices, storage
from kubesched.objects.base import Condition, Kind, Object, ObjectMeta, Struct, builtin_classes
from kubesched.objects.errors import InputError
from kubesched.objects.features import Features
from kubesched.objects.node import Node, Taint
from kubesched.objects.pod import Pod, requested_by
from kubesched.objects.quantity import (
    Quantity,
    format_amount,
    parse_amount,
    parse_quantity,
    rough_amount,
    to_amount,
)
from kubesched.objects.selectors import (
    LabelSelector,
    NodeSelector,
    NodeSelectorTerm,
    Requirement,
    Selector,
    compile_selector,
)
from kubesched.objects.workloads import (
    Namespace,
    PodDisruptionBudget,
    ReplicaSet,
    ReplicationController,
    Service,
    StatefulSet,
)

__all__ = [
    "Condition",
    "Features",
    "InputError",
    "Kind",
    "LabelSelector",
    "Namespace",
    "Node",
    "NodeSelector",
    "NodeSelectorTerm",
    "Object",
    "ObjectMeta",
    "Pod",
    "PodDisruptionBudget",
    "Quantity",
    "ReplicaSet",
    "ReplicationController",
    "Requirement",
    "Selector",
    "Service",
    "StatefulSet",
    "Struct",
    "Taint",
    "builtin_classes",
    "compile_selector",
    "devices",
    "format_amount",
    "parse_amount",
    "parse_quantity",
    "requested_by",
    "rough_amount",
    "storage",
    "to_amount",
]
