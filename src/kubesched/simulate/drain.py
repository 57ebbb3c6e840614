"""`kubectl drain --ignore-daemonsets --force`: cordon, then evict as budgets allow."""

import re
from collections import defaultdict, deque
from collections.abc import Iterable
from typing import NamedTuple

from kubesched.objects import (
    InputError,
    Node,
    Pod,
    PodDisruptionBudget,
    Requirement,
    Selector,
    compile_selector,
)
from kubesched.plugins.nodeunschedulable import CORDON
from kubesched.scheduler.strict import suggestion
from kubesched.simulate.simulation import Simulation
from kubesched.simulate.usage import belongs_to_its_node

_RETRY_SECONDS = 5
_CORDON = {"key": CORDON.key, "effect": CORDON.effect}
_KEY = r"[A-Za-z0-9][-A-Za-z0-9_./]*"
_EQUALITY = re.compile(rf"({_KEY})\s*(==|=|!=)\s*([-A-Za-z0-9_.]*)")
_SET = re.compile(rf"({_KEY})\s+(in|notin)\s*\(([-A-Za-z0-9_.,\s]*)\)")
_EXISTENCE = re.compile(rf"(!?)\s*({_KEY})")
_OUTER_COMMA = re.compile(r",(?![^()]*\))")


class Blocked(NamedTuple):
    budget: str
    reason: str
    pods: list[Pod]

    def __str__(self) -> str:
        return (
            f"PodDisruptionBudget {self.budget} keeps {len(self.pods):,} pod(s) "
            f"from being evicted: {self.reason}"
        )


def cordoned(node: Node, cordon: bool) -> Node:
    """With the taint that the node controller keeps in step with `spec.unschedulable`."""
    taints = (node.raw.get("spec") or {}).get("taints") or []
    taints = [taint for taint in taints if taint.get("key") != _CORDON["key"]] + [_CORDON] * cordon
    return node.patched({"spec": {"unschedulable": cordon, "taints": taints}})


def pick_nodes(nodes: Iterable[Node], text: str, place: str) -> list[Node]:
    """`text` is names with commas between them, or a label selector as for kubectl."""
    by_name = {node.name: node for node in nodes}
    if not re.search(r"[=!/(]", text):
        names = [name.strip() for name in text.split(",")]
        for name in names:
            if name not in by_name:
                close = suggestion(name, list(by_name)) if by_name else ""
                fix = close if close.startswith("Did") else "Give names, or a selector: pool=batch."
                raise InputError(f"{place}: there is no node {name!r}. {fix}")
        return [by_name[name] for name in names]
    selector = Selector(tuple(_requirement(part, place) for part in _OUTER_COMMA.split(text)))
    if picked := [node for node in by_name.values() if selector.matches(node.labels)]:
        return picked
    raise InputError(f"{place}: no node matches {text!r}. Check the nodes' labels.")


def _requirement(text: str, place: str) -> Requirement:
    if match := _EQUALITY.fullmatch(text.strip()):
        return Requirement(match[1], "NotIn" if match[2] == "!=" else "In", (match[3],))
    if match := _SET.fullmatch(text.strip()):
        values = tuple(value.strip() for value in match[3].split(","))
        return Requirement(match[1], "In" if match[2] == "in" else "NotIn", values)
    if match := _EXISTENCE.fullmatch(text.strip()):
        return Requirement(match[2], "DoesNotExist" if match[1] else "Exists")
    raise InputError(
        f"{place}: {text!r} is not a selector. Write KEY=VALUE, KEY!=VALUE, KEY in (A,B) or !KEY."
    )


class Drain:
    def __init__(self, simulation: Simulation) -> None:
        self._simulation, self._api = simulation, simulation.api
        self.nodes: dict[str, None] = {}
        self.evicted: list[Pod] = []
        self._waiting: defaultdict[str, deque[Pod]] = defaultdict(deque)
        """By the key of the budget that covers them."""
        self._ambiguous: defaultdict[str, list[Pod]] = defaultdict(list)
        self._retries: set[str] = set()
        self._api.subscribe(PodDisruptionBudget, self._budget_changed)

    @property
    def lost(self) -> list[Pod]:
        """Evicted pods that nothing brings back."""
        return [pod for pod in self.evicted if pod.controller is None]

    def still_cordoned(self) -> list[str]:
        nodes = (self._api.find(Node, name) for name in self.nodes)
        return [node.name for node in nodes if node is not None and node.spec.unschedulable]

    def start(self, nodes: Iterable[Node]) -> None:
        named = {node.name: node for node in nodes}
        self.nodes |= dict.fromkeys(named)
        for node in named.values():
            self._api.put(cordoned(node, True))
        budgets = defaultdict(list)
        for budget in self._api.objects(PodDisruptionBudget):
            budgets[budget.namespace].append((budget, compile_selector(budget.spec.selector)))
        for pod in [each for each in self._api.objects(Pod) if each.spec.node_name in named]:
            if not belongs_to_its_node(pod):
                covering = [
                    each for each, rule in budgets[pod.namespace] if rule.matches(pod.labels)
                ]
                self._request(pod, covering)
        for key in list(self._waiting):
            self._evict_covered(key)

    def blocked(self) -> list[Blocked]:
        """Ask when the simulation has ended."""
        reasons = (
            (self._waiting, "it allows no more disruptions"),
            (self._ambiguous, "the API server refuses to evict a pod that has several budgets"),
        )
        return [
            Blocked(budget, reason, left)
            for held, reason in reasons
            for budget, pods in sorted(held.items())
            if (left := list({pod.uid: pod for pod in pods if self._is_running(pod)}.values()))
        ]

    def _request(self, pod: Pod, budgets: list[PodDisruptionBudget]) -> None:
        if not budgets or pod.status.phase == "Pending":
            self._evict(pod)
        elif len(budgets) > 1:
            self._ambiguous[" and ".join(sorted(each.key for each in budgets))].append(pod)
        elif _is_unready(pod) and _lets_unready_pods_go(budgets[0]):
            self._evict(pod)
        else:
            self._waiting[budgets[0].key].append(pod)

    def _evict_covered(self, key: str) -> None:
        self._retries.discard(key)
        namespace, _, name = key.partition("/")
        waiting = self._waiting[key]
        while waiting:
            # The budget's status must show each eviction before the next is checked.
            self._simulation.controllers.settle()
            budget = self._api.find(PodDisruptionBudget, name, namespace)
            if budget is not None and budget.status.disruptions_allowed <= 0:
                return
            self._evict(waiting.popleft())

    def _budget_changed(
        self, old: PodDisruptionBudget | None, new: PodDisruptionBudget | None
    ) -> None:
        budget = new or old
        assert budget is not None
        key, allows = budget.key, new is None or new.status.disruptions_allowed > 0
        if allows and self._waiting.get(key) and key not in self._retries:
            self._retries.add(key)
            self._api.later(_RETRY_SECONDS, lambda: self._evict_covered(key))

    def _evict(self, pod: Pod) -> None:
        if self._is_running(pod):
            self.evicted.append(pod)
            self._api.terminate(pod)

    def _is_running(self, pod: Pod) -> bool:
        now = self._api.find(Pod, pod.name, pod.namespace)
        return now is not None and now.uid == pod.uid and not (now.finished or now.terminating)


def _is_unready(pod: Pod) -> bool:
    """A pod with no such condition was placed here, or comes from a manifest."""
    ready = pod.condition("Ready")
    return ready is not None and ready.status != "True"


def _lets_unready_pods_go(budget: PodDisruptionBudget) -> bool:
    spec, status = (budget.raw.get(part) or {} for part in ("spec", "status"))
    if spec.get("unhealthyPodEvictionPolicy") == "AlwaysAllow":
        return True
    return 0 < (status.get("desiredHealthy") or 0) <= (status.get("currentHealthy") or 0)
