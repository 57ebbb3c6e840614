"""What bears on an answer, and could not be seen or is not modelled."""

from typing import TypedDict


class Unchecked(TypedDict):
    what: str
    """A short, stable word, such as `budgets`."""
    objects: list[str]
    detail: str
