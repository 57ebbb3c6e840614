"""Binds pods itself, to the node that it noted at Reserve. It has a mistake."""

from kubesched import Plugin

chosen = None


class OwnBinder(Plugin):
    def reserve(self, state, pod, node_name):
        global chosen
        chosen = node_name

    async def bind(self, state, pod, node_name):
        await self.handle.api.bind(pod, chosen)
