"""A Kubernetes scheduler that decides as kube-scheduler does. This is its API for plugins."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kubesched._public import *  # noqa: F403
else:
    # NumPy takes longer to import than `kubesched --help` may take in all.
    def __getattr__(name: str) -> Any:
        if name == "__all__" or not name.startswith("_"):
            public = import_module("kubesched._public")
            if name == "__all__" or name in public.__all__:
                return getattr(public, name)
        raise AttributeError(f"module 'kubesched' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __getattr__("__all__")
