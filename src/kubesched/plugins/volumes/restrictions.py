"""Keeps two pods from sharing an exclusive disk on a node, or a ReadWriteOncePod claim."""

from collections import Counter
from collections.abc import Hashable, Iterator
from functools import partial
from itertools import count, takewhile
from typing import NamedTuple

import numpy as np

from kubesched import (
    Action,
    Cause,
    CycleState,
    Hint,
    Node,
    NodeInfo,
    Nodes,
    Plugin,
    Pod,
    PodSet,
    Rejection,
    StateKey,
    Status,
)
from kubesched.plugins.volumes.claims import OWN_CLAIM_WRITTEN, missing_claim, named_claims
from kubesched.storage import PersistentVolumeClaim

_SKIP = Status.skip()
_DISK_TAKEN = Status.unschedulable("node(s) had no available disk")
_CLAIM_TAKEN = Status.unschedulable(
    "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode "
    "already in-use by another pod"
)
_OLD_CLAIM_TAKEN = Status.unschedulable(
    "node has pod using PersistentVolumeClaim with the same name and ReadWriteOncePod access mode"
)
_NO_STATE = Status.error('cannot read "PreFilterVolumeRestrictions" from cycleState')


class _Use(NamedTuple):
    disk: str
    monitor: str
    """Two RBD images are the same only if their pods name a monitor in common."""
    writes: bool


# The pod's ReadWriteOncePod claims, and how many of them are in use.
_EXCLUSIVE: StateKey[tuple[list[str], int]] = StateKey("PreFilterVolumeRestrictions", clone=None)


class VolumeRestrictions(Plugin):
    many_worlds = True

    def setup(self) -> None:
        cluster = self.handle.cluster
        old_reason = self.handle.features.old_single_pod_claim_reason
        self._claim_taken = _OLD_CLAIM_TAKEN if old_reason else _CLAIM_TAKEN
        self._claims = cluster.objects(PersistentVolumeClaim)
        self._users = cluster.tally(_user_keys)

    def events_to_register(self) -> list[Hint]:
        return [
            # The pods of a node that is gone no longer count, even before they go too.
            Hint(Node, Action.ADD | Action.DELETE),
            Hint(Pod, Action.DELETE, _frees_a_volume),
            OWN_CLAIM_WRITTEN,
        ]

    def sharing_key(self, pod: Pod) -> object:
        if not pod.spec.volumes:
            return [], []
        return _uses(pod), [(pod.namespace, name) for name in named_claims(pod)]

    def pre_filter(self, state: CycleState, pod: Pod, nodes: Nodes) -> Status | None:
        if not pod.spec.volumes:
            return _SKIP
        claims, disks = named_claims(pod), _uses(pod)
        if not (claims or disks):
            return _SKIP
        names = []
        for name in dict.fromkeys(claims):
            if (claim := self._claims.get(name, pod.namespace)) is None:
                return Status.unresolvable(missing_claim(name).summary)
            if "ReadWriteOncePod" in claim.spec.access_modes:
                names.append(name)
        users = (self._users[pod.namespace, name] for name in names)
        in_use = sum(bool(pods and nodes.all.count(pods).any()) for pods in users)
        if not (in_use or disks):
            return _SKIP
        state[_EXCLUSIVE] = names, in_use
        return None

    def filter(self, state: CycleState, pod: Pod, nodes: Nodes) -> list[Rejection]:
        disk_taken = np.zeros(len(nodes), np.bool_)
        for use in _conflicting(pod):
            if users := self._users[use]:
                disk_taken |= nodes.count(users) > 0
        if (exclusive := state.get(_EXCLUSIVE)) is None:
            return [_DISK_TAKEN.where(disk_taken), _NO_STATE.where(~disk_taken)]
        names, in_use = exclusive
        conflicts = np.full(len(nodes), in_use)
        # In a what-if world kube-scheduler counts each mention of the name, in any namespace.
        for name in names if nodes.what_if else ():
            for pods in takewhile(bool, (self._users[name, nth] for nth in count())):
                conflicts += nodes.count_change(pods)
        claim_taken = (conflicts > 0) & ~disk_taken
        return [_DISK_TAKEN.where(disk_taken), self._claim_taken.where(claim_taken)]

    def explain_node(self, state: CycleState, pod: Pod, node: NodeInfo) -> Iterator[Cause]:
        in_use = partial(Cause, kind="volume-in-use")
        for name in dict.fromkeys(named_claims(pod)):
            if (claim := self._claims.get(name, pod.namespace)) is None:
                yield missing_claim(name)
            elif "ReadWriteOncePod" in claim.spec.access_modes:
                texts = "claim {claim} is ReadWriteOncePod and in use", "by {pod} on {node}"
                for holder in _holders(self._users[pod.namespace, name], node):
                    yield in_use(*texts, claim=name, pod=holder.key, node=holder.spec.node_name)
        yield from dict.fromkeys(
            in_use("{disk} is in use", "by {pod}", disk=use.disk, pod=holder.key)
            for use in _conflicting(pod)
            for holder in node.pods_in(self._users[use])
        )


def _holders(users: PodSet, node: NodeInfo) -> list[Pod]:
    """Those on any node, and the nominees of this one."""
    nodes = node.alone.all
    placed = [pod for each in nodes.select(nodes.count(users) > 0) for pod in each.pods_in(users)]
    return list(dict.fromkeys(placed + node.pods_in(users)))


def _uses(pod: Pod) -> list[_Use]:
    uses = []
    for volume in pod.spec.volumes:
        if gce := volume.gce_persistent_disk:
            uses.append(_Use(f"GCE disk {gce.pd_name}", "", not gce.read_only))
        elif ebs := volume.aws_elastic_block_store:
            # EBS cannot be shared even for reading.
            uses.append(_Use(f"EBS volume {ebs.volume_id}", "", True))
        elif iscsi := volume.iscsi:
            uses.append(_Use(f"iSCSI target {iscsi.iqn}", "", not iscsi.read_only))
        elif rbd := volume.rbd:
            image = f"RBD image {rbd.pool}/{rbd.image}"
            uses += [_Use(image, monitor, not rbd.read_only) for monitor in rbd.monitors]
    return uses


def _held(pod: Pod) -> list[_Use]:
    """A pod that writes also reads."""
    uses = _uses(pod)
    return uses and uses + [use._replace(writes=False) for use in uses]


def _conflicting(pod: Pod) -> list[_Use]:
    """A writer conflicts with readers, which writers are too; a reader only with writers."""
    return [use._replace(writes=not use.writes) for use in _uses(pod)]


def _user_keys(pod: Pod) -> list[Hashable]:
    """The uses of its disks, and for each claim (namespace, name) and (name, nth mention)."""
    if not pod.spec.volumes:
        return []
    keys: list[Hashable] = [*_held(pod)]
    if names := named_claims(pod):
        keys += [(pod.namespace, name) for name in names]
        keys += [(name, nth) for name, times in Counter(names).items() for nth in range(times)]
    return keys


def _frees_a_volume(pod: Pod, old: Pod, new: None) -> bool:
    return not (
        set(_held(old)).isdisjoint(_conflicting(pod))
        and set(named_claims(old)).isdisjoint(named_claims(pod))
    )
