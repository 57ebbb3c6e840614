"""Fresh control planes that hold a workload, started on copies of etcd's data.

Creating the objects takes longer than scheduling them, so each set of them is created only once.
"""

import hashlib
import json
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.control_plane import ControlPlane


class _PreparingPlane(ControlPlane):
    """Nothing is measured on it, so it is tuned to take writes."""

    def __init__(self, etcd_data):
        flags = ["--watch-cache=false", "--enable-priority-and-fairness=false"]
        super().__init__(etcd_data=etcd_data, apiserver_flags=flags)

    def environment(self):
        return super().environment() | {"GOGC": "800"}


def prepare(workload, cache):
    """Returns etcd's data with the workload in it, as a folder in `cache`."""
    cluster = _with_objects(workload.cluster, cache)
    return _with_objects([*workload.setting, workload.pods], cache, cluster)


def _with_objects(batches, cache, base=None):
    if not any(batches):
        return base
    digest = hashlib.sha256(json.dumps([base and base.name, batches]).encode())
    folder = cache / digest.hexdigest()[:16]
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            data = Path(scratch, "etcd")
            if base:
                shutil.copytree(base, data)
            with _PreparingPlane(data) as plane:
                for batch in batches:
                    plane.client.create_many(batch)
            data.rename(folder)
    return folder


@contextmanager
def fresh_plane(prepared):
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(prepared, Path(scratch, "etcd"))
        with ControlPlane(etcd_data=copy) as plane:
            yield plane
