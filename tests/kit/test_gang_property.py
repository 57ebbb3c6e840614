"""Random gangs, priorities, topologies, quotas and deletions, against a count made here."""

import math
import random
from collections import Counter

import pytest

from kubesched import Pod
from kubesched.plugins.capacityscheduling import CapacityScheduling
from kubesched.plugins.coscheduling import LABEL, REQUIRED_TOPOLOGY
from kubesched.plugins.queueing import FairShare
from kubesched.testing import node, pod
from tests.kit.test_capacity_scheduling import quota
from tests.kit.test_coscheduling import FLUSHED, cluster_of, group, holding, members

CPUS = 4


class Story:
    def __init__(self, seed, teams=""):
        self.chance = chance = random.Random(seed)
        self.racks = {f"n{n}": f"r{chance.randrange(3)}" for n in range(chance.randint(3, 6))}
        nodes = [node(name, cpu=CPUS, labels={"rack": rack}) for name, rack in self.racks.items()]
        plugins = [FairShare] * (seed % 2) + [CapacityScheduling] * bool(teams)
        self.cluster = cluster_of(0, *nodes, plugins=plugins)
        self.minimums = {}
        self.guarantees = {team: chance.randint(0, 2 * len(nodes)) for team in teams}
        self.maximums = {team: n + chance.randint(0, 8) for team, n in self.guarantees.items()}
        self.cluster.add(*(quota(t, self.guarantees[t], self.maximums[t]) for t in teams))

    def arrive(self, name):
        chance = self.chance
        spec = {"terminationGracePeriodSeconds": chance.choice([0, 3, 30])}
        fields = {"cpu": chance.randint(1, CPUS), "priority": chance.randrange(3), "spec": spec}
        space = (
            chance.choice([*self.guarantees] * 2 + ["default"]) if self.guarantees else "default"
        )
        fields["namespace"] = space
        if chance.random() < 0.3:
            self.cluster.add(pod(name, **fields))
            return
        self.minimums[name] = minimum = chance.randint(1, 5)
        annotations = {REQUIRED_TOPOLOGY: "rack"} if chance.random() < 0.4 else None
        size = minimum + chance.choice([0, 0, 1, 2])
        objects = [group(name, minimum, space)]
        objects += members(name, size, annotations=annotations, **fields)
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

    def used(self):
        used = Counter()
        for each in self.cluster.all(Pod):
            if each.spec.node_name and each.namespace in self.guarantees:
                used[each.namespace] += each.requests["cpu"] // 1000
        return used

    def quota_for(self, sample):
        """How many more like it the quotas allow."""
        if (team := sample.namespace) not in self.guarantees:
            return math.inf
        used = self.used()
        left = min(self.maximums[team] - used[team], sum(self.guarantees.values()) - used.total())
        return 1000 * left // sample.requests["cpu"]

    def run_for(self, seconds):
        """In steps, to see the quotas while victims leave."""
        for step in [*[1] * min(seconds, 5), max(0, seconds - 5)]:
            self.cluster.run_for(step)
            used = self.used()
            assert all(used[team] <= most for team, most in self.maximums.items())
            assert used.total() <= sum(self.guarantees.values())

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
                room = min(room, self.quota_for(pods[0]))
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


@pytest.mark.parametrize("seed", [*range(10), 40])
def test_quotas_hold_and_gangs_stay_whole_when_a_team_takes_its_share_back(seed):
    story = Story(seed, teams="abc")
    cluster, teams = story.cluster, story.guarantees
    for step in range(14):
        seen, calm, before = len(cluster.events), story.chance.random() < 0.6, story.used()
        for n in range(1 if calm else 3):
            story.delete() if story.chance.random() < 0.25 else story.arrive(f"w{step}x{n}")
            story.run_for(0 if calm else story.chance.choice([0, 1, 10]))
        story.run_for(130)
        story.check()
        events = cluster.events[seen:]
        ran = {each.regarding.uid: each.regarding for each in events if each.reason == "Scheduled"}
        for each in ran.values():
            before[each.namespace] += each.requests["cpu"] // 1000
        evictions = [
            (each.regarding, each.related) for each in events if each.reason == "Preempted"
        ]
        for victim, preemptor in evictions:
            if victim.namespace == preemptor.namespace:
                assert victim.priority < preemptor.priority
            else:
                assert preemptor.namespace in teams
                assert before[victim.namespace] > teams[victim.namespace]
        if calm and len({p.labels.get(LABEL, p.name) for _, p in evictions}) == 1:
            top = max((each.priority for each in ran.values()), default=0)
            assert all(p.uid in ran or p.priority < top for _, p in evictions)
