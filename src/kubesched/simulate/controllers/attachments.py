"""The attach and detach controller: a ReadWriteOnce disk is on one node at a time."""

from collections import defaultdict

from kubesched.manifests.kinds import json_of
from kubesched.objects import Pod
from kubesched.objects.storage import CSIDriver, PersistentVolume, PersistentVolumeClaim
from kubesched.plugins.volumes.claims import named_claims
from kubesched.plugins.volumes.migration import plugin_of
from kubesched.simulate.controllers.context import ControllerContext
from kubesched.simulate.readiness import is_ready

_SHARED_MODES = {"ReadWriteMany", "ReadOnlyMany"}
_OTHER_DISKS = ("iscsi", "fc", "rbd", "vsphereVolume")


class AttachDetachController:
    def __init__(self, context: ControllerContext) -> None:
        self._context, self._api = context, context.api
        self._mounted: defaultdict[str, dict[str, dict[str, Pod]]] = defaultdict(dict)
        """The pods that have each claim's volume, by claim, node and UID."""
        self._waiting: defaultdict[str, dict[str, Pod]] = defaultdict(dict)
        """By claim and UID, the pods that have no node yet, or cannot start on theirs."""
        users = [pod for pod in self._api.objects(Pod) if pod.spec.volumes and not pod.finished]
        # A pod that a dump shows as starting has its volumes, unless another node has them.
        for pod in sorted(users, key=lambda pod: not _has_started(pod)):
            self._add(pod, bool(pod.spec.node_name) and (_has_started(pod) or not self._check(pod)))
        self._api.subscribe(Pod, self._pod_changed)
        context.kubelet.start_checks.append(self._check)

    def pods_waiting_for(self, claim: PersistentVolumeClaim) -> list[Pod]:
        return list(self._waiting.get(claim.key, {}).values())

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        pod = new or old
        if pod is None or not pod.spec.volumes:
            return
        had_volumes = old is not None and self._remove(old)
        if new is not None and not new.finished:
            held = new.uid in self._context.kubelet.held
            self._add(new, _has_started(new) or (had_volumes and not held))
        for key in _claims_of(old) if old and had_volumes else ():
            if old and old.spec.node_name not in self._mounted[key] and self._waiting.get(key):
                self._context.soon(self._retry, key)

    def _add(self, pod: Pod, mounted: bool) -> None:
        for key in _claims_of(pod):
            if mounted:
                self._mounted[key].setdefault(pod.spec.node_name, {})[pod.uid] = pod
            else:
                self._waiting[key][pod.uid] = pod

    def _remove(self, pod: Pod) -> bool:
        """Whether the pod had its volumes."""
        mounted = False
        for key in _claims_of(pod):
            self._waiting[key].pop(pod.uid, None)
            on_node = self._mounted[key].get(pod.spec.node_name, {})
            if on_node.pop(pod.uid, None):
                mounted = True
                if not on_node:
                    del self._mounted[key][pod.spec.node_name]
        return mounted

    def _retry(self, key: str) -> None:
        for pod in list(self._waiting[key].values()):
            self._context.kubelet.retry(pod)

    def _check(self, pod: Pod) -> str:
        for key in _claims_of(pod) if pod.spec.volumes else ():
            nodes = self._mounted.get(key, {})
            other = next((name for name in nodes if name != pod.spec.node_name), None)
            if other is not None and self._serves_one_node(key):
                user = next(iter(nodes[other].values()))
                return (
                    f"Multi-Attach error: the ReadWriteOnce volume of claim {key} is on node "
                    f"{other}, for pod {user.name}"
                )
        return ""

    def _serves_one_node(self, key: str) -> bool:
        """Nothing holds a volume that needs no attaching, such as NFS, to its access modes."""
        namespace, _, name = key.partition("/")
        claim = self._api.find(PersistentVolumeClaim, name, namespace)
        volume = self._api.find(PersistentVolume, claim.spec.volume_name) if claim else None
        modes = volume.spec.access_modes if volume else ()
        if volume is None or not modes or _SHARED_MODES.intersection(modes):
            return False
        if volume.spec.csi is None:
            return bool(plugin_of(volume.spec) or json_of(volume)["spec"].keys() & _OTHER_DISKS)
        driver = self._api.find(CSIDriver, volume.spec.csi.driver)
        return driver is None or (driver.raw.get("spec") or {}).get("attachRequired") is not False


def _has_started(pod: Pod) -> bool:
    return bool(pod.spec.node_name) and (pod.status.phase != "Pending" or is_ready(pod))


def _claims_of(pod: Pod) -> list[str]:
    """An ephemeral volume is left out, since no other pod can use it."""
    return [f"{pod.namespace}/{name}" for name in named_claims(pod)]
