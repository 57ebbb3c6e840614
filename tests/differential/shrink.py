"""Cuts a generated case down to the little that a difference needs."""

import copy
import time

# Taking these away would break what the generator promises: that upstream has one answer.
_KEPT = {"uid", "name", "namespace", "startTime", "nodeName", "priority", "containers"}
_KEPT_ON_NOMINEES = {"nodeSelector", "preemptionPolicy"}


def shrink(draft, probe, still_differs, seconds):
    """Returns a smaller case with that one probe, for which `still_differs` holds."""
    deadline = time.monotonic() + seconds
    alone = draft | {
        "probes": [p for p in draft["probes"] if p["pod"]["metadata"]["name"] == probe]
    }

    def holds(candidate):
        return time.monotonic() < deadline and still_differs(candidate)

    if not holds(alone):
        return draft
    return _drop_fields(_drop_objects(alone, holds), holds)


def _drop_objects(case, holds):
    """Tries to do without halves of the objects, then quarters, and so on."""
    size = len(case["objects"])
    while size:
        start = 0
        while start < len(case["objects"]):
            objects = case["objects"]
            candidate = case | {
                "objects": _without_orphans(objects[:start] + objects[start + size :])
            }
            if holds(candidate):
                case = candidate
            else:
                start += size
        size //= 2
    return case


def _without_orphans(objects):
    nodes = {None} | {obj["metadata"]["name"] for obj in objects if obj["kind"] == "Node"}
    return [obj for obj in objects if obj["kind"] != "Pod" or obj["spec"].get("nodeName") in nodes]


def _drop_fields(case, holds):
    owners = [("probes", 0, "pod"), *(("objects", i) for i in range(len(case["objects"])))]
    paths = [("config",)] if case["config"] else []
    for owner in owners:
        obj = _at(case, owner)
        kept = _KEPT | (
            _KEPT_ON_NOMINEES if obj["metadata"]["name"].startswith("nominee") else set()
        )
        for part in ("metadata", "spec", "status"):
            paths += [(*owner, part, key) for key in obj.get(part, {}) if key not in kept]
    for *parent, key in paths:
        candidate = copy.deepcopy(case)
        if parent:
            del _at(candidate, parent)[key]
        else:
            candidate[key] = None
        if holds(candidate):
            case = candidate
    return case


def _at(value, path):
    for step in path:
        value = value[step]
    return value
