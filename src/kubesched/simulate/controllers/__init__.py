"""The parts of kube-controller-manager that make, replace and serve pods, for a simulation."""

from collections.abc import Iterable

from kubesched.manifests import Manifests, Refusal, Refused
from kubesched.manifests.admission import ObjectRefusal
from kubesched.manifests.kinds import json_of
from kubesched.manifests.overlay import lay_over
from kubesched.objects import Node, Object, Pod
from kubesched.simulate.controllers.budgets import DisruptionController
from kubesched.simulate.controllers.claims import PodClaims
from kubesched.simulate.controllers.context import ControllerContext
from kubesched.simulate.controllers.nodes import NodeController
from kubesched.simulate.controllers.volumes import Volumes
from kubesched.simulate.controllers.workloads import Workloads
from kubesched.simulate.memory import MemoryApi


class Controllers(ControllerContext):
    """Starts every controller on an API server that already holds the first objects."""

    def __init__(self, api: MemoryApi, manifests: Manifests) -> None:
        super().__init__(api, manifests)
        self._refused: list[Refusal] = []
        self.workloads = Workloads(self)
        self.nodes = NodeController(self)
        self._claims = PodClaims(self)
        self.volumes = Volumes(self)
        self.budgets = DisruptionController(self, self.workloads)
        self.settle()
        self.workloads.note_refusals_of_dump()

    def apply(self, obj: Object) -> Object | None:
        """Create or change an object as `kubectl apply` would. None if admission refuses it."""
        api, cls, raw = self.api, type(obj), json_of(obj)
        try:
            if old := api.find(cls, obj.name, obj.namespace):
                if (merged := lay_over(old, obj)) is None:
                    return old
                if (raw := merged)["metadata"].get("uid") == old.uid:
                    self.applied.add(old.uid)
                    if cls is Pod:
                        return api.put(cls.from_dict(raw))
                    return api.put(self.admission.admit(cls, raw, enforce=False))
                api.remove(old)
                self.settle()
            return self.create(cls, raw)
        except Refused as refused:
            # Only `raw` has a generated name.
            self.refuse(cls.from_dict(raw), str(refused))
            return None

    def refuse(self, obj: Object, reason: str) -> None:
        self._refused.append(ObjectRefusal(obj.KIND.name, obj.key, reason))

    def refusals(self) -> list[Refusal]:
        """What is refused now, or was when it was applied. `Manifests.refused` is not repeated."""
        return [*self._refused, *self.workloads.refusals(), *self._claims.refusals.values()]

    def fail(self, nodes: Iterable[Node]) -> None:
        """They vanish at once, with their pods, and no budget is asked."""
        for node in nodes:
            self.api.remove(node)
        self.settle()
