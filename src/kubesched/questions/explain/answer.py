"""The whole of `explain`: each pod in full, or many by cause and owner."""

import difflib
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from kubesched.explain.results import Detail, Evaluation, Outcome
from kubesched.framework import log
from kubesched.manifests.revisions import owner_name
from kubesched.objects import InputError, Pod
from kubesched.questions.explain.cluster_reports import recorded_reasons
from kubesched.questions.explain.explanation import Explainer, Explanation
from kubesched.questions.explain.notes import provisioning
from kubesched.questions.explain.subjects import Selection, Subject
from kubesched.questions.explain.view import View
from kubesched.questions.unchecked_pods import PodChecks, add_unseen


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

    @property
    def size(self) -> int:
        return self.owners.total()


@dataclass
class Explanations:
    selection: Selection
    pods: list[Explanation] = field(default_factory=list)
    groups: list[CauseGroup] = field(default_factory=list)
    """Of many pods, unless they all have one owner and one cause."""
    assumes_defaults: bool = False


async def explain_all(
    explainer: Explainer, selection: Selection, *, named: int, each: bool
) -> Explanations:
    """`named` is how many names were given. Without `each`, many pods are only grouped."""
    answer, subjects = Explanations(selection), selection.subjects
    view, evaluator = explainer.view, explainer.evaluator
    async with evaluator.running(view.objects):
        if len(subjects) > max(1, named):
            groups = await _group_pods(explainer, subjects)
            if named and len(groups) == 1 and len(groups[0].owners) == 1:
                selection.alike = len(subjects)
            else:
                answer.groups = groups
                answer.assumes_defaults = explainer.assumes_defaults(subjects[0])
            if not each:
                subjects = [] if answer.groups else subjects[:1]
        answer.pods = [await explainer.explain(subject) for subject in subjects]
    checks = PodChecks(view, evaluator.config, view.find)
    if not named:
        add_unseen(view.unseen_pods)
    for subject in selection.subjects:
        add_unseen(explainer.unseen(subject), [subject.pod])
        checks.check(subject.pod)
    checks.check_plugin_kinds(evaluator.kinds, [each.pod for each in selection.subjects])
    for shown in () if answer.groups else answer.pods:
        add_unseen(view.unseen_for_choice(shown.evaluation.outcome), [shown.subject.pod])
    return answer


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


async def _group_pods(explainer: Explainer, subjects: Sequence[Subject]) -> list[CauseGroup]:
    """The largest group first, and those that fit last. Each kind of pod is evaluated once."""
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
    missing_data = explainer.missing_data(subject)
    return framework.name, gate, shared, pod.spec.preemption_policy, *missing_data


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
