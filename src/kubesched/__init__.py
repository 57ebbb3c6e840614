"""A Kubernetes scheduler that decides as kube-scheduler does: the library, and the plugin API."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kubesched._public import *  # noqa: F403
    from kubesched.library import *  # noqa: F403
else:
    # NumPy takes longer to import than `kubesched --help` may take in all.
    _EXPORTERS = ("kubesched._public", "kubesched.library")

    def __getattr__(name: str) -> Any:
        if name == "__all__":
            return [each for module in _EXPORTERS for each in import_module(module).__all__]
        # `from kubesched import devices` asks here first, perhaps while an exporter is loading.
        for module in () if name.startswith("_") or find_spec(f"{__name__}.{name}") else _EXPORTERS:
            if name in import_module(module).__all__:
                return getattr(import_module(module), name)
        raise AttributeError(f"module 'kubesched' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __getattr__("__all__")
