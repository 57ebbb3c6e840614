"""Logs why each pod went where it did."""

from typing import Any

from kubesched.explain.summary import ScoredNode, ScoreSummary, scored_node, summarize_once
from kubesched.framework import log
from kubesched.framework.scoring import Scores
from kubesched.scheduler import Decision, Observer

SUMMARIES = 4
EVERY_SCORE = 10
_TOP_PLUGINS = 3


def score_logs() -> list[Observer]:
    """The observers that the log's level calls for. Below `--v=4` there is none."""
    return [_ScoreLog()] if log.enabled(SUMMARIES) else []


class _ScoreLog(Observer):
    def decided(self, decision: Decision) -> None:
        pod, scores = decision.queued.pod.key, decision.scores
        if not decision.node:
            return
        if scores is None:
            log.info("Chose the only feasible node", v=SUMMARIES, pod=pod, node=decision.node)
            return
        summary = summarize_once(scores, decision.winner)
        means = summary.means
        log.info(
            "Chose the best node",
            v=SUMMARIES,
            pod=pod,
            node=decision.node,
            feasible=summary.feasible,
            tied=summary.tied,
            runnerUp=summary.runner_up and summary.runner_up.name,
            decidedBy=summary.decided_by,
            best=[_top_plugins(summary, node, means) for node in summary.best],
        )
        if log.enabled(EVERY_SCORE):
            _log_every_score(pod, scores, summary)


def _top_plugins(
    summary: ScoreSummary, node: ScoredNode, means: dict[str, float]
) -> dict[str, Any]:
    scores = summary.scores_of(node)
    top = sorted(scores, key=scores.__getitem__, reverse=True)[:_TOP_PLUGINS]
    plugins = {plugin: {"score": scores[plugin], "mean": means[plugin]} for plugin in top}
    return {"node": node.name, "total": node.total, "plugins": plugins}


def _log_every_score(pod: str, scores: Scores, summary: ScoreSummary) -> None:
    for position in range(summary.feasible):
        node = scored_node(scores, position)
        log.info(
            "Scored a node",
            v=EVERY_SCORE,
            pod=pod,
            node=node.name,
            total=node.total,
            scores=summary.scores_of(node),
        )
