"""Matches an input's workloads to their dumped pods, to see which templates have changed."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress

import msgspec

from kubesched.framework import unchecked
from kubesched.manifests.admission import Admission, note_unchecked
from kubesched.manifests.allow_list import fields_read, pruned
from kubesched.manifests.input_objects import InputObjects, ObjectKey
from kubesched.manifests.kinds import (
    ROLLING_KINDS,
    ControllerRevision,
    Deployment,
    Job,
    Json,
    Workload,
    as_workload,
)
from kubesched.manifests.overlay import is_rerun_hook, may_be_replaced, refusal_of_change
from kubesched.manifests.parser import Undecoded
from kubesched.manifests.pod_templates import TemplateVersion, unbound_template
from kubesched.manifests.revisions import (
    TEMPLATE_HASH_LABEL,
    made_from,
    owner_of,
    revision_of,
    surplus_fields,
    template_hash,
    template_of,
)
from kubesched.objects import Pod, ReplicaSet
from kubesched.objects.omitted import OMITTED_VALUE

# Webhooks add much, placement rules included, but they change these only as they add a container.
_ONLY_FROM_A_TEMPLATE = re.compile(
    r"spec\.(hostNetwork|containers\[[^]]*\]\.(ports|command|args)).*"
)
_PLACEMENT = re.compile(r"spec\.(affinity|nodeSelector|topology|tolerations(?!.*(gpu|\.io/)))")
_SHOW_THE_TEMPLATES = (
    "Give an unedited dump with the release as a file of its own, and add the output of "
    "`kubectl get deploy,rs,sts,ds,controllerrevisions -A -o yaml`."
)


def match_dumped_pods(given: InputObjects) -> dict[ObjectKey, list[Pod]]:
    """The dumped pods of each workload that was given only once."""
    once = (key for key in given.workloads if key not in given.replaced)
    unmatched = {(key[1], key[0].KIND.name, key[2]): key for key in once}
    matched = defaultdict(list)
    for key, pod in given.objects.items() if unmatched else ():
        if isinstance(pod, Pod) and not (key in given.new or pod.terminating):
            owner = unmatched.get((key[1], *names)) if (names := owner_of(pod)) else None
            if owner and (owner[0] is Job or not pod.finished):
                matched[owner].append(pod)
    for key in [key for key in unmatched.values() if key in matched and key in given.new]:
        workload, pods = given.objects[key], matched[key]
        if key[0] is Job:
            remade = key in given.from_rules or is_rerun_hook(workload) or may_be_replaced(workload)
            if not (remade or made_from(pods[0], template_of(workload))):
                given.refuse(key, refusal_of_change("spec.template"))
        elif key[0].KIND.name != "DaemonSet" and workload.raw["spec"].get("replicas") is None:
            given.objects[key] = workload.patched({"spec": {"replicas": _replicas(key, pods)}})
    return matched


def _replicas(key: ObjectKey, pods: Sequence[Pod]) -> int:
    """Absent `replicas` keeps what runs, also where a dump has the pods but not their owner."""
    if len({pod.labels.get(TEMPLATE_HASH_LABEL) for pod in pods}) == 1:
        return len(pods)
    detail = "These are in a rollout and give no replicas, so running pods are taken for them."
    name = f"{key[0].KIND.name} {key[1]}/{key[2]}"
    unchecked.add("kinds", detail, "Add the dump's Deployments.", [name], kind="Deployment")
    return max(1, sum(bool(pod.spec.node_name) for pod in pods))


def find_changed_templates(
    given: InputObjects,
    undecoded: Iterable[Undecoded],
    matched: dict[ObjectKey, list[Pod]],
    admission: Admission,
) -> None:
    """Give a workload whose template differs from the one that runs its earlier version."""
    recorded = _recorded_templates(undecoded)
    for key, pods in matched.items():
        kind, obj, owner = key[0].KIND.name, given.objects.get(key), pods[0].controller
        if obj is None or kind not in ROLLING_KINDS or key in given.from_rules:
            continue
        # A Deployment's controller compares it with its ReplicaSet, if that is there.
        if owner and (ReplicaSet, key[1], owner.name) in given.objects:
            continue
        workload = as_workload(obj)
        if not workload.spec.template.spec.containers:
            continue
        if key in given.new:
            earlier = _before_release(workload, pods, admission)
        else:
            earlier = _before_edit(workload, pods, recorded.get((kind, *key[1:])))
        if earlier is not None:
            raw = obj.raw
            raw["spec"]["template"] = earlier
            given.replaced[key] = obj.from_dict(raw)
            given.new.add(key)


def _recorded_templates(undecoded: Iterable[Undecoded]) -> dict[tuple[str, str, str], Json]:
    """By a workload's kind, namespace and name, the template of its last ControllerRevision."""
    kind = ControllerRevision.KIND.name
    revisions = (each.read_as(ControllerRevision) for each in undecoded if each.kind == kind)
    found = {}
    for revision in sorted(filter(None, revisions), key=lambda each: each.revision):
        with suppress(msgspec.DecodeError):
            template = template_of(Deployment.from_dict(revision.data))
            if (owner := revision.controller) and template["spec"]:
                found[owner.kind, revision.namespace, owner.name] = template
    return found


def _before_edit(workload: Workload, pods: Sequence[Pod], recorded: Json | None) -> Json | None:
    """For a dumped workload: its real template, if the dump was edited."""
    template, status = template_of(workload), workload.status
    revision = template_hash(template)
    # An earlier simulation may have rolled the template out.
    if any(revision_of(pod).endswith(revision) for pod in pods):
        return None
    if recorded is not None:
        return None if template_hash(recorded) == revision else recorded
    updated = pods
    if status.update_revision != status.current_revision:
        updated = [pod for pod in pods if revision_of(pod) == status.update_revision]
    # With no updated pod, all are replaced whether or not the template was edited.
    if not updated or status.updated_daemons == 0 or workload.spec.paused:
        return None
    # Only by what a snapshot keeps, so that it gives the same answer as its dump.
    kept = pruned(template, fields_read(Pod))
    meta = kept["metadata"]
    meta["annotations"] = dict.fromkeys(meta["annotations"], OMITTED_VALUE)
    is_shown = any("vpaUpdates" in pod.annotations or made_from(pod, kept) for pod in updated)
    if not is_shown and workload.spec.update_strategy.type != "OnDelete":
        detail = (
            "No pod has the template of these dumped workloads. If that was edited they would "
            "roll out, but a webhook may have changed the pods."
        )
        note_unchecked(workload, "admission", detail, _SHOW_THE_TEMPLATES)
    return None


def _before_release(workload: Workload, pods: Sequence[Pod], admission: Admission) -> Json | None:
    """For a new workload: the template of its pods, if the release only removes from that."""
    version = TemplateVersion(workload)
    surpluses = []
    for pod in {revision_of(pod): pod for pod in pods}.values():
        if made_from(pod, version.template):
            ordinal = pod.name.rpartition("-")[2]
            raw = version.pod(ordinal=int(ordinal) if ordinal.isdecimal() else 0)
            surpluses.append((pod, surplus_fields(pod, admission.defaulted_pod(raw))))
    if not surpluses:
        return None
    pod, fields = min(surpluses, key=lambda each: len(each[1]))
    if unsure := [each for each in fields if not _ONLY_FROM_A_TEMPLATE.match(each)]:
        detail = (
            f"Running pods have {unsure[0]}, which the release does not. If it removes that they "
            "roll out, but admission may have added it."
        )
        note_unchecked(workload, "admission", detail, _SHOW_THE_TEMPLATES)
    # Whoever waives that entry must not be told that a removed placement rule changes nothing.
    rolls_out = len(unsure) < len(fields) or any(map(_PLACEMENT.match, unsure))
    return unbound_template(pod) if rolls_out else None
