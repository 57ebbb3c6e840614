"""Which release a command decides as, and what it says about that."""

import ast
import re
from dataclasses import fields
from pathlib import Path

import pytest

import kubesched
from kubesched import Features, InputError
from kubesched.objects.features import RELEASES
from kubesched.testing import node, pod
from tests.support.docs import ROOT
from tests.support.whatif import Commands

SOURCE = Path(kubesched.__file__).parent
BIG = pod("big", cpu=8).raw


@pytest.fixture
def commands(tmp_path):
    return Commands(tmp_path)


def nodes(*versions):
    return [
        node(f"n{index}", status={"nodeInfo": {"kubeletVersion": each}}).raw
        for index, each in enumerate(versions)
    ]


def listed(*objects, **recorded):
    return {"apiVersion": "v1", "kind": "List", "items": objects, "kubesched": recorded}


@pytest.mark.parametrize(
    ("given", "flags", "release", "origin"),
    [
        (listed(*nodes("")), [], "1.34", "the default"),
        (
            listed(*nodes("v1.9.0", "v1.36.2-eks-4f1b", "v1.33.0", "odd")),
            [],
            "1.36",
            "the newest kubeletVersion",
        ),
        (listed(*nodes("v1.33.0"), version="1.35"), [], "1.35", "the version that the snapshot"),
        (
            listed(*nodes("v1.33.0"), version="1.35"),
            ["--emulated-version=kube=1.32"],
            "1.32",
            "given by",
        ),
        (
            listed(*nodes("v1.29.3")),
            [],
            "1.32",
            "the nearest to v1.29.3, the newest kubeletVersion",
        ),
        (
            listed(*nodes("")),
            ["--emulated-version=1.100"],
            "1.37",
            "the nearest to 1.100, given by",
        ),
    ],
)
def test_explain_says_which_release_it_used_and_why(commands, given, flags, release, origin):
    given = given | {"items": [*given["items"], BIG]}

    data = commands.json("explain", given, *flags)

    assert data["kubernetesVersion"] == release
    assert data["kubernetesVersionOrigin"].startswith(origin)
    warned = [each for each in data["warnings"] if "knows Kubernetes 1.32 to 1.37" in each]
    assert len(warned) == origin.startswith("the nearest")
    table = " ".join(commands.run("explain", given, *flags).stdout.split())
    assert f"Decided as Kubernetes {release}, {origin}" in table


@pytest.mark.parametrize(
    "command",
    [
        ["simulate"],
        ["capacity", "--nodes=n0"],
        ["compare", "--plugin=Coscheduling", "--seeds=1"],
        ["explain", "--add-nodes=n0=1"],
    ],
    ids=lambda command: command[0],
)
def test_every_command_decides_as_the_release(commands, command):
    ports = [{"containerPort": 80, "hostPort": 80}]
    proxy = {"name": "proxy", "image": "proxy", "restartPolicy": "Always", "ports": ports}
    given = listed(*nodes(""), *(pod(name, spec={"initContainers": [proxy]}).raw for name in "abc"))

    old, new = (
        commands.json(command[0], given, *command[1:], f"--emulated-version={release}")
        for release in ("1.33", "1.34")
    )

    assert (old.pop("kubernetesVersion"), new.pop("kubernetesVersion")) == ("1.33", "1.34")
    assert old != new


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--emulated-version=latest"], 'give a release as text, such as "1.37"'),
        (["--feature-gates=SchedulerAsyncPreemption"], "write SchedulerAsyncPreemption=true or"),
        (["--feature-gates=Nothing=true"], "Nothing=true is not supported"),
        (["--feature-gates=SidecarContainers=false"], "SidecarContainers=false is not supported"),
        (["--feature-gates=GenericWorkload=true"], "GenericWorkload=true is not supported"),
        (
            ["--feature-gates=SchedulerQueueingHints=false"],
            "for Kubernetes 1.34, only for 1.32, 1.33",
        ),
    ],
)
def test_what_is_not_implemented_is_refused(commands, flags, message):
    assert message in commands.error("simulate", listed(*nodes("")), *flags)


def test_the_library_takes_gates_in_every_form():
    cluster = kubesched.load(node("a"), pod("p", spec={"hostNetwork": True, "hostUsers": False}))
    on = "NodeDeclaredFeatures=true"

    for gates in ({"NodeDeclaredFeatures": True}, f"DRADeviceTaints=true, kube:{on}", [on]):
        assert cluster.simulate(emulated_version="1.35", feature_gates=gates).pending
    assert cluster.simulate(emulated_version="1.35").pending == []
    with pytest.raises(InputError, match=r"as text.*not 1\.35"):
        cluster.simulate(emulated_version=1.35)


def test_a_snapshot_of_a_snapshot_keeps_the_version(tmp_path):
    first = Commands(tmp_path).file("first.json", listed(*nodes(""), version="1.36"))

    kubesched.load(first).snapshot(tmp_path / "second.yaml")

    assert kubesched.load(tmp_path / "second.yaml").simulate().kubernetes_version == "1.36"


@pytest.mark.parametrize(
    ("stored", "options", "dropped"),
    [
        (False, {"emulated_version": "1.33"}, True),
        (False, {"emulated_version": "1.33", "feature_gates": "PodLevelResources=true"}, False),
        (False, {"emulated_version": "1.34"}, False),
        (True, {"emulated_version": "1.33"}, False),
    ],
)
def test_pod_level_resources_count_where_a_server_would_keep_them(stored, options, dropped):
    big = pod("big", spec={"resources": {"requests": {"cpu": "8"}}})
    if stored:
        big = big.patched({"metadata": {"resourceVersion": "7"}, "status": {"phase": "Pending"}})
    cluster = kubesched.load(node("a"), big)

    for result in (cluster.simulate(**options), cluster.explain("big", **options)):
        assert bool(result.pending) != dropped
        assert (
            any("drops a pod's own spec.resources" in each for each in result.warnings) == dropped
        )


def test_a_comparing_toleration_is_unchecked_without_its_gate():
    tolerations = [{"key": "sla", "operator": "Gt", "value": "900"}]
    cluster = kubesched.load(
        node("a", taints=["sla=950"]), pod("p", spec={"tolerations": tolerations})
    )

    without = cluster.simulate(emulated_version="1.35")
    gate = {"TaintTolerationComparisonOperators": True}

    assert (without.pending, [each["what"] for each in without.unwaived]) == ([], ["admission"])
    assert cluster.simulate(emulated_version="1.35", feature_gates=gate).ok


def version_comparisons(source):
    """The lines that compare, slice or look up by a release's number or `Features.release`."""

    def is_release(each):
        literal = isinstance(each, ast.Constant) and re.fullmatch(r"v?1\.[2-9]\d", str(each.value))
        return literal or (
            isinstance(each, ast.Attribute) and ast.unparse(each).endswith("features.release")
        )

    deciding = (ast.Compare, ast.Match, ast.Subscript)
    found = (each for each in ast.walk(ast.parse(source)) if isinstance(each, deciding))
    return [each.lineno for each in found if any(map(is_release, ast.walk(each)))]


def test_no_version_comparison_stands_outside_the_table():
    files = [path for path in SOURCE.rglob("*.py") if path.name != "features.py"]
    texts = {str(path): path.read_text() for path in files}

    found = {
        name: version_comparisons(text)
        for name, text in texts.items()
        if re.search(r"release|1\.\d\d", text)
    }

    assert {name: lines for name, lines in found.items() if lines} == {}
    assert version_comparisons('a = 1\nb = version >= "1.36"\nc = T[self.features.release]') == [
        2,
        3,
    ]


def test_every_feature_is_read_and_every_gate_is_in_the_manual():
    source = "".join(path.read_text() for path in SOURCE.rglob("*.py"))
    manual = (ROOT / "docs/compatibility.md").read_text()
    gates = [each.metadata["gate"] for each in fields(Features) if each.metadata.get("gate")]

    assert [each.name for each in fields(Features) if f".{each.name}" not in source] == []
    assert [each for each in (*gates, *RELEASES) if each not in manual] == []


def test_the_flush_comes_when_it_is_asked_for(commands):
    def attempts(*flags):
        scenario = commands.scenario({"at": "100s", "apply": pod("late").raw})
        data = commands.json("simulate", listed(*nodes(""), BIG), scenario, *flags)
        return next(each["attempts"] for each in data["pods"] if each["pod"] == "default/big")

    # At 30, 60 and 90 s.
    assert attempts("--pod-max-in-unschedulable-pods-duration=20s") == attempts() + 3
