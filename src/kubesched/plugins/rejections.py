"""What several Filter plugins do alike."""

from collections.abc import Callable, Iterable

from kubesched import Action, Hint, Node, Pod, Rejection


def first_on_each_node(rejections: Iterable[Rejection]) -> list[Rejection]:
    """Where upstream checks a node rule by rule, it reports only the first that fails."""
    firsts, rejected = [], None
    for status, mask in rejections:
        firsts.append(Rejection(status, mask if rejected is None else mask & ~rejected))
        rejected = mask if rejected is None else rejected | mask
    return firsts


def node_now_passes(updates: Action, passes: Callable[[Pod, Node], bool]) -> Hint:
    """The hint for a node that passes a filter, and is new or did not pass before."""

    def worth_retrying(pod: Pod, old: Node | None, new: Node) -> bool:
        return passes(pod, new) and (old is None or not passes(pod, old))

    return Hint(Node, Action.ADD | updates, worth_retrying)
