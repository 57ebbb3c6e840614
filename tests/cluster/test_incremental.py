"""After any sequence of changes, what is kept incrementally equals a count from scratch."""

import random

import numpy as np
import pytest

from kubesched import Node, Pod, Selector, requested_by
from kubesched.cluster import ClusterState
from kubesched.objects import NodeSelector, NodeSelectorTerm, Requirement
from kubesched.objects.quantity import MAX_AMOUNT
from kubesched.testing import node, pod

RESOURCES = ["cpu", "memory", "pods", "a.io/gpu"]
SELECTORS = [
    Selector(),
    Selector.from_labels({"app": "a"}),
    Selector.from_labels({"app": "b", "tier": "x"}),
    Selector((Requirement("app", "In", ("a", "c")), Requirement("tier", "DoesNotExist"))),
    Selector((Requirement("tier", "NotIn", ("x",)),)),
]
NODE_SELECTORS = [
    NodeSelector((NodeSelectorTerm((Requirement("rack", operator, values),)),))
    for operator, values in [("In", ("1",)), ("NotIn", ("2",)), ("Gt", ("1",)), ("Exists", ())]
]


def room(nodes):
    return sum(nodes.free(name) for name in RESOURCES) - nodes.requested_for_score("memory")


def annotation_keys(placed):
    return list(placed.annotations)


class World:
    """Makes random changes, and remembers in plain dicts what must be true."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.node_count = self.random.choice([4, 150])
        self.cluster = ClusterState()
        self.tally = self.cluster.tally(annotation_keys)
        self.nodes, self.pods, self.assumed, self.nominated = {}, {}, {}, {}

    def some(self, **choices):
        picked = {key: self.random.choice([None, *values]) for key, values in choices.items()}
        return {key: value for key, value in picked.items() if value is not None}

    def node_name(self):
        return f"n{self.random.randrange(self.node_count)}"

    def put_node(self):
        new = node(
            self.node_name(),
            cpu=self.random.randint(1, 8),
            resources=self.some(**{"a.io/gpu": [1, 2]}),
            labels=self.some(rack="123"),
            taints=self.random.choice([[], ["a:NoSchedule"], ["b:PreferNoSchedule"]]),
        )
        self.nodes[new.name] = new
        self.cluster.apply(new)

    def delete_node(self):
        if self.nodes:
            self.cluster.apply(self.nodes.pop(self.random.choice(list(self.nodes))), deleted=True)

    def put_pod(self):
        number = self.random.randrange(2 * self.node_count)
        new = pod(
            f"p{number}",
            namespace=f"ns{number % 2}",
            cpu=self.random.choice(["100m", 1]),
            resources=self.some(**{"a.io/gpu": [1], "memory": ["1Gi"]}),
            labels=self.some(app="abc", tier="xy"),
            annotations=self.some(k1="v", k2="v"),
            priority=number % 3,
            on=self.random.choice([None, self.node_name(), self.node_name()]),
        )
        meta = self.some(deletionTimestamp=["2025-01-01T00:00:00Z"])
        new = new.patched({"metadata": meta | {"uid": f"{number}-{self.random.randrange(2)}"}})
        old = self.pods.get(new.name)
        if new.spec.node_name or (old and (old.uid != new.uid or old.spec.node_name)):
            self.assumed.pop(new.name, None)
            self.nominated.pop(new.name, None)
        self.pods[new.name] = new
        self.cluster.apply(new)

    def delete_pod(self):
        if self.pods:
            name = self.random.choice(list(self.pods))
            self.cluster.apply(self.pods.pop(name), deleted=True)
            self.assumed.pop(name, None)
            self.nominated.pop(name, None)

    def decide(self):
        pending = [each for each in self.pods.values() if not each.spec.node_name]
        if not pending:
            return
        chosen, where = self.random.choice(pending), self.node_name()
        if chosen.name in self.assumed:
            self.cluster.forget(self.assumed.pop(chosen.name))
        elif self.random.random() < 0.5:
            self.assumed[chosen.name] = self.cluster.assume(chosen, where)
            self.nominated.pop(chosen.name, None)
        else:
            self.cluster.nominate(chosen, where)
            self.nominated[chosen.name] = where

    def step(self):
        steps = [self.put_node, self.delete_node, self.put_pod, self.delete_pod, self.decide]
        self.random.choices([*steps, self.cluster.age_caches], [8, 2, 12, 3, 5, 1])[0]()

    def placed_on(self, name):
        placed = [*self.pods.values(), *self.assumed.values()]
        return [each for each in placed if each.spec.node_name == name]

    def check(self, view, pods_on):
        held = [pods_on(name) for name in view.names]
        nodes = [self.nodes[name] for name in view.names]

        def expect(column, value_of):
            assert column.tolist() == [sum(map(value_of, pods)) for pods in held]

        for name in RESOURCES:
            expect(view.requested(name), lambda p, r=name: ({"pods": 1} | p.requests).get(r, 0))
            assert view.allocatable(name).tolist() == [n.allocatable.get(name, 0) for n in nodes]
            offered = [each.allocatable.get(name, 0) for each in self.nodes.values()] or [0]
            assert view.allocatable_range(name) == (min(offered), max(offered))
            for amount in {0, 1, *view.free(name).tolist(), *(view.free(name) + 1).tolist()}:
                short, found = view.free(name) < amount, view.short_of(name, amount)
                assert found.tolist() == short.tolist() if short.any() else found is None
        assert view.memo("room", room).tolist() == room(view).tolist()
        for selector in self.random.sample(SELECTORS, 2):
            expect(
                view.count(self.cluster.select(selector)), lambda p, s=selector: s.matches(p.labels)
            )
            expect(
                view.count(self.cluster.select(selector, ["ns0"], terminating=False)),
                lambda p, s=selector: (
                    s.matches(p.labels) and p.namespace == "ns0" and not p.terminating
                ),
            )
        expect(view.count(self.tally["k1"]), lambda p: "k1" in p.annotations)
        annotated = [[each for each in pods if "k1" in each.annotations] for pods in held]
        for name in RESOURCES:
            sums = view.requested_by(self.tally["k1"], name).tolist()
            assert sums == [requested_by(pods, name) for pods in annotated]
        for selector in NODE_SELECTORS:
            assert view.matching(selector).tolist() == [selector.matches(n) for n in nodes]
        racks = [each.labels.get("rack") for each in self.nodes.values()]
        assert view.label("rack").everywhere == all(racks)
        assert view.label("rack").unique == (all(racks) and len(set(racks)) == len(racks))
        plain = pod("plain")
        tolerated = [not plain.untolerated(n.spec.taints) for n in nodes]
        assert view.tolerated_by(plain).tolist() == tolerated
        assert [{p.uid for p in each.pods} for each in view] == [{p.uid for p in h} for h in held]

    def check_all(self):
        view = self.cluster.nodes
        assert sorted(view.names) == sorted(self.nodes)
        self.check(view, self.placed_on)
        some = view.select(np.array([self.random.random() < 0.6 for _ in view], np.bool_))
        placed = some.placed_pods()
        listed = zip(placed.ids, placed.positions, strict=True)
        assert sorted((some[at].name, some.pod(id).uid) for id, at in listed) == sorted(
            (name, each.uid) for name in some.names for each in self.placed_on(name)
        )
        emptied = some.without(some.pods_below(2).ids)

        def staying(name):
            return [each for each in self.placed_on(name) if each.priority >= 2]

        def nominees(name, lowest=1):
            pods = [self.pods[each] for each, where in self.nominated.items() if where == name]
            return [each for each in pods if each.priority >= lowest]

        self.check(emptied, staying)
        self.check(some._without_lower(2), staying)
        found = emptied.with_nominees(pod("new", priority=1))
        with_nominees = [] if found is None else found[1].names
        assert with_nominees == [name for name in some.names if nominees(name)]
        if found is not None:
            self.check(found[1], lambda name: staying(name) + nominees(name))
            self.check(found[1].without(self.pods.values()), lambda name: [])
            self.check(found[1]._plus_nominees(pod("new")), lambda n: staying(n) + nominees(n, 0))
        # As in a reprieve: pods come back, and some of them go again.
        lower = some.pods_below(2).ids
        back, gone_again = lower[::2], lower[::4]
        world = emptied._changed(back, lower[:0])
        world.requested("cpu")
        world = world._changed(lower[:0], gone_again)
        spared = [some.pod(id) for id in back[1::2]]
        self.check(world, lambda n: staying(n) + [p for p in spared if p.spec.node_name == n])


@pytest.mark.parametrize("seed", range(12))
def test_columns_counts_and_caches_equal_a_rebuild(seed):
    world = World(seed)
    for _ in range(25):
        for _ in range(world.node_count // 4 + 3):
            world.step()
            nodes = world.cluster.nodes
            assert nodes.memo("room", room).tolist() == room(nodes).tolist()
            kept, fresh = nodes._without_lower(2), nodes.without(nodes.pods_below(2))
            assert kept.requested("cpu").tolist() == fresh.requested("cpu").tolist()
            asking = world.random.choice([pod("new", priority=1), *world.pods.values()])
            ahead = [
                each.spec.node_name
                for each in world.cluster.nominees()
                if each.priority >= asking.priority and each.uid != asking.uid
            ]
            added = kept._plus_nominees(asking).requested("pods") - kept.requested("pods")
            assert added.tolist() == [ahead.count(name) for name in nodes.names]
        world.check_all()

    for kind in (Pod, Node):
        for each in list(world.cluster.objects(kind)):
            world.cluster.apply(each, deleted=True)
    world.cluster.age_caches()
    world.cluster.age_caches()
    assert not any(world.cluster.sizes().values())
    assert not world.tally.keys()


def test_totals_saturate_and_come_back_exactly():
    cluster = ClusterState()
    cluster.apply(node("n", memory="1Gi"))
    huge = [
        pod(f"p{i}", memory="50E", on="n").patched({"metadata": {"uid": f"{i}"}})
        for i in range(300)
    ]
    for each in huge:
        cluster.apply(each)
    assert cluster.nodes.free("memory")[0] < -MAX_AMOUNT

    for each in huge:
        cluster.apply(each, deleted=True)
    assert cluster.nodes.free("memory")[0] == 2**30


def test_a_plugin_cannot_change_a_column_by_accident():
    cluster = ClusterState()
    cluster.apply(node("n"))
    room = cluster.nodes.allocatable("cpu")
    with pytest.raises(ValueError, match="read-only"):
        room -= 1


def test_an_assumption_outlives_a_stale_report_but_not_a_later_one():
    cluster = ClusterState()
    store = cluster.objects(Node)

    def version(number, mark):
        return node("n", labels={"is": mark}).patched({"metadata": {"resourceVersion": number}})

    cluster.apply(version("5", "first"))
    store.assume(version("7", "assumed"))
    cluster.apply(version("6", "stale"))
    assert (store.get("n").labels["is"], store.observed("n").labels["is"]) == ("assumed", "stale")
    cluster.apply(version("8", "later"))
    store.restore(version("7", "assumed"))
    assert store.get("n").labels["is"] == "later"


def test_a_node_column_outlasts_idle_time_until_nodes_change():
    cluster, reads = ClusterState(), []
    cluster.apply(node("a"))
    cluster.nodes.column(reads.append)
    for _ in range(3):
        cluster.age_caches()
    cluster.nodes.column(reads.append)
    assert (len(reads), cluster.has_caches_to_age) == (1, False)
    for name in "bc":
        cluster.apply(node(name))
        cluster.age_caches()
    assert cluster.sizes()["cache_entries"] == 0
