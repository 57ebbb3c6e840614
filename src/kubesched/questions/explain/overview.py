"""Many pods at once, by cause and owner. Each kind of pod is evaluated only once."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from kubesched.explain.results import Detail, Evaluation, Outcome
from kubesched.manifests.revisions import owner_name
from kubesched.objects import Pod
from kubesched.questions.explain.cluster_reports import recorded_reasons
from kubesched.questions.explain.explanation import Explainer
from kubesched.questions.explain.notes import provisioning
from kubesched.questions.explain.subjects import Subject
from kubesched.questions.unchecked_pods import add_unseen


@dataclass
class CauseGroup:
    outcome: str
    causes: tuple[str, ...]
    """For an unschedulable pod, those of the node that comes nearest to taking it."""
    remark: str
    """What the cluster adds to that, or against it."""
    example: str
    """A name to explain it by."""
    owners: Counter[str] = field(default_factory=Counter)
    behind_old_pods: list[Subject] = field(default_factory=list)
    """One pod of each owner whose older pods are in the way."""
    deadlocked: list[str] = field(default_factory=list)
    """The owners whose pods wait for their own rollout."""

    @property
    def size(self) -> int:
        return self.owners.total()


async def group_pods(explainer: Explainer, subjects: Sequence[Subject]) -> list[CauseGroup]:
    """The largest group first, and those that fit last."""
    evaluations: dict[Hashable, Evaluation] = {}
    groups: dict[Hashable, CauseGroup] = {}
    for subject in subjects:
        key = await _equivalence_key(explainer, subject)
        if key not in evaluations:
            evaluations[key] = await explainer.evaluate(subject, Detail.NEAREST)
        outcome, causes, remark = _verdict(explainer, subject, evaluations[key])
        owner = owner_name(subject.pod)
        if (group := groups.get((outcome, causes, remark))) is None:
            example = owner if subject.workload else subject.pod.key
            group = groups[outcome, causes, remark] = CauseGroup(outcome, causes, remark, example)
            add_unseen(explainer.view.unseen_for_choice(outcome), [subject.pod])
        is_first = outcome == "unschedulable" and owner not in group.owners
        if is_first and await explainer.is_behind_old_pods(subject):
            group.behind_old_pods.append(subject)
        group.owners[owner] += subject.replicas
    return sorted(groups.values(), key=lambda each: (each.outcome == "fits", -each.size))


def _remark(explainer: Explainer, pod: Pod, outcome: Outcome) -> str:
    if provisioning(pod, explainer.view, outcome):
        return "its node is chosen, and a volume is still to be provisioned"
    reasons = recorded_reasons(pod)
    # Which scheduler it names matters little where that one has found no node either.
    if (name := explainer.other_scheduler(pod)) and not (reasons and outcome == "unschedulable"):
        return f"names the scheduler {name}"
    if outcome in ("fits", "unknown") and reasons:
        return f"the cluster said: {', '.join(reasons)}"
    return ""


async def _equivalence_key(explainer: Explainer, subject: Subject) -> Hashable:
    """Equal for pods that no filter, gate or preemption can tell apart."""
    pod, evaluator = subject.pod, explainer.evaluator
    framework = evaluator.framework_to_ask(pod)
    if pod.spec.node_name or pod.status.nominated_node_name or not framework.all_known:
        return pod.uid
    async with explainer.with_related_objects(subject):
        gate = framework.requeueing.gate(pod)
        shared = framework.requeueing.sharing_key(pod, ())
    return (
        framework.name,
        gate,
        shared,
        pod.spec.preemption_policy,
        *explainer.missing_data(subject),
    )


def _verdict(
    explainer: Explainer, subject: Subject, evaluation: Evaluation
) -> tuple[Outcome, tuple[str, ...], str]:
    """The outcome, the causes and the remark."""
    if found := explainer.unexplained(subject, evaluation):
        return "unknown", (found.finding,), f"likely {found.likely_cause}"
    outcome, causes = evaluation.outcome, [evaluation.message or ""]
    if outcome in ("fits", "preempts", "unknown"):
        causes = explainer.missing_data(subject)
    elif outcome == "unschedulable" and evaluation.nodes:
        [nearest] = evaluation.nodes.values()
        causes = list(nearest.headings)
    return outcome, tuple(causes), _remark(explainer, subject.pod, outcome)
