"""The real control plane and its administrator's client."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from kubesched.apiclient.client import NoAnswer
from kubesched.sandbox import ApiError, SandboxError, wait_until
from kubesched.sandbox import plane as plane_module
from tests.support.client import BlockingClient
from tests.support.control_plane import ControlPlane
from tests.support.plane import is_running, node, placements, pod, wait_for_node


def test_objects_are_created_changed_and_deleted(plane):
    client = plane.client
    client.create_many(node(f"n{i}", labels={"odd": str(i % 2)}) for i in range(20))
    client.create(pod("done", nodeName="n1") | {"status": {"phase": "Succeeded"}}, status=True)
    client.patch("Node", "n0", {"metadata": {"labels": {"odd": "1"}}})
    client.delete("Node", "n3")

    assert len(client.list("Node", labelSelector="odd=1")) == 10
    assert client.find("Node", "n3") is None
    assert plane.kubectl("get", "pod", "done", "-o=jsonpath={.status.phase}") == "Succeeded"
    with pytest.raises(ApiError, match="already exists"):
        client.create(node("n0"))


def test_wipe_removes_objects_and_programs(plane):
    client = plane.client
    client.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop"}})
    held = pod("held", namespace="shop")
    held["metadata"]["finalizers"] = ["example.com/hold"]
    client.create_many([held, node("n1")])
    client.patch("Namespace", "default", {"metadata": {"labels": {"team": "a"}}})
    scheduler = plane.start_scheduler()
    assert wait_for_node(client, "held", "shop") == "n1"

    plane.wipe()

    assert scheduler.poll() is not None
    assert client.list("Pod") == client.list("Node") == []
    assert client.find("Namespace", "shop") is None
    assert "team" not in client.get("Namespace", "default")["metadata"]["labels"]
    assert client.find("ClusterRole", "system:kube-scheduler")


def test_objects_survive_a_restart_and_history_does_not_survive_compaction(plane):
    first = plane.client.create(pod("first", nodeName="n1"))
    plane.client.create(pod("second", nodeName="n2"))

    plane.kill_apiserver()
    with pytest.raises(NoAnswer):
        plane.client.list("Pod")
    plane.compact()
    plane.start_apiserver()

    assert placements(plane.client) == {"first": "n1", "second": "n2"}
    with pytest.raises(ApiError) as expired:
        next(plane.client.watch("Pod", resourceVersion=first["metadata"]["resourceVersion"]))
    assert expired.value.code == 410


def test_a_service_account_has_only_its_own_rights(plane):
    client = BlockingClient(plane.port, plane.certificate, plane.service_account_token("nobody"))
    with pytest.raises(ApiError, match="system:serviceaccount:default:nobody") as refusal:
        client.list("Pod")
    client.close()
    assert refusal.value.code == 403


def test_children_inherit_no_way_to_another_cluster(plane, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(plane.kubeconfig))
    child = plane.spawn("env", ["env"])
    child.wait()
    assert "KUBECONFIG" not in child.log()
    assert f"HOME={plane.directory}\n" in child.log()


def test_a_port_that_was_taken_is_replaced_and_a_bad_flag_is_reported(binaries, monkeypatch):
    with socket.socket() as taken:
        taken.bind(("127.0.0.1", 0))
        ports = [plane_module.free_port(), taken.getsockname()[1]]
        monkeypatch.setattr(plane_module, "free_port", ports.pop)
        with ControlPlane(binaries=binaries):
            assert ports == []
        ports.append(taken.getsockname()[1])
        broken = ControlPlane(binaries=binaries, apiserver_flags=["--no-such-flag"])
        with pytest.raises(SandboxError, match=r"(?s)kube-apiserver exited.*no-such-flag"), broken:
            pass
    assert not broken.directory.exists()


def test_only_the_owner_can_reach_etcd_however_long_tmpdir_is(make_plane, tmp_path, monkeypatch):
    folder = tmp_path / ("a long name, 100% " * 8)
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    plane = make_plane()
    plane.client.create(node("n1"))
    plane.wipe()
    assert plane.client.list("Node") == []

    etcd = psutil.Process(plane._etcd_process.pid)
    assert etcd.net_connections("inet") == []
    sockets = {Path(etcd.cwd(), each.laddr) for each in etcd.net_connections("unix") if each.laddr}
    assert len(sockets) == 2
    assert all(each.is_socket() and each.parent == plane.directory for each in sockets)
    assert plane.directory.parent == folder
    assert plane.directory.stat().st_mode & 0o777 == 0o700

    apiserver = psutil.Process(plane._apiserver.pid)
    listening = [each.laddr for each in apiserver.net_connections() if each.status == "LISTEN"]
    assert listening == [("127.0.0.1", plane.port)]
    assert plane.token not in " ".join(apiserver.cmdline())


def test_nothing_outlives_a_killed_parent():
    script = (
        "import time; from kubesched.sandbox.processes import ProcessGroup\n"
        "group = ProcessGroup().__enter__()\n"
        "print(group.spawn('sleep', ['sleep', '120']).pid, group.directory, flush=True)\n"
        "time.sleep(120)"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        child, directory = parent.stdout.readline().decode().split(maxsplit=1)
        assert is_running(int(child))
        parent.send_signal(signal.SIGKILL)

    wait_until(lambda: not is_running(int(child)), "the child to end")
    wait_until(lambda: not Path(directory.strip()).exists(), "the folder to go")


def test_tests_cannot_find_the_users_cluster():
    assert "KUBECONFIG" not in os.environ
    assert list(Path.home().iterdir()) == []
