"""The summaries of `capacity`."""

from kubesched.questions.capacity import NodeCapacity, PodCapacity
from kubesched.report.simulation import other_failures, pending_sections
from kubesched.report.summary import Entry, Summary
from kubesched.report.terminal import counted


def pod_capacity_summary(capacity: PodCapacity) -> Summary:
    more = counted(capacity.more, "more pod") if capacity.more else "No more pods"
    verb = "fits" if capacity.more == 1 else "fit"
    at_least = "At least " if capacity.stopped_by is None else ""
    answer = f"{at_least}{more} of {capacity.workload} {verb}"
    answer += f", beside the {capacity.running:,} placed."
    remarks = []
    if capacity.waiting:
        waiting = counted(capacity.waiting, "pod")
        remarks.append(f"It already has {waiting} pending, preemption aside.")
    if capacity.stopped_by is None:
        remarks.append("The search stopped at its bound; --max raises it.")
    else:
        remarks.append(f"The next is stopped by: {capacity.stopped_by}")
    if capacity.message and capacity.message != capacity.stopped_by:
        remarks.append(f"  {capacity.message}")
    remarks += other_failures(capacity.other_failures)
    good = capacity.more and not capacity.other_failures
    return Summary([Entry(answer, tone="good" if good else "bad")], remarks)


def node_capacity_summary(capacity: NodeCapacity) -> Summary:
    nodes, pending = counted(capacity.nodes, "more node"), counted(capacity.pending, "pending pod")
    if not capacity.pending:
        answer = "No more nodes are needed: no pod is pending."
    elif not capacity.left:
        answer = f"{nodes} like {capacity.shape} would place the {pending}."
    elif not capacity.nodes:
        answer = f"Nodes like {capacity.shape} would not help the {pending}."
    else:
        left = f"{capacity.left_count:,} of the {pending}"
        answer = f"{nodes} like {capacity.shape} would leave {left}."
    remarks, failures = [], capacity.outcome.other_failures()
    if later := capacity.later_pods:
        remarks.append(f"That counts {counted(later, 'more pod')} made once those are placed.")
    remarks += other_failures(failures)
    if capacity.bounded:
        remarks.append("The search stopped at its bound, and more may help; --max raises it.")
    elif capacity.left and capacity.nodes:
        remarks.append("Further nodes of that shape would not help.")
    verdict = Entry(answer, tone="bad" if capacity.left or failures else "good")
    return Summary([verdict], remarks, pending_sections(capacity.left, new=True))
