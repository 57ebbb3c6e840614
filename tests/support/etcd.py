"""Reads and writes etcd behind the API server's back, through its JSON gateway."""

import base64
import http.client
import json
import os
import socket
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Any

from kubesched.sandbox import SandboxError
from kubesched.sandbox.plane import ETCD_SOCKET

_MAX_OPERATIONS = 128  # etcd's limit for one transaction
_MAX_SOCKET_PATH = 103  # macOS's limit, in bytes; Linux allows four more


class Etcd:
    def __init__(self, directory: Path) -> None:
        self._path = directory / ETCD_SOCKET

    def read(self, prefix: str, *, keys_only: bool = False) -> dict[str, str]:
        """Returns the keys under a prefix, with their values in base64."""
        end = prefix[:-1] + chr(ord(prefix[-1]) + 1)
        query = {"key": _encode(prefix), "range_end": _encode(end), "keys_only": keys_only}
        return {
            base64.b64decode(pair["key"]).decode(): pair.get("value", "")
            for pair in self._call("kv/range", query).get("kvs", [])
        }

    def write(self, key: str, value: str) -> None:
        self._call("kv/put", {"key": _encode(key), "value": value})

    def delete(self, keys: list[str]) -> None:
        for start in range(0, len(keys), _MAX_OPERATIONS):
            batch = keys[start : start + _MAX_OPERATIONS]
            deletions = [{"request_delete_range": {"key": _encode(key)}} for key in batch]
            self._call("kv/txn", {"success": deletions})

    def compact(self) -> None:
        # The write makes a new revision, since compacting twice at the same one is an error.
        written = self._call("kv/put", {"key": _encode("/kubesched/compacted")})
        self._call("kv/compaction", {"revision": written["header"]["revision"], "physical": True})

    def _call(self, method: str, body: dict[str, Any]) -> Any:
        with closing(http.client.HTTPConnection("localhost")) as connection:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.settimeout(60)
            _connect(connection.sock, self._path)
            connection.request("POST", f"/v3/{method}", json.dumps(body))
            response = connection.getresponse()
            text = response.read().decode()
        if response.status != 200:
            raise SandboxError(f"etcd refused {method}: {text}")
        return json.loads(text)


def _connect(client: socket.socket, path: Path) -> None:
    if len(os.fsencode(path)) <= _MAX_SOCKET_PATH:
        client.connect(str(path))
        return
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        link = Path(folder, "etcd")
        link.symlink_to(path)
        client.connect(str(link))


def _encode(text: str) -> str:
    return base64.b64encode(text.encode()).decode()
