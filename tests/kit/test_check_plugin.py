import warnings
from pathlib import Path

import pytest
from click.testing import CliRunner

from kubesched import Hint, Node, Plugin, Pod, Status
from kubesched.cli import main
from kubesched.plugins import SHIPPED
from kubesched.scheduler.registry import load_plugins
from kubesched.testing import CheckFailed, check_plugin, node, pod
from kubesched.testing.check import examine
from tests.kit import faulty
from tests.kit.test_capacity_scheduling import quota
from tests.kit.test_coscheduling import group, members
from tests.support import devices, volumes

EXAMPLES = sorted((Path(__file__).parents[2] / "examples" / "plugins").glob("*.py"))
GATE = {
    "apiVersion": "example.com/v1",
    "kind": "Gate",
    "metadata": {"name": "main"},
    "spec": {"open": False},
}
STORAGE = [
    node("n1", zone="a"),
    node("n2", zone="b"),
    volumes.storage_class(),
    volumes.volume("disk", on="n1"),
    volumes.claim("data"),
    volumes.user("db", "data"),
]
SAMPLES = {
    "Gatekeeper": [GATE],
    "NoHintForGateUpdates": [GATE],
    "Coscheduling": [group("a", 2), *members("a", 2)],
    "CapacityScheduling": [quota("default", 2, 3), quota("other", 2), pod("p", cpu=1)],
    "VolumeBinding": STORAGE,
    "DynamicResources": [
        node("n1"),
        devices.device_class(),
        devices.resource_slice("n1", devices.gpus(1)),
        devices.claim("gpu", devices.wanted()),
        pod("trainer", spec=devices.using("gpu")),
    ],
}

pytestmark = pytest.mark.filterwarnings("ignore:.*is untested")


def check(plugin, **options):
    return check_plugin(plugin, objects=SAMPLES.get(plugin.name, ()), budget_ms=None, **options)


@pytest.mark.parametrize(
    ("name", "mistake", "shown"),
    [
        ("NodeOnInstance", "per-pod data", "pre_bind() acts on the value that"),
        ("NodeInModule", "per-pod data", "chosen is overwritten"),
        ("PodOnClass", "per-pod data", "PodOnClass.current is overwritten"),
        ("ReadsAfterAwaiting", "per-pod data", "self.team is overwritten"),
        ("StaleRack", "per-pod data", "wanted_rack carries one pod's data"),
        ("ShallowClone", "clones", 'a clone shares "counts"'),
        ("CountsOnInstance", "clones", "a what-if run changes the answer"),
        ("ForgetsToRelease", "unreserve", "label licence=matlab"),
        ("LeaksSlowly", "unreserve", "self.used = 100"),
        ("AssumesReserveRan", "unreserve", "It fails: KeyError"),
        ("GivesBackWhatItNeverTook", "unreserve", "breaks when reserve() never ran"),
        ("HintSkipsUpdates", "hints", "a hint skips the NodeUpdateNodeLabel"),
        ("HintNamesTooFew", "hints", "Have the names of Hint(Node"),
        ("NoHintForNewNodes", "hints", "Add Hint(Node, Action.ADD)"),
        ("NoHintForDeletedPods", "hints", "Add Hint(Pod, Action.DELETE)"),
        ("NoHintForGateUpdates", "hints", "Gate main is patched with {'spec': {'open': True}}"),
        ("LanesWithNoPodHint", "hints", "Add Hint(Pod, Action.DELETE)"),
        ("LanesWithAHintForNewPods", "hints", "Add Hint(Pod, Action.DELETE)"),
        ("LanesWhoseHintSkips", "hints", "a hint skips the AssignedPodDelete"),
        ("LargeLimit", "hints", "Of the 100 pod(s)"),
        ("NoHintAtReserve", "hints", "at Reserve or Permit"),
        ("HintSkipsAtPermit", "hints", "a hint skips the UnschedulablePodUpdatePodLabel"),
        ("NoHintForItsGate", "hints", "is not gated, but nothing wakes it"),
        ("ReturnsABool", "exceptions", "an answer has the wrong form"),
        ("MaskOfOneNode", "exceptions", "an answer has the wrong form"),
        ("ScoresText", "scores", "; return a number"),
        ("KeyLacksALabel", "sharing key", "label tier="),
        ("KeyLacksTheNamespace", "sharing key", "differs only by namespace="),
        ("ScoresMillicores", "scores", "invalid score"),
        ("ScoresBelowZero", "scores", "invalid score -"),
        ("ScoresALabel", "scores", "example.com/generation=100"),
        ("NeedsALabel", "exceptions", "KeyError: 'team' in faulty.py, line"),
    ],
)
def test_each_mistake_is_reported_with_its_sequence(name, mistake, shown):
    with pytest.raises(CheckFailed) as failure:
        check(getattr(faulty, name))
    assert failure.value.report.failed == [mistake]
    assert shown in " ".join(str(failure.value).split())


def test_a_slow_plugin_fails():
    with pytest.raises(CheckFailed) as failure:
        check_plugin(faulty.AsksAServer, budget_ms=150)
    assert failure.value.report.failed == ["speed"]


def test_a_plugin_within_its_budget_passes():
    assert check_plugin(faulty.AsksAServer, budget_ms=1e9).results["speed"].outcome == "passed"


@pytest.mark.parametrize(
    ("name", "exercised"),
    [
        ("OnePerNode", "clones"),
        ("Seats", "unreserve"),
        ("AwaitsItsAnswer", "hints"),
        ("Disk", "sharing key"),
        ("Gatekeeper", "hints"),
        ("Lanes", "hints"),
        ("TwoAtReserve", "hints"),
        ("ApprovedAtPermit", "hints"),
        ("GatedUntilASpare", "hints"),
        ("ReportsItsOwnErrors", "scores"),
        ("KeepsStatistics", "per-pod data"),
        ("TakesTurns", "per-pod data"),
        ("RollsDice", "scores"),
    ],
)
def test_sound_plugins_that_look_like_faulty_ones_pass(name, exercised):
    assert check(getattr(faulty, name)).results[exercised].outcome == "passed"


@pytest.mark.parametrize("plugin", SHIPPED, ids=lambda plugin: plugin.name)
def test_every_plugin_that_ships_passes(plugin):
    assert check(plugin).failed == []


def test_hints_that_wake_a_pod_hundreds_of_times_are_no_mistake():
    class WokenByAll(Plugin):
        def events_to_register(self):
            return [Hint(Pod, pending=True), Hint(Node)]

        def filter_node(self, state, pod, node):
            return Status.unschedulable("taken") if node.pods else None

    assert check_plugin(WokenByAll, budget_ms=None).results["hints"].outcome == "passed"


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
def test_every_example_passes(path):
    (plugin,) = load_plugins(str(path))
    assert check(plugin).failed == []


def test_a_check_that_nothing_exercised_is_not_passed_in_silence():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        report = check_plugin(faulty.NoHintForGateUpdates, budget_ms=None)
    assert report.untested == ["hints"]
    assert "NoHintForGateUpdates: hints is untested" in str(caught[0].message)


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("LimitOutOfReach", "it depends on the pods on nodes, but no change there"),
        ("ReadsAnOddAnnotation", "it depends on node annotations, but no change there"),
        ("RejectsTheFirstTries", "no change let a rejected pod fit"),
    ],
)
def test_hints_do_not_pass_while_something_that_the_plugin_reads_never_mattered(name, said):
    result = examine(getattr(faulty, name), {}, (), None).results["hints"]
    assert (result.outcome, said in result.summary) == ("untested", True)


def test_a_missing_hint_is_found_on_samples_where_the_resource_fit_would_wake_the_pod_too():
    lanes = faulty.Lanes
    samples = [
        node("wide", resources={lanes.BANDWIDTH: 100, lanes.LANES: 4}),
        pod("stream", resources={lanes.BANDWIDTH: 25}),
    ]
    assert check_plugin(lanes, objects=samples, budget_ms=None).results["hints"].outcome == "passed"
    with pytest.raises(CheckFailed, match=r"Of the 4 pod\(s\) like stream"):
        check_plugin(faulty.LanesWithNoPodHint, objects=samples, budget_ms=None)


def test_module_variables_are_left_as_they_were():
    with pytest.raises(CheckFailed):
        check(faulty.PodOnClass)
    assert faulty.audit == []
    assert not hasattr(faulty.PodOnClass, "current")


def test_the_command_takes_samples_and_arguments(tmp_path):
    (tmp_path / "picky.py").write_text(
        "from kubesched import *\n"
        "class Picky(Plugin):\n"
        "    class Args(PluginArgs):\n"
        "        points: int = 1\n"
        "    def score_node(self, state, pod, node):\n"
        "        return self.args.points * pod.name.startswith('web')\n"
    )
    (tmp_path / "web.yaml").write_text(
        "{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {selector: "
        "{matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: "
        "[{name: c, image: c}]}}}}"
    )
    (tmp_path / "config.yaml").write_text(
        "{apiVersion: kubescheduler.config.k8s.io/v1, kind: KubeSchedulerConfiguration, profiles: "
        "[{plugins: {score: {enabled: [{name: Picky}]}}, pluginConfig: "
        "[{name: Picky, args: {points: 101}}]}]}"
    )

    def run(*flags):
        command = ["check-plugin", str(tmp_path / "picky.py"), "--budget-ms=0", *flags]
        result = CliRunner().invoke(main, command)
        return result.exit_code, next(
            line for line in result.output.split("\n") if "scores:" in line
        )

    samples = f"--filename={tmp_path / 'web.yaml'}"
    assert run() == (
        0,
        "  untested  scores: it gave no node any points. Give samples that earn some.",
    )
    assert run(samples) == (0, "  passed    scores: they ranged from 0 to 1")
    assert run(samples, f"--config={tmp_path / 'config.yaml'}")[0] == 1


def test_the_command_refuses_a_file_that_is_not_there():
    result = CliRunner().invoke(main, ["check-plugin", "nothing.py"])
    assert (result.exit_code, "there is no such file" in result.output) == (2, True)
