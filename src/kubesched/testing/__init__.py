"""The test kit for plugins."""

from kubesched.testing.builders import node, pod
from kubesched.testing.cluster import Cluster

__all__ = ["Cluster", "node", "pod"]
