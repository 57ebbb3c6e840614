"""Binds a pod through the API server."""

import math

from kubesched import ApiError, CycleState, Plugin, Pod, Status


class DefaultBinder(Plugin):
    # A bind that has no answer yet may still succeed, so a timeout must not free the pod's room.
    timeout = math.inf

    async def bind(self, state: CycleState, pod: Pod, node_name: str) -> Status | None:
        try:
            await self.handle.api.bind(pod, node_name)
        except ApiError as error:
            return Status.error(str(error))
        return None
