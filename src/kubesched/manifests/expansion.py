"""What one workload would make, worked out at once and with no simulation."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

from kubesched.manifests import limits, pod_templates
from kubesched.manifests.admission import Admission, Refusal, Refused
from kubesched.manifests.kinds import Json, Workload, as_workload, known_classes
from kubesched.manifests.pod_templates import TemplateVersion
from kubesched.objects import InputError, Node, Object, Pod, ReplicaSet


@dataclass
class Expansion:
    pods: list[Pod] = field(default_factory=list)
    others: list[Object] = field(default_factory=list)
    """What must exist beside the pods: their claims, and a Deployment's ReplicaSet."""
    refusal: Refusal | None = None
    """Why there are fewer pods than were asked for."""


def expand(
    workload: Object,
    cluster: Sequence[Object],
    *,
    count: int | None = None,
    extended_resource_toleration: bool = False,
) -> Expansion:
    """The admitted pods and claims of a workload or a pod, given the objects of a cluster.

    With no `count`, these are the pods that it makes when it is first created; a pod gives
    itself, with the claims that it lacks. With one, they are that many more than it has.
    """
    admission = Admission(
        cluster, extended_resource_toleration=extended_resource_toleration, salt="expanded"
    )
    if count is not None and count > limits.MAX_REPLICAS:
        raise InputError(
            f"{count:,} pods are more than the limit of {limits.MAX_REPLICAS:,}. Ask for fewer."
        )
    expander = _Expander(admission)
    wanted = 1 if count is None else count
    try:
        if not isinstance(workload, Pod):
            version = expander.version_of(as_workload(workload))
            slots = list(_slots(version, cluster, admission, count))
            wanted = len(slots)
            for ordinal, node in slots:
                expander.add_missing_claims(version.claims(ordinal))
                expander.add_pod(version.pod(ordinal=ordinal, node=node))
        elif count is None:
            expander.complete(workload)
        else:
            for _ in range(count):
                expander.add_pod(pod_templates.copy_of(workload, keep_name=False))
    except Refused as refused:
        missing = wanted - len(expander.result.pods)
        expander.result.refusal = Refusal(workload.KIND.name, workload.key, str(refused), missing)
    return expander.result


def _slots(
    version: TemplateVersion, cluster: Sequence[Object], admission: Admission, count: int | None
) -> Iterator[tuple[int, str]]:
    workload = version.workload
    if workload.KIND.name == "DaemonSet":
        nodes = (each for each in cluster if isinstance(each, Node) and version.fit_on(each)[0])
        return islice(((0, node.name) for node in nodes), count)
    slots: Iterator[tuple[int, str]] = ((n, "") for n in workload.ordinals())
    if count is not None and workload.KIND.name == "StatefulSet":
        slots = (
            slot
            for slot in slots
            if not admission.find("Pod", workload.namespace, f"{workload.name}-{slot[0]}")
        )
    return islice(slots, workload.size if count is None else count)


class _Expander:
    def __init__(self, admission: Admission) -> None:
        self._admission = admission
        self.result = Expansion()

    def version_of(self, workload: Workload) -> TemplateVersion:
        version = TemplateVersion(workload)
        if workload.KIND.name != "Deployment":
            return version
        owner = self._admission.admit(ReplicaSet, version.replica_set(workload.size), enforce=False)
        self.result.others.append(owner)
        return TemplateVersion(as_workload(owner))

    def add_pod(self, raw: Json) -> None:
        meta = raw["metadata"]
        # A StatefulSet's pod takes the place, and the quota, of the one that has its name.
        self._admission.observe(
            self._admission.find("Pod", meta["namespace"], meta.get("name")), None
        )
        pod = self._admission.admit(Pod, raw)
        self._admission.observe(None, pod)
        self.complete(pod)

    def complete(self, pod: Pod) -> None:
        self.add_missing_claims(pod_templates.ephemeral_claims(pod))
        made = {
            entry: self._add("ResourceClaim", pod_templates.device_claim(pod, entry, template)).name
            for entry, name in pod_templates.unmade_device_claims(pod).items()
            if (template := self._admission.find("ResourceClaimTemplate", pod.namespace, name))
        }
        self.result.pods.append(pod_templates.with_device_claims(pod, made) if made else pod)

    def add_missing_claims(self, claims: Iterator[Json]) -> None:
        for claim in claims:
            meta = claim["metadata"]
            if not self._admission.find("PersistentVolumeClaim", meta["namespace"], meta["name"]):
                self._add("PersistentVolumeClaim", claim)

    def _add(self, kind: str, raw: Json) -> Object:
        obj = self._admission.admit(known_classes()[kind], raw)
        self._admission.observe(None, obj)
        self.result.others.append(obj)
        return obj
