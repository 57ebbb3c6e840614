"""All-or-nothing gangs, from the PodGroups of scheduler-plugins and of Volcano."""

from kubesched.plugins.coscheduling.plugin import Coscheduling

__all__ = ["Coscheduling"]
