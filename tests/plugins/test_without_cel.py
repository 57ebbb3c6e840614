"""Where the CEL runtime has no wheel, only device selectors fail, and say why."""

import json
import subprocess
import sys

import pytest

from kubesched.testing import node, pod
from tests.support.devices import claim, device_class, gpus, resource_slice, using

# A module that is None in `sys.modules` is neither found nor imported.
MAIN = "import sys; sys.modules['cel_expr_python'] = None; from kubesched.cli import main; main()"


def simulate(tmp_path, gpu_class):
    pods = pod("plain").raw, pod("p", spec=using("c")).raw
    objects = [node("n").raw, resource_slice("n", gpus(1)), gpu_class, claim("c"), *pods]
    path = tmp_path / "cluster.json"
    path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))
    command = [
        sys.executable,
        "-c",
        MAIN,
        "simulate",
        "-f",
        path,
        "--fail-on-pending",
        "-o",
        "json",
    ]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    return done.returncode, json.loads(done.stdout)


@pytest.mark.parametrize("selectors", [True, False])
def test_only_a_selector_needs_the_runtime(tmp_path, selectors):
    gpu_class = device_class() if selectors else device_class() | {"spec": {}}

    status, answer = simulate(tmp_path, gpu_class)

    assert status == selectors
    assert [(each["what"], each["kind"]) for each in answer["unchecked"]] == [
        ("devices", "CEL")
    ] * selectors
    pending = {each["pod"]: each["message"] for each in answer["pods"] if not each["node"]}
    assert list(pending) == ["default/p"] * selectors
    assert all("Run `pip install cel-expr-python`" in message for message in pending.values())
