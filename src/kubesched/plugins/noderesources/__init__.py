"""The plugins that weigh requests against what nodes have."""

from kubesched.plugins.noderesources.balanced import NodeResourcesBalancedAllocation
from kubesched.plugins.noderesources.fit import NodeResourcesFit

__all__ = ["NodeResourcesBalancedAllocation", "NodeResourcesFit"]
