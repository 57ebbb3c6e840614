"""What losing each node, or each value of a label, does to a cluster, and what would cure it."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import cycle, islice
from typing import Any, NamedTuple

from kubesched.framework import log, unchecked
from kubesched.manifests.kinds import known_classes
from kubesched.manifests.revisions import TEMPLATE_HASH_LABEL, owner_name
from kubesched.objects import InputError, Node
from kubesched.objects.node import HOSTNAME_LABEL, ZONE_LABEL
from kubesched.questions.cases import Case, CaseResult, Settled
from kubesched.questions.changes import qualified_name
from kubesched.questions.outcome import Findings
from kubesched.questions.pending import by_cause
from kubesched.scheduler.strict import suggestion
from kubesched.simulate.kubelet import PodProblem
from kubesched.simulate.pod_outcomes import Eviction
from kubesched.simulate.readiness import is_active, is_static
from kubesched.simulate.shapes import Shape

Json = dict[str, Any]
Run = Callable[[Sequence[Callable[[Settled], Any]]], list[Any]]
"""Does each piece of work on a copy."""

# The work on one cure is counted in pods that lose their node, so that it needs no clock.
_MOST_CURE_WORK = 2000
_MOST_TRIES = 10
_MOST_SPREAD = 30


class LossCause(NamedTuple):
    kind: str
    detail: str
    workloads: list[str]


class Loss(NamedTuple):
    by: str
    name: str
    nodes: list[str]
    result: CaseResult
    causes: list[LossCause]


class NodeCure(NamedTuple):
    add: dict[Node, int]
    left: dict[str, int]
    """What still fails in the worst case of the group."""
    survived: dict[str, bool]
    """By name, the cases that were tried with these nodes."""


@dataclass
class LossGroup:
    """Cases with the same kinds of cause, the worst first."""

    losses: list[Loss]
    cure: NodeCure | None


@dataclass
class Resilience:
    mode: str
    before: Loss
    """With no node lost."""
    losses: list[Loss]
    outages: dict[tuple[str, str], dict[str, int]]
    """By a case's `by` and name: the workloads that have all their pods there, and how many."""
    groups: list[LossGroup]
    spreads: dict[str, dict[str, Json]] = field(default_factory=dict)
    """By `by` and workload: the constraint that ends its outage."""

    def to_json(self, verified: bool) -> Json:
        cases = [
            {"by": by, "name": name, "nodes": nodes, "survives": not result.failures}
            | {key: value for key, value in result._asdict().items() if key != "warnings"}
            | {
                "unchecked": [e for e in result.unchecked if e not in self.before.result.unchecked],
                "outages": sorted(self.outages.get((by, name), ())),
                "causes": [cause._asdict() for cause in causes],
            }
            for by, name, nodes, result, causes in self.losses
        ]
        groups = [
            {
                "by": group.losses[0].by,
                "cases": [each.name for each in group.losses],
                "cure": group.cure
                and {
                    "addNodes": {node.name: number for node, number in group.cure.add.items()},
                    "failures": group.cure.left,
                    "survives": group.cure.survived,
                    "verified": verified,
                },
            }
            for group in self.groups
        ]
        spreads = [
            {"by": by, "workload": name, "constraint": constraint, "verified": verified}
            for by, found in self.spreads.items()
            for name, constraint in found.items()
        ]
        summary = {"cases": len(cases), "failed": sum(not each["survives"] for each in cases)}
        return {"mode": self.mode, "cases": cases, "summary": summary, "groups": groups} | {
            "spreadCures": spreads,
            "failuresBefore": self.before.result.failures,
        }


def resilience(settled: Settled, run: Run, bys: Sequence[str], mode: str) -> Resilience:
    domains = {by: settled.domains(by) for by in bys or ("node", ZONE_LABEL)}
    for by in (by for by in bys if not domains[by]):
        labels = {key for node in settled.simulation.api.objects(Node) for key in node.labels}
        fix = suggestion(by, ["node", *sorted(labels)])
        raise InputError(f"--by: no node has the label {by!r:.100}. {fix}")
    cases = [(by, *each) for by, found in domains.items() for each in found.items()]
    before, *losses = run([partial(_lose, mode, *case) for case in [("", "", []), *cases]])
    for warning in dict.fromkeys(text for each in losses for text in each.result.warnings):
        log.warning(warning)
    unchecked.extend(entry for each in losses for entry in each.result.unchecked)
    alike = defaultdict(list)
    for loss in sorted(losses, key=lambda each: -harm(each.result.failures)):
        if harm(loss.result.failures):
            alike[loss.by, frozenset(cause.kind for cause in loss.causes)].append(loss)
    outages = {key: names for by in domains for key, names in _outages(settled, by).items()}
    groups = list(alike.values())
    cures = run(
        [partial(_cure_with_nodes, mode, group) for group in groups]
        + [partial(_cure_with_spread, by) for by in domains]
    )
    spreads = dict(zip(domains, cures[len(groups) :], strict=True))
    return Resilience(mode, before, losses, outages, list(map(LossGroup, groups, cures)), spreads)


def harm(failures: dict[str, int]) -> int:
    """How many things go wrong, leaving out those that could not be checked."""
    return sum(n for key, n in failures.items() if key not in ("unchecked", "unexpanded"))


def losing(mode: str, nodes: Sequence[str]) -> Case:
    return Case(fail=nodes) if mode == "fail" else Case(drain=nodes)


def _lose(mode: str, by: str, name: str, nodes: list[str], copy: Settled) -> Loss:
    copy.change(losing(mode, nodes), brief=True)
    findings = copy.findings()
    return Loss(by, name, nodes, copy.result_of(findings), list(_causes(copy, findings)))


def _causes(copy: Settled, findings: Findings) -> Iterator[LossCause]:
    for group in by_cause(copy.simulation, findings.newly_pending):
        yield LossCause(group.kind, group.cause, [each.name for each in group.workloads])
    others: list[tuple[str, str, Sequence[Eviction | PodProblem]]] = [
        ("preemption", "room is made only by preemption", findings.newly_preempted),
        ("no-owner", "no owner brings the pod back", findings.lost),
        ("stuck", "a pod never finishes terminating", findings.drain.stuck),
        ("unready", "a pod is never ready", findings.unready),
    ]
    for kind, detail, found in others:
        if found:
            yield LossCause(kind, detail, sorted({owner_name(each.pod) for each in found}))
    for budget, reason, pods in findings.drain.blocked:
        detail = f"budget {budget} blocks the drain: {reason}"
        yield LossCause("budget", detail, sorted(set(map(owner_name, pods))))
    if "refused" in findings.failures():
        yield from (LossCause("refused", str(each), []) for each in findings.refused)
    # A workload that waits for a pending pod has its cause already.
    if not findings.newly_pending:
        yield from (LossCause("stalled", str(each), []) for each in findings.stalled if each.new)


def _places(settled: Settled, by: str) -> dict[str, Counter[str | None]]:
    """For each workload, how many of its pods run in each domain."""
    domain_of = {node: name for name, nodes in settled.domains(by).items() for node in nodes}
    places: dict[str, Counter[str | None]] = defaultdict(Counter)
    for pod in filter(is_active, settled.simulation.pods_on_nodes()):
        if pod.controller and not is_static(pod):
            places[owner_name(pod)][domain_of.get(pod.spec.node_name)] += 1
    return places


def _outages(settled: Settled, by: str) -> dict[tuple[str, str], dict[str, int]]:
    found: dict[tuple[str, str], dict[str, int]] = defaultdict(dict)
    for workload, places in _places(settled, by).items():
        if len(places) == 1 and (name := next(iter(places))) is not None:
            found[by, name][workload] = places[name]
    return found


def _cure_with_nodes(mode: str, losses: list[Loss], settled: Settled) -> NodeCure | None:
    """The fewest nodes that do the most good in the worst case, as far as the work allows."""
    worst, kubelet = losses[0], settled.simulation.controllers.kubelet
    moved = max(1, sum(len(kubelet.pods_on(name)) for name in worst.nodes))
    short = len(worst.result.pending) + len(worst.result.preempted)
    if not short or not (spares := _spares(settled, worst)):
        return None
    shape = cache(lambda node: Shape(node, settled.baseline.question.manifests.objects))

    def lose_with(number: int, cases: list[Loss], copy: Settled) -> list[dict[str, int]]:
        added = Counter(islice(cycle(spares), number))
        copy.change(Case(add=[(shape(node), n) for node, n in added.items()]))
        nodes = copy.domains(worst.by)
        return [copy.try_case(losing(mode, nodes[each.name])).failures for each in cases]

    tries, most = max(2, min(_MOST_CURE_WORK // moved, _MOST_TRIES)), 2 * len(spares)
    too_few, best, left, growing = 0, 0, worst.result.failures, True
    number = min(math.ceil(len(spares) * short / moved), most)
    for _ in range(tries):
        [failures] = settled.on_copy(partial(lose_with, number, [worst]))
        if (harm(failures), number) < (harm(left), best):
            too_few, best, left = best if growing else too_few, number, failures
        elif number < best:
            too_few = number
        else:
            # Pods that were pending before may have taken a single new node.
            growing = number == 1
        growing = growing and harm(left) > 0 and number < most
        if (number := min(2 * number, most) if growing else (too_few + best) // 2) <= too_few:
            break
    if not best:
        return None
    others = [] if harm(left) else losses[1:tries]
    results = zip([worst, *others], [left, *lose_with(best, others, settled)], strict=True)
    survived = {loss.name: not harm(failures) for loss, failures in results}
    return NodeCure(Counter(islice(cycle(spares), best)), left, survived)


def _spares(settled: Settled, loss: Loss) -> list[Node]:
    """For each lost node, the input's most similar one outside that domain, in each other in turn.

    Those of the nodes that held the pods in trouble come first.
    """
    api, kubelet = settled.simulation.api, settled.simulation.controllers.kubelet
    given = [each for each in settled.baseline.question.manifests.objects if isinstance(each, Node)]
    outside = [node for node in given if loss.by == "node" or node.name not in set(loss.nodes)]
    troubled = {name for cause in loss.causes for name in cause.workloads}

    def untroubled_share(name: str) -> float:
        pods = kubelet.pods_on(name)
        return sum(owner_name(pod) not in troubled for pod in pods) / (len(pods) or 1)

    def likeness(lost: Node, other: Node) -> tuple[bool, int, bool]:
        same_cpu = lost.status.allocatable.get("cpu") == other.status.allocatable.get("cpu")
        return lost.name == other.name, len(lost.labels.items() & other.labels.items()), same_cpu

    spares: list[Node] = []
    used: Counter[str | None] = Counter()
    for name in sorted(loss.nodes, key=untroubled_share) if outside else ():
        lost = api.find(Node, name)
        assert lost is not None
        spares.append(max(outside, key=lambda n: (likeness(lost, n), -used[n.labels.get(loss.by)])))
        used[spares[-1].labels.get(loss.by)] += 1
    return spares


def _cure_with_spread(by: str, copy: Settled) -> dict[str, Json]:
    """Rolls a constraint out to the largest workloads that run in one domain only."""
    api, constraints = copy.simulation.api, {}
    key = HOSTNAME_LABEL if by == "node" else by
    sizes = Counter(
        {w: n for each in _outages(copy, by).values() for w, n in each.items() if n > 1}
    )
    kinds = (known_classes()[kind] for kind in ("Deployment", "StatefulSet"))
    workloads = {qualified_name(each): each for cls in kinds for each in api.objects(cls)}
    for name in [name for name, _ in sizes.most_common() if name in workloads][:_MOST_SPREAD]:
        spec = workloads[name].raw["spec"]
        rule = {"maxSkew": 1, "topologyKey": key, "whenUnsatisfiable": "DoNotSchedule"}
        constraints[name] = rule = rule | {"labelSelector": spec.get("selector")}
        if workloads[name].KIND.name == "Deployment":
            # Or the pods that the rollout replaces would count.
            rule["matchLabelKeys"] = [TEMPLATE_HASH_LABEL]
        own = spec["template"]["spec"].get("topologySpreadConstraints") or ()
        rules = [*(each for each in own if each.get("topologyKey") != key), rule]
        template = {"spec": {"topologySpreadConstraints": rules}}
        api.change(workloads[name], {"spec": {"template": template}})
    if not constraints:
        return {}
    copy.change(Case(), brief=True)
    findings, places = copy.findings(), _places(copy, by)
    harmful = {owner_name(each.pod) for each in findings.pending}
    harmful |= {owner_name(each.by) for each in findings.evictions if each.by}
    return {n: rule for n, rule in constraints.items() if len(places[n]) > 1 and n not in harmful}
