"""The answers of `capacity`, for a terminal."""

from kubesched.questions.capacity import NodeCapacity, PodCapacity
from kubesched.report.simulation import add_groups, add_other_failures
from kubesched.report.terminal import BAD, FAINT, STRONG, Page, counted


def pod_capacity_page(capacity: PodCapacity) -> Page:
    page = Page()
    more = counted(capacity.more, "more pod") if capacity.more else "No more pods"
    verb = "fits" if capacity.more == 1 else "fit"
    at_least = "At least " if capacity.stopped_by is None else ""
    answer = f"{at_least}{more} of {capacity.workload} {verb}"
    page.say((answer, STRONG), f", beside the {capacity.running:,} placed.")
    if capacity.waiting:
        page.say(f"It already has {counted(capacity.waiting, 'pod')} pending, preemption aside.")
    if capacity.stopped_by is None:
        page.say("The search stopped at its bound; --max raises it.")
    else:
        page.say("The next is stopped by: ", (capacity.stopped_by, BAD))
    if capacity.message and capacity.message != capacity.stopped_by:
        page.say((capacity.message, FAINT), indent=2)
    add_other_failures(page, capacity.other_failures)
    return page


def node_capacity_page(capacity: NodeCapacity) -> Page:
    page = Page()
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
    page.say((answer, STRONG))
    if later := capacity.later_pods:
        page.say(f"That counts {counted(later, 'more pod')} made once those are placed.")
    add_other_failures(page, capacity.outcome.other_failures())
    if capacity.bounded:
        page.say("The search stopped at its bound, and more may help; --max raises it.")
    elif capacity.left and capacity.nodes:
        page.say("Further nodes of that shape would not help.")
    add_groups(page, capacity.left)
    return page
