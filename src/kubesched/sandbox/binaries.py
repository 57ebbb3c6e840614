"""Finds etcd and the Kubernetes programs, and installs them on first use."""

import asyncio
import os
import platform
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from kubesched.sandbox.errors import SandboxError

VERSION = "1.34.3"
_PACKAGES = (f"kubernetes-server={VERSION}", f"kubernetes-client={VERSION}", "etcd")
_ESSENTIAL = ("etcd", "kube-apiserver")
_USE_OWN_BINARIES = (
    "set KUBEBUILDER_ASSETS to a folder that holds etcd, kube-apiserver, "
    f"kube-controller-manager, kube-scheduler and kubectl of Kubernetes {VERSION}"
)


def find_binaries(notify: Callable[[str], None] = lambda _: None) -> Path:
    """Returns the folder with the programs. `notify` is called before a download."""
    if assets := os.environ.get("KUBEBUILDER_ASSETS"):
        folder = Path(assets).absolute()
        for name in _ESSENTIAL:
            program(folder, name)
        return folder
    if os.name != "posix":
        raise SandboxError("The sandbox does not run on Windows. Run it under WSL.")
    prefix = _cache() / f"kubernetes-{VERSION}"
    try:
        _install_once(prefix, notify)
    except OSError as error:
        raise SandboxError(
            f"Cannot install the control plane in {prefix}: {error}. "
            f"Set XDG_CACHE_HOME to a folder that you can write to, or {_USE_OWN_BINARIES}."
        ) from error
    return prefix / "bin"


def program(folder: Path, name: str) -> str:
    """Returns the path of one program in `folder`."""
    path = folder / name
    if not (path.is_file() and os.access(path, os.X_OK)):
        raise SandboxError(f"{folder} has no executable {name}. Add it, or {_USE_OWN_BINARIES}.")
    return str(path)


def _cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kubesched"


def _install_once(prefix: Path, notify: Callable[[str], None]) -> None:
    import fcntl

    complete = prefix / ".complete"
    if complete.exists():
        return
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with (prefix.parent / "install.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if complete.exists():
            return
        shutil.rmtree(prefix, ignore_errors=True)
        asyncio.run(_install(prefix, notify))
        complete.touch()


async def _install(prefix: Path, notify: Callable[[str], None]) -> None:
    try:
        import rattler
        from rattler.exceptions import SolverError
    except ImportError as error:
        raise SandboxError(
            "The sandbox needs its extra to fetch etcd and kube-apiserver. "
            f"Run `pip install 'kubesched[sandbox]'`, or {_USE_OWN_BINARIES}."
        ) from error

    notify(f"Fetching Kubernetes {VERSION} and etcd from conda-forge into {prefix} (once only)")
    try:
        records = await rattler.solve(
            ["conda-forge"], _PACKAGES, virtual_packages=rattler.VirtualPackage.detect()
        )
        await rattler.install(records, prefix, show_progress=False)
    except SolverError as error:
        raise SandboxError(
            f"conda-forge has no Kubernetes {VERSION} control plane for {sys.platform} on "
            f"{platform.machine()}. Run the sandbox in an x86-64 Linux container or virtual "
            f"machine, or {_USE_OWN_BINARIES}."
        ) from error
    except Exception as error:  # rattler's errors share no base class.
        raise SandboxError(
            f"Could not fetch the control plane from conda-forge: {error}. "
            f"Check the network and try again, or {_USE_OWN_BINARIES}."
        ) from error
