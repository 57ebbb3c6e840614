from itertools import count

import pytest

import kubesched
from kubesched.questions.plan import search
from tests.support.plans import HOST, ZONE, node, running, workload

SMALL = {"name": "small", "cpu": 4, "memory": "16Gi", "price": 1}
LARGE = {"name": "large", "cpu": 16, "memory": "64Gi", "price": 3.5}
CSV = "name,cpu,memory,pods,gpu,price\nsmall,4,16Gi,110,0,0.19\n"


def size(objects, *types, **options):
    return kubesched.load(objects).size(node_types={"types": types}, **options).to_dict()


def fleet(data):
    types = sorted({each["type"] for each in data["fleet"]})
    return {name: sum(e["count"] for e in data["fleet"] if e["type"] == name) for name in types}


def with_disks(replicas):
    late = {"provisioner": "disks.example.com", "volumeBindingMode": "WaitForFirstConsumer"}
    disks = {"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", **late}
    claim = {"accessModes": ["ReadWriteOnce"], "storageClassName": "disks"}
    claim["resources"] = {"requests": {"storage": "1Gi"}}
    database = workload("db", replicas, 100, kind="StatefulSet")
    database["spec"]["volumeClaimTemplates"] = [{"metadata": {"name": "data"}, "spec": claim}]
    return [disks | {"metadata": {"name": "disks"}}, database]


def test_the_cheapest_mix_its_limit_and_the_runner_up():
    data = size([workload("web", 20, 1000)], SMALL, LARGE)

    assert fleet(data) == {"large": 1, "small": 1}
    assert data["summary"] == {"nodes": 2, "cost": 4.5, "lowerBound": 4.5}
    assert data["limit"] == {"resource": "cpu", "share": 1}
    assert (fleet(data["runnerUp"]), data["runnerUp"]["cost"]) == ({"small": 5}, 5)


@pytest.mark.parametrize(
    ("objects", "of_type", "options", "nodes"),
    [
        pytest.param([workload("web", 12, 1000)], {}, {}, 3, id="cpu"),
        pytest.param([workload("web", 12, 1000)], {}, {"provider": "eks"}, 4, id="reservations"),
        pytest.param([workload("web", 12, 1)], {"pods": 5}, {}, 3, id="pod limit"),
        pytest.param([workload("web", 5, 1, apart=True)], {}, {}, 5, id="anti-affinity"),
        pytest.param([workload("db", 9, 1000, kind="StatefulSet")], {}, {}, 3, id="in order"),
        pytest.param(
            [workload("web", 12, 1000), workload("logs", 0, 1500, kind="DaemonSet")],
            *({}, {}, 6),
            id="DaemonSet",
        ),
        pytest.param(
            [workload("web", 10, 1000), node("old"), running("job", "old", 2000)],
            *({}, {}, 2),
            id="the input's nodes are free",
        ),
        pytest.param([workload("web", 2, 1000), node("old")], {}, {}, 0, id="none needed"),
        pytest.param([workload("web", 1, 1000)], {}, {"scale": "web=8"}, 2, id="scaled"),
    ],
)
def test_what_is_counted_in_the_fleet_and_in_the_bound(objects, of_type, options, nodes):
    data = size(objects, SMALL | of_type, **options)

    assert data["summary"] == {"nodes": nodes, "cost": nodes, "lowerBound": nodes}
    assert data["failures"] == {}


def test_no_more_of_a_free_type_is_had_than_is_needed():
    assert fleet(size([workload("web", 5, 1000)], SMALL | {"price": 0})) == {"small": 2}


def test_a_type_that_a_cheaper_one_outdoes_is_not_even_the_runner_up():
    data = size([workload("web", 4, 1000)], SMALL | {"name": "dear", "price": 2}, SMALL, LARGE)

    assert (fleet(data), fleet(data["runnerUp"])) == ({"small": 1}, {"large": 1})


def test_volume_limits_are_counted():
    assert fleet(size(with_disks(7), SMALL | {"volumes": 2}, zones="a")) == {"small": 4}


def test_a_type_too_small_for_a_daemon_set_is_not_bought():
    objects = [workload("web", 2, 1000), workload("logs", 0, 5000, kind="DaemonSet")]

    assert fleet(size(objects, SMALL, LARGE)) == {"large": 1}


def test_pods_that_must_share_a_node_get_one_that_is_large_enough():
    term = {"labelSelector": {"matchLabels": {"app": "db"}}, "topologyKey": HOST}
    beside = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    objects = [workload("db", 1, 3000), workload("cache", 1, 3000, affinity=beside)]

    assert fleet(size(objects, SMALL, LARGE)) == {"large": 1}


def test_pods_that_no_type_holds_and_pods_with_no_requests_are_named():
    objects = [workload("web", 4, 1000), running("huge", None, 9000), running("idle", None, 0)]

    data = size([*objects, running("lost", None, pool="retired")], SMALL)

    assert data["unplaceable"] == ["default/huge", "default/lost"]
    assert data["noRequests"] == ["default/idle"]
    assert (data["summary"]["cost"], data["summary"]["lowerBound"]) == (1, 1)
    assert data["failures"] == {"pending": 2}


def test_labels_taints_and_resources_of_a_type_are_kept():
    taint = {"key": "gpu", "effect": "NoSchedule"}
    gpu = SMALL | {"name": "gpu", "price": 0.5, "labels": {"pool": "gpu"}, "taints": [taint]}
    model = workload("model", 3, 100, pool="gpu", tolerations=[{"operator": "Exists"}])
    model["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"] = {"a.io/chip": 1}

    data = size([model, workload("web", 1, 100)], SMALL, gpu | {"resources": {"a.io/chip": 2}})

    assert fleet(data) == {"gpu": 2, "small": 1}


def test_nodes_are_dealt_over_the_zones_and_replay_from_a_file(cli):
    objects, nodes = [workload("web", 24, 1000, spread=True)], cli.folder / "nodes.yaml"
    types = cli.file("types.csv", CSV)

    data = cli.json("size", objects, "--node-types", types, "--zones=a,b,c", "--write-nodes", nodes)

    assert data["fleet"] == [{"type": "small", "zone": zone, "count": 2} for zone in "abc"]
    assert data["summary"] == {"nodes": 6, "cost": 1.14, "lowerBound": 1.14}
    assert cli.json("simulate", objects, "-f", nodes)["summary"] == {"scheduled": 24, "pending": 0}


@pytest.mark.parametrize(("by", "nodes", "bound"), [("node", 5, 4), (ZONE, 6, 6)])
def test_a_fleet_that_survives(by, nodes, bound, tmp_path):
    objects, file = [workload("web", 16, 1000)], tmp_path / "nodes.yaml"

    data = size(objects, SMALL, LARGE, zones="a,b,c", survive=by, write_nodes=file)

    assert (fleet(data), data["fatalLosses"]) == ({"small": nodes}, [])
    assert bound - 0.5 <= data["summary"]["lowerBound"] <= nodes
    assert kubesched.load(objects, file).resilience(by=by).ok


def test_a_loss_that_no_fleet_survives_is_reported():
    data = size(with_disks(1), SMALL, zones="a,b", survive=ZONE)

    assert [each["by"] for each in data["fatalLosses"]] == [ZONE]
    assert data["failures"] == {"cases": 1}


def test_it_says_why_the_bound_is_not_reached():
    """A 500th of cluster-autoscaler's benchmark, with more large pods."""
    objects = [workload("small", 101, 50, priority=1), workload("large", 10, 95)]

    result = kubesched.load(objects).size(node_types={"types": [SMALL | {"cpu": 1}]})

    assert result.to_dict()["summary"] == {"nodes": 7, "cost": 7, "lowerBound": 6}
    assert "the scheduler has spread it over the nodes" in " ".join(str(result).split())


def test_a_time_limit_still_gives_a_verified_fleet(monkeypatch):
    monkeypatch.setattr(search, "monotonic", count().__next__)

    data = size([workload("web", 20, 1000)], SMALL, LARGE, time_limit=0.5)

    assert (data["cutShort"], data["failures"], data["unplaceable"]) == (True, {}, [])
    assert data["summary"]["lowerBound"] <= 4.5 <= data["summary"]["cost"]


@pytest.mark.parametrize(
    ("flag", "message"),
    [("--zones=a b", "cannot be a label"), (f"--survive={ZONE}", "give --zones")],
)
def test_bad_options(cli, flag, message):
    types = f"--node-types={cli.file('types.csv', CSV)}"

    assert message in cli.error("size", [workload("web", 1, 1)], types, flag)
