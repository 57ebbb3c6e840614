"""The scheduling cycle, the binding cycle, the routing of changes, and profiles."""

from kubesched.scheduler.observer import Decision, Observer
from kubesched.scheduler.scheduler import Scheduler

__all__ = ["Decision", "Observer", "Scheduler"]
