"""What the scheduler believes: node columns, the pod index, assumed and nominated pods."""
# ruff: noqa: F401

from kubesched.cluster.amounts import Amounts
from kubesched.cluster.cache import Cache, fingerprint
from kubesched.cluster.columns import BoolArray, IntArray, Values
from kubesched.cluster.nodetable import NodeMask
from kubesched.cluster.podsets import PodSet, Tally
from kubesched.cluster.selectorindex import SelectorIndex
from kubesched.cluster.state import Change, ClusterState, ClusterView
from kubesched.cluster.store import Store
from kubesched.cluster.transaction import Transaction
from kubesched.cluster.view import NodeInfo, Nodes, PlacedPods
