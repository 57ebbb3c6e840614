"""An input once it is loaded."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from kubesched.framework.unchecked import Unchecked
from kubesched.manifests.admission import Refusal
from kubesched.manifests.kinds import Json
from kubesched.manifests.operators.resources import CustomResource
from kubesched.manifests.operators.rules import WorkloadRules
from kubesched.manifests.parser import Undecoded, Unexpanded
from kubesched.manifests.revisions import owner_of
from kubesched.objects import InputError, Node, Object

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


@dataclass(frozen=True)
class Manifests:
    objects: list[Object]
    """In input order, defaulted and admitted. Namespaces that were only named come last."""
    warnings: list[str] = field(default_factory=list)
    undecoded: Sequence[Undecoded] = ()
    namespace: str = "default"
    """For objects that name none."""
    unexpanded: list[Unexpanded] = field(default_factory=list)
    refused: list[Refusal] = field(default_factory=list)
    """What the API server would not create or change. `objects` is as it would be left."""
    new_uids: frozenset[str] = frozenset()
    """Of the objects that no server has seen in this form."""
    pending_uids: frozenset[str] = frozenset()
    """Of the pods that were already waiting for a node in a dump."""
    replaced: Mapping[str, Object] = field(default_factory=dict)
    """By UID, the dumped version of each object that a later file changed."""
    paths: tuple[str, ...] = ()
    extended_resource_toleration: bool = False
    namespace_chosen: bool = False
    absent_claims: frozenset[tuple[str, str]] = frozenset()
    """By namespace and name, those that running pods use and that the input lacks."""
    rules: WorkloadRules = field(default_factory=WorkloadRules)
    resources: Sequence[CustomResource] = ()
    """The objects that a rule covers. They are among `undecoded` too."""
    listing: Listing = field(default_factory=Listing)
    unchecked: Sequence[Unchecked] = ()
    """What was added to the collector while loading. Every answer from this input lists it."""

    def is_new(self, obj: Object) -> bool:
        return obj.uid in self.new_uids

    @cached_property
    def unrelated_pending_uids(self) -> frozenset[str]:
        """Those of `pending_uids` whose workloads the release does not name."""
        new = filter(self.is_new, self.objects)
        named = {(obj.namespace, (obj.KIND.name, obj.name)) for obj in new}
        pending = (obj for obj in self.objects if obj.uid in self.pending_uids)
        return frozenset(pod.uid for pod in pending if (pod.namespace, owner_of(pod)) not in named)

    @property
    def unseen_claims(self) -> frozenset[tuple[str, str]]:
        """Those of `absent_claims` that the cluster is likely to have."""
        return frozenset() if self.listing.has("PersistentVolumeClaim") else self.absent_claims

    @property
    def skipped(self) -> Counter[str]:
        kinds = (each.kind for each in self.undecoded if not self.rules.find(*each[:2]))
        return Counter(kind for kind in kinds if kind != "ControllerRevision")

    def require_nodes(self) -> None:
        if not any(isinstance(obj, Node) for obj in self.objects):
            raise InputError(
                f"{', '.join(self.paths)}: the input has no nodes to schedule on. Add a file of "
                "Node objects with -f, such as the output of `kubesched snapshot` or of "
                "`kubectl get nodes -o yaml`."
            )
