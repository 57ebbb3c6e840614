"""What the framework needs of an extender."""

from typing import Protocol

from kubesched.cluster import IntArray, Nodes
from kubesched.framework.diagnosis import Diagnosis
from kubesched.objects import Pod

EXTENDER = "Extender"
"""The name under which extenders count as a pod's rejector."""

Candidates = dict[str, tuple[list[Pod], int]]
"""For preemption, by node name: the victims, and how many of them break a budget."""


class Extender(Protocol):
    """Each method raises `PluginError` on a failure that the attempt must not survive."""

    name: str

    def is_interested(self, pod: Pod) -> bool: ...

    async def filter(self, pod: Pod, nodes: Nodes) -> Diagnosis:
        """Rejects nothing if the extender does not filter, or failed and is ignorable."""

    async def prioritize(self, pod: Pod, nodes: Nodes) -> IntArray | None:
        """Weighted and on the plugins' scale; None if it does not prioritize, or failed."""

    async def process_preemption(self, pod: Pod, candidates: Candidates) -> Candidates:
        """The candidates that it accepts."""

    async def bind(self, pod: Pod, node_name: str) -> bool:
        """False if it does not bind."""
