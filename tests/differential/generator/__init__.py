"""Makes random clusters and probes. A case's name, such as `spread-7-3`, is also its seed.

It stays clear of the cases in which kubesched differs on purpose: no budget has an empty
selector, no request overflows, all nodes give an image the same size, and no two bound pods hold
the same host port. It also leaves upstream no ties to break at random: start times and volume
sizes are all distinct.
"""

from tests.differential.generator import (
    affinity,
    config,
    devices,
    gated_devices,
    nodes,
    preemption,
    resources,
    spread,
    volumes,
)
from tests.differential.generator.draft import Draft

# Each family's features, with the chance that a case has the feature.
FAMILIES = {
    "resources": {resources: 1, preemption: 0.2},
    "nodes": {nodes: 1, preemption: 0.2},
    "spread": {nodes: 0.4, spread: 1, preemption: 0.3},
    "affinity": {affinity: 1, preemption: 0.3},
    "config": {resources: 1, nodes: 0.5, spread: 0.7, affinity: 0.6, config: 1},
    "preemption": {resources: 0.3, nodes: 0.3, spread: 0.5, affinity: 0.5, preemption: 1},
    "volumes": {volumes: 1, preemption: 0.4},
    "dra": {devices: 1, preemption: 0.3},
    "mixed": dict.fromkeys((resources, nodes, spread, affinity, volumes, devices, preemption), 0.7),
}
GATED_FAMILY = "gateddra"
"""Only on request, since it needs `gated_devices.GATES`."""
PROBES_PER_CASE = 20


def generate(name, release="1.34", gates=None):
    """Returns a case whose objects have not been through an API server and that expects nothing."""
    draft = Draft(name, release, gates or {})
    family = (FAMILIES | {GATED_FAMILY: {gated_devices: 1}})[name.partition("-")[0]]
    features = [feature for feature, chance in family.items() if draft.chance(chance)]
    if devices in features and not draft.features.dynamic_resources:
        features.remove(devices)
    draft.populate(PROBES_PER_CASE, nominees=config not in features)
    for feature in features:
        # The more rules a pod has, the less often it fits anywhere and gets scored.
        draft.share = min(1, 2 / len(features))
        feature.add(draft)
    return draft.case()
