"""A simulation's end, as the input of the next question."""

from collections.abc import Sequence
from dataclasses import replace

from kubesched.framework.unchecked import Unchecked
from kubesched.manifests import Manifests, load
from kubesched.manifests.kinds import known_classes
from kubesched.manifests.loader import Listing
from kubesched.objects import Object, Pod
from kubesched.simulate.readiness import is_ready, ready_since
from kubesched.simulate.simulation import Simulation


def end_state(simulation: Simulation, manifests: Manifests) -> Manifests:
    """The input, with the objects as they are now. `as_dump` does the work that takes time."""
    classes = {each.KIND: each for each in (*simulation.scheduler.kinds, *known_classes().values())}
    objects = [obj for each in classes.values() for obj in simulation.api.objects(each)]
    listing, pods = manifests.listing, (obj for obj in manifests.objects if isinstance(obj, Pod))
    # Manifests that no server has seen are all there is to their cluster.
    if listing == Listing() and all(map(manifests.is_new, pods)):
        listing = Listing({kind.name for kind in classes}, everything=True)
    return replace(manifests, objects=objects, listing=listing)


def as_dump(end: Manifests, unchecked: Sequence[Unchecked]) -> Manifests:
    """Every answer about it lists `unchecked`, and so does every snapshot of it."""
    dump = load(
        map(_seen_by_a_server, end.objects),
        namespace=end.namespace,
        extended_resource_toleration=end.extended_resource_toleration,
    )
    return replace(
        dump,
        undecoded=[*end.undecoded, *dump.undecoded],
        unexpanded=end.unexpanded,
        listing=end.listing,
        absent_claims=end.absent_claims,
        rules=end.rules,
        resources=end.resources,
        unchecked=[*unchecked, *dump.unchecked],
        paths=("the end of a simulation",),
    )


def _seen_by_a_server(obj: Object) -> Object:
    if not obj.metadata.resource_version:
        obj = obj.patched({"metadata": {"resourceVersion": "1"}})
    if isinstance(obj, Pod) and is_ready(obj) and obj.condition("Ready") is None:
        ready = {"type": "Ready", "status": "True", "lastTransitionTime": ready_since(obj)}
        return obj.patched({"status": {"phase": "Running", "conditions": [ready]}})
    if isinstance(obj, Pod) and not obj.status.phase:
        return obj.patched({"status": {"phase": "Running" if obj.spec.node_name else "Pending"}})
    return obj
