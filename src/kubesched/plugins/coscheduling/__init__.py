"""All-or-nothing gangs, from the PodGroups of kubernetes-sigs/scheduler-plugins."""

from kubesched.plugins.coscheduling.plugin import Coscheduling

__all__ = ["Coscheduling"]
