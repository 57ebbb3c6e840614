"""Plugins with one mistake each, and sound ones that look much like them."""

import asyncio
import random
from collections import Counter

import numpy as np

from kubesched import Action, Hint, Kind, Node, Object, Plugin, Pod, StateKey, Status, Struct, log

NO = Status.unschedulable("no")
chosen = None
wanted_rack = None
audit = []


class NodeOnInstance(Plugin):
    def reserve(self, state, pod, node_name):
        self.node = node_name

    def pre_bind(self, state, pod, node_name):
        log.info("Preparing", node=self.node)


class NodeInModule(Plugin):
    def reserve(self, state, pod, node_name):
        global chosen
        chosen = node_name

    async def bind(self, state, pod, node_name):
        await self.handle.api.bind(pod, chosen)


class PodOnClass(Plugin):
    def pre_filter(self, state, pod, nodes):
        PodOnClass.current = pod.name

    def post_bind(self, state, pod, node_name):
        audit.append(self.current)


class ReadsAfterAwaiting(Plugin):
    async def pre_filter(self, state, pod, nodes):
        await asyncio.sleep(0.01)
        self.team = pod.labels.get("team")

    async def pre_bind(self, state, pod, node_name):
        await asyncio.sleep(1)
        return NO if self.team != pod.labels.get("team") else None


class StaleRack(Plugin):
    def pre_filter(self, state, pod, nodes):
        global wanted_rack
        if "example.com/rack" in pod.annotations:
            wanted_rack = pod.annotations["example.com/rack"]

    def filter_node(self, state, pod, node):
        return NO if wanted_rack and node.labels.get("rack") != wanted_rack else None


class OnePerNode(Plugin):
    key = StateKey("counts")

    def pre_filter(self, state, pod, nodes):
        state[self.key] = {"by node": {node.name: len(node.pods) for node in nodes}}

    def add_pod(self, state, pod, other, node):
        state[self.key]["by node"][node.name] += 1

    def remove_pod(self, state, pod, other, node):
        state[self.key]["by node"][node.name] -= 1

    def filter_node(self, state, pod, node):
        return NO if state[self.key]["by node"][node.name] else None


class ShallowClone(OnePerNode):
    key = StateKey("counts", clone=dict)


class CountsOnInstance(Plugin):
    def pre_filter(self, state, pod, nodes):
        self.counts = {node.name: len(node.pods) for node in nodes}

    def add_pod(self, state, pod, other, node):
        self.counts[node.name] += 1

    def remove_pod(self, state, pod, other, node):
        self.counts[node.name] -= 1

    def filter_node(self, state, pod, node):
        return NO if self.counts[node.name] else None


class Seats(Plugin):
    def setup(self):
        self.held = {}

    def filter(self, state, pod, nodes):
        return NO if pod.labels.get("licence") == "matlab" and len(self.held) >= 20 else None

    def reserve(self, state, pod, node_name):
        if pod.labels.get("licence") == "matlab":
            self.held[pod.uid] = node_name

    def unreserve(self, state, pod, node_name):
        self.held.pop(pod.uid, None)


class ForgetsToRelease(Seats):
    def unreserve(self, state, pod, node_name):
        self.held.pop(pod.name, None)


class AssumesReserveRan(Seats):
    def unreserve(self, state, pod, node_name):
        if pod.labels.get("licence") == "matlab":
            del self.held[pod.uid]


class LeaksSlowly(Plugin):
    used = 0

    def reserve(self, state, pod, node_name):
        if self.used >= 100:
            return NO
        self.used += 1
        return None


class GivesBackWhatItNeverTook(Plugin):
    def setup(self):
        self.used = Counter()

    def filter_node(self, state, pod, node):
        return NO if self.used[node.name] >= 2 else None

    def reserve(self, state, pod, node_name):
        self.used[node_name] += 1

    def unreserve(self, state, pod, node_name):
        self.used[node_name] -= 1


class Disk(Plugin):
    def events_to_register(self):
        return [
            Hint(Node, Action.ADD | Action.UPDATE_NODE_LABEL, self._helps),
            Hint(Pod, Action.UPDATE_POD_LABEL),
        ]

    def sharing_key(self, pod):
        return pod.labels.get("disk"), pod.labels.get("tier")

    def filter(self, state, pod, nodes):
        if (disk := pod.labels.get("disk")) is None or pod.labels.get("tier") == "batch":
            return None
        return NO.where(~nodes.label("disk").isin([disk]))

    def _helps(self, pod, old, new):
        return new.labels.get("disk") == pod.labels.get("disk")


class AwaitsItsAnswer(Disk):
    async def pre_filter(self, state, pod, nodes):
        await asyncio.sleep(0.01)


class HintSkipsUpdates(Disk):
    def _helps(self, pod, old, new):
        return old is None


class HintNamesTooFew(Disk):
    def events_to_register(self):
        nodes = Hint(Node, Action.ADD | Action.UPDATE_NODE_LABEL, names=lambda pod: ["other"])
        return [nodes, Hint(Pod, Action.UPDATE_POD_LABEL)]


class NoHintForNewNodes(Disk):
    def events_to_register(self):
        return [Hint(Node, Action.UPDATE_NODE_LABEL), Hint(Pod, Action.UPDATE_POD_LABEL)]


class NoHintForDeletedPods(OnePerNode):
    def events_to_register(self):
        return [Hint(Node, Action.ADD)]


class KeyLacksALabel(Disk):
    def sharing_key(self, pod):
        return pod.labels.get("disk")


class KeyLacksTheNamespace(Plugin):
    def sharing_key(self, pod):
        return pod.labels

    def filter_node(self, state, pod, node):
        return NO if any(other.namespace != pod.namespace for other in node.pods) else None


class Lanes(Plugin):
    """A node's bandwidth is split into equal lanes, and a pod takes its share from one of them."""

    BANDWIDTH, LANES = "example.com/bandwidth", "example.com/lanes"

    def events_to_register(self):
        return [Hint(Node, Action.ADD | Action.UPDATE_NODE_ALLOCATABLE), *self._pod_hints()]

    def _pod_hints(self):
        return [Hint(Pod, Action.DELETE, lambda pod, old, new: self.BANDWIDTH in old.requests)]

    def filter_node(self, state, pod, node):
        if not (wanted := pod.requests.get(self.BANDWIDTH)):
            return None
        lanes = node.allocatable(self.LANES)
        free = [node.allocatable(self.BANDWIDTH) // lanes for _ in range(lanes)] or [0]
        for other in node.pods:
            free[free.index(max(free))] -= other.requests.get(self.BANDWIDTH, 0)
        return NO if max(free) < wanted else None


class LanesWithNoPodHint(Lanes):
    def _pod_hints(self):
        return []


class LanesWithAHintForNewPods(Lanes):
    def _pod_hints(self):
        return [Hint(Pod, Action.ADD)]


class LanesWhoseHintSkips(Lanes):
    def _pod_hints(self):
        return [Hint(Pod, Action.DELETE, lambda pod, old, new: False)]


class LargeLimit(Disk):
    limit = 100

    def filter(self, state, pod, nodes):
        if max(len(node.pods) for node in nodes) >= self.limit:
            return NO
        return super().filter(state, pod, nodes)


class LimitOutOfReach(LargeLimit):
    limit = 5000


class ReadsAnOddAnnotation(Disk):
    def pre_filter(self, state, pod, nodes):
        windows = [node.annotations.get("example.com/window", "") for node in nodes]
        return NO if any(window.count(":") == 2 for window in windows) else None


class TwoAtReserve(Plugin):
    def events_to_register(self):
        return [Hint(Pod, Action.DELETE)]

    def reserve(self, state, pod, node_name):
        return NO if len(self.handle.cluster.node(node_name).pods) > 2 else None


class NoHintAtReserve(TwoAtReserve):
    def events_to_register(self):
        return [Hint(Node, Action.ADD)]


class ApprovedAtPermit(Plugin):
    def events_to_register(self):
        return [Hint(Pod, Action.UPDATE_POD_LABEL, self._helps)]

    def _helps(self, pod, old, new):
        return new.labels.get("approved") == "yes"

    def permit(self, state, pod, node_name):
        return None if pod.labels.get("approved") == "yes" else NO


class HintSkipsAtPermit(ApprovedAtPermit):
    def _helps(self, pod, old, new):
        return old.labels.get("approved") == "yes"


class RejectsTheFirstTries(Plugin):
    def setup(self):
        self.tries = Counter()

    def events_to_register(self):
        return []

    def reserve(self, state, pod, node_name):
        self.tries[pod.name[0]] += 1
        return NO if self.tries[pod.name[0]] < 12 else None


class GatedUntilASpare(Plugin):
    def events_to_register(self):
        return [Hint(Node, Action.ADD)]

    def pre_enqueue(self, pod):
        return NO if len(self.handle.cluster.nodes) < 2 else None


class NoHintForItsGate(GatedUntilASpare):
    def events_to_register(self):
        return []


class ReturnsABool(Plugin):
    def filter_node(self, state, pod, node):
        return True


class MaskOfOneNode(Plugin):
    def filter(self, state, pod, nodes):
        return NO.where(np.ones(len(nodes) + 1, bool))


class ScoresText(Plugin):
    def score_node(self, state, pod, node):
        return "high"


class ReportsItsOwnErrors(Plugin):
    def pre_filter(self, state, pod, nodes):
        return Status.error("no answer; return later") if pod.name == "plain-pod" else None

    def score_node(self, state, pod, node):
        return Status.error("invalid score") if pod.requests.get("cpu") else 1


class GateSpec(Struct):
    open: bool = False


class Gate(Object):
    KIND = Kind("example.com/v1", "Gate", "gates", namespaced=False)

    spec: GateSpec = GateSpec()


class Gatekeeper(Plugin):
    def events_to_register(self):
        return [Hint(Gate, Action.ADD | Action.UPDATE, lambda pod, old, new: new.spec.open)]

    def pre_filter(self, state, pod, nodes):
        gate = self.handle.cluster.objects(Gate).get("main")
        return None if gate and gate.spec.open else Status.unresolvable("the gate is shut")


class NoHintForGateUpdates(Gatekeeper):
    def events_to_register(self):
        return [Hint(Gate, Action.ADD)]


class ScoresMillicores(Plugin):
    def score(self, state, pod, nodes):
        return nodes.free("cpu")


class ScoresBelowZero(Plugin):
    def score_node(self, state, pod, node):
        return 100 - 10 * len(node.pods)


class ScoresALabel(Plugin):
    def score_node(self, state, pod, node):
        return 10 * int(node.labels.get("example.com/generation", "0"))


class AsksAServer(Plugin):
    async def pre_filter(self, state, pod, nodes):
        await asyncio.sleep(0.2)


class NeedsALabel(Plugin):
    def filter_node(self, state, pod, node):
        return NO if pod.labels["team"] != node.labels.get("team") else None


class KeepsStatistics(Plugin):
    """Totals, a peak, a log and a note of the last node are not data about one pod."""

    def setup(self):
        self.reserved, self.peak, self.history, self.last = 0, 0, [], None

    def reserve(self, state, pod, node_name):
        self.reserved += 1
        self.peak = max(self.peak, pod.requests.get("cpu", 0))
        self.history.append(pod.name)
        self.last = node_name

    def unreserve(self, state, pod, node_name):
        if self.last == node_name:
            self.last = None

    def post_bind(self, state, pod, node_name):
        log.info("Bound", reserved=self.reserved, peak=self.peak)


class TakesTurns(Plugin):
    turn = 0

    def score(self, state, pod, nodes):
        self.turn += 1
        return 100 * (np.arange(len(nodes)) == self.turn % len(nodes))


class RollsDice(Plugin):
    def score_node(self, state, pod, node):
        return random.randint(0, 100)
