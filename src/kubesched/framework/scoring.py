"""PreScore, Score and NormalizeScore."""

from dataclasses import dataclass
from types import CoroutineType
from typing import Any

import numpy as np

from kubesched.cluster import IntArray, Nodes
from kubesched.framework.cyclestate import CycleState
from kubesched.framework.hooks import Hook, ask_each, wrong
from kubesched.framework.status import SKIP, Code, PluginError, Status
from kubesched.objects import Pod

MAX_SCORE = 100

_SMALL = np.dtype(np.int16)
_UNSIGNED = {_SMALL: np.uint16, np.dtype(np.int64): np.uint64}


def scale_scores(scores: IntArray, *, reverse: bool = False) -> IntArray | int:
    """For `normalize_score`: the highest score becomes 100, or 0 if `reverse`."""
    highest = _largest(scores)
    if highest <= 0:
        return MAX_SCORE if reverse else 0
    # Stay in integers and multiply first. In floats, 29 / 100 * 100 truncates to 28.
    scaled: IntArray = scores * MAX_SCORE // highest
    return MAX_SCORE - scaled if reverse else scaled


class Scores:
    """Each plugin's weighted scores for the feasible nodes. Good until the cycle ends."""

    def __init__(self, nodes: Nodes) -> None:
        self.nodes = nodes
        self.parts: dict[str, IntArray | int] = {}
        """By plugin: an array, or one number for all nodes."""
        self._varying: IntArray | None = None
        self._best: IntArray | None = None

    def add(self, plugin: str, weighted: IntArray | int) -> None:
        earlier, self._best = self.parts.get(plugin), None
        self.parts[plugin] = weighted if earlier is None else earlier + weighted
        if not isinstance(weighted, int):
            self._varying = weighted if self._varying is None else self._varying + weighted

    @property
    def by_plugin(self) -> dict[str, IntArray]:
        size = len(self.nodes)
        return {name: np.broadcast_to(scores, size) for name, scores in self.parts.items()}

    @property
    def best(self) -> IntArray:
        """The positions of the nodes that share the top total."""
        if self._varying is None:
            return np.arange(len(self.nodes))
        if self._best is None:
            self._best = (self._varying == _largest(self._varying)).nonzero()[0]
        return self._best

    def behind(self, count: int) -> list[int]:
        """The positions of up to this many nodes below the top total, by falling total."""
        varying, best, found = self._varying, self.best, []
        if varying is not None:
            # As unsigned, a tie for the top is the least gap, and the runner-up's the greatest.
            gaps = (varying - varying[best[0]]).view(_UNSIGNED[varying.dtype])
            # For a handful, one pass for each is several times faster than a partial sort.
            for _ in range(min(count, len(gaps) - len(best))):
                found.append(int(gaps.argmax()))
                gaps[found[-1]] = 0
        return found


@dataclass
class Scoring:
    pre_scorers: list[Hook]
    scorers: list[Hook]
    normalizers: dict[str, Hook]
    weights: dict[str, int]
    parallelism: int

    def __post_init__(self) -> None:
        # Arrays of small integers stay in the processor's cache, and sum several times faster.
        small = MAX_SCORE * sum(map(abs, self.weights.values())) <= np.iinfo(np.int16).max
        self._dtype = np.dtype(np.int16 if small else np.int64)

    async def pre_score(self, state: CycleState, pod: Pod, nodes: Nodes) -> set[str]:
        """Returns the plugins that skip."""
        skipped = set()
        for hook in self.pre_scorers:
            result = hook.start(state, pod, nodes)
            if result is SKIP:
                skipped.add(hook.name)
                continue
            if type(result) is CoroutineType:
                result = await result
            if result is None or (status := hook.status(result)).code is Code.SUCCESS:
                if state._attempt.counted:
                    state._attempt.measure(hook.count_evaluations, 1)
            elif status.code is Code.SKIP:
                skipped.add(hook.name)
            else:
                raise hook.error(status)
        return skipped

    async def score(self, state: CycleState, pod: Pod, nodes: Nodes, skipped: set[str]) -> Scores:
        scores, size = Scores(nodes), len(nodes)
        result: Any
        for hook in self.scorers:
            if hook.name in skipped:
                continue
            if state._attempt.counted:
                state._attempt.measure(hook.count_evaluations, size)
            if hook.per_node:
                result = await ask_each(hook, state, pod, nodes, self.parallelism)
            else:
                result = hook.start(state, pod, nodes)
                if type(result) is CoroutineType:
                    result = await result
            if (normalizer := self.normalizers.get(hook.name)) is not None:
                raw = _for_each_node(_numbers(hook, result, size), size)
                if type(result := normalizer.start(state, pod, raw)) is CoroutineType:
                    result = await result
            # The built-in plugins are held to the range by tests, and checking takes a pass.
            if not (hook.built_in and getattr(result, "dtype", None) is self._dtype is _SMALL):
                result = _in_range(hook, _numbers(normalizer or hook, result, size), self._dtype)
            weight = self.weights[hook.name]
            scores.add(hook.name, result if weight == 1 else result * weight)
        return scores


def _for_each_node(raw: Any, size: int) -> Any:
    if isinstance(raw, np.ndarray):
        return raw.astype(np.int64) if raw.dtype == np.int16 else raw
    # Most such scores are 0, and `zeros` takes a quarter of the time of `full`.
    return np.full(size, raw) if raw else np.zeros(size, type(raw))


def _largest(numbers: Any) -> Any:
    """`max` takes twice as long, most of it in Python."""
    return numbers[numbers.argmax()]


def _numbers(hook: Hook, result: Any, size: int) -> Any:
    """One number for all nodes, or an array with one for each."""
    if type(result) is int or (
        type(result) is np.ndarray and result.dtype in _UNSIGNED and result.shape == (size,)
    ):
        return result
    if isinstance(result, list):
        result = next((each for each in result if isinstance(each, Status)), result)
    try:
        numbers = np.asarray(result)
    except ValueError:
        numbers = np.asarray(None)
    if numbers.dtype.kind not in "iufb" or numbers.shape not in ((size,), ()):
        wanted = "a number" if hook.per_node else f"a number for each of the {size} nodes"
        raise hook.error(wrong(result, wanted))
    return numbers if numbers.shape else numbers.item()


def _in_range(hook: Hook, raw: Any, dtype: np.dtype[Any]) -> IntArray | int:
    """Fractions are cut off."""
    if not isinstance(raw, np.ndarray):
        if -1 < raw < MAX_SCORE + 1:
            return int(raw)
        invalid = raw
    # As unsigned, a negative score is a huge one, so one pass checks both ends.
    elif (unsigned := _UNSIGNED.get(raw.dtype)) and _largest(raw.view(unsigned)) <= MAX_SCORE:
        return raw.astype(dtype, copy=False)
    else:
        valid = (raw > -1) & (raw < MAX_SCORE + 1)
        if valid.all():
            return raw.astype(dtype)
        invalid = raw[~valid][0]
    raise PluginError(
        hook.name,
        "running Score plugins: applying score defaultWeights on Score plugins: "
        f'plugin "{hook.name}" returns an invalid score {invalid}, '
        "it should in the range of [0, 100] after normalizing",
    )
