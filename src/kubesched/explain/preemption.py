"""Why evicting other pods would not make room."""

from kubesched.framework.diagnosis import Diagnosis
from kubesched.framework.runtime import Framework
from kubesched.framework.status import Code, Status
from kubesched.objects import Pod

ALREADY_DONE = "it has been done already, and the victims are still terminating"


def why_no_preemption(framework: Framework, pod: Pod, diagnosis: Diagnosis, status: Status) -> str:
    """The end of a sentence that starts "Preemption cannot help:". `status` is PostFilter's."""
    if "DefaultPreemption" not in framework.profile.points["postFilter"]:
        return status.message or "the profile does not preempt"
    if pod.spec.preemption_policy == "Never":
        return "the pod's preemptionPolicy is Never"
    if "terminating pod on the nominated node" in status.message:
        return ALREADY_DONE
    candidates = diagnosis.nodes.select(diagnosis.resolvable)
    if not candidates:
        return "evicting pods would not remove these causes"
    if not len(candidates.pods_below(pod.priority).ids):
        return f"no pod in its way has a priority below its {pod.priority}"
    if status.code is not Code.UNSCHEDULABLE and status.message:
        return status.message
    return f"it would not fit even with all pods below its priority of {pod.priority} gone"
