"""What plugins remember about one attempt to schedule one pod."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from msgspec import Struct

from kubesched.framework.units import Domain
from kubesched.objects import Pod

T = TypeVar("T")


class StateKey(Generic[T]):
    """Names a value in a `CycleState`. `clone` copies it for a what-if run."""

    __slots__ = ("clone", "name")

    def __init__(self, name: str, *, clone: Callable[[T], T] | None = copy.deepcopy) -> None:
        """Pass `clone=None` for a value that is never changed, which clones can share."""
        self.name = name
        self.clone = clone


class MissingStateError(KeyError):
    def __str__(self) -> str:
        return f'reading "{self.args[0]}" from cycleState: not found'


class Attempt(Struct, kw_only=True, eq=False):
    """The framework's own notes, which a state shares with its clones."""

    counted: bool = False
    """Whether this is a real attempt, and someone reads the metrics."""
    timed: bool = False
    """Whether each plugin's calls are timed."""
    known_only: bool = False
    """Whether to leave out plugins that have not declared what they read."""
    redraws: int = 0
    """How often a choice that chance made for this pod has come to nothing."""
    domain: Domain | None = None
    """For a member of a unit: where the unit is being tried."""
    members_to_follow: Callable[[], Sequence[Pod]] = tuple
    """Listed only on demand: doing so for each member would be quadratic in the unit's size."""
    outside_reserve: bool = True
    """False where a pod is placed to answer a question, so only built-in plugins reserve."""
    skip_filter: set[str] = set()
    rejectors: set[str] = set()
    """Plugins that stood in preemption's way."""
    lower_pods_matter: bool = True
    """False if the pod is known to fit nowhere, whichever pods of lower priority leave."""
    _held: list[tuple[Callable[[float], None], float]] | None = []

    def measure(self, record: Callable[[float], None], value: float) -> None:
        """Deciding counts no metric, so measurements are held until the decision is committed."""
        if self._held is None:
            record(value)
        else:
            self._held.append((record, value))

    def release_measurements(self) -> None:
        held, self._held = self._held, None
        for record, value in held or ():
            record(value)


class CycleState:
    """One per attempt. The binding cycle gets the same one as the scheduling cycle."""

    __slots__ = ("_attempt", "_values")

    def __init__(self, attempt: Attempt | None = None) -> None:
        self._attempt = attempt or Attempt()
        self._values: dict[StateKey[Any], Any] = {}

    def __getitem__(self, key: StateKey[T]) -> T:
        try:
            value: T = self._values[key]
        except KeyError:
            raise MissingStateError(_checked(key).name) from None
        return value

    def __setitem__(self, key: StateKey[T], value: T) -> None:
        self._values[_checked(key)] = value

    def __contains__(self, key: StateKey[T]) -> bool:
        return key in self._values

    @property
    def is_recheck(self) -> bool:
        """Whether the queue is only checking whether an attempt is worth it, so do no I/O."""
        return self._attempt.known_only

    @property
    def members_to_follow(self) -> Sequence[Pod]:
        """For a preemptor in a unit: the other members that must still find room with it."""
        return self._attempt.members_to_follow()

    def get(self, key: StateKey[T]) -> T | None:
        return self._values.get(key)

    def clone(self) -> "CycleState":
        clone = CycleState(self._attempt)
        clone._values = {
            key: value if key.clone is None else key.clone(value)
            for key, value in self._values.items()
        }
        return clone


def _checked(key: StateKey[T]) -> StateKey[T]:
    if not isinstance(key, StateKey):
        raise TypeError(f"state[{key!r}] needs a key: define KEY = StateKey({key!r}) and use that")
    return key
