"""The pods of one owner, and what every workload's controller has in common."""

from collections.abc import Iterable
from typing import NamedTuple

from kubesched.manifests import Refusal, Refused
from kubesched.manifests.kinds import Json, Workload, as_workload
from kubesched.manifests.pod_templates import TemplateVersion
from kubesched.manifests.revisions import REVISION_LABEL, made_from
from kubesched.objects import Pod
from kubesched.simulate.controllers.context import ControllerContext
from kubesched.simulate.controllers.deletion_order import DeletionOrder
from kubesched.simulate.readiness import is_active, is_ready


class Stall(NamedTuple):
    """A workload that cannot reach what its spec asks for."""

    kind: str
    name: str
    """`namespace/name`."""
    reason: str
    waiting: tuple[str, ...] = ()
    """The pods that hold it up: pending, unready, or terminating for ever."""
    new: bool = True
    """False if it was already stalled in a dump, and the release does not name it."""

    def __str__(self) -> str:
        pods = ", ".join(self.waiting[:3]) + (", ..." if len(self.waiting) > 3 else "")
        waiting = pods and f"; waiting for {pods}"
        return f"{self.kind} {self.name} is stalled: {self.reason}{waiting}"


def count_of(value: int | str | None, total: int, default: int | str, *, round_up: bool) -> int:
    """A number, or a percentage of `total`."""
    text = str(default if value is None else value)
    if not text.endswith("%"):
        return int(text)
    return (int(text[:-1]) * total + (99 if round_up else 0)) // 100


def known_as(workload: Workload) -> tuple[str, str]:
    """Its kind and key, or those of its Deployment."""
    if (owner := workload.controller) and owner.kind == "Deployment":
        return owner.kind, f"{workload.namespace}/{owner.name}"
    return workload.KIND.name, workload.key


class OwnedPods:
    """Owners are matched by name, so that a release finds its pods in a dump that has no owners."""

    def __init__(self, group: str, kind: str, namespace: str, name: str) -> None:
        self.group = group
        """Empty for the built-in kinds."""
        self.kind, self.namespace, self.name = kind, namespace, name
        self.key = f"{namespace}/{name}"
        self.pods: dict[str, Pod] = {}
        self.ready: dict[str, Pod] = {}
        self.waiting: dict[str, Pod] = {}
        """Active and not ready, with or without a node."""
        self.newly_ready: dict[str, Pod] = {}
        """Ready, but not yet for `minReadySeconds`. A pod that a dump has ready never is."""
        self.controller: Controller | None = None
        self.versions: list[OwnedPods] = []
        """The ReplicaSets of a Deployment or another owner. One with no controller is only pods."""
        self.related: list[OwnedPods] = []
        """For a ReplicaSet with an owner: all that owner's ReplicaSets, with this one."""
        self.deployment: OwnedPods | None = None
        self.replicas_in_dump = 0
        self.deletion_order: DeletionOrder | None = None

    @property
    def active(self) -> int:
        return len(self.ready) + len(self.waiting)

    @property
    def replicas(self) -> int:
        """An owner that the input lacks is taken to ask for the pods that it had."""
        if self.controller:
            return self.controller.workload.size
        return max(self.replicas_in_dump, self.active)

    @property
    def available(self) -> int:
        return len(self.ready) - len(self.newly_ready)

    def is_available(self, pod: Pod | None) -> bool:
        return pod is not None and pod.name in self.ready and pod.name not in self.newly_ready

    def update(self, name: str, pod: Pod | None) -> None:
        old = self.pods.get(name)
        self.ready.pop(name, None)
        self.waiting.pop(name, None)
        if pod is None:
            self.pods.pop(name, None)
        else:
            self.pods[name] = pod
            if is_ready(pod):
                self.ready[name] = pod
            elif is_active(pod):
                self.waiting[name] = pod
        if name not in self.ready:
            self.newly_ready.pop(name, None)
        if self.deletion_order:
            self.deletion_order.own_changed(old, pod)
        for each in self.related:
            if each.deletion_order:
                each.deletion_order.related_changed(old, pod)


class Controller:
    """Keeps the pods of one workload as its spec asks."""

    def __init__(self, context: ControllerContext, owned: OwnedPods, workload: Workload) -> None:
        self.context = context
        self.owned = owned
        self.desired = TemplateVersion(workload)
        """The version that the spec now asks for."""
        self.refusal: Refusal | None = None
        self.idle = False
        """Whether it does nothing until a change wakes it."""
        self.dumped: TemplateVersion | None = None
        """The version that a dump held."""
        if context.is_dumped(workload):
            self.dumped = self.desired
        elif before := context.manifests.replaced.get(workload.uid):
            self.dumped = TemplateVersion(as_workload(before))
        self._inherited = {pod.uid for pod in owned.pods.values()}
        self._terminating = [pod for pod in owned.pods.values() if pod.terminating]
        self._ready_at_start = len(owned.ready)
        self._current_revisions: dict[str, bool] = {}

    @property
    def workload(self) -> Workload:
        return self.desired.workload

    def start(self) -> None:
        self.idle = self.dumped is self.desired and self.starts_idle()
        if self.dumped is not self.desired:
            self.context.soon(self.finish_terminating)
        if not self.idle:
            self.wake()

    def starts_idle(self) -> bool:
        """For a dumped workload: whether its real controller had nothing that it could do."""
        return self.workload.terminating

    def changed(self, workload: Workload) -> None:
        self.desired = TemplateVersion(workload)
        self._current_revisions.clear()
        self.context.soon(self.finish_terminating)
        self.wake()

    def finish_terminating(self) -> None:
        """A pod that a dump shows as terminating stays so, unless a change must wait for it."""
        while self._terminating:
            self.context.delete_pods(self._terminating.pop())

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        """Called when a pod comes, goes, starts to terminate or finishes, or when its node,
        readiness or availability changes."""

    def sync(self) -> None:
        raise NotImplementedError

    def stall(self) -> Stall | None:
        return None

    def status(self) -> Json:
        """The fields of its status, as its real controller would have them by now."""
        owners = self.owned.versions or [self.owned]
        return {
            "replicas": sum(each.active for each in owners),
            "readyReplicas": sum(len(each.ready) for each in owners),
            "availableReplicas": sum(each.available for each in owners),
        }

    def wake(self) -> None:
        self.idle = False
        self.context.soon(self._run)

    def _run(self) -> None:
        if self.owned.controller is self:
            self.refusal = None
            self.sync()

    def create(
        self, pod: Json, missing: int, claims: Iterable[Json] = (), like: Pod | None = None
    ) -> Pod | None:
        """`missing` pods are reported if this one is refused."""
        try:
            self.context.create_missing_claims(claims)
            return self.context.create(Pod, pod, more=missing - 1, like=like)
        except Refused as refused:
            self.refuse(str(refused), missing)
            return None

    def refuse(self, reason: str, missing: int) -> None:
        self.refusal = Refusal(*known_as(self.workload), reason, missing)
        self.context.retry_admission_later(self.owned.namespace, self._run)

    def depends_on_admission(self) -> bool:
        """Whether a policy refuses its pods, or the release brings one that may let them in.

        If not, pods that a dump lacks are missing for a reason that cannot be seen here.
        """
        context, namespace = self.context, self.owned.namespace
        admission = context.admission
        policies = [*admission.all_in("ResourceQuota", namespace)]
        policies += admission.all_in("LimitRange", namespace)
        policies += filter(None, [admission.find("Namespace", "", namespace)])
        if not all(map(context.is_dumped, policies)):
            return True
        trial = self.desired.pod()
        # A generated name would shift those of later pods.
        trial["metadata"] |= {"name": self.owned.name, "uid": self.workload.uid}
        try:
            admission.admit(Pod, trial)
        except Refused:
            return True
        return False

    def has_template_of_dump(self) -> bool:
        dumped = self.dumped
        return dumped is self.desired or bool(dumped and dumped.revision == self.desired.revision)

    def is_current(self, pod: Pod) -> bool:
        """Whether the pod was made from the present template, by its revision label."""
        revision = pod.labels.get(REVISION_LABEL, "")
        if pod.uid in self._inherited:
            if revision not in self._current_revisions:
                self._current_revisions[revision] = self.inherited_is_current(pod)
            if self._current_revisions[revision]:
                return True
        return revision.endswith(self.desired.revision)

    def inherited_is_current(self, pod: Pod) -> bool:
        """A server's hashes cannot be worked out here, so ask whether the template changed."""
        if self.dumped is None:
            return made_from(pod, self.desired.template)
        return self.has_template_of_dump() and self.was_updated_in_dump(pod)

    def was_updated_in_dump(self, pod: Pod) -> bool:
        """False for a pod that a rollout had yet to replace."""
        return True

    def stuck_pods(self) -> list[Pod]:
        return list(filter(self.context.kubelet.why_stuck, self.owned.pods.values()))

    def stalled(self, reason: str, waiting: Iterable[Pod]) -> Stall:
        pods = sorted(waiting, key=lambda pod: pod.name)
        context, workload, known = self.context, self.workload, self.context.troubled_in_dump
        # A release that names a workload asks for its rollout to end, changed or not.
        named = not context.is_dumped(workload) or workload.uid in context.applied
        grown = self.dumped is None or workload.size > self.dumped.workload.size
        worse = len(self.owned.ready) < self._ready_at_start
        other_pods = not pods or any(known.get(pod.uid) != pod.terminating for pod in pods)
        new = named or grown or worse or other_pods or not self.has_template_of_dump()
        if stuck := next(filter(context.kubelet.why_stuck, pods), None):
            why = context.kubelet.why_stuck(stuck)
            reason += f"; {stuck.name} never finishes terminating, because {why}"
        return Stall(self.owned.kind, workload.key, reason, tuple(pod.key for pod in pods), new)
