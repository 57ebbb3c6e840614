"""Plants markers in the fields that a real API server's OpenAPI schema lists."""

import re
from functools import cache

from kubesched.manifests.kinds import known_classes
from kubesched.manifests.redaction import Redactor

MARKER = "hunter2"
_MARKED = re.compile(rf"{MARKER}<([^>]*)>")
# Strings to OpenAPI, but no free text.
_FORMATTED = {"Quantity": "1", "Time": "2025-01-01T00:00:00Z", "IntOrString": 1}
_SCALARS = {"integer": 7, "number": 7, "boolean": True}
# Other maps that a snapshot keeps may matter just by being there.
_HARMLESS_WHEN_EMPTY = ("metadata", "livenessProbe", "lifecycle", "postStart", "httpGet")
_PREFIXES = re.compile(r"^(\w+)\.spec\.template\.|^Pod\.")


def served_classes():
    """Those of the known kinds that the tests' API server has. It lacks DeviceTaintRule."""
    return {kind: cls for kind, cls in known_classes().items() if not cls.KIND.older_versions}


def marked_paths(text):
    """Where the markers in the text were planted. Paths in pod templates count as a Pod's."""
    return {_PREFIXES.sub("Pod.", path) for path in _MARKED.findall(text)}


class ApiSchema:
    def __init__(self, definitions):
        self._definitions = definitions
        self._kinds = {
            (f"{each['group']}/{each['version']}".lstrip("/"), each["kind"]): definition
            for definition in definitions.values()
            for each in definition.get("x-kubernetes-group-version-kind", ())
        }

    def filled(self, api_version, kind):
        """An object with every field. Each string is a marker that names its own path."""
        made = self._filled(self._kinds[api_version, kind], kind)
        return made | {"apiVersion": api_version, "kind": kind}

    def _filled(self, node, path):
        if "$ref" in node:
            name = node["$ref"].rpartition("/")[2]
            fixed = _FORMATTED.get(name.rpartition(".")[2])
            return fixed or self._filled(self._definitions[name], path)
        if "properties" in node:
            return {k: self._filled(each, f"{path}.{k}") for k, each in node["properties"].items()}
        if node["type"] == "array":
            return [self._filled(node["items"], path)]
        if node["type"] == "object":
            return {"any": self._filled(node.get("additionalProperties", {"type": "string"}), path)}
        return _SCALARS.get(node["type"], f"{MARKER}<{path}>")


def with_markers(raw, schema):
    """The object, with a value in every field that a snapshot leaves out and that it lacks."""
    if raw["kind"] not in known_classes():
        return raw
    return _planted(raw, *_filled_and_kept(schema, known_classes()[raw["kind"]]))


@cache
def _filled_and_kept(schema, cls):
    filled = schema.filled(*cls.KIND[:2])
    return filled, Redactor().redacted(cls.from_dict(filled))


def _planted(given, filled, kept):
    if isinstance(given, list):
        return [_planted(item, filled[0], kept[0]) if kept else item for item in given]
    if not isinstance(given, dict):
        return given
    made = dict(given)
    for key, value in filled.items():
        if key == "annotations":
            made[key] = value | (given.get(key) or {})
        elif key not in kept:
            made.setdefault(key, value)
        elif given.get(key) is not None:
            made[key] = _planted(given[key], value, kept[key])
        elif key in _HARMLESS_WHEN_EMPTY:
            made[key] = _planted({}, value, kept[key])
    return made
