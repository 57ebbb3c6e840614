"""DaemonSets: one pod on each node that it fits, replaced a few nodes at a time."""

from collections import OrderedDict, defaultdict
from itertools import islice

from kubesched.manifests.admission import newest_first
from kubesched.manifests.kinds import Json, Workload
from kubesched.manifests.revisions import REVISION_LABEL, made_from
from kubesched.objects import Node, Pod
from kubesched.simulate.controllers.context import ControllerContext
from kubesched.simulate.controllers.owned_pods import Controller, OwnedPods, Stall, count_of
from kubesched.simulate.readiness import is_active


class DaemonSetController(Controller):
    def __init__(self, context: ControllerContext, owned: OwnedPods, workload: Workload) -> None:
        super().__init__(context, owned, workload)
        self._on_node: defaultdict[str, dict[str, Pod]] = defaultdict(dict)
        self._due: dict[str, None] = {}
        """Nodes to sync."""
        self._refused: dict[str, None] = {}
        self._outdated: OrderedDict[str, None] = OrderedDict()
        """Nodes whose pod is ready, and has yet to be replaced."""
        self._unavailable: set[str] = set()
        """Nodes that wait for a new pod to be ready; under maxSurge, only beside an old one."""
        self._leaving: dict[str, None] = {}
        """Under maxSurge, nodes with a ready old pod that will get no new one."""
        self._eligible: set[str] = set()
        for pod in owned.pods.values():
            self._on_node[_node_of(pod)][pod.name] = pod
        self._revision_in_dump = self._find_revision_in_dump()

    def start(self) -> None:
        pods = self.owned.pods.values()
        behind = self._rolls and not all(map(self.was_updated_in_dump, pods))
        short = self.owned.active < self.workload.status.desired_number_scheduled
        has_work = self.dumped is not self.desired or not pods or behind
        if has_work or (short and self.depends_on_admission()):
            self.changed(self.workload)
        for node in self.context.manifests.nodes_beside_dump:
            self.node_changed(None, node)

    def was_updated_in_dump(self, pod: Pod) -> bool:
        return self._revision_in_dump in (None, pod.labels.get(REVISION_LABEL))

    def _find_revision_in_dump(self) -> str | None:
        """The status names no revision, but the newest pod has it. None if all pods have."""
        if self.dumped is None:
            return None
        pods = self.owned.pods.values()
        revisions = {pod.labels.get(REVISION_LABEL) for pod in pods}
        updated = self.dumped.workload.status.updated_daemons
        if updated != 0 and (len(revisions) <= 1 or updated is None):
            return None
        if not pods or self.dumped.revision in revisions:
            return self.dumped.revision
        newest = min(pods, key=newest_first)
        revision = newest.labels.get(REVISION_LABEL)
        if updated != 0:
            return revision
        # The status counts only the oldest pod of each node on which one should start.
        counted = (
            max(pods.values(), key=newest_first).labels.get(REVISION_LABEL)
            for name, pods in self._on_node.items()
            if (node := self.context.api.find(Node, name)) is None or self.dumped.fit_on(node)[0]
        )
        is_newer = revision not in counted and made_from(newest, self.dumped.template)
        return revision if is_newer else self.dumped.revision

    def status(self) -> Json:
        owned = self.owned
        placed = [pod for pod in owned.pods.values() if is_active(pod)]
        return {
            "currentNumberScheduled": len(placed),
            "updatedNumberScheduled": sum(map(self.is_current, placed)),
            "numberReady": len(owned.ready),
            "numberAvailable": owned.available,
        }

    def changed(self, workload: Workload) -> None:
        self._due = dict.fromkeys(node.name for node in self.context.api.objects(Node))
        super().changed(workload)

    def node_changed(self, old: Node | None, new: Node | None) -> None:
        before, after = (node and self.desired.fit_on(node) for node in (old, new))
        if before != after and (node := new or old):
            self._due[node.name] = None
            self.wake()

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        pod = new or old
        assert pod is not None
        node = _node_of(pod)
        if new is None:
            self._on_node[node].pop(pod.name, None)
        else:
            self._on_node[node][pod.name] = new
        self._due[node] = None
        self.wake()

    def sync(self) -> None:
        due, self._due, self._refused = self._refused | self._due, {}, {}
        for name in due:
            self._sync_node(name)
        if self._outdated:
            update, nodes = self.workload.spec.update_strategy.rolling_update, len(self._eligible)
            surge = count_of(update.max_surge, nodes, 0, round_up=True)
            unavailable = max(1, count_of(update.max_unavailable, nodes, 1, round_up=True))
            room = max(0, (surge or unavailable) - len(self._unavailable))
            for name in list(islice(self._outdated, room)):
                self._replace(name)
        for name in list(islice(self._leaving, max(0, self.owned.available - len(self._eligible)))):
            del self._leaving[name]
            self.context.delete_pods(*self._on_node[name].values())
        if self.refusal:
            self.refusal = self.refusal._replace(count=len(self._refused))

    def stall(self) -> Stall | None:
        if not self._rolls or not (self._unavailable or self._leaving):
            return None
        if not (old := sum(not self.is_current(pod) for pod in self.owned.ready.values())):
            return None
        waiting = [*self.owned.waiting.values(), *self.stuck_pods()]
        return self.stalled(f"{old} node(s) still run an old pod", waiting)

    @property
    def _rolls(self) -> bool:
        return self.workload.spec.update_strategy.type == "RollingUpdate"

    @property
    def _surges(self) -> bool:
        update = self.workload.spec.update_strategy.rolling_update
        return self._rolls and count_of(update.max_surge, 1, 0, round_up=True) > 0

    def _sync_node(self, name: str) -> None:
        node = self.context.api.find(Node, name)
        starts, stays = self.desired.fit_on(node) if node else (False, False)
        pods = [pod for pod in self._on_node[name].values() if not pod.finished]
        self._outdated.pop(name, None)
        self._leaving.pop(name, None)
        self._unavailable.discard(name)
        (self._eligible.add if starts else self._eligible.discard)(name)
        if not stays:
            self.context.delete_pods(*pods)
        elif pods:
            self._classify(name, [pod for pod in pods if is_active(pod)])
        elif starts:
            self._start_pod(name)
            if not self._surges:
                self._unavailable.add(name)

    def _classify(self, name: str, pods: list[Pod]) -> None:
        if len(pods) > 1:
            # A node keeps one pod, or under maxSurge one old and one new.
            ranked = sorted(pods, key=lambda pod: (bool(pod.spec.node_name), newest_first(pod)))
            kept = list({self._surges and self.is_current(pod): pod for pod in ranked}.values())
            self.context.delete_pods(*(pod for pod in pods if pod not in kept))
            pods = kept
        old = [pod for pod in pods if self._rolls and not self.is_current(pod)]
        new = [pod for pod in pods if pod not in old]
        if any(map(self.owned.is_available, new)):
            self.context.delete_pods(*old)
        elif self._surges and not any(map(self.owned.is_available, old)):
            if new or name not in self._eligible:
                self.context.delete_pods(*old)
            elif old:
                self._start_pod(name)
        elif new or not old:
            self._unavailable.add(name)
        elif not any(map(self.owned.is_available, old)):
            self._replace(name)
        elif self._surges and name not in self._eligible:
            self._leaving[name] = None
        else:
            self._outdated[name] = None

    def _replace(self, name: str) -> None:
        self._outdated.pop(name, None)
        self._unavailable.add(name)
        if self._surges:
            self._start_pod(name)
        else:
            self.context.delete_pods(*self._on_node[name].values())

    def _start_pod(self, name: str) -> None:
        # One refusal stands for all: the pods differ only in their node.
        if self.refusal or not self.create(self.desired.pod(node=name), 1):
            self._refused[name] = None


def _node_of(pod: Pod) -> str:
    required = pod.spec.affinity.node_affinity.required
    terms = required.node_selector_terms if required else ()
    names = (name for term in terms for each in term.match_fields for name in each.values)
    return pod.spec.node_name or next(names, "")
