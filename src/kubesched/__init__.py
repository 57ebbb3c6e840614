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

    def _exports(module: str) -> list[str]:
        names = vars(import_module(module))
        return names.get("__all__") or [name for name in names if not name.startswith("_")]

    def __getattr__(name: str) -> Any:
        if name == "__all__":
            return [each for module in _EXPORTERS for each in _exports(module)]
        # `from kubesched import devices` asks here first, perhaps while an exporter is loading.
        for module in () if name.startswith("_") or find_spec(f"{__name__}.{name}") else _EXPORTERS:
            if name in _exports(module):
                return globals().setdefault(name, getattr(import_module(module), name))
        raise AttributeError(f"module 'kubesched' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __getattr__("__all__")
