"""Lists the names of the real API server's fields, for `manifests/api_fields.json`.

python -m tests.support.api_fields    # writes that file again
"""

import json

from kubesched.manifests.typos import API_FIELDS
from tests.support.control_plane import ControlPlane
from tests.support.markers import served_classes

# A container's reference to a claim has the name of the kind.
_RENAMED = {"io.k8s.api.core.v1.ResourceClaim": "ContainerClaim"}


def api_fields(client):
    """By type, each field's own type; "*" stands for a map's keys, and "" for a plain value."""
    definitions = client.request("GET", "/openapi/v2")["definitions"]
    types = {}

    def name_of(schema):
        if "items" in schema:
            return name_of(schema["items"])
        if "additionalProperties" in schema and (within := name_of(schema["additionalProperties"])):
            types[f"map of {within}"] = {"*": within}
            return f"map of {within}"
        reference = schema.get("$ref", "").rpartition("/")[2]
        if "properties" not in definitions.get(reference, {}):
            return ""
        name = _RENAMED.get(reference, reference.rpartition(".")[2])
        fields = {key: name_of(each) for key, each in definitions[reference]["properties"].items()}
        assert types.setdefault(name, fields) == fields, f"two types are named {name}"
        return name

    kinds = {cls.KIND[:2] for cls in served_classes().values()}
    for reference, definition in definitions.items():
        for each in definition.get("x-kubernetes-group-version-kind", ()):
            if (f"{each['group']}/{each['version']}".lstrip("/"), each["kind"]) in kinds:
                name_of({"$ref": reference})
    return types


def main():
    with ControlPlane() as plane:
        types = api_fields(plane.client)
    lines = (f"{json.dumps(name)}: {json.dumps(types[name])}" for name in sorted(types))
    API_FIELDS.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
