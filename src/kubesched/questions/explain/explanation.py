"""The answer of `explain`: each pod with statements, advice and notes, or many pods by cause."""

from collections import Counter
from collections.abc import AsyncIterator, Hashable, Iterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any

from msgspec import to_builtins

from kubesched.explain.evaluator import Evaluator, node_for
from kubesched.explain.results import Detail, Evaluation, NodeResult, Outcome
from kubesched.framework.cause import Cause
from kubesched.manifests.revisions import owner_name, revision_of
from kubesched.objects import Pod
from kubesched.objects.storage import PersistentVolumeClaim
from kubesched.questions.coverage import Unseen
from kubesched.questions.explain import cluster_reports, notes
from kubesched.questions.explain.advice import Advice, WorkloadFindings, advise
from kubesched.questions.explain.cluster_reports import Unexplained
from kubesched.questions.explain.moves import Fragmentation, find_fragmentation
from kubesched.questions.explain.subjects import Selection, Subject
from kubesched.questions.explain.view import View
from kubesched.questions.unchecked_pods import PodChecks, add_unseen

_NOT_VISIBLE = "NotVisible"
"""Stands where a plugin's name would, for a node that passes all that could be checked."""

# A pod that fits, and that no scheduler has tried by then, is held up by something else.
_TIME_TO_BE_TRIED = timedelta(minutes=1)

# Moves are searched for only so many pods of one answer.
_MOST_MOVE_SEARCHES = 10

# More pods, volumes or devices can only make these refuse more, so what they refuse is certain.
# That is a fact about each plugin, which a cause's kind does not promise.
_CERTAIN = ("NodeUnschedulable", "TaintToleration", "NodeAffinity", "NodePorts", "NodeResourcesFit")


class Explanation:
    def __init__(self, explainer: "Explainer", subject: Subject, evaluation: Evaluation) -> None:
        pod, view = subject.pod, explainer.view
        self.unexplained = explainer.unexplained(subject, evaluation)
        if self.unexplained:
            condition = pod.condition("PodScheduled")
            evaluation = _unknown(evaluation, condition.message if condition else None)
        self.subject, self.evaluation, self.live = subject, evaluation, view.live
        self.exists = view.exists(pod)
        self.assumes_defaults = explainer.assumes_defaults(subject)
        self.statements = cluster_reports.statements(pod, view) if self.exists else []
        self.disagreement = cluster_reports.disagreement(pod, evaluation)
        self.missing_data = list(explainer.unseen(subject).values())
        self.missing_node = notes.missing_node(pod, view)
        self.provisioning = notes.provisioning(pod, view, evaluation.outcome)
        noted = () if self.unexplained else explainer.notes(pod, evaluation)
        self.notes = list(dict.fromkeys(noted))
        self.advice: list[Advice] = []
        self.behind_old_pods = False
        self.workload: WorkloadFindings | None = None
        self.fragmentation: Fragmentation | None = None

    def to_json(self) -> dict[str, Any]:
        evaluation, summary = self.evaluation, self.evaluation.summary
        data = evaluation.to_json()
        nodes, workload = data.pop("nodes"), self.subject.workload
        nearest = (name for name in evaluation.rejected_nodes[:1] if evaluation.nodes[name].usable)
        return data | {
            "currentNode": self.subject.pod.spec.node_name or None,
            "workload": workload and f"{workload.KIND.name} {workload.key}",
            "said": [each.to_json() for each in self.statements],
            "disagreement": self.disagreement or None,
            "hidden": self.missing_data,
            "unexplained": to_builtins(self.unexplained),
            "advice": [each.to_json() for each in self.advice],
            "owner": to_builtins(self.workload),
            "fragmentation": to_builtins(self.fragmentation),
            "nearest": next(nearest, None),
            "noPreemption": evaluation.no_preemption and evaluation.no_preemption.summary,
            "ranking": summary and summary.to_json(),
            "provisioning": self.provisioning or None,
            "notes": [*filter(None, [self.missing_node]), *self.notes],
            "nodes": nodes,
        }


class Explainer:
    """For an evaluator that runs on the view's objects. `configured`: its profiles are known."""

    def __init__(self, evaluator: Evaluator, view: View, *, configured: bool) -> None:
        self.evaluator, self.view, self._configured = evaluator, view, configured
        self._move_searches = 0

    def unseen(self, subject: Subject) -> Unseen:
        claims = (each for each in subject.others if isinstance(each, PersistentVolumeClaim))
        return self.view.unseen_for_fit(subject.pod, {each.name: each for each in claims})

    async def evaluate(self, subject: Subject, detail: Detail) -> Evaluation:
        """The outcome is "unknown" if it depends on objects that the view lacks."""
        async with self.with_related_objects(subject):
            evaluation = await self.evaluator.evaluate(subject.pod, detail)
        if not self.unseen(subject):
            return evaluation
        if evaluation.outcome == "gated" and subject.pod.spec.scheduling_gates:
            return replace(_unknown(evaluation, evaluation.message), outcome="gated")
        return _unknown(evaluation)

    def unexplained(self, subject: Subject, evaluation: Evaluation) -> Unexplained | None:
        """Why the evaluation must not be believed. What a dump's cluster said may be of any age."""
        pod = subject.pod
        if not self.view.live or not self.view.exists(pod) or pod.spec.node_name:
            return None
        if self._is_untried(pod, evaluation.outcome):
            now = datetime.now(UTC)
            overdue = now - (pod.metadata.creation_timestamp or now) > _TIME_TO_BE_TRIED
            if self.other_scheduler(pod) or (overdue and evaluation.node):
                return cluster_reports.unserved(pod, self._served_names)
        return cluster_reports.unexplained_refusal(pod, evaluation, configured=self._configured)

    async def explain(self, subject: Subject) -> Explanation:
        explanation = Explanation(self, subject, await self.evaluate(subject, Detail.CAUSES))
        view, evaluator, evaluation = self.view, self.evaluator, explanation.evaluation
        if evaluation.outcome == "unschedulable":
            explanation.behind_old_pods = await self.is_behind_old_pods(subject)
            async with self.with_related_objects(subject):
                explanation.advice = await advise(evaluator, evaluation, view)
                search = self._move_searches < _MOST_MOVE_SEARCHES
                found = await find_fragmentation(evaluator, view, evaluation, search=search)
            explanation.fragmentation = found
            self._move_searches += found is not None
        return explanation

    async def is_behind_old_pods(self, subject: Subject) -> bool:
        """Whether it would fit without its workload's older pods, none of which is leaving."""
        pod = subject.pod
        own = [e for e in self.view.siblings(pod) if e.spec.node_name and not e.finished]
        old = [each for each in own if revision_of(each) != revision_of(pod)]
        if not old or any(each.terminating for each in own):
            return False
        async with self.with_related_objects(subject):
            for each in old:
                self.evaluator.cluster.apply(each, deleted=True)
            return bool(await node_for(self.evaluator, pod))

    @cached_property
    def _served_names(self) -> set[str]:
        tried = {pod.spec.scheduler_name for pod in self.view.all("Pod") if _was_tried(pod)}
        return tried.union(self.evaluator.frameworks)

    @asynccontextmanager
    async def with_related_objects(self, subject: Subject) -> AsyncIterator[None]:
        """A transaction with what is made along with the pod: its claims, and its siblings if a
        plugin, such as a gang's, counts them."""
        cluster = self.evaluator.cluster
        siblings = subject.siblings() if cluster.has_listeners(Pod) else ()
        async with cluster.transaction():
            self.evaluator.load([*subject.others, *siblings])
            yield

    def assumes_defaults(self, subject: Subject) -> bool:
        """Whether a real cluster is evaluated with a configuration that may not be its own."""
        return not self._configured and (self.view.live or self.view.exists(subject.pod))

    def other_scheduler(self, pod: Pod) -> str:
        """The scheduler that the pod names, if another's profile stands in for it."""
        name = pod.spec.scheduler_name
        return "" if name == self.evaluator.framework_to_ask(pod).name else name

    def _is_untried(self, pod: Pod, outcome: Outcome) -> bool:
        held = notes.provisioning(pod, self.view, outcome)
        return self.view.exists(pod) and not (_was_tried(pod) or held)

    def notes(self, pod: Pod, evaluation: Evaluation) -> Iterator[str]:
        if name := self.other_scheduler(pod):
            which = "whose rules may differ."
            if self._is_untried(pod, evaluation.outcome):
                which = "which has not looked at it. Is it running?"
            judged = f"It is judged here as {self.evaluator.framework_to_ask(pod).name} would."
            yield f"The pod names the scheduler {name}, {which} {judged}"
        yield from notes.notes_on(pod, evaluation, self.evaluator.cluster, self.view)


def _was_tried(pod: Pod) -> bool:
    return bool(pod.spec.node_name or pod.condition("PodScheduled"))


def _unknown(evaluation: Evaluation, message: str | None = None) -> Evaluation:
    nodes = {name: _certain_part(result) for name, result in evaluation.nodes.items()}
    return Evaluation(evaluation.pod, "unknown", message=message, nodes=nodes)


def _certain_part(result: NodeResult) -> NodeResult:
    rejections = {name: each for name, each in result.rejections.items() if name in _CERTAIN}
    if not rejections:
        cause = Cause("may or may not fit", kind="unknown")
        return NodeResult({_NOT_VISIBLE: [cause.summary]}, causes={_NOT_VISIBLE: [cause]})
    causes = {name: (result.causes or {}).get(name, []) for name in rejections}
    return replace(result, rejections=rejections, scores=None, causes=causes)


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
    async with evaluator.running(view.manifests.objects):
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
        add_unseen(view, view.unseen("Pod"))
    for subject in selection.subjects:
        add_unseen(view, explainer.unseen(subject), [subject.pod])
        checks.check(subject.pod)
    checks.check_plugin_kinds(evaluator.kinds, [each.pod for each in selection.subjects])
    for shown in () if answer.groups else answer.pods:
        add_unseen(view, view.unseen_for_choice(shown.evaluation.outcome), [shown.subject.pod])
    return answer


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
            add_unseen(explainer.view, explainer.view.unseen_for_choice(outcome), [subject.pod])
        group.owners[owner] += subject.replicas
    return sorted(groups.values(), key=lambda each: (each.outcome == "fits", -each.size))


async def _equivalence_key(explainer: Explainer, subject: Subject) -> Hashable:
    """Equal for pods that no filter, gate or preemption can tell apart."""
    pod, evaluator = subject.pod, explainer.evaluator
    framework = evaluator.framework_to_ask(pod)
    if pod.spec.node_name or pod.status.nominated_node_name or not framework.all_known:
        return pod.uid
    async with explainer.with_related_objects(subject):
        gate = framework.requeueing.gate(pod)
        shared = framework.requeueing.sharing_key(pod, ())
    return framework.name, gate, shared, pod.spec.preemption_policy, *explainer.unseen(subject)


def _verdict(
    explainer: Explainer, subject: Subject, evaluation: Evaluation
) -> tuple[Outcome, tuple[str, ...], str]:
    """The outcome, the causes and the remark."""
    if found := explainer.unexplained(subject, evaluation):
        return "unknown", (found.finding,), f"likely {found.likely_cause}"
    pod, outcome, causes = subject.pod, evaluation.outcome, [evaluation.message or ""]
    if outcome in ("fits", "preempts", "unknown"):
        causes = list(explainer.unseen(subject).values())
    elif outcome == "unschedulable" and evaluation.nodes:
        [nearest] = evaluation.nodes.values()
        causes = [cause.heading for cause in nearest.all_causes]
    remark, reasons = "", cluster_reports.recorded_reasons(pod)
    if notes.provisioning(pod, explainer.view, outcome):
        remark = "its node is chosen, and a volume is still to be provisioned"
    # Which scheduler it names matters little where that one has found no node either.
    elif (name := explainer.other_scheduler(pod)) and not (reasons and outcome == "unschedulable"):
        remark = f"names the scheduler {name}"
    elif outcome in ("fits", "unknown") and reasons:
        remark = f"the cluster said: {', '.join(reasons)}"
    return outcome, tuple(dict.fromkeys(causes)), remark
