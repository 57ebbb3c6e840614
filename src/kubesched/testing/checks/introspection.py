"""Finds a plugin's code and constants, the variables that outlive a call, and what it reads."""

import dis
import inspect
import reprlib
import sys
from collections import deque
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from enum import Enum
from functools import partial
from itertools import pairwise
from pathlib import Path
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec.structs import force_setattr, replace

from kubesched.cluster import NodeInfo, Nodes
from kubesched.framework.api import O
from kubesched.framework.plugin import Plugin
from kubesched.objects import Node, Object, Pod

_UNSET: Any = type("Unset", (), {"__repr__": lambda self: "unset"})()
_CONTAINERS = (dict, list, set, deque)
_WRAPPERS = {staticmethod: "__func__", classmethod: "__func__", property: "fget", partial: "func"}
_DEPTH = 8

_COLUMNS = Nodes.allocatable, Nodes.allocatable_range, Nodes.requested, Nodes.short_of
_RESOURCE_READERS = {f.__code__ for f in (*_COLUMNS, NodeInfo.allocatable, NodeInfo.requested)}


class Variable(NamedTuple):
    name: str
    holder: Any
    attribute: str

    def get(self) -> Any:
        try:
            return getattr(self.holder, self.attribute, _UNSET)
        except ValueError:  # An empty cell.
            return _UNSET


class Saved:
    """A variable's value, which can be compared with another and put back."""

    def __init__(self, variable: Variable) -> None:
        self.variable = variable
        self._original = variable.get()
        self.value = _copied(self._original)
        self.frozen = freeze(self._original)

    def restore(self) -> None:
        _, holder, attribute = self.variable
        original = self._original
        if freeze(original) != self.frozen:
            if isinstance(original, np.ndarray):
                original[...] = self.value
            elif isinstance(original, _CONTAINERS):
                original.clear()
                refill = original.update if isinstance(original, dict | set) else original.extend
                refill(_copied(self.value))
        if self.variable.get() is not original:
            if original is _UNSET:
                delattr(holder, attribute)
            else:
                setattr(holder, attribute, original)


class PluginInternals:
    """Follows the class's methods to the functions, classes and globals that they name."""

    def __init__(self, plugin: type[Plugin]) -> None:
        self.code: dict[CodeType, None] = {}
        self.constants: dict[object, None] = {}
        self.names: set[str] = set()
        """Every attribute and global that the code mentions, and pairs such as "spec.taints"."""
        self._classes: dict[type, None] = {}
        self._statics: dict[str, Variable] = {}
        bases = [each for each in plugin.__mro__ if each not in Plugin.__mro__]
        self._packages = {_package_of(each.__module__) for each in bases}
        for base in bases:
            self._visit(base)
        self._at_first = self.save(None)

    def save(self, instance: Plugin | None) -> dict[str, Saved]:
        roots = list(self._statics.values())
        roots += (each for cls in self._classes for each in _attributes(cls.__name__, cls))
        if instance is not None:
            given = ("args", "handle")
            roots += (each for each in _attributes("self", instance) if each.attribute not in given)
        seen = {id(instance)}
        return {each.name: Saved(each) for root in roots for each in self._leaves(root, seen)}

    def reset(self) -> None:
        """Puts module and class variables back, so that no run sees what another left."""
        for name, now in self.save(None).items():
            if name not in self._at_first and isinstance(now.variable.holder, type):
                delattr(now.variable.holder, now.variable.attribute)
        for saved in self._at_first.values():
            saved.restore()

    def _leaves(self, variable: Variable, seen: set[int]) -> Iterator[Variable]:
        value = variable.get()
        is_record = type(value) in self._classes or type(value).__name__ == "SimpleNamespace"
        if not is_record or not hasattr(value, "__dict__") or isinstance(value, _CONTAINERS):
            yield variable
        elif id(value) not in seen:
            seen.add(id(value))
            for each in _attributes(variable.name, value):
                yield from self._leaves(each, seen)

    def _is_own(self, value: object) -> bool:
        name = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "")
        return _package_of(name) in self._packages

    def _visit(self, value: Any) -> None:
        if isinstance(value, str | int | float):
            self.constants[value] = None
        elif isinstance(value, (*_CONTAINERS, tuple, frozenset)):
            parts = [*value, *value.values()] if isinstance(value, dict) else list(value)
            # Sets have no order, and the checks must be repeatable.
            for part in sorted(parts[:100], key=repr):
                if not isinstance(part, _CONTAINERS):
                    self._visit(part)
        elif isinstance(value, type):
            if value not in self._classes and self._is_own(value):
                self._classes[value] = None
                for name, member in list(vars(value).items()):
                    if not name.startswith("__") or name in ("__init__", "__call__"):
                        self._visit(None if name == "name" else member)
        elif type(value) in _WRAPPERS:
            self._visit(getattr(value, _WRAPPERS[type(value)]))
        elif isinstance(value, FunctionType):
            self._visit_function(inspect.unwrap(value))
        elif self._is_own(type(value)):
            self._visit(type(value))

    def _visit_function(self, function: FunctionType) -> None:
        if function.__code__ in self.code or not self._is_own(function):
            return
        self._visit_code(function.__code__, sys.modules.get(function.__module__))
        self._visit(function.__defaults__)
        cells = function.__closure__ or ()
        for name, cell in zip(function.__code__.co_freevars, cells, strict=True):
            self._visit_static(Variable(name, cell, "cell_contents"))

    def _visit_code(self, code: CodeType, module: ModuleType | None) -> None:
        self.code[code] = None
        self.names.update(code.co_names)
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                self._visit_code(constant, module)
            else:
                self._visit(constant)
        for before, instruction in pairwise(dis.get_instructions(code)):
            name = instruction.argval
            if before.opname == instruction.opname == "LOAD_ATTR":
                self.names.add(f"{before.argval}.{name}")
            is_read = instruction.opname == "LOAD_GLOBAL" and hasattr(module, name)
            if is_read or instruction.opname == "STORE_GLOBAL":
                value = getattr(module, name, None)
                if isinstance(value, ModuleType) and self._is_own(value):
                    for member in filter(vars(value).__contains__, code.co_names):
                        self._visit_static(Variable(f"{name}.{member}", value, member))
                self._visit_static(Variable(name, module, name))

    def _visit_static(self, variable: Variable) -> None:
        if _is_data(variable.get()):
            self._statics.setdefault(variable.name, variable)
        self._visit(variable.get())


def differing(one: dict[str, Saved], other: dict[str, Saved]) -> list[str]:
    same = {name for name in one.keys() & other.keys() if one[name].frozen == other[name].frozen}
    return [name for name in one | other if name not in same]


def shown(variables: dict[str, Saved], names: Sequence[str]) -> str:
    return " and ".join(
        f"{name} = {reprlib.repr(variables[name].value)}" if name in variables else f"{name} unset"
        for name in names
    )


def freeze(value: Any, depth: int = _DEPTH) -> Any:
    """A value's content, to compare across runs. The scheduler's own things count as opaque."""
    if value is None or isinstance(value, str | bytes | int | Enum):
        return value
    if isinstance(value, float | np.generic | Object):
        return repr(value)
    if isinstance(value, np.ndarray):
        return freeze(value.tolist(), depth)
    module = type(value).__module__
    if module == "kubesched.cluster.view" and hasattr(value, "node"):
        return repr(value)
    is_core = module.startswith(("kubesched.cluster", "asyncio", "_asyncio", "logging"))
    if not depth or is_core or isinstance(value, Plugin) or not _is_data(value):
        return type(value).__name__
    inner = partial(freeze, depth=depth - 1)
    if isinstance(value, Mapping):
        return frozenset((inner(key), inner(item)) for key, item in value.items())
    if isinstance(value, set | frozenset):
        return frozenset(map(inner, value))
    if isinstance(value, list | tuple | deque):
        return tuple(map(inner, value))
    if isinstance(value, msgspec.Struct):
        return inner(msgspec.structs.astuple(value))
    if module.startswith("kubesched.framework") and not module.endswith("status"):
        return type(value).__name__
    names = [*getattr(value, "__dict__", ()), *getattr(value, "__slots__", ())]
    return type(value).__name__, tuple(inner(getattr(value, name, None)) for name in names)


def _copied(value: Any, depth: int = _DEPTH) -> Any:
    if not depth or not isinstance(value, (*_CONTAINERS, np.ndarray)):
        return value
    duplicate = copy(value)
    if isinstance(duplicate, dict | list):
        for key in duplicate if isinstance(duplicate, dict) else range(len(duplicate)):
            duplicate[key] = _copied(duplicate[key], depth - 1)
    return duplicate


def _attributes(owner: str, holder: object) -> list[Variable]:
    return [
        Variable(f"{owner}.{name}", holder, name)
        for name, value in vars(holder).items()
        if not name.startswith("__") and _is_data(value) and not hasattr(type(value), "__get__")
    ]


def _is_data(value: object) -> bool:
    return not (isinstance(value, type | ModuleType) or inspect.isroutine(value))


def _package_of(module_name: str | None) -> object:
    """What the modules of one plugin have in common: their package, or else their folder."""
    module = sys.modules.get(module_name or "")
    parts = (module_name or "").split(".")
    if len(parts) > 1 or hasattr(module, "__path__"):
        return tuple(parts[: 2 if parts[0] == "kubesched" else 1])
    folder = Path(getattr(module, "__file__", None) or "site-packages/none").parent
    return module_name if folder.name.endswith("-packages") else folder


class Reads(dict[tuple[type[Object], str, str], None]):
    """Each is a kind; labels, annotations or resources; and a key. The first seen come first."""

    def recording(self, obj: O) -> O:
        """A copy that reports every key which is looked up in it."""
        kind, meta, note_resource = type(obj), obj.metadata, partial(self._note, Pod, "resources")
        labels = _RecordingDict(meta.labels, partial(self._note, kind, "labels"))
        annotations = _RecordingDict(meta.annotations, partial(self._note, kind, "annotations"))
        obj = replace(obj, metadata=replace(meta, labels=labels, annotations=annotations))
        if isinstance(obj, Pod):
            totals = copy(obj.totals)
            totals.wanted = _RecordingDict(totals.wanted, note_resource)
            force_setattr(obj, "_totals", totals)
        elif isinstance(obj, Node):
            offered = _RecordingDict(obj.status.allocatable, note_resource)
            force_setattr(obj, "status", replace(obj.status, allocatable=offered))
        return obj

    def note_call(self, frame: FrameType, event: str, argument: object) -> None:
        """Columns read no node for a key that none has, so their calls are noted as well."""
        if event == "call" and frame.f_code is Nodes.label.__code__:
            self._note(Node, "labels", frame.f_locals["key"])
        elif event == "call" and frame.f_code in _RESOURCE_READERS:
            self._note(Pod, "resources", frame.f_locals["resource"])

    def _note(self, kind: type[Object], part: str, key: object) -> None:
        if isinstance(key, str) and key:
            self[kind, part, key] = None


class _RecordingDict(dict[str, Any]):
    def __init__(self, items: Any = (), note: Callable[[object], None] = lambda key: None) -> None:
        super().__init__(items)
        self.note = note

    def get(self, key: str, default: Any = None) -> Any:
        self.note(key)
        return super().get(key, default)

    def __getitem__(self, key: str) -> Any:
        self.note(key)
        return super().__getitem__(key)

    def __contains__(self, key: object) -> bool:
        self.note(key)
        return super().__contains__(key)


@contextmanager
def lines_run(code: Container[CodeType]) -> Iterator[set[object]]:
    """Collects the instructions of this code that run, which tell one branch from another."""
    lines: set[object] = set()

    def trace(frame: FrameType, event: str, argument: object) -> Any:
        if frame.f_code not in code:
            return None
        frame.f_trace_opcodes = True
        lines.add((frame.f_code, frame.f_lasti))
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        yield lines
    finally:
        sys.settrace(before)


@contextmanager
def profiled(listener: Callable[[FrameType, str, Any], None]) -> Iterator[None]:
    before = sys.getprofile()
    sys.setprofile(listener)
    try:
        yield
    finally:
        sys.setprofile(before)
