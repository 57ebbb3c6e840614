"""Changes to objects in their JSON form."""

from typing import Any


def merge_patch(
    target: dict[str, Any], patch: dict[str, Any], *, strategic: bool = True
) -> dict[str, Any]:
    """Apply a JSON merge patch to `target`, in place, and return it.

    Lists are replaced, except that with `strategic` conditions merge by type.
    """
    for key, value in patch.items():
        current = target.get(key)
        if value is None:
            target.pop(key, None)
        elif isinstance(value, dict):
            inner = current if isinstance(current, dict) else {}
            target[key] = merge_patch(inner, value, strategic=strategic)
        elif strategic and key == "conditions":
            by_type = {condition.get("type"): condition for condition in current or ()}
            for condition in value:
                merge_patch(by_type.setdefault(condition["type"], {}), condition)
            target[key] = list(by_type.values())
        else:
            target[key] = value
    return target


def without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {
            key: item if type(item) is str else without_nulls(item)
            for key, item in value.items()
            if item is not None
        }
    if isinstance(value, list):
        return [without_nulls(item) for item in value if item is not None]
    return value
