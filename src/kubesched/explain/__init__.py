"""Why a pod is pending, or why it lands where it does."""

from kubesched.explain.evaluator import Evaluator
from kubesched.explain.results import Evaluation

__all__ = ["Evaluation", "Evaluator"]
