"""After a transaction is undone, the plugins answer as they did before it."""

import asyncio
from random import Random

import numpy as np
import pytest

from kubesched import CycleState, Pod, Rejection, ReplicaSet, Status, fingerprint
from kubesched.explain.evaluator import Evaluator
from kubesched.framework import schema
from kubesched.scheduler.config import load_config
from tests.support.topology import APPS, NAMESPACES, namespace, random_node, random_pod, service

NODES = [f"n{index}" for index in range(5)]
IMAGES = ["a:1", "b:1"]


def some_node(random, names=NODES):
    images = [{"names": [each], "sizeBytes": random.randint(1, 9) * 10**8} for each in IMAGES]
    status = {"images": random.sample(images, random.randint(0, 2))}
    return random_node(random, random.choice(names)).patched({"status": status})


def some_pod(random, name, **more):
    container = {
        "name": "main",
        "image": random.choice(IMAGES),
        "ports": [{"hostPort": random.choice([0, 0, 80])}],
        "resources": {"requests": {"cpu": random.choice(["500m", "1"])}},
    }
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "set", "controller": True}
    return random_pod(random, name, rules=0.25, **more).patched(
        {"metadata": {"ownerReferences": [owner]}, "spec": {"containers": [container]}}
    )


def change(random, cluster):
    app = random.choice(APPS)
    meta = {"name": "set", "namespace": "default"}
    obj = random.choice(
        [
            *(some_pod(random, f"p{random.randrange(8)}", on=random.choice(NODES)),) * 3,
            some_node(random, [*NODES, "added"]),
            namespace(random.choice(NAMESPACES), team=random.choice("xy")),
            service(random.choice("st"), app=app),
            ReplicaSet.from_dict(
                {"metadata": meta, "spec": {"selector": {"matchLabels": {"app": app}}}}
            ),
        ]
    )
    deleted = obj.KIND.name != "Node" and random.random() < 0.3
    cluster.apply(obj.patched({"metadata": {"uid": obj.key}}), deleted=deleted)


def plain(answer):
    if isinstance(answer, Rejection):
        return answer.status, answer.mask.tolist()
    if isinstance(answer, list):
        return list(map(plain, answer))
    return answer.tolist() if isinstance(answer, np.ndarray) else answer


def answers(plugins, pod: Pod, nodes):
    found = {}
    for plugin in plugins:
        state = CycleState()
        for prepare, point in ("pre_filter", "filter"), ("pre_score", "score"):
            status = getattr(plugin, prepare, lambda *_: None)(state, pod, nodes)
            if status is not Status.skip() and hasattr(plugin, point):
                found[plugin.name, point] = plain(getattr(plugin, point)(state, pod, nodes))
                if point == "filter" and hasattr(plugin, "explain_node"):
                    causes = [list(plugin.explain_node(state, pod, each)) for each in nodes]
                    assert all(each.kind != "other" for some in causes for each in some)
                    found[plugin.name, "causes"] = causes
        if hasattr(plugin, "sharing_key"):
            found[plugin.name, "key"] = fingerprint(plugin.sharing_key(pod))
    return found


@pytest.mark.parametrize("seed", range(25))
def test_filters_scores_causes_and_sharing_keys_are_as_before(seed):
    random = Random(seed)
    evaluator = Evaluator(load_config({"apiVersion": schema.API_VERSION, "kind": schema.KIND}, []))
    cluster, (framework,) = evaluator.cluster, evaluator.frameworks.values()
    hooks = [*framework.filtering.filters, *framework.scoring.scorers]
    plugins = {hook.plugin: None for hook in hooks if "Volume" not in hook.name}
    plugins = [each for each in plugins if each.name != "DynamicResources"]
    for name in NODES:
        cluster.apply(some_node(random, [name]).patched({"metadata": {"uid": name}}))
    for _ in range(random.choice([0, 25])):
        change(random, cluster)
    probes = [some_pod(random, "probe") for _ in range(4)]

    def ask():
        return [answers(plugins, each, cluster.nodes) for each in probes]

    async def try_changes():
        async with cluster.transaction():
            for _ in range(3):
                for _ in range(6):
                    change(random, cluster)
                during = ask()
        return during

    before = ask()
    assert asyncio.run(try_changes()) != before
    assert ask() == before
