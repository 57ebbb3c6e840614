import json
import logging
from pathlib import Path

import pytest
from click.testing import CliRunner

import kubesched
from kubesched.cli import main
from kubesched.scheduler.registry import load_plugins
from kubesched.testing import Cluster, node, pod
from tests.kit import faulty

ROOT = Path(__file__).parents[2]
GPU = "nvidia.com/gpu"


def example(name):
    return load_plugins(str(ROOT / "examples" / "plugins" / f"{name}.py"))


def test_team_nodes_keeps_others_out():
    pods = pod("ours", labels={"team": "ml"}), pod("theirs")
    cluster = Cluster(node("n", labels={"team": "ml"}), *pods, plugins=example("team_nodes"))
    assert cluster.run().pending() == ["theirs"]


def test_the_kit_refuses_a_plugins_instance_and_a_lone_taint():
    with pytest.raises(TypeError, match="give subclasses"):
        Cluster(plugins=[faulty.Disk()])
    with pytest.raises(TypeError, match="give taints as a list"):
        node("n", taints="gpu:NoSchedule")


def test_gpu_packer_packs_gpus_and_spreads_cpu():
    nodes = [node(f"gpu-{n}", cpu=32, resources={GPU: 4}) for n in range(3)]
    nodes += [node(f"cpu-{n}", cpu=8) for n in range(2)]
    trainers = [pod(f"train-{n}", cpu=1, resources={GPU: 1}) for n in range(3)]
    servers = [pod(f"web-{n}", cpu=1) for n in range(4)]
    cluster = Cluster(*nodes, *trainers, *servers, plugins=example("gpu_packer")).run()
    assert len({cluster.node_of(each.name) for each in trainers}) == 1
    assert [len(cluster.pods_on(f"cpu-{n}")) for n in range(2)] == [2, 2]


def test_node_load_follows_its_source_and_distrusts_stale_figures(tmp_path, caplog):
    source = tmp_path / "load.json"
    source.write_text('{"a": 0.9, "b": 0.1}')
    args = {"NodeLoad": {"source": str(source)}}
    cluster = Cluster(node("a"), node("b"), plugins=example("node_load"), args=args)

    def points():
        nodes = cluster.explain(pod("probe"))["nodes"]
        return [nodes[name]["scores"].get("NodeLoad") for name in "ab"]

    assert points() == [10, 90]
    source.write_text('{"a": 0.2, "b": 7}')
    cluster.run_for(16)
    assert points() == [80, 0]
    source.write_text("not JSON")
    with caplog.at_level(logging.WARNING, "kubesched"):
        cluster.run_for(30)
    assert (points(), "Failed to read node load" in caplog.text) == ([80, 0], True)
    cluster.run_for(60)
    assert points() == [None, None]


@pytest.mark.parametrize(("is_open", "placed"), [("true", "big"), ("false", None)])
def test_simulate_gives_a_plugin_its_custom_resources(tmp_path, is_open, placed):
    (tmp_path / "gate.yaml").write_text(
        f"apiVersion: example.com/v1\nkind: Gate\nmetadata: {{name: main}}\n"
        f"spec: {{open: {is_open}}}"
    )
    (tmp_path / "config.yaml").write_text(
        "{apiVersion: kubescheduler.config.k8s.io/v1, kind: KubeSchedulerConfiguration, "
        "profiles: [{plugins: {preFilter: {enabled: [{name: Gatekeeper}]}}}]}"
    )
    files = f"-f{ROOT / 'examples/tutorial/cluster.yaml'}", f"-f{tmp_path / 'gate.yaml'}"
    plugin = f"--plugin={faulty.__file__}", f"--config={tmp_path / 'config.yaml'}"
    result = CliRunner().invoke(main, ["simulate", *files, *plugin, "-ojson"])
    assert json.loads(result.stdout)["pods"][0]["node"] == placed


@pytest.mark.filterwarnings("error")
def test_a_forgotten_cluster_may_be_collected_while_another_runs():
    forgotten = [Cluster(node("a")).run()]

    class Tidy(kubesched.Plugin):
        def score_node(self, state, pod, node):
            forgotten.clear()
            return 0

    assert Cluster(node("a"), node("b"), pod("p"), plugins=[Tidy]).run().pending() == []


def test_gpu_share_takes_a_share_from_one_gpu():
    def asking(name, amount):
        return pod(name, resources={"example.com/gpu-milli": amount})

    two_gpus = node("n", resources={"example.com/gpu-milli": 2000})
    pods = *(asking(name, 600) for name in "abc"), asking("d", 400)
    cluster = Cluster(two_gpus, *pods, plugins=example("gpu_share"))
    assert cluster.run().pending() == ["c"]
    cluster.delete(kubesched.Pod, "a")
    assert cluster.run_for(10).pending() == []
