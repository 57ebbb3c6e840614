"""The patch that `kubectl patch` sends for built-in kinds, in which lists merge by key."""

from copy import deepcopy
from typing import Any

from kubesched.manifests.kinds import Json

_NAMED = """containers drivers env ephemeralContainers imagePullSecrets initContainers
    resourceClaims resourceClaimStatuses schedulingGates volumes"""
# Other lists are replaced. With an empty key, the items are their own keys.
_MERGE_KEYS = dict.fromkeys(_NAMED.split(), "name") | {
    "addresses": "type",
    "conditions": "type",
    "finalizers": "",
    "hostAliases": "ip",
    "ownerReferences": "uid",
    "ports": "containerPort",
    "topologySpreadConstraints": "topologyKey",
    "volumeDevices": "devicePath",
    "volumeMounts": "mountPath",
}


def strategic_merge(target: Json, patch: Json) -> Json:
    """Uses up `target`. Raises `ValueError`, which names the field."""
    keys = _MERGE_KEYS | ({"ports": "port"} if target.get("kind") == "Service" else {})
    return _merge_map(target, deepcopy(patch), keys, "")


def _merge_map(target: Json, patch: Json, keys: dict[str, str], path: str) -> Json:
    directive = patch.pop("$patch", None)
    if directive == "delete":
        return {}
    if directive == "replace":
        target = {}
    elif directive is not None:
        raise ValueError(f"{path}$patch: is {directive!r:.60}. Write replace or delete.")
    for name, value in patch.items():
        here = f"{path}{name}"
        if name.startswith("$"):
            raise ValueError(f"{here}: is not supported. Use `$patch`, or a null for a field.")
        if value is None:
            target.pop(name, None)
        elif isinstance(value, dict):
            inner = target[name] if isinstance(target.get(name), dict) else {}
            target[name] = _merge_map(inner, value, keys, f"{here}.")
        elif isinstance(value, list) and name in keys:
            target[name] = _merge_list(target.get(name) or [], value, keys[name], keys, here)
        else:
            target[name] = value
    return target


def _merge_list(old: list[Any], patch: list[Any], key: str, keys: Json, path: str) -> list[Any]:
    if (replace := {"$patch": "replace"}) in patch:
        return [item for item in patch if item != replace]
    items, order, added = list(old), [], []
    for item in patch:
        if key and not (isinstance(item, dict) and key in item):
            raise ValueError(f"{path}: give a list, and each its {key}.")
        order.append(wanted := item[key] if key else item)
        found = [each for each in items if (each.get(key) if key else each) == wanted]
        if key and item.get("$patch") == "delete":
            items = [each for each in items if each not in found]
        elif not found:
            items.append(_merge_map({}, item, keys, f"{path}.") if key else item)
            added.append(wanted)
        elif key:
            items[items.index(found[0])] = _merge_map(found[0], item, keys, f"{path}.")
    return _ordered(items, order, key, added)


def _ordered(items: list[Any], order: list[Any], key: str, added: list[Any]) -> list[Any]:
    """Items that the patch names take its order. Each of the others stays ahead of the next named
    item if it was so before; an added item waits for none."""
    names = [each.get(key) if key else each for each in items]
    named = [at for at, name in enumerate(names) if name in order]
    others = [at for at, name in enumerate(names) if name not in order]
    places = []
    for at in sorted(named, key=lambda at: order.index(names[at])):
        while others and others[0] < at and names[at] not in added:
            places.append(others.pop(0))
        places.append(at)
    return [items[at] for at in places + others]
