"""The test kit for plugins."""

from kubesched.testing.builders import node, pod
from kubesched.testing.check import check_plugin
from kubesched.testing.checks.report import CheckFailed, Report
from kubesched.testing.cluster import Cluster

__all__ = ["CheckFailed", "Cluster", "Report", "check_plugin", "node", "pod"]
