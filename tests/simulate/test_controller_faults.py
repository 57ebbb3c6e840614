import pytest

from kubesched.simulate.controllers.volumes import Volumes
from kubesched.storage import PersistentVolumeClaim
from kubesched.testing import Cluster, node


def test_a_fault_in_a_controller_ends_the_run_with_no_answer(monkeypatch):
    monkeypatch.setattr(Volumes, "_sync", lambda self, key: 1 / 0)
    cluster = Cluster(node("n")).run()
    cluster.add(PersistentVolumeClaim.from_dict({"metadata": {"name": "data"}}))
    with pytest.raises(ZeroDivisionError):
        cluster.run()
