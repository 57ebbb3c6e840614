"""Finds the public Python names, and holds a signature from the manual to the code."""

import inspect
import re
from functools import cache

import kubesched
import kubesched.testing
from kubesched import Action, Hint, Node, Plugin, Pod, Selector, StateKey, Status
from kubesched.testing import Cluster, Report, node, pod

EXPORTS = {
    name: getattr(module, name)
    for module in (kubesched, kubesched.testing)
    for name in module.__all__
}


@cache
def instances():
    """One of each type that a plugin is handed, since a class lacks what `__init__` sets."""
    found = {}

    class Collect(Plugin):
        def permit(self, state, pod, node_name):
            return Status.wait(60)

        def post_filter(self, state, pod, diagnosis):
            handle, nodes, cluster = self.handle, diagnosis.nodes, self.handle.cluster
            given = [self, self.args, state, pod, diagnosis, handle, nodes, nodes[0], cluster]
            given += [nodes[0].node, nodes[0].spec.taints[0], nodes.label("a"), nodes.pods_below(1)]
            given += [*handle.waiting_pods(), cluster.objects(Pod), cluster.cache(1)]
            given += [StateKey("a"), Status(), Hint(Node, Action.ADD), Selector.from_labels({})]
            for each in [*given, Report("a", {}), kubesched.ApiError(404, "")]:
                found.update((cls.__name__, each) for cls in type(each).__mro__)
            found.update(api=handle.api, clock=handle.clock, metrics=handle.metrics)
            found["counter"] = handle.metrics.counter("a", "A.", ["label"])["a",]
            histogram = handle.metrics.histogram("b", "B.", ["label"], buckets=(1, 2, 3))
            found["histogram"] = histogram["a",]

    tainted = node("a", taints=["a:PreferNoSchedule"])
    with Cluster(tainted, pod("waits"), pod("large", cpu=100), plugins=[Collect]) as cluster:
        found["Cluster"] = cluster.run()
    return found


def owners():
    """All that has members, by name."""
    return EXPORTS | instances()


def parts(signature):
    """Such as ("Nodes.select", ["which"]) for "Nodes.select(which)"; None for no brackets."""
    name, bracket, rest = signature.partition("(")
    flat = rest.removesuffix(")")
    while flat != (flatter := re.sub(r"\([^()]*\)|\[[^][]*\]|\{[^{}]*\}", "", flat)):
        flat = flatter
    return name, [each.strip() for each in flat.split(",") if each.strip()] if bracket else None


def mismatch(shown, function):
    """Why a call with the parameters `shown` would not work, or "".

    Those with no default come in the code's order, and may be given by position or by name.
    An example, such as `self.name`, may stand for any of them.
    """
    signature = inspect.signature(function)
    actual = [each for each in signature.parameters.values() if each.name != "self"]
    spelled = [
        {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "") for each in actual
    ]
    names = [stars + each.name for stars, each in zip(spelled, actual, strict=True)]
    takes_any = "**" in spelled
    for position, text in enumerate(shown):
        name, has_default, _ = text.partition("=")
        if name == "*" or (not name.strip("*").isidentifier() and position < len(names)):
            continue
        # `reason` is one of `*reasons`.
        name = f"*{name}s" if f"*{name}s" in names else name
        if name not in names and not (has_default and takes_any):
            return f"has no parameter {name}, but {', '.join(names) or 'none'}"
        by_position = not has_default and not name.startswith("**") and "*" not in shown[:position]
        if by_position and names.index(name) != position:
            return f"has {name} in another place"
    given = {text.partition("=")[0] for text in shown}
    given |= {name for name, text in zip(names, shown, strict=False) if "=" not in text}
    needed = [name for name, each in zip(names, actual, strict=True) if each.default is each.empty]
    missing = [name for name in needed if name not in given and not name.startswith("*")]
    return f"also needs {', '.join(missing)}" if missing else ""
