"""The names that `kubesched` exports, which it imports only when one is asked for."""

from kubesched.cluster import (
    BoolArray,
    Cache,
    Cluster,
    IntArray,
    NodeInfo,
    Nodes,
    PlacedPods,
    PodSet,
    SelectorIndex,
    Store,
    Tally,
    Values,
    fingerprint,
)
from kubesched.framework import log
from kubesched.framework.api import ApiError
from kubesched.framework.cyclestate import CycleState, StateKey
from kubesched.framework.diagnosis import Diagnosis, no_nodes_message
from kubesched.framework.handle import Handle
from kubesched.framework.hints import Action, Hint
from kubesched.framework.plugin import Plugin, PluginArgs
from kubesched.framework.scoring import MAX_SCORE, scale_scores
from kubesched.framework.status import Cause, Code, PluginError, PostFilterResult, Rejection, Status
from kubesched.framework.waiting import WaitingPod
from kubesched.objects import Kind, Namespace, Node, Object, Pod, Selector, Struct

__all__ = [
    "MAX_SCORE",
    "Action",
    "ApiError",
    "BoolArray",
    "Cache",
    "Cause",
    "Cluster",
    "Code",
    "CycleState",
    "Diagnosis",
    "Handle",
    "Hint",
    "IntArray",
    "Kind",
    "Namespace",
    "Node",
    "NodeInfo",
    "Nodes",
    "Object",
    "PlacedPods",
    "Plugin",
    "PluginArgs",
    "PluginError",
    "Pod",
    "PodSet",
    "PostFilterResult",
    "Rejection",
    "Selector",
    "SelectorIndex",
    "StateKey",
    "Status",
    "Store",
    "Struct",
    "Tally",
    "Values",
    "WaitingPod",
    "fingerprint",
    "log",
    "no_nodes_message",
    "scale_scores",
]
