"""The dearest set of nodes that can go, and why each of the others stays."""

import math
import shlex
from collections import Counter
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, compress
from statistics import median
from typing import Any

import numpy as np
from msgspec import structs

from kubesched.cluster import IntArray
from kubesched.framework import log, unchecked
from kubesched.manifests.documents import API_VERSION
from kubesched.manifests.kinds import Json
from kubesched.manifests.pod_templates import has_ephemeral_volume
from kubesched.manifests.revisions import owner_name
from kubesched.objects import InputError, Node, Pod
from kubesched.objects.quantity import parse_amount
from kubesched.plugins.volumes.claims import claim_keys
from kubesched.questions.cases import Baseline, Case, Settled
from kubesched.questions.plan.draining import DrainReplay, Kept, Rehearsal, objection, replay
from kubesched.questions.plan.model import Demand, Model, Problem
from kubesched.questions.plan.node_types import TYPE_LABEL, NodeType
from kubesched.questions.plan.search import FatalLoss, PlanSearch, lose
from kubesched.questions.resilience import harm
from kubesched.questions.warnings import collecting_warnings, keep_warnings
from kubesched.scheduler.config import Config
from kubesched.simulate.readiness import belongs_to_its_node, is_active
from kubesched.simulate.scenario import KIND, parse_scenario
from kubesched.simulate.usage import Usage

# Proposals are counted in nodes, so that a small cluster gets many, and no clock is needed.
_PROPOSAL_WORK = 180
_MOST_PROPOSALS = 12
_GENTLE_RETRIES = 3
_MOST_PODS_TRIED_ALONE = 2000
# A pod is confined if it may use less than this share of the nodes. Other pods spread to those
# nodes too, so a first proposal takes it to be this much larger.
_CONFINED, _CROWDING = 0.6, 1.5
_SPARE = Kept("spare", "its room is needed after a loss")
_NOT_VERIFIED = Kept("replay", "no plan with it was verified")
_NOT_TRIED = Kept("time-limit", "the search was cut short")


@dataclass
class Consolidation:
    remove: list[str]
    kept: dict[str, Kept]
    costs: dict[str, float]
    lower_bound: float
    replay: DrainReplay
    before: Usage
    outages: set[str]
    """The UIDs of the moved pods whose workload then has none running."""
    scenario: Json
    search: PlanSearch
    packed_cost: float | None = None

    @property
    def cost(self) -> float:
        return round(sum(self.costs[name] for name in self.kept), 6)

    @property
    def commands(self) -> list[str]:
        drain = "kubectl drain --ignore-daemonsets --delete-emptydir-data"
        cordon = [f"kubectl cordon {shlex.join(self.remove)}"] if self.remove else []
        return [*cordon, *(f"{drain} {shlex.quote(name)}" for name in self.remove)]

    def estimate_packing(self, baseline: Baseline, types: Sequence[NodeType]) -> None:
        """Only a plan that must survive a loss is replayed. Ask with no simulation open."""
        packed, search = replace(baseline, config=_packing(baseline.config)), copy(self.search)
        if self.cost <= self.lower_bound or packed == baseline or search.time_is_up():
            return
        with collecting_warnings(), unchecked.collecting(), packed.settled() as settled:
            search.run = lambda works: list(settled.on_copies(works))
            planner = Consolidator(settled, search, types)
            plan = planner.best_plan()[0] if search.survive else planner.rehearse(self.remove, True)
        if not search.cut_short:
            self.packed_cost = round(sum(self.costs[n] for n in self.costs if n not in plan), 6)

    def to_json(self) -> dict[str, Any]:
        return {
            "remove": self.remove,
            "moves": [
                {"pod": pod.key, "from": pod.spec.node_name, "to": node}
                | {"outage": pod.uid in self.outages}
                for pod, node in self.replay.moves
            ],
            "kept": [
                {"node": name, "reason": why, "pods": [pod.key for pod in pods], "detail": detail}
                for name, (why, detail, pods) in self.kept.items()
            ],
            "commands": self.commands,
            "summary": {
                "nodesBefore": len(self.costs),
                "nodesAfter": len(self.kept),
                "costBefore": round(sum(self.costs.values()), 6),
                "costAfter": self.cost,
                "lowerBound": self.lower_bound,
                "costIfPacked": self.packed_cost,
            },
        }


def _node_costs(nodes: Sequence[Node], types: Sequence[NodeType]) -> dict[str, float]:
    """With no types, a node costs its CPUs."""
    prices = {each.name: each.price for each in types}
    per_cpu = median([each.price / parse_amount("cpu", each.cpu) for each in types] or [0.001])
    costs, unknown = {}, []
    for node in nodes:
        cpu = parse_amount("cpu", (node.status.allocatable | node.status.capacity).get("cpu", 0))
        type_name = node.labels.get(TYPE_LABEL, "")
        costs[node.name] = prices.get(type_name, round(cpu * per_cpu, 6))
        unknown += [node.name] if types and type_name not in prices else []
    if unknown and len(unknown) == len(nodes):
        raise InputError(f"--node-types: no node has a type's name in its label {TYPE_LABEL}.")
    if unknown:
        what = f"{len(unknown):,} node(s), such as {unknown[0]}, have no listed type"
        log.warning(f"{what} in their label {TYPE_LABEL}, and get the median price of a CPU.")
    return costs


def _packing(config: Config) -> Config:
    """The same, but for NodeResourcesFit preferring the fullest node."""
    profiles = []
    for profile in config.profiles:
        plugins: dict[str, Any] = dict(profile.plugins)
        if "NodeResourcesFit" in plugins:
            cls, args = plugins["NodeResourcesFit"]
            strategy = structs.replace(args.scoring_strategy, type="MostAllocated")
            plugins["NodeResourcesFit"] = cls, structs.replace(args, scoring_strategy=strategy)
        profiles.append(replace(profile, plugins=plugins))
    return replace(config, profiles=tuple(profiles))


def _crowded(group: tuple[Demand, list[int]]) -> tuple[Demand, list[int]]:
    demand, homes = group
    factor = _CROWDING if demand.allowed.mean() < _CONFINED else 1
    return demand._replace(needs=demand.needs * factor), homes


class Consolidator:
    def __init__(self, settled: Settled, search: PlanSearch, types: Sequence[NodeType]) -> None:
        simulation = self._simulation = settled.simulation
        self._settled, self._search, host = settled, search, simulation.scheduler
        if not (names := host.cluster.nodes.names):
            raise InputError("--fail: no node is left to consolidate. Fail fewer.")
        self._costs = _node_costs([each.node for each in host.cluster.nodes], types)
        self._on: dict[str, list[Pod]] = {name: [] for name in names}
        for pod in filter(is_active, simulation.pods_on_nodes()):
            if pod.spec.node_name in self._on and not belongs_to_its_node(pod):
                self._on[pod.spec.node_name].append(pod)
        self._pods = [pod for pods in self._on.values() for pod in pods]
        lasting = (pod for pod in self._pods if not has_ephemeral_volume(pod))
        model = self._model = Model(simulation, self._pods, {*chain(*map(claim_keys, lasting))})
        search.check_labels(model)
        self._rehearsal = Rehearsal(simulation, self._pods, search)
        found = (objection(simulation, n.node, self._on[n.name]) for n in host.cluster.nodes)
        self._fixed = {name: kept for name, kept in zip(names, found, strict=True) if kept}
        """The nodes that are not tried, or not again."""
        self._stuck: dict[str, Kept] = {}
        """The latest failure of each other node in a rehearsal."""
        self._harm = harm(settled.findings().failures())
        self._harm_of_loss: dict[tuple[str, str], int] = {}
        whole = np.array([host.cluster.nodes.allocatable(each) for each in ("cpu", "memory")])
        usual = np.maximum(whole.mean(axis=1), 1)
        self._shares = {
            name: [float(max(model.amounts(pod.requests)[:2] / usual)) for pod in pods]
            for name, pods in self._on.items()
        }
        """Of each pod, the part of an average node that it takes."""
        losses = [
            rows
            for by in search.survive
            for name, rows in model.domains(by).items()
            if self._tolerated(by, name) <= self._harm
        ]
        cost, most = np.array([*self._costs.values()]), np.ones(len(names), np.int64)
        self._problem = Problem(model.groups(self._pods), cost, self._least(), most, losses)
        self._confined = np.zeros(len(names))
        """By row, the part of an average node that its confined pods take."""
        for demand, homes in self._problem.groups:
            if demand.allowed.mean() < _CONFINED:
                np.add.at(self._confined, homes, max(demand.needs[:2] / usual))

    def consolidate(self) -> Consolidation:
        bound = self._model.bound(self._problem, self._search.seconds_left / 4)
        plan, found = self.best_plan()
        unchecked.extend(found.result.unchecked)
        keep_warnings(found.result.warnings)
        running = Counter(map(owner_name, self._pods))
        together = Counter((owner_name(pod), pod.spec.node_name) for pod, _ in found.moves)
        outages = {
            pod.uid
            for pod, _ in found.moves
            if together[owner := owner_name(pod), pod.spec.node_name] == running[owner]
            if running[owner] == 1 or not self._simulation.controllers.budgets.covering(pod)
        }
        # The changes that the question makes come first in a replay too.
        has_changes = self._settled.baseline.question.has_changes
        start = math.ceil(self._simulation.clock.now() - self._simulation.started_at) * has_changes
        kept, before = self._reasons(plan), Usage(self._simulation)
        scenario, costs, search = self._scenario(plan, start), self._costs, self._search
        return Consolidation(plan, kept, costs, bound, found, before, outages, scenario, search)

    def best_plan(self) -> tuple[list[str], DrainReplay]:
        """The first to pass. Under a time limit, modest plans are verified first, as a fallback."""
        best, verified = list[str](), None
        easiest = sorted(self._candidates([]), key=lambda name: sum(self._shares[name]))
        for part in (32, 8) if self._search.deadline < math.inf else ():
            plan = self.rehearse(easiest[: len(easiest) // part])
            if plan and not self._search.time_is_up():
                seen = self._replay(plan)
                best, verified = (best, verified) if self._faults(plan, seen) else (plan, seen[0])
        plan, retries = self._proposal(), _PROPOSAL_WORK // len(self._on)
        while self._value(plan) > self._value(best) and not self._search.time_is_up():
            if not (faults := self._faults(plan, seen := self._replay(plan))):
                return plan, seen[0]
            if 0 < retries <= _GENTLE_RETRIES:
                faults = dict(self._cheaper_cure(plan, *each) for each in faults.items())
            self._fixed |= faults
            is_anew, retries = retries > _GENTLE_RETRIES, retries - 1
            plan = self._proposal() if is_anew else [n for n in plan if n not in faults]
        # What was stuck in a larger plan need not be in this one.
        self._stuck.clear()
        return best, verified or self._replay([])[0]

    def _proposal(self) -> list[str]:
        """The best of the model's sets, each cut down and then extended in rehearsals."""
        cost, best, refuted = self._problem.cost, list[str](), list[IntArray]()
        moves = np.array([len(pods) for pods in self._on.values()])
        moves = 0.002 * moves / max(moves.max(), 1)
        # Small pods fill gaps that large ones cannot. After a first try, only fewer moves count.
        burden = np.array([sum(np.square(each)) for each in self._shares.values()])
        # A rehearsal would use up the room that the model has left for a loss.
        extend = not self._problem.losses
        for turn in range(min(max(_PROPOSAL_WORK // len(cost), 1), _MOST_PROPOSALS)):
            weights = cost - cost.mean() * (moves if turn else moves + burden)
            groups = self._problem.groups if turn else list(map(_crowded, self._problem.groups))
            problem = replace(self._problem, groups=groups, cost=weights, least=self._least())
            counts = self._model.propose(problem, self._search.seconds_left / 2, refuted=refuted)
            counts = problem.most if counts is None else counts
            chosen = list(compress(self._on, counts == 0))
            if turn and self._value(chosen) <= self._value(best):
                break
            best = max(best, self.rehearse(chosen, extend), key=self._value)
            refuted += [counts] if turn else []
        return best

    def _value(self, plan: Sequence[str]) -> tuple[float, int]:
        return round(sum(self._costs[n] for n in plan), 9), -sum(len(self._on[n]) for n in plan)

    def _ease(self, name: str) -> float:
        shares = self._shares[name] or [0]
        return -max(shares) - float(self._confined[self._model.row_of[name]]) / (sum(shares) or 1)

    def _least(self) -> IntArray:
        return np.array([name in self._fixed for name in self._on], np.int64)

    def _candidates(self, plan: Sequence[str]) -> list[str]:
        others = self._on.keys() - self._fixed.keys() - set(plan)
        return sorted(others, key=lambda n: (-self._costs[n], sum(self._shares[n]), n))

    def rehearse(self, plan: list[str], extend: bool = False) -> list[str]:
        """Until all of it goes through. Confined and large pods go first, while there is room."""
        others = self._candidates(plan) if extend else []
        while True:
            plan = sorted((n for n in plan if n not in self._fixed), key=self._ease)
            found = self._rehearsal.drain(plan, others)
            self._stuck |= {name: kept for name, kept in found.items() if kept}
            if (drained := [name for name, kept in found.items() if not kept]) == plan:
                return plan
            plan, others = drained, []

    def _scenario(self, plan: Sequence[str], start: int = 0) -> Json:
        """Each drain has time to end before the next. A Scenario needs at least one event."""
        graces = (pod.spec.termination_grace_period_seconds for n in plan for pod in self._on[n])
        pause = min(max(graces, default=0) + 30, 1500)
        cordon = {"spec": {"unschedulable": True}} if plan else {}
        events: list[Json] = [
            {"at": f"{start}s", "patch": {"kind": "Node", "metadata": {"name": name}, **cordon}}
            for name in plan or list(self._on)[:1]
        ]
        events += ({"at": f"{start + i * pause}s", "drain": name} for i, name in enumerate(plan))
        return {"apiVersion": API_VERSION, "kind": KIND, "events": events}

    def _replay(self, plan: list[str]) -> list[DrainReplay]:
        search, manifests = self._search, self._settled.baseline.question.manifests
        search.show(f"verifying a plan that removes {len(plan):,} nodes")
        events, _ = parse_scenario(self._scenario(plan), "the plan", manifests)
        first, *others = (Case(events=events, seed=seed) for seed in search.seeds)
        works = [partial(replay, plan, first, search.survive)]
        return search.run(works + [partial(replay, plan, case, ()) for case in others if plan])

    def _faults(self, plan: list[str], replays: Sequence[DrainReplay]) -> dict[str, Kept]:
        """The nodes that are to blame, or that should stay for the cure."""
        faults = {}
        for seed, (outcome, _, moves, _, _) in zip(self._search.seeds, replays, strict=True):
            stranded = [pod for pod, node in moves if node is None or node in plan]
            for pod in stranded or [p for p in outcome.drain.under_way if p.spec.node_name in plan]:
                what = "got no other node without preempting" if stranded else "never left"
                detail = f"in a replay with seed {seed}, {pod.key} {what}"
                faults[pod.spec.node_name] = Kept("replay", detail, [pod])
            if not faults and harm(failures := outcome.failures()) > self._harm:
                detail = f"a replay with seed {seed} failed on: {', '.join(failures)}"
                faults[plan[-1]] = Kept("replay", detail)
        faults = {name: kept for name, kept in faults.items() if name in plan}
        losses = sorted(replays[0].losses, key=lambda each: -harm(each.failures))
        worse = (e for e in losses if harm(e.failures) > self._tolerated(e.by, e.name))
        return faults or next((self._spares(plan, loss) for loss in worse), {})

    def _cheaper_cure(self, plan: list[str], name: str, kept: Kept) -> tuple[str, Kept]:
        """Keeping a small node with room for the pod may do as well as keeping its own."""
        cheaper = [each for each in plan if self._costs[each] < self._costs[name]]
        for other in self._with_room(cheaper, kept.pods)[:1]:
            return other, Kept("needed", f"its room is needed, or else {kept.detail}", kept.pods)
        return name, kept

    def _with_room(self, names: list[str], pods: Sequence[Pod]) -> list[str]:
        """The cheapest of these nodes that hold the pods together, or none."""
        most = np.isin([*self._on], names).astype(np.int64)
        groups = self._model.groups(pod.on("") for pod in pods)
        problem = Problem(groups, self._problem.cost, 0 * most, most)
        counts = self._model.propose(problem, self._search.seconds_left)
        return [] if counts is None else list(compress(self._on, counts))

    def _tolerated(self, by: str, name: str) -> int:
        """A loss that is fatal already may stay so, but get no worse."""
        if (by, name) not in self._harm_of_loss:
            [loss] = self._search.run([partial(lose, by, name, self._settled.domains(by)[name])])
            self._harm_of_loss[by, name] = harm(loss.failures)
        return self._harm_of_loss[by, name]

    def _spares(self, plan: list[str], loss: FatalLoss) -> dict[str, Kept]:
        lost = self._settled.domains(loss.by)[loss.name]
        spares = self._with_room([name for name in plan if name not in lost], loss.wanting)
        kept = Kept("spare", f"its room is needed if {loss.by} {loss.name} is lost")
        return dict.fromkeys(spares or plan[len(plan) // 2 :], kept)

    def _reasons(self, plan: list[str]) -> dict[str, Kept]:
        """A pod has no room if that is so with all other nodes there. Else the plan took it."""
        tried = self._candidates(plan)
        untried = [name for name in tried if name not in self._stuck]
        found = self._rehearsal.drain(plan, untried, each_alone=True) if untried else {}
        stuck = self._stuck | {name: kept for name, kept in found.items() if kept}
        few = len(self._pods) <= _MOST_PODS_TRIED_ALONE
        suspects = self._pods if few else [pod for kept in stuck.values() for pod in kept.pods]
        rehearsal = Rehearsal(self._simulation, suspects, self._search)
        alone = rehearsal.drain([], tried, each_alone=True)
        reasons = dict(self._fixed)
        for name in tried:
            if kept := stuck.get(name):
                kept = Kept("needed", f"its room is needed, or else {kept.detail}", kept.pods)
            elif name in found:
                kept = _SPARE if self._search.survive else _NOT_VERIFIED
            reasons[name] = alone.get(name) or kept or _NOT_TRIED
        return {name: reasons[name] for name in sorted(self._on.keys() - set(plan))}
