"""kubesched from Python: a cluster as a value, its questions as methods, and results as data."""

from kubesched.library.cluster import LoadedCluster, connect, load
from kubesched.library.parallel import WorkerError
from kubesched.library.results import (
    CapacityResult,
    CompareResult,
    ExplainResult,
    Result,
    SimulateResult,
)

__all__ = [
    "CapacityResult",
    "CompareResult",
    "ExplainResult",
    "LoadedCluster",
    "Result",
    "SimulateResult",
    "WorkerError",
    "connect",
    "load",
]
