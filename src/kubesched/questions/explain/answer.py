"""The whole of `explain`: from names to explanations, on plugins that are started for it."""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from kubesched.explain import Evaluator
from kubesched.framework import log
from kubesched.objects import InputError
from kubesched.questions.explain.explanation import Explainer, Explanation
from kubesched.questions.explain.overview import CauseGroup, group_pods
from kubesched.questions.explain.subjects import Selection
from kubesched.questions.explain.view import View
from kubesched.questions.unchecked_pods import PodChecks, add_unseen


@dataclass
class Explanations:
    selection: Selection
    pods: list[Explanation] = field(default_factory=list)
    groups: list[CauseGroup] = field(default_factory=list)
    """Of many pods, unless they all have one owner and one cause."""
    assumes_defaults: bool = False


async def explain_all(
    evaluator: Evaluator,
    view: View,
    selection: Selection,
    *,
    named: int,
    configured: bool,
    each: bool,
) -> Explanations:
    """`named` is how many names were given. Without `each`, many pods are only grouped."""
    answer, subjects = Explanations(selection), selection.subjects
    async with evaluator.running(view.objects):
        explainer = Explainer(evaluator, view, configured=configured)
        if len(subjects) > max(1, named):
            groups = await group_pods(explainer, subjects)
            if named and len(groups) == 1 and len(groups[0].owners) == 1:
                answer.selection = replace(selection, alike=len(subjects))
            else:
                answer.groups = groups
                answer.assumes_defaults = explainer.assumes_defaults(subjects[0])
            if not each:
                subjects = [] if answer.groups else subjects[:1]
        answer.pods = [await explainer.explain(subject) for subject in subjects]
    _add_unchecked(explainer, answer, named)
    return answer


def _add_unchecked(explainer: Explainer, answer: Explanations, named: int) -> None:
    view, evaluator, subjects = explainer.view, explainer.evaluator, answer.selection.subjects
    checks = PodChecks(view, evaluator.config, view.find)
    if not named:
        add_unseen(view.unseen_pods)
    for subject in subjects:
        add_unseen(explainer.unseen(subject), [subject.pod])
        checks.check(subject.pod)
    checks.check_plugin_kinds(evaluator.kinds, [each.pod for each in subjects])
    for each in () if answer.groups else answer.pods:
        add_unseen(view.unseen_for_choice(each.evaluation.outcome), [each.subject.pod])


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
