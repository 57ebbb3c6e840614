"""Finds the class for an object's kind."""

from functools import cache
from typing import Any

from kubesched.objects.base import Object


@cache
def builtin_classes() -> dict[tuple[str, str], type[Object]]:
    """The classes of this package, by apiVersion and kind."""
    return {
        (api_version, cls.KIND.name): cls
        for cls in Object.__subclasses__()
        if cls.__module__.startswith(f"{__package__}.")
        for api_version in cls.KIND.api_versions
    }


def parse_object(raw: dict[str, Any]) -> Object | None:
    """Return the typed object, or None for a kind that has no class here."""
    cls = builtin_classes().get((raw.get("apiVersion", ""), raw.get("kind", "")))
    return None if cls is None else cls.from_dict(raw)
