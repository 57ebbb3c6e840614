from kubesched import Plugin, Status


class NoHints(Plugin):
    def events_to_register(self):
        return []

    def pre_filter(self, state, pod, nodes):
        if pod.name == "task-0" and not nodes.label("pool").present.any():
            return Status.unresolvable("there is no pool")
        return None
