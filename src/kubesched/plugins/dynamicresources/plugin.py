"""Allocates the devices that a pod's ResourceClaims ask for."""

import asyncio
import math
from collections.abc import Coroutine, Iterator
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from kubesched import (
    Action,
    ApiError,
    BoolArray,
    Cause,
    ClusterView,
    CycleState,
    Diagnosis,
    Hint,
    Node,
    NodeInfo,
    Nodes,
    Plugin,
    PluginArgs,
    Pod,
    PostFilterResult,
    Rejection,
    StateKey,
    Status,
    fingerprint,
    parse_duration,
)
from kubesched.devices import DeviceClass, ResourceClaim, ResourceSlice
from kubesched.plugins.dynamicresources import causes
from kubesched.plugins.dynamicresources.allocation import allocations
from kubesched.plugins.dynamicresources.cel import CelSelector
from kubesched.plugins.dynamicresources.claims import UnusableClaimError, claims_of, uses
from kubesched.plugins.dynamicresources.demand import DeviceDemand, alternatives
from kubesched.plugins.dynamicresources.inventory import DeviceInventory
from kubesched.plugins.dynamicresources.ledger import DeviceLedger
from kubesched.plugins.dynamicresources.node_fits import NodeFit, NodeFits
from kubesched.plugins.dynamicresources.search import SearchError, Steps
from kubesched.plugins.dynamicresources.writes import ClaimUse, ClaimWriter

T = TypeVar("T")
Maybe: TypeAlias = T | Coroutine[Any, Any, T]
"""A result, or a coroutine for it when there is something to wait for."""

_SKIP = Status.skip()
_NO_FIT = Status.unresolvable("cannot allocate all claims")
_TIMED_OUT = Status.unresolvable("timed out trying to allocate devices")
_NOT_AVAILABLE = Status.unresolvable("resourceclaim not available on the node")
_NO_PRE_FILTER = Status.error("not found")
_NO_CLAIMS = Status.unschedulable("no new claims to deallocate")
_DEALLOCATED = Status.unschedulable("deallocation of ResourceClaim completed")
_STILL_UNSCHEDULABLE = Status.unschedulable("still not schedulable")
_SECONDS_BEFORE_NEXT_DEALLOCATION = 10


class _Plan(NamedTuple):
    uses: list[ClaimUse]
    wanted: tuple[DeviceDemand, NodeFits] | None = None
    """For the claims that have no allocation yet."""

    @property
    def allocated(self) -> list[ResourceClaim]:
        return [use.claim for use in self.uses if use.claim.status.allocation is not None]


_NOTHING = _Plan([])
_PLAN: StateKey[_Plan] = StateKey("DynamicResources", clone=None)


class _Caches:
    def __init__(self, cluster: ClusterView) -> None:
        self.selectors = cluster.cache(128)
        self.node_fits = cluster.cache(32)


class DynamicResources(Plugin):
    class Args(PluginArgs, frozen=True):
        filter_timeout: str = "10s"
        """For the search on one node. Zero sets no limit."""

        def faults(self) -> Iterator[str]:
            try:
                parse_duration(self.filter_timeout)
            except ValueError as error:
                negative = self.filter_timeout.startswith("-")
                yield f"filterTimeout: {'must be zero or positive' if negative else error}"

    many_worlds = True
    # filterTimeout bounds the search, and the client bounds each request.
    timeout = math.inf

    def setup(self) -> None:
        cluster = self.handle.cluster
        self._claims = cluster.objects(ResourceClaim)
        self._classes = cluster.objects(DeviceClass)
        self._ledger = cluster.shared(DeviceLedger)
        self._inventory = cluster.shared(DeviceInventory)
        self._caches = cluster.shared(_Caches)
        self._writer = ClaimWriter(self.handle)
        self._seconds = parse_duration(self.args.filter_timeout)

    def events_to_register(self) -> list[Hint]:
        return [
            Hint(Node, Action.ADD | Action.UPDATE_NODE_LABEL),
            Hint(ResourceClaim, Action.ALL, _is_own_or_frees_devices),
            Hint(Pod, Action.UPDATE_POD_GENERATED_RESOURCE_CLAIM, _is_same_pod),
            Hint(DeviceClass, Action.ADD | Action.UPDATE),
            # A request for all devices can be met once the slice with a taken one has gone.
            Hint(ResourceSlice, Action.ALL),
        ]

    def sharing_key(self, pod: Pod) -> object:
        entries = pod.spec.resource_claims
        if not entries:
            return ()
        if any(entry.resource_claim_name is None for entry in entries):
            return pod.uid
        return pod.namespace, [entry.resource_claim_name for entry in entries]

    def pre_enqueue(self, pod: Pod) -> Status | None:
        if pod.spec.resource_claims:
            try:
                claims_of(pod, self._claims)
            except UnusableClaimError as error:
                return error.status
        return None

    def pre_filter(self, state: CycleState, pod: Pod, nodes: Nodes) -> Status | None:
        state[_PLAN] = _NOTHING
        if not pod.spec.resource_claims:
            return _SKIP
        try:
            plan = state[_PLAN] = self._plan(pod)
        except UnusableClaimError as error:
            return error.status
        if plan.wanted is not None:
            plan.wanted[1].start_attempt()
        return None if plan.uses else _SKIP

    def filter(self, state: CycleState, pod: Pod, nodes: Nodes) -> Maybe[list[Rejection]] | Status:
        plan = state.get(_PLAN)
        return _NO_PRE_FILTER if plan is None else _run_steps(self._rejections(plan, nodes))

    def explain_node(self, state: CycleState, pod: Pod, node: NodeInfo) -> Iterator[Cause]:
        plan = state.get(_PLAN)
        try:
            plan = plan if plan and plan.uses else self._plan(pod)
        except UnusableClaimError as error:
            yield error.cause
            return
        for claim in plan.allocated:
            if not _available_on(claim, node.alone)[0]:
                yield causes.allocated_elsewhere(claim)
        if plan.wanted is not None:
            demand, node_fits = plan.wanted
            rows = node.alone.rows
            for _ in node_fits.update(demand, rows, self._seconds):
                pass
            if node_fits.verdicts[rows[0]] == NodeFit.NO_FIT:
                pools = self._inventory.pools_at(rows[0])
                yield from causes.shortages(demand, pools, self._ledger.taken)
            elif node_fits.verdicts[rows[0]] == NodeFit.TIMED_OUT:
                yield Cause(
                    _TIMED_OUT.message,
                    "filterTimeout is {timeout}",
                    kind="device-timeout",
                    timeout=self.args.filter_timeout,
                )

    def preview_post_filter(
        self, state: CycleState, pod: Pod, diagnosis: Diagnosis
    ) -> PostFilterResult | None:
        plan = state.get(_PLAN)
        if plan is None or not plan.uses:
            return PostFilterResult(_NO_PRE_FILTER if plan is None else _NO_CLAIMS)
        return None if plan.allocated else PostFilterResult(_STILL_UNSCHEDULABLE)

    def post_filter(
        self, state: CycleState, pod: Pod, diagnosis: Diagnosis
    ) -> Maybe[PostFilterResult]:
        """Frees a claim that ties the pod to nodes where it does not fit, unless others use it."""
        if (result := self.preview_post_filter(state, pod, diagnosis)) is not None:
            return result
        for verdict in diagnosis.first_verdicts:
            if verdict.status.reasons == _NOT_AVAILABLE.reasons:
                nodes = diagnosis.nodes.select(verdict.positions)
                for claim in state[_PLAN].allocated:
                    unshared = all(each.uid == pod.uid for each in claim.status.reserved_for)
                    if unshared and not _available_on(claim, nodes).all():
                        return self._deallocate(pod, claim)
        return PostFilterResult(_STILL_UNSCHEDULABLE)

    def reserve(self, state: CycleState, pod: Pod, node_name: str) -> Maybe[Status | None]:
        plan = state.get(_PLAN)
        if plan is None:
            return _NO_PRE_FILTER
        return plan.wanted and _run_steps(self._hold(plan.uses, *plan.wanted, node_name))

    def unreserve(self, state: CycleState, pod: Pod, node_name: str) -> None:
        if plan := state.get(_PLAN):
            self._writer.undo(pod, plan.uses)

    def pre_bind_pre_flight(self, state: CycleState, pod: Pod, node_name: str) -> Status | None:
        plan = state.get(_PLAN)
        return None if plan is None or plan.uses else Status.skip()

    def pre_bind(self, state: CycleState, pod: Pod, node_name: str) -> Maybe[Status | None]:
        plan = state.get(_PLAN)
        if plan is None:
            return _NO_PRE_FILTER
        if plan.wanted and not any(use.held for use in plan.uses):
            return Status.error("no devices were reserved; enable this plugin at reserve too")
        return self._writer.bind(pod, plan.uses) if plan.uses else None

    def _plan(self, pod: Pod) -> _Plan:
        """Raises `UnusableClaimError`."""
        claims = claims_of(pod, self._claims)
        unallocated = [claim for claim in claims if claim.status.allocation is None]
        if not unallocated:
            return _Plan(list(map(ClaimUse, claims)))
        classes: dict[str, DeviceClass] = {}
        for claim in unallocated:
            if self._ledger.is_held(claim):
                raise UnusableClaimError(
                    "resource claim {claim} is in the process of being allocated",
                    "allocating-claim",
                    claim=claim.key,
                )
            classes |= {each.name: each for each in self._classes_of(claim)}
        demand = DeviceDemand(unallocated, classes, self._selector)
        node_fits = self._caches.node_fits.get(
            fingerprint(demand.shape), lambda: NodeFits(self._inventory)
        )
        return _Plan(list(map(ClaimUse, claims)), (demand, node_fits))

    def _classes_of(self, claim: ResourceClaim) -> Iterator[DeviceClass]:
        for request in claim.spec.devices.requests:
            if not (options := alternatives(request)):
                raise UnusableClaimError(
                    "resource claim {claim}, request {request}: unknown request type",
                    "invalid-claim",
                    claim=claim.key,
                    request=request.name,
                )
            for name, wanted in options:
                if (device_class := self._classes.get(wanted.device_class_name)) is None:
                    raise UnusableClaimError(
                        "request {request}: device class {device_class} does not exist",
                        "missing-device-class",
                        request=name,
                        device_class=wanted.device_class_name,
                    )
                yield device_class

    def _selector(self, expression: str) -> CelSelector:
        found: CelSelector = self._caches.selectors.get(expression, lambda: CelSelector(expression))
        return found

    def _rejections(self, plan: _Plan, nodes: Nodes) -> Steps[list[Rejection]]:
        rejections: list[Rejection] = []
        fits: BoolArray = np.ones(len(nodes), np.bool_)
        if plan.wanted is not None:
            demand, node_fits = plan.wanted
            yield from node_fits.update(demand, None if nodes.is_all else nodes.rows, self._seconds)
            verdicts = nodes.take(node_fits.verdicts)
            fits = verdicts == NodeFit.FITS.value
            rejections.append(_NO_FIT.where(verdicts == NodeFit.NO_FIT.value))
            if verdicts.max(initial=0) > NodeFit.NO_FIT:
                rejections.append(_TIMED_OUT.where(verdicts == NodeFit.TIMED_OUT.value))
                rejections += yield from _errors(demand, node_fits, nodes)
        if allocated := plan.allocated:
            reached = np.logical_and.reduce([_available_on(claim, nodes) for claim in allocated])
            rejections.append(_NOT_AVAILABLE.where(fits & ~reached))
        return rejections

    def _hold(
        self, claim_uses: list[ClaimUse], demand: DeviceDemand, node_fits: NodeFits, node_name: str
    ) -> Steps[Status | None]:
        node = self.handle.cluster.node(node_name)
        solution = None
        if node is not None:
            self._inventory.refresh()
            with suppress(SearchError):
                solution = yield from node_fits.search(demand, int(node.alone.rows[0])).run()
        if solution is None:
            return Status.error("claim allocation not found for node")
        waiting = [use for use in claim_uses if use.claim.status.allocation is None]
        for use, allocation in zip(waiting, allocations(demand, solution, node_name), strict=True):
            use.held = allocation
            self._ledger.hold(use.claim, allocation)
        return None

    async def _deallocate(self, pod: Pod, claim: ResourceClaim) -> PostFilterResult:
        try:
            await self._writer.deallocate(claim)
        except ApiError as error:
            # No event may follow a write that failed.
            self.handle.spawn(self._activate_later(pod))
            return PostFilterResult(Status.error(str(error)))
        return PostFilterResult(_DEALLOCATED)

    async def _activate_later(self, pod: Pod) -> None:
        await asyncio.sleep(_SECONDS_BEFORE_NEXT_DEALLOCATION)
        self.handle.activate(pod)


def _errors(demand: DeviceDemand, node_fits: NodeFits, nodes: Nodes) -> Steps[list[Rejection]]:
    """An error ends the attempt only if its node has passed the earlier plugins."""
    verdicts = nodes.take(node_fits.verdicts)
    failures = list(node_fits.failures)
    errors = [
        (failures[verdict - NodeFit.FAILS], verdicts == verdict)
        for verdict in np.unique(verdicts[verdicts >= NodeFit.FAILS.value]).tolist()
    ]
    for row in nodes.rows[verdicts == NodeFit.FAILS_ON_A_DEVICE.value].tolist():
        try:
            yield from node_fits.search(demand, row).run()
        except SearchError as error:
            errors.append((error.failure, nodes.rows == row))
    # By node, since the failures' numbers depend on what was asked before.
    errors.sort(key=lambda error: int(error[1].argmax()))
    return [Status.error(failure.message(demand.claims)).where(mask) for failure, mask in errors]


def _available_on(claim: ResourceClaim, nodes: Nodes) -> BoolArray:
    assert claim.status.allocation is not None
    return nodes.matching(claim.status.allocation.node_selector)


def _run_steps(steps: Steps[T]) -> Maybe[T]:
    """At once if the work ends before its first pause, as it nearly always does."""
    try:
        next(steps)
    except StopIteration as finished:
        result: T = finished.value
        return result
    return _finish_steps(steps)


async def _finish_steps(steps: Steps[T]) -> T:
    while True:
        await asyncio.sleep(0)
        try:
            next(steps)
        except StopIteration as finished:
            result: T = finished.value
            return result


def _is_own_or_frees_devices(
    pod: Pod, old: ResourceClaim | None, new: ResourceClaim | None
) -> bool:
    # Even a claim with no allocation frees devices when it goes, if it was being allocated.
    if new is None or uses(pod, new):
        return True
    before = old and old.status.allocation
    return before is not None and before != new.status.allocation


def _is_same_pod(pod: Pod, old: Pod, new: Pod) -> bool:
    return pod.uid == new.uid
