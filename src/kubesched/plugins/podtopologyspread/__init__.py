"""Spreads the pods that a selector matches evenly over zones, hosts or other domains."""
