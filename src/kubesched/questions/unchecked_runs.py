"""The rules for `unchecked` that look at a simulation as a whole."""

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

from kubesched.framework import unchecked
from kubesched.framework.unchecked import Unchecked
from kubesched.manifests.kinds import ROLLING_KINDS, as_workload, known_classes
from kubesched.manifests.revisions import RESOURCE_ANNOTATION, REVISION_LABEL
from kubesched.objects import Object, Pod
from kubesched.objects.devices import (
    DeviceTaintRule,
    ResourceClaim,
    ResourceSlice,
    device_claim_names,
)
from kubesched.objects.storage import PersistentVolumeClaim
from kubesched.plugins.volumes.claims import claim_names
from kubesched.questions.coverage import BUDGETS, DEVICE_KINDS, STORAGE_KINDS, Coverage
from kubesched.questions.unchecked_pods import PodChecks, add_unseen, known_as
from kubesched.simulate.simulation import Simulation

if TYPE_CHECKING:
    from kubesched.questions.outcome import Findings

_CLAIMED_KINDS = (*STORAGE_KINDS, *DEVICE_KINDS)


def check_run(outcome: "Findings", simulation: Simulation, coverage: Coverage) -> list[Unchecked]:
    """Also marks as unknown the pods that got no node, if their claims could not be seen."""
    with unchecked.collecting() as found:
        add_unseen(coverage, coverage.unseen("Pod"))
        if coverage.is_dump:
            _check_fit(outcome, simulation, coverage)
        _check_pods(outcome, simulation, coverage)
        _check_budgets(outcome, simulation, coverage)
        _check_volumes(outcome, simulation, coverage)
        _check_device_taints(simulation)
        if outcome.added or simulation.controllers.manifests.nodes_beside_dump:
            add_unseen(coverage, coverage.unseen_daemon_sets)
        if outcome.cut_short is not None:
            _check_unfinished(outcome, simulation)
    return found.entries


def _check_fit(outcome: "Findings", simulation: Simulation, coverage: Coverage) -> None:
    unknown = set()
    for each in outcome.pod_outcomes:
        pod = each.pod
        made = {
            name: simulation.api.find(PersistentVolumeClaim, name, pod.namespace)
            for name in claim_names(pod)
        }
        unseen = coverage.unseen_for_fit(pod, made)
        if each.pending and (claimed := [unseen[k] for k in unseen if k in _CLAIMED_KINDS]):
            each.unknown, each.message = True, f"cannot be judged: {claimed[0]}"
            unknown.add(known_as(pod))
        if each.pending:
            unseen |= coverage.unseen_nodes()
        elif each.placed and coverage.hidden:
            unseen |= coverage.unseen_for_choice("fits")
        add_unseen(coverage, unseen, [pod])
    outcome.stalled = [one for one in outcome.stalled if f"{one.kind} {one.name}" not in unknown]


def _check_pods(outcome: "Findings", simulation: Simulation, coverage: Coverage) -> None:
    def find(kind: str, name: str, namespace: str) -> Any:
        now = simulation.api.find(known_classes()[kind], name, namespace)
        return now or coverage.find(kind, name, namespace)

    alike: dict[tuple[Hashable, ...], Pod] = {}
    for each in outcome.pod_outcomes:
        pod, was_waiting = each.pod, each.pod.uid in outcome.pending_before
        # The cluster's own scheduler agrees about a pod that goes on waiting.
        if not (was_waiting and each.pending):
            owner = pod.controller or pod
            revision = pod.labels.get(REVISION_LABEL)
            alike[pod.namespace, owner.name, revision, was_waiting, each.pending] = pod
    checks = PodChecks(coverage, simulation.scheduler.config, find)
    for (*_, pending), pod in alike.items():
        checks.check(pod, placed=not pending)
    checks.check_suspended_jobs()
    checks.check_plugin_kinds(simulation.scheduler.kinds, list(alike.values()))


def _check_budgets(outcome: "Findings", simulation: Simulation, coverage: Coverage) -> None:
    budgets = simulation.controllers.budgets
    evicted = [*outcome.drain.evicted, *(each.pod for each in outcome.evictions)]
    guarded = {
        each.qualified_name: each.rule.kind
        for each in (coverage.manifests.resources if evicted else ())
        if not (each.dumped or each.before) and each.value(each.rule.makes_budgets)
    }
    exposed = [pod for pod in evicted if not (pod.finished or budgets.covering(pod))]
    add_unseen(coverage, coverage.unseen_budgets() if exposed else {}, exposed)
    for pod in exposed:
        if kind := guarded.get(pod.annotations.get(RESOURCE_ANNOTATION, "")):
            detail = f"The operator of a new {kind} would make a {BUDGETS}, which is not modelled."
            unchecked.add("budgets", detail, "Add that budget with -f.", [known_as(pod)], kind=kind)


def _check_volumes(outcome: "Findings", simulation: Simulation, coverage: Coverage) -> None:
    provisioner = simulation.controllers.volumes.provisioner
    if lucky := provisioner.pods_placed_by_luck():
        detail = "A new Immediate volume may be made where its pods get no node."
        fix = "Give its class volumeBindingMode: WaitForFirstConsumer."
        unchecked.add("volumes", detail, fix, map(known_as, lucky), kind="Immediate")
    pending = (each.pod for each in outcome.pod_outcomes if each.pending and claim_names(each.pod))
    if outcome.added and coverage.all(kind := "CSIStorageCapacity") and (pods := list(pending)):
        detail = f"Added nodes get no {kind} of their own, which pending pods may need."
        unchecked.add("volumes", detail, "Add those with -f.", map(known_as, pods), kind=kind)
    # For a cluster that is written by hand, the guess is how its volumes are defined.
    for each in outcome.pod_outcomes if coverage.is_dump else ():
        if (each.node or each.pending) and provisioner.rests_on_a_guess(each.pod, each.node):
            detail = "No CSINode, volume or class shows which nodes a new volume would serve."
            fix = "Add the output of `kubectl get csinodes,pv -o yaml` with -f."
            unchecked.add("volumes", detail, fix, [known_as(each.pod)], kind="CSINode")


def _check_device_taints(simulation: Simulation) -> None:
    api = simulation.api
    rules, specs = api.objects(DeviceTaintRule), [each.spec for each in api.objects(ResourceSlice)]
    own = {(s.driver, s.pool.name, d.name): d.taints for s in specs for d in s.devices if d.taints}
    evicting = {
        claim.extended_resources_of or claim.key
        for claim in api.objects(ResourceClaim)
        for each in claim.results
        if any(map(each.evicts_for, own.get(each.id, ())))
        or any(rule.selects(*each.id) and each.evicts_for(rule.spec.taint) for rule in rules)
    }
    for pod in api.objects(Pod) if evicting else ():
        claims = pod.uid, *(f"{pod.namespace}/{name}" for name in device_claim_names(pod))
        runs = pod.spec.node_name and not (pod.finished or pod.terminating)
        if runs and not evicting.isdisjoint(claims):
            detail = "A device's NoExecute taint would evict running pods, which is not simulated."
            fix = "Remove the taint, or delete the pods in a scenario."
            unchecked.add("devices", detail, fix, [known_as(pod)], kind="NoExecute")


def _check_unfinished(outcome: "Findings", simulation: Simulation) -> None:
    leaving = set(outcome.cut_short or ())
    rolling = [known_as(pod) for pod in outcome.retired if pod.key in leaving]
    draining = [known_as(pod) for pod in outcome.drain.under_way]
    changed = {known_as(each.pod) for each in outcome.pod_outcomes}.difference(draining)
    for kind in ROLLING_KINDS:
        for workload in simulation.api.objects(known_classes()[kind]):
            if (name := f"{kind} {workload.key}") in changed and _is_halfway(workload):
                rolling.append(name)
    # With no pod to hold it up, a workload was only waiting for time to pass.
    stalled = outcome.stalled
    outcome.stalled = [s for s in stalled if s.waiting or f"{s.kind} {s.name}" not in rolling]
    for work, objects in (("a drain", draining), ("a rollout or a change of replicas", rolling)):
        if objects:
            fix = "Give a later --until, or none."
            unchecked.add("unfinished", f"--until stopped {work} halfway.", fix, objects)


def _is_halfway(workload: Object) -> bool:
    """Whether its controller has pods yet to make or to replace."""
    spec, status = as_workload(workload).spec, workload.raw.get("status") or {}
    has = status.get("replicas", status.get("currentNumberScheduled", 0))
    old = has - status.get("updatedReplicas", status.get("updatedNumberScheduled", 0))
    rolls = not spec.paused and spec.update_strategy.type != "OnDelete"
    unmade = workload.KIND.name == "StatefulSet" and has < spec.replicas
    return unmade or (rolls and old > spec.update_strategy.rolling_update.partition)
