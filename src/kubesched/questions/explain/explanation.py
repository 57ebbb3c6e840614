"""One pod's evaluation, together with the cluster's statements, advice and notes."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any

from msgspec import to_builtins

from kubesched.explain.evaluator import Evaluator
from kubesched.explain.results import Detail, Evaluation, NodeResult
from kubesched.framework.cause import Cause
from kubesched.manifests.revisions import REVISION_LABEL, TEMPLATE_HASH_LABEL
from kubesched.objects import Pod
from kubesched.objects.storage import PersistentVolumeClaim
from kubesched.questions.coverage import Unseen
from kubesched.questions.explain import cluster_reports, notes
from kubesched.questions.explain.advice import Advice, WorkloadFindings, advise
from kubesched.questions.explain.cluster_reports import Statement, Unexplained
from kubesched.questions.explain.moves import Fragmentation, find_fragmentation
from kubesched.questions.explain.subjects import Subject
from kubesched.questions.explain.view import View

_NOT_VISIBLE = "NotVisible"
"""Stands where a plugin's name would, for a node that passes all that could be checked."""

# A pod that fits, and that no scheduler has tried by then, is held up by something else.
_TIME_TO_BE_TRIED = timedelta(minutes=1)

# Moves are searched for only so many pods of one answer.
_MOST_MOVE_SEARCHES = 10

# More pods, volumes or devices can only make these refuse more, so what they refuse is certain.
# That is a fact about each plugin, which a cause's kind does not promise.
_CERTAIN = ("NodeUnschedulable", "TaintToleration", "NodeAffinity", "NodePorts", "NodeResourcesFit")


@dataclass
class Explanation:
    subject: Subject
    evaluation: Evaluation
    statements: list[Statement]
    disagreement: str
    missing_data: list[str]
    """Why the outcome is unknown."""
    unexplained: Unexplained | None
    notes: list[str]
    live: bool
    exists: bool
    """Whether the pod is in a real cluster, not only in a manifest."""
    assumes_defaults: bool
    provisioning: str
    """What the pod waits for, if a scheduler has chosen its node and holds it for a volume."""
    missing_node: str
    advice: list[Advice] = field(default_factory=list)
    behind_old_pods: bool = False
    workload: WorkloadFindings | None = None
    fragmentation: Fragmentation | None = None

    def to_json(self) -> dict[str, Any]:
        evaluation, summary = self.evaluation, self.evaluation.summary
        data = evaluation.to_json()
        nodes, workload = data.pop("nodes"), self.subject.workload
        return data | {
            "currentNode": self.subject.pod.spec.node_name or None,
            "workload": workload and f"{workload.KIND.name} {workload.key}",
            "said": [each.to_json() for each in self.statements],
            "disagreement": self.disagreement or None,
            "hidden": self.missing_data,
            "unexplained": to_builtins(self.unexplained),
            "advice": [each.to_json() for each in self.advice],
            "owner": self.workload and self.workload.to_json(),
            "fragmentation": self.fragmentation and self.fragmentation.to_json(),
            "nearest": evaluation.nearest,
            "noPreemption": evaluation.no_preemption and evaluation.no_preemption.summary,
            "ranking": summary and summary.to_json(),
            "provisioning": self.provisioning or None,
            "notes": [*filter(None, [self.missing_node]), *self.notes],
            "nodes": nodes,
        }


class Explainer:
    """For an evaluator that runs on the view's objects. `configured`: its profiles are known."""

    def __init__(self, evaluator: Evaluator, view: View, *, configured: bool) -> None:
        self.evaluator = evaluator
        self.view = view
        self._configured = configured
        self._move_searches = 0

    def unseen(self, subject: Subject) -> list[Unseen]:
        claims = (each for each in subject.others if isinstance(each, PersistentVolumeClaim))
        return self.view.unseen_for_fit(subject.pod, {each.name: each for each in claims})

    def missing_data(self, subject: Subject) -> list[str]:
        return list(map(str, self.unseen(subject)))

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
        if self._is_untried(subject, evaluation):
            now = datetime.now(UTC)
            overdue = now - (pod.metadata.creation_timestamp or now) > _TIME_TO_BE_TRIED
            if self.other_scheduler(pod) or (overdue and evaluation.node):
                return cluster_reports.unserved(pod, self._served_names)
        return cluster_reports.unexplained_refusal(pod, evaluation, configured=self._configured)

    async def explain(self, subject: Subject) -> Explanation:
        pod, view, evaluator = subject.pod, self.view, self.evaluator
        evaluation = await self.evaluate(subject, Detail.CAUSES)
        exists = view.exists(pod)
        if unexplained := self.unexplained(subject, evaluation):
            condition = pod.condition("PodScheduled")
            evaluation = _unknown(evaluation, condition.message if condition else None)
        explanation = Explanation(
            subject,
            evaluation,
            statements=cluster_reports.statements(pod, view) if exists else [],
            disagreement=cluster_reports.disagreement(pod, evaluation),
            missing_data=self.missing_data(subject),
            unexplained=unexplained,
            notes=[] if unexplained else list(dict.fromkeys(self._notes(subject, evaluation))),
            live=view.live,
            exists=exists,
            assumes_defaults=self.assumes_defaults(subject),
            provisioning=notes.provisioning(pod, view, evaluation.outcome) if exists else "",
            missing_node=notes.missing_node(pod, view),
        )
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
        old = [each for each in own if _version(each) != _version(pod)]
        if not old or any(each.terminating for each in own):
            return False
        async with self.with_related_objects(subject):
            for each in old:
                self.evaluator.cluster.apply(each, deleted=True)
            return await self.evaluator.fits(pod) is not None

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

    def _is_untried(self, subject: Subject, evaluation: Evaluation) -> bool:
        pod = subject.pod
        held = notes.provisioning(pod, self.view, evaluation.outcome)
        return self.view.exists(pod) and not (_was_tried(pod) or held)

    def _notes(self, subject: Subject, evaluation: Evaluation) -> Iterator[str]:
        pod = subject.pod
        if name := self.other_scheduler(pod):
            which = "whose rules may differ."
            if self._is_untried(subject, evaluation):
                which = "which has not looked at it. Is it running?"
            judged = f"It is judged here as {self.evaluator.framework_to_ask(pod).name} would."
            yield f"The pod names the scheduler {name}, {which} {judged}"
        yield from notes.notes_on(pod, evaluation, self.evaluator.cluster, self.view)


def _was_tried(pod: Pod) -> bool:
    return bool(pod.spec.node_name or pod.condition("PodScheduled"))


def _unknown(evaluation: Evaluation, message: str | None = None) -> Evaluation:
    nodes = {name: _certain_part(result) for name, result in evaluation.nodes.items()}
    return Evaluation(evaluation.pod, "unknown", message=message, nodes=nodes)


def _version(pod: Pod) -> str | None:
    return pod.labels.get(TEMPLATE_HASH_LABEL) or pod.labels.get(REVISION_LABEL)


def _certain_part(result: NodeResult) -> NodeResult:
    rejections = {name: each for name, each in result.rejections.items() if name in _CERTAIN}
    if not rejections:
        cause = Cause("may or may not fit", kind="unknown")
        return NodeResult({_NOT_VISIBLE: [cause.summary]}, causes={_NOT_VISIBLE: [cause]})
    causes = {name: (result.causes or {}).get(name, []) for name in rejections}
    return replace(result, rejections=rejections, scores=None, causes=causes)
