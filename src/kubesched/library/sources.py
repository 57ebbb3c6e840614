"""Where a loaded cluster's objects come from: files and objects, or an API server."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from kubesched.cluster import Cache
from kubesched.framework import unchecked
from kubesched.manifests import Manifests, load, with_kinds
from kubesched.manifests.kinds import class_of, known_classes
from kubesched.manifests.loader import Listing
from kubesched.objects import Node, Object
from kubesched.objects.features import newest_version
from kubesched.questions.changes import checked_input, list_unexpanded
from kubesched.questions.explain.subjects import ObjectName, Selection, select
from kubesched.questions.explain.view import CoreEvent, EventsApiEvent, View
from kubesched.questions.resources import for_explain
from kubesched.scheduler.config import Config
from kubesched.scheduler.release import FoundVersion

if TYPE_CHECKING:
    from kubesched.library.live_source import LiveSource

ClusterSource: TypeAlias = "ParsedSource | LiveSource"
Kinds = Sequence[type[Object]]


class Asked(NamedTuple):
    """Of `explain`. `namespace` is for names that give none, and `scope` narrows the rest."""

    names: list[str]
    namespace: str | None
    scope: str | None


class ParsedSource:
    def __init__(self, manifests: Manifests) -> None:
        self._parsed = manifests
        self.rules = manifests.rules
        self._by_kinds: Cache[frozenset[type[Object]], Manifests] = Cache(2)

    def __reduce__(self) -> tuple[object, ...]:
        return ParsedSource, (self._parsed,)

    def describe(self) -> str:
        kinds = [obj.KIND.name for obj in self._parsed.objects]
        counts = f"{kinds.count('Node'):,} nodes and {kinds.count('Pod'):,} pods"
        return f"{counts} from {', '.join(self._parsed.paths)}"

    def version(self) -> FoundVersion | None:
        if recorded := self._parsed.listing.version:
            return FoundVersion(recorded, "the version that the snapshot recorded")
        nodes = (obj for obj in self._parsed.objects if isinstance(obj, Node))
        newest = newest_version(node.status.node_info.kubelet_version for node in nodes)
        return FoundVersion(newest, "the newest kubeletVersion of the nodes") if newest else None

    def manifests(self, kinds: Kinds) -> Manifests:
        """The usual kinds, and these."""
        more = frozenset(kinds).difference(known_classes().values())
        ordered = [cls for cls in kinds if cls in more]
        return self._by_kinds.get(more, lambda: with_kinds(self._parsed, ordered))

    def view(self, config: Config, kinds: Kinds, asked: Asked) -> tuple[View, Selection]:
        manifests = self.manifests([*kinds, CoreEvent, EventsApiEvent])
        manifests, names = for_explain(manifests, asked.names, asked.namespace)
        manifests = checked_input(manifests, config)
        targets = list(map(ObjectName.parse, names))
        list_unexpanded(manifests.unexpanded)
        manifests.require_nodes()
        view = View.of(manifests)
        return view, select(view, targets, asked.scope, asked.namespace or "default")

    def to_save(self, kinds: Kinds, listing: Listing) -> Iterator[Object]:
        """For a snapshot. `listing` is filled in by the time the objects end."""
        classes = {cls.KIND: cls for cls in (*kinds, *known_classes().values())}
        known = self._parsed.listing
        saved = {kind.name for kind in classes} | {rule.kind for rule in self.rules.saved}
        listing.add(Listing(set(filter(known.has, saved)), known.forbidden, version=known.version))
        objects = [obj for obj in self.manifests(kinds).objects if classes[obj.KIND] is type(obj)]
        for each in self._parsed.resources:
            kind = each.rule.kinds[0]._replace(api_version=each.raw["apiVersion"])
            if kind not in classes:
                objects.append(class_of(kind).from_dict(each.raw))
        with unchecked.collecting(self._not_found_again(objects)) as found:
            list_unexpanded([each for each in self._parsed.unexpanded if each.kind not in saved])
        listing.unchecked = found.entries
        yield from objects

    def _not_found_again(self, saved: list[Object]) -> Iterator[unchecked.Unchecked]:
        """A stored entry stays for ever, where a release may clear one that the objects show."""
        entries = self._parsed.unchecked
        names_objects = any(each["objects"] for each in entries)
        again = load(saved, rules=self.rules).unchecked if names_objects else ()
        shown = {(each["detail"], name) for each in again for name in each["objects"]}
        for each in entries:
            rest = [name for name in each["objects"] if (each["detail"], name) not in shown]
            if rest or not each["objects"]:
                yield {**each, "objects": rest}
