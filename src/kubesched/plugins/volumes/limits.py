"""Keeps a node from needing more volumes of a CSI driver than it can attach."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from kubesched import (
    Action,
    BoolArray,
    Cause,
    ClusterView,
    CycleState,
    Hint,
    Node,
    NodeInfo,
    Nodes,
    Object,
    Plugin,
    Pod,
    Rejection,
    Status,
)
from kubesched.plugins.index import Index
from kubesched.plugins.volumes import claims, topology
from kubesched.plugins.volumes.inventory import NO_LIMIT, CsiNodes, NodeNumbers
from kubesched.plugins.volumes.topology import TranslationError, plugin_of, volume_handle
from kubesched.storage import (
    CSIDriver,
    CSINode,
    InTreeSources,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
    Volume,
    VolumeAttachment,
)

_SKIP = Status.skip()
_TOO_MANY = Status.unschedulable("node(s) exceed max volume count")


class Disk(NamedTuple):
    driver: str
    handle: str
    planned: bool = False
    """The volume is not known yet, so `handle` is the key of its claim."""


class VolumeNeed(NamedTuple):
    """What one volume of a pod asks of a node: a disk, or else a fault that ends the attempt."""

    disk: Disk | None
    plugin: str = ""
    """An in-tree plugin: the need applies only to nodes on which that is migrated."""
    fault: str = ""


class AttachedDisks(NamedTuple):
    """Of one node."""

    by_pods: set[Disk]
    counts: Counter[str]
    """By driver, with the volumes that are still attached for pods that have gone."""
    fault: str


def _attachable_volumes(pod: Pod) -> list[Volume]:
    return [
        each
        for each in pod.spec.volumes
        if each.persistent_volume_claim
        or each.ephemeral
        or plugin_of(each)
        or each.azure_file
        or each.vsphere_volume
    ]


def _volume_need(volume: PersistentVolume) -> VolumeNeed | None:
    if csi := volume.spec.csi:
        return VolumeNeed(Disk(csi.driver, csi.volume_handle))
    need = _in_tree_need(volume.spec, volume.labels, volume.name)
    # Only an inline volume that cannot be translated ends the attempt.
    return need if need and need.disk else None


def _in_tree_need(source: InTreeSources, labels: dict[str, str], name: str) -> VolumeNeed | None:
    if (plugin := plugin_of(source)) is None:
        return None
    try:
        return VolumeNeed(Disk(plugin.driver, volume_handle(source, labels)), plugin.name)
    except TranslationError as error:
        fault = f"converting volume({name}) from inline to csi: {error}"
        return VolumeNeed(None, plugin.name, fault)


class Attachments:
    """How many volumes of each driver each node has attached, or will have for its pods.

    A change only marks its nodes as stale; `refresh` counts them again.
    """

    def __init__(self, cluster: ClusterView) -> None:
        self.claims = cluster.objects(PersistentVolumeClaim)
        self._volumes = cluster.objects(PersistentVolume)
        self._classes = cluster.objects(StorageClass)
        self.csi_nodes = cluster.shared(CsiNodes)
        self.counts = NodeNumbers(cluster)
        self.users = cluster.tally(lambda pod: [True] if _attachable_volumes(pod) else [])
        self.nodes_with: Index[Disk, None] = Index()
        self.faulty: set[str] = set()
        self._stale: set[str] = set()
        self._pods_on: Index[str, Pod] = Index()
        self._attached_to: Index[str, VolumeAttachment] = Index()
        # By the key of a claim or a volume: the nodes whose last count looked it up.
        self._readers: Index[str, None] = Index()
        self.claims.subscribe(self._storage_changed)
        self._volumes.subscribe(self._storage_changed)
        self._classes.subscribe(self._class_changed)
        cluster.objects(CSINode).subscribe(self._csi_node_changed)
        attachments = cluster.objects(VolumeAttachment)
        self._attached_to.follow(attachments, lambda each: {each.spec.node_name: each})
        attachments.subscribe(self._attachment_changed)
        cluster.subscribe_to_placements(self._pod_changed)

    def needs(self, pod: Pod) -> Iterator[VolumeNeed]:
        """A claim that does not exist needs nothing."""
        for volume in _attachable_volumes(pod):
            if not (name := claims.claim_name(pod, volume)):
                need = _in_tree_need(volume, {}, volume.name)
            elif (claim := self.claims.get(name, pod.namespace)) is None:
                continue
            elif fault := claims.ownership_fault(pod, volume, claim):
                need = VolumeNeed(None, fault=fault.summary)
            else:
                need = self._claim_need(claim)
            if need is not None:
                yield need

    def usage(self, node_name: str, pods: Iterable[Pod]) -> AttachedDisks:
        """If these were the pods on the node."""
        needs = self.applying(node_name, (need for pod in pods for need in self.needs(pod)))
        by_pods = {need.disk for need in needs if need.disk}
        counts = Counter(disk.driver for disk in by_pods.union(self._attached(node_name)))
        fault = next((need.fault for need in needs if need.fault), "")
        return AttachedDisks(by_pods, counts, fault)

    def applying(self, node_name: str, needs: Iterable[VolumeNeed]) -> list[VolumeNeed]:
        counted = self.csi_nodes.counted
        return [need for need in needs if not need.plugin or node_name in counted[need.plugin]]

    def refresh(self) -> None:
        while self._stale:
            self._count(self._stale.pop())

    def _claim_need(self, claim: PersistentVolumeClaim) -> VolumeNeed | None:
        if volume := self._volumes.get(claim.spec.volume_name):
            return _volume_need(volume)
        storage_class = self._classes.get(claim.storage_class)
        if storage_class is None or storage_class.provisioner in topology.NEVER_COUNTED:
            return None
        plugin = topology.PLUGINS.get(storage_class.provisioner)
        driver = plugin.driver if plugin else storage_class.provisioner
        return VolumeNeed(Disk(driver, claim.key, planned=True), plugin.name if plugin else "")

    def _attached(self, node_name: str) -> Iterator[Disk]:
        for attachment in self._attached_to[node_name].values():
            volume = self._volumes.get(attachment.spec.source.persistent_volume_name)
            if volume is not None and volume.spec.csi:
                yield Disk(attachment.spec.attacher, volume.spec.csi.volume_handle)

    def _count(self, name: str) -> None:
        usage = self.usage(name, self._pods_on[name].values())
        self.counts.put(name, usage.counts)
        self.nodes_with.put(name, dict.fromkeys(usage.by_pods))
        self._readers.put(name, dict.fromkeys(self._keys_read(name)))
        self.faulty.discard(name)
        if usage.fault:
            self.faulty.add(name)

    def _keys_read(self, node_name: str) -> Iterator[str]:
        for attachment in self._attached_to[node_name].values():
            yield attachment.spec.source.persistent_volume_name
        for pod in self._pods_on[node_name].values():
            for name in claims.claim_names(pod):
                yield f"{pod.namespace}/{name}"
                if claim := self.claims.get(name, pod.namespace):
                    yield claim.spec.volume_name

    def _mark_stale(self, name: str) -> None:
        if self._pods_on[name] or self._attached_to[name]:
            self._stale.add(name)
        else:
            # `refresh` may never be called, and the names of removed nodes must not pile up.
            self._stale.discard(name)
            self._count(name)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        stays = old and new and old.spec.node_name == new.spec.node_name
        if old and new and stays and old.spec.volumes == new.spec.volumes:
            return
        if old is not None and old.uid in self._pods_on.keys_of:
            self._pods_on.put(old.uid, {})
            self._mark_stale(old.spec.node_name)
        if new is not None and new.spec.volumes and _attachable_volumes(new):
            self._pods_on.put(new.uid, {new.spec.node_name: new})
            self._mark_stale(new.spec.node_name)

    def _storage_changed(self, old: Object | None, new: Object | None) -> None:
        if subject := new or old:
            self._stale.update(self._readers[subject.key])

    def _class_changed(self, old: StorageClass | None, new: StorageClass | None) -> None:
        if old is None or new is None or old.provisioner != new.provisioner:
            self._stale.update(self._pods_on.by_key)

    def _csi_node_changed(self, old: CSINode | None, new: CSINode | None) -> None:
        if csi_node := new or old:
            self._mark_stale(csi_node.name)

    def _attachment_changed(self, *versions: VolumeAttachment | None) -> None:
        for each in filter(None, versions):
            self._mark_stale(each.spec.node_name)


class NodeVolumeLimits(Plugin):
    many_worlds = True

    def setup(self) -> None:
        self._attachments = self.handle.cluster.shared(Attachments)
        self._csi_nodes = self._attachments.csi_nodes
        self._drivers = self.handle.cluster.objects(CSIDriver)

    def events_to_register(self) -> list[Hint]:
        return [
            Hint(Node, Action.ADD),
            Hint(CSINode, Action.ALL, self._drivers_changed),
            Hint(CSIDriver, Action.UPDATE | Action.DELETE, _no_longer_required),
            Hint(Pod, Action.DELETE, _had_volumes, same_node=True),
            Hint(Pod, Action.ADD, self._shares_a_disk),
            Hint(PersistentVolumeClaim, Action.ALL, _claim_matters),
            Hint(PersistentVolume, Action.ALL, _disk_changed),
            Hint(StorageClass, Action.DELETE),
            Hint(VolumeAttachment, Action.DELETE),
        ]

    def sharing_key(self, pod: Pod) -> object:
        return claims.claims_key(pod, _attachable_volumes(pod))

    def pre_filter(self, state: CycleState, pod: Pod, nodes: Nodes) -> Status | None:
        return None if pod.spec.volumes and _attachable_volumes(pod) else _SKIP

    def filter(self, state: CycleState, pod: Pod, nodes: Nodes) -> list[Rejection] | Status:
        if name := next(self._missing_claims(pod), None):
            missing = claims.missing_claim(name).summary
            return Status.unresolvable(f"looking up PVC {pod.namespace}/{name}: {missing}")
        needs = list(self._attachments.needs(pod))
        faulty = (need for need in needs if need.fault)
        rejections = [Status.error(need.fault).where(self._applies(need, nodes)) for need in faulty]
        lacking = np.zeros(len(nodes), np.bool_)
        for driver, where in self._absent_drivers(needs, nodes):
            status = Status.unschedulable(f"{driver} CSI driver is not installed on the node")
            rejections.append(status.where(where & ~lacking))
            lacking |= where
        if not (needs and self._csi_nodes.limits.by_key):
            return rejections
        self._attachments.refresh()
        over, recount = self._over_limit(needs, nodes)
        # Also count the nodes with a pod whose volume is faulty, or a nominee with any volume.
        recount |= nodes.named(self._attachments.faulty)
        if nodes.what_if:
            users = filter(_attachable_volumes, self.handle.cluster.nominees())
            recount |= nodes.named(each.spec.node_name for each in users)
        for position in np.flatnonzero(recount & ~lacking).tolist():
            node = nodes[position]
            usage = self._attachments.usage(node.name, node.pods)
            disks = self._disks_on(node, needs)
            over[position] = any(self._excess(node, disks, usage))
            if usage.fault and disks and node.name in self._csi_nodes.limits.keys_of:
                rejections.append(Status.error(usage.fault).where(nodes.named([node.name])))
        return [*rejections, _TOO_MANY.where(over & ~lacking)]

    def explain_node(self, state: CycleState, pod: Pod, node: NodeInfo) -> Iterator[Cause]:
        if missing := list(self._missing_claims(pod)):
            yield from map(claims.missing_claim, missing)
            return
        usage = self._attachments.usage(node.name, node.pods)
        needs = list(self._attachments.needs(pod))
        absent = (name for name, where in self._absent_drivers(needs, node.alone) if where[0])
        for name in dict.fromkeys(absent):
            yield Cause("CSI driver {driver} is not installed", kind="missing-driver", driver=name)
        for figures in self._excess(node, self._disks_on(node, needs), usage):
            detail = "{attached} of {limit} attached, needs {more} more"
            yield Cause("too many volumes of {driver}", detail, kind="volume-limit", **figures)

    def _missing_claims(self, pod: Pod) -> Iterator[str]:
        store = self._attachments.claims
        return (name for name in claims.claim_names(pod) if not store.get(name, pod.namespace))

    def _absent_drivers(
        self, needs: list[VolumeNeed], nodes: Nodes
    ) -> Iterator[tuple[str, BoolArray]]:
        """Each driver that keeps pods off the nodes which lack it, with those nodes."""
        for need in needs:
            if need.disk and _is_required(self._drivers.get(name := need.disk.driver)):
                installed = self._csi_nodes.installed.on(nodes, name)
                yield name, self._applies(need, nodes) & (installed == 0)

    def _applies(self, need: VolumeNeed, nodes: Nodes) -> BoolArray:
        if not need.plugin:
            return np.ones(len(nodes), np.bool_)
        return self._csi_nodes.counted.on(nodes, need.plugin) > 0

    def _over_limit(self, needs: list[VolumeNeed], nodes: Nodes) -> tuple[BoolArray, BoolArray]:
        """Where the pod exceeds a limit, and where a what-if view needs a count of its own."""
        attachments, limits = self._attachments, self._csi_nodes.limits
        by_driver: defaultdict[str, dict[Disk, BoolArray]] = defaultdict(dict)
        for need in needs:
            if (disk := need.disk) and limits[disk.driver]:
                disks = by_driver[disk.driver]
                disks[disk] = self._applies(need, nodes) | disks.get(disk, False)
        over, tight = np.zeros((2, len(nodes)), np.bool_)
        for driver, disks in by_driver.items():
            left = limits.on(nodes, driver) - attachments.counts.on(nodes, driver)
            more = np.zeros(len(nodes), np.int64)
            for disk, applies in disks.items():
                there = attachments.nodes_with[disk]
                more += applies & ~nodes.named(there) if there else applies
            over |= (more > 0) & (more > left)
            if nodes.what_if:
                tight |= left < len(disks)
        if nodes.what_if:
            tight &= nodes.count_change(attachments.users[True]) != 0
        return over, tight

    def _disks_on(self, node: NodeInfo, needs: list[VolumeNeed]) -> set[Disk]:
        return {need.disk for need in self._attachments.applying(node.name, needs) if need.disk}

    def _excess(
        self, node: NodeInfo, disks: set[Disk], usage: AttachedDisks
    ) -> Iterator[dict[str, Any]]:
        """The figures of each driver whose limit the disks would break."""
        for driver, more in sorted(Counter(disk.driver for disk in disks - usage.by_pods).items()):
            attached = usage.counts[driver]
            limit = self._csi_nodes.limits[driver].get(node.name, NO_LIMIT)
            if attached + more > limit:
                yield {"driver": driver, "attached": attached, "limit": limit, "more": more}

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
    pod: Pod, old: PersistentVolumeClaim | None, new: PersistentVolumeClaim | None
) -> bool:
    """Any claim may be one that a placed or nominated pod is counted for."""
    if old is None or new is None or new.key in claims.claim_keys(pod):
        return True
    return (old.spec.volume_name, old.storage_class) != (new.spec.volume_name, new.storage_class)


def _had_volumes(pod: Pod, old: Pod, new: None) -> bool:
    return bool(_attachable_volumes(old))


def _is_required(driver: CSIDriver | None) -> bool:
    return driver is not None and driver.spec.prevent_pod_scheduling_if_missing


def _no_longer_required(pod: Pod, old: CSIDriver, new: CSIDriver | None) -> bool:
    return _is_required(old) and not _is_required(new)


def _disk_changed(pod: Pod, old: PersistentVolume | None, new: PersistentVolume | None) -> bool:
    return old is None or new is None or _volume_need(old) != _volume_need(new)
