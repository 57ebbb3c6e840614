"""What one attempt has to do about a pod's claims."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from kubesched import BoolArray, Cache, Cause, ClusterView, Handle, IntArray, Nodes, Pod, Status
from kubesched.devices import DeviceClass, ResourceClaim
from kubesched.plugins.dynamicresources.demand import DeviceDemand, alternatives
from kubesched.plugins.dynamicresources.extended import ExtendedResources
from kubesched.plugins.dynamicresources.inventory import DeviceInventory
from kubesched.plugins.dynamicresources.ledger import DeviceLedger
from kubesched.plugins.dynamicresources.node_fits import NodeFits
from kubesched.plugins.dynamicresources.writes import ClaimUse


class UnusableClaimError(Exception):
    """The pod cannot be scheduled on any node, until a claim or a class changes."""

    def __init__(self, summary: str, kind: str, **values: Any) -> None:
        self.cause = Cause(summary, kind=kind, **values)
        self.status = Status.unresolvable(self.cause.summary).because(self.cause)


class Wanted(NamedTuple):
    """The claims that have no allocation yet, on some nodes."""

    demand: DeviceDemand
    fits: NodeFits
    where: BoolArray | None
    """By row; None for all. Which extended resources need devices differs from node to node."""
    extended: ClaimUse | None

    async def update(self, nodes: Nodes, timeout: float) -> None:
        rows = None if nodes.is_all else nodes.rows
        if self.where is not None:
            rows = nodes.rows[nodes.take(self.where)]
        await self.fits.update(self.demand, rows, timeout)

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
        self.ledger = cluster.shared(DeviceLedger)
        self.inventory = cluster.shared(DeviceInventory)
        self.extended = ExtendedResources(cluster)
        self._node_fits = cluster.shared(_node_fits_cache)

    def plan(self, pod: Pod) -> Plan:
        """Raises `UnusableClaimError`."""
        claims = self.claims_of(pod)
        resources = self.extended.asked_by(pod)
        for made in self.ledger.extended_claims[pod.uid].values() if resources else ():
            if not (self._handle.offline and made.is_reserved_for(pod)):
                return Plan([], [], made)
            # The question is about a pod that runs, which keeps its devices.
            claims, resources = [*claims, made], []
        if not (claims or resources):
            return NOTHING
        unallocated = [claim for claim in claims if claim.status.allocation is None]
        for claim in filter(self.ledger.is_held, unallocated):
            text = "resource claim {claim} is in the process of being allocated"
            raise UnusableClaimError(text, "allocating-claim", claim=claim.key)
        wanted, inventory = [], self.inventory
        for where, names in self._split(resources):
            extended = self.extended.claim_for(pod, names) if names else None
            if asking := [*unallocated, extended.claim] if extended else unallocated:
                classes = {each.name: each for claim in asking for each in self._classes_of(claim)}
                demand = DeviceDemand(asking, classes, inventory.selector, self._handle.features)
                fits = self._node_fits.get(demand.shape, lambda: NodeFits(inventory))
                wanted.append(Wanted(demand, fits, where, extended))
        return Plan(list(map(ClaimUse, claims)), wanted)

    def claims_of(self, pod: Pod) -> list[ResourceClaim]:
        """Each claim once, even if the pod lists it twice. Raises `UnusableClaimError`."""
        made = {each.name: each.resource_claim_name for each in pod.status.resource_claim_statuses}
        claims: dict[str, ResourceClaim] = {}
        for entry in pod.spec.resource_claims:
            if (name := entry.resource_claim_name) is not None:
                claims[name] = self._claim(pod, name)
            elif entry.resource_claim_template_name is None:
                text = 'pod "{pod}", spec.resourceClaim "{entry}": '
                text += "none of the supported fields are set"
                raise UnusableClaimError(text, "invalid-claim", pod=pod.key, entry=entry.name)
            elif entry.name not in made:
                text = 'pod "{pod}": ResourceClaim not created yet'
                raise UnusableClaimError(text, "missing-claim", pod=pod.key)
            # A status with no name says that the pod needs no claim for this entry.
            elif (name := made[entry.name]) is not None:
                claim = claims[name] = self._claim(pod, name)
                if claim.controller is None or claim.controller.uid != pod.uid:
                    text = "ResourceClaim {claim} was not created for pod {pod} (pod is not owner)"
                    raise UnusableClaimError(text, "foreign-claim", claim=claim.key, pod=pod.key)
        return list(claims.values())

    def _claim(self, pod: Pod, name: str) -> ResourceClaim:
        if (claim := self._claims.get(name, pod.namespace)) is None:
            text = 'could not find ResourceClaim "{claim}"'
            raise UnusableClaimError(text, "missing-claim", claim=f"{pod.namespace}/{name}")
        if claim.terminating:
            text = 'resourceclaim "{claim}" is being deleted'
            raise UnusableClaimError(text, "deleted-claim", claim=name)
        return claim

    def _split(self, resources: list[str]) -> list[tuple[BoolArray | None, list[str]]]:
        """Sets of nodes, each with the resources that no device plugin serves there."""
        splits: list[tuple[BoolArray | None, list[str]]] = [(None, [])]
        for resource in resources:
            lacks = self._handle.cluster.nodes.allocatable(resource) == 0
            halves = [
                (mask if where is None else mask & where, names + more)
                for where, names in splits
                for mask, more in ((lacks, [resource]), (~lacks, []))
            ]
            splits = [(where, names) for where, names in halves if where.any()]
        return splits

    def _classes_of(self, claim: ResourceClaim) -> Iterator[DeviceClass]:
        for request in claim.spec.devices.requests:
            if not (options := alternatives(request)):
                text = "resource claim {claim}, request {request}: unknown request type"
                values = {"claim": claim.key, "request": request.name}
                raise UnusableClaimError(text, "invalid-claim", **values)
            for name, wanted, _ in options:
                if (device_class := self._classes.get(wanted.device_class_name)) is None:
                    text = "request {request}: device class {device_class} does not exist"
                    values = {"request": name, "device_class": wanted.device_class_name}
                    raise UnusableClaimError(text, "missing-device-class", **values)
                yield device_class
