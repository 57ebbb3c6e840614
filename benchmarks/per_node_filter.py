from kubesched import Plugin, Status


class ReservedPool(Plugin):
    """Keeps one pool of nodes for pods that have the team's label."""

    def filter_node(self, state, pod, node):
        if node.labels.get("pool") == "pool-0" and pod.labels.get("team") != "research":
            return Status.unresolvable("node(s) are reserved for research")
        return None
