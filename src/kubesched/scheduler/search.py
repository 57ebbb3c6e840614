"""PreFilter, Filter and the extenders' filters, in the order in which a decision asks them."""

from contextlib import suppress
from itertools import chain, zip_longest
from time import perf_counter
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from kubesched.cluster import BoolArray, IntArray, Nodes
from kubesched.framework.cause import Cause
from kubesched.framework.cyclestate import CycleState
from kubesched.framework.diagnosis import Diagnosis
from kubesched.framework.filtering import PreFilterResult, not_satisfied
from kubesched.framework.runtime import Framework
from kubesched.framework.services import EXTENDER
from kubesched.framework.status import Code, PluginError, Status
from kubesched.objects import Pod
from kubesched.objects.node import BETA_REGION_LABEL, BETA_ZONE_LABEL, REGION_LABEL, ZONE_LABEL

_MIN_NODES = 100
_OUTSIDE_DOMAIN = Status.unresolvable("node(s) were outside the gang's topology domain").because(
    Cause("outside the topology domain of its gang", kind="gang-topology")
)


class Search(Struct):
    feasible: Nodes
    diagnosis: Diagnosis
    """Over all nodes. When some are feasible, the others may not all have been tried."""
    pre_filter: PreFilterResult
    examined: int = 0
    """How many nodes a sample went through; 0 if none was taken."""


class Sampler(NamedTuple):
    """Stops the search early, where a profile asks for that or needs it. Successive searches
    start where the last one stopped, so every node gets its turn."""

    start: int = 0

    def wanted(self, framework: Framework, node_count: int) -> int:
        percentage = framework.profile.percentage_of_nodes_to_score
        if not percentage:
            # On columns, all nodes cost next to nothing more than some.
            if not framework.works_per_node:
                return node_count
            percentage = max(5, 50 - node_count // 125)
        return min(node_count, max(_MIN_NODES, node_count * percentage // 100))

    def order(self, nodes: Nodes) -> IntArray:
        """The positions of the nodes, in the order in which to try them."""
        order = nodes.positions_of(nodes.all._derive_for_all(_in_turns, _in_turns))
        if not nodes.is_all:
            order = order[order >= 0]
        return np.roll(order, -self.start)

    def advanced(self, examined: int, node_count: int) -> "Sampler":
        return Sampler((self.start + examined) % node_count)


def _in_turns(nodes: Nodes) -> IntArray:
    """All rows: the first of each zone, then the second of each, and so on."""
    zones: dict[tuple[str, str], list[int]] = {}
    for row, node in enumerate(nodes):
        labels = node.labels
        region = labels.get(BETA_REGION_LABEL, labels.get(REGION_LABEL, ""))
        zone = labels.get(BETA_ZONE_LABEL, labels.get(ZONE_LABEL, ""))
        zones.setdefault((region, zone), []).append(row)
    in_turns = chain.from_iterable(zip_longest(*zones.values()))
    return np.array([row for row in in_turns if row is not None], np.int64)


async def find_feasible(
    framework: Framework, state: CycleState, pod: Pod, sampler: Sampler | None
) -> Search:
    """Raises `PluginError`. With no sampler, every node is tried."""
    cluster = framework.services.cluster
    nodes = cluster.nodes
    started = perf_counter()
    try:
        pre_filter = await framework.filtering.pre_filter(state, pod, nodes)
    except PluginError:
        framework.observe(state, "PreFilter", started, Code.ERROR)
        raise
    first, domain = None, state._attempt.domain
    if domain is None and framework.units is not None and (unit := framework.units.of(pod)):
        domain = unit.domain
    inside = domain.mask(nodes) if domain is not None and domain.label else None
    if pre_filter.rejections:
        framework.observe(state, "PreFilter", started, pre_filter.rejections[-1].code)
        return refused_outright(nodes, pre_filter, inside)
    framework.observe(state, "PreFilter", started)

    nominated = cluster.node(name) if (name := cluster.nominated_node(pod)) else None
    if nominated is not None and (domain is None or domain.mask(nominated.alone)[0]):
        # An error on this node will be met again, among all nodes, if it matters.
        with suppress(PluginError):
            first = await _search(framework, state, pod, nominated.alone, pre_filter, None)
        if first is not None and first.feasible:
            return first
    if inside is None and not pre_filter.node_names:
        return await _search(framework, state, pod, nodes, pre_filter, sampler)
    allowed = nodes.named(pre_filter.allowed) if pre_filter.node_names else nodes.matching(None)
    tried = nodes.select(allowed if inside is None else allowed & inside)
    search = await _search(framework, state, pod, tried, pre_filter, sampler)
    if inside is not None and framework.units is not None:
        search.diagnosis.reject(framework.units.plugin, [(_OUTSIDE_DOMAIN, ~inside)])
    if named := set(pre_filter.node_names):
        if first is not None:
            # The nominated node keeps its own verdict, even if PreFilter left it out.
            # Upstream then also lists that verdict's plugin among those that left nodes out.
            search.diagnosis.absorb(first.diagnosis, nodes.rows)
            named |= first.diagnosis.rejectors - {EXTENDER}
        search.diagnosis.reject(min(pre_filter.node_names), [(not_satisfied(named), ~allowed)])
    return search


def refused_outright(nodes: Nodes, why: PreFilterResult, domain: BoolArray | None = None) -> Search:
    status, diagnosis = why.rejections[-1], Diagnosis(nodes)
    if domain is not None:
        # Or preemption might make room where the pod cannot go.
        diagnosis.reject(status.plugin, [(_OUTSIDE_DOMAIN, ~domain)])
    diagnosis.reject(status.plugin, [(status, nodes.rows if domain is None else domain)])
    return Search(nodes.select(diagnosis.feasible), diagnosis, why)


async def filter_by_extenders(framework: Framework, pod: Pod, diagnosis: Diagnosis) -> None:
    """Lets the extenders reject some of the nodes that are still feasible."""
    for extender in framework.services.extenders:
        positions = np.flatnonzero(diagnosis.feasible)
        if len(positions) and extender.is_interested(pod):
            part = await extender.filter(pod, diagnosis.nodes.select(positions))
            for _, status, rejected in part.verdicts:
                diagnosis.reject(EXTENDER, [(status, positions[rejected])])


async def _search(
    framework: Framework,
    state: CycleState,
    pod: Pod,
    nodes: Nodes,
    pre_filter: PreFilterResult,
    sampler: Sampler | None,
) -> Search:
    started, examined = perf_counter(), 0
    try:
        if sampler is not None and (wanted := sampler.wanted(framework, len(nodes))) < len(nodes):
            part, examined = await _sample(framework, state, pod, nodes, sampler, wanted)
        else:
            part = await framework.filtering.filter(state, pod, nodes)
    except PluginError:
        framework.observe(state, "Filter", started, Code.ERROR)
        raise
    framework.observe(state, "Filter", started)
    if framework.services.extenders and not state._attempt.known_only:
        await filter_by_extenders(framework, pod, part)
    tried = part.nodes
    feasible = tried if part.unanimous else tried.select(part.feasible)
    if tried.is_all:
        return Search(feasible, part, pre_filter, examined)
    diagnosis = Diagnosis(nodes.all)
    diagnosis.absorb(part, tried.rows)
    return Search(feasible, diagnosis, pre_filter, examined)


async def _sample(
    framework: Framework, state: CycleState, pod: Pod, nodes: Nodes, sampler: Sampler, wanted: int
) -> tuple[Diagnosis, int]:
    """Tries nodes in turn until enough are feasible; gives those tried, and their number."""
    order = sampler.order(nodes)
    parts: list[tuple[Diagnosis, int]] = []
    found = tried = 0
    while found < wanted and tried < len(order):
        # As many as the yield so far suggests, so that few batches and few extra nodes are needed.
        size = max(16, (wanted - found) * (tried + 1) // (found + 1))
        part = await framework.filtering.filter(state, pod, nodes.select(order[tried:][:size]))
        enough = np.flatnonzero(part.feasible)[wanted - found - 1 :][:1]
        used = int(enough[0]) + 1 if len(enough) else len(part.nodes)
        parts.append((part, tried))
        found += int(np.count_nonzero(part.feasible[:used]))
        tried += used
    covered = Diagnosis(nodes.select(order[: parts[-1][1] + len(parts[-1][0].nodes)]))
    for part, offset in parts:
        covered.absorb(part, offset + np.arange(len(part.nodes)))
    covered.leave_out(np.arange(tried, len(covered.nodes)))
    return covered, tried
