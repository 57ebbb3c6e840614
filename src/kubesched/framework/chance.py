"""Randomness that a trial or a skipped attempt cannot shift."""

import random
from functools import partial
from hashlib import blake2b

from kubesched.cluster import ClusterState
from kubesched.framework.cyclestate import CycleState
from kubesched.objects import Pod


class Chance(random.Random):
    """The stream that plugins share. An undone transaction gives back what was drawn in it."""

    def __init__(self, seed: int | None, cluster: ClusterState) -> None:
        self._transactions = cluster.transactions
        self._seed = random.getrandbits(64) if seed is None else seed
        super().__init__(self._seed)

    def draw_for(self, state: CycleState, pod: Pod, count: int) -> int:
        """A number below `count` that depends on the seed and this pod, and on no other draw."""
        text = f"{self._seed}/{pod.key}/{state._attempt.redraws}"
        return int.from_bytes(blake2b(text.encode(), digest_size=8).digest()) % count

    def random(self) -> float:
        self._remember()
        return super().random()

    def getrandbits(self, k: int, /) -> int:
        self._remember()
        return super().getrandbits(k)

    def _remember(self) -> None:
        if self._transactions.current is not None:
            self._transactions.on_undo(partial(self.setstate, self.getstate()))
