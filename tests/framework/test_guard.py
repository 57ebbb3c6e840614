"""Whatever a plugin answers, and wherever it fails, the scheduler goes on and stays right."""

import asyncio
from decimal import Decimal

import numpy as np
import pytest

from kubesched import Hint, Node, Plugin, Pod, PostFilterResult, Status
from kubesched.testing import Cluster, node, pod
from tests.support.scripted import scripted


class Unprintable:
    def __repr__(self):
        raise RuntimeError("no text")


def needs_label(self, state, pod, node):
    return None if node.labels.get("open") else Status.unresolvable("closed")


def leave(*arguments):
    raise SystemExit(3)


@pytest.mark.parametrize(
    "hint",
    [lambda *_: np.array([True, False]), lambda *_: None, leave],
    ids=["array", "no answer", "exit"],
)
def test_a_faulty_hint_is_an_error_of_the_plugin_and_wakes_the_pod(hint):
    plugin = scripted(
        "X", filter_node=needs_label, events_to_register=[Hint(Node, worth_retrying=hint)]
    )
    cluster = Cluster(node("a"), pod("p"), plugins=[plugin]).run()

    cluster.patch(Node, "a", {"metadata": {"labels": {"open": "yes"}}})

    assert cluster.run_for(5).node_of("p") == "a"
    name = "scheduler_queueing_hint_execution_duration_seconds_count"
    assert cluster.metric(name, plugin="X", hint="Error") == 1


def endless():
    nested = []
    nested.append(nested)
    return nested


ODD_ANSWERS = {
    "array": np.array([1, 2, 3]),
    "unprintable": Unprintable(),
    "endless": endless(),
    "decimal": Decimal("NaN"),
    "victims": PostFilterResult(victims=7),
}
METHODS = "pre_enqueue queue_sort sharing_key pre_filter filter post_filter pre_score score reserve"


@pytest.mark.parametrize("method", f"{METHODS} permit pre_bind bind post_bind".split())
@pytest.mark.parametrize("answer", ODD_ANSWERS)
def test_an_odd_answer_for_one_pod_does_not_keep_others_from_their_nodes(method, answer):
    def odd_for_some(self, *arguments):
        asked = next(each for each in arguments if isinstance(each, Pod))
        usual = {"queue_sort": (0,), "score": 0, "bind": Status.skip()}.get(method)
        return ODD_ANSWERS[answer] if asked.name.startswith("odd") else usual

    plugins = [scripted("X", **{"permit": None, method: odd_for_some})]
    cluster = Cluster(node("a"), node("b"), pod("odd"), pod("odd-huge", cpu=9), plugins=plugins)
    cluster.run_for(3).add(node("c"), pod("plain"))

    assert cluster.run_for(3).node_of("plain")


@pytest.mark.parametrize("where", ["placements", "store", "tally", "defer"])
def test_a_callback_that_exits_is_logged(where, caplog):
    def setup(self):
        cluster = self.handle.cluster
        {
            "placements": cluster.subscribe_to_placements,
            "store": cluster.objects(Pod).subscribe,
            "tally": cluster.tally,
            "defer": self.handle.defer,
        }[where](leave)

    cluster = Cluster(node("a"), pod("p"), plugins=[scripted("X", setup=setup, score=0)])

    assert cluster.run().node_of("p") == "a"
    assert "A plugin's callback failed" in caplog.text


def test_a_rejection_of_the_nodes_that_are_short_may_cover_none():
    def filter(self, state, pod, nodes):
        return Status.unschedulable("tight").where(nodes.short_of("cpu", 3000))

    cluster = Cluster(
        node("a"), pod("p", cpu=2), pod("q"), plugins=[scripted("X", filter=filter)]
    ).run()

    assert (cluster.node_of("p"), cluster.message("q")[:32]) == (
        "a",
        "0/1 nodes are available: 1 tight",
    )


class Forbids(Plugin):
    """Two of these use one key, and the very same function, for different arrays."""

    cpu = 0
    cache = "derive"

    def filter(self, state, pod, nodes):
        mask = getattr(nodes, self.cache)("mask", lambda all: all.allocatable("cpu") == self.cpu)
        return Status.unresolvable(self.name).where(mask)


class ForbidsLater(Forbids):
    async def filter(self, state, pod, nodes):
        await asyncio.sleep(0)
        return super().filter(state, pod, nodes)


@pytest.mark.parametrize("base", [Forbids, ForbidsLater], ids=["plain", "async"])
@pytest.mark.parametrize("cache", ["derive", "memo"])
def test_each_plugin_has_keys_of_its_own(base, cache):
    plugins = [type(f"Not{cpu}", (base,), {"cpu": cpu * 1000, "cache": cache}) for cpu in (8, 16)]
    pods = [pod(f"p{index}", cpu="100m") for index in range(4)]

    cluster = Cluster(*(node(f"n{cpu}", cpu=cpu) for cpu in (1, 8, 16)), *pods, plugins=plugins)

    assert len(cluster.run().pods_on("n1")) == 4
