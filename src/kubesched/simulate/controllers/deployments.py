"""Deployments and their rollouts, ReplicaSets and ReplicationControllers."""

from collections.abc import Callable
from copy import copy

from kubesched.manifests.admission import Refused, newest_first
from kubesched.manifests.kinds import Json
from kubesched.manifests.pod_templates import TemplateVersion, unbound_template
from kubesched.manifests.revisions import TEMPLATE_HASH_LABEL, made_from
from kubesched.objects import Pod, ReplicaSet
from kubesched.simulate.controllers.context import annotated_number
from kubesched.simulate.controllers.deletion_order import DeletionOrder
from kubesched.simulate.controllers.owned_pods import Controller, OwnedPods, Stall, count_of
from kubesched.simulate.readiness import is_active

_DESIRED_REPLICAS = "deployment.kubernetes.io/desired-replicas"
_MAX_REPLICAS = "deployment.kubernetes.io/max-replicas"


class ReplicaSetController(Controller):
    notify_owner: Callable[[], None] | None = None

    def starts_idle(self) -> bool:
        failing = self.workload.has_condition("ReplicaFailure")
        return self.workload.terminating or (failing and not self.depends_on_admission())

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if is_active(old) != is_active(new):
            self.wake()
        if self.notify_owner:
            self.notify_owner()

    def status(self) -> Json:
        return super().status() | ({} if self.idle else {"conditions": None})

    def sync(self) -> None:
        owned, wanted = self.owned, self.workload.size
        raw, last = self.desired.pod() if wanted > owned.active else {}, None
        for missing in range(wanted - owned.active, 0, -1):
            if (last := self.create(raw, missing, like=last)) is None:
                return
        if owned.active <= wanted:
            return
        if not wanted:
            owned.deletion_order = None
            self.context.delete_pods(*owned.waiting.values(), *owned.ready.values())
            return
        if owned.deletion_order is None:
            related = (pod for each in owned.related for pod in each.pods.values())
            owned.deletion_order = DeletionOrder(owned.pods.values(), related)
        now = self.context.api.clock.wall()
        self.context.delete_pods(*owned.deletion_order.take(owned.active - wanted, now))


class DeploymentController(Controller):
    """Its pods belong to its ReplicaSets."""

    _rolling = False
    _scaled_for: int | None = None

    def start(self) -> None:
        super().start()
        if self.idle and sum(bool(version.active) for version in self.owned.versions) > 1:
            # A dumped rollout goes on only if the pods that it waits for get a node.
            current = self._current()
            if current and current.owned.waiting:
                current.notify_owner = self.wake

    def starts_idle(self) -> bool:
        """Not if its replicas or template were edited, and so disagree with its ReplicaSets."""
        replicas = self.workload.size
        if self.workload.terminating or not any(version.pods for version in self.owned.versions):
            return self.workload.terminating
        if not self._sets():
            active = sum(version.active for version in self.owned.versions)
            return active == replicas or len(self.owned.versions) > 1
        if (current := self._current()) is None:
            return False
        own = current.workload
        return annotated_number(own, _DESIRED_REPLICAS, own.size) == replicas

    def sync(self) -> None:
        for version in list(self.owned.versions):
            if version.controller is None and version.active:
                self._restore(version)
        spec, current = self.workload.spec, self._current()
        if current and current.workload.spec.min_ready_seconds != spec.min_ready_seconds:
            self._change(current, {"spec": {"minReadySeconds": spec.min_ready_seconds}})
        old = [each for each in self._sets() if each is not current]
        self._rolling = any(each.workload.size or each.owned.active for each in old)
        if spec.paused:
            self._rescale(current)
        elif self._scaled_for != spec.replicas and self._was_rescaled():
            # The ReplicaSets act on this before the rollout takes its next step.
            self._rescale(current)
            self.wake()
        elif spec.strategy.type == "Recreate":
            for each in old:
                self._scale(each, 0)
                each.finish_terminating()
            self._rolling = any(not p.finished for each in old for p in each.owned.pods.values())
            if not self._rolling:
                self._scale(current, spec.replicas)
        elif self._rolling:
            self._roll(current, old)
        else:
            self._scale(current, spec.replicas)
        self._scaled_for = spec.replicas
        for each in self._sets():
            each.notify_owner = self.wake if self._rolling else None

    def _was_rescaled(self) -> bool:
        """A lone ReplicaSet that does not say what it was scaled for had all the replicas."""
        active = [each.workload for each in self._sets() if each.workload.size]
        replicas = self.workload.size
        unsaid = active[0].size if len(active) == 1 else replicas
        return any(annotated_number(each, _DESIRED_REPLICAS, unsaid) != replicas for each in active)

    def _rescale(self, current: ReplicaSetController | None) -> None:
        """New replicas come before a new template, and do not hasten a rollout under way."""
        replicas = self.workload.size
        sets = sorted(self._sets(), key=lambda each: newest_first(each.workload))
        active = [each for each in sets if each.workload.size]
        if len(active) <= 1:
            if only := next(iter(active), current or next(iter(sets), None)):
                self._scale(only, replicas)
        elif current and current.workload.size == current.owned.available == replicas:
            for each in active:
                self._scale(each, replicas if each is current else 0)
        elif self.workload.spec.strategy.type != "Recreate":
            self._scale_in_proportion(active)

    def _scale_in_proportion(self, active: list[ReplicaSetController]) -> None:
        """`active` has the newest first. The largest takes what rounding leaves."""
        replicas, total = self.workload.size, sum(each.workload.size for each in active)
        allowed = replicas and replicas + self._bounds()[0]
        left = allowed - total
        within = min if left > 0 else max
        active = sorted(active if left > 0 else active[::-1], key=lambda each: -each.workload.size)
        sizes = []
        for each in active:
            size = each.workload.size
            before = annotated_number(each.workload, _MAX_REPLICAS, 0) or total
            change = left and within(int(size * allowed / before + 0.5) - size, left)
            sizes.append(size + change)
            left -= change
        sizes[0] = max(0, sizes[0] + left)
        for each, size in zip(active, sizes, strict=True):
            self._scale(each, size)

    def status(self) -> Json:
        current = self._current()
        return super().status() | {"updatedReplicas": current.owned.active if current else 0}

    def stall(self) -> Stall | None:
        if self.idle and not any(version.waiting for version in self.owned.versions):
            return None
        spec, current = self.workload.spec, self._current()
        if self.idle and (spec.paused or not (current and current.owned.waiting)):
            return None
        if spec.paused:
            return None if current else self.stalled("it is paused, so nothing rolls out", ())
        sets = [each for each in self._sets() if each is not current]
        recreates = spec.strategy.type == "Recreate" and self._rolling
        if recreates and (stuck := [pod for each in sets for pod in each.stuck_pods()]):
            return self.stalled("it makes new pods only once the old ones have gone", stuck)
        if current is None or not (old := sum(each.owned.active for each in sets)):
            return None
        surge, unavailable = self._bounds()
        progress = f"{len(current.owned.ready)} of {spec.replicas} replicas are updated"
        reason = f"{progress} and {old} old remain (maxSurge {surge}, maxUnavailable {unavailable})"
        return self.stalled(reason, current.owned.waiting.values())

    def _roll(self, current: ReplicaSetController | None, old: list[ReplicaSetController]) -> None:
        replicas = self.workload.size
        surge, unavailable = self._bounds()
        old_size = sum(each.workload.size for each in old)
        size = current.workload.size if current else 0
        wanted = min(replicas, max(size, replicas + surge - old_size))
        if current is None or wanted != size:
            self._scale(current, wanted)
            if self.refusal is None:
                self.wake()
            return
        needed = replicas - unavailable
        # New pods that are not available count against what may be taken away.
        spare = old_size + min(current.owned.available, size) - needed
        ready = sum(min(each.owned.available, each.workload.size) for each in (*old, current))
        old.sort(key=lambda each: newest_first(each.workload), reverse=True)
        for each in old:
            spare -= self._shrink(each, min(spare, each.workload.size - each.owned.available))
        spare = min(spare, ready - needed)
        for each in old:
            spare -= self._shrink(each, min(spare, each.workload.size))

    def _bounds(self) -> tuple[int, int]:
        update, replicas = self.workload.spec.strategy.rolling_update, self.workload.size
        surge = count_of(update.max_surge, replicas, "25%", round_up=True)
        unavailable = count_of(update.max_unavailable, replicas, "25%", round_up=False)
        return surge, min(replicas, unavailable if surge or unavailable else 1)

    def _sets(self) -> list[ReplicaSetController]:
        controllers = (version.controller for version in self.owned.versions)
        return [each for each in controllers if isinstance(each, ReplicaSetController)]

    def _current(self) -> ReplicaSetController | None:
        # A template is hashed only when it is reached, and most old versions have no replicas.
        sets = sorted(self._sets(), key=lambda each: -each.workload.size)
        return next((each for each in sets if self.desired.is_run_by(each.desired)), None)

    def _shrink(self, version: ReplicaSetController, by: int) -> int:
        if by > 0:
            self._scale(version, version.workload.size - by)
            self.wake()
        return max(0, by)

    def _scale(self, version: ReplicaSetController | None, replicas: int) -> None:
        desired = self.workload.size
        surge = 0 if self.workload.spec.strategy.type == "Recreate" else self._bounds()[0]
        annotations = {_DESIRED_REPLICAS: str(desired), _MAX_REPLICAS: str(desired + surge)}
        if version is None:
            raw = self.desired.replica_set(replicas)
            raw["metadata"]["annotations"] = annotations
            raw["spec"]["minReadySeconds"] = self.workload.spec.min_ready_seconds
            try:
                self.context.create(ReplicaSet, raw)
            except Refused as refused:
                self.refuse(f"its ReplicaSet is refused: {refused}", max(1, desired))
        elif version.workload.size != replicas or (
            replicas and annotated_number(version.workload, _DESIRED_REPLICAS, desired) != desired
        ):
            fields = {"metadata": {"annotations": annotations}, "spec": {"replicas": replicas}}
            self._change(version, fields)

    def _change(self, version: ReplicaSetController, fields: Json) -> None:
        """Not for its template, whose hash is kept: a rollout may take thousands of steps."""
        kept = copy(version.desired)
        self.context.api.change(ReplicaSet.from_json(version.workload.to_json()), fields)
        kept.workload, version.desired = version.workload, kept

    def _restore(self, version: OwnedPods) -> None:
        """Make the ReplicaSet that a dump left out, from one of its pods."""
        pod = next(iter((version.ready or version.waiting).values()))
        if self.dumped and (len(self.owned.versions) == 1 or made_from(pod, self.dumped.template)):
            template = self.dumped.template
        elif made_from(pod, self.desired.template):
            template = self.desired.template
        else:
            template = unbound_template(pod)
        earlier = TemplateVersion(self.workload, template)
        raw = earlier.replica_set(version.active, pod.labels[TEMPLATE_HASH_LABEL])
        raw["metadata"]["uid"] = pod.controller.uid if pod.controller else ""
        self.context.api.add(self.context.admission.admit(ReplicaSet, raw, enforce=False))
