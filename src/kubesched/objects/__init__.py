"""Typed Kubernetes objects, quantities and selectors."""
# ruff: noqa: F401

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
