"""The cheapest mix of node types on which the scheduler places the pods."""

import math
from bisect import insort
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, filterfalse, islice, product
from typing import Any, NamedTuple, get_args

import numpy as np

from kubesched.cluster import BoolArray, IntArray
from kubesched.framework import unchecked
from kubesched.manifests import Manifests
from kubesched.objects import InputError, Node, Object, Pod
from kubesched.objects.node import ZONE_LABEL
from kubesched.objects.selectors import is_label_value
from kubesched.objects.storage import PersistentVolumeClaim
from kubesched.questions.cases import Case, CaseResult, Settled
from kubesched.questions.outcome import Outcome
from kubesched.questions.pending import by_cause
from kubesched.questions.plan.model import Groups, Model, Problem
from kubesched.questions.plan.node_types import NodeType, Provider, storage_drivers
from kubesched.questions.plan.search import FatalLoss, PlanSearch, fatal_losses, wanting_room
from kubesched.questions.question import run_question
from kubesched.questions.warnings import keep_warnings
from kubesched.simulate.readiness import belongs_to_its_node
from kubesched.simulate.shapes import MAX_ADDED_NODES, Shape
from kubesched.simulate.usage import Usage

# How much of its largest pod each node keeps free. With all of it, any order of pods fits.
_USUAL_MARGIN, _OTHER_MARGINS = 0.3, (0, 0.6)
# A fleet is tried without each node that makes more than this share of its cost.
_TRIMMED = 0.04
_MOST_DOUBLINGS = 10


class Offer(NamedTuple):
    type: NodeType
    zone: str | None
    shape: Shape


@dataclass(eq=False)
class Fleet:
    """Some new nodes, and what a simulation with them showed."""

    counts: IntArray
    offers: list[tuple[Offer, int]]
    outcome: Outcome
    result: CaseResult
    losses: list[FatalLoss]
    helped: Groups
    """The pods that more nodes would help. The fleet is enough if there are none."""

    @property
    def cost(self) -> float:
        return round(sum(offer.type.price * number for offer, number in self.offers), 6)

    @property
    def short(self) -> int:
        return len(wanting_room(self.outcome))

    @property
    def types(self) -> Counter[str]:
        return sum((Counter({offer.type.name: n}) for offer, n in self.offers), Counter())

    def objects(self) -> Iterator[Object]:
        shapes = [offer.shape for offer, number in self.offers for _ in range(number)]
        names = self.outcome.added[-len(shapes) :] if shapes else []
        return chain.from_iterable(map(Shape.named, shapes, names))

    def to_json(self) -> list[dict[str, Any]]:
        return [{"type": each.type.name, "zone": each.zone, "count": n} for each, n in self.offers]


@dataclass
class Sizing:
    fleet: Fleet
    runner_up: Fleet | None
    too_small: Fleet | None
    """The dearest fleet that was tried and found wanting, of those that cost less."""
    lower_bound: float
    before: Usage
    search: PlanSearch

    @property
    def limit(self) -> tuple[str, float]:
        """The resource that is the most requested, and its share."""
        usage = self.fleet.outcome.usage
        return max(((name, usage.share(name)) for name in usage.requested), key=lambda e: e[1])

    @property
    def without_requests(self) -> list[Pod]:
        pods = (each.pod for each in self.fleet.outcome.placed)
        return [p for p in pods if not (p.requests.get("cpu") or p.requests.get("memory"))]

    def to_json(self) -> dict[str, Any]:
        fleet, other, (resource, share) = self.fleet, self.runner_up, self.limit
        return {
            "fleet": fleet.to_json(),
            "unplaceable": [each.pod.key for each in fleet.outcome.pending],
            "pendingCauses": [group.to_json() for group in fleet.outcome.groups],
            "noRequests": [pod.key for pod in self.without_requests],
            "limit": {"resource": resource, "share": round(share, 4)},
            "runnerUp": other and {"fleet": other.to_json(), "cost": other.cost},
            "summary": {
                "nodes": fleet.types.total(),
                "cost": fleet.cost,
                "lowerBound": self.lower_bound,
            },
        }


def offers_of(
    types: Sequence[NodeType], zones: Sequence[str], provider: Provider, manifests: Manifests
) -> list[Offer]:
    """With no `zones`, those of the input's nodes. A type that names its zone is only there."""
    if provider not in get_args(Provider):
        raise InputError(f"--provider: give eks, gke, aks or none, not {provider!r:.60}.")
    nodes = [obj for obj in manifests.objects if isinstance(obj, Node)]
    zones = list(dict.fromkeys(each.strip() for given in zones for each in given.split(",")))
    for zone in filterfalse(is_label_value, zones):
        raise InputError(f"--zones: {zone!r:.80} cannot be a label. Write, say, eu-1a,eu-1b.")
    zones = zones or sorted({node.labels.get(ZONE_LABEL, "") for node in nodes} - {""})
    drivers = storage_drivers(manifests.objects)
    return [
        Offer(each, zone or None, each.shape(zone, provider, nodes, drivers))
        for each in types
        for zone in ([each.labels[ZONE_LABEL]] if ZONE_LABEL in each.labels else zones or [""])
    ]


class Catalogue(NamedTuple):
    """All that a trial needs, since it may run in another process."""

    model: Model
    offers: dict[int, Offer]
    """By the model's row."""

    def chosen(self, counts: IntArray) -> list[tuple[Offer, int]]:
        return [(offer, int(counts[row])) for row, offer in self.offers.items() if counts[row]]

    def worthwhile(self, groups: Groups) -> BoolArray:
        """Not the offers for which a cheaper one, with the same zone and labels, has as much."""
        has = np.column_stack([self.model.room, *(demand.allowed for demand, _ in groups)])
        kept, worthwhile = defaultdict[str, list[int]](list), np.zeros(len(has), np.bool_)
        for row, offer in sorted(self.offers.items(), key=lambda item: item[1].type.price):
            cheaper = kept[repr((offer.zone, offer.type.labels, offer.type.volumes))]
            worthwhile[row] = not (has[cheaper] >= has[row]).all(axis=1).any()
            cheaper += [row] if worthwhile[row] else []
        return worthwhile

    def try_fleet(
        self, counts: IntArray, offered: BoolArray, survive: Sequence[str], seed: int, copy: Settled
    ) -> Fleet:
        copy.change(Case(add=[(each.shape, n) for each, n in self.chosen(counts)], seed=seed))
        outcome = copy.outcome()
        outcome.groups = by_cause(copy.simulation, outcome.pending)
        helped = copy.on_copy(partial(self._helped, offered, ())) if wanting_room(outcome) else []
        losses = [] if helped else fatal_losses(copy, survive)
        for loss in losses:
            if loss.wanting and not helped:
                outside = offered & ~self.model.domains(loss.by).get(loss.name, np.False_)
                helped = copy.on_copy(partial(self._helped, outside, loss.nodes))
        return Fleet(counts, self.chosen(counts), outcome, copy.result_of(outcome), losses, helped)

    def _helped(self, offered: BoolArray, lost: Sequence[str], copy: Settled) -> Groups:
        """Offers the pods that want room the largest empty node that suits them, in each zone."""
        model, simulation = self.model, copy.simulation
        copy.change(Case(fail=lost), brief=True)
        wanting, counts = wanting_room(copy.findings()), np.zeros(len(offered), np.int64)
        groups, zones = model.groups(wanting), model.domains(ZONE_LABEL)
        for (demand, _), zone in product(groups, [*zones.values()] or [offered]):
            if (rows := model.fits(demand) & zone & offered).any():
                counts[np.argmax(rows * (model.room[:, 0] + 1))] = 1
        copy.change(Case(add=[(each.shape, 1) for each, _ in self.chosen(counts)]), brief=True)
        taken_in: dict[str, BoolArray] = defaultdict(lambda: np.zeros_like(offered))
        for pod in wanting:
            if node := simulation.api.find(Node, simulation.outcomes.by_uid[pod.uid].node or ""):
                taken_in[model.likeness(pod)] |= zones.get(node.labels.get(ZONE_LABEL, ""), offered)
        there = [(d._replace(allowed=d.allowed & taken_in[d.likeness]), at) for d, at in groups]
        return [each for each in there if (model.fits(each[0]) & offered).any()]


def _survey(offers: Sequence[Offer], copy: Settled) -> tuple[Catalogue, list[Pod], Usage]:
    """With one node of each offer and its DaemonSets' pods, and every other pod held back."""
    simulation, question, host = copy.simulation, copy.baseline.question, copy.simulation.scheduler
    given, at_once = question.manifests.objects, {"spec": {"podManagementPolicy": "Parallel"}}
    objects = [obj.patched(at_once) if obj.KIND.name == "StatefulSet" else obj for obj in given]
    additions = [*question.additions, *((offer.shape, 1) for offer in offers)]
    manifests = replace(question.manifests, objects=objects)
    bound = {c.key for c in given if isinstance(c, PersistentVolumeClaim) and c.spec.volume_name}
    with simulation.intercepting_pods(lambda pod: pod if belongs_to_its_node(pod) else None):
        run_question(simulation, replace(question, manifests=manifests, additions=additions))
        pods = [*filterfalse(belongs_to_its_node, simulation.api.objects(Pod))]
        model = Model(simulation, pods := [pod for pod in pods if not pod.finished], bound)
    samples = simulation.controllers.nodes.added[-len(offers) :]
    by_row = {model.row_of[name]: offer for name, offer in zip(samples, offers, strict=True)}
    # A type that cannot hold a DaemonSet's pod is of no use, unless none can.
    useful = np.isin(range(len(model.room)), [*by_row])
    for each in simulation.pod_outcomes():
        if each.pending and belongs_to_its_node(each.pod):
            useful &= ~host.cluster.nodes.matching(each.pod.required_nodes)
    model.room[[row for row in by_row if useful.any() and not useful[row]]] = 0
    return Catalogue(model, by_row), pods, Usage(simulation, without=samples)


class Sizer:
    def __init__(self, search: PlanSearch, offers: Sequence[Offer]) -> None:
        self._search = search
        [(self._catalogue, pods, self._before)] = search.run([partial(_survey, offers)])
        model: Model = self._catalogue.model
        search.check_labels(model)
        by_row = [self._catalogue.offers.get(row) for row in range(len(model.room))]
        self._model, self._type_of = model, np.array([e.type.name if e else "" for e in by_row])
        self._cost = np.array([each.type.price if each else 0.0 for each in by_row])
        self._for_sale: BoolArray = self._type_of != ""
        self._running = {pod.uid: pod for pod in pods if pod.spec.node_name}
        groups = model.groups(pod for pod in pods if not pod.spec.node_name)
        self._groups = [each for each in groups if model.fits(each[0]).any()]
        self._worthwhile = self._catalogue.worthwhile(model.groups(pods))
        self._tried: dict[bytes, Fleet] = {}
        self._enough: list[Fleet] = []
        """The best first."""

    def size(self) -> Sizing:
        """The first fleet shows which pods can be placed at all, and the rest is about those."""
        everything = self._worthwhile
        self._search_from(self._problem(everything), _USUAL_MARGIN)
        self._enough = self._enough or list(self._tried.values())[:1]
        if any(e.pod.spec.affinity.pod_affinity.required for e in self._enough[0].outcome.pending):
            # Pods that must share a node may need one of the largest, so ask for the fewest.
            self._search_from(replace(self._problem(everything), cost=everything.astype(float)), 1)
        self._expect(self._enough[0].outcome.on_nodes)
        bound = self._model.bound(self._problem(everything), self._search.seconds_left / 4)
        for margin in _OTHER_MARGINS if len(set(self._type_of[everything])) > 1 else ():
            self._search_from(self._problem(everything), margin, self._enough[0].cost)
        for least, rows in self._single_types():
            if least < self._enough[0].cost and (rows & everything).any() and self._holds_all(rows):
                self._search_from(self._problem(rows), 0, self._enough[0].cost, tolerance=0)
        self._trim(bound)
        others = (everything & (self._type_of != e) for e, _ in self._enough[0].types.most_common())
        for rows in islice(filter(self._holds_all, others), 2):
            self._search_from(
                self._problem(rows), 0, min((e.cost for e in self._rivals()), default=math.inf)
            )
        best = self._enough[0]
        unchecked.extend(best.result.unchecked)
        keep_warnings(best.result.warnings)
        cheaper = (each for each in self._tried.values() if each.helped and each.cost < best.cost)
        too_small = max(cheaper, key=lambda each: each.cost, default=None)
        return Sizing(
            best, next(self._rivals(), None), too_small, bound, self._before, self._search
        )

    def _rivals(self) -> Iterator[Fleet]:
        """Those that do as well as the best with another set of types."""
        best, *rest = self._enough
        return (e for e in rest if e.types.keys() != best.types.keys() and e.short == best.short)

    def _expect(self, on_nodes: Sequence[Pod]) -> None:
        """Also frees the room of the input's pods that have gone by then, as in a rollout."""
        model, pods = self._model, [*filterfalse(belongs_to_its_node, on_nodes)]
        for gone in map(self._running.__getitem__, self._running.keys() - {p.uid for p in pods}):
            if gone.spec.node_name in model.row_of:
                model.room[model.row_of[gone.spec.node_name]] += model.amounts(gone.needs)
        self._groups = model.groups(p if p.uid in self._running else p.on("") for p in pods)

    def _problem(self, offered: BoolArray) -> Problem:
        fatal = {(each.by, each.name) for fleet in self._enough[:1] for each in fleet.losses}
        domains = [(by, *e) for by in self._search.survive for e in self._model.domains(by).items()]
        losses = [rows for by, name, rows in domains if (by, name) not in fatal]
        existing = (~self._for_sale).astype(np.int64)
        most = existing + offered * MAX_ADDED_NODES
        return Problem(self._groups, self._cost, existing, most, losses)

    def _holds_all(self, offered: BoolArray) -> bool:
        new = (demand for demand, homes in self._groups if -1 in homes)
        return all((self._model.fits(each) & (offered | ~self._for_sale)).any() for each in new)

    def _single_types(self) -> list[tuple[float, BoolArray]]:
        """Each with a quick bound on its cost, the lowest first."""
        wanted = sum((demand.needs * homes.count(-1) for demand, homes in self._groups), 0.0)
        short = wanted - self._model.room[~self._for_sale].sum(axis=0)
        least = self._cost * np.ceil(short / self._model.room.clip(1)).max(axis=1)
        types = [self._type_of == name for name in np.unique(self._type_of[self._for_sale])]
        return sorted(((least[rows].min(), rows) for rows in types), key=lambda each: each[0])

    def _search_from(
        self, problem: Problem, margin: float, ceiling: float = math.inf, tolerance: float = 0.01
    ) -> None:
        """Adds ever more nodes to the model's until there are enough, and then bisects the last
        addition down to `tolerance`, a share of the cost."""
        offered, steps = self._for_sale & (problem.most > 0), list[int]()
        counts = self._propose(problem, margin)
        for times in (2**power for power in range(_MOST_DOUBLINGS)):
            if (fleet := self._try(_with(counts, steps), offered, ceiling)) is None:
                return
            if not fleet.helped:
                break
            groups = [(demand, homes * times) for demand, homes in fleet.helped]
            more = self._propose(Problem(groups, self._cost, 0 * counts, offered * MAX_ADDED_NODES))
            # In turns, so that any first part of them has the same mix.
            turns = sorted((n / total, row) for row, total in enumerate(more) for n in range(total))
            counts, steps = fleet.counts, [row for _, row in turns]
            costs = fleet.cost + np.cumsum(self._cost[steps])
            if not (steps := steps[: np.count_nonzero(costs.round(6) < ceiling)]):
                return
        low, high, negligible = 0, len(steps), tolerance * (self._cost @ counts)
        while high - low > 1 and self._cost[steps[low:high]].sum() > negligible:
            fleet = self._try(_with(counts, steps[: (middle := (low + high) // 2)]), offered)
            low, high = (low, middle) if fleet and not fleet.helped else (middle, high)

    def _propose(self, problem: Problem, margin: float = 0) -> IntArray:
        """A first answer is owed, however little time there is."""
        seconds = max(self._search.seconds_left / 4, 0 if self._enough else 1)
        # Even a type that is free should not be had in any number.
        cost = problem.cost + 1e-5 * (problem.cost.max() or 1)
        counts = self._model.propose(replace(problem, cost=cost), seconds, margin)
        return problem.least if counts is None else counts

    def _trim(self, bound: float) -> None:
        """Tries a small fleet without one of its nodes, or with the next cheaper in its place."""
        best, offers = self._enough[0], self._catalogue.offers
        dearest_first = sorted(offers, key=lambda row: -self._cost[row])
        for row in dearest_first:
            if best.counts[row] and self._cost[row] > _TRIMMED * best.cost:
                there = (each for each in dearest_first if offers[each].zone == offers[row].zone)
                cheaper = [each for each in there if self._cost[each] < self._cost[row]]
                for instead in ([], cheaper[:1]):
                    counts = _with(best.counts, instead) - _with(0 * best.counts, [row])
                    if round(self._cost @ counts, 6) >= bound:
                        self._try(counts, self._for_sale)
                    if self._enough[0] is not best:
                        return self._trim(bound)
        return None

    def _try(self, counts: IntArray, offered: BoolArray, ceiling: float = math.inf) -> Fleet | None:
        """None if it costs too much, or if the time is up."""
        search, size = self._search, counts[self._for_sale].sum()
        if size > MAX_ADDED_NODES or round(self._cost @ counts, 6) >= ceiling:
            return None
        if self._enough and search.time_is_up():
            return None
        if counts.tobytes() not in self._tried:
            search.show(f"trying {size:,} new nodes")
            attempt = partial(self._catalogue.try_fleet, counts, offered)
            [fleet] = search.run([partial(attempt, search.survive, search.seeds[0])])
            works = [partial(attempt, (), seed) for seed in search.seeds[1:] if not fleet.helped]
            fleet = next((each for each in search.run(works) if each.helped), fleet)
            self._tried[counts.tobytes()] = fleet
            if not fleet.helped:
                insort(self._enough, fleet, key=lambda e: (e.short, e.cost, e.types.total()))
        return self._tried[counts.tobytes()]


def _with(counts: IntArray, rows: Sequence[int]) -> IntArray:
    return counts + np.bincount(np.array(rows, np.int64), minlength=len(counts))
