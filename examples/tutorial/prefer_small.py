"""Gives a few points to nodes with no more than 4 CPUs."""

from kubesched import Plugin


class PreferSmall(Plugin):
    def score(self, state, pod, nodes):
        return 20 * (nodes.allocatable("cpu") <= 4000)
