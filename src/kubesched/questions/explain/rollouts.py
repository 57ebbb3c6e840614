"""Simulates a change to a workload, with the rollout that it starts."""

from dataclasses import replace
from functools import cached_property
from typing import Any

from kubesched.framework import unchecked
from kubesched.framework.plugin import is_built_in
from kubesched.framework.runtime import Profile
from kubesched.manifests import Manifests
from kubesched.manifests.kinds import WORKLOAD_KINDS, Workload, as_workload, resized
from kubesched.objects import InputError, Pod
from kubesched.plugins.defaultbinder import DefaultBinder
from kubesched.questions.explain.advice import Advice, Rollout
from kubesched.questions.explain.view import View
from kubesched.questions.runs import simulating
from kubesched.questions.warnings import collecting_warnings
from kubesched.scheduler.config import Config
from kubesched.simulate.drain import cordoned
from kubesched.simulate.readiness import is_active, is_ready
from kubesched.simulate.simulation import Simulation

# The limits are for one whole answer. Work is counted in objects loaded, so it needs no clock.
_MOST_RUNS = 60
_MOST_WORK = 400_000
_COSTLY_WORK = 20_000
_WORK_TO_SCHEDULE = 20


class NotSimulated(Exception):
    """Its text is the reason, as a clause."""


class Rollouts:
    def __init__(self, view: View, config: Config, seed: int) -> None:
        self._view, self._seed = view, seed
        self._config = replace(
            config, profiles=tuple(map(_without_outside_commits, config.profiles))
        )
        self.not_asked = {
            name
            for given, used in zip(config.profiles, self._config.profiles, strict=True)
            for point in ("reserve", "permit")
            for name in set(given.points[point]) - set(used.points[point])
        }
        """The plugins that might refuse a pod at a step that is left out."""
        self._results: dict[object, Rollout] = {}
        self._runs_left, self._work_left = _MOST_RUNS, _MOST_WORK

    def limit_work(self, most: int) -> None:
        self._work_left = min(self._work_left, most)

    def is_costly(self, workload: Workload) -> bool:
        """Whether a run takes seconds, too long to spend on alternatives or on likely failures."""
        return self._work(workload) > _COSTLY_WORK

    def run(self, workload: Workload, advice: Advice, *, more: bool) -> Rollout:
        """`more`: with one more replica. Raises `NotSimulated`."""
        changed = advice.changed_workload(workload)
        changed = as_workload(resized(changed, changed.size + 1)) if more else changed
        key = changed.to_json(), advice.uncordon, advice.delete
        if key not in self._results:
            work = self._work(workload)
            if not self._runs_left or work > self._work_left:
                raise NotSimulated("the limit on simulations for one answer is reached")
            self._runs_left, self._work_left = self._runs_left - 1, self._work_left - work
            try:
                # What a run says of the whole cluster is no part of this answer.
                with (
                    collecting_warnings(),
                    unchecked.collecting(),
                    simulating(self._config, self._seed) as simulation,
                ):
                    simulation.settle(self._input(workload, changed, advice))
                    self._results[key] = _result(simulation, self._view, changed)
            except InputError as error:
                raise NotSimulated(str(error).rstrip(".")) from error
        return self._results[key]

    def _input(self, workload: Workload, changed: Workload, advice: Advice) -> Manifests:
        """As if a later file held the changed workload."""
        view, given = self._view, self._view.manifests
        edits: dict[tuple[Any, str], Any] = {(Pod.KIND, key): None for key in advice.delete}
        # To start the other Deployments' controllers would take nearly half of a run's time.
        edits |= {(e.KIND, e.key): None for e in view.all("Deployment") if not given.is_new(e)}
        edits[workload.KIND, workload.key] = changed
        if node := view.find("Node", advice.uncordon):
            edits[node.KIND, node.key] = cordoned(node, False)
        objects = []
        for obj in given.objects:
            if (edit := edits.get((obj.KIND, obj.key), obj)) is not None:
                objects.append(obj if edit is obj else type(obj).from_json(edit.to_json()))
        dumped = {} if given.is_new(workload) else {workload.uid: workload}
        return replace(
            given,
            objects=objects,
            new_uids=given.new_uids | {workload.uid},
            replaced={**given.replaced, **dumped},
        )

    def _work(self, workload: Workload) -> int:
        return self._work_to_load + _WORK_TO_SCHEDULE * self._size(workload)

    def _size(self, workload: Workload) -> int:
        is_daemon_set = workload.KIND.name == "DaemonSet"
        return len(self._view.all("Node")) if is_daemon_set else workload.size

    @cached_property
    def _work_to_load(self) -> int:
        view = self._view
        workloads = (each for kind in WORKLOAD_KINDS for each in view.all(kind))
        new = sum(self._size(as_workload(each)) for each in workloads if each.uid in view.new_uids)
        pending = sum(not pod.spec.node_name for pod in view.all("Pod"))
        return len(view.objects) + _WORK_TO_SCHEDULE * (new + pending)


def _without_outside_commits(profile: Profile) -> Profile:
    """From Reserve on, a plugin may act on the world outside, which asking must not do."""
    points = dict(profile.points)
    for point in ("reserve", "permit", "preBind", "bind", "postBind"):
        points[point] = [name for name in points[point] if is_built_in(profile.plugins[name][0])]
    points["bind"] = points["bind"] or [DefaultBinder.name]
    plugins = {DefaultBinder.name: (DefaultBinder, DefaultBinder.Args()), **profile.plugins}
    return replace(profile, points=points, plugins=plugins)


def _result(simulation: Simulation, view: View, workload: Workload) -> Rollout:
    api, kind, namespace = simulation.api, workload.KIND.name, workload.namespace

    def is_own(pod: Pod | None) -> bool:
        return bool(pod and pod.namespace == namespace and view.owner(pod) == (kind, workload.name))

    def first_reason(findings: list[Any]) -> str:
        own = (each for each in findings if (each.kind, each.name) == (kind, workload.key))
        return next((each.reason for each in own), "")

    pods = [pod for pod in api.objects(Pod) if is_own(pod) and is_active(pod)]
    return Rollout(
        replicas=len(pods) if kind == "DaemonSet" else workload.size,
        ready=sum(map(is_ready, pods)),
        pending=sum(not pod.spec.node_name for pod in pods),
        preempted=sum(is_own(each.by) for each in simulation.outcomes.evictions.values()),
        stalled=first_reason(simulation.controllers.workloads.stalls()),
        refused=first_reason(simulation.controllers.refusals()),
    )
