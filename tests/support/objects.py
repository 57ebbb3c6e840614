"""Typed objects from their JSON form."""

from kubesched.objects import builtin_classes


def parse_object(raw):
    """The typed object, or None for a kind that has no class."""
    cls = builtin_classes().get((raw.get("apiVersion", ""), raw.get("kind", "")))
    return None if cls is None else cls.from_dict(raw)
