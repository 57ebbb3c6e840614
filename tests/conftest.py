"""Fixtures that every test can use: a guard against real clusters, and real control planes."""

import gc
import logging
import os
import tempfile
from contextlib import ExitStack

import pytest

from kubesched.sandbox.binaries import find_binaries
from tests.support.control_plane import ControlPlane

# Fixed before any test gets its scratch HOME, so that `find_binaries` and `install` fetch once.
os.environ.setdefault("XDG_CACHE_HOME", os.path.expanduser("~/.cache"))
# Each small simulation is a cycle that dies young. With the usual thresholds it would grow old
# first, and bring on collections that walk every test's data.
gc.set_threshold(100_000, 5, 10)


def pytest_addoption(parser):
    parser.addoption(
        "--kubernetes-version",
        default=os.environ.get("KUBESCHED_TEST_VERSION"),
        help="The release of the control planes that tests start: 1.32, 1.33 or 1.34.",
    )


@pytest.fixture(scope="session")
def _homes(tmp_path_factory):
    """`mktemp` for each test would list the folders of all earlier ones."""
    return tmp_path_factory.mktemp("homes")


@pytest.fixture(autouse=True)
def _no_ambient_cluster(monkeypatch, _homes):
    """Leaves default discovery nothing to find, in the test and in its children."""
    for name in list(os.environ):
        if name in ("KUBECONFIG", "KUBERNETES_MASTER") or name.startswith("KUBERNETES_SERVICE_"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", tempfile.mkdtemp(dir=_homes))


@pytest.fixture(scope="session")
def binaries(pytestconfig):
    """The folder with etcd, kube-apiserver and the rest: KUBEBUILDER_ASSETS for a child."""
    return find_binaries(pytestconfig.getoption("kubernetes_version"))


@pytest.fixture(scope="session")
def older_server(pytestconfig):
    """Whether the control planes are from before 1.34, and so have no resource.k8s.io/v1."""
    return (pytestconfig.getoption("kubernetes_version") or "")[:4] in ("1.32", "1.33")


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
    """Starts a private control plane; takes a `version` and the arguments of `ControlPlane`."""

    def start(version=None, **options):
        folder = find_binaries(version) if version else binaries
        return stack.enter_context(ControlPlane(binaries=folder, **options))

    with ExitStack() as stack:
        yield start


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


@pytest.fixture
def logging_restored():
    """A command that runs in this process sets the log up for itself."""
    root, ours = logging.getLogger(), logging.getLogger("kubesched")
    handlers, levels = root.handlers[:], (root.level, ours.level)
    yield
    root.handlers = handlers
    root.setLevel(levels[0])
    ours.setLevel(levels[1])
    logging.captureWarnings(False)
