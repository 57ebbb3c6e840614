"""What losing each node, or each value of a label, does to a cluster, and what would cure it."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import cycle, islice, product
from typing import Any

from msgspec import Struct

from kubesched.framework import log, unchecked
from kubesched.framework.unchecked import Unchecked
from kubesched.manifests.kinds import Json, known_classes
from kubesched.manifests.revisions import TEMPLATE_HASH_LABEL, owner_name
from kubesched.objects import InputError, Node
from kubesched.objects.node import HOSTNAME_LABEL, ZONE_LABEL
from kubesched.questions.cases import Case, Settled
from kubesched.questions.changes import qualified_name
from kubesched.questions.outcome import Findings
from kubesched.questions.pending import by_cause
from kubesched.scheduler.strict import suggestion
from kubesched.simulate.readiness import is_active, is_static
from kubesched.simulate.shapes import Shape

Failures = dict[str, int]
Run = Callable[[Sequence[Callable[[Settled], Any]]], list[Any]]
"""Does each piece of work on a copy."""

# The work on one cure is counted in pods that lose their node, so that it needs no clock.
_MOST_CURE_WORK = 2500
_MOST_TRIES = 10
_MOST_SPREAD = 30
_POOL_LABEL = re.compile(r"(pool|nodegroup|instance-type)$", re.IGNORECASE)


class LossCause(Struct):
    kind: str
    detail: str
    pods: int = 0
    workloads: Sequence[str] = ()


class Loss(Struct):
    """One case. From `failures` to `unchecked`, it has the fields of a `CaseResult`."""

    by: str
    name: str
    nodes: list[str]
    survives: bool
    failures: dict[str, int]
    pending: list[str]
    preempted: list[str]
    lost: list[str]
    blocked: list[str]
    unchecked: list[Unchecked]
    causes: list[LossCause]
    outages: Sequence[str] = ()


class MoreNodes(Struct):
    count: int
    like: str
    pool: list[str]
    """The values of its labels that name a pool or an instance type."""
    zone: str | None
    """It differs from that node's if no other zone has the pool."""


class NodeCure(Struct):
    add: list[MoreNodes]
    failures: dict[str, Failures]
    """What still fails, for each case that was tried with them."""


class LossGroup(Struct):
    """Cases that fail for the same kinds of cause, the worst first."""

    by: str
    cases: list[str]
    cure: NodeCure | None


class Outage(Struct):
    """A workload whose running pods are all in one case's nodes."""

    workload: str
    pods: int
    by: str
    name: str
    cure: Json | None = None
    """A spread constraint."""


class Resilience(Struct, rename="camel"):
    mode: str
    failures_before: dict[str, int]
    cases: list[Loss]
    groups: list[LossGroup]
    outages: list[Outage]
    summary: dict[str, int]


def resilience(settled: Settled, run: Run, bys: Sequence[str], mode: str) -> Resilience:
    domains = {by: settled.domains(by) for by in bys or ("node", ZONE_LABEL)}
    for by in bys:
        if not domains[by]:
            keys = {key for node in settled.simulation.api.objects(Node) for key in node.labels}
            fix = suggestion(by, ["node", *sorted(keys)])
            raise InputError(f"--by: no node has the label {by!r:.100}. {fix}")
    cases = [("", "", []), *((by, *each) for by in domains for each in domains[by].items())]
    # Last first, so that the zones, which take longest, leave no core idle at the end.
    works = [partial(_lose, mode, *case) for case in reversed(cases)]
    answers, warnings = zip(*reversed(run(works)), strict=True)
    before, *losses = answers
    for warning in dict.fromkeys(text for texts in warnings for text in texts):
        log.warning(warning)
    alike = defaultdict(list)
    for loss in sorted(losses, key=lambda each: -harm(each.failures)):
        unchecked.extend(loss.unchecked)
        loss.unchecked = [each for each in loss.unchecked if each not in before.unchecked]
        if harm(loss.failures):
            alike[loss.by, frozenset(cause.kind for cause in loss.causes)].append(loss)
    searches = [partial(_group_with_cure, mode, group) for group in alike.values()]
    found = run([*searches, *(partial(_outages_with_cures, by) for by in domains)])
    outages = [each for of_label in found[len(alike) :] for each in of_label]
    by_name = {(loss.by, loss.name): loss for loss in losses}
    for each in outages:
        loss = by_name[each.by, each.name]
        loss.outages = sorted([*loss.outages, each.workload])
    summary = {"cases": len(losses), "failed": sum(not loss.survives for loss in losses)}
    return Resilience(mode, before.failures, losses, found[: len(alike)], outages, summary)


def harmful(failures: dict[str, int]) -> dict[str, int]:
    """Without what could not be checked."""
    return {key: n for key, n in failures.items() if key not in ("unchecked", "unexpanded")}


def harm(failures: dict[str, int]) -> int:
    return sum(harmful(failures).values())


def losing(mode: str, nodes: Sequence[str]) -> Case:
    return Case(fail=nodes) if mode == "fail" else Case(drain=nodes)


def _lose(mode: str, by: str, name: str, nodes: list[str], copy: Settled) -> tuple[Loss, list[str]]:
    copy.change(losing(mode, nodes), brief=True)
    findings = copy.findings()
    causes, fields = list(_causes(copy, findings)), copy.result_of(findings)._asdict()
    warnings = fields.pop("warnings")
    return Loss(by, name, nodes, not fields["failures"], causes=causes, **fields), warnings


def _causes(copy: Settled, findings: Findings) -> Iterator[LossCause]:
    groups = by_cause(copy.simulation, findings.newly_pending)
    found: list[tuple[str, str, Sequence[Any]]] = [
        *((group.kind, group.cause, group.pod_outcomes) for group in groups),
        ("preempted", "preempted, to make room", findings.newly_preempted),
        ("no-owner", "no owner brings the pod back", findings.lost),
        ("stuck", "a pod never finishes terminating", findings.drain.stuck),
        ("unready", "a pod is never ready", findings.unready),
    ]
    of_pods = [(kind, detail, [each.pod for each in entries]) for kind, detail, entries in found]
    for budget, reason, pods in findings.drain.blocked:
        of_pods.append(("budget", f"budget {budget} blocks the drain: {reason}", pods))
    for kind, detail, pods in of_pods:
        if pods:
            yield LossCause(kind, detail, len(pods), sorted(set(map(owner_name, pods))))
    if "refused" in findings.failures():
        yield from (LossCause("refused", str(each)) for each in findings.refused)
    # A workload that waits for a pending pod has its cause already.
    if not findings.newly_pending:
        yield from (LossCause("stalled", str(each)) for each in findings.stalled if each.new)


def wants_room(loss: Loss) -> list[LossCause]:
    """The causes that more nodes might remove."""
    others = ["no-owner", "stuck", "unready", "budget", "refused", "stalled"]
    others += ["volume-zone"] * (loss.by == ZONE_LABEL)
    return [cause for cause in loss.causes if cause.kind not in others]


def _group_with_cure(mode: str, losses: list[Loss], settled: Settled) -> LossGroup:
    """The fewest nodes that do the most good in the worst case, as far as the work allows."""
    worst, kubelet = losses[0], settled.simulation.controllers.kubelet
    group = LossGroup(worst.by, [each.name for each in losses], None)
    if not wants_room(worst) or not (spares := _spares(settled, worst)):
        return group
    shape = cache(lambda node: Shape(node, settled.baseline.question.manifests.objects))

    def first(number: int) -> Counter[Node]:
        return Counter(islice(cycle(spares), number))

    def lose_with(added: Counter[Node], cases: list[Loss], copy: Settled) -> dict[str, Failures]:
        copy.change(Case(add=[(shape(node), n) for node, n in added.items()]))
        nodes = copy.domains(worst.by)
        return {each.name: copy.try_case(losing(mode, nodes[each.name])).failures for each in cases}

    def left_with(added: Counter[Node]) -> Failures:
        return settled.on_copy(partial(lose_with, added, [worst]))[worst.name]

    moved = max(1, sum(len(kubelet.pods_on(name)) for name in worst.nodes))
    tries, most = min(math.ceil(_MOST_CURE_WORK / moved), _MOST_TRIES), 2 * len(spares)
    number = min(math.ceil(len(spares) * sum(c.pods for c in wants_room(worst)) / moved), most)
    too_few, best, left, growing = 0, 0, worst.failures, True
    for _ in range(tries):
        failures = left_with(first(number))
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
    if added := first(best):
        for node in list(added)[: max(0, tries - 2)]:
            fewer = added - Counter({node: added[node]})
            if fewer and harm(failures := left_with(fewer)) <= harm(left):
                added, left = fewer, failures
        add = [MoreNodes(n, e.name, _pool(e), e.labels.get(ZONE_LABEL)) for e, n in added.items()]
        others = {} if harm(left) else lose_with(added, losses[1:tries], settled)
        group.cure = NodeCure(add, {worst.name: left, **others})
    return group


def _spares(settled: Settled, loss: Loss) -> list[Node]:
    """For each lost node, the most similar one to copy, from each of the other domains in turn.

    Those for the nodes that held the pods in trouble come first.
    """
    api, kubelet = settled.simulation.api, settled.simulation.controllers.kubelet
    given = (each for each in settled.baseline.question.manifests.objects if isinstance(each, Node))
    models = [node for node in given if loss.by == "node" or node.labels.get(loss.by) != loss.name]
    troubled = {name for cause in wants_room(loss) for name in cause.workloads}
    lost = [node for name in loss.nodes if (node := api.find(Node, name))]
    real, kind = set(models), cache(_kind)
    if loss.by == ZONE_LABEL:
        # A pool that only the lost zone has can be started in another.
        zones = {node.labels[ZONE_LABEL]: node for node in models if ZONE_LABEL in node.labels}
        for node, there in product(
            {kind(node): node for node in lost[::-1]}.values(), zones.values()
        ):
            labels = {key: there.labels.get(key) for key in node.labels if "zone" in key}
            models.append(node.patched({"metadata": {"labels": labels}}))
    spares: list[Node] = []
    used: Counter[str | None] = Counter()

    def untroubled_share(node: Node) -> float:
        pods = kubelet.pods_on(node.name)
        return sum(owner_name(pod) not in troubled for pod in pods) / (len(pods) or 1)

    def likeness(node: Node, other: Node) -> tuple[int, ...]:
        shared, domain = node.labels.items() & other.labels.items(), other.labels.get(loss.by)
        return kind(node) == kind(other), other in real, len(shared), -used[domain]

    for node in sorted(lost, key=untroubled_share) if models else ():
        spares.append(max(models, key=partial(likeness, node)))
        used[spares[-1].labels.get(loss.by)] += 1
    return spares


def _pool(node: Node) -> list[str]:
    return sorted({value for key, value in node.labels.items() if _POOL_LABEL.search(key)})


def _kind(node: Node) -> str:
    size = sorted(node.status.allocatable.items())
    return str(_pool(node) or size)


def _places(settled: Settled, by: str) -> dict[str, Counter[str | None]]:
    """For each workload, how many of its pods run in each domain."""
    domain_of = {node: name for name, nodes in settled.domains(by).items() for node in nodes}
    places: dict[str, Counter[str | None]] = defaultdict(Counter)
    for pod in filter(is_active, settled.simulation.pods_on_nodes()):
        if pod.controller and not is_static(pod):
            places[owner_name(pod)][domain_of.get(pod.spec.node_name)] += 1
    return places


def _outages_with_cures(by: str, copy: Settled) -> list[Outage]:
    """The largest first. A spread constraint is rolled out to those, and kept where it works."""
    outages = [
        Outage(workload, pods, by, name)
        for workload, places in _places(copy, by).items()
        for name, pods in places.items()
        if len(places) == 1 and name is not None
    ]
    outages.sort(key=lambda each: (-each.pods, each.workload))
    api, key = copy.simulation.api, HOSTNAME_LABEL if by == "node" else by
    kinds = (known_classes()[kind] for kind in ("Deployment", "StatefulSet"))
    workloads = {qualified_name(each): each for cls in kinds for each in api.objects(cls)}
    tried = [each for each in outages if each.pods > 1 and each.workload in workloads][
        :_MOST_SPREAD
    ]
    for outage in tried:
        spec = (workload := workloads[outage.workload]).raw["spec"]
        outage.cure = {"maxSkew": 1, "topologyKey": key, "whenUnsatisfiable": "DoNotSchedule"}
        outage.cure["labelSelector"] = spec.get("selector")
        if workload.KIND.name == "Deployment":
            # Or the pods that the rollout replaces would count.
            outage.cure["matchLabelKeys"] = [TEMPLATE_HASH_LABEL]
        own = spec["template"]["spec"].get("topologySpreadConstraints") or ()
        rules = [*(each for each in own if each.get("topologyKey") != key), outage.cure]
        api.change(workload, {"spec": {"template": {"spec": {"topologySpreadConstraints": rules}}}})
    if tried:
        copy.change(Case(), brief=True)
        findings, places = copy.findings(), _places(copy, by)
        failed = {owner_name(each.pod) for each in findings.pending}
        failed |= {owner_name(each.by) for each in findings.evictions if each.by}
        for outage in tried:
            if outage.workload in failed or len(places[outage.workload]) < 2:
                outage.cure = None
    return outages
