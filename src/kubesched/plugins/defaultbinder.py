"""Binds a pod through the API server."""

import math

from kubesched import ApiError, CycleState, Plugin, Pod, Status


class DefaultBinder(Plugin):
    # Giving up would free room that a bind with no answer may yet have taken.
    timeout = math.inf

    async def bind(self, state: CycleState, pod: Pod, node_name: str) -> Status | None:
        try:
            await self.handle.api.bind(pod, node_name)
        except ApiError as error:
            return Status.error(str(error))
        return None
