"""Finds out, without an attempt, whether a pod that a hint woke could now fit or preempt."""

from kubesched.framework.cyclestate import Attempt, CycleState
from kubesched.framework.status import Code, PluginError
from kubesched.queue import QueuedPod, Rejected
from kubesched.scheduler.algorithm import find_feasible


async def recheck(queued: QueuedPod) -> tuple[Rejected, str] | None:
    """Who rejects the pod now, with the message; None if it deserves an attempt.

    Only plugins with a sharing key are asked, since only they are known to answer alike for
    the pod's whole group, and without side effects. Leaving the others out can only make
    more nodes feasible, so when in doubt the pod is tried.
    """
    framework, pod = queued.framework, queued.pod
    cluster = framework.services.cluster
    if not cluster.nodes or cluster.nominated_node(pod) or pod.terminating:
        return None
    state = CycleState(Attempt(known_only=True))
    try:
        search = await find_feasible(framework, state, pod)
    except PluginError:
        return None
    if search.feasible:
        return None
    outcome = await framework.preview_post_filter(state, pod, search.diagnosis)
    if outcome is None or outcome.status.code is Code.SUCCESS:
        return None
    if outcome.status.code is Code.ERROR and not search.pre_filter.rejections:
        return None
    rejected = search.rejected(state)
    # With some plugins left out, only an attempt can give the right message for new causes.
    if rejected.must_try or (rejected.causes != queued.rejected.causes and not framework.all_known):
        return None
    return rejected, search.message(outcome)
