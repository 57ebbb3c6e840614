"""Finds the template that a workload's dumped pods were made from, where no version shows it."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from copy import deepcopy
from typing import Any

import msgspec

from kubesched.framework import unchecked
from kubesched.manifests.admission import Admission
from kubesched.manifests.allow_list import fields_read, pruned
from kubesched.manifests.kinds import ControllerRevision, Deployment, Json, Workload
from kubesched.manifests.limit_ranges import LIMIT_RANGER_ANNOTATION
from kubesched.manifests.parser import Undecoded
from kubesched.manifests.pod_templates import TemplateVersion, unbound_template
from kubesched.manifests.revisions import (
    REVISION_LABEL,
    TEMPLATE_HASH_LABEL,
    made_from,
    owner_of,
    template_hash,
    template_of,
    without_defaults,
)
from kubesched.objects import Pod
from kubesched.objects.omitted import OMITTED_VALUE

# What every cluster, or a common network plugin, adds to a pod. Paths are as `_surplus` gives them.
_ALWAYS_ADDED = re.compile(
    r"spec\.(nodeName|enableServiceLinks|serviceAccount|serviceAccountName|restartPolicy"
    r"|ephemeralContainers|imagePullSecrets|volumes\[kube-api-access-.*"
    r"|.*volumeMounts\[kube-api-access-.*|.*env\[JOB_COMPLETION_INDEX\])"
    r"|metadata\.\w+\.((.*\.)?(kubernetes\.io|kubesched\.io|cncf\.io|ovn\.org|projectcalico\.org)/.*"
    r"|pod-template-hash|controller-revision-hash)"
)
# No admission plugin that is on by default adds these, and the common webhooks do not.
_ONLY_FROM_A_TEMPLATE = re.compile(
    r"spec\.(affinity|topologySpreadConstraints|hostNetwork|resourceClaims|nodeSelector"
    r"|tolerations\[(?![^]]*(gpu|kubernetes\.io/))|containers\[[^]]*\]\.(ports|command|args)).*"
)
# Admission gives these by a class that is not at hand, or a server lets them be removed.
_NOT_FIXED = re.compile(r"spec\.(priority|preemptionPolicy|schedulingGates)")


def recorded_templates(undecoded: Iterable[Undecoded]) -> dict[tuple[str, str, str], Json]:
    """By a workload's kind, namespace and name, the template of its last ControllerRevision."""
    revisions = []
    for each in undecoded:
        if each.kind == ControllerRevision.KIND.name:
            with suppress(msgspec.DecodeError):
                revisions.append(ControllerRevision.from_json(each.entry.data))
    found = {}
    for revision in sorted(revisions, key=lambda each: each.revision):
        with suppress(msgspec.DecodeError):
            template = template_of(Deployment.from_dict(revision.data))
            if (owner := revision.controller) and template["spec"]:
                found[owner.kind, revision.namespace, owner.name] = template
    return found


def before_edit(workload: Workload, pods: Sequence[Pod], recorded: Json | None) -> Json | None:
    """For a dumped workload: its real template, if the dump was edited."""
    template, status = template_of(workload), workload.status
    revision = template_hash(template)
    # An earlier simulation has rolled it out.
    if any(_revision_of(pod).endswith(revision) for pod in pods):
        return None
    if recorded is not None:
        return recorded if template_hash(recorded) != revision else None
    if status.update_revision != status.current_revision:
        pods = [pod for pod in pods if _revision_of(pod) == status.update_revision]
    # With no updated pod, all are replaced whether or not the template was edited.
    if not pods or status.updated_daemons == 0 or workload.spec.paused:
        return None
    # Only by what a snapshot keeps, so that it gives the same answer as its dump.
    template = pruned(template, fields_read(Pod))
    meta = template["metadata"]
    meta["annotations"] = dict.fromkeys(meta["annotations"], OMITTED_VALUE)
    if workload.spec.update_strategy.type != "OnDelete" and not any(
        "vpaUpdates" in pod.annotations or made_from(pod, template) for pod in pods
    ):
        _add_unchecked(
            workload,
            "No pod has the template of these dumped workloads. If that was edited they would "
            "roll out, but a webhook may have changed the pods.",
        )
    return None


def before_release(workload: Workload, pods: Sequence[Pod], admission: Admission) -> Json | None:
    """For a new workload: the template of its pods, if the release only removes from that."""
    version = TemplateVersion(workload)
    surpluses = []
    for pod in _samples(pods):
        if made_from(pod, version.template):
            ordinal = pod.name.rpartition("-")[2]
            raw = version.pod(ordinal=int(ordinal) if ordinal.isdecimal() else 0)
            surpluses.append((pod, _removed_fields(pod, admission.defaulted_pod(raw))))
    if not surpluses:
        return None
    pod, fields = min(surpluses, key=lambda each: len(each[1]))
    removed = set(filter(_ONLY_FROM_A_TEMPLATE.match, fields))
    if removed and not _all_neighbours_have(removed, pod, admission):
        return unbound_template(pod)
    if fields:
        _add_unchecked(
            workload,
            f"Running pods have {fields[0]}, which the release does not. If it removes that they "
            "would roll out, but admission may have added it.",
        )
    return None


def note_removed_fields(pod: Pod, manifest: Json) -> None:
    """For a bare pod that is given again. A server lets no field of its spec be removed."""
    made = Admission().defaulted_pod(deepcopy(manifest))
    for field in _removed_fields(pod, made):
        is_default = ".resources." in field and LIMIT_RANGER_ANNOTATION in pod.annotations
        if field.startswith("spec.") and not (is_default or _NOT_FIXED.match(field)):
            detail = (
                f"Running pods have {field}, which their manifests do not. A server refuses to "
                "remove that, but admission may have added it."
            )
            fix = "Put the field in the manifest, or give the pod another name."
            unchecked.add("admission", detail, fix, [f"Pod {pod.key}"], kind="Pod")
            return


def _all_neighbours_have(fields: set[str], pod: Pod, admission: Admission) -> bool:
    """What the pods of every other workload in the namespace have too, a webhook may have added."""
    owner, pods = owner_of(pod), admission.all_in("Pod", pod.namespace)
    others = (each for each in pods if each.spec.node_name and owner_of(each) != owner)
    shared = (fields.isdisjoint(_removed_fields(pod, template_of(each))) for each in others)
    return next(shared, False) and all(shared)


def _add_unchecked(workload: Workload, detail: str) -> None:
    fix = (
        "Give an unedited dump with the release as a file of its own, and add the output of "
        "`kubectl get deploy,rs,sts,ds,controllerrevisions -A -o yaml`."
    )
    name = f"{workload.KIND.name} {workload.key}"
    unchecked.add("admission", detail, fix, [name], kind=workload.KIND.name)


def _revision_of(pod: Pod) -> str:
    return pod.labels.get(TEMPLATE_HASH_LABEL) or pod.labels.get(REVISION_LABEL, "")


def _samples(pods: Sequence[Pod]) -> list[Pod]:
    return list({_revision_of(pod): pod for pod in pods}.values())


def _removed_fields(pod: Pod, made: Json) -> list[str]:
    have, wanted = (without_defaults(each) for each in (template_of(pod), made))
    owner = pod.controller
    if owner and owner.kind == "DaemonSet":
        have["spec"].get("affinity", {}).get("nodeAffinity", {}).clear()
    if pod.spec.overhead or "runtimeClassName" in have["spec"]:
        # The input may lack the RuntimeClass that adds these.
        for field in ("nodeSelector", "tolerations", "overhead"):
            have["spec"].pop(field, None)
    return [
        path[1:] for path in _surplus(have, wanted, "") if not _ALWAYS_ADDED.fullmatch(path[1:])
    ]


def _surplus(have: Any, wanted: Any, path: str) -> Iterator[str]:
    """The paths that only `have` has. A list's items are matched by name or key, else by place."""
    if isinstance(have, list):
        mine, theirs = (dict(_by_name(each or ())) for each in (have, wanted))
        for name, item in mine.items():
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


def _by_name(items: Iterable[Any]) -> Iterator[tuple[object, Any]]:
    for place, item in enumerate(items):
        yield (
            (item.get("name") or item.get("key") or place if isinstance(item, dict) else place),
            item,
        )
