"""Favours nodes that already have the pod's images."""

from functools import partial

import numpy as np

from kubesched import MAX_SCORE, ClusterView, CycleState, IntArray, Node, Nodes, Plugin, Pod
from kubesched.plugins.index import Index

_MIB = 2**20
# A node scores 0 up to the minimum, and 100 from the maximum times the number of containers.
_MIN_BYTES = 23 * _MIB
_MAX_BYTES_PER_CONTAINER = 1000 * _MIB


def _image_holders(cluster: ClusterView) -> dict[str, dict[str, int]]:
    """For each image name: the nodes that have it, with the size that each reports."""
    index: Index[str, int] = Index()

    def changed(old: Node | None, new: Node | None) -> None:
        before, after = (each.status.images if each else () for each in (old, new))
        if before != after and (node := new or old):
            index.put(node.name, {name: each.size_bytes for each in after for name in each.names})

    cluster.objects(Node).subscribe(changed)
    return index.by_key


class ImageLocality(Plugin):
    def setup(self) -> None:
        self._holders = self.handle.cluster.shared(_image_holders)

    def score(self, state: CycleState, pod: Pod, nodes: Nodes) -> IntArray | int:
        if not self._holders:
            return 0
        features = self.handle.features
        containers = pod.spec.init_containers + pod.spec.containers
        names = [_tagged(container.image) for container in containers]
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
