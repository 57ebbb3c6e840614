"""What one attempt has to do about a pod's claims."""

from collections.abc import Iterator
from typing import NamedTuple

from kubesched import BoolArray, Cache, ClusterView, Handle, IntArray, Nodes, Pod, fingerprint
from kubesched.devices import DeviceClass, ResourceClaim
from kubesched.plugins.dynamicresources.cel import CelSelectors
from kubesched.plugins.dynamicresources.claims import UnusableClaimError, claims_of
from kubesched.plugins.dynamicresources.demand import DeviceDemand, alternatives
from kubesched.plugins.dynamicresources.extended import ExtendedResources
from kubesched.plugins.dynamicresources.inventory import DeviceInventory
from kubesched.plugins.dynamicresources.ledger import DeviceLedger
from kubesched.plugins.dynamicresources.node_fits import NodeFits
from kubesched.plugins.dynamicresources.writes import ClaimUse


class Wanted(NamedTuple):
    """The claims that have no allocation yet, on some nodes."""

    demand: DeviceDemand
    fits: NodeFits
    where: BoolArray | None
    """By row; None for all. Which extended resources need devices differs from node to node."""
    extended: ClaimUse | None

    def rows_in(self, nodes: Nodes) -> IntArray | None:
        if self.where is None:
            return None if nodes.is_all else nodes.rows
        rows: IntArray = nodes.rows[nodes.take(self.where)]
        return rows

    def take(self, nodes: Nodes, by_row: IntArray) -> IntArray:
        """Zero on the other nodes."""
        return nodes.take(by_row if self.where is None else by_row * self.where)


class Plan(NamedTuple):
    uses: list[ClaimUse]
    wanted: list[Wanted]
    left_over: ResourceClaim | None = None
    """The claim for extended resources of an attempt that failed."""

    @property
    def allocated(self) -> list[ResourceClaim]:
        return [use.claim for use in self.uses if use.claim.status.allocation is not None]

    def wanted_on(self, row: int) -> Wanted | None:
        return next((each for each in self.wanted if each.where is None or each.where[row]), None)


NOTHING = Plan([], [])


def _node_fits_cache(cluster: ClusterView) -> Cache[bytes, NodeFits]:
    return cluster.cache(32)


class ClaimPlanner:
    def __init__(self, handle: Handle) -> None:
        self._handle, cluster = handle, handle.cluster
        self._claims = cluster.objects(ResourceClaim)
        self._classes = cluster.objects(DeviceClass)
        self._ledger = cluster.shared(DeviceLedger)
        self._inventory = DeviceInventory.of(handle)
        self._extended = ExtendedResources.of(handle)
        self._selectors = cluster.shared(CelSelectors)
        self._node_fits = cluster.shared(_node_fits_cache)

    def plan(self, pod: Pod) -> Plan:
        """Raises `UnusableClaimError`."""
        claims = claims_of(pod, self._claims)
        resources = self._extended.asked_by(pod) if self._extended else []
        for made in self._ledger.extended_claims.get(pod.uid, {}).values() if resources else ():
            if not (self._handle.offline and made.is_reserved_for(pod)):
                return Plan([], [], made)
            # The question is about a pod that runs, which keeps its devices.
            claims, resources = [*claims, made], []
        if not (claims or resources):
            return NOTHING
        unallocated = [claim for claim in claims if claim.status.allocation is None]
        for claim in filter(self._ledger.is_held, unallocated):
            raise UnusableClaimError(
                "resource claim {claim} is in the process of being allocated",
                "allocating-claim",
                claim=claim.key,
            )
        wanted = []
        for where, extended in self._extended_claims(pod, resources):
            if asking := [*unallocated, extended.claim] if extended else unallocated:
                classes = {each.name: each for claim in asking for each in self._classes_of(claim)}
                demand = DeviceDemand(asking, classes, self._selectors.get, self._handle.features)
                shape = fingerprint(demand.shape)
                fits = self._node_fits.get(shape, lambda: NodeFits(self._inventory))
                wanted.append(Wanted(demand, fits, where, extended))
        return Plan(list(map(ClaimUse, claims)), wanted)

    def _extended_claims(
        self, pod: Pod, resources: list[str]
    ) -> Iterator[tuple[BoolArray | None, ClaimUse | None]]:
        """For each set of nodes, a claim for the resources that no device plugin serves there."""
        nodes = self._handle.cluster.nodes
        splits: list[tuple[BoolArray | None, list[str]]] = [(None, [])]
        for resource in resources:
            lacks = nodes.allocatable(resource) == 0
            halves = [
                (mask if where is None else mask & where, names + more)
                for where, names in splits
                for mask, more in ((lacks, [resource]), (~lacks, []))
            ]
            splits = [(where, names) for where, names in halves if where.any()]
        for where, names in splits:
            if self._extended and names:
                claim, mappings = self._extended.claim_for(pod, names)
                yield where, ClaimUse(claim, mappings=mappings) if mappings else None
            else:
                yield where, None

    def _classes_of(self, claim: ResourceClaim) -> Iterator[DeviceClass]:
        for request in claim.spec.devices.requests:
            if not (options := alternatives(request)):
                raise UnusableClaimError(
                    "resource claim {claim}, request {request}: unknown request type",
                    "invalid-claim",
                    claim=claim.key,
                    request=request.name,
                )
            for name, wanted, _ in options:
                if (device_class := self._classes.get(wanted.device_class_name)) is None:
                    raise UnusableClaimError(
                        "request {request}: device class {device_class} does not exist",
                        "missing-device-class",
                        request=name,
                        device_class=wanted.device_class_name,
                    )
                yield device_class
