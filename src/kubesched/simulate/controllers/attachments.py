"""The attach and detach controller: a ReadWriteOnce disk is on one node at a time."""

from functools import cached_property

from kubesched.manifests.kinds import json_of
from kubesched.objects import Pod
from kubesched.objects.storage import CSIDriver, PersistentVolume, PersistentVolumeClaim
from kubesched.plugins.volumes.claims import named_claims
from kubesched.plugins.volumes.topology import plugin_of
from kubesched.simulate.controllers.context import ControllerContext
from kubesched.simulate.readiness import is_ready

SHARED_MODES = {"ReadWriteMany", "ReadOnlyMany"}
_OTHER_DISKS = ("iscsi", "fc", "rbd", "vsphereVolume")


class AttachDetachController:
    def __init__(self, context: ControllerContext) -> None:
        self._context, self._api = context, context.api
        self._starting: set[str] = set()
        """Pods that a dump shows as starting have their volumes, unless another node has them."""
        for pod in self._api.objects(Pod):
            is_starting = pod.spec.volumes and pod.spec.node_name and not self._has_volumes(pod)
            if is_starting and not self._check(pod):
                self._starting.add(pod.uid)
                for key in _claims_of(pod):
                    self._users[key, True][pod.key] = self._users[key, False].pop(pod.key)
        context.kubelet.start_checks.append(self._check)

    def pods_waiting_for(self, claim: str) -> list[Pod]:
        """Those that have no node yet, or cannot start on theirs."""
        return list(self._users[claim, False].values())

    @cached_property
    def _users(self) -> dict[tuple[str, bool], dict[str, Pod]]:
        """By claim, and by whether they have its volume."""
        return self._api.index(
            Pod, lambda pod: [(key, self._has_volumes(pod)) for key in _claims_of(pod)]
        )

    def _has_volumes(self, pod: Pod) -> bool:
        has_started = pod.status.phase != "Pending" or is_ready(pod) or pod.uid in self._starting
        return bool(pod.spec.node_name) and has_started

    def _check(self, pod: Pod) -> str:
        for key in _claims_of(pod) if pod.spec.volumes else ():
            users = self._users[key, True].values() if self._serves_one_node(key) else ()
            if user := next((e for e in users if e.spec.node_name != pod.spec.node_name), None):
                self._api.subscribe(Pod, self._pod_changed)
                return (
                    f"Multi-Attach error: the ReadWriteOnce volume of claim {key} is on node "
                    f"{user.spec.node_name}, for pod {user.name}"
                )
        return ""

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        for key in _claims_of(old) if old and self._has_volumes(old) else ():
            if old and old.key not in self._users[key, True]:
                self._context.soon(self._retry, key)

    def _retry(self, key: str) -> None:
        for pod in self.pods_waiting_for(key):
            self._context.kubelet.retry(pod)

    def _serves_one_node(self, key: str) -> bool:
        """Nothing holds a volume that needs no attaching, such as NFS, to its access modes."""
        namespace, _, name = key.partition("/")
        claim = self._api.find(PersistentVolumeClaim, name, namespace)
        volume = self._api.find(PersistentVolume, claim.spec.volume_name) if claim else None
        modes = volume.spec.access_modes if volume else ()
        if volume is None or not modes or SHARED_MODES.intersection(modes):
            return False
        if volume.spec.csi is None:
            return bool(plugin_of(volume.spec) or json_of(volume)["spec"].keys() & _OTHER_DISKS)
        driver = self._api.find(CSIDriver, volume.spec.csi.driver)
        return driver is None or (driver.raw.get("spec") or {}).get("attachRequired") is not False


def _claims_of(pod: Pod) -> list[str]:
    """An ephemeral volume is left out, since no other pod can use it."""
    if not pod.spec.volumes or pod.finished:
        return []
    return list(dict.fromkeys(f"{pod.namespace}/{name}" for name in named_claims(pod)))
