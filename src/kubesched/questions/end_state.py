"""A simulation's end, as the input of the next question."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from kubesched.manifests import Manifests, Unexpanded, load
from kubesched.manifests.kinds import known_classes
from kubesched.manifests.listing import Listing
from kubesched.manifests.operators.resources import CustomResource
from kubesched.manifests.operators.rules import WorkloadRules
from kubesched.manifests.parser import Undecoded
from kubesched.objects import Object, Pod
from kubesched.simulate.readiness import is_ready, ready_since
from kubesched.simulate.simulation import Simulation


@dataclass(frozen=True)
class EndState:
    objects: list[Object]
    undecoded: Sequence[Undecoded]
    unexpanded: list[Unexpanded]
    """Their pods are still missing."""
    listing: Listing
    absent_claims: frozenset[tuple[str, str]]
    rules: WorkloadRules
    resources: Sequence[CustomResource]
    namespace: str
    extended_resource_toleration: bool

    @classmethod
    def of(cls, simulation: Simulation, manifests: Manifests, unexpanded: list[Unexpanded]) -> Self:
        classes = {
            each.KIND: each for each in (*simulation.scheduler.kinds, *known_classes().values())
        }
        # Manifests that no server has seen are all there is to their cluster.
        by_hand = manifests.listing == Listing() and not any(
            isinstance(obj, Pod) and not manifests.is_new(obj) for obj in manifests.objects
        )
        return cls(
            [obj for each in classes.values() for obj in simulation.api.objects(each)],
            manifests.undecoded,
            unexpanded,
            Listing({kind.name for kind in classes}, everything=True)
            if by_hand
            else manifests.listing,
            manifests.absent_claims,
            manifests.rules,
            manifests.resources,
            manifests.namespace,
            manifests.extended_resource_toleration,
        )

    def as_dump(self) -> Manifests:
        dump = load(
            map(_seen_by_a_server, self.objects),
            namespace=self.namespace,
            extended_resource_toleration=self.extended_resource_toleration,
        )
        return replace(
            dump,
            undecoded=[*self.undecoded, *dump.undecoded],
            unexpanded=self.unexpanded,
            listing=self.listing,
            absent_claims=self.absent_claims,
            rules=self.rules,
            resources=self.resources,
            paths=("the end of a simulation",),
        )


def _seen_by_a_server(obj: Object) -> Object:
    if not obj.metadata.resource_version:
        obj = obj.patched({"metadata": {"resourceVersion": "1"}})
    if isinstance(obj, Pod) and is_ready(obj) and obj.condition("Ready") is None:
        ready = {"type": "Ready", "status": "True", "lastTransitionTime": ready_since(obj)}
        return obj.patched({"status": {"phase": "Running", "conditions": [ready]}})
    if isinstance(obj, Pod) and not obj.status.phase:
        return obj.patched({"status": {"phase": "Running" if obj.spec.node_name else "Pending"}})
    return obj
