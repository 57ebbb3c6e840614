"""Starts either scheduler with its HTTPS endpoint on loopback, and reads from it."""

import http.client
import json
import ssl
from contextlib import closing
from typing import NamedTuple

from kubesched.sandbox import wait_until
from kubesched.sandbox.processes import free_port
from tests.support.run import account_token, start_kubesched


class Answer(NamedTuple):
    status: int
    type: str
    text: str

    def json(self):
        return json.loads(self.text)


class Served:
    def __init__(self, process, port):
        self.process = process
        self.port = port

    def get(self, path, token=None, *, method="GET", header=None, context=None):
        header = header or (token and f"Bearer {token}")
        connection = http.client.HTTPSConnection(
            "127.0.0.1", self.port, context=context or trusting(), timeout=60
        )
        with closing(connection):
            connection.request(method, path, headers={"Authorization": header} if header else {})
            answer = connection.getresponse()
            return Answer(answer.status, answer.getheader("Content-Type"), answer.read().decode())

    def wait_until_ready(self):
        def ready():
            self.process.check_running()
            try:
                return self.get("/readyz").status == 200
            except OSError:
                return False

        wait_until(ready, "/readyz", timeout=120)
        return self


def trusting():
    """A client's context that takes any server's certificate."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return context


def serve(plane, *flags, config=None, upstream=False, reviews_at=None):
    """kubesched has the rights of deploy/rbac.yaml. Tokens are reviewed at `reviews_at` if it is
    a URL, and not at all if it is False."""
    port = free_port()
    flags = [f"--secure-port={port}", "--bind-address=127.0.0.1", *flags]
    if reviews_at is not False:
        token = plane.token if upstream else account_token(plane)
        kubeconfig = plane.write_kubeconfig(token=token, server=reviews_at)
        flags += [
            f"--{each}-kubeconfig={kubeconfig}" for each in ("authentication", "authorization")
        ]
    if upstream:
        process = plane.start_scheduler(config, flags)
    else:
        process = start_kubesched(plane, config, flags)
    return Served(process, port).wait_until_ready()
