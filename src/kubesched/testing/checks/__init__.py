"""Runs a plugin on the real core, in the situations that bring out the classic mistakes."""
