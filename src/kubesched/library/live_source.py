"""A live cluster as a value: each kind is listed once, when it is first needed."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from kubesched.apiclient.resources import UNFINISHED_PODS, ClusterReader, Forbidden, NotServed
from kubesched.cluster import Cache
from kubesched.framework import log
from kubesched.framework.api import O
from kubesched.library.sources import Asked, Kinds, ParsedSource
from kubesched.manifests import Manifests, load, with_kinds
from kubesched.manifests.loader import Listing
from kubesched.manifests.operators.rules import WorkloadRules
from kubesched.manifests.sources import PathLike
from kubesched.objects import Object
from kubesched.questions.explain.live_view import read_events, read_view
from kubesched.questions.explain.subjects import ObjectName, Selection, is_builtin_word, select
from kubesched.questions.explain.view import View
from kubesched.questions.snapshot import list_everything
from kubesched.questions.warnings import collecting_warnings
from kubesched.scheduler.config import Config
from kubesched.scheduler.release import FoundVersion

# Each pod's events take a request.
_PODS_WITH_EVENTS = 10


class LiveSource:
    def __init__(self, reader: "RememberingReader", tolerate_extended: bool, rules: WorkloadRules):
        self._reader, self._tolerate_extended, self.rules = reader, tolerate_extended, rules
        self._by_kinds: Cache[frozenset[type[Object]], Manifests] = Cache(2)
        self._version: FoundVersion | None = None

    def describe(self) -> str:
        return self._reader.server

    def version(self) -> FoundVersion | None:
        if self._version is None:
            with self._reader as reader:
                self._version = reader.version()
        return self._version

    def list_usual_kinds(self) -> None:
        """What may not be listed is left for each question to deal with."""
        with collecting_warnings(), suppress(Forbidden):
            list(self.to_save((), Listing()))

    def manifests(self, kinds: Kinds) -> Manifests:
        listing, tolerate = Listing(), self._tolerate_extended
        objects = list(self.to_save(kinds, listing))

        def parse() -> Manifests:
            parsed = load(objects, extended_resource_toleration=tolerate, rules=self.rules)
            return replace(with_kinds(parsed, kinds), paths=(self._reader.server,), listing=listing)

        return self._by_kinds.get(frozenset(kinds), parse)

    def view(self, config: Config, kinds: Kinds, asked: Asked) -> tuple[View, Selection]:
        names, namespace, scope = asked
        if any(_names_a_resource(name, self.rules) for name in names):
            asked = asked._replace(namespace=namespace or self._reader.namespace)
            view, selection = ParsedSource(self.manifests(kinds)).view(config, kinds, asked)
            return replace(view, live=True), selection
        targets = list(map(ObjectName.parse, names))
        with self._reader as reader:
            view = read_view(reader, kinds, targets, namespace, self._tolerate_extended)
            selection = select(view, targets, scope, namespace or reader.namespace)
            read_events(reader, view, [each.pod for each in selection.subjects[:_PODS_WITH_EVENTS]])
        if not targets and "Pod" in view.hidden:
            log.warning(f"some pending pods may be missing: {view.hidden['Pod']}.")
        return view, selection

    def to_save(self, kinds: Kinds, listing: Listing) -> Iterator[Object]:
        if version := self.version():
            listing.version = version.text
        with self._reader as reader:
            yield from list_everything(reader, kinds, listing, self.rules)


def _names_a_resource(text: str, rules: WorkloadRules) -> bool:
    """Its pods are found only among all the objects, where other names need a few."""
    word = text.rpartition("/")[0].rpartition("/")[2]
    called = (rule.pods and rule.is_called(word) for rule in rules.by_kind.values())
    return bool(word) and not is_builtin_word(word) and any(called)


class RememberingReader(ClusterReader):
    def __init__(self, kubeconfig: PathLike | None, context: str | None) -> None:
        super().__init__(kubeconfig, context)
        self._lists: dict[tuple[type[Object], str, str], list[Any] | Forbidden | NotServed] = {}

    def get(self, cls: type[O], name: str, namespace: str = "") -> O | None:
        if not isinstance(whole := self._lists.get((cls, "", "")), list):
            return super().get(cls, name, namespace)
        namespace = (namespace or self.namespace) if cls.KIND.namespaced else ""
        return next((obj for obj in whole if (obj.namespace, obj.name) == (namespace, name)), None)

    def list_objects(
        self, cls: type[O], *, namespace: str = "", field_selector: str = ""
    ) -> list[O]:
        whole = self._lists.get((cls, "", ""))
        if isinstance(whole, list) and field_selector in ("", UNFINISHED_PODS):
            within = (obj for obj in whole if namespace in ("", obj.namespace))
            return [obj for obj in within if not (field_selector and obj.finished)]
        key = cls, namespace, field_selector
        if key not in self._lists:
            try:
                self._lists[key] = super().list_objects(
                    cls, namespace=namespace, field_selector=field_selector
                )
            except (Forbidden, NotServed) as error:
                self._lists[key] = error
        if isinstance(answer := self._lists[key], list):
            return list(answer)
        raise answer
