"""Namespaces, and the objects that select pods."""

from datetime import datetime

from kubesched.objects.base import Kind, Object, Struct
from kubesched.objects.selectors import LabelSelector


class Namespace(Object, frozen=True):
    KIND = Kind("v1", "Namespace", "namespaces", namespaced=False)


class SpecWithLabels(Struct, frozen=True):
    selector: dict[str, str] = {}


class SpecWithSelector(Struct, frozen=True):
    selector: LabelSelector | None = None


class Service(Object, frozen=True):
    KIND = Kind("v1", "Service", "services")

    spec: SpecWithLabels = SpecWithLabels()


class ReplicationController(Object, frozen=True):
    KIND = Kind("v1", "ReplicationController", "replicationcontrollers")

    spec: SpecWithLabels = SpecWithLabels()


class ReplicaSet(Object, frozen=True):
    KIND = Kind("apps/v1", "ReplicaSet", "replicasets")

    spec: SpecWithSelector = SpecWithSelector()


class StatefulSet(Object, frozen=True):
    KIND = Kind("apps/v1", "StatefulSet", "statefulsets")

    spec: SpecWithSelector = SpecWithSelector()


class BudgetStatus(Struct, frozen=True):
    disruptions_allowed: int = 0
    disrupted_pods: dict[str, datetime] = {}


class PodDisruptionBudget(Object, frozen=True):
    KIND = Kind("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets")

    spec: SpecWithSelector = SpecWithSelector()
    status: BudgetStatus = BudgetStatus()
