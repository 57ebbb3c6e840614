"""Makes room for a pod by evicting pods of lower priority."""

from kubesched import Action, Hint, Node, Pod, Preemptor


class DefaultPreemption(Preemptor):
    def events_to_register(self) -> list[Hint]:
        return [Hint(Node, Action.DELETE | Action.UPDATE, self._is_nominated_node)]

    def sharing_key(self, pod: Pod) -> object:
        return pod.spec.preemption_policy

    def _is_nominated_node(self, pod: Pod, old: Node, new: Node | None) -> bool:
        """If that node is of no use any more, the pod may preempt elsewhere."""
        return self.handle.cluster.nominated_node(pod) == old.name
