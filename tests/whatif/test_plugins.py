"""What the offline commands make of plugins that evict, or that load outside data."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from kubesched.testing import node, pod

EVICTS = """
from kubesched import Plugin, PostFilterResult

class Evicts(Plugin):
    async def post_filter(self, state, pod, diagnosis):
        for victim in diagnosis.nodes[0].pods:
            await self.handle.api.delete(victim)
        return PostFilterResult(nominated_node="a")
"""
TIDIES = """
from kubesched import Plugin

class Tidies(Plugin):
    async def post_bind(self, state, pod, node_name):
        for other in self.handle.cluster.node(node_name).without(pod).pods:
            await self.handle.api.delete(other)
"""
LOADS = """
import asyncio
from functools import partial
from urllib.request import ProxyHandler, build_opener
from kubesched import Plugin, Status

class Loads(Plugin):
    wanted = None

    def setup(self):
        if "{when}" == "setup":
            self.handle.spawn(self._refresh())

    async def start(self):
        if "{when}" == "start":
            self.wanted = await self._{client}()

    async def _refresh(self):
        while True:
            self.handle.defer(partial(setattr, self, "wanted", await self._{client}()))
            await asyncio.sleep(30)

    async def _thread(self):
        url, opener = "http://127.0.0.1:{port}/", build_opener(ProxyHandler({{}}))
        return await asyncio.to_thread(lambda: opener.open(url).read().decode())

    async def _socket(self):
        reader, writer = await asyncio.open_connection("127.0.0.1", {port})
        writer.write(b"GET / HTTP/1.0\\r\\n\\r\\n")
        answer = await reader.read()
        writer.close()
        return answer.split()[-1].decode()

    def score(self, state, pod, nodes):
        return nodes.named([self.wanted]) * 100
"""


@pytest.mark.parametrize(
    ("source", "cpu", "by"),
    [(EVICTS, 4, "default/p"), (TIDIES, 0, None)],
    ids=["for a pod", "later"],
)
def test_a_pod_that_a_plugin_deletes_fails_the_gate(cli, source, cpu, by):
    objects = [each.raw for each in (node("a"), pod("peer", cpu=4, on="a"), pod("p", cpu=cpu))]
    flags = f"--plugin={cli.file('plugin.py', source)}", "--fail-on-pending"

    data = cli.json("simulate", objects, *flags)

    assert data["preempted"] == [{"pod": "default/peer", "by": by, "node": "a"}]
    assert data["failures"] == {"preempted": 1}
    report = cli.folder / "report.html"
    assert "default/peer" in cli.run("simulate", objects, *flags, f"--report={report}").stdout


@pytest.fixture
def port():
    class Small(BaseHTTPRequestHandler):
        def do_GET(self):
            time.sleep(0.05)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"small")

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Small) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server.server_port
        server.shutdown()


@pytest.mark.parametrize("command", ["simulate", "explain"])
@pytest.mark.parametrize("when", ["start", "setup"])
@pytest.mark.parametrize("client", ["thread", "socket"])
def test_outside_data_is_there_for_the_first_decision(cli, port, command, when, client):
    objects = [each.raw for each in (node("small"), node("big", cpu=64), pod("p", cpu=2))]
    plugin = cli.file("loads.py", LOADS.format(port=port, when=when, client=client))

    result = cli.run(command, objects, f"--plugin={plugin}", "-o", "json")

    assert json.loads(result.stdout)["pods"][0]["node"] == "small"


@pytest.mark.parametrize("command", ["simulate", "explain"])
def test_a_plugin_that_cannot_start_gives_no_answer(cli, command):
    plugin = cli.file("loads.py", LOADS.format(port=0, when="start", client="absent"))

    error = cli.error(command, [node("a").raw, pod("p").raw], f"--plugin={plugin}")

    assert "plugin Loads failed to start: AttributeError" in error
