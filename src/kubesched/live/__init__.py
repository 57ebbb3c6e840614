"""Runs a scheduler on a real cluster, and reads one for the commands that only look."""
