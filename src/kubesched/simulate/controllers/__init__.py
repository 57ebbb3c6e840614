"""The parts of kube-controller-manager that make, replace and serve pods, for a simulation."""

from collections import Counter
from dataclasses import dataclass

from kubesched.manifests import Manifests, Refusal, Refused
from kubesched.manifests.admission import ObjectRefusal
from kubesched.manifests.kinds import WORKLOAD_KINDS
from kubesched.manifests.overlay import lay_over
from kubesched.objects import Object, Pod
from kubesched.objects.patch import without_nulls
from kubesched.simulate.controllers.budgets import DisruptionController
from kubesched.simulate.controllers.claims import PodClaims
from kubesched.simulate.controllers.context import ControllerContext
from kubesched.simulate.controllers.nodes import NodeController
from kubesched.simulate.controllers.owned_pods import Stall
from kubesched.simulate.controllers.quotas import QuotaController
from kubesched.simulate.controllers.volumes import Volumes
from kubesched.simulate.controllers.workloads import Workloads
from kubesched.simulate.kubelet import PodProblem
from kubesched.simulate.memory import MemoryApi

__all__ = ["Controllers", "Findings", "Stall"]


@dataclass(frozen=True)
class Findings:
    stalled: list[Stall]
    refused: list[Refusal]
    """What is refused now, or was when it was applied. `Manifests.refused` is not repeated."""
    refused_before: Counter[tuple[str, str]]
    """By kind and name, how many of those pods a dump was being refused already."""
    retired: list[Pod]
    """The pods that a rollout, a scale-down or the deletion of their owner took away."""
    removed_nodes: list[str]
    removed: list[PodProblem]
    """The pods that a taint evicted, or that went with their node."""
    unready: list[PodProblem]
    """Pods with a node that will never be ready, though the input did not have them so."""


class Controllers:
    """Starts every controller on an API server that already holds the first objects.

    `manifests` tells which of those came from a dump; with none, all are new.
    """

    def __init__(self, api: MemoryApi, manifests: Manifests | None = None) -> None:
        context = self._context = ControllerContext(api, manifests)
        self._refused: list[Refusal] = []
        self.kubelet = context.kubelet
        self._workloads = Workloads(context)
        self._nodes = NodeController(context)
        self._claims = PodClaims(context)
        self.provisioner = Volumes(context).provisioner
        QuotaController(context)
        self.budgets = DisruptionController(context, self._workloads)
        context.settle()
        self._workloads.note_refusals_of_dump()

    def apply(self, obj: Object) -> Object | None:
        """Create or change an object as `kubectl apply` would. None if admission refuses it."""
        api, admission = self._context.api, self._context.admission
        cls = type(obj)
        old = api.find(cls, obj.name, obj.namespace)
        try:
            raw = without_nulls(obj.raw) if old is None else lay_over(old, obj)
        except Refused as refused:
            self.refuse(obj, str(refused))
            return None
        if raw is None:
            return old
        if old is not None and raw["metadata"].get("uid") == old.uid:
            self._context.applied.add(old.uid)
            return api.put(
                cls.from_dict(raw) if cls is Pod else admission.admit(cls, raw, enforce=False)
            )
        if old is not None:
            api.remove(old)
            self.settle()
        try:
            return self._context.create(cls, raw)
        except Refused as refused:
            name = f"{obj.namespace}/{raw['metadata']['name']}"
            self._refused.append(Refusal(cls.KIND.name, name, str(refused)))
            return None

    def refuse(self, obj: Object, reason: str) -> None:
        self._refused.append(ObjectRefusal(obj.KIND.name, obj.key, reason))

    def empty(self, namespace: str) -> None:
        """As when the namespace is deleted, nothing brings its pods back."""
        context = self._context
        for kind in WORKLOAD_KINDS:
            for workload in [each for each in context.objects(kind) if each.namespace == namespace]:
                context.api.remove(workload)
        for pod in [each for each in context.objects("Pod") if each.namespace == namespace]:
            context.delete_pod(pod)

    def settle(self) -> None:
        """Do at once the work that is due. A running event loop does this by itself."""
        self._context.settle()

    def write_statuses(self) -> None:
        """Nothing reads a workload's status in a simulation, so it is written only at the end."""
        self._workloads.write_statuses()

    def findings(self) -> Findings:
        """Ask when the simulation has ended; until then, a rollout under way looks stalled."""
        return Findings(
            stalled=self._workloads.stalls(),
            refused=[*self._refused, *self._workloads.refusals(), *self._claims.refusals.values()],
            refused_before=self._workloads.refused_before(),
            retired=list(self._context.retired.values()),
            removed_nodes=list(self._nodes.gone),
            removed=list(self._nodes.removed),
            unready=[
                each
                for each in (self._nodes.cycling | self.kubelet.held).values()
                if each.pod.uid not in self._nodes.unreachable_in_dump
            ],
        )
