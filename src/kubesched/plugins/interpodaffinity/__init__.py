"""Draws a pod to the domains of some pods and keeps it from those of others."""

from kubesched.plugins.interpodaffinity.plugin import InterPodAffinity

__all__ = ["InterPodAffinity"]
