"""A simulated cluster that comes to rest after each change, for tests of the controllers."""

import json
import re
from collections import Counter
from types import SimpleNamespace
from uuid import NAMESPACE_OID, uuid5

import pytest

from kubesched.manifests import load
from kubesched.manifests.kinds import known_classes
from kubesched.manifests.parser import Parser
from kubesched.objects import Pod
from kubesched.scheduler.config import load_config
from kubesched.simulate.readiness import is_active, is_ready
from kubesched.simulate.simulation import Simulation
from tests.support.manifests import dumped, load_objects

_UID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class World:
    def __init__(self, folder, *objects, paths=(), **options):
        manifests = load(paths, **options) if paths else load_objects(folder, *objects, **options)
        self._given = {obj.uid for obj in manifests.objects}
        self._simulation = Simulation(load_config())
        self._api = self._simulation.api
        self.pause_after = None
        """Virtual seconds to run after a change; None is until it comes to rest."""
        self.created = []
        """The pods that were not in the input, as they were made."""
        self.counts = []
        """How many pods were active, and how many ready, after each change to one."""
        self._api.subscribe(Pod, self._record)
        self._simulation.load(manifests)
        self._simulation.run()

    @property
    def pods(self):
        return {pod.name: pod for pod in self._api.objects(Pod)}

    @property
    def findings(self):
        controllers = self._simulation.controllers
        return SimpleNamespace(
            stalled=controllers.workloads.stalls(),
            refused=controllers.refusals(),
            retired=list(controllers.retired.values()),
            unready=controllers.nodes.unready(),
        )

    @property
    def kubelet(self):
        return self._simulation.controllers.kubelet

    def find(self, kind, name):
        return self._api.find(known_classes()[kind], name, "default")

    def running(self):
        """How many ready pods there are of each image."""
        return Counter(pod.spec.containers[0].image for pod in self.pods.values() if is_ready(pod))

    def dump(self):
        """With other UIDs than a simulation would give out, as a real dump has."""
        classes = known_classes().values()
        self._simulation.controllers.workloads.write_statuses()
        text = json.dumps([dumped(obj.raw) for cls in classes for obj in self._api.objects(cls)])
        return json.loads(_UID.sub(lambda uid: str(uuid5(NAMESPACE_OID, uid[0])), text))

    def apply(self, raw):
        self.change(self._simulation.controllers.apply, Parser().parse(raw, "test"))

    def put(self, obj):
        self.change(self._api.put, obj)

    def remove(self, obj):
        self.change(self._api.remove, obj)

    def evict(self, pod):
        self._api.mark_disrupted(pod, "EvictionByEvictionAPI")
        self.delete(pod)

    def delete(self, pod):
        self.change(self._api.terminate, pod)

    def close(self):
        self._simulation.close()

    def change(self, write, obj):
        write(obj)
        seconds = self.pause_after
        self._simulation.run(None if seconds is None else self._simulation.clock.now() + seconds)

    def _record(self, old, new):
        if old is None and new.uid not in self._given:
            self.created.append(new)
        pods = self._api.objects(Pod)
        self.counts.append((sum(map(is_active, pods)), sum(map(is_ready, pods))))


@pytest.fixture
def world(tmp_path):
    worlds = []

    def start(*objects):
        worlds.append(World(tmp_path, *objects))
        return worlds[-1]

    yield start
    for each in worlds:
        each.close()
