"""A plugin's start and end, and the hooks as editors and type checkers see them."""

import ast
import asyncio
import inspect
import subprocess
import sys

import pytest

from kubesched import InputError, Plugin, Preemptor
from kubesched.framework.plugin import METHODS, _Methods
from kubesched.testing import Cluster, node, pod
from tests.support.scripted import scripted


def test_plugins_start_before_any_pod_is_seen_and_stop_in_reverse():
    calls = []

    async def start(self):
        await asyncio.sleep(0)
        calls.append(f"loaded, offline: {self.handle.offline}")

    first = scripted("A", calls, start=start, pre_enqueue=None, stop=None)
    second = scripted("B", calls, score=0, stop=RuntimeError("must not keep A from stopping"))

    with Cluster(node("a"), pod("p"), plugins=[first, second]) as cluster:
        assert cluster.run().node_of("p") == "a"

    assert calls == ["A.start", "loaded, offline: True", "A.pre_enqueue", "B.stop", "A.stop"]


def test_a_start_that_hangs_is_named_and_only_started_plugins_stop():
    calls = []
    first = scripted("A", calls, score=0, stop=None)
    second = scripted("B", calls, score=0, start=lambda self: asyncio.Event().wait(), stop=None)

    with (
        pytest.raises(InputError, match="plugin B failed to start: gave no answer within 30 s"),
        Cluster(plugins=[first, second]) as cluster,
    ):
        cluster.run()

    assert calls == ["B.start", "A.stop"]


def test_the_kit_works_inside_a_running_loop():
    async def notebook_cell():
        with Cluster(node("a"), pod("p"), pod("huge", cpu=9)) as cluster:
            return cluster.run_for(5).node_of("p"), cluster.explain("huge")

    placed, answer = asyncio.run(notebook_cell())

    assert placed == "a"
    assert [cause["kind"] for cause in answer["nodes"]["a"]["causes"]] == ["resources"]


def test_every_hook_is_declared_with_its_parameters_and_none_enables_a_point():
    declared = {
        each.name: tuple(argument.arg for argument in each.args.args[1:])
        for cls in (_Methods, Plugin, Preemptor)
        for each in ast.walk(ast.parse(inspect.getsource(cls)))
        if isinstance(each, ast.FunctionDef) and not each.name.startswith("_")
    }
    assert declared == METHODS | {"faults": (), "victims_under_way": ()}
    assert [name for name in METHODS if hasattr(Plugin, name)] == ["setup"]


TYPED = """
from kubesched import CycleState, NodeInfo, Plugin, Pod, Status

class Right(Plugin):
    async def filter_node(self, state: CycleState, pod: Pod, node: NodeInfo) -> Status | None:
        return None

class Wrong(Plugin):
    def filter_node(self, state: CycleState, pod: Pod, node: NodeInfo) -> bool:
        return True
"""


def test_mypy_checks_a_hook(tmp_path):
    (path := tmp_path / "typed.py").write_text(TYPED)

    # In a process of its own, since mypy raises the recursion limit for all later tests.
    command = [sys.executable, "-m", "mypy", path, "--follow-imports=silent"]
    report = subprocess.run(command, capture_output=True, text=True).stdout

    (error,) = [line for line in report.splitlines() if ": error:" in line]
    assert 'typed.py:9: error: Return type "bool" of "filter_node" incompatible' in error
