"""Why a pod is pending, or why it lands where it does."""

from kubesched.explain.evaluation import Evaluation
from kubesched.explain.evaluator import Evaluator

__all__ = ["Evaluation", "Evaluator"]
