"""Requests in all their forms: sidecars, overhead, pod-level, resized, extended."""

_ROOM = {
    "cpu": ["2", "3500m", "8", "16", "64"],
    "memory": ["4Gi", "7777777777", "16G", "64Gi", "1Ti"],
    "pods": ["3", "6", "110", "110", "110"],
}
_OPTIONAL_ROOM = {
    "ephemeral-storage": ["50Gi", "200G"],
    "hugepages-2Mi": ["0", "1Gi"],
    "example.com/gpu": ["0", "1", "4", "8"],
    "vendor.test/nic": ["2", "10"],
}
_REQUESTS = {
    "cpu": ["0", "1m", "0.0005", "50e-3", "333m", "500m", "1", "1.5", "3"],
    "memory": ["0", "1500m", "128M", "200Mi", "249561087", "1.5Gi", "3G", "6Gi"],
}
_FIXED_REQUESTS = {
    "ephemeral-storage": ["0", "10Gi", "60Gi"],
    "hugepages-2Mi": ["128Mi", "512Mi"],
    "example.com/gpu": ["0", "1", "2"],
    "vendor.test/nic": ["1", "3"],
}


def add(draft):
    for node in draft.nodes:
        room = draft.labels(_ROOM, 0.99) | draft.labels(_OPTIONAL_ROOM, 0.7)
        node["status"] |= {"allocatable": room, "capacity": room}
    for pod in draft.pods(probes=1, others=0.7):
        _shape(draft, pod["spec"])
    for pod in draft.bound:
        if draft.chance(0.2):
            _resize(draft, pod)


def _shape(draft, spec):
    spec["containers"][0]["resources"] = _resources(draft)
    spec["containers"] += [_container(draft, f"extra-{i}") for i in range(draft.one(0, 0, 1, 2))]
    spec["initContainers"] = [
        _container(draft, f"init-{i}") | draft.maybe(0.5, restartPolicy="Always")
        for i in range(draft.one(0, 0, 0, 1, 3))
    ]
    if draft.chance(0.15):
        spec["overhead"] = draft.labels({"cpu": ["250m", "100u"], "memory": ["120Mi"]}, 0.8)
    if draft.chance(0.15):
        # The server wants pod-level requests to cover those of the containers.
        for container in spec["containers"] + spec["initContainers"]:
            container["resources"] = {
                "requests": draft.labels({"cpu": ["100m"], "memory": ["1M"]}, 0.4)
            }
        amounts = draft.labels({"cpu": ["1", "2500m"], "memory": ["1Gi", "5G"]}, 0.7)
        spec["resources"] = {draft.one("requests", "requests", "limits"): amounts}


def _container(draft, name):
    return {"name": name, "image": "pause:3", "resources": _resources(draft)}


def _resources(draft):
    requests = draft.labels(_REQUESTS, 0.75)
    limits = draft.labels(_FIXED_REQUESTS, 0.1) if requests else {}
    if draft.chance(0.1):
        return {"limits": requests | limits}
    return {"requests": requests | limits, "limits": limits}


def _resize(draft, pod):
    for containers, statuses in (
        ("containers", "containerStatuses"),
        ("initContainers", "initContainerStatuses"),
    ):
        pod["status"][statuses] = [
            {"name": container["name"], "image": container["image"]}
            | draft.maybe(0.8, resources={"requests": draft.labels(_REQUESTS, 0.8)})
            | draft.maybe(0.6, allocatedResources=draft.labels(_REQUESTS, 0.8))
            for container in pod["spec"].get(containers, [])
        ]
    if draft.chance(0.5):
        reason = draft.one("Infeasible", "Deferred")
        pod["status"]["conditions"] = [
            {"type": "PodResizePending", "status": "True", "reason": reason}
        ]
