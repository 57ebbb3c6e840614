"""The summaries of `consolidate` and `size`."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from kubesched.manifests.revisions import owner_name
from kubesched.questions.plan.consolidate import Consolidation
from kubesched.questions.plan.search import FatalLoss, PlanSearch
from kubesched.questions.plan.size import Fleet, Sizing
from kubesched.report.figures import amount, natural, percent
from kubesched.report.simulation import describe_failures, other_failures, pending_sections
from kubesched.report.summary import Cell, Entry, Section, Summary, Table, count
from kubesched.report.terminal import counted, some


def consolidation_summary(plan: Consolidation, verified: bool) -> Summary:
    before, nodes = sum(plan.costs.values()), counted(len(plan.costs), "node")
    text = f"None of the {nodes} can go, and the cost stays {_cost(before)}."
    if plan.remove:
        text = f"{len(plan.remove):,} of {nodes} can go, by moving "
        text += f"{counted(len(plan.replay.moves), 'pod')}. "
        text += f"The cost falls from {_cost(before)} to {_cost(plan.cost)}."
    remarks = _remarks(plan.cost, plan.lower_bound, plan.search, plan.replay.losses, verified)
    if failures := plan.replay.outcome.other_failures(("unexpanded",)):
        remarks.append(f"With or without the plan: {describe_failures(failures)}.")
    if plan.packed_cost is not None:
        more = plan.cost - plan.packed_cost
        saving = f"about {_cost(more)} more" if more > 0 else "no more"
        remarks.append(f"A profile that packs (MostAllocated) would save {saving}.")
    moved = Counter(pod.spec.node_name for pod, _ in plan.replay.moves)
    down = defaultdict(set)
    for pod in (pod for pod, _ in plan.replay.moves if pod.uid in plan.outages):
        down[pod.spec.node_name].add(owner_name(pod))
    rows = []
    for name in plan.remove:
        outages = Cell(some(sorted(down[name]), 2), tone="caution")
        rows.append([Cell(name), _priced(plan.costs[name]), count(moved[name]), outages])
    table = Table(["Node", "Cost", "Pods", "Down until moved"], "<>><", rows)
    by_reason = defaultdict(list)
    for name in sorted(plan.kept, key=natural):
        by_reason[plan.kept[name].reason].append([Cell(name), Cell(plan.kept[name].detail)])
    stays = []
    for reason, alike in sorted(by_reason.items(), key=lambda item: len(item[1])):
        first, lead = ": ".join(cell.text for cell in alike[0]), f"{len(alike):,} {reason}"
        stays.append(Entry(first, lead, table=Table(["Node", "Why"], "<<", alike)))
    sections = [Section("Drain", "in this order, once all are cordoned", table=table, least=3)]
    sections = [*sections * bool(rows), Section("Stay", "by reason", stays, least=len(stays))]
    return Summary([Entry(text, tone="good" if plan.remove else "")], remarks, sections)


def sizing_summary(sizing: Sizing, verified: bool) -> Summary:
    fleet, outcome = sizing.fleet, sizing.fleet.outcome
    nodes = counted(fleet.types.total(), "new node") if fleet.offers else "No new nodes"
    placed = counted(len(outcome.placed), "pod")
    text = f"{nodes}, at a cost of {_cost(fleet.cost)}: {placed} placed"
    text += f", and {len(outcome.pending):,} that no type can hold." if outcome.pending else "."
    remarks = _remarks(fleet.cost, sizing.lower_bound, sizing.search, fleet.losses, verified)
    remarks += other_failures(outcome.other_failures(("pending", "unexpanded")))
    if fleet.offers:
        resource, share = sizing.limit
        remarks.append(f"The fleet is fullest in {resource}, with {percent(share)} requested.")
    if sizing.too_small:
        remarks.append(_why_too_small(sizing.too_small))
    if other := sizing.runner_up:
        remarks.append(f"The runner-up costs {_cost(other.cost)}: {_described(other)}.")
    if pods := sizing.without_requests:
        names = some(sorted(set(map(owner_name, pods))))
        remarks.append(
            f"No room is counted for {counted(len(pods), 'pod')} with no requests: {names}."
        )
    rows = [
        [Cell(each.type.name), Cell(each.zone or "-"), count(n), _priced(each.type.price * n)]
        for each, n in fleet.offers
    ]
    table = Table(["Type", "Zone", "Nodes", "Cost"], "<<>>", rows)
    sections = [Section("Fleet", table=table, least=6)] if rows else []
    sections += pending_sections(outcome.groups, new=True)
    is_short = outcome.pending or outcome.failures() or fleet.losses
    return Summary([Entry(text, tone="bad" if is_short else "good")], remarks, sections)


def _why_too_small(fleet: Fleet) -> str:
    """What stands between the answer and the bound."""
    outcome, text = fleet.outcome, f"Too small, at {_cost(fleet.cost)}: {_described(fleet)}."
    for loss in fleet.losses[:1]:
        return f"{text} Losing {_loss(loss)} leaves {describe_failures(loss.failures)}."
    failures = +Counter(outcome.failures() | {"pending": len(outcome.pending)})
    text += f" That leaves {describe_failures(failures)}"
    text += "".join(f": {group.cause}" for group in outcome.groups[:1])
    resource = max(("cpu", "memory"), key=outcome.usage.share)
    used, whole = outcome.usage.totals(resource)
    short = (e for group in outcome.groups if group.kind == "resources" for e in group.pod_outcomes)
    if 0 < sum(each.pod.requests.get(resource, 0) for each in short) <= whole - used:
        free = f"{amount(resource, whole - used)} of {resource} is free"
        text += f". In all, {free}, but the scheduler has spread it over the nodes"
    return f"{text}."


def _remarks(
    cost: float, bound: float, search: PlanSearch, losses: Sequence[FatalLoss], verified: bool
) -> list[str]:
    gap = f", and this is {percent(cost / bound - 1)} above that" if 0 < bound < cost else ""
    least = "None can cost less." if cost <= bound else f"None can cost under {_cost(bound)}{gap}."
    checked = "Verified" if verified else "Not verified, since not all was checked, but replayed"
    remarks = [f"{checked} under {len(search.seeds)} seeds. {least}"]
    if search.cut_short:
        remarks.append("The time limit cut the search short, so there may be a better answer.")
    if losses:
        remarks.append(f"No choice of nodes survives losing {some([*map(_loss, losses)])}.")
    elif search.survive:
        remarks.append(f"It survives the loss of any {' or '.join(search.survive)}.")
    return remarks


def _loss(loss: FatalLoss) -> str:
    return f"{loss.by.rpartition('/')[2]} {loss.name}"


def _described(fleet: Fleet) -> str:
    return some([f"{n:,} {name}" for name, n in fleet.types.most_common()] or ["no new node"], 4)


def _cost(value: float) -> str:
    return f"{value:,.{4 if value < 10 else 2}f}".rstrip("0").removesuffix(".")


def _priced(value: float) -> Cell:
    return Cell(_cost(value), value)
