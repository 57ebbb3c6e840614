"""Finds plugins: those that ship, those that `--plugin` names, and installed ones."""

import importlib
import sys
import threading
import traceback
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

from kubesched.framework.inspection import class_faults
from kubesched.framework.plugin import Plugin, points_of
from kubesched.objects import InputError
from kubesched.plugins import SHIPPED

ENTRY_POINT_GROUP = "kubesched.plugins"

SOURCES: dict[str, tuple[Path, bytes]] = {}
"""What `import_source` made each module from, by the module's name."""
_importing = threading.RLock()


def build_registry(given: Iterable[type[Plugin]], wanted: set[str]) -> dict[str, type[Plugin]]:
    """Installed packages are imported only if a wanted plugin is not among the others."""
    registry = {plugin.name: plugin for plugin in SHIPPED}
    _register(registry, given)
    if not wanted.issubset(registry):
        installed = [plugin for each in _entry_points().values() for plugin in _load_entry(each)]
        _register(registry, [plugin for plugin in installed if plugin.name not in registry])
    return registry


def load_plugins(source: str) -> list[type[Plugin]]:
    """The plugins in a file or a module, or the installed or shipped plugin of this name."""
    for plugin in SHIPPED:
        if plugin.name == source:
            return [plugin]
    file = plugin_file(source)
    if file is None and (entry := _entry_points().get(source)) is not None:
        return _load_entry(entry)
    try:
        if file is None:
            module = importlib.import_module(source)
        else:
            module = import_source(file.resolve(), file.read_bytes())
    except (Exception, SystemExit) as error:
        raise InputError(f"plugin {source}: {_describe(error, source)}") from error
    return _plugins_in(module, f"plugin {source}")


def plugin_file(source: str) -> Path | None:
    """None if `source` names a module or a plugin. Raises `InputError` for a missing file."""
    path = Path(source)
    if path.name == source and not source.endswith(".py"):
        return None
    if not path.is_file():
        raise InputError(f"plugin {source}: there is no such file. Check the path.")
    return path


def _register(registry: dict[str, type[Plugin]], plugins: Iterable[type[Plugin]]) -> None:
    for plugin in plugins:
        module = sys.modules.get(plugin.__module__)
        where = f"{getattr(module, '__file__', plugin.__module__)}: plugin {plugin.name}"
        if faults := list(class_faults(plugin)):
            raise InputError("\n".join(f"{where}: {fault}" for fault in faults))
        if registry.setdefault(plugin.name, plugin) is not plugin:
            raise InputError(f"{where}: another plugin has this name. Rename the class.")


def _entry_points() -> "dict[str, importlib.metadata.EntryPoint]":
    from importlib.metadata import entry_points

    return {entry.name: entry for entry in entry_points(group=ENTRY_POINT_GROUP)}


def _load_entry(entry: "importlib.metadata.EntryPoint") -> list[type[Plugin]]:
    where = f"entry point {entry.name} = {entry.value}"
    try:
        loaded = entry.load()
    except Exception as error:
        raise InputError(f"{where}: {type(error).__name__}: {error}") from error
    if isinstance(loaded, ModuleType):
        return _plugins_in(loaded, where)
    if not (isinstance(loaded, type) and issubclass(loaded, Plugin)):
        raise InputError(f"{where}: must be a subclass of kubesched.Plugin, or a module with one.")
    return [loaded]


def import_source(path: Path, source: bytes) -> ModuleType:
    """A plugin file's module. The file need not exist here, and an edited one is imported anew."""
    name = f"kubesched_plugin_{path.stem}"
    with _importing:
        # Two files may share a name, and one file may be named twice.
        while name in sys.modules:
            if SOURCES.get(name) == (path, source):
                return sys.modules[name]
            name += "_"
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        # As for a script, so that it can import the files beside it; last, so that it shadows none.
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))
        try:
            exec(compile(source, path, "exec", dont_inherit=True), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
        SOURCES[name] = path, source
        return module


def _plugins_in(module: ModuleType, where: str) -> list[type[Plugin]]:
    classes = [
        member
        for name, member in vars(module).items()
        if isinstance(member, type) and issubclass(member, Plugin) and not name.startswith("_")
    ]
    prefix = f"{module.__name__}."
    own = [each for each in dict.fromkeys(classes) if f"{each.__module__}.".startswith(prefix)]
    # A base class that only holds helpers is not a plugin.
    plugins = [each for each in own if points_of(each) or not each.__subclasses__()]
    if not plugins:
        raise InputError(f"{where}: it defines no plugin. Add a subclass of kubesched.Plugin.")
    return plugins


def _describe(error: BaseException, source: str) -> str:
    if isinstance(error, SyntaxError):
        return f"line {error.lineno}: {error.msg}"
    if isinstance(error, ModuleNotFoundError) and f"{source}.".startswith(f"{error.name}."):
        return "there is no such module or installed plugin. For a file, give its path with .py."
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename == str(Path(source).resolve())]
    return (f"line {lines[-1]}: " if lines else "") + f"{type(error).__name__}: {error}"
