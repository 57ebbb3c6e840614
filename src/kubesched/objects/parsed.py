"""Remembers what the same input parsed to, for the whole process."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])

_calls_seen: dict[Any, int] = {}


def remembered(size: int) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        cached = lru_cache(maxsize=size)(function)
        _calls_seen[cached] = 0
        return cast(F, cached)

    return decorate


def forget_unused() -> None:
    """Empties each cache that was not asked since the last call.

    A cache in use keeps its entries: replicas that arrive one by one share them, to save memory.
    """
    for cached, before in _calls_seen.items():
        hits, misses, *_ = cached.cache_info()
        _calls_seen[cached] = hits + misses
        if hits + misses == before:
            cached.cache_clear()
            _calls_seen[cached] = 0


def count_remembered() -> int:
    return sum(cached.cache_info().currsize for cached in _calls_seen)
