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


class DeafToNewNodes(Disk):
    def events_to_register(self):
        return [Hint(Node, Action.UPDATE_NODE_LABEL), Hint(Pod, Action.UPDATE_POD_LABEL)]


class DeafToDepartures(OnePerNode):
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


class DeafToGateUpdates(Gatekeeper):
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
