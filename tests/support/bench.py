"""Calls one filter plugin directly."""

from kubesched import CycleState, Status
from kubesched.explain.evaluator import Evaluator
from kubesched.framework import schema
from kubesched.scheduler.config import load_config

HEADER = {"apiVersion": schema.API_VERSION, "kind": schema.KIND}


class Bench:
    """One plugin on a cluster that nothing schedules."""

    def __init__(self, plugin, objects):
        evaluator = Evaluator(load_config(HEADER, []))
        self.cluster = evaluator.cluster
        (self.framework,) = evaluator.frameworks.values()
        hooks = self.framework.filtering.filters
        self.plugin = next(hook.plugin for hook in hooks if hook.name == plugin)
        for each in objects:
            self.put(each)

    def put(self, obj, deleted=False):
        self.cluster.apply(obj.patched({"metadata": {"uid": obj.key}}), deleted=deleted)

    def verdicts(self, probe, view):
        """The statuses of each node of a view; None if PreFilter skips."""
        state = CycleState()
        if self.plugin.pre_filter(state, probe, self.cluster.nodes) is Status.skip():
            return None
        rejections = self.plugin.filter(state, probe, view)
        return [[status for status, mask in rejections if mask[at]] for at in range(len(view))]

    def causes(self, probe):
        state = CycleState()
        self.plugin.pre_filter(state, probe, self.cluster.nodes)
        explain = self.plugin.explain_node
        return {each.name: list(explain(state, probe, each)) for each in self.cluster.nodes}
