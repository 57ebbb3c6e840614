"""The answers of `capacity`, for a terminal."""

from kubesched.report.simulation import add_groups, describe_failures
from kubesched.report.terminal import BAD, FAINT, STRONG, Page, counted
from kubesched.simulate.capacity import NodeCapacity, PodCapacity


def room_page(room: PodCapacity) -> Page:
    page = Page()
    more = counted(room.more, "more pod") if room.more else "No more pods"
    verb = "fits" if room.more == 1 else "fit"
    at_least = "At least " if room.stopped_by is None else ""
    page.say(
        (f"{at_least}{more} of {room.workload} {verb}", STRONG),
        f", beside the {room.running:,} placed.",
    )
    if room.waiting:
        page.say(f"It already has {counted(room.waiting, 'pod')} pending, preemption aside.")
    if room.stopped_by is None:
        page.say("The search stopped at its bound; --max raises it.")
    else:
        page.say("The next is stopped by: ", (room.stopped_by, BAD))
    if room.message and room.message != room.stopped_by:
        page.say((room.message, FAINT), indent=2)
    return page


def need_page(need: NodeCapacity) -> Page:
    page = Page()
    nodes, pending = counted(need.nodes, "more node"), counted(need.pending, "pending pod")
    if not need.pending:
        answer = "No more nodes are needed: no pod is pending."
    elif not need.left:
        answer = f"{nodes} like {need.shape} would place the {pending}."
    elif not need.nodes:
        answer = f"Nodes like {need.shape} would not help the {pending}."
    else:
        answer = f"{nodes} like {need.shape} would leave {need.left_count:,} of the {pending}."
    page.say((answer, STRONG))
    if need.followers:
        page.say(f"That counts {counted(need.followers, 'more pod')} made once those are placed.")
    if need.failures:
        others = describe_failures(need.failures)
        page.say((f"That still leaves {others}", BAD), "; `kubesched simulate` tells more.")
    if need.bounded:
        page.say("The search stopped at its bound, and more may help; --max raises it.")
    elif need.left and need.nodes:
        page.say("Further nodes of that shape would not help.")
    add_groups(page, need.left)
    return page
