"""Tries the plugins on a sample of the cluster's pods, so that a broken one never takes the Lease.

Each try is a transaction that is undone. It ends with the scores, so a plugin that fails only at
Reserve or later is not found.
"""

import random
from collections import Counter, defaultdict

from kubesched.explain.evaluator import just_arrived
from kubesched.framework.hooks import Hook
from kubesched.framework.runtime import Framework
from kubesched.framework.status import Code
from kubesched.objects import Pod
from kubesched.scheduler.decide import Decision, decide
from kubesched.scheduler.host import PluginHost

SAMPLE_SIZE = 20
_PODS_PER_WORKLOAD = 2
_POINTS = ("PreEnqueue", "PreFilter", "Filter", "PreScore", "Score", "ScoreExtensionNormalize")


async def find_broken_plugin(host: PluginHost) -> str | None:
    """What is wrong, if a plugin raises on every sampled pod that gets as far as it."""
    for framework in host.frameworks.values():
        # A task from `setup` begins only with the Lease, and may load what its plugin lacks.
        excused = host.plugins_with_held_tasks()
        suspects = {
            hook
            for hook in framework.hooks
            if hook.point in _POINTS and not hook.built_in and hook.plugin not in excused
        }
        if not suspects:
            continue
        pods = list(host.cluster.objects(Pod))
        own = [pod for pod in pods if host.framework_for(pod) is framework]
        for hook, errors in (await _failures(framework, suspects, _sample(own or pods))).items():
            # One pod may just be odd.
            if len(errors) > 1 or await _failures(framework, {hook}, [_plain_pod(framework)]):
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


async def _failures(
    framework: Framework, suspects: set[Hook], pods: list[Pod]
) -> dict[Hook, list[str]]:
    """The errors of each suspect that raised, and that worked for none of the pods."""
    activity = framework.services.activity
    errors: dict[Hook, list[str]] = defaultdict(list)
    for pod in pods:
        activity.last_to_raise = None
        async with just_arrived(framework, pod) as arrival:
            if (status := framework.requeueing.gate(arrival)) is None:
                decision = await decide(framework, arrival, preview=False)
                status = decision.status
                suspects = {hook for hook in suspects if not _has_worked(hook, decision)}
        if status.code is Code.ERROR:
            if activity.last_to_raise is None:
                # An extender or a plugin's backend is down, for every other replica as well.
                return {}
            errors[activity.last_to_raise].append(status.message)
        if not suspects:
            break
    return {hook: messages for hook, messages in errors.items() if hook in suspects}


def _has_worked(hook: Hook, decision: Decision) -> bool:
    """A pod that never got as far as the hook says nothing about it."""
    if hook.point == "PreFilter":
        return decision.search is not None
    if hook.point == "Filter":
        return bool(decision.node) or hook.name in decision.rejected.plugins
    return hook.point == "PreEnqueue" or decision.scores is not None


def _plain_pod(framework: Framework) -> Pod:
    metadata = {"name": "plugin-check", "namespace": "default", "uid": "plugin-check"}
    spec = {"schedulerName": framework.name, "containers": [{"name": "main", "image": "main"}]}
    return Pod.from_dict({"metadata": metadata, "spec": spec})
