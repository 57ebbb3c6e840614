"""The claims that belong to a pod: made when it comes, and released or removed when it goes."""

from collections import defaultdict
from functools import partial

from kubesched.manifests import Refusal, Refused, pod_templates
from kubesched.objects import Condition, Object, Pod
from kubesched.objects.devices import AllocatedDeviceStatus, ResourceClaim, device_claim_names
from kubesched.plugins.dynamicresources.ledger import DEALLOCATED
from kubesched.plugins.dynamicresources.writes import FINALIZER, without_finalizer
from kubesched.simulate.controllers.context import ControllerContext

_SECONDS_TO_ATTACH = 1


class PodClaims:
    def __init__(self, context: ControllerContext) -> None:
        self._context = context
        self.refusals: dict[str, Refusal] = {}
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
        claim = api.find(ResourceClaim, allocated.name, allocated.namespace)
        if claim and (devices := _unreported(claim)):
            api.change(claim, {"status": {"devices": [*claim.status.devices, *devices]}})

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old is None:
            if new and (new.spec.resource_claims or pod_templates.has_ephemeral_volume(new)):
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
        made: dict[str, str] = {}
        try:
            context.create_missing_claims(pod_templates.ephemeral_claims(pod))
            for entry, wanted in pod_templates.unmade_device_claims(pod).items():
                template = context.admission.find("ResourceClaimTemplate", namespace, wanted)
                if template is None:
                    raise Refused(f'ResourceClaimTemplate "{wanted}" is not in the input')
                claim = pod_templates.device_claim(pod, entry, template)
                made[entry] = context.create(ResourceClaim, claim).name
        except Refused as refused:
            reason = f"a claim of it cannot be created: {refused}"
            self.refusals[pod.uid] = Refusal("Pod", pod.key, reason)
            context.retry_admission_later(namespace, self._make, namespace, name)
        if made:
            context.api.put(pod_templates.with_device_claims(pod, made))

    def _release(self, pod: Pod, gone: bool) -> None:
        context = self._context
        for name in device_claim_names(pod):
            used = context.api.find(ResourceClaim, name, pod.namespace)
            if used and used.is_reserved_for(pod):
                self._unreserve(used, pod)
        for claim in self._owned.pop(pod.uid, []) if gone else self._owned.get(pod.uid, []):
            stored = context.admission.find(claim.KIND.name, claim.namespace, claim.name)
            # A finished pod keeps its volumes until it is deleted.
            if stored and stored.uid == claim.uid and (gone or claim.KIND.name == "ResourceClaim"):
                context.api.remove(stored)

    def _unreserve(self, claim: ResourceClaim, pod: Pod) -> None:
        others = [each for each in claim.status.reserved_for if each.uid != pod.uid]
        patch: dict[str, object] = {"status": {"reservedFor": others or None}}
        # Deallocate only what the scheduler allocated, which its finalizer shows.
        if not others and FINALIZER in claim.metadata.finalizers:
            patch = DEALLOCATED | without_finalizer(claim)
        self._context.api.change(claim, patch)


def _unreported(claim: ResourceClaim) -> list[AllocatedDeviceStatus]:
    """The status, once they are ready, of the devices on which no driver has reported."""
    reported = {(each.driver, each.pool, each.device) for each in claim.status.devices}
    return [
        AllocatedDeviceStatus(*each.id, tuple(Condition(name, "True") for name in conditions))
        for each in claim.results
        if (conditions := each.binding_conditions) and each.id not in reported
    ]
