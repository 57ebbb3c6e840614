"""Profiles: scoring strategies, weights, plugins switched off, and plugins' arguments."""

from tests.differential.generator import nodes, spread

_RESOURCES = ["cpu", "memory", "ephemeral-storage", "hugepages-2Mi", "example.com/gpu"]
_SCORERS = [
    "TaintToleration",
    "NodeAffinity",
    "NodeResourcesFit",
    "PodTopologySpread",
    "InterPodAffinity",
    "NodeResourcesBalancedAllocation",
    "ImageLocality",
]
_FILTERS = ["NodeUnschedulable", "TaintToleration", "NodeAffinity", "NodePorts", "NodeResourcesFit"]


def add(draft):
    arguments = draft.maybe(
        0.55,
        NodeResourcesFit=_fit(draft),
        NodeResourcesBalancedAllocation={
            "resources": [{"name": name, "weight": 1} for name in draft.some(_RESOURCES, 1, 4)]
        },
        InterPodAffinity={
            "hardPodAffinityWeight": draft.one(0, 1, 30, 100),
            "ignorePreferredTermsOfExistingPods": draft.chance(0.5),
        },
        PodTopologySpread={
            "defaultingType": "List",
            **draft.maybe(0.8, defaultConstraints=spread.constraints(draft)),
        },
    ) | draft.maybe(0.25, NodeAffinity={"addedAffinity": nodes.node_affinity(draft)})
    profile = {
        "schedulerName": "default-scheduler",
        "plugins": _plugins(draft),
        "pluginConfig": [{"name": name, "args": args} for name, args in arguments.items()],
    }
    draft.config = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "profiles": [profile],
    }


def _plugins(draft):
    def weighted():
        return [{"name": name, "weight": draft.randint(0, 9)} for name in draft.some(_SCORERS)]

    def named(names):
        return [{"name": name} for name in draft.some(names)]

    return draft.maybe(
        0.4,
        multiPoint=draft.maybe(0.6, enabled=weighted(), disabled=named(_SCORERS)),
        score={"disabled": draft.one(named(_SCORERS), []), "enabled": weighted()},
        filter={"disabled": named(_FILTERS)},
    ) | draft.maybe(0.15, postFilter={"disabled": [{"name": draft.one("*", "DefaultPreemption")}]})


def _fit(draft):
    strategy = {
        "type": draft.one("LeastAllocated", "MostAllocated", "RequestedToCapacityRatio"),
        "resources": [
            {"name": name, "weight": draft.randint(1, 9)} for name in draft.some(_RESOURCES, 1, 4)
        ],
    }
    if strategy["type"] == "RequestedToCapacityRatio":
        points = sorted(draft.some(range(101), 1, 5))
        shape = [{"utilization": point, "score": draft.randint(0, 10)} for point in points]
        strategy["requestedToCapacityRatio"] = {"shape": shape}
    ignored = draft.maybe(
        0.3, ignoredResources=["example.com/gpu"], ignoredResourceGroups=["vendor.test"]
    )
    return {"scoringStrategy": strategy, **ignored}
