"""The real core on virtual time, with no flush, and the steps that a sequence is made of.

A step is a method's name and its arguments. One whose target is missing does nothing, so any
part of a sequence is a sequence too.
"""

import asyncio
import math
from collections import defaultdict, deque
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from kubesched import Features, Hint, Object, Plugin, Pod, Status
from kubesched.manifests import Manifests
from kubesched.objects import Kind
from kubesched.queue import Place
from kubesched.scheduler import Observer
from kubesched.scheduler.config import implied_document, load_config
from kubesched.simulate.controllers.claims import PodClaims
from kubesched.simulate.controllers.context import ControllerContext
from kubesched.simulate.controllers.volumes import Volumes
from kubesched.simulate.simulation import Simulation
from tests.support.topology import ZONE
from tests.wakeups import oracle
from tests.wakeups.makers import CLASSES, make, owned_by
from tests.wakeups.oracle import Violation

# Longer than any backoff, delay, lag or finite grace period.
_QUIET_SECONDS = 12
_ROUNDS_TO_SETTLE = 30
_MAX_MOVES = 2000


class Setup(NamedTuple):
    precise: bool = True
    without: str = ""
    """A default plugin to disable."""
    default_spread: bool = False
    undeclared_plugin: bool = False
    """Whether the profile has a PreFilter plugin that declares no sharing key."""
    release: str = "1.34"


class Signal(Object, frozen=True):
    KIND = Kind("example.com/v1", "Signal", "signals", namespaced=False)


class Injector(Plugin):
    """Delays, fails or rejects the next pod at a point, once for each `inject` step."""

    name = "Injector"
    world = None

    def events_to_register(self):
        return [Hint(Signal)]

    def pre_filter(self, state, pod, nodes):
        return self._inject("pre_filter")

    def reserve(self, state, pod, node_name):
        return self._inject("reserve")

    def permit(self, state, pod, node_name):
        if not self.world.faults["permit"]:
            return None
        outcome, seconds = self.world.faults["permit"].popleft()
        self.world.api.later(seconds, lambda: self._end_wait(pod, outcome))
        return Status.wait(60)

    def pre_bind(self, state, pod, node_name):
        return self._inject("pre_bind")

    def bind(self, state, pod, node_name):
        return self._inject("bind", Status.skip())

    def _inject(self, point, passing=None):
        if self.world.checking or not self.world.faults[point]:
            return passing
        return self._after(*self.world.faults[point].popleft(), passing)

    async def _after(self, outcome, seconds, passing):
        await asyncio.sleep(seconds)
        if outcome == "reject":
            self._send_signal()
            return Status.unschedulable("injected")
        return Status.error("injected") if outcome == "error" else passing

    def _end_wait(self, pod, outcome):
        if (waiting := self.handle.waiting_pod(pod)) is None:
            return
        if outcome == "pass":
            waiting.allow(self.name)
        else:
            self._send_signal()
            waiting.reject(self.name, "injected")

    def _send_signal(self):
        """The event that wakes the pods which this plugin has rejected."""
        self.world.api.put(Signal.from_dict({"metadata": {"name": "go"}}))


class InjectorWithKey(Injector):
    name = "Injector"

    def sharing_key(self, pod):
        return None


@cache
def configuration(setup, injector):
    plugins = [Injector if setup.undeclared_plugin else InjectorWithKey] if injector else []
    document = implied_document(plugins)
    profile = document["profiles"][0]
    profile["pluginConfig"] = [{"name": "VolumeBinding", "args": {"bindTimeoutSeconds": 8}}]
    if setup.without:
        profile["plugins"]["multiPoint"]["disabled"] = [{"name": setup.without}]
    if setup.default_spread:
        hard = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"}
        args = {"defaultingType": "List", "defaultConstraints": [hard]}
        profile["pluginConfig"].append({"name": "PodTopologySpread", "args": args})
    config = load_config(document, plugins, features=Features.of(setup.release))
    return replace(config, queue=replace(config.queue, max_in_pool=math.inf, precise=setup.precise))


class _Moves(Observer):
    count = 0

    def moved(self, queued, before, cause):
        self.count += 1
        if self.count > _MAX_MOVES:
            raise Violation("hot loop", f"{queued.pod.key} never comes to rest")


class World(Simulation):
    def __init__(self, setup):
        self.faults = defaultdict(deque)
        self.checking = False
        self._moves = _Moves()
        self._lags = {}
        self._in_transit = defaultdict(deque)
        self._reference = configuration(setup, injector=False)
        self._may_be_overfull = set()
        super().__init__(configuration(setup, injector=True), observers=[self._moves])
        (self.framework,) = self.scheduler.frameworks.values()
        self.framework.plugins["Injector"].world = self
        # No workload controllers: pods come and go only by steps, and outlive their nodes.
        self.controllers = ControllerContext(self.api, Manifests([]))
        PodClaims(self.controllers)
        # A driver that is full, and whose reports the scheduler does not read, is retried for ever.
        Volumes(self.controllers).provisioner._capacities.has_room = lambda *_, **__: True

    def take(self, step):
        getattr(self, step[0])(*step[1:])

    def add(self, kind, name, options):
        """In place of any object that has the name."""
        made = make(kind, name, options)
        self.delete(kind, made.key)
        self._allow_overfull(self.api.add(made))

    def patch(self, kind, key, patch):
        if found := self._find(kind, key):
            changed = self.api.change(found, patch)
            if "status" in patch or "containers" in patch.get("spec", ()):
                self._allow_overfull(changed, anywhere=kind == "Pod")

    def delete(self, kind, key):
        if found := self._find(kind, key):
            self.api.remove(found)

    def terminate(self, key):
        """It lingers until it is deleted."""
        self.patch("Pod", key, {"metadata": {"deletionTimestamp": self.clock.timestamp()}})

    def give(self, key, kind, name):
        """As the controllers do that make a pod's own claims."""
        if pod := self._find("Pod", key):
            self.delete(kind, f"default/{name}")
            self.api.add(make(kind, name, {}).patched(owned_by("Pod", pod.name, pod.uid)))

    def inject(self, point, outcome, seconds):
        self.faults[point].append((outcome, seconds))

    def lag(self, kind, seconds):
        """From now on, the watch on this kind is late."""
        self._lags.setdefault(CLASSES[kind], seconds)

    def wait(self, seconds):
        self.run(self.clock.now() + seconds)

    def settle(self):
        """Waits for all to come to rest, and raises `Violation` if the result is wrong."""
        for _ in range(_ROUNDS_TO_SETTLE):
            self.wait(_QUIET_SECONDS / 2)
            before = self._moves.count
            self.wait(_QUIET_SECONDS / 2)
            unsettled = [each for each in self.scheduler.queue if not self._is_settled(each)]
            if not (unsettled or self._busy()) and (
                self._moves.count == before or self._any_in_error_backoff()
            ):
                break
        else:
            raise Violation("never settles", f"{[each.pod.key for each in unsettled]}")
        self.checking = True
        self.complete(oracle.check(self.scheduler, self.api, self._reference))
        self.checking = False
        overfull = oracle.overfull_nodes(self.api)
        if unexpected := overfull - self._may_be_overfull:
            raise Violation("overcommitted", f"{sorted(unexpected)}")
        self._may_be_overfull = overfull

    def _is_settled(self, queued):
        """An error that every attempt meets, such as having no nodes, is retried for ever."""
        if queued.place is Place.ERROR_BACKOFF:
            return queued.errors > 2 and oracle.always_fails(self, queued)
        # A woken group's recheck may wait out a backoff that is longer than the quiet.
        group = self.scheduler.queue.pool.group_of.get(queued)
        return group is not None and group.representative is None

    def _any_in_error_backoff(self):
        return any(each.place is Place.ERROR_BACKOFF for each in self.scheduler.queue)

    def _busy(self):
        return any(self._in_transit.values()) or self.scheduler.sizes()["binding_cycles"]

    def _allow_overfull(self, changed, anywhere=False):
        """A step may overfill a node, which is no fault of the scheduler's."""
        if anywhere:
            self._may_be_overfull |= {each.name for each in self.api.objects(CLASSES["Node"])}
        if isinstance(changed, Pod):
            self._may_be_overfull.add(changed.spec.node_name)
        elif changed.KIND.name == "Node":
            self._may_be_overfull.add(changed.name)

    def _find(self, kind, key):
        namespace, _, name = key.rpartition("/")
        return self.api.find(CLASSES[kind], name, namespace)

    def _report(self, old, new):
        kind, deliver = type(new or old), super()._report
        if kind not in self._lags:
            deliver(old, new)
            return
        self._in_transit[kind].append((old, new))
        self.api.later(self._lags[kind], lambda: deliver(*self._in_transit[kind].popleft()))
