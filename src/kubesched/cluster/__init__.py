"""What the scheduler believes: node columns, the pod index, assumed and nominated pods."""

from kubesched.cluster.amounts import Amounts
from kubesched.cluster.cache import Cache, fingerprint
from kubesched.cluster.cluster import ClusterView
from kubesched.cluster.columns import BoolArray, IntArray, Values
from kubesched.cluster.nodetable import NodeMask
from kubesched.cluster.podsets import PodSet, Tally
from kubesched.cluster.selectorindex import SelectorIndex
from kubesched.cluster.state import Change, ClusterState
from kubesched.cluster.store import Store
from kubesched.cluster.transaction import Transaction
from kubesched.cluster.view import NodeInfo, Nodes, PlacedPods

__all__ = [
    "Amounts",
    "BoolArray",
    "Cache",
    "Change",
    "ClusterState",
    "ClusterView",
    "IntArray",
    "NodeInfo",
    "NodeMask",
    "Nodes",
    "PlacedPods",
    "PodSet",
    "SelectorIndex",
    "Store",
    "Tally",
    "Transaction",
    "Values",
    "fingerprint",
]
