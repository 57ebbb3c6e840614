"""Finds the pods that a selector matches, without walking their namespace for each selector."""

from collections import defaultdict
from collections.abc import Iterable

from kubesched.objects import Pod, Selector
from kubesched.simulate.controllers.context import ControllerContext

_ByValue = defaultdict[str, dict[str, Pod]]


class PodsByLabel:
    """A label's key is indexed in a namespace from the time that a selector first asks for it."""

    def __init__(self, context: ControllerContext) -> None:
        self._context = context
        self._indexes: dict[str, dict[str, _ByValue]] = {}
        context.subscribe("Pod", self._pod_changed)

    def matching(self, namespace: str, selector: Selector) -> Iterable[Pod]:
        choices = [
            [self._index(namespace, each.key)[value] for value in dict.fromkeys(each.values)]
            for each in selector.requirements
            if each.operator == "In"
        ]
        candidates = self._context.admission.all_in("Pod", namespace)
        if choices:
            fewest = min(choices, key=lambda groups: sum(map(len, groups)))
            candidates = (pod for group in fewest for pod in group.values())
        return (pod for pod in candidates if selector.matches(pod.labels))

    def _index(self, namespace: str, key: str) -> _ByValue:
        indexes = self._indexes.setdefault(namespace, {})
        if key not in indexes:
            index = indexes[key] = defaultdict(dict)
            for pod in self._context.admission.all_in("Pod", namespace):
                if key in pod.labels:
                    index[pod.labels[key]][pod.name] = pod
        return indexes[key]

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        pod = new or old
        assert pod is not None
        for key, index in self._indexes.get(pod.namespace, {}).items():
            if old is not None and key in old.labels:
                del index[old.labels[key]][old.name]
            if new is not None and key in new.labels:
                index[new.labels[key]][new.name] = new
