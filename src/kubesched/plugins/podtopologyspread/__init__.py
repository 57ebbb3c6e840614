"""Spreads the pods that a selector matches evenly over zones, hosts or other domains."""

from kubesched.plugins.podtopologyspread.plugin import PodTopologySpread

__all__ = ["PodTopologySpread"]
