"""Keeps the nodes that have a `team` label for the pods of that team."""

from kubesched import Plugin, Status


class TeamNodes(Plugin):
    def filter_node(self, state, pod, node):
        owner = node.labels.get("team")
        if owner is not None and owner != pod.labels.get("team"):
            return Status.unresolvable("node(s) belong to another team")
        return None
