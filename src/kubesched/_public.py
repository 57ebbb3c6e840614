"""The names that `kubesched` exports, which it imports only when one is asked for."""

from kubesched.cluster import (
    Amounts,
    BoolArray,
    Cache,
    ClusterView,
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
from kubesched.framework.cause import Cause
from kubesched.framework.cyclestate import CycleState, StateKey
from kubesched.framework.diagnosis import Diagnosis, no_nodes_message
from kubesched.framework.handle import Handle
from kubesched.framework.hints import Action, Hint
from kubesched.framework.plugin import Plugin, PluginArgs
from kubesched.framework.scoring import MAX_SCORE, scale_scores
from kubesched.framework.status import Code, PluginError, PostFilterResult, Rejection, Status
from kubesched.framework.waiting import WaitingPod
from kubesched.objects import (
    Kind,
    LabelSelector,
    Namespace,
    Node,
    Object,
    Pod,
    Quantity,
    Selector,
    Struct,
    Taint,
    compile_selector,
    format_amount,
    parse_amount,
)

__all__ = [
    "MAX_SCORE",
    "Action",
    "Amounts",
    "ApiError",
    "BoolArray",
    "Cache",
    "Cause",
    "ClusterView",
    "Code",
    "CycleState",
    "Diagnosis",
    "Handle",
    "Hint",
    "IntArray",
    "Kind",
    "LabelSelector",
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
    "Quantity",
    "Rejection",
    "Selector",
    "SelectorIndex",
    "StateKey",
    "Status",
    "Store",
    "Struct",
    "Taint",
    "Tally",
    "Values",
    "WaitingPod",
    "compile_selector",
    "fingerprint",
    "format_amount",
    "log",
    "no_nodes_message",
    "parse_amount",
    "scale_scores",
]
