"""Why a pod is pending, or why it lands where it does."""

import asyncio
from collections.abc import Iterable

from kubesched.explain.evaluation import Evaluation
from kubesched.explain.evaluator import Evaluator
from kubesched.objects import Object, Pod
from kubesched.scheduler.config import Config

__all__ = ["Evaluation", "Evaluator", "evaluate_pods"]


def evaluate_pods(
    objects: Iterable[Object], pods: Iterable[Pod], config: Config
) -> list[Evaluation]:
    """Each pod on its own, against the same objects."""

    async def evaluate() -> list[Evaluation]:
        evaluator = Evaluator(config)
        evaluator.load(objects)
        evaluator.background.start()
        return [await evaluator.evaluate(pod) for pod in pods]

    return asyncio.run(evaluate())
