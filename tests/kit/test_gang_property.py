"""Random gangs, priorities, topologies and deletions, against a count made here."""

import random
from collections import Counter

import pytest

from kubesched import Pod
from kubesched.plugins.coscheduling.gangs import LABEL, REQUIRED_TOPOLOGY
from kubesched.plugins.fairshare import FairShare
from kubesched.testing import node, pod
from tests.kit.test_coscheduling import FLUSHED, cluster_of, group, holding, members

CPUS = 4


class Story:
    def __init__(self, seed):
        self.chance = chance = random.Random(seed)
        self.racks = {f"n{n}": f"r{chance.randrange(3)}" for n in range(chance.randint(3, 6))}
        nodes = [node(name, cpu=CPUS, labels={"rack": rack}) for name, rack in self.racks.items()]
        self.cluster = cluster_of(0, *nodes, plugins=[FairShare] * (seed % 2))
        self.minimums = {}

    def arrive(self, name):
        chance = self.chance
        spec = {"terminationGracePeriodSeconds": chance.choice([0, 3, 30])}
        fields = {"cpu": chance.randint(1, CPUS), "priority": chance.randrange(3), "spec": spec}
        if chance.random() < 0.3:
            self.cluster.add(pod(name, **fields))
            return
        self.minimums[name] = minimum = chance.randint(1, 5)
        annotations = {REQUIRED_TOPOLOGY: "rack"} if chance.random() < 0.4 else None
        size = minimum + chance.choice([0, 0, 1, 2])
        objects = [group(name, minimum), *members(name, size, annotations=annotations, **fields)]
        chance.shuffle(objects)
        for each in objects:
            self.cluster.add(each)
            if chance.random() < 0.2:
                self.cluster.run()

    def delete(self):
        workloads = list(self.workloads().values())
        for each in self.chance.choice(workloads) if workloads else ():
            self.cluster.delete(Pod, each.key)

    def workloads(self):
        by_name = {}
        for each in self.cluster.all(Pod):
            by_name.setdefault(each.labels.get(LABEL, each.name), []).append(each)
        return by_name

    def room_for(self, sample, rack):
        """How many more like it fit, with nobody evicted."""
        used = Counter()
        for each in self.cluster.all(Pod):
            used[each.spec.node_name] += each.requests["cpu"]
        names = [name for name, its in self.racks.items() if rack in (None, its)]
        return sum((1000 * CPUS - used[name]) // sample.requests["cpu"] for name in names)

    def check(self):
        assert (holding(self.cluster), self.cluster.metric(FLUSHED)) == (0, 0)
        for name, pods in self.workloads().items():
            minimum = self.minimums.get(name, 1)
            nodes = [each.spec.node_name for each in pods if each.spec.node_name]
            assert not nodes or len(nodes) >= minimum, f"{name} is bound below its minimum"
            assert not any(each.status.nominated_node_name for each in pods), f"{name} is stuck"
            racks = [None]
            if REQUIRED_TOPOLOGY in pods[0].annotations:
                racks = {self.racks[each] for each in nodes or self.racks}
                assert len(racks) == 1 or not nodes, f"{name} is in several racks"
            if len(nodes) < len(pods) >= minimum:
                room = max(self.room_for(pods[0], rack) for rack in racks)
                assert room < (1 if nodes else minimum), f"{name} fits, and still waits"


@pytest.mark.parametrize("seed", [*range(24), 50])
def test_gangs_stay_whole_and_evict_only_to_run(seed):
    story = Story(seed)
    cluster = story.cluster
    for step in range(14):
        seen, calm = len(cluster.events), story.chance.random() < 0.6
        for n in range(1 if calm else 3):
            story.delete() if story.chance.random() < 0.3 else story.arrive(f"w{step}x{n}")
            cluster.run_for(0 if calm else story.chance.choice([0, 1, 10]))
        cluster.run_for(130)
        story.check()
        evictions = [each for each in cluster.events[seen:] if each.reason == "Preempted"]
        ran = {each.regarding.uid for each in cluster.events[seen:] if each.reason == "Scheduled"}
        top = max((each.related.priority for each in evictions), default=0)
        # A preemptor may lose the room to one of higher priority, or be deleted meanwhile.
        for each in evictions if calm else ():
            assert each.related.uid in ran or each.related.priority < top
