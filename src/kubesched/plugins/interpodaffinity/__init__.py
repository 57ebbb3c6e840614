"""x"""

from kubesched import CycleState, Nodes, Plugin, Pod, Status


class InterPodAffinity(Plugin):
    def pre_filter(self, state: CycleState, pod: Pod, nodes: Nodes) -> Status:
        return Status.skip()
