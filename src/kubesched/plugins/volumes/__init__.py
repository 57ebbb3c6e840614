"""x"""

from kubesched import CycleState, Nodes, Plugin, Pod, Status


class VolumeRestrictions(Plugin):
    def pre_filter(self, state: CycleState, pod: Pod, nodes: Nodes) -> Status:
        return Status.skip()


class NodeVolumeLimits(Plugin):
    def pre_filter(self, state: CycleState, pod: Pod, nodes: Nodes) -> Status:
        return Status.skip()


class VolumeBinding(Plugin):
    def pre_filter(self, state: CycleState, pod: Pod, nodes: Nodes) -> Status:
        return Status.skip()


class VolumeZone(Plugin):
    def pre_filter(self, state: CycleState, pod: Pod, nodes: Nodes) -> Status:
        return Status.skip()
