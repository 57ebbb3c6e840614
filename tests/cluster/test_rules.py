"""Each rule has a form for one node and a form for columns, and the two agree."""

from random import Random

import pytest

from kubesched import NodeSelector, NodeSelectorTerm, Requirement
from kubesched.cluster import ClusterState
from kubesched.testing import node, pod

SEEDS = range(8)
OPERATORS = ["In", "In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt", "Near"]
EFFECTS = ["NoSchedule", "PreferNoSchedule", "NoExecute"]


def random_pod(random, name, **more):
    tolerations = [
        {
            "key": random.choice(["", "a", "b"]),
            "operator": random.choice(["Exists", "Equal"]),
            "effect": random.choice(["", *EFFECTS]),
        }
        for _ in range(random.randrange(3))
    ]
    resources = {"cpu": random.randrange(3), "a.io/gpu": random.choice([0, 0, 1])}
    made = pod(name, resources=resources, spec={"tolerations": tolerations}, **more)
    return made.patched({"metadata": {"uid": name}})


def random_views(random):
    """All nodes, some of them, and those in a what-if world."""
    cluster, names = ClusterState(), [f"n{index}" for index in range(12)]
    for name in names:
        labels = {key: random.choice(["1", "2", "n1"]) for key in "ab" if random.random() < 0.7}
        taints = [f"{key}:{random.choice(EFFECTS)}" for key in "ab" if random.random() < 0.4]
        gpus = {"a.io/gpu": 2} if random.random() < 0.5 else {}
        cluster.apply(node(name, cpu=4, pods=3, resources=gpus, labels=labels, taints=taints))
    for index in range(25):
        cluster.apply(random_pod(random, f"p{index}", on=random.choice(names)))
    some = cluster.nodes.select(random.sample(range(12), 7))
    return cluster.nodes, some, some.without(random.sample(range(25), 10))


def random_term(random):
    def requirements(keys, operators, most):
        for _ in range(random.randint(0, most)):
            operator = random.choice(operators)
            count = 0 if "Exist" in operator else random.choice([1, 1, 1, 2])
            values = random.sample(["1", "2", "n1", ""], count)
            yield Requirement(random.choice(keys), operator, tuple(values))

    return NodeSelectorTerm(
        tuple(requirements(["a", "b", "metadata.name"], OPERATORS, 2)),
        tuple(requirements(["metadata.name", "a"], ["In", "NotIn"], 1)),
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_matching_node_selectors(seed):
    random, answers = Random(seed), set()
    for nodes in random_views(random):
        for _ in range(60):
            selector = NodeSelector(tuple(random_term(random) for _ in range(random.randrange(3))))
            expected = [selector.matches(each.node) for each in nodes]
            assert nodes.matching(selector).tolist() == expected, selector
            answers.update(expected)
    assert answers == {True, False}


@pytest.mark.parametrize("seed", SEEDS)
def test_tolerating_taints(seed):
    random, answers = Random(seed), set()
    for nodes in random_views(random):
        for _ in range(10):
            new = random_pod(random, "new")
            expected = [not new.untolerated(each.spec.taints) for each in nodes]
            assert nodes.tolerated_by(new).tolist() == expected
            answers.update(expected)
    assert answers == {True, False}


@pytest.mark.parametrize("seed", SEEDS)
def test_fitting_requests(seed):
    random, answers = Random(seed), set()
    for nodes in random_views(random):
        for _ in range(10):
            needs = random_pod(random, "new").needs
            columns, copies = nodes.shortfalls(needs), nodes.copies_that_fit(needs).tolist()
            for at, each in enumerate(nodes):
                lacking = {name: column[at] for name, column in columns.items() if column[at]}
                assert each.shortfalls(needs) == lacking
                for count in copies[at], copies[at] + 1:
                    times = {name: count * amount for name, amount in needs.items()}
                    assert bool(each.shortfalls(times)) == (count > copies[at])
                answers.add(bool(lacking))
    assert answers == {True, False}
