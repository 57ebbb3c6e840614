"""Logs why each pod went where it did."""

from functools import lru_cache, partial
from typing import Any

from kubesched.explain.score_summary import ScoreSummary, decider, scored_nodes, summarize_once
from kubesched.framework import log
from kubesched.framework.log import Line, backlog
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
    return [_ScoreLog()] if log.enabled(OUTCOMES) else []


class _ScoreLog(Observer):
    """The lowest level has binds and preemptions, which a restart erases from the recorder."""

    def __init__(self) -> None:
        self._summaries, self._every_score = log.enabled(SUMMARIES), log.enabled(EVERY_SCORE)
        self._deciders: dict[QueuedPod, str] = {}

    def decided(self, queued: QueuedPod, decision: Decision) -> None:
        pod, scores, victims = queued.pod, decision.scores, decision.victims
        if victims:
            log.info(
                "Preempting pods",
                v=OUTCOMES,
                pod=pod.key,
                priority=pod.priority,
                node=victims[0].spec.node_name,
                victims={each.key: each.priority for each in victims},
                obstacles=decision.obstacles,
            )
        elif decision.node and scores is not None:
            if decision.status.code in PROCEEDING:
                self._deciders[queued] = decider(scores, decision.winner)
            if self._summaries:
                summary = summarize_once(scores, decision.winner)
                backlog.add(_CHOSEN, partial(_fields, pod, summary))
                if self._every_score:
                    for node in scored_nodes(scores, range(summary.feasible)):
                        fields = summary.node_to_json(node)
                        log.info("Scored a node", v=EVERY_SCORE, pod=pod.key, **fields)
        elif decision.node:
            log.info("Chose the only feasible node", v=SUMMARIES, pod=pod.key, node=decision.node)

    def binding_ended(self, queued: QueuedPod, node_name: str, status: Status) -> None:
        by = self._deciders.pop(queued, "filters")
        if status.code is Code.SUCCESS:
            backlog.add(_BOUND, partial(dict, pod=queued.pod.key, node=node_name, decider=by))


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
