"""Matches an input's workloads to their dumped pods, to see which templates have changed."""

from collections import defaultdict
from collections.abc import Sequence

from kubesched.manifests.admission import Admission, ObjectRefusal
from kubesched.manifests.immutable import (
    is_rerun_hook,
    may_be_replaced,
    refusal_of_change,
)
from kubesched.manifests.input_objects import ROLLING_KINDS, InputObjects, ObjectKey
from kubesched.manifests.kinds import (
    Job,
    as_workload,
)
from kubesched.manifests.overlay import with_replicas_of
from kubesched.manifests.parser import Undecoded
from kubesched.manifests.revisions import made_from, owner_of, template_of
from kubesched.manifests.running_templates import before_edit, before_release, recorded_templates
from kubesched.objects import Pod, ReplicaSet


def match_dumped_pods(given: InputObjects) -> dict[ObjectKey, list[Pod]]:
    """The dumped pods of each workload that was given only once."""
    unmatched = [key for key in given.workload_sources if key not in given.replaced]
    owned = defaultdict(list)
    for key, obj in given.objects.items() if unmatched else ():
        if isinstance(obj, Pod) and not (key in given.new or obj.terminating):
            owner = owner_of(obj)
            if owner and (owner[0] == "Job" or not obj.finished):
                owned[obj.namespace, *owner].append(obj)
    matched = {
        key: pods for key in unmatched if (pods := owned.get((key[1], key[0].KIND.name, key[2])))
    }
    for key in [key for key in matched if key in given.new]:
        workload, pods = given.objects[key], matched[key]
        given.objects[key] = with_replicas_of(pods, workload)
        changes_job = (
            key[0] is Job
            and key not in given.from_rules
            and not made_from(pods[0], template_of(workload))
        )
        if changes_job and not (is_rerun_hook(workload) or may_be_replaced(workload)):
            reason = refusal_of_change("spec.template")
            given.refused.append(ObjectRefusal("Job", workload.key, reason))
            given.new.remove(key)
            del given.objects[key], given.workload_sources[key]
    return matched


def find_changed_templates(
    given: InputObjects,
    undecoded: Sequence[Undecoded],
    matched: dict[ObjectKey, list[Pod]],
    admission: Admission,
) -> None:
    """Give a workload whose template differs from the one that runs its earlier version."""
    recorded = recorded_templates(undecoded)
    for key, pods in matched.items():
        kind, obj = key[0].KIND.name, given.objects.get(key)
        if obj is None or kind not in ROLLING_KINDS or _has_replica_set(given, pods[0]):
            continue
        workload = as_workload(obj)
        if key in given.from_rules or not workload.spec.template.spec.containers:
            continue
        if key in given.new:
            earlier = before_release(workload, pods, admission)
        else:
            earlier = before_edit(workload, pods, recorded.get((kind, *key[1:])))
        if earlier is not None:
            raw = obj.raw
            raw["spec"]["template"] = earlier
            given.replaced[key] = obj.from_dict(raw)
            given.new.add(key)


def _has_replica_set(given: InputObjects, pod: Pod) -> bool:
    """An edit to a dumped Deployment rolls out only if its ReplicaSet is there to compare."""
    owner = pod.controller
    return owner is not None and (ReplicaSet, pod.namespace, owner.name) in given.objects
