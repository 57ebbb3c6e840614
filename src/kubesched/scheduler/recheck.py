"""Finds out, without an attempt, whether a pod that a hint woke could now fit or preempt."""

from kubesched.framework.cyclestate import Attempt
from kubesched.framework.status import Code
from kubesched.queue import QueuedPod, Rejected
from kubesched.scheduler.unit_plan import decide_with_unit


async def recheck(queued: QueuedPod) -> tuple[Rejected, str] | None:
    """Who rejects the pod now, with the message; None if it deserves an attempt.

    Only plugins with a sharing key are asked, since only they are known to answer alike for
    the pod's whole group, and without side effects. Leaving the others out can only make
    more nodes feasible, so when in doubt the pod is tried.
    """
    framework, pod = queued.framework, queued.pod
    cluster = framework.services.cluster
    if cluster.nominated_node(pod) or pod.terminating:
        return None
    attempt = Attempt(known_only=True, redraws=queued.redraws)
    async with cluster.transaction():
        decision = await decide_with_unit(framework, pod, attempt, pick=False)
    search, outcome = decision.search, decision.post_filter
    if search is None or outcome is None or outcome.status.code is Code.SUCCESS:
        return None
    if outcome.status.code is Code.ERROR and not search.pre_filter.rejections:
        return None
    rejected = decision.rejected
    if rejected.unit or queued.rejected.unit:
        # The members' messages are written by an attempt alone.
        return (rejected, queued.message) if rejected == queued.rejected else None
    # With some plugins left out, only an attempt can give the right message for new reasons.
    if rejected.must_try or (
        rejected.reasons != queued.rejected.reasons and not framework.all_known
    ):
        return None
    return rejected, decision.status.message
