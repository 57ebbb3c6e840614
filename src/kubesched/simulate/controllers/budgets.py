"""PodDisruptionBudgets: the disruption controller's figures, and the eviction API's verdict."""

from collections import Counter, defaultdict
from functools import partial

from kubesched.cluster.selectorindex import SelectorIndex
from kubesched.manifests.kinds import WORKLOAD_KINDS, Json, json_of
from kubesched.objects import Condition, Object, Pod, PodDisruptionBudget, Struct, compile_selector
from kubesched.simulate.controllers.context import ControllerContext, read_as
from kubesched.simulate.controllers.owned_pods import OwnedPods, count_of
from kubesched.simulate.controllers.workloads import Workloads
from kubesched.simulate.readiness import is_ready

# A pod in `disruptedPods` that is still there after this long counts as healthy again.
_DELETION_SECONDS = 120
_SYNC_FAILED = "SyncFailed"
_WITH_SCALE = {
    "": ("Deployment", "ReplicaSet", "ReplicationController", "StatefulSet"),
    "apps.kruise.io": ("CloneSet", "StatefulSet"),
    "postgresql.cnpg.io": ("Cluster",),
}


class _Figures(Struct, frozen=True):
    expected_pods: int = 0
    desired_healthy: int = 0
    current_healthy: int = 0
    conditions: tuple[Condition, ...] = ()


class _TrackedBudget:
    def __init__(self, budget: PodDisruptionBudget, before: PodDisruptionBudget) -> None:
        """`before` is the version whose status it keeps, as a real one does across an apply."""
        self.object = budget
        self.spec: Json = json_of(budget).get("spec", {})
        self.selector = compile_selector(budget.spec.selector)
        earlier = json_of(before)
        self.status: Json = earlier.get("status", {})
        self.disrupted = dict(before.status.disrupted_pods)
        self.expected_in_dump = 0
        """What a server found its pods' owners to ask for; 0 if that is not known."""
        figures = read_as(_Figures, self.status, before)
        synced = all(each.reason != _SYNC_FAILED for each in figures.conditions)
        if synced and before.spec == budget.spec and _needs_scale(earlier.get("spec", {})):
            self.expected_in_dump = figures.expected_pods
        self.counted = self.written = False
        self.pods = self.healthy = 0
        self.owners: Counter[OwnedPods] = Counter()
        self.scale: int | None = None
        """What `owners` ask for, until they or their replicas change."""
        self.failure = ""


class DisruptionController:
    """A dumped status stands until one of the budget's pods changes or an eviction is asked for."""

    def __init__(self, context: ControllerContext, workloads: Workloads) -> None:
        self._context, self._workloads = context, workloads
        self._budgets: dict[str, _TrackedBudget] = {}
        self._selectors: dict[str, SelectorIndex[_TrackedBudget]] = {}
        self._writing = False
        self._by_owner: defaultdict[OwnedPods, dict[_TrackedBudget, None]] = defaultdict(dict)
        self._nodes = OwnedPods("", "Node", "", "")
        """Stands for the owners of all mirror pods."""
        for budget in context.api.objects(PodDisruptionBudget):
            before = context.manifests.replaced.get(budget.uid, budget)
            assert isinstance(before, PodDisruptionBudget)
            tracked = self._track(budget, before)
            if not context.is_dumped(budget) or not tracked.status:
                context.soon(self._sync, tracked)
        context.subscribe("PodDisruptionBudget", self._budget_changed)
        for kind in WORKLOAD_KINDS:
            context.subscribe(kind, self._workload_changed)

    def covering(self, pod: Pod) -> tuple[str, ...]:
        """The keys of the budgets that select the pod."""
        return tuple(sorted(budget.object.key for budget in self._selecting(pod)))

    def refusal(self, covering: tuple[str, ...], ready: bool) -> str:
        """Why the API server would not evict a running pod now; nothing if it would."""
        if not covering:
            return ""
        if len(covering) > 1:
            return "the API server refuses to evict a pod that has several budgets"
        budget = self._budgets[covering[0]]
        self._sync(budget)
        status = budget.status
        healthy, desired = status.get("currentHealthy", 0), status.get("desiredHealthy", 0)
        always = budget.spec.get("unhealthyPodEvictionPolicy") == "AlwaysAllow"
        if status["disruptionsAllowed"] or (not ready and (always or 0 < desired <= healthy)):
            return ""
        if budget.failure:
            return f"it allows no disruption, because {budget.failure}"
        if not status["expectedPods"] and _needs_scale(budget.spec):
            return "it allows no disruption, because no owner of its pods asks for any replicas"
        if not status["expectedPods"]:
            return "it allows no disruption, because it has no minAvailable or maxUnavailable"
        if not ready:
            return "it is short of healthy pods, and so keeps unready ones too"
        return "it allows no more disruptions"

    def _track(self, budget: PodDisruptionBudget, before: PodDisruptionBudget) -> _TrackedBudget:
        self._context.api.subscribe(Pod, self._pod_changed)
        tracked = self._budgets[budget.key] = _TrackedBudget(budget, before)
        self._selectors.setdefault(budget.namespace, SelectorIndex()).add(tracked, tracked.selector)
        return tracked

    def _selecting(self, pod: Pod | None) -> list[_TrackedBudget]:
        index = self._selectors.get(pod.namespace) if pod else None
        return index.matching(pod.labels) if pod and index else []

    def _budget_changed(
        self, old: PodDisruptionBudget | None, new: PodDisruptionBudget | None
    ) -> None:
        if self._writing:
            return
        if old is not None:
            self._selectors[old.namespace].remove(self._budgets.pop(old.key))
        if new is not None:
            self._context.soon(self._sync, self._track(new, old or new))

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old and new and _bearing(old) == _bearing(new):
            return
        for pod, sign in ((new, 1), (old, -1)):
            for budget in self._selecting(pod):
                if pod and budget.counted:
                    self._count(budget, pod, sign)
                self._context.soon(self._sync, budget)

    def _workload_changed(self, old: Object | None, new: Object | None) -> None:
        obj = new or old
        assert obj is not None
        for budget in self._by_owner.pop(self._workloads.pods_of(obj), ()):
            budget.scale = None
            self._context.soon(self._sync, budget)

    def _count(self, budget: _TrackedBudget, pod: Pod, sign: int) -> None:
        budget.pods += sign
        budget.healthy += sign * is_ready(pod)
        if pod.controller is not None:
            owned = self._workloads.owned_pods_of(pod) or self._nodes
            budget.owners[owned] += sign
            if budget.owners[owned] == max(0, sign):
                budget.scale = None
            if not budget.owners[owned]:
                del budget.owners[owned]

    def count_all(self) -> None:
        """Now, and not when a budget is first needed."""
        for namespace in self._selectors:
            self._count_namespace(namespace)

    def _count_namespace(self, namespace: str) -> None:
        """One walk over its pods serves all its budgets that have yet to be counted."""
        admission = self._context.admission
        for pod in admission.all_in("Pod", namespace):
            for budget in self._selecting(pod):
                if not budget.counted:
                    self._count(budget, pod, 1)
        for each in admission.all_in("PodDisruptionBudget", namespace):
            self._budgets[each.key].counted = True

    def _sync(self, budget: _TrackedBudget) -> None:
        if self._budgets.get(budget.object.key) is not budget:
            return
        if not budget.counted:
            self._count_namespace(budget.object.namespace)
        api = self._context.api
        for name, at in list(budget.disrupted.items()) if not budget.written else ():
            left = _DELETION_SECONDS - max(0, api.clock.wall().timestamp() - at.timestamp())
            if left > 0:
                api.later(left, partial(self._forget_disrupted, budget, name))
            else:
                del budget.disrupted[name]
        status = self._computed(budget)
        reason = "SufficientPods" if status["disruptionsAllowed"] else "InsufficientPods"
        reason = _SYNC_FAILED if budget.failure else reason
        allowed = str(status["disruptionsAllowed"] > 0)
        status["conditions"] = [{"type": "DisruptionAllowed", "status": allowed, "reason": reason}]
        if status != budget.status or not budget.written:
            budget.status, budget.written = status, True
            self._writing = True
            changed = budget.object.from_dict(budget.object.raw | {"status": status})
            budget.object = api.put(changed)
            self._writing = False

    def _forget_disrupted(self, budget: _TrackedBudget, name: str) -> None:
        budget.disrupted.pop(name, None)
        self._context.soon(self._sync, budget)

    def _computed(self, budget: _TrackedBudget) -> Json:
        available, unavailable = budget.spec.get("minAvailable"), budget.spec.get("maxUnavailable")
        budget.failure = ""
        if not _needs_scale(budget.spec):
            expected = 0 if available is None else budget.pods
        elif (scale := self._scale(budget) if budget.scale is None else budget.scale) is not None:
            expected = budget.scale = scale
        else:
            # The other figures stay as they were.
            return budget.status | {"disruptionsAllowed": 0}
        if unavailable is None:
            desired = count_of(available, expected, 0, round_up=True)
        else:
            desired = max(0, expected - count_of(unavailable, expected, 0, round_up=True))
        healthy = budget.healthy
        for name in list(budget.disrupted):
            pod = self._context.api.find(Pod, name, budget.object.namespace)
            if pod is None or pod.terminating or not budget.selector.matches(pod.labels):
                del budget.disrupted[name]
            else:
                healthy -= is_ready(pod)
        status: Json = {
            "expectedPods": expected,
            "desiredHealthy": desired,
            "currentHealthy": healthy,
            "disruptionsAllowed": max(0, healthy - desired) if expected else 0,
            "observedGeneration": budget.object.metadata.generation,
        }
        if budget.disrupted:
            status["disruptedPods"] = {pod: at.isoformat() for pod, at in budget.disrupted.items()}
        return status

    def _scale(self, budget: _TrackedBudget) -> int | None:
        """A Deployment counts once for all its ReplicaSets. A pod with no owner adds nothing."""
        sizes: dict[OwnedPods, int] = {}
        for owned in budget.owners:
            deployment = owned.deployment
            for each in filter(None, (owned, deployment)):
                self._by_owner[each][budget] = None
            shown_by_dump = owned.group and budget.expected_in_dump
            if owned.kind not in _WITH_SCALE.get(owned.group, ()) and not shown_by_dump:
                lacks = "is not known to have a" if owned.group else "has no"
                why = f"it counts replicas, and a {owned.kind} {lacks} scale subresource"
                budget.failure = f"{why}. Give minAvailable as a number"
                return None
            if deployment and deployment.controller:
                owned = deployment
            sizes[owned] = owned.replicas
        if sizes and budget.expected_in_dump and not any(each.controller for each in sizes):
            return budget.expected_in_dump
        return sum(sizes.values())


def _needs_scale(spec: Json) -> bool:
    return "maxUnavailable" in spec or isinstance(spec.get("minAvailable"), str)


def _bearing(pod: Pod) -> tuple[object, ...]:
    """All that a budget reads of a pod."""
    return is_ready(pod), pod.terminating, pod.labels, pod.metadata.owner_references
