"""Sends ready-made binds and nothing else: the most that the API server allows.

    python -m benchmarks.ceiling KUBECONFIG PLACEMENTS

PLACEMENTS is a JSON file that lists the namespace, name and node of each pod.
"""

import asyncio
import json
import sys
from functools import partial
from pathlib import Path

from kubesched.apiclient.client import Client
from kubesched.apiclient.credentials import Credentials
from kubesched.apiclient.kubeconfig import find_target

CONNECTIONS = 64


def bind_request(namespace, name, node):
    binding = {"apiVersion": "v1", "kind": "Binding", "metadata": {"name": name}}
    binding["target"] = {"kind": "Node", "name": node}
    return f"/api/v1/namespaces/{namespace}/pods/{name}/binding", json.dumps(binding).encode()


async def bind_all(kubeconfig, placements):
    requests = iter([bind_request(*each) for each in placements])

    async def send():
        for path, body in requests:
            await client.request("POST", path, body)

    async with Client(Credentials(partial(find_target, kubeconfig))) as client:
        await asyncio.gather(*(send() for _ in range(CONNECTIONS)))


if __name__ == "__main__":
    asyncio.run(bind_all(sys.argv[1], json.loads(Path(sys.argv[2]).read_text())))
