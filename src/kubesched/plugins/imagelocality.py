"""Favours nodes that already have the pod's images."""

from functools import partial

import numpy as np

from kubesched import MAX_SCORE, ClusterView, CycleState, IntArray, Node, Nodes, Plugin, Pod

_MIB = 2**20
# A node scores 0 up to the minimum, and 100 from the maximum times the number of containers.
_MIN_BYTES = 23 * _MIB
_MAX_BYTES_PER_CONTAINER = 1000 * _MIB


class _Images:
    """For each image name: the nodes that have it, with the size that each reports."""

    def __init__(self, cluster: ClusterView) -> None:
        self.holders: dict[str, dict[str, int]] = {}
        cluster.objects(Node).subscribe(self._changed)

    def _changed(self, old: Node | None, new: Node | None) -> None:
        if old is not None and new is not None and old.status.images == new.status.images:
            return
        if old is not None:
            for name in {name for image in old.status.images for name in image.names}:
                del self.holders[name][old.name]
                if not self.holders[name]:
                    del self.holders[name]
        if new is not None:
            for image in new.status.images:
                for name in image.names:
                    self.holders.setdefault(name, {})[new.name] = image.size_bytes


class ImageLocality(Plugin):
    def setup(self) -> None:
        self._holders = self.handle.cluster.shared(_Images).holders

    def score(self, state: CycleState, pod: Pod, nodes: Nodes) -> IntArray | int:
        containers = pod.spec.init_containers + pod.spec.containers
        names, features = (
            [_tagged(container.image) for container in containers],
            self.handle.features,
        )
        if features.image_volumes_score:
            names += (_tagged(each.image.reference) for each in pod.spec.volumes if each.image)
        if self._holders.keys().isdisjoint(names):
            return 0
        count = len(names if features.image_volumes_raise_limit else containers)
        return nodes.derive((ImageLocality, count, *names), partial(self._scores, names, count))

    def _scores(self, names: list[str], count: int, nodes: Nodes) -> IntArray:
        ceiling = _MAX_BYTES_PER_CONTAINER * max(count, 1)
        total = np.zeros(len(nodes), np.int64)
        for name in names:
            if holders := self._holders.get(name):
                # A rare image counts for less, or its few nodes would draw all its pods.
                scaled = int(max(holders.values()) * (len(holders) / len(nodes)))
                total += min(scaled, ceiling) * nodes.named(holders)
        above: IntArray = total.clip(_MIN_BYTES, ceiling) - _MIN_BYTES
        return MAX_SCORE * above // (ceiling - _MIN_BYTES)


def _tagged(image: str) -> str:
    return image if image.rfind(":") > image.rfind("/") else f"{image}:latest"
