"""Tells whether two pod templates are the same, though a server has filled in only one.

A checksum stands for the fields that a snapshot may leave out. It is the XOR of a digest of each
value. So a snapshot stores the share of the values that it leaves out, and the total is the same
whichever those are. A value adds the same 16 bits to every revision that has it, so many revisions
tell no more of a password than one does.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from kubesched.manifests.allow_list import Fields, fields_read, merged, named, pruned
from kubesched.manifests.identity import digest, encode_suffix
from kubesched.manifests.kinds import Json, as_map, values_at
from kubesched.manifests.pod_security import HANDLERS
from kubesched.objects import Object, Pod, parse_quantity
from kubesched.objects.omitted import ALLOW_LISTED, OMITTED_ANNOTATION, OMITTED_VALUE
from kubesched.objects.patch import without_nulls

TEMPLATE_HASH_LABEL = "pod-template-hash"
REVISION_LABEL = "controller-revision-hash"
JOB_NAME_LABELS = ("batch.kubernetes.io/job-name", "job-name")
JOB_UID_LABELS = ("batch.kubernetes.io/controller-uid", "controller-uid")

_ADDED_LABELS = (TEMPLATE_HASH_LABEL, *JOB_NAME_LABELS, *JOB_UID_LABELS)
# `kubectl rollout restart` sets this, and applying a manifest that lacks it leaves it in place.
RESTARTED_ANNOTATION = "kubectl.kubernetes.io/restartedAt"
RESOURCE_ANNOTATION = "kubesched.io/resource"
"""On a pod that a rule makes: its resource, as NAMESPACE/KIND/NAME."""
# What every cluster, or a common network plugin, adds to a pod. Paths are as `_surplus` gives them.
_ALWAYS_ADDED = re.compile(
    r"spec\.(nodeName|enableServiceLinks|serviceAccount|serviceAccountName|restartPolicy"
    r"|ephemeralContainers|imagePullSecrets|volumes\[kube-api-access-.*"
    r"|.*volumeMounts\[kube-api-access-.*|.*env\[JOB_COMPLETION_INDEX\])"
    r"|metadata\.\w+\.((.*\.)?(kubernetes\.io|kubesched\.io|cncf\.io|ovn\.org|projectcalico\.org)/.*"
    r"|pod-template-hash|controller-revision-hash)"
)
_TEXT_MAPS = ("labels", "annotations", "nodeSelector", "matchLabels", "volumeAttributes")
_QUANTITY_MAPS = ("requests", "limits", "overhead")
_QUANTITIES = ("sizeLimit", "divisor")
_NESTED = (dict, list)
_EMPTY: tuple[Any, ...] = ("", [], {})
# Values that mean the same as an absent field.
_DEFAULTS: dict[str, tuple[Any, ...]] = {
    "apiVersion": ("v1",),
    "defaultMode": (0o644,),
    "divisor": (0,),
    "dnsPolicy": ("ClusterFirst",),
    "expirationSeconds": (3600,),
    "failureThreshold": (0, 3),
    "hostPort": (0,),
    "initialDelaySeconds": (0,),
    "iscsiInterface": ("default",),
    "path": ("/",),
    "periodSeconds": (0, 10),
    "protocol": ("TCP",),
    "schedulerName": ("default-scheduler",),
    "scheme": ("HTTP",),
    "successThreshold": (0, 1),
    "terminationGracePeriodSeconds": (30,),
    "terminationMessagePath": ("/dev/termination-log",),
    "terminationMessagePolicy": ("File",),
    "timeoutSeconds": (0, 1),
    "volumeMode": ("Filesystem",),
} | dict.fromkeys(
    ("hostNetwork", "hostPID", "hostIPC", "readOnly", "stdin", "stdinOnce", "tty"), (False,)
)
# Few enough that the checksum cannot confirm a guess at a password.
_BYTES = 2
# Where in a container `_take_commands` looks, and for which field. The order is part of the digest.
_COMMANDS = [("", "command"), ("", "args"), ("env", "value")] + [
    (f"{handler}.{action}", key)
    for handler in HANDLERS
    for action, key in (("exec", "command"), ("httpGet", "httpHeaders"))
]
_OF_A_CONTAINER = named("""
    name image restartPolicy resources.requests resources.limits
    ports.containerPort ports.hostPort ports.hostIP ports.protocol""")

EXACT: Fields = merged(
    named("""
        metadata.labels spec.affinity spec.hostNetwork spec.nodeName spec.nodeSelector
        spec.priorityClassName spec.resourceClaims.name spec.resourceClaims.resourceClaimName
        spec.resourceClaims.resourceClaimTemplateName spec.resources.requests
        spec.resources.limits spec.restartPolicy spec.runtimeClassName spec.schedulerName
        spec.schedulingGates.name spec.terminationGracePeriodSeconds spec.tolerations
        spec.topologySpreadConstraints spec.volumes.name
        spec.volumes.persistentVolumeClaim.claimName"""),
    {"metadata": {"annotations": {RESTARTED_ANNOTATION: True}}},
    {"spec": {"containers": _OF_A_CONTAINER, "initContainers": _OF_A_CONTAINER}},
)
"""The fields that are compared in full. Every stored snapshot has them, so none may be added."""


def owner_of(pod: Object) -> tuple[str, str] | None:
    """The kind and name of the workload that people know the pod by."""
    if (owner := pod.controller) is None:
        return None
    suffix = f"-{pod.labels.get(TEMPLATE_HASH_LABEL)}"
    if owner.kind == "ReplicaSet" and owner.name.endswith(suffix):
        return "Deployment", owner.name.removesuffix(suffix)
    return owner.kind, owner.name


def revision_of(pod: Pod) -> str:
    return pod.labels.get(TEMPLATE_HASH_LABEL) or pod.labels.get(REVISION_LABEL, "")


def owner_name(pod: Pod) -> str:
    """Spelled as commands take it. A pod with no owner stands for itself."""
    if resource := pod.annotations.get(RESOURCE_ANNOTATION):
        return resource
    owner = owner_of(pod)
    return pod.key if owner is None else f"{pod.namespace}/{owner[0].lower()}/{owner[1]}"


def template_of(workload: Object) -> Json:
    """A fresh copy of a workload's pod template, or of what a pod has of one."""
    if isinstance(workload, Pod):
        return as_template(workload.raw)
    return as_template(as_map(workload.raw.get("spec")).get("template"))


def as_template(raw: Any) -> Json:
    """A copy with no nulls, and with just labels and annotations for its metadata."""
    template = without_nulls(as_map(raw))
    meta = as_map(template.get("metadata"))
    given = {field: as_map(meta.get(field)) for field in ("labels", "annotations")}
    return {"metadata": given, "spec": template.get("spec", {})}


def template_hash(template: Json) -> str:
    """Equal for a manifest, the server's copy of it, and the copy in a snapshot."""
    normal, checksum = with_checksum(template)
    exact = {part: without_defaults(value) for part, value in pruned(normal, EXACT).items()}
    exact["omitted"] = f"{checksum:04x}" if checksum else ""
    return encode_suffix(digest(json.dumps(exact, sort_keys=True)), 10)


def with_checksum(template: Json) -> tuple[Json, int]:
    """The template in its normal form, and the checksum of what is not compared in full."""
    template = as_template(template)
    mark = str(template["metadata"]["annotations"].get(OMITTED_ANNOTATION))
    stored = re.match(rf"(?:{ALLOW_LISTED}:)?([0-9a-f]{{4}})", mark)
    checksum = _take_commands(template["spec"]) ^ (int(stored[1], 16) if stored else 0)
    normal = _normalized_template(template)
    for text in _values(normal, EXACT, ""):
        checksum ^= digest(text, _BYTES)
    return normal, checksum


def made_from(pod: Pod, template: Json) -> bool:
    """Whether the pod has all that the template says. Admission may have added to it.

    What a snapshot has left out of the pod counts as equal.
    """
    have, wanted = template_of(pod), as_template(template)
    mark = pod.annotations.get(OMITTED_ANNOTATION)
    if mark is not None and not mark.startswith(ALLOW_LISTED):
        _take_commands(wanted["spec"])
    elif mark is not None and OMITTED_ANNOTATION not in wanted["metadata"]["annotations"]:
        wanted = pruned(wanted, fields_read(Pod))
    have, wanted = _normalized_template(have), _normalized_template(wanted)
    if (owner := pod.controller) and owner.kind == "DaemonSet":
        # Its controller replaces this by the name of the pod's node.
        wanted["spec"].get("affinity", {}).pop("nodeAffinity", None)
        # It also makes its pods tolerate a failed node for ever.
        for toleration in wanted["spec"].get("tolerations", ()):
            if toleration.get("key", "").startswith("node.kubernetes.io/"):
                toleration.pop("tolerationSeconds", None)
    return _contains(have, wanted)


def _normalized_template(template: Json) -> Json:
    """Uses up its argument."""
    meta, spec = template["metadata"], template["spec"]
    meta["annotations"].pop(OMITTED_ANNOTATION, None)
    meta["annotations"].pop(RESOURCE_ANNOTATION, None)
    for label in _ADDED_LABELS:
        meta["labels"].pop(label, None)
    if spec.get("restartPolicy") == "Always":
        del spec["restartPolicy"]
    account = spec.pop("serviceAccount", "")
    spec["serviceAccountName"] = spec.get("serviceAccountName") or account
    return {"metadata": without_defaults(meta), "spec": without_defaults(spec)}


def without_defaults(value: Any, key: str = "") -> Any:
    """Any part of an object, in a form that is equal before and after a server has stored it."""
    if isinstance(value, list):
        return [without_defaults(item) for item in value]
    if key in _QUANTITIES:
        return _amount(value)
    if not isinstance(value, dict) or key in _TEXT_MAPS:
        return value
    if key in _QUANTITY_MAPS:
        return {resource: _amount(quantity) for resource, quantity in value.items()}
    normal = {}
    for name, item in value.items():
        if isinstance(item, _NESTED) or name in _QUANTITIES:
            item = without_defaults(item, name)
        # An empty label selector matches everything, and an absent one nothing.
        empty = item in _EMPTY and name not in ("labelSelector", "namespaceSelector")
        if not empty and item not in _DEFAULTS.get(name, ()):
            normal[name] = item
    for source, policy in (("image", "imagePullPolicy"), ("reference", "pullPolicy")):
        if policy in normal and normal[policy] == _default_pull_policy(str(normal.get(source))):
            del normal[policy]
    return normal


def _amount(quantity: Any) -> Any:
    with suppress(ValueError):
        # The server rounds up to thousandths.
        return -(-parse_quantity(str(quantity)) // 10**6)
    return quantity


def _default_pull_policy(image: str) -> str:
    name, _, pinned = image.partition("@")
    tag = name.rpartition("/")[2].partition(":")[2]
    return "Always" if tag == "latest" or not (tag or pinned) else "IfNotPresent"


def _contains(have: Any, wanted: Any) -> bool:
    if isinstance(have, dict) and isinstance(wanted, dict):
        return all(key in have and _contains(have[key], item) for key, item in wanted.items())
    if isinstance(have, list) and isinstance(wanted, list):
        return all(any(_contains(mine, item) for mine in have) for item in wanted)
    return have == wanted or OMITTED_VALUE in (have, wanted)


def surplus_fields(pod: Pod, made: Json) -> list[str]:
    """What a pod has beyond `made`, a pod that was admitted here."""
    have, wanted = (without_defaults(each) for each in (template_of(pod), made))
    if (owner := pod.controller) and owner.kind == "DaemonSet":
        have["spec"].get("affinity", {}).get("nodeAffinity", {}).clear()
    if pod.spec.overhead or "runtimeClassName" in have["spec"]:
        # The input may lack the RuntimeClass that adds these.
        for field in ("nodeSelector", "tolerations", "overhead"):
            have["spec"].pop(field, None)
    paths = (path[1:] for path in _surplus(have, wanted, ""))
    return [path for path in paths if not _ALWAYS_ADDED.fullmatch(path)]


def _surplus(have: Any, wanted: Any, path: str) -> Iterator[str]:
    """The paths that only `have` has. A list's items are matched by name or key, else by place."""
    if isinstance(have, list):
        theirs = _by_name(wanted or [])
        for name, item in _by_name(have).items():
            if name in theirs:
                yield from _surplus(item, theirs[name], f"{path}[{name}]")
            # A server merges `matchLabelKeys` into selectors, with values not known here.
            elif name not in (TEMPLATE_HASH_LABEL, REVISION_LABEL):
                yield f"{path}[{name}]"
    elif isinstance(have, dict):
        for key, item in have.items():
            yield from _surplus(item, (wanted or {}).get(key), f"{path}.{key}")
    elif wanted is None:
        yield path


def _by_name(items: list[Any]) -> dict[object, Any]:
    names = (as_map(each).get("name") or as_map(each).get("key") for each in items)
    return {name or place: items[place] for place, name in enumerate(names)}


def parameters_checksum(storage_class: Object) -> str:
    """Of a StorageClass's parameters. A snapshot has it in their place."""
    if parameters := storage_class.raw.get("parameters"):
        return f"{digest(json.dumps(parameters, sort_keys=True), _BYTES):04x}"
    mark = storage_class.annotations.get(OMITTED_ANNOTATION, "")
    return mark.partition(" ")[0].partition(":")[2]


def _values(value: Any, exact: Fields, path: str) -> Iterator[str]:
    """Those that are not compared in full."""
    if exact is True or value == OMITTED_VALUE:
        return
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _values(item, exact.get(key, {}), f"{path}.{key}")
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _values(item, exact, f"{path}[{index}]")
    else:
        yield f"{path}={value}"


def _take_commands(spec: Json) -> int:
    """Remove environment values and commands from a pod's spec, and return their share.

    They have one digest together, because the oldest snapshots store just that.
    """
    taken = []
    for field in ("containers", "initContainers", "ephemeralContainers"):
        for index, container in enumerate(values_at(spec, field)):
            for path, key in _COMMANDS:
                for holder in map(as_map, values_at(container, path)):
                    if value := holder.pop(key, None):
                        taken.append([field, index, holder.get("name"), key, value])
    return digest(json.dumps(taken, sort_keys=True), _BYTES) if taken else 0
