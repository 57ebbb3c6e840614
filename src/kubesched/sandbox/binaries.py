"""Finds etcd and the Kubernetes programs, and installs them on first use."""

import asyncio
import os
import platform
import shutil
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from kubesched.objects import InputError
from kubesched.sandbox.processes import SandboxError

Notify = Callable[[str], None]

# The newest build that conda-forge has of each release.
VERSIONS = {"1.32": "1.32.3", "1.33": "1.33.4", "1.34": "1.34.3"}
DEFAULT_VERSION = "1.34.3"
_USE_OWN_BINARIES = (
    "set KUBEBUILDER_ASSETS to a folder that holds etcd, kube-apiserver, "
    "kube-controller-manager, kube-scheduler and kubectl"
)


def find_binaries(version: str | None = None, notify: Notify = lambda _: None) -> Path:
    """Returns the folder with the programs of a version, such as `1.33` or `1.33.4`.

    With no version, KUBEBUILDER_ASSETS may name it. `notify` is called before a download.
    """
    if version is None and (assets := os.environ.get("KUBEBUILDER_ASSETS")):
        folder = Path(assets).absolute()
        for name in ("etcd", "kube-apiserver"):
            program(folder, name)
        return folder
    version = version or DEFAULT_VERSION
    version = VERSIONS.get(version, version)
    if version not in VERSIONS.values():
        raise InputError(f"The sandbox has no Kubernetes {version}. Choose {', '.join(VERSIONS)}.")
    packages = (f"kubernetes-server={version}", f"kubernetes-client={version}", "etcd")
    try:
        return install(f"kubernetes-{version}", packages, notify)
    except SandboxError as error:
        raise SandboxError(f"{error}, or {_USE_OWN_BINARIES}.") from error


def program(folder: Path, name: str) -> str:
    """Returns the path of one program in `folder`."""
    path = folder / name
    if not (path.is_file() and os.access(path, os.X_OK)):
        raise SandboxError(f"{folder} has no executable {name}. Add it, or {_USE_OWN_BINARIES}.")
    return str(path)


def install(name: str, packages: Sequence[str], notify: Notify = lambda _: None) -> Path:
    """Installs conda-forge packages in the cache under `name`, once. Returns their `bin` folder."""
    if os.name != "posix":
        raise SandboxError("The sandbox does not run on Windows. Run it under WSL")
    import fcntl

    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kubesched"
    prefix = cache / name
    complete = prefix / ".complete"
    if complete.exists():
        return prefix / "bin"
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with (cache / "install.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not complete.exists():
                shutil.rmtree(prefix, ignore_errors=True)
                asyncio.run(_fetch(packages, prefix, notify))
                complete.touch()
    except OSError as error:
        fix = "Set XDG_CACHE_HOME to a folder that you can write to"
        raise SandboxError(f"Cannot install in {prefix}: {error}. {fix}") from error
    return prefix / "bin"


async def _fetch(packages: Sequence[str], prefix: Path, notify: Notify) -> None:
    wanted = ", ".join(packages)
    try:
        import rattler
        from rattler.exceptions import SolverError
    except ImportError as error:
        fix = "Run `pip install 'kubesched[sandbox]'`"
        raise SandboxError(f"The sandbox needs its extra to fetch {wanted}. {fix}") from error

    notify(f"Fetching {wanted} from conda-forge into {prefix} (once only)")
    try:
        system = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], packages, virtual_packages=system)
        await rattler.install(records, prefix, show_progress=False)
    except SolverError as error:
        here = f"{sys.platform} on {platform.machine()}"
        fix = "Run the sandbox in an x86-64 Linux container or virtual machine"
        raise SandboxError(f"conda-forge has no {wanted} for {here}. {fix}") from error
    except Exception as error:  # rattler's errors share no base class.
        fix = "Check the network and try again"
        raise SandboxError(f"Could not fetch {wanted} from conda-forge: {error}. {fix}") from error
