"""Tells which evictions would break a PodDisruptionBudget."""

from collections.abc import Sequence
from itertools import compress

from kubesched.cluster import ClusterView, SelectorIndex
from kubesched.objects import Pod, PodDisruptionBudget, compile_selector

_Name = tuple[str, str]
_MOST_PODS = 50_000


class Budgets:
    def __init__(self, cluster: ClusterView) -> None:
        self._budgets: dict[_Name, PodDisruptionBudget] = {}
        self._by_namespace: dict[str, SelectorIndex[_Name]] = {}
        self._selecting = cluster.cache(_MOST_PODS)
        """By pod, until a selector changes."""
        cluster.objects(PodDisruptionBudget).subscribe(self._changed)

    def __bool__(self) -> bool:
        return bool(self._budgets)

    def violations(self, pods: Sequence[Pod], nodes: Sequence[int] = ()) -> list[bool]:
        """For pods with the most important first. If `nodes` says where each is, every node spends
        budgets of its own."""
        spent: dict[tuple[int, _Name], int] = {}
        violating = [False] * len(pods)
        selecting = self._selecting.get_each(pods, self._match)
        for index in compress(range(len(pods)), selecting):
            for name in selecting[index]:
                status, account = self._budgets[name].status, (nodes[index] if nodes else 0, name)
                if not (status.disrupted_pods and pods[index].name in status.disrupted_pods):
                    count = spent[account] = spent.get(account, 0) + 1
                    violating[index] |= count > status.disruptions_allowed
        return violating

    def _match(self, pod: Pod) -> tuple[_Name, ...]:
        index = self._by_namespace.get(pod.namespace)
        return tuple(
            name
            for name in (() if index is None else index.matching(pod.labels))
            # As upstream, a selector never counts a pod with no labels; but an empty one does.
            if pod.labels or not compile_selector(self._budgets[name].spec.selector).requirements
        )

    def _changed(self, old: PodDisruptionBudget | None, new: PodDisruptionBudget | None) -> None:
        if old is None or new is None or old.spec.selector != new.spec.selector:
            self._selecting.clear()
        if old is not None:
            del self._budgets[old.namespace, old.name]
            self._by_namespace[old.namespace].remove((old.namespace, old.name))
            if not self._by_namespace[old.namespace]:
                del self._by_namespace[old.namespace]
        if new is not None:
            self._budgets[new.namespace, new.name] = new
            index = self._by_namespace.setdefault(new.namespace, SelectorIndex())
            index.add((new.namespace, new.name), compile_selector(new.spec.selector))
