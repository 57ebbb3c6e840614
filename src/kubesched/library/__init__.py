"""kubesched from Python: a cluster as a value, its questions as methods, and results as data."""

from kubesched.library.cluster import LoadedCluster, connect, load
from kubesched.library.results import (
    CapacityResult,
    CompareResult,
    ConsolidateResult,
    ExplainResult,
    ResilienceResult,
    Result,
    SimulateResult,
    SizeResult,
)
from kubesched.questions.runs import WorkerError

__all__ = [
    "CapacityResult",
    "CompareResult",
    "ConsolidateResult",
    "ExplainResult",
    "LoadedCluster",
    "ResilienceResult",
    "Result",
    "SimulateResult",
    "SizeResult",
    "WorkerError",
    "connect",
    "load",
]
