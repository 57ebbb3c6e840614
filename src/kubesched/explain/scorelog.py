"""Logs why each pod went where it did."""

from functools import lru_cache, partial
from typing import Any

from kubesched.explain.score_summary import ScoreSummary, scored_nodes, summarize_once
from kubesched.framework import log
from kubesched.framework.backlog import Line, backlog
from kubesched.framework.scoring import Scores
from kubesched.framework.status import PROCEEDING, Code, Status
from kubesched.objects import Pod
from kubesched.queue import QueuedPod
from kubesched.scheduler import Decision, Observer

OUTCOMES = 1
SUMMARIES = 4
EVERY_SCORE = 10
_TOP_PLUGINS = 3
_BOUND = Line(OUTCOMES, "Successfully bound pod to node")
_CHOSEN = Line(SUMMARIES, "Chose the best node")


def score_logs() -> list[Observer]:
    """The observers that the log's level calls for. At `--v=0` there is none."""
    by_level = {OUTCOMES: _OutcomeLog, SUMMARIES: _ScoreLog}
    return [cls() for level, cls in by_level.items() if log.enabled(level)]


class _OutcomeLog(Observer):
    """One line for each bind and each preemption: what a restart would erase from the recorder."""

    def __init__(self) -> None:
        self._binding: dict[QueuedPod, ScoreSummary] = {}

    def decided(self, queued: QueuedPod, decision: Decision) -> None:
        if decision.scores is not None and decision.status.code in PROCEEDING:
            self._binding[queued] = summarize_once(decision.scores, decision.winner)
        elif decision.victims:
            log.info(
                "Preempting pods",
                v=OUTCOMES,
                pod=queued.pod.key,
                priority=queued.pod.priority,
                node=decision.victims[0].spec.node_name,
                victims={each.key: each.priority for each in decision.victims},
                obstacles=decision.obstacles,
            )

    def binding_ended(self, queued: QueuedPod, node_name: str, status: Status) -> None:
        summary = self._binding.pop(queued, None)
        if status.code is Code.SUCCESS:
            backlog.add(_BOUND, partial(_bound, queued.pod, node_name, summary))


def _bound(pod: Pod, node_name: str, summary: ScoreSummary | None) -> dict[str, Any]:
    decider = "filters" if summary is None else next(iter(summary.decided_by), "chance")
    return {"pod": pod.key, "node": node_name, "decider": decider}


class _ScoreLog(Observer):
    def __init__(self) -> None:
        self._every_score = log.enabled(EVERY_SCORE)

    def decided(self, queued: QueuedPod, decision: Decision) -> None:
        pod, scores = queued.pod, decision.scores
        if not decision.node:
            return
        if scores is None:
            log.info("Chose the only feasible node", v=SUMMARIES, pod=pod.key, node=decision.node)
            return
        summary = summarize_once(scores, decision.winner)
        backlog.add(_CHOSEN, partial(_fields, pod, summary))
        if self._every_score:
            _log_every_score(pod.key, scores, summary)


def _fields(pod: Pod, summary: ScoreSummary) -> dict[str, Any]:
    means = tuple(summary.means.items())
    return {
        "pod": pod.key,
        "node": summary.winner.name,
        "feasible": summary.feasible,
        "tied": summary.tied,
        "runnerUp": summary.runner_up and summary.runner_up.name,
        "decidedBy": summary.decided_by,
        "best": [
            {"node": node.name, "total": node.total, "plugins": _top(node.scores, means)}
            for node in summary.best
        ],
    }


@lru_cache(maxsize=16)
def _top(scores: tuple[int, ...], means: tuple[tuple[str, float], ...]) -> dict[str, Any]:
    """A node's highest plugin scores. Cached, since the best nodes often tie."""
    top = sorted(zip(scores, means, strict=True), key=lambda each: -each[0])[:_TOP_PLUGINS]
    return {plugin: {"score": score, "mean": mean} for score, (plugin, mean) in top}


def _log_every_score(pod: str, scores: Scores, summary: ScoreSummary) -> None:
    for node in scored_nodes(scores, range(summary.feasible)):
        log.info(
            "Scored a node",
            v=EVERY_SCORE,
            pod=pod,
            node=node.name,
            total=node.total,
            scores=summary.scores_of(node),
        )
