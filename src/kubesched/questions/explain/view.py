"""A cluster as `explain` reads it, from files or live."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property

from kubesched.manifests import Manifests
from kubesched.manifests.kinds import as_workload
from kubesched.manifests.revisions import owner_of
from kubesched.objects import Object, Pod
from kubesched.questions.coverage import Coverage
from kubesched.questions.explain.event_kinds import CoreEvent


@dataclass
class View(Coverage):
    manifests: Manifests = field(default_factory=lambda: Manifests([]))
    """The same objects, for the simulator."""
    seen_in: dict[str, list[str]] = field(default_factory=dict)
    """By the name of a kind that may not be listed everywhere: the namespaces where it was."""
    events: list[CoreEvent] = field(default_factory=list)

    @classmethod
    def of_files(cls, manifests: Manifests) -> "View":
        view = cls.of(manifests)
        view.events = [obj for obj in manifests.objects if isinstance(obj, CoreEvent)]
        view.manifests = manifests
        return view

    def owner(self, pod: Pod) -> tuple[str, str] | None:
        """The kind and name of the workload that people would change."""
        owner = owner_of(pod)
        found = owner and owner[0] == "ReplicaSet" and self.find(*owner, pod.namespace)
        above = found and found.controller
        return (above.kind, above.name) if above and above.kind == "Deployment" else owner

    def siblings(self, pod: Pod) -> list[Pod]:
        """The pods of its workload, of all versions."""
        return self._owned[pod.namespace, owner] if (owner := self.owner(pod)) else []

    def pods_of(self, workload: Object) -> list[Pod]:
        """A dump that was scrubbed of owners leaves only the labels to go by."""
        labels = as_workload(workload).spec.template.metadata.labels.items()
        ownerless = self._owned[workload.namespace, None] if labels and not self.live else []
        owned = self._owned[workload.namespace, (workload.KIND.name, workload.name)]
        return owned or [pod for pod in ownerless if labels <= pod.labels.items()]

    @cached_property
    def pods(self) -> list[Pod]:
        return sorted(self.all("Pod"), key=lambda pod: pod.key)

    @cached_property
    def _owned(self) -> dict[tuple[str, tuple[str, str] | None], list[Pod]]:
        owned = defaultdict(list)
        for pod in self.pods:
            direct = pod.controller
            for owner in {self.owner(pod), (direct.kind, direct.name) if direct else None}:
                owned[pod.namespace, owner].append(pod)
        return owned
