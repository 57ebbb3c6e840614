"""Reads what `explain` needs from a live cluster, as far as permissions allow."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from kubesched.apiclient.resources import UNFINISHED_PODS, ClusterReader, Forbidden, NotServed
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
    objects: list[Object] = []

    def read(cls: type[Object], where: str) -> bool:
        """Returns whether it was allowed. Of a kind that is not served, there are no objects."""
        only = UNFINISHED_PODS if cls is Pod else ""
        try:
            objects.extend(reader.list_objects(cls, namespace=where, field_selector=only))
        except (Forbidden, NotServed) as error:
            return isinstance(error, NotServed)
        return True

    # The namespaces come first, since they are the way to the rest when rights are narrow.
    watched: list[type[Object]] = [Namespace, *kinds]
    classes, hidden, seen_in = {cls.KIND: cls for cls in watched}, {}, {}
    for name in (*ADMISSION_KINDS, *WORKLOAD_KINDS):
        classes.setdefault(known_classes()[name].KIND, known_classes()[name])
    for kind, cls in classes.items():
        if read(cls, ""):
            continue
        # A pod is admitted, and spread by default, by the objects of its own namespace alone.
        local = cls not in watched or kind.name in SPREADING_KINDS
        known = [obj.name for obj in objects if isinstance(obj, Namespace)]
        everywhere = not local and 0 < len(known) <= _MOST_NAMESPACES
        tried = (known if everywhere else own) if kind.namespaced else []
        seen_in[kind.name] = allowed = [each for each in tried if read(cls, each)]
        if not allowed:
            hidden[kind.name] = f"you may not list {kind.plural}"
        elif allowed != tried or not (local or everywhere):
            where = allowed[0] if len(allowed) == 1 else f"{len(allowed)} namespaces"
            hidden[kind.name] = f"you may list {kind.plural} only in {where}"
    listed = {(obj.KIND.name, obj.namespace, obj.name) for obj in objects}
    for kind_name, stated, name, word in dict.fromkeys(targets):
        if listed.isdisjoint([(kind_name, stated or default, name), ("Pod", word, name)]):
            found = reader.get(known_classes()[kind_name], name, stated or default)
            objects += [] if found is None else [found]
    if not targets and seen_in.get("Pod") == []:
        raise Forbidden(403, f"you may not list pods in {default}. Name a pod, or pass -n.")
    warned: set[tuple[str, str]] = set()
    for obj in objects:
        warn_of_unknown_fields(obj, warned)
    manifests = Manifests(objects, extended_resource_toleration=extended_resource_toleration)
    return View(manifests, live=True, hidden=hidden, seen_in=seen_in)


def read_events(reader: ClusterReader, view: View, pods: Iterable[Pod]) -> None:
    """Adds those about the pods and their claims to the view, if they may be read."""
    with suppress(Forbidden):
        for pod in pods:
            for obj in (pod, *filter(None, view.claims_of(pod).values())):
                namespace, about = obj.namespace, f"involvedObject.name={obj.name}"
                found = reader.list_objects(CoreEvent, namespace=namespace, field_selector=about)
                view.events += found
