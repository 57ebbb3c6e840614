"""What an answer rests on: its `unchecked` entries and its warnings."""

from collections.abc import Sequence

from kubesched.framework.unchecked import Unchecked
from kubesched.report.terminal import CAUTION, FAINT, Page, some

_MOST_WARNINGS = 3
_MOST_LINES = 4


def describe_unchecked(entry: Unchecked, *, with_fix: bool = True) -> str:
    objects = f" It bears on {some(entry['objects'], 2)}." if entry["objects"] else ""
    fix = f" {entry['fix']}" if with_fix else ""
    return f"{entry['detail']}{objects}{fix}"


def notices_page(entries: Sequence[Unchecked], warnings: Sequence[str], *, fixes: bool) -> Page:
    page = Page()
    for each in entries:
        label = f"Not checked ({each['what']}): ", CAUTION
        page.say(label, describe_unchecked(each, with_fix=fixes), limit=_MOST_LINES)
    for warning in warnings[:_MOST_WARNINGS]:
        page.say(("Warning: ", CAUTION), warning, limit=_MOST_LINES)
    if (more := len(warnings) - _MOST_WARNINGS) > 0:
        page.say((f"... and {more:,} more warning(s); -o json has them all.", FAINT))
    return page
