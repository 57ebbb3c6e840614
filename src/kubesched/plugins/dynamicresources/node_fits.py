"""Every node's verdict on demands of one `shape`, kept from one pod to the next.

Work is saved twice. Only pool groups with a new stamp are read again, once for each stamp;
and nodes whose devices look the same to the demand share one search.
"""

import asyncio
import math
from collections.abc import Iterator
from enum import IntEnum

import numpy as np

from kubesched import IntArray
from kubesched.plugins.dynamicresources.demand import ClaimFailure, DeviceDemand, Traits
from kubesched.plugins.dynamicresources.inventory import LAYERS, DeviceInventory
from kubesched.plugins.dynamicresources.search import DeviceSearch, SearchError

_GROUPS_BETWEEN_PAUSES = 256
_SPARE_ENTRIES = 4096
# Upstream searches this many nodes at once, so it gets through slow ones that much sooner.
_UPSTREAM_WORKERS = 16
_Kept = tuple[int, int]
"""A verdict and a score."""


class NodeFit(IntEnum):
    STALE = -1
    FITS = 0
    NO_FIT = 1
    INVALID_POOLS = 2
    """No fit, and a pool was passed over."""
    TIMED_OUT = 3
    FAILS_ON_A_DEVICE = 4
    """The error names a device, so each node has its own."""
    FAILS = 5
    """This and all higher numbers stand for the entries of `NodeFits.failures`."""


class NodeFits:
    def __init__(self, inventory: DeviceInventory) -> None:
        self._inventory = inventory
        self._clear()

    def _clear(self) -> None:
        self.failures: dict[ClaimFailure, int] = {}
        self._view_numbers: dict[tuple[tuple[Traits, int], ...], int] = {}
        self._verdict_of: dict[int, _Kept] = {}
        """By the pair of a node's view numbers, one for each layer, packed into one int."""
        self._timed_out: set[int] = set()
        self._by_row: IntArray = np.zeros((2 + 2 * len(LAYERS), 0), np.int64)
        self._resize(0)

    def _resize(self, size: int) -> None:
        """A verdict follows from the stamps alone, so it does not matter whose row it was."""
        kept = self._by_row[:, :size]
        self._by_row = np.pad(kept, ((0, 0), (0, size - kept.shape[1])), constant_values=-1)
        # These are good for the rows that `update` was last asked about. A score is the sum of
        # the preferences of the alternatives that the node would serve.
        self.verdicts, self.scores = self._by_row[:2]
        self._stamps, self._views = np.split(self._by_row[2:], 2)

    def start_attempt(self) -> None:
        """A time-out says little about the next try, so it is not kept."""
        if self._timed_out:
            self.verdicts[self.verdicts == NodeFit.TIMED_OUT] = NodeFit.STALE
            self._timed_out.clear()

    async def update(self, demand: DeviceDemand, rows: IntArray | None, timeout: float) -> None:
        """Bring the verdicts of these rows up to date; None stands for all."""
        self._inventory.refresh()
        size = self._inventory.stamps.shape[1]
        if len(self._view_numbers) + len(self._verdict_of) > 4 * size + _SPARE_ENTRIES:
            self._clear()
        if size != len(self.verdicts):
            self._resize(size)
        await self._update_views(demand)
        is_stale = self.verdicts == NodeFit.STALE.value
        stale = np.flatnonzero(is_stale) if rows is None else rows[is_stale[rows]]
        view_pairs = self._views[0, stale] << 32 | self._views[1, stale]
        for view_pair, alike in _rows_by_key(view_pairs, stale):
            verdict = self._verdict_of.get(view_pair)
            verdict = verdict or await self._judge(demand, view_pair, int(alike[0]), timeout)
            self.verdicts[alike], self.scores[alike] = verdict

    def search(self, demand: DeviceDemand, row: int) -> DeviceSearch:
        inventory = self._inventory
        return DeviceSearch(demand, demand.candidates(inventory.pools_at(row), inventory.usage))

    async def _update_views(self, demand: DeviceDemand) -> None:
        """Number each changed pool group by its view: its devices' traits for this demand."""
        inventory, numbers = self._inventory, self._view_numbers
        for layer, stamps in enumerate(inventory.stamps):
            changed = np.flatnonzero(self._stamps[layer] != stamps)
            for done, (stamp, alike) in enumerate(_rows_by_key(stamps[changed], changed), 1):
                pools = inventory.groups[layer][alike[0]].pools
                view = tuple(each[:2] for each in demand.candidates(pools, inventory.usage))
                self._views[layer, alike] = numbers.setdefault(view, len(numbers))
                self._stamps[layer, alike] = stamp
                self.verdicts[alike] = NodeFit.STALE.value
                if not done % _GROUPS_BETWEEN_PAUSES:
                    await asyncio.sleep(0)

    async def _judge(self, demand: DeviceDemand, view_pair: int, row: int, timeout: float) -> _Kept:
        if view_pair in self._timed_out:
            return NodeFit.TIMED_OUT, 0
        seconds = (timeout or math.inf) / (_UPSTREAM_WORKERS if self._timed_out else 1)
        search, score = self.search(demand, row), 0
        verdict: int = NodeFit.INVALID_POOLS if search.met_invalid_pool else NodeFit.NO_FIT
        try:
            if solution := await search.run(seconds):
                verdict, score = NodeFit.FITS, sum(each.preference for each in solution.chosen)
        except TimeoutError:
            self._timed_out.add(view_pair)
            return NodeFit.TIMED_OUT, 0
        except SearchError as error:
            verdict = NodeFit.FAILS_ON_A_DEVICE
            if not error.names_device:
                number = NodeFit.FAILS + len(self.failures)
                verdict = self.failures.setdefault(error.failure, number)
        self._verdict_of[view_pair] = verdict, score
        return verdict, score


def _rows_by_key(keys: IntArray, rows: IntArray) -> Iterator[tuple[int, IntArray]]:
    """Each distinct key with the rows that have it."""
    if len(keys) == 1:
        yield int(keys[0]), rows
    elif len(keys):
        order = np.argsort(keys, kind="stable")
        keys, rows = keys[order], rows[order]
        starts = [0, *(np.flatnonzero(keys[1:] != keys[:-1]) + 1).tolist()]
        for start, end in zip(starts, [*starts[1:], None], strict=True):
            yield int(keys[start]), rows[start:end]
