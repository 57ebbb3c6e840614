"""The rules for `unchecked` that every question shares: what bears on one pod of its answer."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

from kubesched.framework import unchecked
from kubesched.framework.unchecked import What
from kubesched.manifests.kinds import WORKLOAD_KINDS, Json, as_map, as_workload, known_classes
from kubesched.manifests.revisions import RESOURCE_ANNOTATION
from kubesched.objects import Object, Pod
from kubesched.plugins.coscheduling import VolcanoPodGroup, gang_name
from kubesched.plugins.dynamicresources import cel
from kubesched.questions.coverage import (
    ADMISSION_KINDS,
    BUDGETS,
    DEVICE_KINDS,
    STORAGE_KINDS,
    Coverage,
    OwnerId,
    Unseen,
    owner_id,
)
from kubesched.questions.sidecars import injectors_of
from kubesched.scheduler.config import Config

_QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
_QUOTAS = "CapacityScheduling"
_RESIZED_MARK = "vpaUpdates"
# What `kubesched run` calls the default profile.
_OWN_SCHEDULER = "kubesched"
_WHAT_BY_KIND: dict[str, What] = {
    **dict.fromkeys(STORAGE_KINDS, "volumes"),
    **dict.fromkeys(DEVICE_KINDS, "devices"),
    **dict.fromkeys(ADMISSION_KINDS, "admission"),
    BUDGETS: "budgets",
    "Node": "nodes",
    "Pod": "pods",
}


def add_unseen(coverage: Coverage, unseen: Unseen, pods: Sequence[Pod] = ()) -> None:
    for kind, reason in unseen.items():
        cls = known_classes().get(kind)
        if kind in (coverage.hidden if coverage.live else coverage.manifests.listing.forbidden):
            fix = f"Read the cluster with a role that may list {kind} objects in all namespaces."
        elif cls is None:
            fix = "Take the snapshot with the same --config and --plugin."
        else:
            command = f"kubectl get {cls.KIND.plural}{' -A' * cls.KIND.namespaced} -o yaml"
            if kind in STORAGE_KINDS:
                command = "kubectl get pvc,pv,storageclasses -A -o yaml"
            fix = f"Use `kubesched snapshot`, or add the output of `{command}` with -f."
        detail = f"{reason[0].upper()}{reason[1:]}."
        # Unseen pods bear on every pod.
        objects = () if kind == "Pod" else map(known_as, pods)
        unchecked.add(_WHAT_BY_KIND.get(kind, "kinds"), detail, fix, objects, kind=kind)


def known_as(pod: Pod) -> str:
    """By its workload, so that many replicas make one name."""
    kind, name, namespace = owner_id(pod)
    return f"{kind} {namespace}/{name}"


class PodChecks:
    """`find` looks an object up as it is when the answer is given."""

    def __init__(
        self, coverage: Coverage, config: Config, find: Callable[[str, str, str], Any]
    ) -> None:
        self._coverage, self._config, self._find = coverage, config, find
        self._input = coverage.manifests
        self._profiles = {each.name: each for each in config.profiles}

    def check(self, pod: Pod, *, placed: bool = False) -> None:
        """For a pod that the answer places, or would."""
        self._check_scheduler(pod, placed)
        if not placed and self._coverage.needs_devices(pod) and not cel.is_installed():
            detail = f"{cel.NOT_INSTALLED.capitalize()}."
            unchecked.add("devices", detail, cel.HOW_TO_INSTALL, [known_as(pod)], kind="CEL")
        if not self._coverage.exists(pod):
            add_unseen(self._coverage, self._coverage.unseen_for_admission(pod), [pod])
            self._check_namespace(pod)
            self._check_priority(pod)
            self._check_queue(pod)
            self._check_sidecars(pod)
            self._check_autoscaler(pod)

    def check_suspended_jobs(self) -> None:
        """Jobs for Kueue are often written suspended, and then have no pod to check."""
        for job in self._coverage.all("Job"):
            is_waiting = self._input.is_new(job) and as_workload(job).spec.suspend
            if is_waiting and _QUEUE_LABEL in job.labels:
                _add_queue(f"Job {job.key}")

    def check_plugin_kinds(self, watched: Iterable[type[Object]], pods: list[Pod]) -> None:
        """A snapshot holds a custom kind only if a plugin asked for it when it was taken."""
        coverage = self._coverage
        for kind in (cls.KIND.name for cls in watched if "Pod" in self._input.listing.listed):
            if kind not in known_classes() and kind not in coverage.hidden and coverage.lacks(kind):
                readers = [pod for pod in pods if kind != "PodGroup" or gang_name(pod)]
                reason = f"a plugin reads {kind} objects, which the snapshot did not list"
                add_unseen(coverage, {kind: reason} if readers else {}, readers)

    def _check_scheduler(self, pod: Pod, placed: bool) -> None:
        name, profile = pod.spec.scheduler_name, self._profiles.get(self._config.profile_for(pod))
        if name not in self._profiles and not (profile and name == _OWN_SCHEDULER):
            detail = f"Pods name the scheduler {name!r}, whose rules are not known."
            fix = "Give a --config with a profile of that name."
            unchecked.add("scheduler", detail, fix, [known_as(pod)], kind=name)
        # A gang that a rule makes has all its members, so it matters only if one of them waits.
        is_whole = placed and RESOURCE_ANNOTATION in pod.annotations
        is_off = profile is not None and "Coscheduling" not in profile.plugins
        if gang_name(pod) and is_off and not is_whole:
            detail = "Pods of a PodGroup were placed one by one, since Coscheduling is off."
            fix = "Give a --config that enables Coscheduling."
            unchecked.add("gang", detail, fix, [known_as(pod)], kind="PodGroup")
        group = self._coverage.find("PodGroup", gang_name(pod).partition("/")[2], pod.namespace)
        if isinstance(group, VolcanoPodGroup) and (ignored := group.spec.ignored):
            detail = f"These fields of Volcano's PodGroup have no effect: {', '.join(ignored)}."
            unchecked.add("gang", detail, "Remove them.", [known_as(pod)], kind="Volcano")
        if pod.namespace in self._with_quota and profile and _QUOTAS not in profile.plugins:
            detail = f"An ElasticQuota was not applied, since {_QUOTAS} is off."
            fix = f"Give a --config that enables {_QUOTAS}."
            unchecked.add("queue", detail, fix, [known_as(pod)], kind="ElasticQuota")

    def _check_namespace(self, pod: Pod) -> None:
        kind, name, namespace = owner_id(pod)
        if namespace != "default" or self._input.namespace_chosen or pod.controller is None:
            return
        workload = self._coverage.find(kind, name, namespace)
        elsewhere = self._dumped_namespaces.get((kind, name))
        if workload and elsewhere and namespace not in elsewhere:
            there = min(elsewhere)
            detail = f"New workloads land in default, though the dump has the same ones in {there}."
            fix = f"Pass -n {there}, also to the tool that renders them; or -n default."
            unchecked.add("namespace", detail, fix, [known_as(pod)])

    def _check_priority(self, pod: Pod) -> None:
        """Offline a bare `spec.priority` is honoured, for clusters that are written by hand."""
        coverage, name = self._coverage, pod.spec.priority_class_name
        if not coverage.is_real or name.startswith("system-"):
            return
        if name:
            is_absent = not self._find("PriorityClass", name, "")
            differs = is_absent and self._input.listing.has("PriorityClass")
        else:
            defaults = (each.value for each in coverage.all("PriorityClass") if each.global_default)
            differs = pod.priority != min(defaults, default=0)
        # The replacement of a pod whose owner is absent is a copy, with the priority that it had.
        sibling = self._coverage.sample_pods.get(owner_id(pod)) if differs and not name else None
        if differs and not (sibling and sibling.priority == pod.priority):
            detail = "A server would refuse new pods, since no PriorityClass gives their priority."
            fix = "Name a PriorityClass that the cluster has, and remove spec.priority."
            unchecked.add("admission", detail, fix, [known_as(pod)], kind="PriorityClass")

    def _check_queue(self, pod: Pod) -> None:
        owner = owner_id(pod)
        workload = self._find(*owner) if owner[0] in WORKLOAD_KINDS else None
        labelled = _QUEUE_LABEL in pod.labels or (workload and _QUEUE_LABEL in workload.labels)
        # Kueue puts a Job that names no queue in the one called default.
        by_default = owner[0] == "Job" and self._coverage.find("LocalQueue", "default", owner[2])
        if labelled or by_default:
            _add_queue(known_as(pod))

    def _check_sidecars(self, pod: Pod) -> None:
        namespace = self._find("Namespace", pod.namespace, "")
        coverage = self._coverage
        sibling = coverage.sample_pods.get(owner_id(pod)) if coverage.lacks_namespaces else None
        for injector in injectors_of(pod, namespace, sibling):
            detail = f"{injector.name} adds a sidecar to new pods, whose requests are not counted."
            fix = f"Give manifests that hold its container, {injector.container}."
            unchecked.add("webhooks", detail, fix, [known_as(pod)], kind=injector.name)

    def _check_autoscaler(self, pod: Pod) -> None:
        """A snapshot has no such autoscalers, but they mark the pods that they have resized."""
        owner = owner_id(pod)
        autoscaler, sibling = self._autoscalers.get(owner), self._coverage.sample_pods.get(owner)
        marked = sibling is not None and _RESIZED_MARK in sibling.annotations
        resized = _resizes(autoscaler, pod) if autoscaler else marked
        # With no workload to go by, a replacement is a copy of the pod as it was resized.
        if resized and _RESIZED_MARK not in pod.annotations:
            kind = "VerticalPodAutoscaler"
            detail = f"A {kind} changes the requests of new pods, which is not modelled."
            fix = "Put its recommendation in the manifests, and give it with updateMode Off."
            unchecked.add("autoscaler", detail, fix, [known_as(pod)], kind=kind)

    @cached_property
    def _dumped_namespaces(self) -> dict[tuple[str, str], set[str]]:
        """By a workload's kind and name."""
        found = defaultdict(set)
        for kind, name, namespace in self._coverage.sample_pods:
            found[kind, name].add(namespace)
        for each in self._coverage.workloads():
            if not self._input.is_new(each) or each.metadata.resource_version:
                found[each.KIND.name, each.name].add(each.namespace)
        return found

    @cached_property
    def _autoscalers(self) -> dict[OwnerId, Json]:
        found = {}
        for each in self._coverage.all("VerticalPodAutoscaler"):
            match spec := each.raw.get("spec"):
                case {"targetRef": {"kind": str(kind), "name": str(name)}}:
                    found[kind, name, each.namespace or self._input.namespace] = spec
        return found

    @cached_property
    def _with_quota(self) -> set[str]:
        quotas = self._coverage.all("ElasticQuota")
        return {each.namespace or self._input.namespace for each in quotas}


def _add_queue(workload: str) -> None:
    detail = "Kueue decides whether and where these may start, and its quotas are not modelled."
    unchecked.add("queue", detail, "Check the queue's quota with Kueue.", [workload], kind="Kueue")


def _resizes(autoscaler: Json, pod: Pod) -> bool:
    policies = as_map(autoscaler.get("resourcePolicy")).get("containerPolicies")
    listed = map(as_map, policies if isinstance(policies, list) else ())
    modes = {str(each.get("containerName")): each.get("mode") for each in listed}
    is_on = as_map(autoscaler.get("updatePolicy")).get("updateMode") != "Off"
    return is_on and any(modes.get(c.name, modes.get("*")) != "Off" for c in pod.spec.containers)
