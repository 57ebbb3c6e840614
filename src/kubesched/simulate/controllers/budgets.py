"""Keeps the status of PodDisruptionBudgets, which preemption and draining read."""

from collections import Counter
from collections.abc import Callable

from kubesched.manifests.kinds import Json
from kubesched.objects import Pod, PodDisruptionBudget, compile_selector
from kubesched.simulate.controllers.context import ControllerContext
from kubesched.simulate.controllers.owned_pods import OwnedPods, count_of
from kubesched.simulate.readiness import is_ready


class _Budget:
    def __init__(self, budget: PodDisruptionBudget, dumped: bool) -> None:
        raw = budget.raw
        self.name, self.namespace = budget.name, budget.namespace
        self.spec: Json = raw.get("spec") or {}
        self.status: Json = raw.get("status") or {}
        self.selector = compile_selector(budget.spec.selector)
        self.dumped_status = self.status if dumped else None
        self.healthy = 0
        """For a dumped budget, only the change since the dump."""
        self.owners: Counter[OwnedPods | None] = Counter()


class DisruptionController:
    """A dumped budget starts from its dumped status, adjusted as its pods come and go."""

    def __init__(
        self,
        context: ControllerContext,
        owned_pods_of: Callable[[Pod], OwnedPods | None],
        expected_pods: Callable[[list[OwnedPods]], int],
    ) -> None:
        self._context = context
        self._owned_pods_of = owned_pods_of
        self._expected_pods = expected_pods
        self._budgets: dict[str, dict[str, _Budget]] = {}
        for budget in context.api.objects(PodDisruptionBudget):
            self._track(budget, dumped=context.is_dumped(budget))
        context.subscribe("PodDisruptionBudget", self._budget_changed)
        context.subscribe("Pod", self._pod_changed)

    def _track(self, budget: PodDisruptionBudget, *, dumped: bool) -> None:
        tracked = _Budget(budget, dumped)
        self._budgets.setdefault(budget.namespace, {})[budget.name] = tracked
        if not dumped:
            for pod in self._context.admission.all_in("Pod", budget.namespace):
                self._count(tracked, pod, 1)
            self._context.soon(self._write, tracked)

    def _budget_changed(
        self, old: PodDisruptionBudget | None, new: PodDisruptionBudget | None
    ) -> None:
        if new is None:
            assert old is not None
            self._budgets[old.namespace].pop(old.name)
            return
        tracked = self._budgets.get(new.namespace, {}).get(new.name)
        raw = new.raw
        if tracked is None or (raw.get("spec") or {}) != tracked.spec or not raw.get("status"):
            self._track(new, dumped=False)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        pod = new or old
        assert pod is not None
        budgets = self._budgets.get(pod.namespace)
        if not budgets or (
            old and new and is_ready(old) == is_ready(new) and old.labels == new.labels
        ):
            return
        for budget in budgets.values():
            if self._count(budget, old, -1) | self._count(budget, new, 1):
                self._context.soon(self._write, budget)

    def _count(self, budget: _Budget, pod: Pod | None, sign: int) -> bool:
        if pod is None or not budget.selector.matches(pod.labels):
            return False
        budget.healthy += sign * is_ready(pod)
        budget.owners[self._owned_pods_of(pod)] += sign
        return True

    def _write(self, budget: _Budget) -> None:
        if self._budgets[budget.namespace].get(budget.name) is not budget:
            return
        dumped = budget.dumped_status
        status = self._computed(budget) if dumped is None else _adjusted(dumped, budget.healthy)
        stored = self._context.api.find(PodDisruptionBudget, budget.name, budget.namespace)
        if stored and status != {key: budget.status.get(key) for key in status}:
            budget.status = status
            self._context.api.change(stored, {"status": status})

    def _computed(self, budget: _Budget) -> Json:
        available, unavailable = budget.spec.get("minAvailable"), budget.spec.get("maxUnavailable")
        if unavailable is None and not str(available).endswith("%"):
            expected = 0 if available is None else budget.owners.total()
        else:
            expected = self._expected_pods([owner for owner in +budget.owners if owner])
        if unavailable is None:
            desired = count_of(available, expected, 0, round_up=True)
        else:
            desired = max(0, expected - count_of(unavailable, expected, 0, round_up=True))
        return {
            "expectedPods": expected,
            "desiredHealthy": desired,
            "currentHealthy": budget.healthy,
            "disruptionsAllowed": max(0, budget.healthy - desired) if expected else 0,
        }


def _adjusted(status: Json, change: int) -> Json:
    healthy, desired = status.get("currentHealthy") or 0, status.get("desiredHealthy") or 0
    spare = status.get("disruptionsAllowed") or min(0, healthy - desired)
    return {
        "currentHealthy": max(0, healthy + change),
        "disruptionsAllowed": max(0, spare + change),
    }
