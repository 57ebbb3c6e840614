"""Fixtures that every test can use: a guard against real clusters, and real control planes."""

import os
from contextlib import ExitStack

import pytest

from kubesched.sandbox import ControlPlane
from kubesched.sandbox.binaries import find_binaries


@pytest.fixture(autouse=True)
def _no_ambient_cluster(monkeypatch, tmp_path_factory):
    """Leaves default discovery nothing to find, in the test and in its children."""
    for name in list(os.environ):
        if name in ("KUBECONFIG", "KUBERNETES_MASTER") or name.startswith("KUBERNETES_SERVICE_"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path_factory.mktemp("home")))


@pytest.fixture(scope="session")
def binaries():
    """The folder with etcd, kube-apiserver and the rest.

    Session fixtures are set up first, so this sees the real HOME and its cache. Give it to a
    child as KUBEBUILDER_ASSETS.
    """
    return find_binaries()


@pytest.fixture(scope="session")
def _shared_plane(binaries):
    with ControlPlane(binaries=binaries) as plane:
        yield plane


@pytest.fixture
def plane(_shared_plane):
    """This worker's control plane. After the test, its objects and programs are removed."""
    yield _shared_plane
    _shared_plane.wipe()


@pytest.fixture
def make_plane(binaries):
    """Starts a private control plane; takes the arguments of `ControlPlane`."""
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(ControlPlane(binaries=binaries, **options))


@pytest.fixture
def proxy(plane):
    """A fault proxy in front of `plane`."""
    from tests.support.proxy import FaultProxy

    with FaultProxy(plane) as proxy:
        yield proxy


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "binaries" in getattr(item, "fixturenames", ()):
            item.add_marker(pytest.mark.live)
