"""The commands of docs/observability.md that need a cluster."""

import json
import os
import re
import subprocess
from pathlib import Path

from kubesched.sandbox import wait_until
from tests.support.endpoint import serve
from tests.support.plane import node, pod, wait_for_node

MANUAL = (Path(__file__).parents[2] / "docs" / "observability.md").read_text()


def test_the_commands_read_the_recorder_and_every_field_is_described(plane, binaries):
    grant, read = re.findall(r"```sh\n(.*?)```", MANUAL, re.DOTALL)
    served = serve(plane, "--authorization-webhook-cache-unauthorized-ttl=1ms")
    plane.client.create(node("a"))
    plane.client.create_many([pod("cart"), pod("huge", cpu=64)])
    wait_for_node(plane.client, "cart")
    env = plane.environment() | {
        "KUBECONFIG": str(plane.kubeconfig),
        "PATH": f"{binaries}{os.pathsep}{os.environ['PATH']}",
        "no_proxy": "127.0.0.1",
    }

    def shell(script):
        script = script.replace(":10259", f":{served.port}")
        return subprocess.check_output(["sh", "-ec", script], env=env, text=True)

    def answers():
        both = [json.loads(line) for line in shell(read).splitlines()]
        return all(each.get("total") for each in both) and both

    shell(grant)
    decisions, queue = wait_until(answers, "the role to count")

    assert served.get("/configz", plane.service_account_token("observer")).status == 200
    decision, queued = decisions["decisions"][0], queue["pods"][0]
    assert decision["pod"] == "default/cart"
    fields = {*decisions, *decision, *decision["queue"], *queue, *queued}
    assert fields <= set(re.findall(r"`(\w+)`", MANUAL))
