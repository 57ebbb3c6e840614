"""Packs GPUs, so that whole machines stay free for large jobs, while it spreads CPU."""

import numpy as np

from kubesched import MAX_SCORE, Plugin, PluginArgs


class GpuPacker(Plugin):
    class Args(PluginArgs):
        resource: str = "nvidia.com/gpu"
        gpu_share: int = 80
        """How many of the 100 points go by GPUs. The rest go by CPU."""

        def faults(self):
            if not 0 <= self.gpu_share <= MAX_SCORE:
                yield "gpuShare: must be from 0 to 100"

    def score(self, state, pod, nodes):
        gpu, share = self.args.resource, self.args.gpu_share
        # A pod that needs no GPU should not use up the CPU beside the free ones.
        packed = fullness(pod, nodes, gpu) if pod.requests.get(gpu) else nodes.free(gpu) <= 0
        spread = 1 - fullness(pod, nodes, "cpu")
        return share * packed + (MAX_SCORE - share) * spread


def fullness(pod, nodes, resource):
    """From 0 to 1 for each node, with the pod on it."""
    wanted = nodes.requested(resource) + pod.requests.get(resource, 0)
    return np.minimum(wanted / np.maximum(nodes.allocatable(resource), 1), 1)
