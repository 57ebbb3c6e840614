"""A cluster as `explain` reads it, from files or live."""

from dataclasses import dataclass, field

from kubesched.manifests import Manifests
from kubesched.questions.coverage import Coverage
from kubesched.questions.explain.event_kinds import CoreEvent


@dataclass
class View(Coverage):
    seen_in: dict[str, list[str]] = field(default_factory=dict)
    """By the name of a kind that may not be listed everywhere: the namespaces where it was."""
    events: list[CoreEvent] = field(default_factory=list)
    extended_resource_toleration: bool = False
    manifests: Manifests | None = None
    """What a view of files was made from."""

    @classmethod
    def of_files(cls, manifests: Manifests) -> "View":
        view = cls.of(manifests)
        view.events = [obj for obj in manifests.objects if isinstance(obj, CoreEvent)]
        view.extended_resource_toleration = manifests.extended_resource_toleration
        view.manifests = manifests
        return view
