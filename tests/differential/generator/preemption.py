"""Priorities, full nodes and disruption budgets."""

_PRIORITIES = [-10, 0, 0, 1, 5, 5, 100, 1000]
_PREEMPTED = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}


def add(draft):
    for pod in draft.bound + draft.nominees:
        pod["spec"]["priority"] = draft.choice(_PRIORITIES)
        if "deletionTimestamp" in pod["metadata"] and draft.chance(0.7):
            pod["status"].setdefault("conditions", []).append(_PREEMPTED)
    for pod in draft.probes:
        pod["spec"]["priority"] = draft.one(0, 1, 5, 50, 100, 1000, 2000)
        pod["spec"] |= draft.maybe(0.06, preemptionPolicy="Never")
    if draft.chance(0.8):
        _crowd(draft)
    for index in range(draft.randint(0, 4)):
        disrupted = {
            pod["metadata"]["name"]: "2025-06-01T00:00:00Z" for pod in draft.some(draft.bound, 0, 3)
        }
        draft.add(
            "policy/v1",
            "PodDisruptionBudget",
            f"budget-{index}",
            draft.namespace(),
            spec={"minAvailable": 1, **draft.maybe(0.95, selector=draft.selector())},
            status={"disruptionsAllowed": draft.one(0, 0, 1, 2), "disruptedPods": disrupted},
        )


def _crowd(draft):
    """Leaves each node little more CPU than its pods use."""
    used = dict.fromkeys((node["metadata"]["name"] for node in draft.nodes), 0)
    for pod in draft.bound:
        used[pod["spec"]["nodeName"]] += _request(draft, pod)
    for pod in draft.probes + draft.nominees:
        _request(draft, pod)
    for node in draft.nodes:
        spare = draft.one(0, 0, 0, 200, 500)
        node["status"]["allocatable"]["cpu"] = f"{used[node['metadata']['name']] + spare}m"


def _request(draft, pod):
    millis = draft.one(200, 500, 1000, 1000, 2000)
    if "resources" not in pod["spec"]:
        pod["spec"]["containers"][0]["resources"] = {"requests": {"cpu": f"{millis}m"}}
    return millis
