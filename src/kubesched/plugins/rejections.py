"""What several Filter plugins do alike."""

from collections.abc import Iterable

from kubesched import Rejection


def first_on_each_node(rejections: Iterable[Rejection]) -> list[Rejection]:
    """Where upstream checks a node rule by rule, it reports only the first that fails."""
    firsts, rejected = [], None
    for status, mask in rejections:
        firsts.append(Rejection(status, mask if rejected is None else mask & ~rejected))
        rejected = mask if rejected is None else rejected | mask
    return firsts
