"""Tries the plugins on a sample of the cluster's pods, so that a broken one never takes the Lease.

Each try is a transaction that is undone. It ends with the scores, so a plugin that fails only at
Reserve or later is not found.
"""

import random
from collections import Counter, defaultdict

from kubesched.explain.evaluator import just_arrived
from kubesched.framework.hooks import Hook
from kubesched.framework.plugin import is_built_in
from kubesched.framework.runtime import Framework
from kubesched.framework.status import Code
from kubesched.objects import Pod
from kubesched.scheduler.decide import decide
from kubesched.scheduler.host import PluginHost

SAMPLE_SIZE = 20
_PODS_PER_WORKLOAD = 2


async def find_broken_plugin(host: PluginHost) -> str | None:
    """What is wrong, if a plugin raises on every sampled pod that gets as far as it."""
    for framework in host.frameworks.values():
        if all(is_built_in(type(plugin)) for plugin in framework.plugins.values()):
            continue
        pods = list(host.cluster.objects(Pod))
        own = [pod for pod in pods if host.framework_for(pod) is framework]
        for hook, errors in (await _failures(framework, _sample(own or pods))).items():
            # Its task begins only with the Lease, and may load what the plugin lacks.
            if hook.plugin in host.plugins_with_held_tasks():
                continue
            # One pod may just be odd.
            if len(errors) > 1 or hook in await _failures(framework, [_plain_pod(framework)]):
                return f"plugin {hook} raises on every pod that it was tried on: {errors[0]}"
    return None


def _sample(pods: list[Pod]) -> list[Pod]:
    """Up to half pending pods and half bound ones, other ones each time."""
    taken: Counter[str] = Counter()
    pending, bound = list[Pod](), list[Pod]()
    for pod in random.sample(pods, len(pods)):
        half, workload = bound if pod.spec.node_name else pending, (pod.controller or pod).uid
        if len(half) < SAMPLE_SIZE // 2 and taken[workload] < _PODS_PER_WORKLOAD:
            taken[workload] += 1
            half.append(pod)
    return pending + bound


async def _failures(framework: Framework, pods: list[Pod]) -> dict[Hook, list[str]]:
    """The errors of each hook that raised, and that worked for none of the pods."""
    activity = framework.services.activity
    errors: dict[Hook, list[str]] = defaultdict(list)
    worked: set[Hook] = set()
    for pod in pods:
        activity.last_to_raise = None
        async with just_arrived(framework, pod) as arrival:
            status, passed = framework.requeueing.gate(arrival), set[str]()
            if status is None:
                decision = await decide(framework, arrival, preview=False)
                if decision.scores is not None:
                    return {}
                status, passed = decision.status, {"PreEnqueue"}
                passed |= {"PreFilter", "Filter"} if decision.node else set()
                passed |= {"PreFilter"} if decision.search else set()
                rejectors = decision.rejected.plugins
                worked.update(h for h in framework.filtering.filters if h.name in rejectors)
        worked.update(hook for hook in framework.hooks if hook.point in passed)
        if status.code is Code.ERROR:
            if activity.last_to_raise is None:
                # An extender or a plugin's backend is down, for every other replica as well.
                return {}
            errors[activity.last_to_raise].append(status.message)
    return {hook: messages for hook, messages in errors.items() if hook not in worked}


def _plain_pod(framework: Framework) -> Pod:
    metadata = {"name": "plugin-check", "namespace": "default", "uid": "plugin-check"}
    spec = {"schedulerName": framework.name, "containers": [{"name": "main", "image": "main"}]}
    return Pod.from_dict({"metadata": metadata, "spec": spec})
