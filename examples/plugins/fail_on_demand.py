"""Fails at Filter or at Reserve when told to, to show what each costs."""

from kubesched import Plugin, PluginArgs, Status, log


class FailOnDemand(Plugin):
    class Args(PluginArgs):
        reject_everything: bool = False
        fail_reserve_on_node: str = ""

    def events_to_register(self):
        """No change in the cluster makes it think again."""
        return []

    def filter(self, state, pod, nodes):
        if self.args.reject_everything:
            return Status.unschedulable("node(s) were rejected on demand")
        return None

    def reserve(self, state, pod, node_name):
        log.info("Reserve", plugin=self.name, pod=pod.key, node=node_name)
        if node_name == self.args.fail_reserve_on_node:
            return Status.error(f"failed on demand on {node_name}")
        return None

    def unreserve(self, state, pod, node_name):
        log.info("Unreserve", plugin=self.name, pod=pod.key, node=node_name)
