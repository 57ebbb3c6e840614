"""`compare` on other processes."""

import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import psutil
import pytest
from distributed import Client, LocalCluster

import kubesched
from kubesched import Plugin, PluginArgs
from kubesched.sandbox import wait_until
from tests.support.whatif import EXAMPLES

FILES = EXAMPLES / "cluster.yaml", EXAMPLES / "release.yaml"
PACK = """
from kubesched import Plugin

class Pack(Plugin):
    def score(self, state, pod, nodes):
        return 100 * nodes.requested("cpu") // nodes.allocatable("cpu")
"""
# It leaves its process's id in a file.
STOPS = """
import os, pathlib, time
from kubesched import Plugin

class Stops(Plugin):
    def score(self, state, pod, nodes):
        pathlib.Path({folder!r}, f"{{os.getpid()}}.pid").touch()
        {action}
"""


def compared(folder, **options):
    """The JSON and the report."""
    report = folder / "report.html"
    result = kubesched.load(*FILES).compare(seeds=3, from_scratch=True, report=report, **options)
    return json.dumps([result.to_dict(), result.pods, result.nodes]), report.read_bytes()


class DeletingExecutor:
    """Deletes a file before each task, since a worker on another machine would not have it."""

    def __init__(self, executor, file):
        self._executor, self._file, self.tasks = executor, file, 0
        self._client = executor._client

    def submit(self, *call):
        self._file.unlink(missing_ok=True)
        self.tasks += 1
        return self._executor.submit(*call)


def test_dask_gives_the_bytes_of_a_serial_run_with_a_plugin_file_that_workers_lack(tmp_path):
    plugin = tmp_path / "pack.py"
    plugin.write_text(PACK)
    serial = compared(tmp_path, plugin=plugin, jobs=1)

    with (
        LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address=None) as workers,
        Client(workers) as client,
    ):
        executor = DeletingExecutor(client.get_executor(), plugin)
        assert compared(tmp_path, plugin=plugin, executor=executor) == serial

    # Six runs, but the cluster is sent once to each worker.
    assert executor.tasks == 2
    default, packed = (each["figures"] for each in json.loads(serial[0])[0]["configurations"])
    assert default != packed


def test_every_executor_gives_the_same_bytes_for_a_class_that_cannot_be_imported(tmp_path):
    class Pack(Plugin):
        class Args(PluginArgs):
            most_points: int = 100

        def score(self, state, pod, nodes):
            return self.args.most_points * nodes.requested("cpu") // nodes.allocatable("cpu")

    profile = {
        "plugins": {"score": {"enabled": [{"name": "Pack", "weight": 9}]}},
        "pluginConfig": [{"name": "Pack", "args": {"mostPoints": 70}}],
    }
    options = {"plugin": Pack, "config": {"profiles": [profile]}}
    serial = compared(tmp_path, jobs=1, **options)

    assert compared(tmp_path, jobs=2, **options) == serial
    for pool in (ThreadPoolExecutor(3), ProcessPoolExecutor(2, get_context("spawn"))):
        with pool:
            assert compared(tmp_path, executor=pool, **options) == serial


@pytest.mark.parametrize(
    ("action", "said"),
    [("os._exit(9)", "error: a worker failed"), ("time.sleep(250)", "Aborted")],
    ids=["a worker dies", "Ctrl-C"],
)
def test_an_interrupted_comparison_leaves_no_process(tmp_path, action, said):
    plugin = tmp_path / "stops.py"
    plugin.write_text(STOPS.format(folder=str(tmp_path), action=action))
    command = [sys.executable, "-m", "kubesched", "compare", "-f", FILES[0], "--from-scratch"]
    with subprocess.Popen(
        [*command, f"--plugin={plugin}", "--jobs=2"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        # A test run in the background would pass on that it ignores Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        if "sleep" in action:
            wait_until(lambda: len(list(tmp_path.glob("*.pid"))) == 2, "both workers")
            os.killpg(process.pid, signal.SIGINT)
        out, errors = process.communicate()

    assert (process.returncode, out) == (1, "")
    assert said in errors
    assert "Traceback" not in errors
    wait_until(lambda: not in_group(process.pid), "every process of the command to end")


def in_group(group):
    def is_member(process):
        try:
            return os.getpgid(process.pid) == group and process.status() != psutil.STATUS_ZOMBIE
        except (ProcessLookupError, psutil.NoSuchProcess):
            return False

    return list(filter(is_member, psutil.process_iter()))
