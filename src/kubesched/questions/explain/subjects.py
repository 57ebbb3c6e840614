"""What is to be explained: pods, the next pods of workloads, and pods that were never created."""

import difflib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from kubesched.framework import log, unchecked
from kubesched.manifests.kinds import Workload, as_workload
from kubesched.manifests.pod_templates import has_ephemeral_volume
from kubesched.manifests.revisions import made_from, owner_name, owner_of, template_of
from kubesched.objects import InputError, Object, Pod
from kubesched.objects.omitted import OMITTED_VALUE
from kubesched.plugins.volumes.claims import claim_names
from kubesched.questions.explain.view import View
from kubesched.simulate.controllers.owned_pods import known_as
from kubesched.simulate.expansion import expand
from kubesched.simulate.readiness import is_active, is_ready

_SHORT_NAMES = {
    "Pod": "po",
    "Deployment": "deploy",
    "StatefulSet": "sts",
    "DaemonSet": "ds",
    "ReplicaSet": "rs",
    "ReplicationController": "rc",
    "Job": "job",
}
_KINDS = {
    spelling: kind
    for kind, short in _SHORT_NAMES.items()
    for spelling in (kind.lower(), f"{kind.lower()}s", short)
}
_KIND_LIST = ", ".join(_SHORT_NAMES).lower() + ", or the kind of a resource that the input has"
_MAX_SIBLINGS = 10_000


class ObjectName(NamedTuple):
    kind: str
    namespace: str
    """Empty when the name gave none."""
    name: str
    kind_or_namespace: str = ""
    """The kind as it was spelled, if that could as well be a namespace, such as `jobs`."""

    @classmethod
    def parse(cls, text: str) -> "ObjectName":
        """[NAMESPACE/][KIND/]NAME, where KIND is spelled as for kubectl."""
        *before, name = text.split("/")
        kind = _KINDS.get(before[-1].lower().partition(".")[0]) if before else None
        namespaces = before[:-1] if kind else before
        if len(namespaces) > 1 or not all((name, *namespaces)) or name in (".", ".."):
            raise InputError(
                f"{text!r} is not a name. Write POD, NAMESPACE/POD, KIND/NAME or "
                f"NAMESPACE/KIND/NAME, where KIND is one of {_KIND_LIST}."
            )
        kind_or_namespace = before[0] if kind and not namespaces else ""
        return cls(kind or "Pod", "".join(namespaces), name, kind_or_namespace)


@dataclass(frozen=True)
class Subject:
    pod: Pod
    others: Sequence[Object] = ()
    """What would be made along with the pod, such as its claims."""
    workload: Object | None = None
    """Set when the pod does not exist yet, and this would make it."""
    replicas: int = 1
    """How many pods like it the workload would make."""
    made_with: int = 0
    """How many other pods the workload would make at the same time."""

    def siblings(self) -> Iterator[Object]:
        """Copies that stand for those pods, and for the claims that each has to itself."""
        pod = self.pod
        own = [pod, *(each for each in self.others if each.KIND.name != "ReplicaSet")]
        for index in range(min(self.made_with, _MAX_SIBLINGS)):
            new = {old: f"{old}.{index}" for each in own for old in (each.name, each.uid)}
            # An ephemeral volume's claim is found by its pod's name.
            new |= {old: old.replace(pod.name, new[pod.name]) for old in new if pod.name in old}
            for each in own:
                texts = each.to_json().decode().split('"')
                yield each.from_json('"'.join(new.get(text, text) for text in texts).encode())


class Shortage(NamedTuple):
    """A workload that lacks pods which were never created."""

    kind: str
    name: str
    """`namespace/name`."""
    wanted: int
    missing: int
    reason: str | None
    """None if neither the cluster nor admission, as far as it is modelled, gives one."""


@dataclass
class Selection:
    view: View
    subjects: list[Subject] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)
    """Why a workload makes no pod."""
    shortages: list[Shortage] = field(default_factory=list)
    starting: list[str] = field(default_factory=list)
    """Other pods, which are Pending although they have a node."""
    alike: int = 0
    """Set when the first subject is shown for this many with one owner and one cause."""
    _refused: set[tuple[str, str]] = field(default_factory=set)

    def add_everything(self, namespace: str | None) -> None:
        view = self.view
        for pod in (each for each in view.pods if namespace in (None, each.namespace)):
            if _needs_node(pod):
                self.add_pod(pod)
            elif pod.status.phase == "Pending" and not pod.terminating and view.exists(pod):
                self.starting.append(pod.key)
        for workload in () if view.live else view.workloads(namespace):
            if self._is_unstarted(workload):
                self._add_future_pods(workload, more=False)
            elif self._is_changed(workload):
                unchecked.add(
                    "unfinished",
                    "The input changes running workloads, whose new pods do not exist yet.",
                    "Run `kubesched simulate`, or name one to explain its next pod.",
                    [f"{workload.KIND.name} {workload.key}"],
                )
        shortages = _shortages(view, namespace)
        self.shortages += (s for s in shortages if (s.kind, s.name) not in self._refused)

    def add_pod(self, pod: Pod) -> None:
        others: Sequence[Object] = ()
        has_claims = has_ephemeral_volume(pod) or pod.spec.resource_claims
        if has_claims and self.view.manifests.is_new(pod):
            expansion = expand(pod, self.view.manifests)
            pod, others = next(iter(expansion.pods), pod), expansion.others
        self.subjects.append(Subject(pod, others))

    def add_workload(self, workload: Object) -> None:
        """Its pending pods; if it has none or has been changed, the next that it would make."""
        pods = self.view.pods_of(workload)
        pending = [pod for pod in pods if _needs_node(pod)]
        if pending and not self.view.manifests.is_new(workload):
            for pod in pending:
                self.add_pod(pod)
        elif workload.KIND.name == "DaemonSet" and pods:
            self.refusals.append(f"DaemonSet {workload.key} has no pending pod. Name a pod.")
        elif not self._add_future_pods(workload, more=bool(pods) or not as_workload(workload).size):
            self.refusals.append(f"{workload.KIND.name} {workload.key} makes no pod.")

    def _is_unstarted(self, workload: Object) -> bool:
        typed, owner = as_workload(workload), workload.controller
        if self.view.pods_of(workload) or not typed.size or (owner and owner.kind == "Deployment"):
            return False
        return not typed.spec.suspend and not typed.has_condition("Complete", "Failed")

    def _is_changed(self, workload: Object) -> bool:
        pods = self.view.pods_of(workload) if self.view.manifests.is_new(workload) else []
        if not pods or workload.KIND.name == "Job":
            return False
        template = template_of(workload)
        grows = workload.KIND.name != "DaemonSet" and as_workload(workload).size > len(pods)
        return grows or not any(made_from(pod, template) for pod in pods)

    def _add_future_pods(self, workload: Object, *, more: bool) -> bool:
        """Returns whether there is anything to say. One pod stands for replicas that are alike."""
        alike = workload.KIND.name not in ("StatefulSet", "DaemonSet")
        expansion = expand(workload, self.view.manifests, count=1 if more or alike else None)
        if expansion.refusal:
            self._refused.add((workload.KIND.name, workload.key))
            # Only one pod may have been tried, so how many are refused is not known.
            lead = f"{workload.KIND.name} {workload.key}: its next pod cannot be created"
            self.refusals.append(f"{lead}: {expansion.refusal}")
        replicas = as_workload(workload).size if alike and not more else 1
        made_with = 0 if workload.KIND.name == "DaemonSet" else replicas * len(expansion.pods) - 1
        self.subjects += (
            Subject(pod, _used_by(pod, expansion.others), workload, replicas, made_with)
            for pod in expansion.pods
        )
        return bool(expansion.pods or expansion.refusal)


def is_builtin_word(word: str) -> bool:
    return word.lower() in _KINDS


def select(
    view: View, targets: Sequence[ObjectName], namespace: str | None, default: str
) -> Selection:
    """With no targets, every pending pod, in `namespace` if one is given."""
    selection = Selection(view)
    if not targets:
        selection.add_everything(namespace)
    for obj in dict.fromkeys(_find(view, target, namespace, default) for target in targets):
        if isinstance(obj, Pod):
            selection.add_pod(obj)
        else:
            selection.add_workload(obj)
    return selection


def check_names(view: View, nodes: Sequence[str], namespace: str | None) -> None:
    for name in nodes:
        if view.find("Node", name) is None:
            why = view.hidden.get("Node", "--all-nodes lists them")
            raise InputError(f"--node: no node named {name!r} can be seen; {why}.")
    known = [each.name for each in view.all("Namespace")]
    if namespace and known and namespace not in known:
        close = difflib.get_close_matches(namespace, known, 1)
        fix = f"Did you mean {close[0]}?" if close else "Check -n."
        log.warning(f"nothing is in the namespace {namespace!r}. {fix}")


def _find(view: View, target: ObjectName, namespace: str | None, default: str) -> Object:
    stated = target.namespace or namespace
    found: Object | None = view.find(target.kind, target.name, stated or default)
    if found is None and target.kind_or_namespace:
        found = view.find("Pod", target.name, target.kind_or_namespace)
    if found is not None:
        return found
    same_name: list[Object] = [each for each in view.all(target.kind) if each.name == target.name]
    if len(same_name) == 1 and not stated:
        return same_name[0]
    spellings = {
        obj.key if kind == "Pod" else f"{obj.namespace}/{kind.lower()}/{obj.name}": obj.name
        for kind in _SHORT_NAMES
        for obj in view.all(kind)
    }
    # A view may lack workloads, but their pods name them.
    for pod in view.all("Pod"):
        if (owner := owner_of(pod)) and owner[0] in _SHORT_NAMES:
            spellings[owner_name(pod)] = owner[1]
    names = dict.fromkeys(spellings.values())
    longer = sorted(name for name in names if name.startswith(target.name))
    alike = longer[:1] or difflib.get_close_matches(target.name, names, 1, cutoff=0.8)
    fix = "Check its name and namespace."
    if close := [text for text, name in spellings.items() if name in alike]:
        fix = f"Did you mean {' or '.join(close[:2])}?"
    elif target.kind == "Pod" and target.namespace:
        fix += f" If {target.namespace!r} is meant as a kind, use one of {_KIND_LIST}."
    key, where = f"{stated or default}/{target.name}", "cluster" if view.live else "files"
    raise InputError(f"there is no {target.kind} {key} in the {where}. {fix}")


def _needs_node(pod: Pod) -> bool:
    return is_active(pod) and not pod.spec.node_name


def _used_by(pod: Pod, others: Sequence[Object]) -> list[Object]:
    devices = (each.resource_claim_name for each in pod.status.resource_claim_statuses)
    claims = {*claim_names(pod), *devices}
    return [each for each in others if each.KIND.name == "ReplicaSet" or each.name in claims]


def _shortages(view: View, namespace: str | None) -> Iterator[Shortage]:
    """A Deployment is judged by its ReplicaSets, if there are any: a surge may be refused too."""
    workloads = list(map(as_workload, view.workloads(namespace)))
    with_sets = {known_as(each) for each in workloads if each.KIND.name == "ReplicaSet"}
    for workload in workloads:
        kind, pods = workload.KIND.name, view.pods_of(workload)
        wanted = _wanted(workload)
        missing = wanted - sum(is_active(pod) or kind == "StatefulSet" for pod in pods)
        if missing <= 0 or (kind == "Deployment" and (kind, workload.key) in with_sets):
            continue
        # The cluster also knows of refusals that are not modelled, such as a webhook's.
        said = () if workload.uid in view.manifests.replaced else workload.status.conditions
        failure = next((c for c in said if c.type == "ReplicaFailure" and c.status == "True"), None)
        # A snapshot leaves the message out.
        reason = failure.message if failure and failure.message != OMITTED_VALUE else None
        if not reason and "Pod" not in view.hidden:
            reason = expand(workload, view.manifests, count=1).refusal
        reason = reason or (failure.reason if failure else None)
        # Jobs back off and StatefulSets wait for their pods. Files may just leave pods out.
        is_due = kind != "Job" and (kind != "StatefulSet" or all(map(is_ready, pods)))
        if reason or (is_due and view.live and "Pod" not in view.hidden):
            yield Shortage(*known_as(workload), wanted, missing, reason)


def _wanted(workload: Workload) -> int:
    spec = workload.spec
    if workload.terminating or spec.suspend or workload.has_condition("Complete", "Failed"):
        return 0
    if workload.KIND.name == "DaemonSet":
        return workload.status.desired_number_scheduled
    if workload.KIND.name == "Job" and spec.completions is not None:
        return min(workload.size, spec.completions - workload.status.succeeded)
    return 0 if workload.status.succeeded or spec.paused else workload.size
