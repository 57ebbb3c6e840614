"""The claims that belong to a pod: made when it comes, and released or removed when it goes."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from kubesched.manifests.admission import ObjectRefusal, Refused
from kubesched.manifests.kinds import Json, json_of
from kubesched.manifests.pod_templates import from_template, has_ephemeral_volume
from kubesched.objects import Condition, Object, Pod
from kubesched.objects.devices import AllocatedDeviceStatus, ResourceClaim, device_claim_names
from kubesched.objects.podspec import PodResourceClaim
from kubesched.plugins.dynamicresources.ledger import DEALLOCATED
from kubesched.plugins.dynamicresources.writes import FINALIZER, without_finalizer
from kubesched.simulate.controllers.context import ControllerContext

_SECONDS_TO_ATTACH = 1
_POD_CLAIM_ANNOTATION = "resource.kubernetes.io/pod-claim-name"


class PodClaims:
    def __init__(self, context: ControllerContext) -> None:
        self._context = context
        self.refusals: dict[str, ObjectRefusal] = {}
        self._owned: defaultdict[str, list[Object]] = defaultdict(list)
        """Claims by the UID of their pod."""
        for kind in ("PersistentVolumeClaim", "ResourceClaim"):
            for claim in context.objects(kind):
                self._claim_changed(None, claim)
            context.subscribe(kind, self._claim_changed)
        for pod in context.objects("Pod"):
            if not context.is_dumped(pod):
                self._pod_changed(None, pod)
        context.subscribe("Pod", self._pod_changed)

    def _claim_changed(self, old: Object | None, new: Object | None) -> None:
        if old is None and new and (owner := new.controller) and owner.kind == "Pod":
            self._owned[owner.uid].append(new)
        if isinstance(new, ResourceClaim) and _unreported(new):
            self._context.api.later(_SECONDS_TO_ATTACH, partial(self._attach, new))

    def _attach(self, allocated: ResourceClaim) -> None:
        """Stands in for drivers, which are taken to meet their binding conditions."""
        api = self._context.api
        if (claim := api.current(allocated)) and (devices := _unreported(claim)):
            api.change(claim, {"status": {"devices": [*claim.status.devices, *devices]}})

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old is None:
            if new and (new.spec.resource_claims or has_ephemeral_volume(new)):
                self._context.soon(self._make, new.namespace, new.name)
        elif new is None or (new.finished and not old.finished):
            self.refusals.pop(old.uid, None)
            if old.spec.resource_claims or old.uid in self._owned:
                self._context.soon(self._release, old, new is None)

    def _make(self, namespace: str, name: str) -> None:
        context = self._context
        pod = context.api.find(Pod, name, namespace)
        if pod is None or pod.terminating:
            return
        self.refusals.pop(pod.uid, None)
        statuses = {each.name: each for each in pod.status.resource_claim_statuses}
        try:
            context.create_missing_claims(_ephemeral_claims(pod))
            for entry in pod.spec.resource_claims:
                if (wanted := entry.resource_claim_template_name) and entry.name not in statuses:
                    template = context.admission.find("ResourceClaimTemplate", namespace, wanted)
                    if template is None:
                        raise Refused(f'ResourceClaimTemplate "{wanted}" is not in the input')
                    raw = from_template(template.raw.get("spec"), namespace, pod)
                    raw["metadata"]["generateName"] = f"{name}-{entry.name}-"
                    raw["metadata"]["annotations"][_POD_CLAIM_ANNOTATION] = entry.name
                    claim = context.create(ResourceClaim, raw)
                    statuses[entry.name] = PodResourceClaim(entry.name, claim.name)
        except Refused as refused:
            reason = f"a claim of it cannot be created: {refused}"
            self.refusals[pod.uid] = ObjectRefusal("Pod", pod.key, reason)
            context.retry_admission_later(namespace, self._make, namespace, name)
        if len(statuses) > len(pod.status.resource_claim_statuses):
            context.api.change(pod, {"status": {"resourceClaimStatuses": list(statuses.values())}})

    def _release(self, pod: Pod, gone: bool) -> None:
        context = self._context
        for name in device_claim_names(pod):
            used = context.api.find(ResourceClaim, name, pod.namespace)
            if used and used.is_reserved_for(pod):
                self._unreserve(used, pod)
        for claim in self._owned.pop(pod.uid, []) if gone else self._owned.get(pod.uid, []):
            # A finished pod keeps its volumes until it is deleted.
            if gone or isinstance(claim, ResourceClaim):
                context.api.remove(claim)

    def _unreserve(self, claim: ResourceClaim, pod: Pod) -> None:
        others = [each for each in claim.status.reserved_for if each.uid != pod.uid]
        patch: dict[str, object] = {"status": {"reservedFor": others or None}}
        # Deallocate only what the scheduler allocated, which its finalizer shows.
        if not others and FINALIZER in claim.metadata.finalizers:
            patch = DEALLOCATED | without_finalizer(claim)
        self._context.api.change(claim, patch)


def _ephemeral_claims(pod: Pod) -> Iterator[Json]:
    for volume in json_of(pod)["spec"]["volumes"] if has_ephemeral_volume(pod) else ():
        if template := volume.get("ephemeral", {}).get("volumeClaimTemplate"):
            claim = from_template(template, pod.namespace, pod)
            claim["metadata"]["name"] = f"{pod.name}-{volume.get('name', '')}"
            yield claim


def _unreported(claim: ResourceClaim) -> list[AllocatedDeviceStatus]:
    """The status, once they are ready, of the devices on which no driver has reported."""
    reported = {(each.driver, each.pool, each.device) for each in claim.status.devices}
    return [
        AllocatedDeviceStatus(*each.id, tuple(Condition(name, "True") for name in conditions))
        for each in claim.results
        if (conditions := each.binding_conditions) and each.id not in reported
    ]
