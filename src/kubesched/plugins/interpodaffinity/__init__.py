"""Draws a pod to the domains of some pods and keeps it from those of others."""
