"""Which kinds an input holds whole, so that "there are none" is told from "not seen"."""

from dataclasses import dataclass, field

import msgspec

from kubesched.framework.unchecked import Unchecked
from kubesched.manifests.kinds import Json
from kubesched.objects import InputError

LISTING_KEY = "kubesched"
"""Where a snapshot's List keeps its `Listing`."""


@dataclass
class Listing:
    listed: set[str] = field(default_factory=set)
    """The names of the kinds that were listed in every namespace, or that are not served."""
    forbidden: set[str] = field(default_factory=set)
    everything: bool = False
    """For a cluster that was written by hand and then simulated, so that it only looks dumped."""
    version: str = ""
    """The API server's, if it was asked."""
    unchecked: list[Unchecked] = field(default_factory=list)
    """What was open about the input that a snapshot was made from, and that it does not show."""

    def has(self, kind: str) -> bool:
        return self.everything or kind in self.listed

    def to_json(self) -> Json:
        kinds = {"listed": sorted(self.listed), "forbidden": sorted(self.forbidden)}
        others = {"version": self.version, "unchecked": self.unchecked}
        return kinds | {key: value for key, value in others.items() if value}

    def add(self, other: "Listing") -> None:
        self.version = other.version or self.version
        self.listed |= other.listed
        self.forbidden = (self.forbidden | other.forbidden) - self.listed


def read_listing(whole: Json, place: str) -> Listing:
    """From a List's own fields."""
    try:
        return msgspec.convert(whole.get(LISTING_KEY, {}), Listing)
    except msgspec.ValidationError as error:
        raise InputError(f"{place}: {LISTING_KEY}: {error}. Save the snapshot again.") from error


def has_form_of_early_snapshot(whole: Json) -> bool:
    """The first snapshots have no listing. Unlike kubectl's lists, they have no `metadata`."""
    return list(whole) == ["apiVersion", "items", "kind"] and whole["kind"] == "List"
