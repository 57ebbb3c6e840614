"""Pickles for another process or machine, which has neither a plugin's file nor a notebook."""

import io
import sys
from functools import reduce
from pathlib import Path
from typing import Any

import cloudpickle
import msgspec
from msgspec import structs

from kubesched.scheduler.registry import SOURCES, import_source


def dumps(value: object) -> bytes:
    """`pickle.loads` reads it back."""
    with io.BytesIO() as file:
        _Pickler(file).dump(value)
        return file.getvalue()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, obj: Any) -> Any:
        is_named_class = isinstance(obj, type) and "<locals>" not in obj.__qualname__
        if is_named_class and (source := SOURCES.get(obj.__module__)):
            return _class_from_source, (*source, obj.__qualname__)
        if isinstance(obj, msgspec.StructMeta) and not _is_importable(obj):
            return _reduced_struct(obj)
        return super().reducer_override(obj)


def _class_from_source(path: Path, source: bytes, name: str) -> Any:
    return reduce(getattr, name.split("."), import_source(path, source))


def _is_importable(cls: type) -> bool:
    module: Any = None if cls.__module__ == "__main__" else sys.modules.get(cls.__module__)
    path = cls.__qualname__.split(".")
    return reduce(lambda owner, name: getattr(owner, name, None), path, module) is cls


def _reduced_struct(cls: Any) -> Any:
    """cloudpickle would pass the metaclass what msgspec itself generates, which that refuses."""
    own = vars(cls)
    fields = [each for each in structs.fields(cls) if each.name in own.get("__annotations__", {})]
    generated = {*cls.__struct_fields__, "__slots__", "__match_args__", "__annotations__"}
    members = {
        name: member
        for name, member in own.items()
        if name not in generated and not name.startswith(("__struct_", "__msgspec_"))
    }
    header = cls.__name__, cls.__bases__, fields, cls.__struct_config__.frozen
    return _new_struct, header, members, None, None, _set_members


def _new_struct(name: str, bases: tuple[type, ...], fields: list[Any], frozen: bool) -> type:
    declared = []
    for each in fields:
        defaults = {"default": each.default, "default_factory": each.default_factory}
        declared.append((each.name, each.type, msgspec.field(name=each.encode_name, **defaults)))
    return msgspec.defstruct(name, declared, bases=bases, frozen=frozen)


def _set_members(cls: type, members: dict[str, Any]) -> None:
    for name, member in members.items():
        setattr(cls, name, member)
