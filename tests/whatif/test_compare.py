from tests.support.manifests import node, pod
from tests.support.whatif import EXAMPLES, running

BINPACK = f"--config={EXAMPLES / 'binpack.yaml'}"
NODES = [node("a"), node("b")]
ONLY_A = """
from kubesched import Plugin, Status

class OnlyA(Plugin):
    def filter_node(self, state, pod, node):
        return None if node.name == "a" else Status.unresolvable("not a")
"""


def means(data, key):
    return {each["name"]: each["figures"][key]["mean"] for each in data["configurations"]}


def test_packing_leaves_room_that_spreading_strands(cli):
    objects = [*NODES, pod("one", cpu=2), pod("two", cpu=2), *(pod(n, cpu=4) for n in "xyz")]
    data = cli.json("compare", objects, BINPACK, "--seeds=2")
    assert means(data, "placed") == {"default": 2, "binpack.yaml": 3}
    assert means(data, "utilisation.cpu") == {"default": 0.5, "binpack.yaml": 1}
    assert means(data, "stranded.cpu") == {"default": 0.5, "binpack.yaml": 0}
    said = cli.run("compare", objects, BINPACK, "--seeds=1").stdout
    assert said.startswith("From default to binpack.yaml: better in pods placed 2 -> 3,")


def test_a_plugin_is_compared_with_the_default(cli):
    plugin = cli.file("only_a.py", ONLY_A)
    data = cli.json("compare", [*NODES, pod("p", cpu=3), pod("q", cpu=3)], "--plugin", plugin)
    assert means(data, "pending") == {"default": 0, "only_a.py": 1}
    assert means(data, "emptyNodes") == {"default": 0, "only_a.py": 1}


def test_what_chance_decides_shows_as_spread_and_is_not_called_a_difference(cli):
    second = pod("second", cpu=3, nodeSelector={"kubernetes.io/hostname": "a"})
    objects, flags = [*NODES, pod("first", cpu=3), second], [BINPACK, "--seeds=6", "--seed=3"]
    data = cli.json("compare", objects, *flags)
    placed = data["configurations"][1]["figures"]["placed"]
    assert (placed["min"], placed["max"], placed["differs"]) == (1, 2, False)
    alone = [cli.json("simulate", objects, BINPACK, f"--seed={seed}") for seed in data["seeds"]]
    assert placed["values"] == [each["summary"]["scheduled"] for each in alone]
    assert "no difference beyond that between seeds" in cli.run("compare", objects, *flags).stdout


def test_a_scenario_is_measured_over_its_time(cli):
    queue = {"at": "50s", "apply": pod("p", cpu=4), "count": 2, "runFor": "50s"}
    data = cli.json("compare", [node("n")], BINPACK, "--seeds=1", cli.scenario(queue))
    assert means(data, "utilisation.cpu")["default"] == 0.5
    assert (means(data, "wait.mean")["default"], means(data, "wait.max")["default"]) == (25, 50)


def test_running_pods_move_only_from_scratch(cli):
    objects = [*NODES, running("p", "a", cpu=1), running("q", "b", cpu=1)]
    objects.append(running("agent", "b", owner="DaemonSet/agent"))
    assert "Try --from-scratch" in cli.run("compare", objects, BINPACK, "--seeds=1").stderr
    data = cli.json("compare", objects, BINPACK, "--seeds=1", "--from-scratch")
    assert means(data, "placed") == {"default": 2, "binpack.yaml": 2}
    assert means(data, "emptyNodes") == {"default": 0, "binpack.yaml": 1}


def test_there_must_be_something_to_compare(cli):
    assert "Give something to compare" in cli.error("compare", NODES, "--config=default")
