"""Turns advice for a pod into advice for its workload, and finds rollouts that are deadlocked."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain

from kubesched.cluster import ClusterState
from kubesched.explain import Evaluator
from kubesched.manifests.kinds import WORKLOAD_KINDS, Workload, as_workload
from kubesched.manifests.revisions import RESOURCE_ANNOTATION, owner_name
from kubesched.objects import Pod, parse_amount
from kubesched.objects.podspec import PodSpec
from kubesched.questions.explain.advice import Advice, WorkloadFindings, allowed_cuts, in_order
from kubesched.questions.explain.answer import Explanations
from kubesched.questions.explain.explanation import Explanation
from kubesched.questions.explain.rollouts import NotSimulated, Rollouts
from kubesched.questions.explain.shrinking import largest, may_lower
from kubesched.questions.explain.subjects import Subject
from kubesched.questions.explain.view import View
from kubesched.simulate.readiness import is_active

# What decides whether new pods are made, and with which requests.
_NEEDED_KINDS = ("ReplicaSet", "ResourceQuota", "LimitRange")
# Advice for many workloads at once must not make a list of pending pods slow.
_MOST_WORK_FOR_MANY = 20_000
# These do not replace a pending pod when their template changes.
_KEEP_PENDING_PODS = ("StatefulSet", "ReplicaSet", "ReplicationController")


def advise_workloads(answer: Explanations, view: View, evaluator: Evaluator, seed: int) -> None:
    """Completes the answer. No event loop may be running, since each simulation has its own."""
    rollouts = Rollouts(view, evaluator.config, seed)
    for group in answer.groups:
        for subject in group.behind_old_pods:
            with suppress(NotSimulated):
                if _WorkloadAdviser(subject, view, rollouts).end_deadlock():
                    group.deadlocked.append(owner_name(subject.pod))
    if answer.groups:
        rollouts.limit_work(_MOST_WORK_FOR_MANY)
    for each in answer.pods:
        owner = view.owner(each.subject.pod)
        if owner and each.evaluation.outcome == "unschedulable":
            each.workload = WorkloadFindings(owner[0], f"{each.subject.pod.namespace}/{owner[1]}")
            try:
                _WorkloadAdviser(each.subject, view, rollouts).revise(each, evaluator.cluster)
            except NotSimulated as reason:
                each.workload.not_verified = str(reason)
            if rollouts.not_asked and any(advice.verified for advice in each.advice):
                each.notes.append(
                    f"Advice was simulated without Reserve and Permit of "
                    f"{', '.join(sorted(rollouts.not_asked))}. `kubesched simulate` runs those too."
                )


class _WorkloadAdviser:
    def __init__(self, subject: Subject, view: View, rollouts: Rollouts) -> None:
        """Raises `NotSimulated` if a simulation would not be faithful."""
        self._pod, self._view, self._rollouts = subject.pod, view, rollouts
        self._workload = workload = self._find(subject)
        self._pods = view.pods_of(workload)
        unchanged = workload.uid not in view.new_uids and bool(self._pods)
        self._more = subject.workload is not None and (unchanged or not workload.size)
        """Whether the subject is a pod that only one more replica would bring."""
        self._unchanged = Advice()

    def _find(self, subject: Subject) -> Workload:
        pod, view = self._pod, self._view
        kind, name = view.owner(pod) or ("", "")
        if kind not in WORKLOAD_KINDS:
            raise NotSimulated(f"the controller of a {kind} is not simulated")
        found = view.find(kind, name, pod.namespace)
        if found is None:
            lack = "it cannot be seen" if view.live else "the files lack it"
            raise NotSimulated(view.hidden.get(kind, lack))
        for each in _NEEDED_KINDS:
            if each in view.hidden:
                raise NotSimulated(view.hidden[each])
        workload = as_workload(found)
        if _resource_of(workload) and view.pods_of(workload):
            raise NotSimulated(f"how the operator of {_resource_of(workload)} rolls out is unknown")
        if subject.workload is None and not _has_template(pod, workload):
            raise NotSimulated("the pod differs from its present template")
        spec = workload.spec.template.spec
        known = {each.name for each in spec.containers + spec.init_containers}
        for container in pod.spec.containers + pod.spec.init_containers:
            if container.name not in known and container.resources.requests:
                raise NotSimulated(f"its template lacks the container {container.name}")
        return workload

    def end_deadlock(self) -> Advice | None:
        """The fix, if the rollout stalls as it is, and ends once old pods may go first."""
        if self._more:
            return None
        self._unchanged = self._run(Advice())
        fix = self._with_more_unavailable(self._unchanged)
        return fix if fix and fix.verified else None

    def revise(self, explanation: Explanation, cluster: ClusterState) -> None:
        """Advice that the limit on work leaves untried stays, as advice for the pod alone."""
        findings, untried = explanation.workload, explanation.advice
        assert findings is not None
        fix = self.end_deadlock() if explanation.behind_old_pods else None
        findings.deadlocked, findings.unchanged = fix is not None, self._unchanged.rollout
        manager = self._workload.controller
        managed_by = f"{manager.kind} {manager.name}" if manager else ""
        findings.managed_by = _resource_of(self._workload) or managed_by
        verified, is_costly = [fix] if fix else [], self._rollouts.is_costly(self._workload)
        try:
            if self._unchanged.verified:
                untried.clear()
            while untried:
                if is_costly and any(not each.caveat for each in verified):
                    raise NotSimulated("on a cluster this large, only one fix is looked for")
                first = untried[0]
                deeper = self._deeper_cuts(first, explanation, cluster) if first.cuts else []
                is_too_little = bool(deeper) and deeper[0].cost > first.cost
                options = deeper if is_costly and is_too_little else [first, *deeper]
                tried = self._run(options[0])
                findings.insufficient += [tried] * (not tried.verified)
                del untried[0]
                for advice in self._verified(options):
                    verified += [advice] * (advice not in verified)
                    if not advice.caveat:
                        break
        finally:
            others = in_order([each for each in verified if each is not fix])
            explanation.advice = [*filter(None, [fix]), *others, *untried]

    def _verified(self, options: list[Advice]) -> Iterator[Advice]:
        """The first that works as it is, and before it the first that works with a strategy."""
        has_strategy = False
        for advice in map(self._run, options):
            if advice.verified:
                yield advice
                return
            fix = None if has_strategy else self._with_more_unavailable(advice)
            if fix and fix.verified:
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
        """With the least `maxUnavailable` that lets a stalled rollout take one more old pod."""
        rollout, spec, kind = tried.rollout, self._workload.spec, self._workload.KIND.name
        if rollout is None or not rollout.stalled:
            return None
        if kind == "Deployment" and spec.strategy.type == "RollingUpdate" and not spec.paused:
            least = min(rollout.replicas, max(0, rollout.replicas - rollout.ready) + 1)
            return self._run(replace(tried, max_unavailable=least))
        surges = spec.update_strategy.rolling_update.max_surge not in (None, 0, "0%")
        if kind == "DaemonSet" and surges:
            return self._run(replace(tried, max_unavailable=1))
        return None

    def _deeper_cuts(
        self, advice: Advice, explanation: Explanation, cluster: ClusterState
    ) -> list[Advice]:
        """Estimates of the requests at which all replicas fit, the largest first."""
        pod, results = self._pod, explanation.evaluation.nodes
        own = Counter(each.spec.node_name for each in self._pods if is_active(each))
        open_nodes = [
            node
            for name, result in results.items()
            if result.cause_kinds <= {"resources"} or name == advice.node
            if (node := cluster.node(name))
        ]
        elsewhere = own.total() - own[""] - sum(own[node.name] for node in open_nodes)
        replicas = max(1, self._workload.size + self._more - elsewhere)
        limit_ranges = [e for e in self._view.all("LimitRange") if e.namespace == pod.namespace]
        first, estimates = advice.changed(pod).requests, []
        # In the room of the present pods or beside them, and any number on a node or only one.
        for reuses, most_on_node in ((True, replicas), (True, 1), (False, replicas)):
            cuts = []
            for resource in filter(may_lower, pod.requests):
                wanted = pod.requests[resource]
                rooms = [n.free(resource) + reuses * own[n.name] * wanted for n in open_nodes]
                total = _share(rooms, replicas, most_on_node, first[resource])
                if total < wanted:
                    cuts.append(allowed_cuts(pod, resource, total, limit_ranges))
            if cuts and all(cuts):
                estimates.append(replace(advice, cuts=tuple(chain.from_iterable(cuts))))
        return sorted(estimates, key=lambda each: each.cost)


def _resource_of(workload: Workload) -> str:
    """The custom resource for which a rule made the workload, if any."""
    return workload.spec.template.metadata.annotations.get(RESOURCE_ANNOTATION, "")


def _has_template(pod: Pod, workload: Workload) -> bool:
    """In what decides its fit. It may be of an older version, or a webhook may have changed it."""
    have, wanted = pod.spec, workload.spec.template.spec

    def rules(spec: PodSpec) -> tuple[object, ...]:
        # The server adds to these terms for `matchLabelKeys`, so they are only counted.
        terms = spec.affinity.pod_affinity.required, spec.affinity.pod_anti_affinity.required
        return (
            *map(len, (*terms, spec.topology_spread_constraints)),
            wanted.runtime_class_name or spec.node_selector,
            workload.KIND.name == "DaemonSet" or spec.affinity.node_affinity.required,
        )

    def requests(spec: PodSpec) -> set[tuple[str, str, int]]:
        return {
            (each.name, resource, parse_amount(resource, quantity))
            for each in spec.containers + spec.init_containers
            for resource, quantity in each.resources.requests.items()
        }

    tolerates = all(each in have.tolerations for each in wanted.tolerations)
    return tolerates and rules(have) == rules(wanted) and requests(wanted) <= requests(have)


def _share(rooms: list[int], replicas: int, most_on_node: int, limit: int) -> int:
    """The largest request, up to the limit, at which the rooms hold so many replicas."""
    return largest(
        limit, lambda each: sum(min(max(0, n) // each, most_on_node) for n in rooms) >= replicas
    )
