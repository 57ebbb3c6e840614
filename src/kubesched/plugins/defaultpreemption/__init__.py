"""Makes room for a pod by evicting pods of lower priority."""

from kubesched.plugins.defaultpreemption.plugin import DefaultPreemption

__all__ = ["DefaultPreemption"]
