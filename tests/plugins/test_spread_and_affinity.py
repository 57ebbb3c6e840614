"""What the two plugins that look across nodes have in common: worlds, causes and wake-ups."""

import asyncio
from itertools import count
from random import Random

import numpy as np
import pytest

from kubesched import CycleState, Namespace, Node, Pod
from kubesched.objects import Service
from kubesched.testing import Cluster, node
from tests.support.bench import Bench
from tests.support.topology import (
    APPS,
    HOST,
    NAMESPACES,
    TERMINATING,
    ZONE,
    member,
    namespace,
    random_labels,
    random_node,
    random_pod,
    service,
    spread,
    term,
)

PLUGINS = "PodTopologySpread", "InterPodAffinity"
BY_ZONE = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"}
HARD_DEFAULTS = {"PodTopologySpread": {"defaultingType": "List", "defaultConstraints": [BY_ZONE]}}


def random_bench(random, plugin, nominees=0):
    names = [f"n{index}" for index in range(random.randint(1, 6))]
    objects = [namespace("default", team=random.choice("xy")), namespace("shop", team="x")]
    objects += [random_node(random, name) for name in names]
    objects += [
        random_pod(random, f"p{index}", rules=0.15, on=random.choice(names))
        for index in range(random.randint(0, 14))
    ]
    for index in range(nominees):
        status = {"nominatedNodeName": random.choice(names)}
        objects.append(random_pod(random, f"nominee{index}", rules=0.3, status=status))
    return Bench(plugin, objects)


@pytest.mark.parametrize("plugin", PLUGINS)
def test_each_world_gets_the_answer_of_a_cluster_that_was_really_changed(plugin):
    changed_answers = 0
    for seed in range(60):
        random = Random(seed)
        bench = random_bench(random, plugin, nominees=random.choice([0, 4]))
        for _ in range(4):
            probe, nodes = random_pod(random, "probe", rules=0.7), bench.cluster.nodes
            ids = nodes.pods_below(1).ids
            order = np.array(random.sample(range(len(nodes)), random.randint(1, len(nodes))))
            view = nodes.select(order).without(ids[[random.random() < 0.6 for _ in ids]])
            if (nominated := view.with_nominees(probe)) is not None:
                view = nominated[1]
            if (answers := bench.verdicts(probe, view)) is None:
                continue
            as_it_is = bench.verdicts(probe, nodes.select(view.rows))
            changed_answers += answers != as_it_is
            worlds = [(each.name, each.removed_pods, each.added_pods) for each in view]
            for answer, world in zip(answers, worlds, strict=True):
                assert answer == really(bench, probe, *world), f"seed {seed}"
    assert changed_answers > 10


def really(bench, probe, name, removed, added):
    copies = [each.patched({"metadata": {"name": f"{each.name}-copy"}}) for each in added]
    for undo in (False, True):
        for each in removed:
            bench.put(each, deleted=not undo)
        for each in copies:
            bench.put(each, deleted=undo)
        if not undo:
            (answer,) = bench.verdicts(probe, bench.cluster.node(name).alone) or [[]]
    return answer


def test_as_upstream_a_world_without_a_terminating_peer_counts_one_fewer():
    bench = Bench(
        "PodTopologySpread",
        [
            node("a", zone="east"),
            node("b", zone="west"),
            member("stays", "web", on="a", priority=9),
            member("leaves", "web", on="a").patched(TERMINATING),
        ],
    )
    probe, a = member("new", "web", spreads=[spread("web")]), bench.cluster.node("a").alone
    assert bench.verdicts(probe, a) != [[]]
    assert bench.verdicts(probe, a.without(a.pods_below(1).ids)) == [[]]


@pytest.mark.parametrize("plugin", PLUGINS)
def test_exactly_the_refused_nodes_have_causes(plugin):
    refused = 0
    for seed in range(80):
        random = Random(seed)
        bench = random_bench(random, plugin, nominees=2)
        probe = random_pod(random, "probe", rules=0.7)
        if (verdicts := bench.verdicts(probe, bench.cluster.nodes)) is not None:
            causes = bench.causes(probe).values()
            assert list(map(bool, causes)) == list(map(bool, verdicts)), f"seed {seed}"
            refused += sum(map(bool, verdicts))
    assert refused > 30


@pytest.mark.parametrize(
    ("plugin", "rules", "name", "cause"),
    [
        (
            "PodTopologySpread",
            {"spreads": [spread("db")]},
            "b",
            (
                f"maxSkew 1 for app=db over {ZONE}",
                "east has 2 and west has 0, so the skew would be 2",
            ),
        ),
        (
            "PodTopologySpread",
            {"spreads": [spread("db", minDomains=3)]},
            "b",
            (
                f"maxSkew 1 for app=db over {ZONE}",
                "east has 2 and the minimum counts as 0 with only 2 of minDomains 3, "
                "so the skew would be 2",
            ),
        ),
        (
            "InterPodAffinity",
            {"near": [term("db", ZONE)]},
            "c",
            (f"affinity to app=db by {ZONE}", "no such pod of namespace default in west"),
        ),
        (
            "InterPodAffinity",
            {"apart": [term("db", ZONE)]},
            "b",
            (f"anti-affinity to app=db by {ZONE}", "default/db-1 and 1 more are in east"),
        ),
        (
            "InterPodAffinity",
            {},
            "a",
            (f"another pod's anti-affinity to app=web by {HOST}", "default/db-2 is on this node"),
        ),
    ],
)
def test_a_cause_gives_names_and_numbers(plugin, rules, name, cause):
    nodes = node("a", zone="east"), node("b", zone="east"), node("c", zone="west")
    pods = member("db-1", "db", on="a"), member("db-2", "db", on="a", apart=[term("web")])
    (found,) = Bench(plugin, nodes + pods).causes(member("new", "web", **rules))[name]
    assert (found.summary, found.detail) == cause


def test_a_nominee_keeps_off_a_pod_that_avoids_it():
    nominee = member("db", "db", priority=5, status={"nominatedNodeName": "a"})
    bench = Bench("InterPodAffinity", [node("a"), node("b"), nominee])
    probe, state, nodes = (
        member("new", "web", apart=[term("db")]),
        CycleState(),
        bench.cluster.nodes,
    )

    async def judge():
        await bench.framework.filtering.pre_filter(state, probe, nodes)
        return await bench.framework.filtering.filter(state, probe, nodes)

    assert asyncio.run(judge()).feasible.tolist() == [False, True]
    assert bench.causes(probe) == {"a": [], "b": []}


@pytest.mark.parametrize(
    ("plugin", "point", "words"),
    [
        ("PodTopologySpread", "preFilter", 'filter plugin: reading "PreFilter'),
        ("InterPodAffinity", "preFilter", 'filter plugin: error reading "PreFilter'),
        ("PodTopologySpread", "preScore", 'failed with: error reading "PreScore'),
        ("InterPodAffinity", "preScore", 'failed with: failed to read "PreScore'),
    ],
)
def test_without_its_first_step_a_plugin_fails_in_upstreams_words(plugin, point, words):
    profile = {"plugins": {point: {"disabled": [{"name": plugin}]}}}
    cluster = Cluster(node("a"), node("b"), member("new", "web"), config={"profiles": [profile]})
    assert cluster.run().message("new").endswith(f'{words}{plugin}" from cycleState: not found')


def random_change(random, cluster, name):
    def one(kind):
        return random.choice(cluster.all(kind)).key

    def relabel(kind, labels):
        cluster.patch(kind, one(kind), {"metadata": {"labels": labels}})

    def terminate():
        if placed := [each.key for each in cluster.all(Pod) if each.spec.node_name]:
            cluster.patch(Pod, random.choice(placed), TERMINATING)

    taints = random.choice([[], [{"key": "busy", "effect": "NoSchedule"}]])
    tolerant = {"spec": {"tolerations": [{"operator": "Exists"}]}}
    changes = [
        lambda: cluster.add(random_pod(random, name, priority=random.choice([0, 0, 1]))),
        lambda: cluster.add(random_pod(random, name, rules=0.3, on=one(Node))),
        lambda: cluster.add(service(name, app=random.choice(APPS))),
        lambda: relabel(Node, random_labels(random)),
        lambda: relabel(Namespace, {"team": random.choice("xy")}),
        lambda: cluster.patch(Node, one(Node), {"spec": {"taints": taints}}),
    ]
    nodes = len(cluster.all(Node))
    if nodes < 4:
        changes.append(lambda: cluster.add(random_node(random, name)))
    if nodes > 1:
        changes.append(lambda: cluster.delete(Node, one(Node)))
    if cluster.all(Service):
        changes.append(lambda: cluster.delete(Service, one(Service)))
    if cluster.all(Pod):
        changes += [
            lambda: cluster.delete(Pod, one(Pod)),
            lambda: relabel(Pod, {"app": random.choice(APPS)}),
            lambda: cluster.patch(Pod, one(Pod), tolerant),
            terminate,
        ]
    random.choice(changes)()


@pytest.mark.parametrize("seed", range(12))
def test_no_change_leaves_a_pod_waiting_that_could_go(seed):
    random, names = Random(seed), (f"x{index}" for index in count())
    objects = [namespace(name, team="x") for name in NAMESPACES]
    objects += [random_node(random, next(names)) for _ in range(3)]
    objects += [random_pod(random, next(names)) for _ in range(10)]
    with Cluster(*objects, args=HARD_DEFAULTS if seed % 2 else None) as cluster:
        # All of it ends before the flush could hide a lost wake-up.
        for _ in range(20):
            random_change(random, cluster, next(names))
            cluster.run_for(seconds=13)
            for name in cluster.pending():
                waiting = cluster.get(Pod, name)
                if not waiting.status.nominated_node_name:
                    assert cluster.explain(waiting)["outcome"] == "unschedulable", name
