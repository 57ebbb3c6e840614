"""Results as flat rows, which `pandas.DataFrame` takes as they are."""

from collections.abc import Iterator
from typing import Any

from kubesched.manifests.revisions import owner_name
from kubesched.questions.explain.explanation import Explanation
from kubesched.questions.outcome import Outcome

Row = dict[str, Any]


def simulated_pods(outcome: Outcome) -> Iterator[Row]:
    causes = {uid: cause for group in outcome.groups for uid, cause in group.causes.items()}
    for each in outcome.pod_outcomes:
        gone = "preempted" if each.preempted else "unknown" if each.unknown else "deleted"
        yield each.to_json() | {
            "deleted": each.deleted,
            "unknown": each.unknown,
            "state": "pending" if each.pending else "placed" if each.placed else gone,
            "workload": owner_name(each.pod),
            "waited": outcome.waited(each),
            "cause": causes.get(each.pod.uid),
        }


def simulated_nodes(outcome: Outcome) -> Iterator[Row]:
    usage, added = outcome.usage, set(outcome.added)
    drained = set(outcome.drain.nodes) - outcome.drain.held
    columns = {"schedulable": usage.schedulable.tolist()}
    for resource, requested in usage.requested.items():
        columns[f"{resource}_requested"] = requested.tolist()
        columns[f"{resource}_allocatable"] = usage.allocatable[resource].tolist()
    for index, name in sorted(enumerate(usage.names), key=lambda each: each[1]):
        row = {"node": name, "added": name in added, "drained": name in drained}
        yield row | {key: column[index] for key, column in columns.items()}


def explained_pod(explanation: Explanation) -> Row:
    evaluation = explanation.evaluation
    return {
        "pod": evaluation.pod.key,
        "outcome": evaluation.outcome,
        "node": evaluation.node,
        "message": evaluation.message,
        "workload": owner_name(evaluation.pod),
        "victims": len(evaluation.victims),
    }


def explained_nodes(explanation: Explanation) -> Iterator[Row]:
    """One for each node, with a column for each plugin that scored it."""
    evaluation = explanation.evaluation
    for name, result in sorted(evaluation.nodes.items()):
        yield {
            "pod": evaluation.pod.key,
            "node": name,
            "feasible": not result.rejections,
            "rejected_by": ", ".join(result.rejections) or None,
            "cause": "; ".join(result.summaries) or None,
            "total": None if result.scores is None else sum(result.scores.values()),
            **(result.scores or {}),
        }
