"""What a user is told when the programs cannot be had."""

import sys

import pytest

from kubesched.objects import InputError
from kubesched.sandbox import SandboxError
from kubesched.sandbox.binaries import find_binaries


@pytest.fixture(autouse=True)
def _empty_cache(monkeypatch, tmp_path):
    monkeypatch.delenv("KUBEBUILDER_ASSETS", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


def test_assets_are_used_once_they_are_complete(monkeypatch, tmp_path):
    monkeypatch.setenv("KUBEBUILDER_ASSETS", str(tmp_path))
    (tmp_path / "etcd").touch(0o755)
    with pytest.raises(SandboxError, match="has no executable kube-apiserver"):
        find_binaries()

    (tmp_path / "kube-apiserver").touch(0o755)
    assert find_binaries() == tmp_path


def test_without_the_extra_it_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "rattler", None)
    with pytest.raises(SandboxError, match=r"pip install 'kubesched\[sandbox\]'"):
        find_binaries()


def test_a_platform_without_packages_is_told_the_ways_out(monkeypatch):
    import rattler

    solve = rattler.solve
    monkeypatch.setattr(rattler, "solve", lambda _, specs, **options: solve([], specs, **options))
    with pytest.raises(
        SandboxError, match=r"has no kubernetes-server.*container.*KUBEBUILDER_ASSETS"
    ):
        find_binaries()


def test_a_version_outranks_the_assets_and_must_be_one_that_can_be_had(monkeypatch, tmp_path):
    monkeypatch.setenv("KUBEBUILDER_ASSETS", str(tmp_path))
    prefix = tmp_path / "kubesched" / "kubernetes-1.33.4"
    prefix.mkdir(parents=True)
    (prefix / ".complete").touch()
    assert find_binaries("1.33") == find_binaries("1.33.4") == prefix / "bin"
    with pytest.raises(InputError, match=r"no Kubernetes 1\.36\. Choose 1\.32, 1\.33, 1\.34"):
        find_binaries("1.36")
