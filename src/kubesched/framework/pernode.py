"""Runs a plugin that is written for one node at a time over many nodes."""

import asyncio
import inspect
from typing import Any

from kubesched.cluster import Nodes
from kubesched.framework.cyclestate import CycleState
from kubesched.framework.hooks import Hook
from kubesched.framework.status import Status
from kubesched.objects import Pod


async def ask_each(
    hook: Hook, state: CycleState, pod: Pod, nodes: Nodes, parallelism: int
) -> list[Any] | Status:
    """One result per node, or an Error status. All the calls share one deadline."""
    function = hook.function

    def in_turn(state: CycleState) -> list[Any]:
        return [function(state, pod, node) for node in nodes]

    async def side_by_side(state: CycleState) -> list[Any]:
        results: list[Any] = [None] * len(nodes)
        waiting = enumerate(nodes)

        async def work() -> None:
            for position, node in waiting:
                try:
                    results[position] = await function(state, pod, node)
                except SystemExit as error:
                    # In a task of its own, this would stop the event loop.
                    raise RuntimeError(f"the plugin called exit({error})") from error

        workers = [asyncio.create_task(work()) for _ in range(min(parallelism, len(nodes)))]
        try:
            await asyncio.gather(*workers)
        finally:
            for worker in workers:
                worker.cancel()
        return results

    ask = side_by_side if inspect.iscoroutinefunction(function) else in_turn
    results: list[Any] | Status = await hook.run(state, function=ask)
    return results
