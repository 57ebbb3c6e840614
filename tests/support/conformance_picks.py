"""Finds out which volumes and devices kubesched reserves for a pod on a given node.

`explain` stops before Reserve, so this runs the scheduler itself and reads what it wrote. No
controller runs, just as none did in the recording.
"""

from kubesched.simulate.simulation import Simulation


def picks(objects, pod, config, node):
    with Simulation(config) as simulation:
        api, loop = simulation.api, simulation.loop
        # A nomination steers the pod to upstream's node, which may have won a tie.
        for obj in [*objects, pod.patched({"status": {"nominatedNodeName": node}})]:
            api.restore(obj)
        loop.create_task(simulation.scheduler.run())
        loop.run_until(0.5, lambda: False)
        pairs = [(old, api.find(type(old), old.name, old.namespace)) for old in objects]
    changed = [(old.raw, new) for old, new in pairs if new not in (old, None)]
    return {
        "volumes": sorted(new.name for _, new in changed if new.KIND.name == "PersistentVolume"),
        "devices": {
            new.key: devices_of(_allocation(new.raw))
            for old, new in changed
            if _allocation(new.raw) and not _allocation(old)
        },
    }


def devices_of(allocation):
    results = allocation["devices"]["results"]
    return ["{request} {driver}/{pool}/{device}".format(**result) for result in results]


def _allocation(raw):
    return raw.get("status", {}).get("allocation")
