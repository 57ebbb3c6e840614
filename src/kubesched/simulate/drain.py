"""`kubectl drain --ignore-daemonsets --delete-emptydir-data --force`: cordon, then evict."""

import re
from collections import OrderedDict, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from itertools import filterfalse
from typing import NamedTuple

from kubesched.manifests.kinds import json_of, values_at
from kubesched.objects import InputError, Node, Pod, PodDisruptionBudget, Requirement, Selector
from kubesched.objects.duration import parse_duration
from kubesched.plugins.nodeselection import CORDON
from kubesched.scheduler.strict import suggestion
from kubesched.simulate.controllers.budgets import DisruptionController
from kubesched.simulate.kubelet import Kubelet, PodProblem
from kubesched.simulate.memory import MemoryApi
from kubesched.simulate.readiness import belongs_to_its_node, is_active, is_ready, phase_of

_RETRY_SECONDS = 5
_DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
# With the values that protect a pod; None for any.
_PROTECTIONS = {
    "cluster-autoscaler.kubernetes.io/safe-to-evict": ("false", "on-completion"),
    _DO_NOT_DISRUPT: ("true",),
    "karpenter.sh/do-not-evict": ("true",),
    "descheduler.alpha.kubernetes.io/prefer-no-eviction": None,
}
_KEY = r"[A-Za-z0-9][-A-Za-z0-9_./]*"
_EQUALITY = re.compile(rf"({_KEY})\s*(==|=|!=)\s*([-A-Za-z0-9_.]*)")
_SET = re.compile(rf"({_KEY})\s+(in|notin)\s*\(([-A-Za-z0-9_.,\s]*)\)")
_EXISTENCE = re.compile(rf"(!?)\s*({_KEY})")
_OUTER_COMMA = re.compile(r",(?![^()]*\))")


class Blocked(NamedTuple):
    budget: str
    reason: str
    pods: list[Pod]


def cordoned(node: Node, cordon: bool) -> Node:
    """With the taint that the node controller keeps in step with `spec.unschedulable`."""
    others = [each for each in values_at(node.raw, "spec.taints") if each.get("key") != CORDON.key]
    return node.patched({"spec": {"unschedulable": cordon, "taints": others + [CORDON] * cordon}})


def pick_nodes(nodes: Iterable[Node], text: str, place: str) -> list[Node]:
    """`text` is names with commas between them, or a label selector as for kubectl."""
    by_name = {node.name: node for node in nodes}
    if not re.search(r"[=!/(]", text):
        names = [name.strip() for name in text.split(",")]
        for name in names:
            if name not in by_name:
                close = suggestion(name, list(by_name))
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


class _Request(NamedTuple):
    """All that the eviction API asks about a pod, so equal requests get equal answers."""

    budgets: tuple[str, ...]
    ready: bool


class Drain:
    def __init__(self, api: MemoryApi, kubelet: Kubelet, budgets: DisruptionController) -> None:
        self._api, self._kubelet, self._budgets = api, kubelet, budgets
        self.nodes: dict[str, None] = {}
        self.evicted: list[Pod] = []
        self.protected: dict[str, PodProblem] = {}
        """By UID, the pods that ask autoscalers not to evict them. A drain does so all the same."""
        self._awaited: dict[str, Pod] = {}
        """By UID: every pod that must go before the drain ends."""
        self._waiting: defaultdict[_Request, OrderedDict[str, Pod]] = defaultdict(OrderedDict)
        self._requests: dict[str, _Request] = {}
        """By the UID of a pod in `_waiting`."""
        self._due: dict[_Request, None] = {}
        self._changed: dict[str, Pod] = {}
        """Waiting pods whose request may be another now."""
        self._selectors_changed = self._retrying = False

    @property
    def under_way(self) -> list[Pod]:
        """The pods that the drain still waits for."""
        return list(filter(None, map(self._api.current, self._awaited.values())))

    def still_cordoned(self) -> list[str]:
        nodes = (self._api.find(Node, name) for name in self.nodes)
        return [node.name for node in nodes if node is not None and node.spec.unschedulable]

    def start(self, nodes: Iterable[Node]) -> None:
        named = {node.name: node for node in nodes}
        self._api.subscribe(PodDisruptionBudget, self._budget_changed)
        self._api.subscribe(Pod, self._pod_changed)
        self.nodes |= dict.fromkeys(named)
        for node in filter(None, map(self._api.current, named.values())):
            self._api.put(cordoned(node, True))
        pods = (pod for name in named for pod in self._kubelet.pods_on(name))
        for pod in filterfalse(belongs_to_its_node, pods):
            self._awaited[pod.uid] = self._changed[pod.uid] = pod
            if is_active(pod) and (annotation := protection(pod, self._api.clock.wall())):
                self.protected[pod.uid] = PodProblem(pod, annotation)
        self._evict_due()

    def blocked(self) -> list[Blocked]:
        """Ask when the simulation has ended."""
        self._regroup()
        held: defaultdict[tuple[str, str], list[Pod]] = defaultdict(list)
        for request, pods in list(self._waiting.items()):
            if pods and (reason := self._budgets.refusal(*request)):
                held[" and ".join(request.budgets), reason] += pods.values()
        return [Blocked(*key, pods) for key, pods in sorted(held.items())]

    def _regroup(self) -> None:
        changed, self._changed = self._changed, {}
        if self._selectors_changed:
            self._selectors_changed = False
            changed = {uid: self._awaited[uid] for uid in self._requests} | changed
        for uid, given in changed.items():
            if request := self._requests.pop(uid, None):
                del self._waiting[request][uid]
            if (pod := self._api.current(given)) is None:
                continue
            guarded = is_active(pod) and phase_of(pod) != "Pending"
            budgets = self._budgets.covering(pod) if guarded else ()
            request = self._requests[uid] = _Request(budgets, is_ready(pod))
            self._waiting[request][uid] = pod
            self._due[request] = None

    def _evict_due(self) -> None:
        self._regroup()
        due, self._due = self._due, {}
        for request in due:
            waiting = self._waiting[request]
            while waiting and not self._budgets.refusal(*request):
                uid, pod = waiting.popitem(last=False)
                del self._requests[uid]
                if is_active(self._api.current(pod)):
                    self.evicted.append(pod)
                self._api.terminate(pod, "EvictionByEvictionAPI")

    def _retry_later(self) -> None:
        def retry() -> None:
            self._retrying = False
            self._evict_due()

        if not self._retrying:
            self._retrying = True
            self._api.later(_RETRY_SECONDS, retry)

    def _budget_changed(
        self, old: PodDisruptionBudget | None, new: PodDisruptionBudget | None
    ) -> None:
        if not self._requests:
            return
        if old is None or new is None or old.spec.selector != new.spec.selector:
            self._selectors_changed = True
        else:
            may_go = (False, True) if new.status.disruptions_allowed else (False,)
            requests = (_Request((new.key,), ready) for ready in may_go)
            if not (due := [each for each in requests if self._waiting.get(each)]):
                return
            self._due |= dict.fromkeys(due)
        self._retry_later()

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old is not None and old.uid in self._requests:
            self._changed[old.uid] = old
            self._retry_later()


def empty_dirs(pod: Pod) -> list[str]:
    volumes = json_of(pod)["spec"].get("volumes", ()) if pod.spec.volumes else ()
    # A volume that names no source is an emptyDir.
    return [each.get("name", "") for each in volumes if "emptyDir" in each or len(each) == 1]


def protection(pod: Pod, now: datetime) -> str:
    """The annotation by which the pod asks not to be evicted, if it has one."""
    for key, values in _PROTECTIONS.items():
        if (value := pod.annotations.get(key)) is None:
            continue
        protects = values is None or value in values
        if key == _DO_NOT_DISRUPT:
            with suppress(ValueError):
                age = now - (pod.status.start_time or now)
                protects = age.total_seconds() < parse_duration(value)
        if protects:
            return f"{key}={value:.40}"
    return ""
