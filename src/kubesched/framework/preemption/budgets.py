"""Tells which evictions would break a PodDisruptionBudget."""

from collections import Counter
from collections.abc import Iterable

from kubesched.cluster import ClusterView, SelectorIndex
from kubesched.objects import Pod, PodDisruptionBudget, compile_selector


class Budgets:
    def __init__(self, cluster: ClusterView) -> None:
        self._by_namespace: dict[str, SelectorIndex[PodDisruptionBudget]] = {}
        cluster.objects(PodDisruptionBudget).subscribe(self._changed)

    def __bool__(self) -> bool:
        return bool(self._by_namespace)

    def violations(self, pods: Iterable[tuple[int, Pod]]) -> list[bool]:
        """For pods with their node, most important first. Each node spends budgets of its own."""
        spent: Counter[tuple[int, PodDisruptionBudget]] = Counter()
        violating = []
        for node, pod in pods:
            budgets = self._covering(pod)
            for budget in budgets:
                spent[node, budget] += 1
            violating.append(
                any(spent[node, each] > each.status.disruptions_allowed for each in budgets)
            )
        return violating

    def _covering(self, pod: Pod) -> list[PodDisruptionBudget]:
        index = self._by_namespace.get(pod.namespace)
        return [
            budget
            for budget in (() if index is None else index.matching(pod.labels))
            if pod.name not in budget.status.disrupted_pods
            # As upstream, a selector never counts a pod with no labels; but an empty one does.
            and (pod.labels or not compile_selector(budget.spec.selector).requirements)
        ]

    def _changed(self, old: PodDisruptionBudget | None, new: PodDisruptionBudget | None) -> None:
        if old is not None:
            self._by_namespace[old.namespace].remove(old)
            if not self._by_namespace[old.namespace]:
                del self._by_namespace[old.namespace]
        if new is not None:
            index = self._by_namespace.setdefault(new.namespace, SelectorIndex())
            index.add(new, compile_selector(new.spec.selector))
