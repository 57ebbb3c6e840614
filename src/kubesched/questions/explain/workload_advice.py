"""Verifies advice for a whole workload, by simulating the rollout that the change starts."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

from kubesched.explain.evaluator import Evaluator
from kubesched.explain.results import Evaluation
from kubesched.framework.hooks import is_built_in
from kubesched.framework.runtime import Profile
from kubesched.manifests import Manifests
from kubesched.manifests.kinds import WORKLOAD_KINDS, Workload, as_workload, resized
from kubesched.manifests.revisions import RESOURCE_ANNOTATION, made_from, template_of
from kubesched.objects import InputError, Pod
from kubesched.objects.podspec import PodSpec
from kubesched.plugins.defaultbinder import DefaultBinder
from kubesched.questions.explain.advice import Advice, Rollout, WorkloadFindings, with_cuts
from kubesched.questions.explain.explanation import Explanation, Explanations
from kubesched.questions.explain.shrinking import largest, may_lower
from kubesched.questions.explain.subjects import Subject
from kubesched.questions.explain.view import View
from kubesched.questions.runs import simulating
from kubesched.simulate.drain import cordoned
from kubesched.simulate.readiness import is_active, is_ready
from kubesched.simulate.simulation import Simulation

# What decides whether new pods are made, and with which requests.
_NEEDED_KINDS = ("ReplicaSet", "ResourceQuota", "LimitRange")
# These do not replace a pending pod when their template changes.
_KEEP_PENDING_PODS = ("StatefulSet", "ReplicaSet", "ReplicationController")
# The limits are for one whole answer. Work is counted in objects loaded, so it needs no clock.
_MOST_RUNS = 60
_MOST_WORK = 400_000
# Also the most for many workloads at once, whose advice must not make a list of pods slow.
_COSTLY_WORK = 20_000
_WORK_TO_SCHEDULE = 20


class _NotSimulated(Exception):
    """Its text is the reason, as a clause."""


def advise_workloads(answer: Explanations, view: View, evaluator: Evaluator, seed: int) -> None:
    """Completes the answer. No event loop may be running, since each simulation has its own."""
    rollouts = _Rollouts(view, evaluator, seed, for_many=bool(answer.groups))
    for each in answer.pods:
        owner = view.owner(each.subject.pod)
        if owner and each.evaluation.outcome == "unschedulable":
            each.workload = WorkloadFindings(owner[0], f"{each.subject.pod.namespace}/{owner[1]}")
            try:
                _WorkloadAdviser(each.subject, rollouts).revise(each, each.workload)
            except _NotSimulated as reason:
                each.workload.not_verified = str(reason)
            if rollouts.not_asked and any(advice.verified for advice in each.advice):
                skipped = f"Reserve and Permit of {', '.join(sorted(rollouts.not_asked))}"
                each.notes.append(f"Advice was simulated without {skipped}. `simulate` runs them.")


class _Rollouts:
    def __init__(self, view: View, evaluator: Evaluator, seed: int, *, for_many: bool) -> None:
        self.view, self.cluster, self._seed = view, evaluator.cluster, seed
        profiles = evaluator.config.profiles
        self._config = replace(evaluator.config, profiles=tuple(map(_built_in_commits, profiles)))
        self.not_asked = {
            name
            for each in profiles
            for name in (*each.points["reserve"], *each.points["permit"])
            if not is_built_in(each.plugins[name][0])
        }
        """The plugins that might refuse a pod at a step that is left out."""
        self._results: dict[object, Rollout] = {}
        self._runs_left, self._work_left = _MOST_RUNS, _COSTLY_WORK if for_many else _MOST_WORK

    def run(self, workload: Workload, advice: Advice, *, more: bool) -> Rollout:
        """`more`: with one more replica. Raises `_NotSimulated`."""
        changed = advice.changed_workload(workload)
        changed = as_workload(resized(changed, changed.size + 1)) if more else changed
        key = changed.to_json(), advice.uncordon, advice.delete
        if key not in self._results:
            work = self.work(workload)
            if not self._runs_left or work > self._work_left:
                raise _NotSimulated("the limit on simulations for one answer is reached")
            self._runs_left, self._work_left = self._runs_left - 1, self._work_left - work
            try:
                with simulating(self._config, self._seed) as simulation:
                    simulation.settle(self._input(workload, changed, advice))
                    self._results[key] = _result(simulation, self.view, changed)
            except InputError as error:
                raise _NotSimulated(str(error).rstrip(".")) from error
        return self._results[key]

    def _input(self, workload: Workload, changed: Workload, advice: Advice) -> Manifests:
        """As if a later file held the changed workload."""
        view, given = self.view, self.view.manifests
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
        new_uids, replaced = given.new_uids | {workload.uid}, {**given.replaced, **dumped}
        return replace(given, objects=objects, new_uids=new_uids, replaced=replaced)

    def work(self, workload: Workload) -> int:
        return self._work_to_load + _WORK_TO_SCHEDULE * self._size(workload)

    def _size(self, workload: Workload) -> int:
        return len(self.view.all("Node")) if workload.KIND.name == "DaemonSet" else workload.size

    @cached_property
    def _work_to_load(self) -> int:
        view, given = self.view, self.view.manifests
        new = sum(self._size(as_workload(each)) for each in view.workloads() if given.is_new(each))
        pending = sum(not pod.spec.node_name for pod in view.all("Pod"))
        return len(given.objects) + _WORK_TO_SCHEDULE * (new + pending)


class _WorkloadAdviser:
    def __init__(self, subject: Subject, rollouts: _Rollouts) -> None:
        """Raises `_NotSimulated` if a simulation would not be faithful."""
        pod, view = subject.pod, rollouts.view
        self._pod, self._view, self._rollouts = pod, view, rollouts
        kind, name = view.owner(pod) or ("", "")
        if kind not in WORKLOAD_KINDS:
            raise _NotSimulated(f"the controller of a {kind} is not simulated")
        found = view.find(kind, name, pod.namespace)
        if found is None:
            lack = "it cannot be seen" if view.live else "the files lack it"
            raise _NotSimulated(view.hidden.get(kind, lack))
        if hidden := [view.hidden[each] for each in _NEEDED_KINDS if each in view.hidden]:
            raise _NotSimulated(hidden[0])
        self._workload = workload = as_workload(found)
        self._pods = view.pods_of(workload)
        # Set if a rule made the workload for a custom resource.
        self._resource = workload.spec.template.metadata.annotations.get(RESOURCE_ANNOTATION, "")
        if self._resource and self._pods:
            raise _NotSimulated(f"how the operator of {self._resource} rolls out is unknown")
        if subject.workload is None and not _has_template(pod, workload):
            raise _NotSimulated("the pod differs from its present template")
        spec = workload.spec.template.spec
        known = {each.name for each in spec.containers + spec.init_containers}
        for container in pod.spec.containers + pod.spec.init_containers:
            if container.name not in known and container.resources.requests:
                raise _NotSimulated(f"its template lacks the container {container.name}")
        unchanged = not view.manifests.is_new(workload) and bool(self._pods)
        self._more = subject.workload is not None and (unchanged or not workload.size)
        """Whether the subject is a pod that only one more replica would bring."""

    def revise(self, explanation: Explanation, findings: WorkloadFindings) -> None:
        """Advice that the limit on work leaves untried stays, as advice for the pod alone."""
        untried = explanation.advice
        fix, unchanged = None, Advice()
        if explanation.behind_old_pods and not self._more:
            # A rollout is deadlocked if it stalls as it is, and ends once old pods may go first.
            fix = self._with_more_unavailable(unchanged := self._run(unchanged))
        findings.deadlocked, findings.unchanged = fix is not None, unchanged.rollout
        manager = self._workload.controller
        managed_by = f"{manager.kind} {manager.name}" if manager else None
        findings.managed_by = self._resource or managed_by
        verified = [fix] if fix else []
        # A run that takes seconds is not spent on alternatives or on likely failures.
        is_costly = self._rollouts.work(self._workload) > _COSTLY_WORK
        try:
            if unchanged.verified:
                untried.clear()
            while untried:
                if is_costly and any(not each.caveat for each in verified):
                    raise _NotSimulated("on a cluster this large, only one fix is looked for")
                first = untried[0]
                deeper = self._deeper_cuts(first, explanation.evaluation) if first.cuts else []
                is_too_little = bool(deeper) and deeper[0].cost > first.cost
                options = deeper if is_costly and is_too_little else [first, *deeper]
                # If the limit stops this run, the advice is still untried.
                self._run(options[0])
                del untried[0]
                for advice in self._verified(options):
                    verified += [advice] * (advice not in verified)
                    if not advice.caveat:
                        break
        finally:
            others = sorted((each for each in verified if each is not fix), key=Advice.rank)
            explanation.advice = [*filter(None, [fix]), *others, *untried]

    def _verified(self, options: list[Advice]) -> Iterator[Advice]:
        """The first that works as it is, and before it the first that works with a strategy."""
        has_strategy = False
        for advice in map(self._run, options):
            if advice.verified:
                yield advice
                return
            if not has_strategy and (fix := self._with_more_unavailable(advice)):
                has_strategy = True
                yield fix

    def _run(self, advice: Advice) -> Advice:
        workload, kind = self._workload, self._workload.KIND.name
        keeps = kind in _KEEP_PENDING_PODS or workload.spec.update_strategy.type == "OnDelete"
        if (keeps and advice.changes_template) or (kind == "DaemonSet" and advice.max_unavailable):
            pending = (pod.key for pod in self._pods if is_active(pod) and not pod.spec.node_name)
            advice = replace(advice, delete=tuple(sorted(pending)))
        return replace(advice, rollout=self._rollouts.run(workload, advice, more=self._more))

    def _with_more_unavailable(self, tried: Advice) -> Advice | None:
        """With the least `maxUnavailable` that lets one more old pod go, if that ends a stall."""
        rollout, spec, kind = tried.rollout, self._workload.spec, self._workload.KIND.name
        surges = spec.update_strategy.rolling_update.max_surge not in (None, 0, "0%")
        if rollout is None or not rollout.stalled:
            return None
        if kind == "Deployment" and spec.strategy.type == "RollingUpdate" and not spec.paused:
            least = min(rollout.replicas, max(0, rollout.replicas - rollout.ready) + 1)
        elif kind == "DaemonSet" and surges:
            least = 1
        else:
            return None
        fix = self._run(replace(tried, max_unavailable=least))
        return fix if fix.verified else None

    def _deeper_cuts(self, advice: Advice, evaluation: Evaluation) -> list[Advice]:
        """Estimates of the requests at which all replicas fit, the largest first."""
        pod, cluster = self._pod, self._rollouts.cluster
        own = Counter(each.spec.node_name for each in self._pods if is_active(each))
        open_nodes = [
            node
            for name, result in evaluation.nodes.items()
            if result.cause_kinds <= {"resources"} or name == advice.node
            if (node := cluster.node(name))
        ]
        elsewhere = own.total() - own[""] - sum(own[node.name] for node in open_nodes)
        replicas = max(1, self._workload.size + self._more - elsewhere)
        first, estimates = advice.changed(pod).requests, list[Advice]()
        # In the room of the present pods or beside them, and any number on a node or only one.
        for reuses, most_on_node in ((True, replicas), (True, 1), (False, replicas)):
            totals = {}
            for resource in filter(may_lower, pod.requests):
                wanted = pod.requests[resource]
                rooms = [n.free(resource) + reuses * own[n.name] * wanted for n in open_nodes]
                total = _share(rooms, replicas, most_on_node, first[resource])
                if total < wanted:
                    totals[resource] = total
            estimates += with_cuts(advice, pod, totals, self._view) if totals else ()
        return sorted(estimates, key=lambda each: each.cost)


def _has_template(pod: Pod, workload: Workload) -> bool:
    """It may be of an older version, or a webhook may have added to what decides its fit."""
    wanted = workload.spec.template.spec

    def rules(spec: PodSpec) -> tuple[object, ...]:
        # The server adds to these terms for `matchLabelKeys`, so they are only counted.
        terms = spec.affinity.pod_affinity.required, spec.affinity.pod_anti_affinity.required
        return (
            *map(len, (*terms, spec.topology_spread_constraints)),
            wanted.runtime_class_name or spec.node_selector,
            workload.KIND.name == "DaemonSet" or spec.affinity.node_affinity.required,
        )

    return made_from(pod, template_of(workload)) and rules(pod.spec) == rules(wanted)


def _share(rooms: list[int], replicas: int, most_on_node: int, limit: int) -> int:
    """The largest request, up to the limit, at which the rooms hold so many replicas."""
    return largest(
        limit, lambda each: sum(min(max(0, n) // each, most_on_node) for n in rooms) >= replicas
    )


def _built_in_commits(profile: Profile) -> Profile:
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

    def is_among(findings: list[Any]) -> bool:
        return any((each.kind, each.name) == (kind, workload.key) for each in findings)

    pods = [pod for pod in api.objects(Pod) if is_own(pod) and is_active(pod)]
    ready, stalled = sum(map(is_ready, pods)), is_among(simulation.controllers.workloads.stalls())
    preempts = any(is_own(each.by) for each in simulation.outcomes.evictions.values())
    fails = stalled or preempts or is_among(simulation.controllers.refusals())
    succeeds = bool(ready) and all(pod.spec.node_name for pod in pods) and not fails
    return Rollout(len(pods) if kind == "DaemonSet" else workload.size, ready, stalled, succeeds)
