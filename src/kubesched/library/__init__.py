"""kubesched from Python: a cluster as a value, its questions as methods, and results as data."""

from kubesched.library.cluster import LoadedCluster, connect, load
from kubesched.library.results import (
    CapacityResult,
    CompareResult,
    ExplainResult,
    ResilienceResult,
    Result,
    SimulateResult,
)
from kubesched.questions.runs import WorkerError

__all__ = [
    "CapacityResult",
    "CompareResult",
    "ExplainResult",
    "LoadedCluster",
    "ResilienceResult",
    "Result",
    "SimulateResult",
    "WorkerError",
    "connect",
    "load",
]
