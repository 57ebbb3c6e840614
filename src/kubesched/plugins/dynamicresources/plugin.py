"""Allocates the devices that a pod's ResourceClaims ask for."""

import asyncio
import math
from collections.abc import Awaitable, Iterator
from contextlib import suppress

import numpy as np

from kubesched import (
    Action,
    ApiError,
    BoolArray,
    Cause,
    CycleState,
    Diagnosis,
    Hint,
    IntArray,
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
    parse_duration,
    scale_scores,
)
from kubesched.devices import (
    DeviceClass,
    DeviceTaintRule,
    ResourceClaim,
    ResourceSlice,
    device_claim_names,
)
from kubesched.plugins.dynamicresources import causes
from kubesched.plugins.dynamicresources.demand import DeviceDemand, alternatives
from kubesched.plugins.dynamicresources.node_fits import NodeFit, NodeFits
from kubesched.plugins.dynamicresources.plan import NOTHING, ClaimPlanner, Plan, UnusableClaimError
from kubesched.plugins.dynamicresources.search import SearchError, allocations
from kubesched.plugins.dynamicresources.writes import ClaimWriter

_SKIP = Status.skip()
_NO_FIT = Status.unresolvable("cannot allocate all claims")
_INVALID_POOLS = Status.unresolvable("invalid resource pools were encountered")
_TIMED_OUT = Status.unresolvable("timed out trying to allocate devices")
_NOT_AVAILABLE = Status.unresolvable("resourceclaim not available on the node")
_LEFT_OVER = Status.unresolvable("cannot schedule extended resource claim")
_NOT_FOUND = Status.error("claim allocation not found for node")
_NO_PRE_FILTER = Status.error("not found")
_SECONDS_BEFORE_NEXT_DEALLOCATION = 10
# An error that names its node or device takes a mask of its own, so their number is bounded.
_MOST_ERRORS = 32
_Answer = Awaitable[Status | None] | Status | None
_PLAN: StateKey[Plan] = StateKey("DynamicResources", clone=None)


class DynamicResources(Plugin):
    class Args(PluginArgs, frozen=True):
        filter_timeout: str = "10s"
        """For the search on one node. Zero sets no limit."""
        binding_timeout: str = "10m0s"
        """For a device's binding conditions, from its allocation on."""

        def faults(self) -> Iterator[str]:
            for name, text, least, bound in (
                ("filterTimeout", self.filter_timeout, 0, "must be zero or positive"),
                ("bindingTimeout", self.binding_timeout, 1, "must be at least 1 second"),
            ):
                try:
                    if text.startswith("-") or parse_duration(text) < least:
                        yield f"{name}: {bound}"
                except ValueError as error:
                    yield f"{name}: {error}"

    many_worlds = True
    # filterTimeout bounds the search, bindingTimeout the wait, and the client bounds each request.
    timeout = math.inf

    def setup(self) -> None:
        self._planner = ClaimPlanner(self.handle)
        self._extended = self._planner.extended
        self._writer = ClaimWriter(self.handle, parse_duration(self.args.binding_timeout))
        self._features = self.handle.features
        self._idle_points = () if self._features.prioritized_list_score else ("preScore", "score")
        self._seconds = parse_duration(self.args.filter_timeout)
        self._no_claims, self._no_change = (
            PostFilterResult(Status.unschedulable(*[text] * self._features.reports_no_deallocation))
            for text in ("no new claims to deallocate", "still not schedulable")
        )

    def events_to_register(self) -> list[Hint]:
        hints = [
            Hint(Node, Action.ADD | Action.UPDATE_NODE_LABEL),
            Hint(ResourceClaim, Action.ALL, same_namespace=True, names=device_claim_names),
            Hint(ResourceClaim, Action.UPDATE | Action.DELETE, _frees_devices),
            Hint(
                Pod, Action.UPDATE_POD_GENERATED_RESOURCE_CLAIM, lambda p, _, new: p.uid == new.uid
            ),
            Hint(DeviceClass, Action.ADD | Action.UPDATE),
            # A request for all devices can be met once the slice with a taken one has gone.
            Hint(ResourceSlice, Action.ALL),
            Hint(DeviceTaintRule, Action.UPDATE | Action.DELETE),
        ]
        if self._extended.enabled:
            hints.append(Hint(Node, Action.UPDATE_NODE_ALLOCATABLE, self._extended.concerns))
            # Another class may then serve the resource.
            hints.append(Hint(DeviceClass, Action.DELETE))
        return hints

    def sharing_key(self, pod: Pod) -> object:
        claims = None
        if entries := pod.spec.resource_claims:
            names = [entry.resource_claim_name for entry in entries]
            claims = pod.uid if None in names else (pod.namespace, names)
        if self._extended.enabled and "/" in "".join(pod.requests):
            inits = [(each.restart_policy, each.resources) for each in pod.spec.init_containers]
            return claims, inits, [each.resources for each in pod.spec.containers]
        return claims

    def pre_enqueue(self, pod: Pod) -> Status | None:
        if pod.spec.resource_claims:
            try:
                self._planner.claims_of(pod)
            except UnusableClaimError as error:
                return error.status
        return None

    def pre_filter(self, state: CycleState, pod: Pod, nodes: Nodes) -> Status | None:
        state[_PLAN] = NOTHING
        extended = self._extended
        if not (pod.spec.resource_claims or (extended.classes and extended.asked_by(pod))):
            return _SKIP
        try:
            plan = state[_PLAN] = self._planner.plan(pod)
        except UnusableClaimError as error:
            return error.status
        for wanted in plan.wanted:
            wanted.fits.start_attempt()
        return _SKIP if plan is NOTHING else None

    async def filter(self, state: CycleState, pod: Pod, nodes: Nodes) -> list[Rejection] | Status:
        plan = state.get(_PLAN)
        if plan is None or plan.left_over:
            return _NO_PRE_FILTER if plan is None else _LEFT_OVER
        rejections: list[Rejection] = []
        fits: BoolArray = np.ones(len(nodes), np.bool_)
        for wanted in plan.wanted:
            await wanted.update(nodes, self._seconds)
            verdicts = wanted.take(nodes, wanted.fits.verdicts)
            fits &= verdicts == NodeFit.FITS.value
            rejections.append(_NO_FIT.where(verdicts == NodeFit.NO_FIT.value))
            if verdicts.max(initial=0) > NodeFit.NO_FIT:
                rejections.append(_INVALID_POOLS.where(verdicts == NodeFit.INVALID_POOLS.value))
                rejections += await self._errors(wanted.demand, wanted.fits, verdicts, nodes)
        if allocated := plan.allocated:
            reached = np.logical_and.reduce([self._available_on(each, nodes) for each in allocated])
            rejections.append(_NOT_AVAILABLE.where(fits & ~reached))
        return rejections

    def explain_node(self, state: CycleState, pod: Pod, node: NodeInfo) -> Iterator[Cause]:
        plan = state.get(_PLAN)
        try:
            plan = self._planner.plan(pod) if plan is None or plan is NOTHING else plan
        except UnusableClaimError as error:
            yield error.cause
            return
        if plan.left_over:
            summary = "claim {claim} of an earlier attempt has to be deleted first"
            yield Cause(summary, kind="allocating-claim", claim=plan.left_over.name)
        for claim in plan.allocated:
            if not self._available_on(claim, node.alone)[0]:
                yield causes.unavailable(claim, self._writer.binding_fault(claim))
        row, inventory = node.alone.rows[0], self._planner.inventory
        if wanted := plan.wanted_on(row):
            # This method cannot wait, and the search pauses only to let other tasks run.
            list(wanted.update(node.alone, self._seconds).__await__())
            if wanted.fits.verdicts[row] in (NodeFit.NO_FIT, NodeFit.INVALID_POOLS):
                yield from causes.shortages(wanted.demand, inventory.pools_at(row), inventory.usage)
            elif wanted.fits.verdicts[row] == NodeFit.TIMED_OUT:
                texts = _TIMED_OUT.message, "filterTimeout is {timeout}"
                yield Cause(*texts, kind="device-timeout", timeout=self.args.filter_timeout)

    def preview_post_filter(
        self, state: CycleState, pod: Pod, diagnosis: Diagnosis
    ) -> PostFilterResult | None:
        plan = state.get(_PLAN)
        if plan is None or plan is NOTHING:
            return PostFilterResult(_NO_PRE_FILTER) if plan is None else self._no_claims
        return None if plan.allocated or plan.left_over else self._no_change

    def post_filter(
        self, state: CycleState, pod: Pod, diagnosis: Diagnosis
    ) -> PostFilterResult | Awaitable[PostFilterResult]:
        """Frees a claim that ties the pod to nodes where it does not fit, unless others use it."""
        if (result := self.preview_post_filter(state, pod, diagnosis)) is not None:
            return result
        if left_over := state[_PLAN].left_over:
            return self._free(pod, self._writer.delete(left_over), "deletion")
        for verdict in diagnosis.first_verdicts:
            if verdict.status.reasons == _NOT_AVAILABLE.reasons:
                nodes = diagnosis.nodes.select(verdict.positions)
                for claim in state[_PLAN].allocated:
                    unshared = all(each.uid == pod.uid for each in claim.status.reserved_for)
                    if unshared and not self._available_on(claim, nodes).all():
                        return self._free(pod, self._writer.deallocate(claim), "deallocation")
        return self._no_change

    def pre_score(self, state: CycleState, pod: Pod, nodes: Nodes) -> Status | None:
        return None if (state.get(_PLAN) or NOTHING).wanted else _SKIP

    async def score(self, state: CycleState, pod: Pod, nodes: Nodes) -> IntArray | int:
        """Favours the nodes that serve the earlier alternatives of prioritized lists."""
        if self.pre_score(state, pod, nodes) is _SKIP:
            return 0
        earlier = sum(
            preference
            for claim in state[_PLAN].allocated
            for request in claim.spec.devices.requests
            for name, _, preference in alternatives(request)
            if any(result.request == name for result in claim.results)
        )
        scores = np.zeros(len(nodes), np.int64)
        for wanted in state[_PLAN].wanted:
            await wanted.update(nodes, self._seconds)
            scores += wanted.take(nodes, wanted.fits.scores + earlier)
        return scores

    def normalize_score(self, state: CycleState, pod: Pod, scores: IntArray) -> IntArray | int:
        return scale_scores(scores)

    def reserve(self, state: CycleState, pod: Pod, node_name: str) -> _Answer:
        if (plan := state.get(_PLAN)) is None:
            return _NO_PRE_FILTER
        return self._hold(state, plan, node_name) if plan.wanted else None

    def unreserve(self, state: CycleState, pod: Pod, node_name: str) -> None:
        if plan := state.get(_PLAN):
            self._writer.undo(pod, plan.uses)

    def pre_bind_pre_flight(self, state: CycleState, pod: Pod, node_name: str) -> Status | None:
        plan = state.get(_PLAN)
        return None if plan is None or plan.uses else _SKIP

    def pre_bind(self, state: CycleState, pod: Pod, node_name: str) -> _Answer:
        if (plan := state.get(_PLAN)) is None:
            return _NO_PRE_FILTER
        if plan.wanted:
            return Status.error("no devices were reserved; enable this plugin at reserve too")
        return self._writer.bind(pod, plan.uses, node_name) if plan.uses else None

    async def _errors(
        self, demand: DeviceDemand, fits: NodeFits, verdicts: IntArray, nodes: Nodes
    ) -> list[Rejection]:
        """An error ends the attempt only if its node has passed the earlier plugins."""
        claims, failures = demand.claims, list(fits.failures)
        errors = [
            (failures[verdict - NodeFit.FAILS].message(claims), verdicts == verdict)
            for verdict in np.unique(verdicts[verdicts >= NodeFit.FAILS.value]).tolist()
        ]
        timed_out = verdicts == NodeFit.TIMED_OUT.value
        is_error = self._features.allocation_timeout_is_error
        for position, mask in _one_by_one(timed_out) if is_error else ():
            errors.append((f"node {nodes[position].name}: {_TIMED_OUT.message}", mask))
        for position, mask in _one_by_one(verdicts == NodeFit.FAILS_ON_A_DEVICE.value):
            try:
                await fits.search(demand, nodes.rows[position]).run()
            except SearchError as error:
                errors.append((error.failure.message(claims), mask))
        # By node, since the failures' numbers depend on what was asked before.
        errors.sort(key=lambda error: int(error[1].argmax()))
        rejections = [Status.error(message).where(mask) for message, mask in errors]
        return rejections if is_error else [_TIMED_OUT.where(timed_out), *rejections]

    def _available_on(self, claim: ResourceClaim, nodes: Nodes) -> BoolArray:
        assert claim.status.allocation is not None
        reached = nodes.matching(claim.status.allocation.node_selector)
        return np.zeros_like(reached) if self._writer.binding_fault(claim) else reached

    async def _hold(self, state: CycleState, plan: Plan, node_name: str) -> Status | None:
        if (node := self.handle.cluster.node(node_name)) is None:
            return _NOT_FOUND
        row, claim_uses = int(node.alone.rows[0]), plan.uses
        if wanted := plan.wanted_on(row):
            solution = None
            with suppress(SearchError):
                solution = await wanted.fits.search(wanted.demand, row).run()
            if solution is None:
                return _NOT_FOUND
            claim_uses = [*claim_uses, wanted.extended] if wanted.extended else claim_uses
            waiting = [use for use in claim_uses if use.claim.status.allocation is None]
            found = allocations(wanted.demand, solution, node_name)
            for use, held in zip(waiting, found, strict=True):
                use.held = held
                self._planner.ledger.hold(use.claim, held)
        state[_PLAN] = Plan(claim_uses, [])
        return None

    async def _free(self, pod: Pod, write: Awaitable[object], action: str) -> PostFilterResult:
        try:
            await write
        except ApiError as error:
            # No event may follow a write that failed.
            self.handle.spawn(self._activate_later(pod))
            return PostFilterResult(Status.error(str(error)))
        return PostFilterResult(Status.unschedulable(f"{action} of ResourceClaim completed"))

    async def _activate_later(self, pod: Pod) -> None:
        await asyncio.sleep(_SECONDS_BEFORE_NEXT_DEALLOCATION)
        self.handle.activate(pod)


def _one_by_one(mask: BoolArray) -> Iterator[tuple[int, BoolArray]]:
    """A position and a mask for each of the first few nodes. The last stands for the rest too."""
    positions = np.arange(len(mask))
    for number, position in enumerate(positions[mask][:_MOST_ERRORS].tolist(), 1):
        covered = positions >= position if number == _MOST_ERRORS else positions == position
        yield position, mask & covered


def _frees_devices(pod: Pod, old: ResourceClaim, new: ResourceClaim | None) -> bool:
    # Even a claim with no allocation frees devices when it goes, if it was being allocated.
    if new is None:
        return True
    before = old.status.allocation
    return before is not None and before != new.status.allocation
