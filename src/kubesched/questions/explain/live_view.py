"""Reads what `explain` needs from a live cluster, as far as permissions allow."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from kubesched.apiclient.reader import UNFINISHED_PODS, ClusterReader, Forbidden, NotServed
from kubesched.manifests import Manifests
from kubesched.manifests.kinds import WORKLOAD_KINDS, known_classes
from kubesched.manifests.typos import warn_of_unknown_fields
from kubesched.objects import Namespace, Object, Pod
from kubesched.questions.coverage import ADMISSION_KINDS, SPREADING_KINDS
from kubesched.questions.explain.subjects import ObjectName
from kubesched.questions.explain.view import CoreEvent, View

# Past this, asking for each namespace's pods in turn would take too long.
_MOST_NAMESPACES = 200


def read_view(
    reader: ClusterReader,
    kinds: Iterable[type[Object]],
    targets: Sequence[ObjectName],
    namespace: str | None,
    extended_resource_toleration: bool,
) -> View:
    """Raises `ApiError` if the cluster cannot be reached, or a named object may not be read."""
    default = namespace or reader.namespace
    own = sorted({target.namespace or default for target in targets} or {default})
    lister = _Lister(reader, own)
    # The namespaces come first, since they are the way to the rest when rights are narrow.
    classes: list[type[Object]] = [Namespace, *kinds]
    for cls in dict.fromkeys(classes):
        # A pod is spread by default only among the services and owners of its own namespace.
        lister.read(cls, local=cls.KIND.name in SPREADING_KINDS)
    for name in (*ADMISSION_KINDS, *WORKLOAD_KINDS):
        if all(cls.KIND != known_classes()[name].KIND for cls in classes):
            lister.read(known_classes()[name], local=True)
    listed = {(obj.KIND.name, obj.namespace, obj.name) for obj in lister.objects}
    for kind, stated, name, word in dict.fromkeys(targets):
        if listed.isdisjoint([(kind, stated or default, name), ("Pod", word, name)]):
            found = reader.get(known_classes()[kind], name, stated or default)
            lister.objects += [] if found is None else [found]
    if not targets and lister.seen_in.get("Pod") == []:
        raise Forbidden(403, f"you may not list pods in {default}. Name a pod, or pass -n.")
    objects, hidden = lister.objects, lister.hidden
    warned: set[tuple[str, str]] = set()
    for obj in objects:
        warn_of_unknown_fields(obj, warned)
    manifests = Manifests(objects, extended_resource_toleration=extended_resource_toleration)
    return View(objects, live=True, hidden=hidden, manifests=manifests, seen_in=lister.seen_in)


def read_events(reader: ClusterReader, view: View, pods: Iterable[Pod]) -> None:
    """Adds those about the pods and their claims to the view, if they may be read."""
    with suppress(Forbidden):
        for pod in pods:
            for obj in (pod, *filter(None, view.claims_of(pod).values())):
                namespace, about = obj.namespace, f"involvedObject.name={obj.name}"
                found = reader.list_objects(CoreEvent, namespace=namespace, field_selector=about)
                view.events += found


class _Lister:
    def __init__(self, reader: ClusterReader, own: list[str]) -> None:
        self._reader = reader
        self._own = own
        self.objects: list[Object] = []
        self.hidden: dict[str, str] = {}
        self.seen_in: dict[str, list[str]] = {}

    def read(self, cls: type[Object], *, local: bool) -> None:
        """`local`: whether the objects of the own namespaces are enough."""
        kind = cls.KIND
        if self._list(cls, ""):
            return
        known = [obj.name for obj in self.objects if isinstance(obj, Namespace)]
        everywhere = not local and 0 < len(known) <= _MOST_NAMESPACES
        tried = (known if everywhere else self._own) if kind.namespaced else []
        allowed = [each for each in tried if self._list(cls, each)]
        self.seen_in[kind.name] = allowed
        if not allowed:
            self.hidden[kind.name] = f"you may not list {kind.plural}"
        elif allowed != tried or not (local or everywhere):
            where = allowed[0] if len(allowed) == 1 else f"{len(allowed)} namespaces"
            self.hidden[kind.name] = f"you may list {kind.plural} only in {where}"

    def _list(self, cls: type[Object], namespace: str) -> bool:
        """Returns whether it was allowed. Of a kind that is not served, there are no objects."""
        only = UNFINISHED_PODS if cls is Pod else ""
        try:
            self.objects += self._reader.list_objects(cls, namespace=namespace, field_selector=only)
        except (Forbidden, NotServed) as error:
            return isinstance(error, NotServed)
        return True
