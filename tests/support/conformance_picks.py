"""Finds out which volumes and devices kubesched reserves for a pod on a given node.

`explain` stops before Reserve, so this runs the scheduler itself and reads what it wrote. No
controller runs, just as none did in the recording.
"""

import copy

from kubesched import parse_quantity
from kubesched.devices import ResourceClaim
from kubesched.objects.features import DEFAULT_FEATURES
from kubesched.scheduler.config import load_config
from kubesched.simulate.simulation import Simulation

_DEFAULTS = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}


def volumes(objects, pod, config, node, features=DEFAULT_FEATURES):
    changed = _changes(objects, pod, config, node, features)
    return sorted(new.name for _, new in changed if new.KIND.name == "PersistentVolume")


def devices(objects, pod, config, node, features=DEFAULT_FEATURES):
    # VolumeBinding's PreBind comes first, and would wait for the volume controller.
    config = copy.deepcopy(config or _DEFAULTS)
    for profile in config.setdefault("profiles", [{}]):
        profile.setdefault("plugins", {})["preBind"] = {"disabled": [{"name": "VolumeBinding"}]}
    return {
        _key(new): devices_of(_allocation(new))
        for old, new in _changes(objects, pod, config, node, features)
        if _allocation(new) is not None and (old is None or _allocation(old) is None)
    }


def devices_of(allocation):
    results = allocation.get("devices", {}).get("results", [])
    return [
        "{request} {driver}/{pool}/{device}".format(**result)
        + "".join(
            f" {name}={parse_quantity(amount)}n"
            for name, amount in sorted(result.get("consumedCapacity", {}).items())
        )
        for result in results
    ]


def _key(claim):
    """As upstream's log has it."""
    return f"{claim.namespace}/<extended-resources>" if claim.extended_resources_of else claim.key


def _changes(objects, pod, config, node, features):
    with Simulation(load_config(config, features=features)) as simulation:
        api, loop = simulation.api, simulation.loop
        # A nomination steers the pod to upstream's node, which may have won a tie.
        for obj in [*objects, pod.patched({"status": {"nominatedNodeName": node}})]:
            api.restore(obj)
        loop.create_task(simulation.scheduler.run())
        loop.run_until(0.5, lambda: False)
        pairs = [(old, api.find(type(old), old.name, old.namespace)) for old in objects]
        known = {old.uid for old in objects}
        pairs += [(None, new) for new in api.objects(ResourceClaim) if new.uid not in known]
    return [(old, new) for old, new in pairs if new is not None and new is not old]


def _allocation(obj):
    return obj.raw.get("status", {}).get("allocation")
