"""Deciding, the scheduling and binding cycles, the routing of changes, and profiles."""

from kubesched.scheduler.decide import Decision
from kubesched.scheduler.host import Observer
from kubesched.scheduler.scheduler import Scheduler

__all__ = ["Decision", "Observer", "Scheduler"]
