"""What is worked out from the nodes outlives the updates that cannot change it, and no others."""

import random

import numpy as np
import pytest

from kubesched import Node
from kubesched.cluster import ClusterState
from kubesched.testing import node

PATCHES = [
    lambda value: {"metadata": {"annotations": {"note": value}}},
    lambda value: {"metadata": {"labels": {"note": value}}},
    lambda value: {"spec": {"unschedulable": value == "1"}},
    lambda value: {"status": {"allocatable": {"cpu": value}}},
    lambda value: {"status": {"conditions": [{"type": "Ready", "status": value}]}},
    lambda value: {"metadata": {"resourceVersion": value}},
]


def without_annotations(nodes):
    return np.array([repr((each.labels, each.spec, each.status)) for each in nodes])


def annotations(nodes):
    return np.array([each.annotations.get("note", "") for each in nodes])


def cpu(amounts):
    return amounts.allocatable("cpu")


@pytest.mark.parametrize("built_in", [True, False])
@pytest.mark.parametrize("seed", range(5))
def test_cached_arrays_equal_fresh_ones(seed, built_in):
    chance, cluster = random.Random(seed), ClusterState(caller_is_built_in=lambda: built_in)
    computes = [without_annotations] if built_in else [without_annotations, annotations]
    for _ in range(80):
        name = chance.choice("abc")
        old = cluster.objects(Node).get(name)
        new = old.patched(chance.choice(PATCHES)(chance.choice("123"))) if old else node(name)
        if old and chance.random() < 0.2:
            cluster.objects(Node).assume(new)
        cluster.apply(new, deleted=chance.random() < 0.1)
        nodes = cluster.nodes
        for compute in computes:
            assert nodes.derive(compute, compute).tolist() == compute(nodes).tolist()
        assert nodes.memo(cpu, cpu).tolist() == cpu(nodes).tolist()
        assert nodes.allocatable_range("cpu")[1] == cpu(nodes).max(initial=0)


def test_an_annotation_drops_no_array_of_a_plugin_that_ships():
    cluster = ClusterState(caller_is_built_in=lambda: True)
    cluster.apply(first := node("a"))
    cluster.nodes.derive("key", lambda nodes: np.array([1]))
    cluster.apply(first.patched(PATCHES[0]("new")))
    assert cluster.nodes.derive("key", lambda nodes: np.array([2])).tolist() == [1]
