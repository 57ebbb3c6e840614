"""Keeps a node from needing more volumes of a CSI driver than it can attach."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from kubesched import (
    Action,
    BoolArray,
    Cause,
    CycleState,
    Hint,
    Node,
    NodeInfo,
    Nodes,
    Plugin,
    Pod,
    Rejection,
    Status,
)
from kubesched.plugins.volumes import causes
from kubesched.plugins.volumes.attachments import (
    AttachedDisks,
    Attachments,
    Disk,
    VolumeNeed,
    attachable_volumes,
    volume_need,
)
from kubesched.plugins.volumes.claims import (
    claim_name,
    claim_volumes,
    claims_key,
    is_own_claim,
)
from kubesched.plugins.volumes.migration import NO_LIMIT, CsiNodes
from kubesched.storage import (
    CSIDriver,
    CSINode,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
    VolumeAttachment,
)

_SKIP = Status.skip()
_TOO_MANY = Status.unschedulable("node(s) exceed max volume count")


class NodeVolumeLimits(Plugin):
    many_worlds = True

    def setup(self) -> None:
        self._attachments = self.handle.cluster.shared(Attachments)
        self._csi_nodes = self.handle.cluster.shared(CsiNodes)
        self._drivers = self.handle.cluster.objects(CSIDriver)

    def events_to_register(self) -> list[Hint]:
        changed = Action.UPDATE | Action.DELETE
        return [
            Hint(Node, Action.ADD),
            Hint(CSINode, Action.ALL, self._drivers_changed),
            Hint(CSIDriver, changed, _no_longer_required),
            Hint(Pod, Action.DELETE, _had_volumes),
            Hint(Pod, Action.ADD, self._shares_a_disk),
            Hint(PersistentVolumeClaim, Action.ALL, self._claim_matters),
            Hint(PersistentVolume, Action.ALL, _disk_changed),
            Hint(StorageClass, Action.DELETE),
            Hint(VolumeAttachment, Action.DELETE),
        ]

    def sharing_key(self, pod: Pod) -> object:
        return claims_key(pod, attachable_volumes(pod))

    def pre_filter(self, state: CycleState, pod: Pod, nodes: Nodes) -> Status | None:
        return None if pod.spec.volumes and attachable_volumes(pod) else _SKIP

    def filter(self, state: CycleState, pod: Pod, nodes: Nodes) -> list[Rejection] | Status:
        if name := next(self._missing_claims(pod), None):
            missing = causes.of_missing_claim(name).summary
            return Status.unresolvable(f"looking up PVC {pod.namespace}/{name}: {missing}")
        needs = list(self._attachments.needs(pod))
        faulty = (need for need in needs if need.fault)
        rejections = [Status.error(need.fault).where(self._applies(need, nodes)) for need in faulty]
        lacking = np.zeros(len(nodes), np.bool_)
        for driver, where in self._absent_drivers(needs, nodes):
            status = Status.unschedulable(f"{driver} CSI driver is not installed on the node")
            rejections.append(status.where(where & ~lacking))
            lacking |= where
        if not (needs and any(self._csi_nodes.limits.values())):
            return rejections
        self._attachments.refresh()
        over, recount = self._over_limit(needs, nodes)
        recount |= self._always_recount(pod, nodes)
        for position in np.flatnonzero(recount & ~lacking).tolist():
            node = nodes[position]
            usage = self._attachments.usage(node.name, node.pods)
            disks, limits = self._on_node(needs, node)
            over[position] = any(_excess(disks, limits, usage))
            if usage.fault and disks and limits:
                rejections.append(
                    Status.error(usage.fault).where(np.arange(len(nodes)) == position)
                )
        return [*rejections, _TOO_MANY.where(over & ~lacking)]

    def explain_node(self, state: CycleState, pod: Pod, node: NodeInfo) -> Iterator[Cause]:
        if missing := list(self._missing_claims(pod)):
            yield from map(causes.of_missing_claim, missing)
            return
        usage = self._attachments.usage(node.name, node.pods)
        needs = list(self._attachments.needs(pod))
        for driver in dict.fromkeys(
            name for name, where in self._absent_drivers(needs, node.alone) if where[0]
        ):
            yield Cause(
                "CSI driver {driver} is not installed", kind="missing-driver", driver=driver
            )
        disks, limits = self._on_node(needs, node)
        for driver, more in _excess(disks, limits, usage):
            yield Cause(
                "too many volumes of {driver}",
                "{attached} of {limit} attached, needs {more} more",
                kind="volume-limit",
                driver=driver,
                attached=usage.counts[driver],
                limit=limits[driver],
                more=more,
            )

    def _missing_claims(self, pod: Pod) -> Iterator[str]:
        for volume in claim_volumes(pod):
            name = claim_name(pod, volume) or ""
            if self._attachments.claims.get(name, pod.namespace) is None:
                yield name

    def _absent_drivers(
        self, needs: list[VolumeNeed], nodes: Nodes
    ) -> Iterator[tuple[str, BoolArray]]:
        """Each driver that keeps pods off the nodes which lack it, with those nodes."""
        for need in needs:
            if need.disk and _is_required(self._drivers.get(name := need.disk.driver)):
                installed = nodes.take(self._csi_nodes.installed[name].array)
                yield name, self._applies(need, nodes) & (installed == 0)

    def _applies(self, need: VolumeNeed, nodes: Nodes) -> BoolArray:
        if need.plugin is None:
            return np.ones(len(nodes), np.bool_)
        return nodes.take(self._csi_nodes.counted[need.plugin.name].array) > 0

    def _over_limit(self, needs: list[VolumeNeed], nodes: Nodes) -> tuple[BoolArray, BoolArray]:
        """Where the pod exceeds a limit, and where a what-if view needs a count of its own."""
        attachments, limits = self._attachments, self._csi_nodes.limits
        by_driver: defaultdict[str, dict[Disk, BoolArray]] = defaultdict(dict)
        for need in needs:
            if (disk := need.disk) and limits.get(disk.driver):
                disks = by_driver[disk.driver]
                disks[disk] = self._applies(need, nodes) | disks.get(disk, False)
        over, tight = np.zeros((2, len(nodes)), np.bool_)
        for driver, disks in by_driver.items():
            left = nodes.take(limits[driver].array - attachments.counts[driver].array)
            more = np.zeros(len(nodes), np.int64)
            for disk, applies in disks.items():
                there = attachments.nodes_with.get(disk)
                more += applies & ~nodes.named(there) if there else applies
            over |= (more > 0) & (more > left)
            if nodes.what_if:
                tight |= left < len(disks)
        if nodes.what_if:
            tight &= nodes.count_change(attachments.users[True]) != 0
        return over, tight

    def _always_recount(self, pod: Pod, nodes: Nodes) -> BoolArray:
        """Nodes that run a pod with a faulty volume, or that may have been given nominees."""
        recount = nodes.named(self._attachments.faults)
        if nodes.what_if and (nominated := nodes.with_nominees(pod)) is not None:
            recount[nominated[0]] = True
        return recount

    def _on_node(self, needs: list[VolumeNeed], node: NodeInfo) -> tuple[set[Disk], dict[str, int]]:
        """The disks that count on this node, and its limits."""
        csi_node = self._attachments.csi_nodes.get(node.name)
        disks = {need.disk for need in needs if need.disk and need.applies_on(csi_node)}
        return disks, csi_node.limits if csi_node else {}

    def _drivers_changed(self, pod: Pod, old: CSINode | None, new: CSINode | None) -> bool:
        if old is None:
            # It can only add limits, unless it brings a driver that pods wait for.
            drivers = new.spec.drivers if new else ()
            return any(_is_required(self._drivers.get(each.name)) for each in drivers)
        return new is None or (old.spec, old.migrated_plugins) != (new.spec, new.migrated_plugins)

    def _shares_a_disk(self, pod: Pod, old: None, new: Pod) -> bool:
        """A disk that another pod already uses on a node does not count again there."""
        theirs = {need.disk for need in self._attachments.needs(new)}
        return bool(theirs) and any(need.disk in theirs for need in self._attachments.needs(pod))

    def _claim_matters(
        self, pod: Pod, old: PersistentVolumeClaim | None, new: PersistentVolumeClaim | None
    ) -> bool:
        """Any claim may be one that a placed or nominated pod is counted for."""
        if old is None or new is None:
            return True
        before = old.spec.volume_name, old.storage_class
        return before != (new.spec.volume_name, new.storage_class) or is_own_claim(pod, old, new)


def _excess(
    disks: set[Disk], limits: dict[str, int], usage: AttachedDisks
) -> Iterator[tuple[str, int]]:
    """Each driver whose limit the disks would break, with how many of them are new."""
    for driver, more in sorted(Counter(disk.driver for disk in disks - usage.by_pods).items()):
        if usage.counts[driver] + more > limits.get(driver, NO_LIMIT):
            yield driver, more


def _is_required(driver: CSIDriver | None) -> bool:
    return driver is not None and driver.spec.prevent_pod_scheduling_if_missing


def _no_longer_required(pod: Pod, old: CSIDriver, new: CSIDriver | None) -> bool:
    return _is_required(old) and not _is_required(new)


def _had_volumes(pod: Pod, old: Pod, new: None) -> bool:
    return bool(attachable_volumes(old))


def _disk_changed(pod: Pod, old: PersistentVolume | None, new: PersistentVolume | None) -> bool:
    return old is None or new is None or volume_need(old) != volume_need(new)
