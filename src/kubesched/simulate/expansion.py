"""The next pods of one workload, and their claims, as a simulation would make them."""

from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from kubesched.manifests import Manifests, Refused
from kubesched.manifests.kinds import Workload, as_workload
from kubesched.manifests.pod_templates import TemplateVersion
from kubesched.objects import Node, Object, Pod, ReplicaSet
from kubesched.simulate.controllers.claims import PodClaims
from kubesched.simulate.controllers.context import ControllerContext
from kubesched.simulate.memory import MemoryApi
from kubesched.simulate.simulation import EPOCH
from kubesched.simulate.virtualtime import VirtualClock, VirtualLoop


class Expansion(NamedTuple):
    pods: list[Pod]
    others: list[Object]
    """What must exist beside the pods: their claims, and a Deployment's ReplicaSet."""
    refusal: str | None
    """Why there are fewer pods or claims than were asked for."""


def expand(subject: Object, manifests: Manifests, *, count: int | None = None) -> Expansion:
    """With no `count`, the pods that a workload makes when it is first created. With one, that
    many more than it has. A pod gives itself, with the claims that it lacks."""
    with VirtualLoop() as loop:
        api = MemoryApi(loop, VirtualClock(loop, EPOCH))
        for obj in manifests.objects:
            if obj.metadata.namespace in ("", subject.namespace):
                api.restore(obj)
        context = ControllerContext(api, replace(manifests, new_uids=frozenset([subject.uid])))
        claims, refusal = PodClaims(context), None
        made: dict[str, Object] = {subject.uid: subject} if isinstance(subject, Pod) else {}
        for kind in ("ReplicaSet", "Pod", "PersistentVolumeClaim", "ResourceClaim"):
            context.subscribe(kind, lambda _, new: new and made.update({new.uid: new}))
        try:
            if not isinstance(subject, Pod):
                _make_pods(context, as_workload(subject), count)
        except Refused as refused:
            refusal = str(refused)
        context.settle()
    return Expansion(
        [each for each in made.values() if isinstance(each, Pod)],
        [each for each in made.values() if not isinstance(each, Pod)],
        refusal or next((each.reason for each in claims.refusals.values()), None),
    )


def _make_pods(context: ControllerContext, workload: Workload, count: int | None) -> None:
    api, version = context.api, TemplateVersion(workload)
    if workload.KIND.name == "Deployment":
        raw = version.replica_set(workload.size)
        owner = api.write(context.admission.admit(ReplicaSet, raw, enforce=False))
        version = TemplateVersion(as_workload(owner))
    ordinals = workload.ordinals()
    slots = ((n, "") for n in ordinals)
    if workload.KIND.name == "DaemonSet":
        slots = ((0, node.name) for node in api.objects(Node) if version.fit_on(node)[0])
    elif count is None:
        count = workload.size
    elif workload.KIND.name == "StatefulSet":
        name, namespace = workload.name, workload.namespace
        slots = ((n, "") for n in ordinals if not api.find(Pod, f"{name}-{n}", namespace))
    for ordinal, node in islice(slots, count):
        raw = version.pod(ordinal=ordinal, node=node)
        # A StatefulSet's pod takes the place, and the quota, of the one that has its name.
        if old := api.find(Pod, raw["metadata"].get("name"), workload.namespace):
            api.remove(old)
        context.create_missing_claims(version.claims(ordinal))
        context.create(Pod, raw)
