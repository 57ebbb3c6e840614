"""DynamicResources: allocates the devices that a pod's ResourceClaims ask for."""

from kubesched import CycleState, Diagnosis, Nodes, Plugin, Pod, PostFilterResult, StateKey, Status

_STARTED: StateKey[bool] = StateKey("DynamicResources", clone=None)
_NO_CLAIMS = PostFilterResult(Status.unschedulable("no new claims to deallocate"))
_NO_STATE = PostFilterResult(Status.error("not found"))


class DynamicResources(Plugin):
    many_worlds = True

    def sharing_key(self, pod: Pod) -> object:
        return pod.uid if pod.spec.resource_claims else ()

    def pre_filter(self, state: CycleState, pod: Pod, nodes: Nodes) -> Status:
        state[_STARTED] = True
        return Status.skip()

    def post_filter(self, state: CycleState, pod: Pod, diagnosis: Diagnosis) -> PostFilterResult:
        return _NO_CLAIMS if _STARTED in state else _NO_STATE

    preview_post_filter = post_filter
