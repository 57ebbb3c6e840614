"""The plugins that ship. They reach the scheduler only through the public API."""

from kubesched import Features, Plugin
from kubesched.plugins.capacityscheduling import CapacityScheduling
from kubesched.plugins.coscheduling import Coscheduling
from kubesched.plugins.defaultbinder import DefaultBinder
from kubesched.plugins.defaultpreemption import DefaultPreemption
from kubesched.plugins.dynamicresources.plugin import DynamicResources
from kubesched.plugins.gpupacking import GpuPacking
from kubesched.plugins.imagelocality import ImageLocality
from kubesched.plugins.interpodaffinity.plugin import InterPodAffinity
from kubesched.plugins.nodeports import NodePorts
from kubesched.plugins.noderesources import NodeResourcesBalancedAllocation, NodeResourcesFit
from kubesched.plugins.nodeselection import (
    NodeAffinity,
    NodeDeclaredFeatures,
    NodeName,
    NodeUnschedulable,
    TaintToleration,
)
from kubesched.plugins.podtopologyspread.plugin import PodTopologySpread
from kubesched.plugins.queueing import FairShare, PrioritySort, SchedulingGates
from kubesched.plugins.volumes.binding import VolumeBinding
from kubesched.plugins.volumes.limits import NodeVolumeLimits
from kubesched.plugins.volumes.restrictions import VolumeRestrictions
from kubesched.plugins.volumes.zone import VolumeZone

_DEFAULTS: list[tuple[type[Plugin], int]] = [
    (SchedulingGates, 1),
    (PrioritySort, 1),
    (NodeUnschedulable, 1),
    (NodeName, 1),
    (TaintToleration, 3),
    (NodeAffinity, 2),
    (NodePorts, 1),
    (NodeResourcesFit, 1),
    (VolumeRestrictions, 1),
    (NodeVolumeLimits, 1),
    (VolumeBinding, 1),
    (VolumeZone, 1),
    (PodTopologySpread, 2),
    (InterPodAffinity, 2),
    (DynamicResources, 1),
    (DefaultPreemption, 1),
    (NodeResourcesBalancedAllocation, 1),
    (ImageLocality, 1),
    (DefaultBinder, 1),
    (NodeDeclaredFeatures, 1),
]

_OPTIONAL: list[type[Plugin]] = [Coscheduling, CapacityScheduling, FairShare, GpuPacking]
SHIPPED = [plugin for plugin, _ in _DEFAULTS] + _OPTIONAL


def default_weights(features: Features) -> dict[str, int]:
    """The default profile, in order."""
    weights = {plugin.name: weight for plugin, weight in _DEFAULTS}
    if features.prioritized_list_score:
        weights[DynamicResources.name] = 2
    if not features.dynamic_resources:
        del weights[DynamicResources.name]
    if not features.node_declared_features:
        del weights[NodeDeclaredFeatures.name]
    if features.node_name_filters_first:
        weights = {NodeName.name: 1} | weights
    return weights
