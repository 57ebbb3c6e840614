"""Lets a pod fail as its twin just did, with no search, while the cluster stays the same."""

from collections.abc import Hashable

from msgspec.structs import replace

from kubesched.cluster import Cache, ClusterState
from kubesched.framework.runtime import Framework
from kubesched.framework.status import Code
from kubesched.objects.devices import ResourceClaim
from kubesched.queue import QueuedPod
from kubesched.scheduler.decide import Decision

_KINDS_OF_POD = 64


def failure_is_repeatable(queued: QueuedPod) -> bool:
    """Whether finding no node for the pod depends on nothing but its sharing key and the cluster,
    and has no effect, not even on metrics. Others' plugins may read a clock or a service."""
    framework, pod, services = queued.framework, queued.pod, queued.framework.services
    is_known = framework.all_built_in and framework.all_known and framework.can_preview
    if not is_known or services.timing or not services.offline or services.units:
        return False
    cluster = services.cluster
    # PostFilter frees devices. An extended resource gets a claim that the spec does not name.
    has_claims = cluster.has_any(ResourceClaim)
    devices = pod.spec.resource_claims or (has_claims and any("/" in each for each in pod.requests))
    return not (devices or cluster.nominee(pod))


class TwinFailures:
    def __init__(self, cluster: ClusterState) -> None:
        self._cluster = cluster
        self._version: int | None = None
        """The cluster's at the last failure, until it is seen to have changed."""
        self._decisions: Cache[tuple[Framework, Hashable], Decision] = Cache(_KINDS_OF_POD)

    def repeat(self, queued: QueuedPod) -> Decision | None:
        """The pod's decision, PostFilter included, if a twin's shows that it fits nowhere."""
        if self._version is None:
            return None
        if self._version != self._cluster.version:
            self._version = None
            self._decisions.clear()
        elif self._decisions and failure_is_repeatable(queued):
            known = self._decisions.peek((queued.framework, queued.sharing_key()))
            return known and replace(known, pod=queued.pod)
        return None

    def remember(self, queued: QueuedPod, decision: Decision) -> None:
        """For a decision that `repeat` did not have, once it is committed."""
        outcome = decision.post_filter
        if outcome is None or outcome.status.code in (Code.SUCCESS, Code.ERROR):
            return
        if self._version != self._cluster.version:
            # Also after a trial eviction, whose node chance chose for this pod alone.
            self._version = self._cluster.version
            self._decisions.clear()
        elif failure_is_repeatable(queued):
            self._decisions.get((queued.framework, queued.sharing_key()), lambda: decision)
