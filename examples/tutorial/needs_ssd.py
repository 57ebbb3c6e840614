"""Pods wait for a node with the label disk=ssd."""

from kubesched import Action, Hint, Node, Plugin, Status


class NeedsSsd(Plugin):
    def events_to_register(self):
        return [Hint(Node, Action.ADD | Action.UPDATE_NODE_LABEL)]

    def filter_node(self, state, pod, node):
        if node.labels.get("disk") != "ssd":
            return Status.unresolvable("node(s) had no SSD")
        return None
