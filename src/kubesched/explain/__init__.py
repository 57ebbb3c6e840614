"""One pod's decision as data, and the flight recorder: what a live scheduler needs of it too."""

from kubesched.explain.evaluator import Evaluator
from kubesched.explain.results import Evaluation

__all__ = ["Evaluation", "Evaluator"]
