"""Both searches against trying everything, on small random cases."""

import random
from itertools import combinations, product

import pytest

import kubesched
from tests.support.plans import can_pack, holds, node, running, workload

RULES = ("memory", "pool", "apart")


def random_apps(chance, number):
    return [
        {
            "name": f"app{index}",
            "cpu": chance.choice([300, 500, 900, 1400, 1900]),
            "memory": chance.choice([300, 1000, 2500]),
            "pool": chance.choice([None, None, None, "a"]),
            "apart": chance.random() < 0.3,
        }
        for index in range(number)
    ]


def random_room(chance, pool):
    cores = chance.choice([2, 4, 6])
    return {"cpu": cores * 1000, "memory": cores * chance.choice([1500, 3000]), "pool": pool}


def shape(room):
    return {"cpu": room["cpu"] // 1000, "memory": f"{room['memory']}Mi"}


@pytest.mark.parametrize("seed", range(12))
def test_consolidate_is_between_its_bound_and_the_optimum(seed):
    chance = random.Random(seed)
    rooms = {f"n{index}": random_room(chance, "ab"[index % 2]) for index in range(6)}
    apps, held, pods, objects = random_apps(chance, 5), {name: [] for name in rooms}, {}, []
    for name, room in rooms.items():
        objects.append(node(name, labels={"pool": room["pool"]}, **shape(room)))
        for app in chance.choices(apps, k=chance.randint(1, 3)):
            if holds(room, [*held[name], app]):
                held[name].append(app)
                pods[f"default/{(pod := f'pod{len(pods)}')}"] = app, name
                rules = {key: app[key] for key in RULES}
                objects.append(running(pod, name, app["cpu"], app=app["name"], **rules))
    optimum = min(
        sum(rooms[name]["cpu"] for name in kept) / 1000
        for size in range(1, 7)
        for kept in combinations(rooms, size)
        if can_pack(
            [rooms[name] for name in kept],
            [held[name] for name in kept],
            [app for name in rooms if name not in kept for app in held[name]],
        )
    )

    plan = kubesched.load(objects).consolidate().to_dict()

    assert plan["summary"]["lowerBound"] <= optimum <= plan["summary"]["costAfter"] <= optimum + 2
    assert sorted(plan["remove"] + [each["node"] for each in plan["kept"]]) == list(rooms)
    leaving = sorted(key for key, (_, name) in pods.items() if name in plan["remove"])
    assert sorted(move["pod"] for move in plan["moves"]) == leaving
    for move in plan["moves"]:
        assert move["to"] not in plan["remove"]
        held[move["to"]].append(pods[move["pod"]][0])
    assert all(holds(rooms[each["node"]], held[each["node"]]) for each in plan["kept"])


@pytest.mark.parametrize("seed", range(10))
def test_size_is_between_its_bound_and_the_best_single_type(seed, tmp_path):
    chance = random.Random(seed)
    rooms = {f"t{index}": random_room(chance, "aab"[index]) for index in range(3)}
    prices = {name: room["cpu"] / 1000 + chance.randint(0, 3) for name, room in rooms.items()}
    types = [
        {"name": name, "price": prices[name], "labels": {"pool": room["pool"]}, **shape(room)}
        for name, room in rooms.items()
    ]
    apps = {app["name"]: app for app in random_apps(chance, 3)}
    replicas = {name: chance.randint(1, 3) for name in apps}
    waiting = [apps[name] for name in apps for _ in range(replicas[name])]
    objects = [
        workload(name, replicas[name], app["cpu"], **{key: app[key] for key in RULES})
        for name, app in apps.items()
    ]
    fleets = [
        [name for name, number in zip(rooms, counts, strict=True) for _ in range(number)]
        for counts in product(range(10), repeat=3)
    ]
    optimum = next(
        sum(map(prices.get, fleet))
        for fleet in sorted(fleets, key=lambda fleet: sum(map(prices.get, fleet)))
        if can_pack([rooms[name] for name in fleet], [[]] * len(fleet), waiting)
    )
    cluster, file = kubesched.load(objects), tmp_path / "nodes.yaml"

    summary = cluster.size(node_types={"types": types}, write_nodes=file).to_dict()["summary"]

    assert summary["lowerBound"] <= optimum <= summary["cost"]
    for each in types:
        shaped = {key: each[key] for key in ("cpu", "memory", "labels")}
        if cheaper := [
            node(f"n{i}", **shaped) for i in range(int((summary["cost"] - 0.5) / each["price"]))
        ]:
            alone = kubesched.load(objects, cheaper)
            assert not all(alone.simulate(seed=seed).ok for seed in range(3))
    held = {}
    for row in kubesched.load(objects, file).simulate().pods:
        held.setdefault(row["node"], []).append(apps[row["workload"].rpartition("/")[2]])
    assert sum(map(len, held.values())) == len(waiting)
    assert all(holds(rooms[name.partition("-")[0]], there) for name, there in held.items())
