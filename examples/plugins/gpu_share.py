"""Lets pods share a GPU, and picks the node and the GPU by GpuPacking's policy.

Nodes offer 1,000 of the resource for each GPU. A pod asks for up to 1,000, which must come from
one GPU, or for several whole GPUs. This is a model for simulations: it knows the GPUs only of
the pods that it placed, and tells no device plugin of them.
"""

from functools import partial

import numpy as np

from kubesched import Action, Hint, Node, Pod, Status
from kubesched.plugins.gpupacking import WHOLE, FragmentationScorer

RESOURCE = "example.com/gpu-milli"
NO_ROOM = Status.unresolvable("node(s) had no GPU with enough room")


class GpuShare(FragmentationScorer):
    def setup(self):
        super().setup()
        self.cluster = cluster = self.handle.cluster
        self.held = {}  # By pod UID: its node's name, and what it takes of each GPU there.
        self.free, self.rows = None, {}
        cluster.objects(Node).subscribe(self._node_changed)
        cluster.subscribe_to_placements(lambda old, new: new or self._hold(old.uid, None))

    def events_to_register(self):
        return [
            Hint(Node, Action.ADD | Action.UPDATE_NODE_ALLOCATABLE),
            Hint(Pod, Action.DELETE),
        ]

    def filter(self, state, pod, nodes):
        if ask := self._ask_of(pod):
            count, share = ask
            fitting = np.einsum("ij->i", self._free() >= share, dtype=np.int64)
            return NO_ROOM.where(nodes.take(fitting) < count)
        return None

    def score(self, state, pod, nodes):
        positions, taken = self._ways(pod, nodes.rows)
        best = np.full(len(nodes), np.inf)
        np.minimum.at(best, positions, self._costs_of(pod, nodes.rows[positions], taken))
        return self._scores(best)

    def reserve(self, state, pod, node_name):
        if self._ask_of(pod):
            self._free()
            rows = np.array([self.rows[node_name]])
            positions, taken = self._ways(pod, rows)
            best = self._pick_gpu(pod, rows[positions], taken) if len(taken) > 1 else 0
            self._hold(pod.uid, (node_name, taken[best].copy()))

    def unreserve(self, state, pod, node_name):
        self._hold(pod.uid, None)

    def _ask_of(self, pod):
        """How many GPUs, and how much of each."""
        amount = pod.requests.get(RESOURCE, 0)
        return (-(-amount // WHOLE), min(amount, WHOLE)) if amount else None

    def _needs(self, ask, nodes):
        return np.full((len(nodes), 2), ask)

    def _ways(self, pod, rows):
        """Each way to place the pod: a position in `rows`, and what it takes of each GPU."""
        free = self._free().take(rows, 0)
        count, share = self._ask_of(pod) or (0, WHOLE)
        # Unused GPUs are alike, and the first will do.
        unused = free == WHOLE
        first = unused & (unused.cumsum(1) <= count)
        if share == WHOLE:
            return np.arange(len(rows)), WHOLE * first
        positions, gpus = np.divmod(np.flatnonzero(first | (free >= share) & ~unused), len(free.T))
        return positions, (share * np.eye(len(free.T), dtype=np.int64)).take(gpus, 0)

    def _costs_of(self, pod, rows, taken):
        free = self._free()
        return self._costs(pod, free, rows, free.take(rows, 0) - taken)

    def _pick_gpu(self, pod, rows, taken):
        # At Reserve, the pod's CPU and memory already count on its node.
        bare = Pod.from_dict({"metadata": {"name": pod.name}})
        return self._costs_of(bare, rows, taken).argmin()

    def _free(self):
        """By node and GPU."""
        if self.free is None:
            nodes = self.cluster.nodes
            self.rows = {name: row for row, name in enumerate(nodes.names)}
            gpus = nodes.allocatable(RESOURCE) // WHOLE
            width = max([gpus.max(initial=1), *(len(taken) for _, taken in self.held.values())])
            self.free = WHOLE * (np.arange(width) < gpus[:, None])
            for entry in self.held.values():
                self._count(entry, -1)
        return self.free

    def _node_changed(self, old, new):
        self.free, self._stale = None, True

    def _hold(self, uid, entry):
        if entry or uid in self.held:
            self.cluster.on_undo(partial(self._replace, uid, self.held.get(uid)))
            self._replace(uid, entry)

    def _replace(self, uid, entry):
        self._count(self.held.pop(uid, None), 1)
        self._count(entry, -1)
        if entry:
            self.held[uid] = entry

    def _count(self, entry, sign):
        if entry and self.free is not None and entry[0] in self.rows:
            name, taken = entry
            self.free[self.rows[name], : len(taken)] += sign * taken
