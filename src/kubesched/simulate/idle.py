"""Counts, without playing them, the attempts that the flush would bring on an unchanged cluster."""

import math

from kubesched.framework import log
from kubesched.objects import Pod
from kubesched.queue import Place, QueuedPod
from kubesched.scheduler import Scheduler
from kubesched.scheduler.twins import failure_is_repeatable
from kubesched.simulate.memory import MemoryApi


class IdleSkipper:
    def __init__(self, scheduler: Scheduler, api: MemoryApi) -> None:
        self._scheduler, self._api = scheduler, api
        self._versions = -1, -1
        self._unchanged_since = 0.0

    def skip(self, deadline: float) -> None:
        """Call it when there is nothing to do but wait. Before `deadline`, only the API server's
        timers may change anything."""
        scheduler, cluster = self._scheduler, self._scheduler.cluster
        now, period = scheduler.clock.now(), scheduler.queue.flush_period
        if not scheduler.queue.pool.group_of or period is None:
            return
        if (versions := (cluster.version, cluster.objects(Pod).version)) != self._versions:
            self._versions, self._unchanged_since = versions, now
        if now < self._unchanged_since + period:
            return
        next_change = min([deadline, *self._api.timers.values()])
        # The last round is played, and leaves all records of the pods as they would have been.
        rounds = 0 if next_change == math.inf else int((next_change - now) // period) - 1
        if rounds > 0 and self._nobody_would_notice() and all(map(self._repeats, scheduler.queue)):
            scheduler.skip_flushes(rounds, period)
            self._unchanged_since = now + rounds * period

    def _nobody_would_notice(self) -> bool:
        watched = any(each.needs_every_attempt for each in self._scheduler.observers)
        # Where a search takes a sample of the nodes, it moves the start of the next.
        return not (watched or log.enabled(1) or self._api.event_listeners) and all(
            each.all_built_in and not each.profile.percentage_of_nodes_to_score
            for each in self._scheduler.frameworks.values()
        )

    def _repeats(self, queued: QueuedPod) -> bool:
        if queued.place is not Place.POOL:
            return queued.place is Place.GATED and not queued.gate_failed
        return queued.timestamp > self._unchanged_since and failure_is_repeatable(queued)
