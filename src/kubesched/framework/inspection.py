"""Catches mistakes in a plugin's class at start-up, before it can misplace a pod."""

import difflib
import inspect
import re
from collections.abc import Iterator
from functools import partial

from kubesched.framework.plugin import MAY_BE_ASYNC, METHODS, Plugin, PluginArgs, points_of
from kubesched.framework.preemption.preemptor import Preemptor

_NEEDS_ONE_OF = {
    "add_pod": ("remove_pod",),
    "remove_pod": ("add_pod",),
    "lane_of": ("lane_rank",),
    "lane_rank": ("lane_of",),
    "unit_domains": ("unit_of",),
    "normalize_score": ("score", "score_node"),
    "preview_post_filter": ("post_filter",),
}
_DECLARATIONS = {"reads_annotations": "example.com/*", "reads_fields": "Pod.spec.hostname"}
# What people who know upstream's interfaces are likely to write.
_UPSTREAM_NAMES = {"less": "queue_sort", "normalize": "normalize_score"}


def class_faults(plugin: type[Plugin]) -> Iterator[str]:
    for name in dir(plugin):
        member = getattr(plugin, name)
        if name in METHODS:
            yield from _method_faults(plugin, name)
        elif inspect.isroutine(member) and not name.startswith("_") and (meant := _meant(name)):
            yield (
                f"{name}() is not a method that kubesched calls. Did you mean "
                f"{_signature(meant)}? If it is a helper, start its name with an underscore."
            )
    for method in ("filter", "score"):
        if hasattr(plugin, method) and hasattr(plugin, f"{method}_node"):
            yield f"it has both {method}() and {method}_node(). Keep one."
    if not issubclass(plugin, Preemptor):
        for method in filter(partial(hasattr, plugin), ("may_evict", "evictable")):
            yield f"{method}() is called only on a subclass of kubesched.Preemptor."
    if not points_of(plugin):
        yield f"it implements no extension point. Add a method such as {_signature('filter_node')}."
    if not (isinstance(plugin.Args, type) and issubclass(plugin.Args, PluginArgs)):
        yield "Args must be a subclass of kubesched.PluginArgs."
    for name, example in _DECLARATIONS.items():
        given = getattr(plugin, name)
        if not (isinstance(given, list | tuple) and all(isinstance(each, str) for each in given)):
            yield f'{name} must be a list of strings, such as ["{example}"].'
    try:
        inspect.signature(plugin).bind()
    except TypeError:
        yield "__init__ must take no arguments. Read self.args and self.handle in setup(self)."


def _method_faults(plugin: type[Plugin], name: str) -> Iterator[str]:
    method = getattr(plugin, name)
    if not callable(method):
        yield f"{name} must be a method: {_signature(name)}."
        return
    parameters = list(inspect.signature(method).parameters)
    if not isinstance(inspect.getattr_static(plugin, name), staticmethod | classmethod):
        parameters = parameters[1:]
    expected = METHODS[name]
    if len(parameters) != len(expected) or any(
        parameter.strip("_") not in ("", wanted)
        for parameter, wanted in zip(parameters, expected, strict=True)
    ):
        yield f"{name}({', '.join(parameters)}) has the wrong arguments. Write {_signature(name)}."
    if name not in MAY_BE_ASYNC and inspect.iscoroutinefunction(method):
        yield f"{name}() cannot be async. Do I/O in start(), pre_filter() or handle.spawn()."
    needed = _NEEDS_ONE_OF.get(name, ())
    if needed and not any(hasattr(plugin, other) for other in needed):
        yield f"{name}() is of no use without {_signature(needed[0])}."


def _meant(name: str) -> str | None:
    snake = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    # Helpers with names such as `count_of` are too common to take for a misspelt `unit_of`.
    methods = [each for each in METHODS if each == snake or not each.startswith(("lane", "unit"))]
    close = difflib.get_close_matches(snake, methods, n=1, cutoff=0.8)
    return _UPSTREAM_NAMES.get(snake) or (close[0] if close else None)


def _signature(method: str) -> str:
    return f"{method}({', '.join(('self', *METHODS[method]))})"
